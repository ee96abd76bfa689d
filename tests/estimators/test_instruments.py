"""Two-stage least squares, against its textbook formulas."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import close

import jaxols


def by_hand(X, Z, y, w):
    """The coefficients, their classical and HC1 errors, and the residuals."""
    root = np.sqrt(np.asarray(w, float))
    X, Z, y = (np.asarray(a, float).T * root for a in (X, Z, y))
    projected = Z.T @ np.linalg.lstsq(Z.T, X.T)[0]
    bread = np.linalg.inv(projected.T @ projected)
    coef, df = bread @ projected.T @ y, len(y) - len(X)
    resid = y - coef @ X
    sandwich = bread @ (projected.T * resid**2) @ projected @ bread * len(y) / df
    return coef, np.sqrt(np.diag(bread) * (resid @ resid) / df), np.sqrt(np.diag(sandwich)), resid / root


@pytest.mark.parametrize("effects", ["", " | firm", " | firm + year"])
def test_two_instrumented_terms_in_groups(panel, effects):
    formula = f"y ~ x + [price + price:z ~ cost + tax + cost:z]{effects}"
    plain, robust = (jaxols.fit(formula, panel, "region", "w", cov) for cov in ("classical", "HC1"))
    rows = panel[panel.region == 2]
    dummies = [pd.get_dummies(rows[f], drop_first=True) for f in ("firm", "year") if f in effects]
    fixed = np.column_stack([*dummies, np.ones(len(rows)), rows.x])
    X, Z = np.c_[fixed, rows.price, rows.price * rows.z], np.c_[fixed, rows.cost, rows.tax, rows.cost * rows.z]
    coef, errors, robust_errors, resid = by_hand(X, Z, rows.y, rows.w)
    count = len(plain.terms)
    close([plain.coef[2], plain.std_error[2], robust.std_error[2]], np.array([coef, errors, robust_errors])[:, -count:])
    close(plain.augment().resid[rows.index], resid, atol=1e-9)
    close(plain.predict(rows.drop(columns=["cost", "tax"])).fitted, rows.y - resid, atol=1e-9)
    close(plain.r2[2], 1 - np.average(resid**2, weights=rows.w) / np.cov(rows.y, aweights=rows.w, ddof=0))
    assert np.isnan(plain.loglik).all()

    terms = "x + cost + tax + cost:z" + effects.replace("|", "+").replace("firm", "C(firm)").replace("year", "C(year)")
    for fit, cov in ((plain, "nonrobust"), (robust, "HC1")):
        first = smf.wls(f"price ~ {terms}", rows, weights=rows.w).fit(cov_type=cov, use_t=True)
        want = first.f_test("cost = 0, tax = 0, cost:z = 0")
        got = fit.first_stage().query("region == 2 and term == 'price'").iloc[0, 2:]
        close(got, [want.fvalue, want.df_num, want.df_denom, want.pvalue])
        assert f"First stage of price: F {want.fvalue:#.4g} on 3" in str(fit.summary())


def test_factors_dates_and_no_intercept(panel):
    panel = panel.assign(day=(18_000 + panel.year.to_numpy()).astype("M8[D]"))
    X, Z = np.c_[np.ones(len(panel)), 18_000 + panel.year, panel.price], pd.get_dummies(panel.firm).assign(t=panel.year)
    close(jaxols.fit("y ~ day + [price ~ C(firm)]", panel).coef[0], by_hand(X, Z, panel.y, panel.w * 0 + 1)[0], 1e-6)
    close(jaxols.fit("y ~ [price ~ cost] - 1", panel).coef[0, 0], (panel.cost @ panel.y) / (panel.cost @ panel.price))


def test_a_group_that_is_not_identified_is_nan_alone(panel):
    centred = panel.price - panel.price.mean()
    unrelated = panel.cost - centred * (centred @ panel.cost) / (centred @ centred)
    groups = {
        "constant instrument": panel.assign(cost=3.0),
        "good": panel,
        "price is a term": panel.assign(price=2 * panel.x),
        "two rows": panel[:2],
        "unrelated": panel.assign(cost=unrelated, price=centred, x=0),
    }
    fit = jaxols.fit("y ~ x + [price ~ cost]", pd.concat(groups, names=["g"]), by="g")
    assert fit.glance().status.tolist() == ["unidentified", "ok", "collinear", "too_few_rows", "unidentified"]
    assert np.isnan(fit.coef[[0, 3, 4]]).all()
    ones = np.ones(len(panel))
    close(fit.coef[1], by_hand(np.c_[ones, panel.x, panel.price], np.c_[ones, panel.x, panel.cost], panel.y, ones)[0])
    absorbed = jaxols.fit("y ~ x + [price ~ region] | firm", panel)
    assert absorbed.glance().status.tolist() == ["unidentified"]


@pytest.mark.parametrize(
    ("typed", "spelling"),
    [
        ("y ~ x | firm | price ~ cost", "y ~ x + [price ~ cost] | firm"),
        ("y ~ 1 | price ~ cost + tax", "y ~ 1 + [price ~ cost + tax]"),
        ("y ~ x | 0 | (price | z ~ cost + tax)", "y ~ x + [price + z ~ cost + tax]"),
    ],
)
def test_other_tools_spellings_get_ours(panel, typed, spelling):
    with pytest.raises(ValueError, match=re.escape(f"write {spelling}") + "$"):
        jaxols.fit(typed, panel)
    assert "price" in jaxols.fit(spelling, panel).first_stage().term.tolist()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ [price + z ~ cost]", "2 instrumented terms and 1 instrument"),
        ("y ~ x + [price ~ x]", "0 instruments"),
        ("y ~ price + [price ~ cost]", "must not also be"),
        ("y ~ x * [price ~ cost]", "one pair of brackets"),
        ("y ~ [price ~ cost] + [z ~ tax]", "one pair of brackets"),
        ("y ~ x + (price = cost)", r"\[price ~ cost\]"),
    ],
)
def test_refusals(panel, formula, message):
    with pytest.raises(ValueError, match=message):
        jaxols.fit(formula, panel)
