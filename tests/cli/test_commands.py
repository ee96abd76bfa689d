import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit
from scipy import stats

from jaxols import __version__

FIT = ("fit", "panel.csv", "y ~ x")


def read(source):
    return pd.read_csv(source, dtype={"g": str}, keep_default_na=False, na_values=[""])


def reference(rows, **options):
    return statsmodels_fit(rows[["x"]].to_numpy(), rows["y"].to_numpy(), **options)


def test_fit_writes_each_table(jaxols, panel):
    extras = ("--glance", "glance.csv", "--augment", "rows.parquet", "--level", 0.9, "--adjust", "bonferroni")
    done = jaxols(*FIT, "--by", "g", "--weights", "w", "--device", "cpu", "-o", "tidy.csv", *extras)
    tidy, glance, rows = read("tidy.csv"), read("glance.csv"), pd.read_parquet("rows.parquet")
    assert glance["g"].tolist() == ["007", "7", "'=1+1", "NA"]
    assert rows["g"].tolist() == panel["g"].tolist()
    for i, (_, group) in enumerate(panel.groupby("g")):
        want, got = reference(group, weights=group["w"]), tidy[2 * i : 2 * i + 2]
        close(got["coef"], want.params)
        close(got[["conf_low", "conf_high"]], want.conf_int(0.1))
        close(got["p_adjusted"], np.minimum(4 * want.pvalues, 1))
        close(glance["r2"][i], want.rsquared)
        close(rows["fitted"][group.index], want.fittedvalues)
    assert "48 used, 0 dropped" in done.out
    assert "4 ok" in done.out
    assert "\x1b" not in done.out + done.err


@pytest.mark.parametrize(
    ("flags", "kind", "settings"),
    [
        (["--cov", "hc1"], "HC1", lambda rows: {}),
        (["--cluster", "g"], "cluster", lambda rows: {"groups": pd.factorize(rows["g"])[0]}),
        (["--lags", 2, "--time", "w"], "HAC", lambda rows: {"maxlags": 2, "use_correction": False}),
    ],
)
def test_standard_errors(jaxols, panel, flags, kind, settings):
    rows = panel.sort_values("w")
    rows = rows[rows.g != "NA"] if kind == "cluster" else rows  # as a cluster, R's NA is missing
    got = read(io.StringIO(jaxols(*FIT, *flags, "-o", "-").out))
    close(got["std_error"], reference(rows, cov_type=kind, cov_kwds=settings(rows)).bse)


def test_a_hypothesis(jaxols, panel):
    done = jaxols(*FIT, "--table", "test", "--hypothesis", "x = -2", "-o", "-", "-q")
    close(read(io.StringIO(done.out))["p_value"][0], reference(panel).f_test("x1 = -2").pvalue)
    assert done.err == ""


def test_responses_by_pattern(jaxols, panel):
    got = read(io.StringIO(jaxols("fit", "panel.csv", "~ x", "--responses", "[wy]", "-o", "-").out))
    close(got.query("term == 'x'")["coef"], [np.polyfit(panel["x"], panel[name], 1)[0] for name in "wy"])


def test_a_european_export_on_standard_input(jaxols, panel, monkeypatch):
    text = "Export\r\n\r\n" + panel.rename(columns=str.upper).to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-8-sig"))))
    close(read(io.StringIO(jaxols("fit", "-", "y ~ x", "-o", "-").out))["coef"], reference(panel).params)


def test_files_that_the_shell_expanded(jaxols, panel):
    panel[:20].to_csv("a.csv", index=False)
    panel[20:].to_csv("b.csv.gz", index=False)
    close(
        read(io.StringIO(jaxols("fit", "a.csv", "b.csv.gz", "y ~ x", "-o", "-").out))["coef"], reference(panel).params
    )


def test_rolling(jaxols, panel):
    flags = ("--by", "g", "--time", "t", "--window", 6, "--statistic", "std_error")
    done = jaxols("rolling", *FIT[1:], *flags, "-o", "out.csv")
    got = read("out.csv")
    assert got["x"].isna().tolist() == (panel["t"] < 5).tolist()
    for i, row in panel[panel["t"] >= 5].iterrows():
        want = reference(panel[(panel["g"] == row["g"]) & panel["t"].between(row["t"] - 5, row["t"])])
        close(got.loc[i, ["x", "x_std_error"]], [want.params[1], want.bse[1]])
    assert "20 too_few_rows" in done.out
    assert "normal until a window has filled" in done.out


