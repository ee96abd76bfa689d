"""One design against many responses."""

import tracemalloc

import jax
import numpy as np
import pytest
from helpers import close, exact_fit, statsmodels_fit

import jaxols


@pytest.mark.parametrize(("rows", "regressors"), [(60, 3), (60, 14), (9000, 3)])
@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_response_has_its_own_rows(rng, rows, regressors, missing, weighted):
    X, Y = rng.normal(size=(rows, regressors)) + 5, rng.normal(size=(300, rows))
    weights = rng.uniform(size=rows) * (np.arange(rows) != 3) if weighted else None
    Y[rng.uniform(size=Y.shape) < missing], X[0, 0] = np.nan, np.nan
    Y[1, 1], Y[2], Y[3], Y[4] = np.nan, Y[2] * 1e200, np.nan, 7
    fit = jaxols.ols(X, Y, weights)
    for i in (0, 1, 2, 299):
        want = statsmodels_fit(X, Y[i] / (1e200 if i == 2 else 1), weights)
        close(fit.p_value[i], want.pvalues, 1e-8)
        close([fit.df_resid[i], fit.r2[i]], [want.df_resid, want.rsquared], 1e-8)
    close(fit.loglik[299], want.llf)
    assert fit.status[3:5].tolist() == [jaxols.Status.EMPTY, jaxols.Status.CONSTANT_RESPONSE]


@pytest.mark.parametrize("traced", [False, True])
def test_robust_errors_contrasts_and_aliased_terms(rng, x64, traced):
    X, Y = rng.normal(size=(60, 3)), rng.normal(size=(40, 60))
    X[:, 2] = np.arange(60) < 2
    Y[5, :2] = np.nan  # without these rows, the dummy is all 0
    fit = (jax.jit if traced else lambda f: f)(lambda X, Y: jaxols.ols(X, Y, cov="HC1"))(X, Y)
    want = statsmodels_fit(X, Y[0], cov_type="HC1")
    close(fit.std_error[0], want.bse)
    close(fit.contrast([0, 1, -1, 0]).p_value[0], want.t_test([0, 1, -1, 0]).pvalue)
    close(fit.std_error[5], [*statsmodels_fit(X[:, :2], Y[5], cov_type="HC1").bse, np.nan])


def test_an_ill_conditioned_design_keeps_its_digits(rng):
    X, Y = np.linspace(1, 3, 60)[:, None] ** np.arange(1, 8), rng.normal(size=(20, 60))
    close(jaxols.ols(X, Y).coef[7], exact_fit(X, Y[7])[0], 1e-13)


@pytest.mark.parametrize(("rows", "regressors", "weighted"), [(60, 3, False), (60, 11, True), (4500, 2, True)])
def test_r2_near_1_keeps_its_digits(rng, rows, regressors, weighted):
    X = rng.normal(size=(rows, regressors)) + 1000
    Y = rng.normal(size=(40, regressors)) @ X.T + np.geomspace(1e-9, 10, 40)[:, None] * rng.normal(size=(40, rows))
    weights = rng.integers(1, 9, rows) if weighted else None
    X[0, 0], Y[1, 1] = np.nan, np.nan
    fit = jaxols.ols(X, Y, weights)
    for i, first in ((0, 1), (1, 2), (20, 1), (39, 1)):
        coef, errors = exact_fit(X[first:], Y[i, first:], weights[first:] if weighted else None)
        close(fit.coef[i, 1:], coef[1:], 1e-11 if i == 39 else 1e-15)
        close(fit.std_error[i], errors, 1e-11)


def test_r2_near_1_with_gaps_and_weights_that_need_rescaling(rng):
    X, weights = rng.normal(size=(60, 3)), rng.integers(1, 9, 60)
    Y = rng.normal(size=(40, 3)) @ X.T + 1e-9 * rng.normal(size=(40, 60))
    Y[np.arange(40), np.arange(40)] = np.nan
    fit = jaxols.ols(X, Y, weights * 2.0**-600)
    close(fit.std_error[0], exact_fit(X[1:], Y[0, 1:], weights[1:])[1], 1e-11)


def test_the_design_is_not_copied_for_each_response(rng):
    X, Y = rng.normal(size=(200, 40)), rng.normal(size=(20_000, 200))
    jaxols.ols(X, Y)
    tracemalloc.start()
    fit = jaxols.ols(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(Y) * 41 * 41 * 8 / 2  # not even a small matrix for each
    close(fit.coef[-1], statsmodels_fit(X, Y[-1]).params)


@pytest.mark.parametrize("missing", [0, 0.001, 0.05])
def test_on_a_device(rng, x64, pretend, missing):
    pretend("gpu")
    X, Y = rng.normal(size=(40, 2)), rng.normal(size=(2, 300, 40))
    Y[rng.uniform(size=Y.shape) < missing], Y[1, 5, 3] = np.nan, np.nan if missing else 0
    fit = jaxols.ols(*jax.device_put((X, Y)))
    for at in ((0, 0), (1, 5)):
        want = statsmodels_fit(X, Y[at])
        close([fit.coef[at], fit.p_value[at], np.diag(fit.vcov[at])], [want.params, want.pvalues, want.bse**2])
