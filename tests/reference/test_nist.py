"""NIST's certified regressions, in any row order."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import jaxols

# The digits of the exact solution of the float64-rounded data: coefficients, standard errors.
CEILINGS = {
    "Norris": (14.1, 13.9),
    "Pontius": (13.5, 13.8),
    "NoInt1": (14.7, 15.0),
    "NoInt2": (15.0, 14.9),
    "Filip": (7.6, 7.6),
    "Longley": (14.6, 14.9),
    "Wampler1": (15.0, 15.0),
    "Wampler2": (13.2, 15.0),
    "Wampler3": (15.0, 14.5),
    "Wampler4": (15.0, 14.5),
    "Wampler5": (15.0, 14.5),
}


def digits(got, want):
    want = np.array(want, float)
    return -np.log10(np.maximum(1e-15, np.max(np.abs(got - want) / np.where(want == 0, 1, np.abs(want)))))


@pytest.mark.parametrize("name", CEILINGS)
def test_default_settings_reach_the_ceiling(reference, rng, name):
    certified = json.loads((reference / "nist" / "certified.json").read_text())[name]
    data = np.loadtxt(reference / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    y, X = data[:, 0], data[:, 1:]
    if certified["degree"]:
        X = np.array([[float(Fraction(x) ** j) for j in range(1, certified["degree"] + 1)] for x in X[:, 0]])
    orders = np.array([np.arange(len(y)), *(rng.permutation(len(y)) for _ in range(63))])
    table = pd.DataFrame(X[orders.ravel()]).add_prefix("x")
    formula = f"y ~ {int(certified['intercept'])} + " + " + ".join(table)
    table = table.assign(y=y[orders.ravel()], order=np.repeat(np.arange(64), len(y)))

    coef_ceiling, error_ceiling = CEILINGS[name]
    for fit in (
        jaxols.ols(X[orders], y[orders], intercept=certified["intercept"]),
        jaxols.fit(formula, table, by="order"),
    ):
        assert digits(fit.coef, certified["coef"]) >= coef_ceiling - 0.5
        assert digits(fit.std_error, certified["se"]) >= min(error_ceiling - 1, 13)
        assert not fit.status.any()
