"""Fama-MacBeth's groups, statistics and tests."""

import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, needs, statsmodels_fit
from scipy import stats

import jaxols


@pytest.fixture(scope="module")
def returns():
    """Two regions, of 14 and 10 months. One month of the first has two rows."""
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"month": np.repeat(np.arange(14), 24), "stock": np.tile(np.arange(24), 14)})
    table["region"] = np.where(table.stock < 12, "east", "west")
    table["x"], table["z"] = rng.normal(size=(2, len(table)))
    shock = rng.normal(size=14)[table.month]
    table["ret"] = (1 + shock) * table.x + shock * table.z + rng.normal(size=len(table))
    absent = (table.region == "west") & (table.month > 9) | (table.month == 3) & table.stock.between(2, 11)
    return table[~absent].sample(frac=1, random_state=0)


def by_hand(rows):
    return [statsmodels_fit(part[["x", "z"]], part.ret) for _, part in rows.groupby("month") if len(part) > 3]


def covariance_of_means(series, lags):
    count, centred = len(series), series - series.mean(0)
    weights = np.clip(1 - abs(np.subtract.outer(np.arange(count), np.arange(count))) / (lags + 1), 0, 1)
    return centred.T @ weights @ centred / (count * (count if lags else count - 1))


@pytest.mark.parametrize(("kind", "lags"), [*((kind, 0) for kind in KINDS), ("pandas", 2)])
def test_each_group_has_its_own_premia_and_tests(returns, kind, lags):
    premia = jaxols.fama_macbeth("ret ~ x + z", as_kind(kind, returns), "month", lags, by="region")
    tables = premia.tidy(), premia.glance(), premia.test("x = 1", "z"), premia.contrast("x - z")
    tidy, glance, test, contrast = (table if kind == "pandas" else table.to_pandas() for table in tables)
    assert glance.region.tolist() == ["east", "west"] and glance.n_left_out.tolist() == [1, 0]
    for i, (region, rows) in enumerate(returns.groupby("region")):
        fits = by_hand(rows)
        series = np.array([fit.params for fit in fits])
        mean, covariance = series.mean(0), covariance_of_means(series, lags)
        close(premia.coef[i], mean)
        close(tidy[tidy.region == region].std_error, np.sqrt(np.diag(covariance)))
        assert glance.n_periods[i] == len(fits) == test.df_den[i] + 1
        close(glance.mean_nobs[i], np.mean([fit.nobs for fit in fits]))
        close(glance.mean_r2[i], np.mean([fit.rsquared for fit in fits]))
        gap = mean[1:] - [1, 0]
        f_value = gap @ np.linalg.solve(covariance[1:, 1:], gap) / 2
        close([test.f_value[i], test.p_value[i]], [f_value, stats.f.sf(f_value, 2, len(fits) - 1)])
        close(contrast.std_error[i], np.sqrt([0, 1, -1] @ covariance @ [0, 1, -1]))


def test_without_groups_one_restriction_is_the_t_test(returns):
    premia = jaxols.fama_macbeth("ret ~ x + z", returns, "month")
    slopes = [fit.params[1] for fit in by_hand(returns)]
    close(premia.test("x = 1").p_value, [stats.ttest_1samp(slopes, 1).pvalue])
    assert premia.coef.shape == (3,) and premia.n_left_out == 0 and len(premia.glance()) == 1
    few = jaxols.fama_macbeth("ret ~ x + z", returns[returns.month < 2], "month")
    assert few.test("x", "z").f_value.isna().all()
    with pytest.raises(ValueError, match="names the periods"):
        jaxols.fama_macbeth("ret ~ x", returns, "month", by="month")


def test_summary_plot_and_file(returns, tmp_path):
    needs("matplotlib")
    premia = jaxols.fama_macbeth("ret ~ x + z", returns, "month", 1, by="region")
    assert "24 periods of month in 2 groups by region" in repr(premia) and "region = west" in repr(premia)
    assert "east" not in str(premia.summary(group="west"))
    periods, mean = premia.plot("x", group="west").axes[0].lines[:2]
    close(periods.get_ydata(), [fit.params[1] for fit in by_hand(returns[returns.region == "west"])])
    close(mean.get_ydata(), premia.coef[1, 1])
    assert [label.get_text() for label in premia.plot().axes[0].get_yticklabels()] == ["east", "west"]
    premia.save(tmp_path / "premia.jaxols")
    pd.testing.assert_frame_equal(jaxols.load(tmp_path / "premia.jaxols").tidy(), premia.tidy())


@pytest.mark.parametrize("by", [None, "region"])
def test_no_rows(returns, by):
    premia = jaxols.fama_macbeth("ret ~ x + z", returns[:0], "month", by=by)
    assert premia.tidy().coef.isna().all() and premia.test("x", "z").f_value.isna().all()
    assert "0 periods" in repr(premia) and not premia.glance().n_periods.any()


def test_premia_share_their_lags(returns):
    with pytest.raises(ValueError, match="lags must be a whole number"):
        jaxols.fama_macbeth("ret ~ beta", returns, time="month", lags="auto")
