"""New sizes must not compile new programs."""

from functools import partial

import jax.monitoring
import numpy as np
import pytest

import jaxols
from jaxols.runtime.unrolling import MOST_COLUMNS, unrolled
from jaxols.solver import updates
from jaxols.solver.state import FirstPass, Scaling, Spec, Sums

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compilations.append(event) if event.endswith("jaxpr_to_mlir_module_duration") else None
)


def table(rng, rows):
    return {
        "g": rng.integers(rng.integers(2, rows // 10), size=rows),
        "x": rng.normal(size=rows),
        "y": rng.normal(size=rows),
    }


JOBS = {
    "single fits": lambda rng, rows: jaxols.ols(rng.normal(size=(rows, 6)), rng.normal(size=rows)).p_value,
    "batches": lambda rng, rows: jaxols.ols(rng.normal(size=(rows, 21, 6)), rng.normal(size=(rows, 21))).p_value,
    "groups": lambda rng, rows: jaxols.fit("y ~ 0 + x", table(rng, rows), by="g").tidy(),
    "windows": lambda rng, rows: jaxols.rolling("y ~ 0 + x", table(rng, rows), window=rows // 3).p_value,
}


@pytest.mark.parametrize("name", JOBS)
def test_300_sizes_compile_a_few_programs(name):
    rng, before = np.random.default_rng(0), len(_compilations)
    jax.jit(lambda x: x + 1)(0)  # proves that compilations are heard
    assert len(_compilations) == before + 1
    for rows in range(50, 350):
        JOBS[name](rng, rows)
    assert len(_compilations) - before <= 16


def test_the_widest_unrolled_algebra_stays_in_a_few_kernels(x64):
    """When XLA stops fusing, it makes over a hundred, and takes seconds to compile them."""
    size, fits = MOST_COLUMNS, 1024
    line, lines = np.ones(fits), np.ones((size, fits))
    first = FirstPass(Scaling(lines), Sums(np.ones((size * (size + 1) // 2, fits)), line, line, lines, line))
    kernel = unrolled(partial(updates.solve_and_plan_recentring, Spec(True, (0.0,) * size, "cpu")), size)
    with jax.default_device("cpu"):
        assert 0 < jax.jit(kernel).lower(first).compile().as_text().count(" fusion(") < 60
