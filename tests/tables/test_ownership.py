"""Results share nothing that can be written, with the input or with each other."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs

import jaxols


def results(fit, windows, table):
    yield from (fit.keys, fit.tidy(), fit.glance(), fit.augment(), fit.predict(table), fit.anova("y ~ 1"))
    yield from (fit.test("x"), fit.contrast("x"), fit.diagnostics(), fit.vif())
    yield from (windows.keys, windows.wide("r2", "nobs"), windows.glance(), windows.tidy())


@pytest.mark.parametrize("by", [None, "firm", "g", "arm"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x"])
def test_case_62_editing_a_result_changes_nothing_else(table, by, formula):
    table = table.astype({"arm": "category"}).assign(t=table.t.to_numpy().astype("M8[D]"))
    original = table.copy()
    fit, windows = jaxols.fit(formula + " + C(arm)", table, by), jaxols.rolling(formula, table, by, "t", 9)
    before = [result.copy() for result in results(fit, windows, table)]
    for result in results(fit, windows, table):
        for position in range(result.shape[1]):
            result.iloc[0, position] = 7 if result.dtypes.iloc[position].kind in "fi" else result.iloc[-1, position]
    pd.testing.assert_frame_equal(table, original)
    for got, want in zip(results(fit, windows, table), before, strict=True):
        pd.testing.assert_frame_equal(got, want)


def edit_pandas(table):
    table.loc[:70, ["x", "y", "firm", "t", "w"]] = 1


def edit_polars(table):
    for name in ("x", "y", "firm", "t", "w"):
        table[list(range(70)), name] = 1
    table.drop_in_place("z")


def edit_dict(table):
    for name in ("x", "y", "firm", "t", "w"):
        table[name][:70] = 1


@pytest.mark.parametrize("kind", ["pandas", "polars", "dict"])
def test_case_63_editing_the_input_changes_no_result(table, kind):
    def fitted(data):
        return jaxols.fit("y ~ x + z", data, "firm", "w"), jaxols.rolling("y ~ x", data, "firm", "t", 9)

    columns = {name: table[name].to_numpy(copy=True) for name in ("x", "y", "z", "firm", "t", "w")}
    data = {"pandas": pd.DataFrame, "polars": needs("polars").DataFrame, "dict": dict}[kind](columns)
    fits = fitted(data)
    {"pandas": edit_pandas, "polars": edit_polars, "dict": edit_dict}[kind](data)
    for got, want in zip(results(*fits, table), results(*fitted(table), table), strict=True):
        for name in want.select_dtypes("number"):
            close(np.asarray(got[name]), want[name], atol=1e-12)


def test_a_formulas_variables_are_read_once(table):
    levels, offsets = ["A"], np.arange(150.0)
    fit = jaxols.fit("y ~ arm.isin(levels)", table)
    shifted = jaxols.fit("y ~ x + I(z + offsets)", table)
    want, resid = fit.predict(table).fitted, shifted.anova("y ~ I(z + offsets)")
    levels.append("B")
    offsets[:] = 0
    close(fit.predict(table).fitted, want)
    close(shifted.anova("y ~ I(z + offsets)"), resid)
