"""Scratch memory, as XLA reports it for a T4 and an H100. Near the size of the input means a copy.

Each program takes seconds to compile, so each case covers several things, and the cards share them out.
"""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from programs import host_programs

import jaxols
from jaxols import pipeline
from jaxols.estimators.absorbing import sweeps
from jaxols.inference.errors import White
from jaxols.inference.sandwich import white_terms
from jaxols.layouts.dense import Batch
from jaxols.layouts.on_device import device_layout
from jaxols.layouts.shared import device as shared
from jaxols.solver.state import Spec

pytestmark = pytest.mark.usefixtures("x64")
Array = jax.ShapeDtypeStruct

COVARIANCES = {
    "classical": lambda labels: "classical",
    "HC1": lambda labels: "HC1",
    "HC3": lambda labels: "HC3",
    "HAC": lambda labels: jaxols.HAC(4),
    "Driscoll-Kraay": lambda labels: jaxols.HAC(4, *labels),
    "Cluster": lambda labels: jaxols.Cluster(*labels),
}


def batch(fits, rows, terms, dtype, weighted=True, one_design=False):
    lead = () if one_design else (fits,)
    weights = Array((*lead, rows), dtype) if weighted else None
    return Batch(Array((*lead, rows, terms - 1), dtype), Array((fits, rows), dtype), weights)


# float32 with weights is the hardest, as a float64 copy of it is twice its size.
UNDER_JIT = {
    "12 terms": ("t4", batch(2**15, 1024, 12, "float32"), "HC1", []),
    "short fits": ("h100", batch(2**20, 32, 3, "float32"), "HC3", []),
    "short wide fits": ("h100", batch(2**19, 40, 16, "float32"), "HAC", []),
    "float64": ("t4", batch(2**19, 64, 4, "float64", weighted=False), "Cluster", [(2**19, 64), (64,)]),
    "wide float64": ("h100", batch(2048, 4096, 32, "float64", weighted=False), "classical", []),
    "one long fit": ("t4", batch(1, 2**26, 4, "float32"), "Driscoll-Kraay", [(2**26,)]),
    "many responses": ("t4", batch(2**20, 256, 12, "float32", one_design=True), "HC1", []),
    "long responses": ("h100", batch(4, 2**24, 12, "float64", weighted=False, one_design=True), "classical", []),
}


@pytest.mark.parametrize(("card", "data", "cov", "labels"), UNDER_JIT.values(), ids=UNDER_JIT)
def test_a_whole_fit_under_jit(scratch_share, data, cov, labels):
    def statistics(data, labels):
        fit = jaxols.ols(*data, cov=COVARIANCES[cov](labels))
        return fit.coef, fit.std_error, fit.p_value, fit.r2

    assert scratch_share(statistics, data, [Array(shape, "int32") for shape in labels]) < 0.5


def eager_layout(data):
    columns = data.X.shape[-1] + 2
    return device_layout(Spec(True, (0.0,) * columns, "gpu", data.y.dtype == "float32"), data, False, False)


@pytest.mark.parametrize(
    "data",
    [batch(2**19, 64, 4, "float64", weighted=False), batch(2**15, 1024, 12, "float32")],
    ids=["narrow", "wide float32"],
)
def test_the_one_program_of_an_eager_fit(scratch_share, data):
    layout = eager_layout(data)
    assert scratch_share(lambda layout: layout.start(pipeline._early_estimator(layout), None)[1:], layout) < 0.25


def test_eager_responses_are_read_where_they_lie(scratch_share):
    layout = eager_layout(batch(2**20, 256, 4, "float64", weighted=False, one_design=True))
    then = pipeline._early_estimator(layout)
    assert scratch_share(lambda layout: shared._start_at_once(then, layout, None), layout) < 0.06


def test_the_eager_passes_of_robust_responses(scratch_share, pretend):
    """Each response's matrices are larger than its rows."""
    pretend("gpu")
    layout = eager_layout(batch(2**19, 256, 12, "float32", one_design=True))
    solution = jax.eval_shape(lambda layout: layout.start(None, None).state, layout)

    def with_meat(layout, solution):
        return pipeline.Model(solution, White("HC0").meat(layout, solution, ()))

    assert scratch_share(lambda layout, state: layout.total(partial(white_terms, 0), state), layout, solution) < 0.3
    model = jax.eval_shape(with_meat, layout, solution)
    assert scratch_share(lambda layout, model: pipeline.estimates_of(layout.spec, True, model), layout, model) < 0.1


@pytest.mark.parametrize("card", ["t4"])
@pytest.mark.parametrize(("window", "bound"), [(None, 2), (60, 4)], ids=["grouped", "rolling"])
def test_table_chunks_need_a_few_times_their_size(scratch_share, monkeypatch, pretend, rng, window, bound):
    pretend("gpu")
    table = pd.DataFrame(rng.normal(size=(400_000, 4)), columns=["y", "a", "b", "c"])
    arguments = ("y ~ a + b + c", table.assign(g=table.index // 200), "g")
    programs = host_programs(
        monkeypatch, lambda: jaxols.rolling(*arguments, window=window) if window else jaxols.fit(*arguments)
    )
    kernel = max(programs, key=lambda kernel: sum(a.size for a in jax.tree.leaves(programs[kernel])))
    assert scratch_share(kernel, *programs[kernel]) < bound


@pytest.mark.parametrize("takes_out", [False, True])
def test_an_absorbing_sweep_needs_a_few_times_its_chunk(scratch_share, takes_out):
    rows = 2**20
    of_fit = Array((1, sweeps.WIDTH), np.float64)
    of_cells = [Array((cells, sweeps.WIDTH), np.float64) for cells in (2**17, 2**12)]
    codes = Array((rows,), np.int32)
    chunk = sweeps._Chunk(Array((sweeps.WIDTH, rows), np.float64), Array((rows,), np.float64), codes, [codes, codes])
    totals = sweeps.Totals([] if takes_out else of_cells, of_fit, of_fit)
    assert scratch_share(sweeps._sweep_chunk, totals, chunk, of_fit, of_fit, of_cells if takes_out else []) < 2
