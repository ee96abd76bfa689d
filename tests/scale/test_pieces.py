"""A large batch on an accelerator is read a piece at a time. Here the pieces are made tiny.

No other test uses these shapes, so none meets a program that was traced with such pieces.
"""

import jax
import numpy as np
import pytest
from helpers import close, statsmodels_fit
from statsmodels.stats.stattools import durbin_watson

import jaxols
from jaxols.runtime import pieces

pytestmark = pytest.mark.usefixtures("x64")
SHAPES = {"many fits": (97, 23), "long fits": (3, 1013)}


@pytest.fixture(autouse=True)
def tiny_pieces(monkeypatch, pretend):
    pretend("gpu")
    monkeypatch.setattr(pieces, "LEAST_PIECE", 300)


def untidy(rng, fits, rows, regressors=1):
    X = rng.normal(size=(fits, rows, regressors))
    y = X.sum(-1) + rng.normal(size=(fits, rows))
    y[1, rows // 4 : rows // 2] = np.nan  # in a long fit, whole pieces are empty
    y[-1, ::7] = np.nan
    X[-1] += 1e3
    return X, y, rng.uniform(1, 2, (fits, rows))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cov", ["HC1", "HAC", "two ways", "Driscoll-Kraay"])
def test_covariances(rng, shape, cov):
    X, y, w = untidy(rng, *SHAPES[shape])
    firm = rng.integers(6, size=y.shape)
    time = rng.integers(y.shape[1] // 2, size=y.shape[1])
    request = {
        "HC1": "HC1",
        "HAC": jaxols.HAC(3),
        "two ways": jaxols.Cluster(*jax.device_put((firm, time))),
        "Driscoll-Kraay": jaxols.HAC(2, 2**60 + time),
    }[cov]
    fit = jaxols.ols(*jax.device_put((X, y, w)), cov=request)
    for i in (0, 1, -1):
        kept = ~np.isnan(y[i])
        own_time = np.unique(time[kept], return_inverse=True)[1]
        kind, options = {
            "HC1": ("HC1", {}),
            "HAC": ("HAC", {"maxlags": 3}),
            "two ways": ("cluster", {"groups": np.c_[firm[i, kept], own_time]}),
            "Driscoll-Kraay": ("hac-groupsum", {"time": own_time, "maxlags": 2, "use_correction": False}),
        }[cov]
        want = statsmodels_fit(X[i], y[i], w[i], cov_type=kind, cov_kwds=options)
        close(fit.vcov[i], want.cov_params(), 1e-7)


def test_each_long_fit_chooses_the_lags_that_it_would_on_the_host(rng):
    X, y, w = untidy(rng, *SHAPES["long fits"])
    y[0] += np.sin(np.arange(y.shape[1]) / 5)
    cov = jaxols.HAC("auto", np.arange(y.shape[1]) // 2)
    close(jaxols.ols(*jax.device_put((X, y, w)), cov=cov).std_error, jaxols.ols(X, y, w, cov=cov).std_error)


def test_neighbouring_residuals_meet_across_pieces(rng):
    X, y, w = untidy(rng, *SHAPES["long fits"])
    arrays = jax.device_put((X, y, w))
    found = jaxols.ols(*arrays).diagnostics(*arrays).durbin_watson
    close(found, [durbin_watson(statsmodels_fit(*own).wresid) for own in zip(X, y, w, strict=True)])


@pytest.mark.parametrize("shape", SHAPES)
def test_wide_float32_fits(rng, shape):
    X, y, w = (array.astype("float32") for array in untidy(rng, *SHAPES[shape], regressors=9))
    fit = jaxols.ols(*jax.device_put((X, y, w)))
    for i in (0, 1, -1):
        want = statsmodels_fit(X[i].astype(float), y[i].astype(float), w[i].astype(float))
        close([fit.coef[i], fit.std_error[i]], [want.params, want.bse], 1e-5)
        assert fit.nobs[i] == want.nobs


def test_under_jit_and_grad_short_fits_are_solved_in_parts(rng):
    X, y, _ = untidy(rng, *SHAPES["many fits"])
    firm = rng.integers(6, size=y.shape)

    def fitted(X, y):
        return jaxols.ols(X, y, cov=jaxols.Cluster(firm))

    fit = jax.jit(fitted)(X, y)
    for i in (0, 1, -1):
        want = statsmodels_fit(X[i], y[i], cov_type="cluster", cov_kwds={"groups": firm[i, ~np.isnan(y[i])]})
        close(fit.p_value[i], want.pvalues, 1e-7)
    gradient = jax.jit(jax.grad(lambda y: fitted(X, y).coef[5, 1]))(y)
    close(gradient[5], np.linalg.pinv(np.c_[np.ones(y.shape[1]), X[5]])[1])


@pytest.mark.parametrize(
    ("shape", "missing", "transform"),
    [("many fits", 0, jax.jit), ("long fits", 0, None), ("long fits", 0.05, None), ("many fits", 0.05, None)],
)
def test_many_responses(rng, shape, missing, transform):
    responses, rows = SHAPES[shape]
    X = rng.normal(size=(rows, 1))
    Y = 1e4 + rng.normal(size=(responses, rows))
    Y[rng.uniform(size=Y.shape) < missing] = np.nan
    X[0] = np.nan
    fit = (transform(jaxols.ols) if transform else jaxols.ols)(*jax.device_put((X, Y)))
    for i in (0, 1, -1):
        want = statsmodels_fit(X, Y[i])
        close([fit.coef[i], fit.std_error[i]], [want.params, want.bse], 1e-8)
