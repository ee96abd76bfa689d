"""Code that jaxols does not know: whose rows it sees, and what it makes of missing values."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, values_of
from scipy import stats

import jaxols


def capped(x):
    return x.clip(x.mean() - 3 * x.std(), x.mean() + 3 * x.std())


def growth(x):
    return x / x.shift() - 1


def zero_if_missing(x):
    return x.fillna(0)


def is_positive(x):
    return zero_if_missing(x) > 0


def trimmed(x):
    return np.minimum(x, np.percentile(x, 90))


NAMES = {"np": np, "pd": pd, "stats": stats} | {f.__name__: f for f in (capped, growth, is_positive, trimmed)}


@pytest.fixture
def panel(rng):
    """20 firms in 12 months, shuffled."""
    firm, month = np.divmod(rng.permutation(240), 12)
    return pd.DataFrame({"firm": firm, "month": month, "x": rng.uniform(1, 2, 240), "y": rng.normal(size=240)})


def by_hand(expression, groups):
    found = (pd.Series(eval(expression, NAMES | dict(rows.items())), rows.index) for _, rows in groups)
    return pd.concat(found).sort_index()


def test_an_outlier_of_a_group_is_trimmed_though_the_table_has_none(rng):
    table = pd.DataFrame({"g": np.repeat([0, 1], 100), "x": np.r_[rng.uniform(0, 100, 100), rng.normal(50, 1, 99), 60]})
    assert capped(table.x).equals(table.x)
    close(values_of("capped(x)", table, by="g", context=NAMES), table.groupby("g").x.transform(capped))
    with pytest.raises(ValueError, match="a window sees nothing after its end"):
        jaxols.rolling("g ~ capped(x)", table, window=9)


@pytest.mark.parametrize(
    "expression",
    [
        *("x.fillna(x.groupby(month).transform('mean'))", "x.combine_first(y)", "x.add(y, fill_value=0)"),
        *("np.nansum([x, y], axis=0)", "x.groupby(month).transform('count')", "x.groupby(month).shift()"),
        "is_positive(x)",
    ],
)
def test_a_value_that_the_code_gives_a_missing_row_is_kept(panel, expression):
    panel.loc[::7, "x"] = np.nan
    close(values_of(expression, panel, context=NAMES), eval(expression, NAMES | dict(panel.items())), atol=1e-12)


@pytest.mark.parametrize("expression", ["np.digitize(x, [1.5])", "x.apply(lambda v: 2.0 if v > 1.5 else 3.0)"])
def test_a_test_of_a_missing_value_is_missing(panel, expression):
    panel.loc[::7, "x"] = np.nan
    assert np.isnan(values_of(expression, panel, context=NAMES)).tolist() == panel.x.isna().tolist()


@pytest.mark.parametrize(
    "expression",
    [
        *("stats.rankdata(x)", "stats.zscore(x)", "stats.mstats.winsorize(x, limits=[0.1, 0.1])", "trimmed(x)"),
        *("pd.qcut(x, 4, labels=False)", "pd.qcut(x.rank(method='first'), 4, labels=False)"),
    ],
)
def test_a_summary_of_a_period_passes_over_missing_values(panel, expression):
    panel["x"] = panel.x.mask((panel.month == 0) | (panel.index % 9 == 0))
    got = values_of(expression, panel, by="month", unit="firm", time="month", context=NAMES)
    close(got, by_hand(expression, panel.dropna().groupby("month")).reindex(panel.index), atol=1e-12)


@pytest.mark.parametrize("by", [None, "month", "firm"])
@pytest.mark.parametrize(
    "expression",
    [
        "growth(x)",
        "x.groupby(firm).cumsum()",
        "x.groupby(firm).shift()",
        "x.rolling(4).apply(np.prod)",
        "x.rolling(5).corr(y)",
    ],
)
def test_code_that_depends_on_the_order_follows_the_unit(panel, expression, by):
    got = values_of(expression, panel, by=by, unit="firm", time="month", context=NAMES)
    close(got, by_hand(expression, panel.sort_values("month").groupby("firm")), atol=1e-10)


@pytest.mark.parametrize("term", ["growth(x)", "x.expanding().rank()"])
def test_code_that_looks_only_back_can_be_in_a_window(panel, term):
    panel["made"] = by_hand(term, panel.sort_values("month").groupby("firm"))
    got, want = (jaxols.rolling(f"y ~ {t}", panel, "firm", "month", 6) for t in (term, "made"))
    close(got.coef, want.coef)
    with pytest.raises(ValueError, match="depends on the other rows"):
        jaxols.fit(f"y ~ {term}", panel, "firm", time="month").predict(panel)


@pytest.mark.parametrize(
    ("term", "unit", "message"),
    [
        ("x.groupby(firm).transform('mean')", "firm", "only one period"),
        ("x.groupby(firm).shift()", None, "as the unit"),
        ("I(sum(lag(x, k) for k in range(3)))", "firm", "write each call out"),
    ],
)
def test_what_a_period_cannot_compute_is_refused(panel, term, unit, message):
    with pytest.raises(ValueError, match=message):
        jaxols.fama_macbeth(f"y ~ {term}", panel, "month", unit=unit)


def test_code_that_writes_to_its_input_changes_nothing_else(panel):
    def doubled(x):
        x *= 2
        return x

    before = panel.x.copy()
    close(values_of("doubled(x) + x", panel, context={"doubled": doubled}), 3 * before)
    assert panel.x.equals(before)