def test_fama_macbeth(jaxols, panel):
    done = jaxols("fama-macbeth", *FIT[1:], "--time", "t", "-o", "out.csv")
    slopes = [np.polyfit(rows["x"], rows["y"], 1)[0] for _, rows in panel.groupby("t")]
    close(read("out.csv").loc[1, ["coef", "std_error", "n_periods"]], [np.mean(slopes), stats.sem(slopes), 12])
    assert f"{np.mean(slopes):.4g}" in done.out
    assert "12 periods of t" in done.out


def test_check_sets_the_exit_status(jaxols, panel):
    assert "PASSED" in jaxols("check", *FIT[1:]).out
    panel.assign(y=np.nan).to_csv("panel.csv", index=False)
    assert "PASSED" not in jaxols("check", *FIT[1:], status=1).out


def test_info(jaxols):
    out = jaxols("info").out
    assert "cpu" in out
    assert "float64" in out


@pytest.mark.parametrize(("flag", "shown"), [("--help", "jaxols fit sales.csv"), ("--version", __version__)])
def test_help_and_version_do_not_import_jax(flag, shown):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxols", flag], capture_output=True, encoding="utf-8", check=True
    )
    assert shown in done.stdout
    assert "jax" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_progress_shows_in_a_terminal(jaxols, panel, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    done = jaxols(*FIT)
    assert "Summarising" in done.err
    assert "Summarising" not in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "y ~ x"], "no file matches 'absent.csv'"),
        (["fit", "panel.csv", "y ~ xx"], "Did you mean 'x'?"),
        (["fit", "panel.csv", "y ~ (x"], "formula"),
        (["fit", "panel.csv", "g ~ x"], "must be numbers"),
        ([*FIT, "-o", "./panel.csv"], "is an input"),
        ([*FIT, "-o", "a.csv", "--glance", "a.csv"], "two outputs"),
        ([*FIT, "-o", "a.xlsx"], ".parquet"),
        ([*FIT, "-o", "absent/a.csv"], "no folder 'absent'"),
        ([*FIT, "--cov", "HC9"], "--cov must be"),
        ([*FIT, "--cov", "HC1", "--cluster", "g"], "only one"),
        ([*FIT, "--time", "t"], "--lags"),
        ([*FIT, "--level", 95], "0.95"),
        ([*FIT, "--table", "test", "-o", "a.csv"], "--hypothesis"),
        ([*FIT, "--device", "gpu:99"], "gpu"),
        ([*FIT, "--device", "abacus"], "--device must be"),
        (["rolling", *FIT[1:]], "--window"),
        (["rolling", "panel.csv", "y ~ I(x * window)", "--window", 6], "'window'"),
        (["check", "panel.csv"], "both data and a formula"),
        (["run", "absent.toml"], "absent.toml"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(jaxols, panel, tmp_path, arguments, message):
    before = (tmp_path / "panel.csv").read_bytes()
    done = jaxols(*arguments, status=1)
    (line,) = done.err.splitlines()
    assert line.startswith("error: ")
    assert message.lower() in line.lower()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_usage_mistake_is_one_line(jaxols):
    (line,) = jaxols(*FIT, "--bye", "g", status=2).err.splitlines()
    assert "--bye" in line
    assert "jaxols fit --help" in line


def test_a_late_mistake_writes_nothing(jaxols, panel, tmp_path):
    needs("matplotlib")
    done = jaxols(*FIT, "-o", "a.csv", "--plot", "a.png", "--plot-term", "z", status=1)
    assert "'z' is not a term" in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["panel.csv"]


def test_a_stray_word_in_a_regressor_is_shown(jaxols, panel):
    panel.assign(x=[*panel["x"][:-1], "oops"]).to_csv("panel.csv", index=False)
    assert "'oops'" in jaxols(*FIT, status=1).err
