"""Units and times: lags, pooled HAC, Fama-MacBeth, and the least rows for a fit."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import KINDS, as_kind, close, statsmodels_fit, values_of
from statsmodels.stats.stattools import durbin_watson

import jaxols

NAN = np.nan


@pytest.fixture
def panel(rng):
    """12 firms in 15 years, with holes, shuffled."""
    panel = pd.MultiIndex.from_product([range(12), range(2000, 2015)], names=["firm", "year"]).to_frame(index=False)
    panel = panel.assign(x=rng.normal(size=180), z=rng.normal(size=180), industry=panel.firm % 2)
    panel["y"] = panel.x + rng.normal(size=180) + rng.normal(size=15)[panel.year - 2000]
    return panel.sample(frac=0.9, random_state=0).reset_index(drop=True)


def earlier(panel, name, years=1):
    """By a join, which needs no order."""
    moved = panel.assign(year=panel.year + years)[["firm", "year", name]]
    return panel[["firm", "year"]].merge(moved, how="left")[name]


@pytest.mark.parametrize("name", ["lags_over_holes", "driscoll_kraay"])
def test_fixests_results(reference, name):
    case = next(c for c in json.loads((reference / "panel" / "cases.json").read_text()) if c["name"] == name)
    cov = jaxols.HAC(case["cov"]["lags"]) if case["cov"]["type"] == "HAC" else "classical"
    data, (want,) = pd.read_csv(reference / "panel" / case["data"]), case["fits"]
    fit = jaxols.fit(case["formula"], data, cov=cov, unit=case["unit"], time=case["time"])
    assert (fit.terms, fit.nobs[0]) == (want["terms"], want["nobs"])
    for statistic, field in (("coef", "coef"), ("std_error", "se"), ("rss", "rss"), ("p_value", "p")):
        if field in want:
            close(getattr(fit, statistic)[0], want[field])


@pytest.mark.parametrize("options", [{"time": "t"}, {"cov": jaxols.HAC(1, "t")}], ids=["time", "HAC"])
def test_case_39_a_lag_follows_the_time_when_the_newest_row_is_first(table, options):
    table = table.sort_values("t")
    want = statsmodels_fit(table.x.shift(), table.y).params
    close(jaxols.fit("y ~ lag(x)", table[::-1], **options).coef[0], want)


def test_case_40_a_lag_in_fama_macbeth_is_the_firms_own(panel):
    rows = panel.assign(past=earlier(panel, "y")).dropna()
    slopes = np.array([statsmodels_fit(year.past, year.y).params for _, year in rows.groupby("year")])
    premia = jaxols.fama_macbeth("y ~ lag(y)", panel, "year", unit="firm")
    close(premia.coef, slopes.mean(0))
    close(premia.std_error, slopes.std(0, ddof=1) / np.sqrt(14))
    for term in ("lag(y)", "y.shift()", "diff(x)", "x.cumsum()"):
        with pytest.raises(ValueError, match="as the unit"):
            jaxols.fama_macbeth(f"y ~ {term}", panel, "year")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by", [None, "industry", "year"])
def test_case_41_a_lag_over_a_hole_is_missing(panel, kind, by):
    wanted = {
        "lag(x)": earlier(panel, "x"),
        "lag(x, 3)": earlier(panel, "x", 3),
        "lead(x, 2)": earlier(panel, "x", -2),
        "diff(x)": panel.x - earlier(panel, "x"),
        "diff(x, 2)": panel.x - earlier(panel, "x", 2),
        "lag(x, 0)": panel.x,
        "lag(x, 10 ** 12)": panel.x * NAN,
        "lag(x, rows=1)": panel.sort_values("year").groupby("firm").x.shift().sort_index(),
    }
    for expression, want in wanted.items():
        close(values_of(expression, as_kind(kind, panel), by=by, unit="firm", time="year"), want, atol=1e-12)


def test_a_row_without_unit_or_time_has_no_lag_and_is_none():
    table = pd.DataFrame({"u": ["a", "a", None, None, "a", "a"], "t": [1, 2, 1, 2, NAN, 3], "x": np.arange(6.0)})
    close(values_of("lag(x)", table, unit="u", time="t"), [NAN, 0, NAN, NAN, NAN, 1], atol=1e-12)


def test_two_rows_of_one_unit_and_time_are_named(panel):
    with pytest.raises(ValueError, match="several have year 2000"):
        jaxols.fit("y ~ lag(x)", panel, time="year")
    with pytest.raises(ValueError, match=f"firm {panel.firm[4]} and year {panel.year[4]}"):
        jaxols.fit("y ~ lag(x)", pd.concat([panel, panel[4:5]]), by="firm", time="year")


def test_units_that_share_no_calendar_are_pointed_to_rows(table):
    with pytest.raises(ValueError, match=r"write lag\(x, rows=1\)"):
        jaxols.fit("y ~ lag(x)", table, by="firm", time="t")
    want = table.sort_values("t").groupby("firm").x.shift().sort_index()
    close(values_of("lag(x, rows=1)", table, by="firm", time="t"), want, atol=1e-12)


@pytest.mark.parametrize("form", [int, "{}-06-30".format, "FY{}".format, lambda year: pd.Timestamp(year, 12, 31)])
def test_a_forecast_finds_its_lags_in_the_fitted_table(panel, form):
    def dated(rows):
        years = rows.year.map(form)
        is_named = str(years.iloc[0]).startswith("FY")
        return rows.assign(year=pd.Categorical(years, map(form, range(2000, 2030)), True) if is_named else years)

    fit = jaxols.fit("y ~ lag(x)", dated(panel), unit="firm", time="year")
    close(fit.predict(dated(panel[:7])).fitted, fit.augment().fitted[:7])
    last, (level, slope) = panel[panel.year == 2014], fit.coef[0]
    close(fit.predict(dated(last.assign(year=2015, x=NAN))).fitted, level + slope * last.x)
    assert fit.predict(dated(last.assign(year=2020))).fitted.isna().all()
    with pytest.raises(ValueError, match="'firm', which is not a column"):
        fit.predict(dated(last).drop(columns="firm"))


def driscoll_kraay(rows, response, lags):
    X = sm.add_constant(rows.x)
    scores = X.mul(sm.OLS(rows[response], X).fit().resid, axis=0).groupby(rows.year).sum().to_numpy()
    bartlett = np.maximum(1 - np.abs(np.subtract.outer(*[np.arange(len(scores))] * 2)) / (lags + 1), 0)
    bread = np.linalg.inv(X.T @ X)
    return np.sqrt(np.diag(bread @ scores.T @ bartlett @ scores @ bread))


@pytest.mark.parametrize("by", [None, "industry"])
@pytest.mark.parametrize("left", ["y", "z + y"])
def test_case_43_hac_on_repeated_times_is_driscoll_kraay(panel, by, left):
    fit = jaxols.fit(f"{left} ~ x", panel, by=by, cov=jaxols.HAC(3, time="year"))
    close(fit.std_error[-1], driscoll_kraay(panel[panel.industry == 1] if by else panel, "y", 3))
    assert fit.df_test[-1] == 14
    assert "Driscoll-Kraay, 3 lags" in str(fit.summary())


def test_a_fit_has_one_time(panel):
    with pytest.raises(ValueError, match="one time"):
        jaxols.fit("y ~ x", panel, cov=jaxols.HAC(1, "year"), time="firm")
    with pytest.raises(ValueError, match="HAC needs a time"):
        jaxols.fit("y ~ x", panel, cov=jaxols.HAC(1), unit="firm")
    assert jaxols.fit("y ~ .", panel, unit="firm", time="year").terms == ["Intercept", "x", "z", "industry"]


def test_durbin_watson_follows_unit_and_time(panel):
    rows = panel.sort_values(["firm", "year"])
    want = durbin_watson(statsmodels_fit(rows.x, rows.y).resid)
    close(jaxols.fit("y ~ x", panel, unit="firm", time="year").diagnostics().durbin_watson, [want])
    close(jaxols.fit("y ~ x", panel, time="year").diagnostics().durbin_watson, [NAN])


@pytest.mark.parametrize("kind", KINDS)
def test_case_46_a_categorical_time_needs_a_declared_order(kind):
    months = pd.date_range("2020", periods=6, freq="MS").strftime("%b %Y")
    table = pd.DataFrame({"t": pd.Categorical(months), "x": np.arange(6.0)})
    with pytest.raises(TypeError, match="order in time"):
        jaxols.rolling("x ~ 1", as_kind(kind, table), time="t", window=2)
    with pytest.raises(TypeError, match="order in time"):
        values_of("lag(x)", as_kind(kind, table), time="t")
    ordered = table.assign(t=pd.Categorical(months, months, ordered=True))[::-1]
    ordered = as_kind(kind, ordered)
    if kind == "polars":
        import polars as pl

        ordered = ordered.cast({"t": pl.String}).cast({"t": pl.Enum(list(months))})
    close(values_of("lag(x)", ordered, time="t"), [4, 3, 2, 1, 0, NAN], atol=1e-12)


def test_a_categorical_of_numbers_is_in_their_order():
    table = pd.DataFrame({"t": pd.Categorical([10, 9, 11], [11, 10, 9]), "x": [1.0, 2, 3]})
    close(values_of("lag(x)", table, time="t"), [2, NAN, 1])


def test_case_47_a_period_counts_only_for_what_it_determines(rng):
    table = pd.DataFrame({"t": np.repeat([1, 2, 3], 20), "x": rng.normal(size=60), "z": rng.normal(size=60)})
    table.loc[table.t == 2, "z"] = 10
    premia = jaxols.fama_macbeth("y ~ x + z", table.assign(y=1 + 2 * table.x + 3 * table.z), "t")
    close(premia.coef, [1, 2, 3])
    assert premia.n_periods.tolist() == [2, 3, 2]


def test_case_48_periods_without_freedom_are_left_out_and_counted(rng):
    sizes = np.r_[2, 2, 2, 10, [30] * 20]
    table = pd.DataFrame({"t": np.repeat(np.arange(24), sizes), "x": rng.normal(size=sizes.sum())})
    table["y"] = 0.5 * table.x + rng.normal(size=len(table))
    slopes = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in table.groupby("t")]
    for min_obs, left_out in ((None, 3), (11, 4)):
        premia = jaxols.fama_macbeth("y ~ x", table, "t", min_obs=min_obs)
        close(premia.coef[1], np.mean(slopes[left_out:]))
        assert (premia.n_left_out, premia.n_periods[1]) == (left_out, 24 - left_out)
        assert f"too few rows: {left_out} periods" in str(premia.summary())


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("left", ["y", "y + w"])
def test_a_fit_below_min_obs_reports_only_its_count(table, cov, left):
    sizes = table.groupby("g").size()
    fit = jaxols.fit(f"{left} ~ x + z", table, by="g", cov=cov, min_obs=int(sizes.c) + 1)
    whole = jaxols.fit(f"{left} ~ x + z", table, by="g", cov=cov)
    glance = fit.glance()
    assert set(glance.status[glance.g == "c"]) == {"too_few_rows"}
    assert (glance.nobs == whole.nobs).all()
    for method, *arguments in (["tidy"], ["augment"], ["predict", table], ["test", "x"], ["anova", "~ x"], ["vif"]):
        got, want = (getattr(result, method)(*arguments) for result in (fit, whole))
        floats = want.select_dtypes(float).columns
        close(got[floats], want[floats].mask(want.g == "c"), atol=1e-12)
    assert glance[glance.g == "c"].select_dtypes(float).isna().all(axis=None)


def test_min_obs_of_one_design_with_many_responses(table):
    table.loc[5:, "w"] = NAN
    fit = jaxols.fit("y + w ~ x", table, min_obs=6)
    assert np.isnan(fit.predict(table[:1]).fitted).tolist() == [False, True]
    with pytest.raises(ValueError, match="min_obs must be a whole number"):
        jaxols.fit("y ~ x", table, min_obs=0.5)


@pytest.mark.parametrize(
    ("smaller", "restrictions"),
    [
        ("y ~ x", "B = 0, C = 0, z = 0"),
        ("y ~ arm + I(x + z)", "x = z"),
        ("y ~ 0 + x", "const = 0, B = 0, C = 0, z = 0"),
    ],
)
@pytest.mark.parametrize("cov", ["HC3", jaxols.Cluster("firm"), jaxols.HAC(2)], ids=repr)
def test_case_49_anova_uses_the_fits_covariance(table, smaller, restrictions, cov):
    X = sm.add_constant(pd.get_dummies(table.arm, dtype=float)[["B", "C"]].join(table[["x", "z"]]))
    kind, keywords = {"Cluster": ("cluster", {"groups": table.firm}), "HAC": ("HAC", {"maxlags": 2})}.get(
        type(cov).__name__, (cov, None)
    )
    want = sm.OLS(table.y, X).fit(cov_type=kind, cov_kwds=keywords, use_t=True).f_test(restrictions)
    got = jaxols.fit("y ~ arm + x + z", table, cov=cov).anova(smaller).iloc[0]
    close(got, [want.fvalue, want.df_num, want.df_denom, want.pvalue])
    with pytest.raises(ValueError, match="not nested"):
        jaxols.fit("y ~ arm + x + z", table, cov=cov).anova("y ~ w")
