"""Units, times and min_obs, as flags and in jobs."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit


@pytest.fixture
def panel(panel, tmp_path):
    """As a unit or an effect, NA would be missing."""
    panel = panel.assign(g=panel.g.replace("NA", "north"))
    panel.to_csv(tmp_path / "panel.csv", index=False)
    return panel


def with_past(panel):
    return panel.assign(past=panel.sort_values("t").groupby("g").x.shift())


def test_a_lag_follows_unit_and_time(jaxols, panel):
    jaxols("fit", "panel.csv", "y ~ lag(x)", "--unit", "G", "--time", "t", "-o", "out.csv")
    close(pd.read_csv("out.csv").coef, statsmodels_fit(with_past(panel).past, panel.y).params)


def test_fama_macbeth_with_a_unit_in_a_job(jaxols, panel, tmp_path):
    job = 'command = "fama-macbeth"\ndata = "panel.csv"\nformula = "y ~ lag(x)"\ntime = "t"\nunit = "g"\nmin_obs = 4\n'
    (tmp_path / "job.toml").write_text(f'{job}output = "out.csv"\n')
    jaxols("run", "job.toml")
    periods = [statsmodels_fit(rows.past, rows.y).params for _, rows in with_past(panel).dropna().groupby("t")]
    close(pd.read_csv("out.csv").coef, np.mean(periods, 0))


def test_min_obs_and_the_unit_of_windows(jaxols, panel):
    jaxols("fit", "panel.csv", "y ~ x", "--by", "g", "--min-obs", "13", "--glance", "out.csv")
    assert set(pd.read_csv("out.csv").status) == {"too_few_rows"}
    jaxols("rolling", "panel.csv", "y ~ lag(x)", "--unit", "g", "--time", "t", "--window", "expanding", "-o", "all.csv")
    last = pd.read_csv("all.csv").query("t == 11").iloc[-1]
    close(last[["Intercept", "lag(x)"]], statsmodels_fit(with_past(panel).past, panel.y).params)


def test_a_formula_cannot_use_the_programs_own_variables(jaxols, panel):
    assert "'job', which is not a column" in jaxols("fit", "panel.csv", "y ~ I(x * job)", status=1).err


def test_effects_and_first_stages(jaxols, panel):
    jaxols("fit", "panel.csv", "y ~ x | g", "--table", "effects", "-o", "effects.parquet")
    effects, dummies = pd.read_parquet("effects.parquet"), pd.get_dummies(panel.g, dtype=float)
    assert effects.level.tolist() == list(dummies)
    close(effects.effect, statsmodels_fit(np.c_[dummies, panel.x], panel.y, intercept=False).params[:4])
    shown = jaxols("fit", "panel.csv", "y ~ [x ~ w]", "--table", "first_stage", "-o", "first.csv").out
    close(pd.read_csv("first.csv").f_value, [statsmodels_fit(panel.w, panel.x).fvalue])
    assert "First stage of x" in shown
