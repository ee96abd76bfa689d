"""Arrays that stay on an accelerator, met by arrays on the host and by transforms without x64."""

import itertools
import warnings

import jax
import numpy as np
import pytest
from helpers import close, statsmodels_fit

import jaxols


@pytest.fixture
def data(rng, pretend):
    pretend("gpu")
    X, y, weights = rng.normal(size=(3, 40, 2)), rng.normal(size=(3, 40)), rng.uniform(1, 2, (3, 40))
    return tuple(array.astype("float32") for array in (X, y, weights))


def placings(*arrays):
    """Each way to have some of them on the host, and the others on the device."""
    return itertools.product(*((array, jax.device_put(array)) for array in arrays))


def expected(data, **options):
    return statsmodels_fit(*(array[0].astype(float) for array in data), **options)


@pytest.mark.parametrize("cov", ["Cluster", "HAC"])
def test_any_argument_may_be_on_the_host_or_the_device(data, cov):
    labels = np.arange(40, dtype="int32") % 7 if cov == "Cluster" else np.arange(40, dtype="int32")[::-1]
    want = expected(data, cov_type=cov, cov_kwds={"groups": labels} if cov == "Cluster" else {"maxlags": 2})
    for *arrays, placed in placings(*data, labels):
        fit = jaxols.ols(*arrays, cov=jaxols.Cluster(placed) if cov == "Cluster" else jaxols.HAC(2, placed))
        close(fit.std_error[0], want.bse, 1e-5)


def test_host_arguments_of_other_types_beside_device_arrays(data):
    X, y, _ = data
    dates = np.arange("2020-01-01", "2020-02-10", dtype="M8[D]")
    fit = jaxols.ols(dates[:, None], jax.device_put(y))
    close(fit.coef[0, 1], statsmodels_fit(np.arange(40), y[0]).params[1], 1e-5)

    mixed = jaxols.ols(X[0], [jax.device_put(y[0]), y[1].tolist()])
    close(mixed.coef[1], statsmodels_fit(X[0], y[1]).params, 1e-5)

    names = np.array([None, *"abcdefghijklm" * 3], object)
    firm = np.arange(40, dtype="int32") % 5
    fit = jaxols.ols(jax.device_put(X), y.tolist(), cov=jaxols.Cluster(names, jax.device_put(firm)))
    groups = np.c_[np.arange(39) % 13, firm[1:]]
    close(
        fit.vcov[0], statsmodels_fit(X[0, 1:], y[0, 1:], cov_type="cluster", cov_kwds={"groups": groups}).cov_params()
    )


def test_a_fit_from_either_place_takes_arguments_from_either(data):
    want = expected(data)
    R = np.float32([0, 1, -1])
    for place in (np.asarray, jax.device_put):
        fit = jaxols.ols(*map(place, data))
        for X, y, weights, placed_R in placings(*data, R):
            close(fit.augment(X, y, weights).resid[0], want.resid, 1e-5, 1e-6)
            close(fit.predict(X, "prediction", weights=weights).fitted[0], want.fittedvalues, 1e-5, 1e-6)
            close(fit.test(placed_R, placed_R[0]).p_value[0], want.f_test(R).pvalue, 1e-5)
            assert np.isfinite(fit.diagnostics(X, y, weights).durbin_watson).all()
        for smaller in (np.asarray, jax.device_put):
            found = fit.anova(jaxols.ols(*map(smaller, (data[0][..., :1], *data[1:]))))
            close(found.p_value[0], want.pvalues[2], 1e-4)


@pytest.mark.parametrize("place", [np.asarray, jax.device_put], ids=["host", "device"])
def test_a_fit_is_used_under_jit_without_x64_and_without_warnings(data, place):
    def used(fit, X, R):
        new = fit.predict(X, "prediction", weights=X[..., 0] ** 2)
        return new.std_error, fit.test(R).p_value, fit.conf_int(), fit.contrast(R), fit.contrast([0, 1, 0], R[0])

    want = expected(data, cov_type="HC1")
    R = np.float32([0, 1, -1])
    with warnings.catch_warnings(action="error"):
        closed_over = jaxols.ols(*map(place, data), cov="HC1")
        passed = jaxols.ols(*map(place, data), cov="HC1")
        for found in (jax.jit(lambda *a: used(closed_over, *a))(data[0], R), jax.jit(used)(passed, data[0], R)):
            close(found[0][0], want.get_prediction().se_mean, 1e-4)
            close(found[1][0], want.f_test(R).pvalue, 1e-4)
            close(found[2][0], want.conf_int(), 1e-4)
        close(closed_over.conf_int()[0], want.conf_int(), 1e-5)
