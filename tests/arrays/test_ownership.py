"""No result shares writable memory with an input or with another result. Threads and processes are safe."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from helpers import close
from limits import run_capped

import jaxols
from jaxols import distributions, theory
from jaxols.results.statistics import PER_FIT, PER_TERM

CALLS = {
    "batch": lambda X, y, w, g: jaxols.ols(X, y, w),
    "one fit": lambda X, y, w, g: jaxols.ols(X[0], y[0], w),
    "shared design": lambda X, y, w, g: jaxols.ols(X[0], y, w),
    "clustered": lambda X, y, w, g: jaxols.ols(X, y, w, cov=jaxols.Cluster(g)),
    "householder": lambda X, y, w, g: jaxols.ols(X, y, w, method="householder"),
    "unpickled": lambda X, y, w, g: pickle.loads(pickle.dumps(jaxols.ols(X, y, w))),
    "rolling": lambda X, y, w, g: jaxols.rolling_ols(X[:2], y[:2], 20, w, time=g),
}


def aligned(values):
    """JAX reads such an array in place, so a result could be a view of it."""
    memory = np.empty(values.nbytes + 64, np.uint8)
    array = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % 64)
    array[...] = values
    return array


def data(seed, fits, dtype):
    rng = np.random.default_rng(seed)
    arrays = rng.normal(size=(fits, 64, 2)), rng.normal(size=(fits, 64)), rng.uniform(1, 2, 64), np.arange(64) % 8
    return [aligned(array.astype(dtype)) for array in arrays]


def results_of(fit):
    found = [getattr(fit, name) for name in (*PER_TERM, *PER_FIT, "df_test")] + [fit.conf_int(), fit.p_adjusted()]
    if isinstance(fit, jaxols.Fit):
        found += [fit.vcov, fit.vif(), fit.contrast([0, 1, 1]), fit.test([0, 1, 0]), fit]
    return jax.tree.leaves(found)


def is_read_only(array):
    return isinstance(array, jax.Array) or not array.flags.writeable


@pytest.mark.parametrize(("fits", "dtype"), [(3, "float64"), (3000, "float64"), (3, "float32")])
@pytest.mark.parametrize("call", CALLS)
def test_a_later_edit_or_fit_changes_no_result(call, fits, dtype):
    want = [np.array(array) for array in results_of(CALLS[call](*data(0, fits, dtype)))]
    arrays = data(0, fits, dtype)
    fit = CALLS[call](*arrays)
    for array in arrays:
        array[...] = 7
    results_of(CALLS[call](*data(1, fits, dtype)))  # which uses the same buffers again
    for got, expected in zip(results_of(fit), want, strict=True):
        assert is_read_only(got)
        close(got, expected, 0)


@pytest.mark.parametrize("with_x64", [False, True])
def test_functions_of_arrays_return_no_view_of_them(request, with_x64):
    if with_x64:
        request.getfixturevalue("x64")
    X, y, w, _ = arrays = data(0, 3, "float64")
    fit, p = jaxols.ols(X, y, w), aligned(np.full((1, 8), 0.5))
    found = [fit.predict(X), fit.predict(X, "prediction", weights=w), fit.augment(X, y, w), fit.diagnostics(X, y, w)]
    found += [jaxols.adjust_p(p), distributions.t_log_p(y, 3), theory.qr(X), theory.project(X, y)]
    before = jax.tree.map(np.array, found)
    for array in (*arrays, p):
        array[...] = 7
    assert all(map(is_read_only, jax.tree.leaves(found)))
    jax.tree.map(lambda got, want: close(got, want, 0), found, before)


def test_threads_get_the_answers_of_one():
    jobs = [(call, seed) for seed in range(3) for call in ("batch", "shared design", "clustered", "rolling")]

    def run(job):
        return results_of(CALLS[job[0]](*data(job[1], 3000, "float64")))

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(run, jobs))
    jax.tree.map(lambda got, want: close(got, want, 0), together, list(map(run, jobs)))


def test_case_73_a_forked_worker_names_spawn():
    run_capped("""
        import multiprocessing

        X, y = rng.normal(size=(9, 1)), rng.normal(size=9)
        fit = jaxols.ols(X, y)

        def work(name):
            return eval(name)

        calls = "jaxols.ols(X, y)", "jaxols.rolling_ols(X, y)", "fit.vcov", "jaxols.fit('y ~ 1', {'y': y})"
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert (pool.apply_async(work, ["fit.coef"]).get(60) == fit.coef).all()
            for call in calls:
                with pytest.raises(RuntimeError, match="spawn"):
                    pool.apply_async(work, [call]).get(60)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert (pool.apply_async(jaxols.ols, (X, y)).get(120).coef == fit.coef).all()
    """)
