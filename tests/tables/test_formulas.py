"""Formulas, factors and hypotheses."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, statsmodels_fit

import jaxols
from jaxols.formulas import hypotheses


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ arm + x",
        "y ~ 0 + arm + g",
        "y ~ x:arm",
        "y ~ arm * g",
        "y ~ arm:g",
        "y ~ C(firm) + x - 1",
        "y ~ C(arm, contr.sum) + C(g, Treatment('c'))",
        "y ~ C(arm, levels=['C', 'A', 'B']):z",
        "y ~ C(firm // 3) + I(x > 0)",
        "np.exp(y / 10) ~ poly(x, 2):arm",
        "y ~ bs(x, df=4) + scale(z)",
        "y ~ (x + z) ** 2 + {x * x}",
    ],
)
def test_designs_and_names_are_formulaics(table, formula):
    y, X = formulaic.model_matrix(formula, table)
    fit = jaxols.fit(formula, table)
    assert fit.terms == list(X.columns)
    coef = np.linalg.lstsq(X.to_numpy(float), y.to_numpy()[:, 0])[0]
    close(fit.coef[0], coef, 1e-8)
    # Case 18: one new row gets the same columns as in the fit.
    close(fit.predict(table[5:6]).fitted, X.to_numpy(float)[5:6] @ coef)


def test_odd_names_the_dot_and_the_callers_functions(table):
    def squash(values):
        return np.tanh(values)

    table = table.rename(columns={"x": "unit price", "z": "C", "w": "a.b"})
    fit = jaxols.fit("y ~ squash(`unit price`) + log(C) + C(arm) + a.b", table)
    X = np.c_[np.tanh(table["unit price"]), np.log(table.C), table.arm == "B", table.arm == "C", table["a.b"]]
    close(fit.coef[0], statsmodels_fit(X, table.y).params)
    assert jaxols.fit("y ~ .", table[["y", "g", "C", "unit price"]], by="g").terms == ["Intercept", "C", "unit price"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "term", ["center(x)", "scale(x)", "center(log(z))", "bs(x, df=3)", "I(x > 0)", "C(firm)", "arm"]
)
def test_one_null_costs_one_row(table, kind, term):
    rest = formulaic.model_matrix(term, table[1:]).to_numpy(float)
    table = table.astype({"firm": "Int64"})
    table.loc[0, ["x", "z", "firm", "arm"]] = [np.nan, 0, None, None]
    fit = jaxols.fit(f"y ~ {term}", as_kind(kind, table))
    assert fit.n_dropped.tolist() == [1]
    close(fit.coef[0], np.linalg.lstsq(rest, table.y[1:])[0])


def test_integers_neither_overflow_nor_round(table):
    table = table.assign(big=table.t * 10**9, ns=1_700_000_000_000_000_000 + table.t)
    close(jaxols.fit("y ~ I(big ** 2)", table).t_value[0], statsmodels_fit(table.t**2, table.y).tvalues)
    want = statsmodels_fit(table.t, table.y)
    close(jaxols.fit("y ~ I(ns - 1700000000000000000)", table).coef[0], want.params)
    close(jaxols.fit("y ~ ns", table).predict(table).fitted, want.fittedvalues)


@pytest.mark.parametrize("kind", KINDS)
def test_dates_count_in_days(table, kind):
    table["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.t, "h")
    want = statsmodels_fit(18262 + table.t / 24, table.y)
    fit = jaxols.fit("y ~ when", as_kind(kind, table))
    close(fit.coef[0], want.params, 1e-7)
    close(fit.std_error[0], want.bse, 1e-7)
    close(np.asarray(fit.predict(table.astype({"when": "M8[s]"})).fitted), want.fittedvalues, 1e-7)


def test_lag_stays_within_its_group(table):
    table["before"] = table.groupby("g").x.shift()
    rows = table[table.g == "a"]
    close(jaxols.fit("y ~ lag(x)", table, by="g").coef[0], statsmodels_fit(rows.before, rows.y).params)


def test_a_stray_word_in_a_number_column_is_shown(table):
    table["x"] = table.x.astype(object)
    table.loc[9, "x"] = "n/a?"
    for formula in ("y ~ x", "x ~ y", "y ~ log(x)"):
        with pytest.raises(TypeError, match=r"'x' holds text, such as 'n/a\?'"):
            jaxols.fit(formula, table)


def test_a_design_that_is_too_large_is_refused_by_name():
    rows = np.arange(1_000_000)
    with pytest.raises(ValueError, match=r"1,000,001 terms, and the limit is 10,000. 'C\(id\)' makes 999,999"):
        jaxols.fit("y ~ x + C(id)", {"id": rows, "x": rows, "y": rows})
    with pytest.raises(ValueError, match=r"1,000,000 regressions of 4,000 terms needs.*'C\(id\)'"):
        jaxols.fit("y ~ C(id)", {"id": rows % 4000, "g": rows, "y": rows}, by="g")


def test_case_8_a_fit_without_the_baseline(table):
    table = table[(table.g != "a") | (table.arm != "A")]
    table = table[(table.g != "b") | (table.arm != "B")]
    fit = jaxols.fit("y ~ arm + x", table, by="g")
    rows = table[table.g == "a"]
    want = statsmodels_fit(np.c_[rows.arm == "C", rows.x], rows.y)
    close(fit.coef[0], [np.nan, np.nan, np.nan, want.params[2]])
    assert np.isnan(fit.coef[1:]).tolist() == [[False, True, False, False], [False] * 4]
    assert fit.glance().status.tolist() == ["missing_level", "collinear", "ok"]
    contrast = fit.contrast("arm[T.C] - arm[T.B]")
    close(contrast.iloc[0][["coef", "std_error", "p_value"]], [want.params[1], want.bse[1], want.pvalues[1]])
    assert np.isnan([contrast.coef[1], fit.contrast("arm[T.B]").coef[0], fit.test("arm[T.B]").p_value[0]]).all()
    new = pd.DataFrame({"g": "a", "arm": ["A", "B", "C"], "x": 0.0})
    close(fit.predict(new).fitted, [np.nan, want.params[0], want.params[:2].sum()])
    assert np.isnan(jaxols.fit("y ~ x * arm", table, by="g").coef[0]).all()
    assert np.isnan(jaxols.fit("y ~ 0 + C(firm % 2) + arm", table, by="g").coef[0]).all()


def test_nested_factors_lose_only_the_later_terms(table):
    fit = jaxols.fit("y ~ C(firm) + C(firm > 3)", table)
    close(fit.coef[0], [*statsmodels_fit(np.eye(7)[table.firm, 1:], table.y).params, np.nan])


def test_levels_come_from_the_rows_that_are_used(table):
    table.loc[table.arm == "A", "y"] = np.nan
    table["arm"] = pd.Categorical(table.arm, ["unused", "A", "C", "B"])
    assert jaxols.fit("y ~ arm", table).terms == ["Intercept", "arm[T.B]"]


def test_unknown_groups_and_levels_are_nan_and_counted(table):
    fit = jaxols.fit("y ~ arm", table, by="g")
    new = pd.DataFrame({"g": ["a", "new", None, "a", "a"], "arm": ["A", "A", "A", "D", None]})
    with pytest.warns(UserWarning, match="2 with a group .* and 1 with a level"):
        predicted = fit.predict(new, "confidence")
    close(predicted.fitted, [table.y[(table.g == "a") & (table.arm == "A")].mean(), *[np.nan] * 4])


def test_predictions_refuse_what_would_change_meaning(table):
    with pytest.raises(ValueError, match="depends on the other rows"):
        jaxols.fit("y ~ I(x - x.mean())", table).predict(table[:3])
    with pytest.raises(ValueError, match="weighted fit names 'w'"):
        jaxols.fit("y ~ x", table, weights="w").predict(table[["x"]], "prediction")


def test_times_and_numbers_are_not_mistaken_for_each_other(table):
    table["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.t, "h")
    for formula, new in (("y ~ x", {"x": table.when}), ("y ~ when", {"when": table.x})):
        with pytest.raises(TypeError, match="must hold times if"):
            jaxols.fit(formula, table).predict(new)


def test_bins_are_a_factor_in_their_own_order(table):
    fit = jaxols.fit("y ~ pd.cut(z, [0, 2, 10])", table)
    assert fit.terms[1] == "pd.cut(z, [0, 2, 10])[T.(2, 10]]"
    close(fit.coef[0], statsmodels_fit(table.z > 2, table.y).params)


def test_anova_needs_a_nested_model_and_uses_the_same_rows(table):
    table.loc[:9, "z"] = np.nan
    fit, rows = jaxols.fit("y ~ x + z", table), table[10:]
    want = statsmodels_fit(rows[["x", "z"]], rows.y).compare_f_test(statsmodels_fit(rows.x + rows.z, rows.y))
    close(fit.anova("y ~ I(x + z)").iloc[0][["f_value", "p_value", "df_num"]], want)
    with pytest.raises(ValueError, match="not nested"):
        fit.anova("y ~ w")
    with pytest.raises(ValueError, match="response"):
        fit.anova("w ~ x")


TERMS = ["Intercept", "x1", "x10", "log(a)", "b", "I(b ** 2)", "C(g)[T.a-b]", "x1:b"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x1 = -3", [({1: 1}, -3)]),
        ("log(a) - 2 * b = 0", [({3: 1, 4: -2}, 0)]),
        ("x10 + 1e-1 == (x1 - I(b**2)) / 2", [({2: 1, 1: -0.5, 5: 0.5}, -0.1)]),
        ("C(g)[T.a-b]-`x1:b`", [({6: 1, 7: -1}, 0)]),
        ("x1 = b = 2, x1:b", [({1: 1, 4: -1}, 0), ({4: 1}, 2), ({7: 1}, 0)]),
    ],
)
def test_hypotheses_parse(text, rows):
    assert hypotheses.parse(text, TERMS).tolist() == [[*(r.get(i, 0) for i in range(8)), q] for r, q in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x2 = 0", "'x2'.* not a term"),
        ("x1 * b", "not linear"),
        ("x1 =", "not linear"),
        ("1 = 1", "nothing"),
        ("x1 > 0", "not a term"),
    ],
)
def test_wrong_hypotheses(text, message):
    with pytest.raises(ValueError, match=message):
        hypotheses.parse(text, TERMS)
