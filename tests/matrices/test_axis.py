"""Rows on any axis of y, and some fits of a batch."""

import tracemalloc

import jax
import numpy as np
import pytest
from helpers import close, needs, statsmodels_fit

import jaxols


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    cube = rng.normal(size=(20, 3, 4))
    cube[3, 1, 2] = np.nan
    return rng.normal(size=(20, 3)), cube, rng.random((20, 3, 1))


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_rows_on_another_axis(axis, data):
    X, cube, weights = data
    y, w = np.moveaxis(cube, 0, axis), np.moveaxis(weights, 0, axis)
    fit = jaxols.ols(X, y, w, axis=axis)
    peer = statsmodels_fit(X, cube[:, 2, 1], weights[:, 2, 0])
    close(fit.std_error[2, 1], peer.bse)
    close(np.moveaxis(fit.augment(X, y, w).resid, axis, 0)[:, 2, 1], peer.resid)
    close(np.moveaxis(fit.predict(X[:5]), axis, 0)[:, 2, 1], peer.fittedvalues[:5])
    close(fit[2, 1].predict(X[:5]), peer.fittedvalues[:5])


def test_regressors_and_labels_may_have_the_axes_of_y(data, rng):
    _, cube, _ = data
    X, labels = rng.normal(size=(20, 1, 4, 3)), rng.integers(5, size=cube.shape)
    peer = statsmodels_fit(X[:, 0, 3], cube[:, 1, 3], cov_type="cluster", cov_kwds={"groups": labels[:, 1, 3]})
    close(jaxols.ols(X, cube, cov=jaxols.Cluster(labels), axis=0).std_error[1, 3], peer.bse)


def test_a_dimension_by_name(data):
    X, cube, _ = data
    named = needs("xarray").DataArray(cube, dims=("time", "lat", "lon"))
    close(jaxols.ols(X, named, axis="time").coef[0, 3], statsmodels_fit(X, cube[:, 0, 3]).params)
    with pytest.raises(ValueError, match="no dimension 'year'"):
        jaxols.ols(X, named, axis="year")


def test_shapes_that_could_mean_two_things_are_refused(data):
    X, cube, weights = data
    with pytest.raises(ValueError, match="weights must have either the rows alone or all 3 axes"):
        jaxols.ols(X, cube, weights[..., 0], axis=0)
    with pytest.raises(ValueError, match="axis must be one of the axes of y"):
        jaxols.ols(X, cube, axis=3)
    with pytest.raises(ValueError, match="axis=0 takes the rows"):
        jaxols.ols(X, cube)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::-1, 10:]], ids=["whole", "flipped and cut"])
def test_a_large_cube_is_not_copied(axis, view, rng, pretend):
    pretend("cpu")  # an accelerator's chunks are larger than this cube
    cube, X = rng.standard_normal((200, 200, 200), np.float32)[view], np.arange(200.0)[:, None]
    jaxols.ols(X, cube, axis=axis)
    tracemalloc.start()
    fit = jaxols.ols(X, cube, axis=axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes * 0.6
    close(fit.coef[..., 1].ravel(), np.polyfit(X[:, 0], np.moveaxis(cube, axis, 0).reshape(200, -1), 1)[0], atol=1e-8)


def test_a_large_cube_with_gaps_weights_and_robust_errors(rng):
    cube, X = rng.normal(size=(70, 50, 90)), rng.normal(size=(70, 1))
    cube[rng.random(cube.shape) < 0.03] = np.nan
    weights = rng.random(cube.shape)
    for found, options in [
        (jaxols.ols(X, cube, axis=0), {}),
        (jaxols.ols(X, cube, weights, cov="HC1", axis=0), {"weights": weights[:, -1, -1], "cov_type": "HC1"}),
    ]:
        close(found.std_error[-1, -1], statsmodels_fit(X, cube[:, -1, -1], **options).bse)


INDICES = [1, np.s_[:, -1], np.s_[1:, ::2], (2, 1), [0, 0, 2], np.eye(3, 4, dtype=bool), np.s_[:0], None]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_indexing_gives_those_fits(index, data):
    X, cube, _ = data
    fit = jaxols.ols(X, np.nan_to_num(cube), axis=0).moderate()
    part = fit[index]
    for name in ("coef", "p_value", "vcov", "r2", "status", "df_test"):
        close(getattr(part, name), getattr(fit, name)[index])
    close(part.contrast([0, 1, -1, 0]).p_value, fit.contrast([0, 1, -1, 0]).p_value[index])


def test_indexing_under_jit_and_out_of_range(data, x64):
    X, cube, _ = data
    fit = jaxols.ols(X, cube, axis=0)
    close(jax.jit(lambda fit, i: fit[i].std_error)(fit, 2), fit.std_error[2])
    assert len(list(fit)) == 3
    with pytest.raises(IndexError):
        fit[3]
