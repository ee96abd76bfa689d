"""The values of expressions: missing ones, booleans, dates, and which rows each may see."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, needs, statsmodels_fit, values_of

import jaxols

NAN = np.nan


@pytest.mark.parametrize("kind", KINDS)
def test_case_30_booleans_add(kind):
    table = pd.DataFrame({"u": [True, True, False], "v": [True, False, False], "x": [1, -1, -1.0], "z": [1, 1, -1]})
    for expression in ("u + v", "(x > 0) + (z > 0)", "np.add(u, v)", "2 * u - (u - v)"):
        close(values_of(expression, as_kind(kind, table)), [2, 1, 0], atol=1e-12)


GAPS = pd.DataFrame(
    {"x": [2, NAN, 0, -1, 0.5], "n": pd.array([1, 2, None, 4, 5], "Int64"), "s": ["a", "b", "a", None, "b"]}
)
FLOWS = {
    "lag(x) > 0": [NAN, 1, NAN, 0, 0],
    "log(x) > 0": [1, NAN, NAN, NAN, 0],
    "~(x > 0)": [0, NAN, 1, 1, 0],
    "(x > 0) & (n > 4)": [0, 0, 0, 0, 1],
    "(x > 0) | (n > 4)": [1, NAN, NAN, 0, 1],
    "np.where(x > 0, n, 7)": [1, NAN, 7, 7, 5],
    "s == 'a'": [1, 0, 1, NAN, 0],
    "s != 'a'": [0, 1, 0, NAN, 1],
    "s.str.startswith('a')": [1, 0, 1, NAN, 0],
    "n // 2": [0, 1, NAN, 2, 2],
    "(x > 0).astype(int)": [1, NAN, 0, 0, 1],
    "x.between(0, 1)": [0, NAN, 1, 0, 1],
    "np.maximum(x, n)": [2, NAN, NAN, 4, 5],
    "np.select([x > 1, x > 0], [2, 1], 0)": [2, NAN, 0, 0, 1],
    "x.fillna(0) + x.isna()": [2, 1, 0, -1, 0.5],
    "np.nan_to_num(x)": [2, 0, 0, -1, 0.5],
    "np.where(np.isnan(x), 0, x)": [2, 0, 0, -1, 0.5],
    "lag(x).fillna(0)": [0, 2, 0, 0, -1],
    "n.fillna(x)": [1, 2, 0, 4, 5],
    "s.fillna('a') == 'a'": [1, 0, 1, 1, 0],
    "s.map({'a': 3, 'b': 4})": [3, 4, 3, NAN, 4],
    "x.ffill()": [2, 2, 0, -1, 0.5],
    "x.replace(-1, np.nan)": [2, NAN, 0, NAN, 0.5],
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("expression", FLOWS)
def test_cases_31_and_32_missing_values_flow_as_in_r(kind, expression):
    close(values_of(expression, as_kind(kind, GAPS)), FLOWS[expression], atol=1e-12)


def test_a_callers_function_is_missing_where_its_input_is_unless_it_fills():
    context = {"positive": lambda v: v > 0, "filled": lambda v: v.fillna(9)}
    close(values_of("positive(x)", GAPS, context=context), [1, NAN, 0, 0, 1], atol=1e-12)
    close(values_of("filled(x)", GAPS, context=context), [2, 9, 0, -1, 0.5], atol=1e-12)


@pytest.mark.parametrize("term", ["center({})", "scale({})", "poly({}, 2)", "bs({}, df=4)", "I({} * 2)", "log({})"])
def test_case_33_dates_are_days_in_every_transform(rng, term):
    days = 18_000 + np.sort(rng.choice(400, 40, replace=False))
    table = pd.DataFrame({"t": days.astype("M8[D]").astype("M8[ns]"), "days": days * 1.0, "y": rng.normal(size=40)})
    table.loc[5, ["t", "days"]] = pd.NaT, NAN
    got, want = (jaxols.fit("y ~ " + term.format(name), table) for name in ("t", "days"))
    close(got.coef, want.coef, 1e-8)
    coarser = table.astype({"t": "M8[us]"})
    close(got.predict(coarser).fitted, want.augment().fitted, 1e-8)
    if term == "center({})":
        close(got.coef[0], statsmodels_fit(table.days - table.days.mean(), table.y).params)


def test_arithmetic_of_dates():
    table = pd.DataFrame({"t": pd.to_datetime(["2020-01-01", "2020-01-03", None, "2021-02-01"])})
    close(values_of("t - t.min()", table), [0, 2, NAN, 397], atol=1e-9)
    close(values_of("(t - pd.Timestamp('2020-01-01')).dt.days", table), [0, 2, NAN, 397], atol=1e-9)
    close(values_of("t >= '2020-01-03'", table), [0, 1, NAN, 1], atol=1e-9)
    close(values_of("diff(t)", table), [NAN, 2, NAN, NAN])
    close(values_of("t.dt.year", table), [2020, 2020, NAN, 2021])
    with pytest.raises(ValueError, match="counts in days as it is"):
        values_of("t.astype(int)", table)


def demeaned(values):
    return values - values.mean()


OF_OTHER_ROWS = [
    *("x.shift(1)", "x.diff()", "z.pct_change()", "x.cumsum()", "x.rank()", "x.rank(pct=True)", "x - x.mean()"),
    *(
        "x / x.std()",
        "x > x.median()",
        "x - np.mean(x)",
        "x / np.std(x)",
        "x.rolling(3).mean()",
        "x.ewm(span=4).mean()",
    ),
    *("x.expanding().max()", "x.clip(x.quantile(0.1), x.quantile(0.9))", "demeaned(x)", "x - x.iloc[0]"),
    *("np.arange(len(x))", "pd.qcut(x, 3, labels=False)", "x - x.groupby(k).transform('mean')"),
]


@pytest.mark.parametrize("expression", OF_OTHER_ROWS)
def test_case_34_an_expression_sees_only_its_own_group(data, expression):
    names = {"np": np, "pd": pd, "demeaned": demeaned}
    want = pd.concat(
        pd.Series(eval(expression, names | dict(rows.items())), rows.index) for _, rows in data.groupby("g")
    )
    close(values_of(expression, data, by="g", context=names), want.sort_index(), atol=1e-12)


@pytest.mark.parametrize("term", ["I(x - x.max())", "np.where(x == -99, x.median(), x)", "demeaned(x)", "x.rank()"])
def test_case_35_a_summary_is_not_recomputed_on_other_rows(data, term, tmp_path, monkeypatch):
    data.loc[3, "x"] = -99
    fit = jaxols.fit(f"y ~ {term}", data)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(data[:1])
    monkeypatch.setattr("jaxols.tables.sources.BATCH_VALUES", 40)
    data.to_parquet(tmp_path / "data.parquet", row_group_size=10)
    close(jaxols.fit(f"y ~ {term}", tmp_path / "data.parquet").coef, fit.coef)
    with pytest.raises(ValueError, match="other rows"):
        jaxols.fit(f"y ~ {term}", needs("dask.dataframe").from_pandas(data, npartitions=3))


def test_opaque_code_is_not_streamed_on_parts_that_cannot_test_it(data):
    parts = [data.assign(year=year) for year in (2001, 2002)]
    table = needs("dask.dataframe").from_map(lambda i: parts[i], [0, 1])
    with pytest.raises(ValueError, match="may depend on other rows"):
        jaxols.fit("y ~ demeaned(year)", table)


@pytest.mark.parametrize("term", ["scale(x)", "poly(x, 2)", "bs(x, df=4)", "I(x - x.mean())", "lead(x)", "demeaned(x)"])
def test_case_36_a_window_sees_nothing_after_its_end(data, term):
    with pytest.raises(ValueError, match="a window sees nothing after its end"):
        jaxols.rolling(f"y ~ {term}", data, window=20)


@pytest.mark.parametrize(
    "term",
    [
        *("I(x - 50)", "poly(x, 2, raw=True)", "bs(x, knots=[0], lower_bound=-9, upper_bound=9)", "lag(x)"),
        *("x.expanding().mean()", "x.rolling(12).mean()", "scale(x, center=5, scale=2)"),
    ],
)
def test_case_36_what_the_refusal_advises_works(data, term):
    whole, early = (jaxols.rolling(f"y ~ {term}", rows, window=20) for rows in (data, data[:50]))
    assert np.isfinite(early.coef[-1]).all()
    close(whole.coef[:50], early.coef, 1e-7)


def test_case_38_plain_integers_predict_from_a_categorical(data):
    fit = jaxols.fit("y ~ k", data.astype({"k": "category"}))
    close(fit.predict(data).fitted, data.groupby("k").y.transform("mean"))
    numeric = jaxols.fit("y ~ k", data)
    close(numeric.predict(data.astype({"k": "category"})).fitted, statsmodels_fit(data.k, data.y).fittedvalues)


def hinge(values, at=0):
    return np.where(values > at, values - at, 0)


def test_a_callers_row_wise_function_works_everywhere(data):
    want, formula = statsmodels_fit(np.maximum(data.x - 0.5, 0), data.y), "y ~ hinge(x, at=0.5)"
    fit = jaxols.fit(formula, data)
    close(fit.predict(data[:1]).fitted, want.fittedvalues[:1])
    close(jaxols.rolling(formula, data).coef[-1], want.params)
    close(jaxols.fit(formula, needs("dask.dataframe").from_pandas(data, npartitions=3)).coef[0], want.params)


def test_a_setting_is_learnt_once(data):
    fit = jaxols.fit("y ~ bs(x, knots=[x.median()], degree=1)", data, by="g")
    rows = data[data.g == "a"]
    want = statsmodels_fit(np.c_[rows.x, np.maximum(rows.x - data.x.median(), 0)], rows.y)
    close(fit.predict(rows[:3]).fitted, want.fittedvalues[:3])


def test_a_fit_with_expressions_can_be_pickled(data):
    fit = jaxols.fit("y ~ center(x) + C(k, contr.sum) + lag(np.log(z)) + I(z > 2) + x.clip(0, 1)", data, by="g")
    close(pickle.loads(pickle.dumps(fit)).predict(data).fitted, fit.augment().fitted)
