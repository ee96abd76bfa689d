"""Every case that fixest computed: absorbed effects, instruments, panel lags and Driscoll-Kraay errors."""

import json
from functools import cache

import pandas as pd
import pytest
from helpers import REFERENCE, close

import jaxols

STATISTICS = {"se": "std_error", "p": "p_value", "nobs": "nobs", "rss": "rss", "r2": "r2", "r2_within": "r2_within"}


@cache
def cases():
    path = REFERENCE / "panel" / "cases.json"
    return {case["name"]: case for case in json.loads(path.read_text())} if path.exists() else {"absent": None}


@pytest.mark.parametrize("name", cases())
def test_case(reference, name):
    case = cases()[name]
    cov = case["cov"]["type"]
    cov = (
        jaxols.Cluster(*case["cov"]["cluster"])
        if cov == "cluster"
        else jaxols.HAC(case["cov"]["lags"])
        if cov == "HAC"
        else cov
    )
    data = pd.read_csv(reference / "panel" / case["data"])
    fit = jaxols.fit(case["formula"], data, case["by"], case["weights"], cov, unit=case["unit"], time=case["time"])
    groups = fit.keys[case["by"]].astype(str).tolist() if case["by"] else ["None"]
    assert len(groups) == len(case["fits"])
    for want in case["fits"]:
        group = groups.index(str(want["group"]))
        assert sorted(fit.terms) == sorted(want["terms"])
        order = list(map(fit.terms.index, want["terms"]))
        close(fit.coef[group, order], want["coef"], 1e-8)
        for field in STATISTICS.keys() & want.keys():
            got = getattr(fit, STATISTICS[field])[group]
            close(got[order] if got.ndim else got, want[field], 1e-7)
