"""The GPU's and the TPU's programs, run on the default device and lowered for both platforms."""

import re

import jax
import jax.export
import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit
from programs import host_programs
from routes import logged

import jaxols
from jaxols.estimators.absorbing import sweeps
from jaxols.runtime import chunks, context
from jaxols.runtime.context import eager_x64

pytestmark = pytest.mark.usefixtures("x64")


def statistics(X, y, weights=None, cov="classical"):
    fit = jaxols.ols(X, y, weights, cov=cov)
    return fit.coef, fit.std_error, fit.p_value, fit.r2


def shapes(*dimensions, dtype="float64"):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in dimensions]


def panel(rng, rows):
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["y", "a", "b", "c"])
    return table.assign(g=np.arange(rows) // 200, firm=np.arange(rows) % 9)


def what_a_tpu_lacks(program):
    """Its float64 is a pair of float32s, so it has their range, and no `reduce_precision`."""
    found = re.findall(r"reduce_precision .*f64>", program)
    for text in re.findall(r"dense<(.*?)> : tensor<[\dx]*f64>", program):
        if text.startswith('"0x'):
            values = np.frombuffer(bytes.fromhex(text[3:-1]))
        else:
            words = re.findall(r"[^\[\], ]+", text)
            values = [np.uint64(int(w, 16)).view(float) if w.startswith("0x") else float(w) for w in words]
        sizes = np.abs(values)
        found += list(sizes[((sizes > 0) & (sizes < 2.0**-126)) | (np.isfinite(sizes) & (sizes > 2.0**128))])
    return found


def test_what_a_tpu_lacks_is_noticed():
    def program(x):
        return jax.lax.reduce_precision(x, 11, 3) * 1e-200 + np.array([1, 1e40]) + np.inf

    assert len(what_a_tpu_lacks(jax.jit(program).lower(np.ones(2)).as_text())) == 3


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
    if platform == "tpu":
        assert not what_a_tpu_lacks(exported.mlir_module())


def test_moderation_lowers_for_a_tpu(pretend):
    pretend("tpu")
    program = jax.jit(lambda X, Y: jaxols.ols(X, Y).moderate().p_value)
    assert not what_a_tpu_lacks(jax.export.export(program, platforms=["tpu"])(*shapes((50, 1), (64, 50))).mlir_module())


def test_table_programs_lower(monkeypatch, pretend, rng):
    pretend("tpu")

    def job():
        table = panel(rng, 1000).assign(c=lambda t: t.a + 1e-6 * t.c)
        jaxols.fit("y ~ a + c", table, "g", cov=jaxols.Cluster("firm")).tidy()
        jaxols.rolling("y ~ a", table, "g", window=20).tidy()
        jaxols.rolling("y ~ a + c", table, window=500).tidy()

    programs = host_programs(monkeypatch, job)
    assert len(programs) >= 8
    for kernel, arguments in programs.items():
        exported = jax.export.export(jax.jit(kernel), platforms=["cuda", "tpu"])(*arguments)
        assert not what_a_tpu_lacks(exported.mlir_module()), kernel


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


def test_the_switch_keeps_arrays_on_the_device_and_each_platforms_traces_apart(pretend, rng):
    X, y = jax.device_put((rng.normal(size=(5, 30, 2)), rng.normal(size=(5, 30))))
    traced = jax.jit(lambda: context.platform() == "gpu")
    for name, layout in (("cpu", "dense"), ("gpu", "device"), ("cpu", "dense")):
        pretend(name)
        with logged() as messages:
            jaxols.ols(X, y)
        assert messages == [f"layout: {layout}"] and traced() == (name == "gpu")


@pytest.mark.parametrize("place", [np.asarray, jax.device_put], ids=["host", "device"])
@pytest.mark.parametrize("noise", [1, 1e-6])
def test_responses_with_large_means_share_one_factorisation(pretend, rng, place, noise):
    pretend("gpu")
    X = rng.normal(size=(40, 2))
    Y = 1e4 + X.sum(1) + noise * rng.normal(size=(600, 40))
    fit = jaxols.ols(place(X), place(Y))
    assert fit._model.solution.design.upper.shape == (3, 3, 1)
    close(fit.std_error[7], statsmodels_fit(X, Y[7] - 1e4).bse, 1e-8)


@pytest.mark.parametrize("job", ["dense", "HC1", "responses", "responses with gaps", "groups"])
def test_host_chunks_are_bounded_in_bytes_at_any_number_of_terms(monkeypatch, pretend, rng, job):
    pretend("gpu")
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**17)  # a few of these fits' matrices
    X, y = rng.normal(size=(70, 64, 40)), rng.normal(size=(70, 64))
    columns = {f"x{j}": X[..., j].ravel() for j in range(40)}
    table = {**columns, "y": y.ravel(), "g": np.arange(y.size) // 64}
    jobs = {
        "dense": lambda: jaxols.ols(X, y).p_value,
        "HC1": lambda: jaxols.ols(X, y, cov="HC1").p_value,
        "responses": lambda: jaxols.ols(X[0], np.tile(y, (8, 1))).p_value,
        "responses with gaps": lambda: jaxols.ols(X[0], np.tile(np.where(y > 2, np.nan, y), (8, 1))).p_value,
        "groups": lambda: jaxols.fit("y ~ " + " + ".join(columns), table, "g").p_value,
    }
    for kernel, arguments in host_programs(monkeypatch, jobs[job]).items():
        moved = jax.tree.leaves((arguments, jax.eval_shape(kernel, *arguments)))
        assert sum(a.size * a.dtype.itemsize for a in moved) < 8 * 2**17, kernel


def test_a_full_device_is_reported_in_one_line(pretend):
    pretend("gpu")
    values = jax.numpy.zeros((2**21, 16), "float32")
    with pytest.raises(MemoryError, match=r"^the device ran out of memory when [\d,.]+ GB more was needed\. [^\n]*$"):
        jaxols.ols(values[:, None, :, None], values)  # every pair, which no address space can hold


@pytest.mark.parametrize(
    "report",
    [
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2147483648 bytes.\nBufferAssignment OOM Debugging.",
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2.00GiB.",
        "RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 2.00G. That was not possible.",
    ],
)
def test_accelerators_reports_are_understood(report):
    with pytest.raises(MemoryError, match=r"when 2\.15 GB more"), eager_x64():
        raise jax.errors.JaxRuntimeError(report)
