"""The statistics of `ols`, its shapes and types, and its errors."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit

import jaxols
from jaxols.runtime import chunks


def assert_matches(fit, at, want):
    for ours, theirs in {"coef": "params", "std_error": "bse", "t_value": "tvalues", "p_value": "pvalues"}.items():
        close(getattr(fit, ours)[at], getattr(want, theirs), 1e-8)
    names = {"rss": "ssr", "r2": "rsquared", "adj_r2": "rsquared_adj", "f_value": "fvalue", "f_p_value": "f_pvalue"}
    for ours, theirs in {**names, "loglik": "llf", "nobs": "nobs", "df_resid": "df_resid"}.items():
        close(getattr(fit, ours)[at], getattr(want, theirs), 1e-8)
    close([fit.aic[at], fit.bic[at]], [want.aic + 2, want.bic + np.log(want.nobs)])
    close(fit.log_p_value[at], np.log(want.pvalues), 1e-8)
    if not isinstance(fit, jaxols.RollingStatistics):
        close(fit.vcov[at], want.cov_params(), 1e-8, 1e-14)
    close(fit.conf_int(0.9)[at], want.conf_int(0.1), 1e-8)


@pytest.mark.parametrize(
    ("regressors", "intercept", "weighted"), [(3, True, False), (1, False, True), (14, True, True)]
)
def test_every_statistic(solve, rng, regressors, intercept, weighted):
    X, y = rng.normal(size=(8, 100, regressors)), rng.normal(size=(8, 100))
    weights = rng.uniform(0.1, 3, y.shape) if weighted else None
    y[1, 5] = np.nan
    fit = solve(X, y, weights, intercept=intercept)
    for i in (0, 1, 7):
        assert_matches(fit, i, statsmodels_fit(X[i], y[i], None if weights is None else weights[i], intercept))


@pytest.mark.parametrize(
    ("fits", "rows", "regressors"), [(20_011, 32, 1), (3_001, 75, 4), (400, 300, 17), (2, 300_007, 2), (1, 400, 120)]
)
def test_batches_of_many_chunks_match_lapack(rng, fits, rows, regressors):
    X, y = rng.normal(size=(fits, rows, regressors)), rng.normal(size=(fits, rows))
    X[0, -3, 0], X[fits // 2, :, 0] = np.nan, X[fits // 2, :, 0] + 1e6
    X[-1, : rows // 2] = np.nan
    for fit in (jaxols.ols(X, y), jaxols.ols(np.asfortranarray(X), y)):
        for i in {0, fits // 3, fits // 2, fits - 1}:
            want = statsmodels_fit(X[i] - np.nanmean(X[i], 0), y[i])
            close(fit.coef[i, 1:], want.params[1:], 1e-8)
            close(fit.p_value[i, 1:], want.pvalues[1:], 1e-8)


def test_later_passes_under_jit_go_in_pieces(rng, x64):
    for fits, rows in ((9_000, 64), (2, 400_003)):
        X, y = rng.normal(size=(fits, rows, 2)) + 1e4, rng.normal(size=(fits, rows))
        y[-1, : rows // 2] = np.nan
        fit = jax.jit(jaxols.ols)(X, y)
        close(fit.std_error[-1, 1:], statsmodels_fit(X[-1] - 1e4, y[-1]).bse[1:])
        close(fit.coef, jaxols.ols(X, y).coef, 1e-7)


def test_memory_mapped_input_is_read_a_chunk_at_a_time(rng, tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", rng.normal(size=(3000, 200, 2)))
    X, y = np.load(tmp_path / "X.npy", mmap_mode="r"), rng.normal(size=(3000, 200))
    sent, run = [], chunks.run
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**20)
    monkeypatch.setattr(
        chunks, "run", lambda f, *a: sent.append(sum(np.size(x) for x in jax.tree.leaves(a))) or run(f, *a)
    )
    close(jaxols.ols(X, y).coef[-1], statsmodels_fit(X[-1], y[-1]).params)
    assert 0 < max(sent) < X.size / 4


@pytest.mark.parametrize("shapes", [((), (), ()), ((2, 1), (3,), ()), ((3,), (), (2, 1)), ((), (2, 3), ())])
def test_leading_axes_broadcast(rng, shapes):
    X, y, w = (
        rng.normal(size=(*shapes[0], 30, 2)),
        rng.normal(size=(*shapes[1], 30)),
        rng.uniform(size=(*shapes[2], 30)),
    )
    fit, shape = jaxols.ols(X, y, w), np.broadcast_shapes(*shapes)
    assert fit.coef.shape == (*shape, 3) and fit.r2.shape == shape and fit.vcov.shape == (*shape, 3, 3)
    for at in np.ndindex(shape):
        X1, y1, w1 = (np.broadcast_to(a, shape + a.shape[len(s) :])[at] for a, s in zip((X, y, w), shapes, strict=True))
        assert_matches(fit, at, statsmodels_fit(X1, y1, w1))


def test_empty_batches_and_no_rows():
    assert jaxols.ols(np.zeros((0, 5, 2)), np.zeros((0, 5))).p_value.shape == (0, 3)
    assert jaxols.ols(np.zeros((4, 0, 2)), np.zeros((4, 0))).status.tolist() == [jaxols.Status.EMPTY] * 4


def test_lists_frames_masks_and_small_integers(rng):
    X, y = rng.integers(0, 120, (30, 2)).astype("i1"), rng.normal(size=30)
    want = statsmodels_fit(X[1:].astype(float), y[1:]).params
    frame = pd.DataFrame(X).astype("Int64")
    frame.iloc[0, 0] = None
    close(jaxols.ols(frame, pd.Series(y)).coef, want)
    close(jaxols.ols(X.tolist(), [None, *y[1:]]).coef, want)
    close(jaxols.ols(X, np.ma.array(y, mask=np.arange(30) == 0)).coef, want)


def test_float64_is_kept_without_touching_the_flag(rng):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    fit = jaxols.ols(X, y)
    assert type(fit.coef) is np.ndarray and fit.p_value.dtype == np.float64
    assert not jax.config.jax_enable_x64
    assert isinstance(jaxols.ols(jnp.asarray(X), jnp.asarray(y)).coef, jax.Array)
    close(jax.jit(lambda c: c * jaxols.ols(X, y).p_value)(1.0), fit.p_value, 1e-6)
    with pytest.raises(TypeError, match="enable_x64"):
        jax.jit(lambda y: jaxols.ols(X, y).coef)(y)


def test_results_are_jax_arrays_when_x64_is_on(rng, x64):
    fit = jaxols.ols(rng.normal(size=(30, 2)), rng.normal(size=30))
    assert isinstance(fit.p_value, jax.Array) and fit.p_value.dtype == np.float64


def test_a_fit_is_an_immutable_pytree(rng, x64):
    X, y = rng.normal(size=(4, 30, 2)), rng.normal(size=(4, 30))
    fit, want = jaxols.ols(X, y), statsmodels_fit(X[2], y[2])
    assert_matches(jax.vmap(jaxols.ols)(X, y), 2, want)
    assert_matches(jax.tree.map(lambda leaf: leaf[2], fit), (), want)
    assert_matches(pickle.loads(pickle.dumps(fit)), 2, want)
    close(jax.jit(lambda fit: fit.conf_int())(fit)[2], want.conf_int())
    with pytest.raises(AttributeError, match="immutable"):
        fit.coef = 0


def test_a_negative_weight_under_jit_marks_its_fit(rng, x64):
    weights = np.ones((8, 100))
    weights[1, 3] = -1e-3
    fit = jax.jit(jaxols.ols)(rng.normal(size=(8, 100, 3)), rng.normal(size=(8, 100)), weights)
    assert fit.status[:2].tolist() == [jaxols.Status.OK, jaxols.Status.NEGATIVE_WEIGHT]
    assert np.isnan(fit.coef[1]).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": np.ones(5)}, ValueError, r"np\.c_\[X\]"),
        ({"y": np.ones(4)}, ValueError, "5 rows"),
        ({"y": np.ones((5, 7))}, ValueError, "wrong way round.*y.T"),
        ({"X": np.ones((2, 5, 2)), "y": np.ones((3, 5))}, ValueError, "do not broadcast"),
        ({"weights": -np.ones(5)}, ValueError, "negative"),
        ({"y": list("abcde")}, TypeError, "real numbers"),
        ({"y": np.ones(5) * 1j}, TypeError, "real numbers"),
        ({"X": [[1, 2], [3]]}, ValueError, "ragged"),
        ({"cov": "HC9"}, ValueError, "HC3"),
        ({"cov": jaxols.Cluster("firm")}, TypeError, "jaxols.fit"),
        ({"method": "svd"}, ValueError, "householder"),
        ({"X": np.ones((5, 0)), "intercept": False}, ValueError, "nothing to fit"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        jaxols.ols(**{"X": np.ones((5, 2)), "y": np.ones(5), **arguments})


def test_imports_are_lazy():
    script = """
import sys, jaxols
assert "jax" not in sys.modules
jaxols.ols([[1], [2], [4]], [1, 2, 3]).p_value
assert not {"pandas", "pyarrow", "formulaic", "narwhals", "typer"} & set(sys.modules)
jaxols.fit("y ~ x", {"x": [1, 2, 4], "y": [1, 2, 3]}).tidy()
assert not {"formulaic", "python_calamine", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
