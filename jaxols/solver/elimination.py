"""Symmetric elimination of a Gram matrix, with a check of how much it amplifies rounding."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxols.runtime import safe, unrolling
from jaxols.runtime.counting import ceil_div
from jaxols.solver import small
from jaxols.solver.state import Limits


class Floors(NamedTuple):
    """When a column counts as aliased."""

    least: Array  # (p, fits): the squared norm that must be left of it
    noise: Array  # (p, fits): its squared rounding error, which passes on to the columns it eliminates
    rank: Array  # the most columns that can be independent


class Eliminated(NamedTuple):
    upper: Array  # (k, k, fits): V, such that VᵀGV is diagonal
    norms: Array  # (p, fits): that diagonal, and 0 for an aliased column
    growth: Array  # the worst amplification of rounding among the pivots


class Pivot(NamedTuple):
    norm: Array
    inverse: Array
    growth: Array


def judge_pivot(limits: Limits, left: Array, measured: Array, size: Array, floor: Array, room: Array) -> Pivot:
    """The elimination rule. `left` remains of a squared norm `measured`, from terms that add up to `size`.

    A pivot that may be rounding noise neither eliminates nor is dropped: the next pass measures it.
    """
    doubt = size / limits.usable
    aliased = ~room | (measured <= floor) | (left + doubt <= floor)
    usable = ~aliased & (left > doubt) & (left > floor)
    inverse = safe.inverse(left, usable)
    growth = jnp.where(usable, size * inverse, jnp.where(aliased, 1, jnp.inf))
    return Pivot(jnp.where(aliased, 0, jnp.maximum(left, doubt)), inverse, growth)


class _Panel(NamedTuple):
    """Steps whose updates to the matrix are held back, to be made together as one product."""

    columns: Array  # (steps, k, fits): V's column down to the pivot, and the Schur complement's below it
    multiples: Array  # (steps, k, fits)
    norms: Array
    growth: Array
    rank: Array


def entry_at(array: Array, i: int | Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, i, axis, keepdims=False, allow_negative_indices=False)


def _put(array: Array, i: int | Array, row: Array) -> Array:
    if isinstance(i, int):  # unrolled, a selection costs nothing
        return jnp.where(np.arange(len(array))[:, None, None] == i, row, array)
    return lax.dynamic_update_index_in_dim(array, row, i, 0, allow_negative_indices=False)


def eliminate(limits: Limits, gram: Array, floors: Floors) -> tuple[Eliminated, Array]:
    """Eliminate the first p columns of `gram` (k, k, fits), and return what is left of the last one too."""
    size = gram.shape[0]
    pivots = floors.least.shape[0]
    panels = ceil_div(pivots, max(small.NARROW, size // 16))
    width = ceil_div(pivots, panels)
    index = np.arange(size)[:, None]
    steps = np.arange(width)[:, None, None]
    measured = small.diagonal(gram)

    def eliminate_panel(number: int | Array, state: tuple[Array, _Panel]) -> tuple[Array, _Panel]:
        work, panel = state  # the rows of earlier panels hold V, and the others the Schur complement
        first = number * width

        def step(t: int | Array, panel: _Panel) -> _Panel:
            i = first + t
            is_pivot = first + t < pivots  # the last panel may be short
            finished = jnp.where(index <= first + steps, panel.columns, 0)
            weights = unrolling.materialise((entry_at(panel.columns, i, 1), entry_at(panel.multiples, i, 1)))
            row = entry_at(work, i) - small.total(weights[0][:, None] * panel.multiples)
            above = jnp.where(index < first, entry_at(work, i, 1), index == i)
            above -= small.total(finished * weights[1][:, None])
            row, above = unrolling.materialise((row, above))
            floor = entry_at(floors.least, i) + small.total(above[:pivots] ** 2 * floors.noise)
            terms = small.total(above**2 * measured)
            room = (panel.rank < floors.rank) & is_pivot
            pivot = unrolling.materialise(
                judge_pivot(limits, entry_at(row, i), entry_at(measured, i), terms, floor, room)
            )
            return _Panel(
                _put(panel.columns, t, jnp.where(index <= i, above, row)),
                _put(panel.multiples, t, jnp.where(index > i, row * pivot.inverse, 0)),
                jnp.where(index[:pivots] == i, pivot.norm, panel.norms),
                jnp.maximum(panel.growth, pivot.growth),
                panel.rank + (pivot.inverse > 0),
            )

        panel = unrolling.loop(width, step, panel._replace(columns=empty, multiples=empty))
        inside = (index >= first) & (index < first + width) & (index < pivots)
        columns = unrolling.materialise(jnp.where(inside & (index > first + steps), 0, panel.columns))
        return jnp.where(inside[:, None], 0, work) - small.matmul(small.transpose(columns), panel.multiples), panel

    empty = jnp.zeros((width, *measured.shape), gram.dtype)
    one = jnp.ones_like(measured[0])
    start = _Panel(empty, empty, jnp.zeros_like(measured[:pivots]), one, jnp.zeros_like(one))
    work, panel = unrolling.loop(panels, eliminate_panel, (gram, start))
    upper = jnp.where(index[:, None] < index[None], work, small.identity(size, gram.dtype))
    return Eliminated(upper, panel.norms, panel.growth), work[-1, -1]
