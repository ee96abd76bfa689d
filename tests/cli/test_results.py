"""Saved fits, and the further tables of each command."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit

import jaxols as library

FIT = ("fit", "panel.csv", "y ~ x", "--by", "g")


def printed(done):
    return pd.read_csv(io.StringIO(done.out), dtype={"g": str}, keep_default_na=False, na_values=[""])


def test_save_and_predict(jaxols, panel, tmp_path):
    assert "Saved the fit to m.jaxols" in jaxols(*FIT, "--save", "m.jaxols").err
    (tmp_path / "new.csv").write_text("X,g\n1.5,7\n-2,7\n")  # here the key looks like a number
    got = printed(jaxols("predict", "m.jaxols", "new.csv", "--interval", "prediction", "--level", 0.9))
    own = panel[panel.g == "7"]
    want = statsmodels_fit(own[["x"]], own.y).get_prediction([[1, 1.5], [1, -2]])
    close(got[["fitted", "low", "high"]], np.c_[want.predicted_mean, want.conf_int(obs=True, alpha=0.1)])

    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "a.toml").write_text('data = "../panel.csv"\nformula = "y ~ x"\nby = "g"\nsave = "m"')
    (tmp_path / "jobs" / "b.toml").write_text('command = "predict"\nmodel = "m"\ndata = "../new.csv"\noutput = "o.csv"')
    jaxols("run", "jobs/a.toml")
    jaxols("run", "jobs/b.toml")
    close(pd.read_csv("jobs/o.csv").fitted, want.predicted_mean)


def test_a_fit_from_python_predicts_a_file(jaxols, panel, tmp_path):
    data = panel.assign(day=panel.t.map("2024-01-{:02}".format).replace("2024-01-00", "2023-12-31"), k=panel.t % 2)
    fit = library.fit("y ~ lag(x) + C(k) | g", data, unit="g", time="day")
    fit.save("m.jaxols")
    new = pd.DataFrame({"g": ["7", "7"], "day": ["2024-01-12", "2024-01-13"], "x": [1.0, 2.0], "k": [0, 1]})
    new.to_csv("new.csv", index=False)
    want = fit.predict(new).fitted
    assert want.notna().all()
    close(printed(jaxols("predict", "m.jaxols", "new.csv")).fitted, want)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("predict", "panel.csv", "panel.csv"), "not a saved fit"),
        (("predict", "absent", "panel.csv"), "absent"),
        (("predict", "m.csv", "panel.csv", "-o", "m.csv"), "will not be overwritten"),
        (("predict", "m.csv", "panel.csv", "--interval", "wide"), "interval must be"),
        (("predict", "m.csv", "short.csv"), "'x'"),
        ((*FIT, "--save", "panel.csv"), "will not be overwritten"),
        ((*FIT, "--save", "-"), "needs the name of a file"),
        ((*FIT, "--table", "shrink", "-o", "-"), "needs --term"),
        ((*FIT, "--within", "g", "-o", "-"), "--within goes with --table shrink"),
        ((*FIT, "--summary-group", "8"), "no group has '8'"),
    ],
)
def test_mistakes(jaxols, panel, arguments, message):
    library.fit("y ~ x", panel, by="g").save("m.jaxols")
    Path("m.csv").write_bytes(Path("m.jaxols").read_bytes())
    panel[["g"]].to_csv("short.csv", index=False)
    assert message in jaxols(*arguments, status=1).err


def test_tables_of_a_fit(jaxols, panel):
    fit = library.fit("y ~ x", panel, by="g")
    for flags, want in [
        (("wide", "--statistic", "r2", "--suffix", "_fit"), fit.wide("r2", suffix="_fit")),
        (("shrink", "--term", "x"), fit.shrink("x")),
        (("test", "--hypothesis", "x = -2", "--adjust", "holm"), fit.test("x = -2", adjust="holm")),
        (("permute", "--term", "x", "--permutations", 9, "--seed", 3), fit.permute("x", 9, 3)),
    ]:
        got = printed(jaxols(*FIT, "-o", "-", "--table", *flags))
        assert list(got) == list(want)
        close(got.select_dtypes("number"), want.select_dtypes("number"))
    assert "1 of 4 fits by g" in jaxols(*FIT, "--summary-group", "007").out


def test_tables_and_plot_of_fama_macbeth(jaxols, panel, tmp_path):
    needs("matplotlib")
    panel.assign(half=panel.t // 6).to_csv("halves.csv", index=False)
    command = ("fama-macbeth", "halves.csv", "y ~ x", "--time", "t", "--by", "half", "-o", "-")
    premia = library.fama_macbeth("y ~ x", "halves.csv", "t", by="half")
    close(printed(jaxols(*command, "--table", "glance", "--plot", "p.png")), premia.glance())
    assert (tmp_path / "p.png").stat().st_size
    close(printed(jaxols(*command, "--table", "test", "--hypothesis", "x = -2")), premia.test("x = -2"))
    close(printed(jaxols(*command, "--table", "periods", "--save", "m")).coef, premia.periods.tidy().coef)
    assert "make no predictions" in jaxols("predict", "m", "halves.csv", status=1).err


def test_a_matrix_beside_a_job(jaxols, rng, tmp_path):
    folder = tmp_path / "study"
    folder.mkdir()
    samples = pd.DataFrame({"x": rng.normal(size=12)}, pd.Index([f"s{i}" for i in range(12)], name="sample"))
    genes = pd.DataFrame(rng.normal(size=(5, 12)) * np.arange(1, 6)[:, None], list("abcde"), samples.index)
    for name, table in {"samples": samples, "genes": genes, "weights": abs(genes)}.items():
        table.to_csv(folder / f"{name}.csv", sep=";", decimal=",")
    job = 'data = "samples.csv"\nformula = "~ x"\nresponses = "genes.csv"\nweights = "weights.csv"\ndecimal = ","\n'
    (folder / "job.toml").write_text(job + 'moderate = true\noutput = "out.csv"')
    jaxols("run", folder / "job.toml")
    want = library.fit("~ x", samples, weights=abs(genes), responses=genes).moderate().tidy()
    close(pd.read_csv(folder / "out.csv").p_value, want.p_value)
    (folder / "job.toml").write_text(job + 'output = "weights.csv"')
    assert "will not be overwritten" in jaxols("run", folder / "job.toml", status=1).err


def test_automatic_lags(jaxols, panel):
    got = printed(jaxols(*FIT, "--lags", "auto", "--time", "t", "-o", "-"))
    close(got.std_error, library.fit("y ~ x", panel, by="g", cov=library.HAC("auto", "t")).tidy().std_error)
    assert "--lags must be" in jaxols(*FIT, "--lags", "few", status=1).err


def test_errors_and_tables_of_windows(jaxols, panel):
    command = ("rolling", *FIT[1:], "--time", "t", "--window", 8, "--lag", 1, "--cov", "HC1", "-o", "-")
    windows = library.rolling("y ~ x", panel, by="g", time="t", window=8, lag=1, cov="HC1")
    close(printed(jaxols(*command, "--table", "augment")).resid, windows.augment().resid)
    close(
        printed(jaxols(*command, "--table", "test", "--hypothesis", "x = -2")).f_value, windows.test("x = -2").f_value
    )


def test_checking_the_device(jaxols, monkeypatch):
    from jaxols.api import checkup

    case = checkup.cases_for("cpu")[0]
    monkeypatch.setattr(checkup, "cases_for", lambda platform: [case])
    assert "FAILED" not in jaxols("info", "--check", "--device", "cpu").out
    wrong = case._replace(expected=lambda sample, fit: case.expected(sample, fit - 1))
    monkeypatch.setattr(checkup, "cases_for", lambda platform: [wrong])
    assert "FAILED" in jaxols("info", "--check", status=1).out
