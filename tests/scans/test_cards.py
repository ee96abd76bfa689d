"""An accelerator's programs: their answers, run on the CPU, and their scratch memory, compiled for each card."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close

import jaxols
from jaxols.scans import basis, devices, freedman_lane, profiles, screening

SIDE, ROWS, TERMS = 8192, 512, 11  # an accelerator's tile


def test_an_accelerators_branches_give_the_same_answers(study, pretend):
    G, Y, C = study

    def answers():
        tables = [jaxols.scan(lines, Y, C, p_max=1e-3).tidy() for lines in (G, G + 0.5)]
        return pd.concat([*tables, jaxols.scan(G, Y, C).best(19)]), jaxols.ols(C, Y).permute(C, Y, term=2)

    pretend("cpu")
    table, permuted = answers()
    pretend("gpu")
    for got, want in zip(answers(), (table, permuted), strict=True):
        close(got, want)


def array(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


def all_kernels():
    """For each, the function, its arguments, and the most scratch in bytes."""
    whole, unit, line = array(np.int8, SIDE, ROWS), array(float, SIDE, ROWS), array(np.float32, SIDE)
    shared = basis.Basis(array(float, ROWS), array(float, ROWS, TERMS))
    probes = profiles.Probes(shared, array(float, TERMS, ROWS), array(np.int8, 6 * TERMS, ROWS), array(float, 6, TERMS))
    coarse, gaps = screening.Coarse(whole, *[line] * 4), screening.Gaps(whole, whole, *[line] * 3)
    halves = coarse._replace(values=array(jax.numpy.bfloat16, SIDE, ROWS))
    tile, product = 8 * SIDE * ROWS, 4 * SIDE * SIDE

    def screen(x, v, least):
        return devices._any_in_segments(mask := screening.may_reach(x, v, least)), mask

    def prepare(values, shared):
        found = basis.residuals(True, False, values, shared)
        return found, screening.coarsened(np.int8, found.unit), screening.squares_of(np.int8, found.unit)

    def read(values, probes):
        found = profiles.profile(values, probes._replace(digits=None, worth=None))
        return profiles.profile(values, probes), profiles.coarse(np.int8, values, found, probes.basis.root)

    pairs = whole, array(float, SIDE), shared.root, unit, array(np.int32, 2, SIDE // 2)
    shuffled = array(np.int32, 512, ROWS), array(bool, 512), array(float, 5, ROWS), unit, array(float, SIDE)
    return {
        "prepare": (prepare, (unit, shared), 3 * tile),
        "read": (read, (whole, probes), 3 * tile),
        "screen": (screen, (coarse, coarse, line), 1.2 * product),
        "screen in bfloat16": (screen, (halves, halves, line), 1.2 * product),
        "screen with gaps": (screening.may_reach_with_gaps, (coarse, coarse, line, gaps, gaps), 3.2 * product),
        "leaders": (screening.leaders, (coarse, coarse), 1.2 * product),
        "pairs": (profiles.some_products, (*pairs, np.int32(1)), tile),
        "permute": (partial(freedman_lane._bounds, np.float32), shuffled, product),
    }


@pytest.mark.parametrize("name", all_kernels())
def test_scratch_follows_a_tile(scratch_share, x64, name):
    function, arguments, most = all_kernels()[name]
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arguments))
    assert scratch_share(function, *arguments) * size <= most
