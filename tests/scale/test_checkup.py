"""The check that users run on their own device."""

import numpy as np
import pytest
from helpers import close, statsmodels_fit

import jaxols
from jaxols.api import checkup
from jaxols.api.checkup.cases import cases_for
from jaxols.api.checkup.reference import textbook_fit
from jaxols.inference import sandwich
from jaxols.runtime import switches


@pytest.fixture(autouse=True)
def on_a_device(pretend):
    pretend("gpu")


def case(name):
    (found,) = [case for case in cases_for("cpu") if case.name == name]
    return found


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "Cluster", "HAC"])
def test_its_reference_agrees_with_statsmodels(rng, cov):
    X, y, weights = rng.normal(5, size=(50, 2)), rng.normal(size=50), rng.uniform(1, 2, 50)
    firm = np.arange(50) % 7
    options = {
        "classical": {},
        "Cluster": {"cov_type": "cluster", "cov_kwds": {"groups": firm}},
        "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
    }
    want = statsmodels_fit(X, y, weights, **options.get(cov, {"cov_type": cov}))
    close(
        textbook_fit(X, y, weights, cov, firm if cov == "Cluster" else None, 2), [want.params, want.bse, want.pvalues]
    )


@pytest.mark.skipif(not switches.PRETENDED, reason="it takes a minute, and a notebook runs it with the CPU's branches")
def test_it_passes_here():
    report = jaxols.check_device()
    assert report and len(report.outcomes) >= 36, report
    assert all(outcome.seconds > 0 for outcome in report.outcomes)
    assert "checks agree with NumPy" in repr(report)


def test_it_fails_if_the_device_computes_a_covariance_in_float32(monkeypatch):
    exact = sandwich.white_terms

    def coarse(*arguments):
        gram, count = exact(*arguments)
        return [gram.astype("float32").astype(gram.dtype) * (1 + 2.0**-23), count]

    monkeypatch.setattr(sandwich, "white_terms", coarse)
    report = checkup.check_cases([case("4 terms, classical"), case("4 terms, HC1")])
    assert not report and [outcome.passed for outcome in report.outcomes] == [True, True, False, False]
    assert "2 of 4 checks FAILED" in repr(report)


def test_a_missing_value_or_an_exception_fails_its_case_alone():
    plain = case("4 terms, classical")

    def with_a_gap(sample):
        answer = plain.fit(sample)
        return answer._replace(p_value=answer.p_value.at[-1, 2].set(np.nan))

    def refusing(sample):
        raise RuntimeError("UNIMPLEMENTED: no such operation\nand a long trace")

    report = checkup.check_cases([plain._replace(fit=with_a_gap), plain._replace(fit=refusing), plain])
    assert [outcome.passed for outcome in report.outcomes] == [False, False, False, False, True, True]
    assert "FAILED RuntimeError: UNIMPLEMENTED: no such operation\n" in repr(report)
