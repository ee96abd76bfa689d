"""The simulation has the sampling properties, and each of their checks can fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxols import theory
from jaxols.theory import sampling, simulation

X, BETA = sampling.example_model()
SIGMA = 1.5


@pytest.fixture(scope="module")
def sample():
    return theory.simulate(X, BETA, SIGMA)


def test_demonstration_passes_everything():
    report = theory.demonstration()
    assert report.passed and all(check.passed for check in report.checks)
    assert all(check.name in str(report) for check in report.checks) and len(report.checks) == 31


def test_draws_follow_the_textbook(sample):
    assert_allclose(np.cov(sample.coef.T), SIGMA**2 * np.linalg.inv(X.T @ X), rtol=0.06)
    assert stats.kstest(9 * sample.s2 / SIGMA**2, stats.chi2(9).cdf).pvalue > 1e-4
    assert stats.kstest(sample.t_value[:, 1], stats.t(9).cdf).pvalue > 1e-4
    assert stats.kstest(sample.f_value, stats.f(3, 9).cdf).pvalue > 1e-4


def test_the_seed_decides_the_draws(sample):
    assert_array_equal(theory.simulate(X, BETA, SIGMA).coef, sample.coef)
    assert not np.isin(theory.simulate(X, BETA, SIGMA, seed=1).coef, sample.coef).any()


def test_chunks_are_drawn_independently(monkeypatch):
    monkeypatch.setattr(simulation, "_VALUES_AT_ONCE", 20_000 * len(X))
    assert len(np.unique(theory.simulate(X, BETA, draws=50_000).s2)) == 50_000


@pytest.mark.parametrize("errors", ["uniform", "skewed"])
def test_moments_need_no_normality(errors):
    report = theory.check_sampling(errors=errors)
    assert report.passed and len(report.checks) == 4


def test_units_and_rows_of_zeros_do_not_matter():
    design = X * [1e-100, 1, 1e100]
    design[0] = 0
    assert theory.check_sampling(design, sigma=1e-8).passed


def widened(sample):
    return sample._replace(coef=BETA + 1.05 * (sample.coef - BETA))


def normal_intervals(sample):
    half = (sample.conf_high - sample.coef) * stats.norm.ppf(0.975) / stats.t.ppf(0.975, 9)
    return sample._replace(conf_low=sample.coef - half, conf_high=sample.coef + half)


SLIPS = {
    "E β̂ = β": lambda s: s._replace(coef=s.coef + np.array([0, 0, 0.05])),
    "cov β̂ = σ²(XᵀX)⁻¹": widened,
    "cov ŷ = σ²P": widened,
    "E s² = σ²": lambda s: s._replace(s2=s.s2 * 9 / 10),
    "t follows t(n − k)": lambda s: s._replace(t_value=s.t_value * np.sqrt(12 / 9)),
    "F follows F(k, n − k)": lambda s: s._replace(f_value=s.f_value * 10 / 9),
    "95% intervals cover 95%": normal_intervals,
}


@pytest.mark.parametrize("name", SLIPS)
def test_property_notices_a_classic_slip(name, sample, monkeypatch):
    monkeypatch.setattr(sampling, "simulate", lambda *_: SLIPS[name](sample))
    report = theory.check_sampling()
    assert [check.name for check in report.checks] == list(SLIPS)
    assert not report.passed and name in [check.name for check in report.failures]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 10}, "at least 1000"),
        ({"sigma": 0}, "positive"),
        ({"errors": "cauchy"}, "'normal'"),
        ({"X": X[:3]}, "more rows than columns"),
        ({"X": X[None]}, "one model"),
        ({"X": X * np.nan}, "finite"),
        ({"X": X[:, [0, 1, 1]]}, "independent"),
    ],
)
def test_mistakes_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        theory.check_sampling(**arguments)


def test_the_report_groups_its_lines_under_headings():
    lines = str(theory.demonstration()).splitlines()
    start = lines.index("The fit is a projection")
    assert lines[start - 1] == "" and lines[start + 1].startswith("  P² = P ")
    assert lines[lines.index("The estimates over repeated samples") + 1].startswith("  E β̂ = β ")
