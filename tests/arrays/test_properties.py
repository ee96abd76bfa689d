"""What must change nothing, on seeded random problems."""

import numpy as np
import pytest
import scipy.linalg
from helpers import close, exact_fit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxols

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
covariances = st.sampled_from(["classical", "HC3"])
with_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)


def problem(rng):
    X = rng.normal(size=(8, 100, 3)) @ (np.eye(3) + rng.normal(size=(3, 3)) * 10 ** rng.uniform(-2, 2))
    y = X @ rng.normal(size=3) + rng.standard_t(4, (8, 100)) * 10 ** rng.uniform(-2, 2)
    return X, y, 10 ** rng.uniform(-1, 1, y.shape)


def same_tests(a, b, terms=slice(None), fits=slice(None)):
    close(a.t_value[fits, terms], b.t_value[fits, terms], 1e-8, 1e-9)
    close(a.r2[fits], b.r2[fits], 1e-9, 1e-12)


@with_fixture
@given(rng=seeds, cov=covariances)
def test_row_order_units_and_shifts(solve, rng, cov):
    X, y, w = problem(rng)
    X, y = (np.round(a * 2**16) / 2**16 for a in (X, y))  # so that the shifts are exact
    fit, order = solve(X, y, w, cov=cov), rng.permutation(100)
    same_tests(fit, solve(X[:, order], y[:, order], w[:, order], cov=cov))
    units = 10 ** rng.uniform(-150, 150, 5)
    same_tests(fit, solve(X * units[:3], y * units[3], w * units[4], cov=cov))
    shifts = rng.integers(-(2**30), 2**30, 4)
    same_tests(fit, solve(X + shifts[:3], y + shifts[3], w, cov=cov), slice(1, None))


@with_fixture
@given(rng=seeds, cov=covariances)
def test_other_fits_and_rows_of_weight_zero(solve, rng, cov):
    X, y, w = problem(rng)
    dropped = rng.uniform(size=y.shape) < 0.3
    fit = solve(X, np.where(dropped, np.nan, y), w, cov=cov)
    X[1], X[2, :, 0], y[3], X[4, 0], y[5] = np.nan, X[2, :, 1], 1e300 * y[3] / np.abs(y[3]).max(), 1e300, 0
    same_tests(fit, solve(X, y, w * ~dropped, cov=cov), fits=[0, 6, 7])


@given(rng=seeds)
def test_the_default_agrees_with_the_textbook(rng):
    X, y, w = problem(rng)
    same_tests(jaxols.ols(X, y, w), jaxols.ols(X, y, w, method="householder"))


@pytest.mark.parametrize("condition", [1e1, 1e3, 1e5, 1e7, 1e9])
@settings(max_examples=8)
@given(rng=seeds)
def test_no_worse_than_lapack_against_exact_arithmetic(rng, condition):
    left, right = np.linalg.qr(rng.normal(size=(40, 5)))[0], np.linalg.qr(rng.normal(size=(5, 5)))[0]
    X = left * np.geomspace(1, 1 / condition, 5) @ right
    y = X @ rng.normal(size=5) + rng.normal(size=40) * 10 ** rng.uniform(-8, 0)
    Q, R = scipy.linalg.qr(X, mode="economic")
    exact = exact_fit(X, y, intercept=False)[0]
    ours, lapack = (
        np.linalg.norm(coef - exact) / np.linalg.norm(exact)
        for coef in (jaxols.ols(X, y, intercept=False).coef, scipy.linalg.solve_triangular(R, Q.T @ y))
    )
    # A fit that passes the check at once is not refined, and may be 1e3 roundings off.
    assert ours <= max(lapack, 2.3e-13 if condition < 100 else 1e-15)
