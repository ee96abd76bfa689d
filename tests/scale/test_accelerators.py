"""The GPU's and the TPU's programs, checked on any machine.

They are run on the default device, lowered for both platforms, and, where NVIDIA's compiler and JAX's
CUDA plugin are installed, compiled for an H100. Scratch memory near the size of the input means a copy.
"""

import re
from functools import partial

import jax
import jax.export
import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit

import jaxols
from jaxols.estimators.absorbing import sweeps
from jaxols.layouts.shared import kernels
from jaxols.runtime import chunks
from jaxols.solver.state import Spec

pytestmark = pytest.mark.usefixtures("x64")


def statistics(X, y, weights=None, cov="classical"):
    fit = jaxols.ols(X, y, weights, cov=cov)
    return fit.coef, fit.std_error, fit.p_value, fit.r2


def shapes(*dimensions, dtype="float64"):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in dimensions]


def host_programs(monkeypatch, job):
    """The kernels that a job on host data sends to the device, with their arguments."""
    programs, run = {}, chunks.run

    def noting(kernel, *arguments):
        programs.setdefault(kernel, arguments)
        return run(kernel, *arguments)

    monkeypatch.setattr(chunks, "run", noting)
    job()
    return programs


def panel(rng, rows):
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["y", "a", "b", "c"])
    return table.assign(g=np.arange(rows) // 200, firm=np.arange(rows) % 9)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_dense_programs_lower(pretend, platform, dtype):
    def everything(X, y, w):
        fit = jaxols.ols(X, y, w, cov=jaxols.HAC(2))
        textbook = jaxols.ols(X, y, method="householder")
        gradient = jax.grad(lambda X: jaxols.ols(X[0], y).p_value.sum())(X)
        return fit.p_value, fit.f_p_value, fit.conf_int(), textbook.coef, gradient

    pretend(platform)
    target = "cuda" if platform == "gpu" else platform
    exported = jax.export.export(jax.jit(everything), platforms=[target])(
        *shapes((64, 50, 2), (64, 50), (64, 50), dtype=dtype)
    )
    assert exported.platforms == (target,) and exported.out_avals[0].dtype == dtype
    computes_in_float64 = bool(re.search(r"stablehlo\.(multiply|divide|dot_general) .*xf64>", exported.mlir_module()))
    assert computes_in_float64 == (platform == "gpu" or dtype == "float64")


def test_table_programs_lower(monkeypatch, rng):
    def job():
        table = panel(rng, 1000).assign(c=lambda t: t.a + 1e-6 * t.c)
        jaxols.fit("y ~ a + c", table, "g", cov=jaxols.Cluster("firm")).tidy()
        jaxols.rolling("y ~ a", table, "g", window=20).tidy()
        jaxols.rolling("y ~ a + c", table, window=500).tidy()

    programs = host_programs(monkeypatch, job)
    assert len(programs) >= 8
    for kernel, arguments in programs.items():
        assert jax.export.export(jax.jit(kernel), platforms=["cuda", "tpu"])(*arguments).platforms == ("cuda", "tpu")


def test_absorbing_lowers_for_accelerators_and_gives_the_same_answer(monkeypatch, pretend, rng):
    kernel, lowered = sweeps._kernel(), []

    def lowering(*arguments):
        lowered.append(jax.export.export(kernel, platforms=["cuda", "tpu"])(*arguments).mlir_module())
        return kernel(*arguments)

    monkeypatch.setattr(sweeps, "_kernel", lambda: lowering)
    pretend("gpu")
    x, y = rng.normal(size=(2, 100, 100))
    firm, year = np.indices(x.shape).reshape(2, -1)
    fit = jaxols.fit("y ~ x | firm + year", {"x": x.ravel(), "y": y.ravel(), "firm": firm, "year": year})
    within = x - x.mean(0) - x.mean(1)[:, None] + x.mean()
    close(fit.coef[0, 0], (within * y).sum() / (within**2).sum())
    assert "scatter" in lowered[0] and "gather" in lowered[-1]


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize("shared", [False, True])
def test_other_platforms_programs_give_the_same_answers(pretend, rng, platform, shared):
    X, y = rng.normal(size=(2**14, 16, 3)), rng.normal(size=(2**14, 16))
    X[1, :, 2], X[2, :, 0], y[3, 0] = X[1, :, 0], X[2, :, 0] + 1e7, np.nan
    pretend(platform)
    coef, _, p_value, _ = jax.jit(lambda *a: statistics(*a))(X[0] if shared else X, y)
    for i in (0, 3):
        close(p_value[i], statsmodels_fit(X[0 if shared else i], y[i]).pvalues)
    if not shared:
        close(coef[1], [*statsmodels_fit(X[1, :, :2], y[1]).params, np.nan])
        close(coef[2, 1:], statsmodels_fit(X[2] - [1e7, 0, 0], y[2]).params[1:])


@pytest.mark.parametrize(
    ("fits", "rows", "terms"),
    [(2**20, 32, 3), (2**19, 64, 4), (2**17, 256, 8), (2**14, 1024, 16), (2048, 4096, 32), (1, 2**26, 4)],
)
def test_dense_fits_do_not_copy_their_input(scratch_share, fits, rows, terms):
    assert scratch_share(lambda *a: statistics(*a), *shapes((fits, rows, terms - 1), (fits, rows))) < 0.5


def test_many_responses_do_not_copy_their_input(scratch_share):
    spec, (Y, shift, Q, weights) = Spec(True, (0.0,) * 9, "gpu"), shapes((2**20, 256), (2**20,), (256, 8), (256,))
    assert scratch_share(partial(kernels.projections, spec), Y, shift, kernels.SharedRows(Q, weights)) < 0.1
    # Under jit, room is kept for each response's own factorisation, in case it has missing values.
    assert scratch_share(lambda *a: statistics(*a), *shapes((1024, 7), (2**18, 1024))) < 0.5


@pytest.mark.parametrize(("window", "bound"), [(None, 2), (60, 4)], ids=["grouped", "rolling"])
def test_table_chunks_need_a_few_times_their_size(scratch_share, monkeypatch, rng, window, bound):
    table, formula = panel(rng, 400_000), "y ~ a + b + c"
    programs = host_programs(
        monkeypatch,
        lambda: jaxols.rolling(formula, table, "g", window=window) if window else jaxols.fit(formula, table, "g"),
    )
    kernel = max(programs, key=lambda kernel: sum(a.size for a in jax.tree.leaves(programs[kernel])))
    assert scratch_share(kernel, *programs[kernel]) < bound
