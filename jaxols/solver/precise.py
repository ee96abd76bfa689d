"""Solves from a Gram matrix in twice the working precision.

Forming a Gram matrix squares the condition number, and twice the digits pay for that. So one such pass is as
accurate as a QR factorisation of the rows, and it serves fits whose rows cannot be read again.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import floats, unrolling
from jaxols.runtime.context import Array, OptionalArray
from jaxols.runtime.counting import ceil_div
from jaxols.solver import pairs, small, updates
from jaxols.solver.compensated import power_of_two
from jaxols.solver.elimination import Floors, entry_at, judge_pivot
from jaxols.solver.pairs import Pair
from jaxols.solver.state import ALIASED, FirstPass, Limits, Scaling, Solution, Spec, Sums, Todo

_MOST_PANELS = 12


class PairLimits(NamedTuple):
    """The thresholds for pairs of one floating-point type."""

    least_square: float  # a sum adds this for each square that is not 0, so that a norm of 0 proves a column of zeros
    least_norm: float  # squared, and far above that
    most_norm: float  # squared, and far from overflow
    usable: float  # as in Limits
    trusted: float  # this amplification of rounding leaves 11 digits, or 6 of float32's
    off_centre: float  # a squared norm over the centred one, from which the rows themselves would give more digits

    @classmethod
    def of(cls, dtype: np.dtype) -> "PairLimits":
        if dtype == np.float32 or floats.is_emulated(dtype):
            return cls(least_square=1e-36, least_norm=1e-18, most_norm=1e30, usable=1e12, trusted=1e8, off_centre=0)
        return cls(least_square=1e-200, least_norm=1e-160, most_norm=1e280, usable=1e29, trusted=1e20, off_centre=1e8)


class _Work(NamedTuple):
    """The columns that are still to be eliminated, (rows, columns, fits)."""

    gram: Pair  # V in the rows of the pivots so far, and the Schur complement below them
    other: Pair | None  # another matrix, as VᵀMV
    norms: Array
    growth: Array
    rank: Array


def _less_outer(matrix: Pair, column: Pair, row: Pair) -> Pair:
    return pairs.tidied(pairs.plus(matrix, pairs.times(column.map(lambda a: -a[:, None]), row.map(lambda a: a[None]))))


def _line(matrix: Pair, i: int | Array, axis: int) -> Pair:
    return matrix.map(lambda a: entry_at(a, i, axis))


def _after_zeros(count: int, line: Pair) -> Pair:
    return line.map(lambda a: jnp.concatenate([jnp.zeros((count, a.shape[1]), a.dtype), a]))


def _step(limits: Limits, measured: Array, floors: Floors, first: int, t: int | Array, work: _Work) -> _Work:
    """Eliminate with column `first` + `t`. The work holds the columns from `first` on."""
    i = first + t
    terms = len(work.norms)
    index = np.arange(len(measured))[:, None]
    row, above = _line(work.gram, i, 0), _line(work.gram, t, 1)
    below = _after_zeros(first, row)
    column = pairs.where(index < i, above, pairs.where(index == i, pairs.ONE, below))
    left = _line(row, t, 0)
    squares = jnp.where(index <= i, column.high, 0) ** 2
    floor = entry_at(floors.least, i) + small.total(squares[:terms] * floors.noise)
    size = small.total(squares * measured)
    pivot = judge_pivot(limits, left.high, entry_at(measured, i), size, floor, work.rank < floors.rank)

    multiples = pairs.where(index[first:] > i, pairs.over(row, left, pivot.inverse), pairs.ZERO)
    column, multiples = unrolling.materialise((column, multiples))
    gram = _less_outer(pairs.where(index[:, None] == i, pairs.ZERO, work.gram), column, multiples)
    other = work.other
    if other is not None:
        of_design = multiples.map(lambda a: a[:-1])
        other = unrolling.materialise(_less_outer(other, _line(other, t, 1), of_design))
        other = _less_outer(other, _after_zeros(first, of_design), _line(other, i, 0))
    is_kept = pivot.inverse > 0
    norms = jnp.where((index[:terms] == i) & is_kept, pivot.norm, work.norms)
    return unrolling.materialise(_Work(gram, other, norms, jnp.maximum(work.growth, pivot.growth), work.rank + is_kept))


def _normalised(spec: Spec, scaling: Scaling, gram: Pair, other: Pair | None) -> tuple[Scaling, Pair, Pair | None]:
    """With each column's norm near 1, so that no product leaves the range of floats."""
    norms = small.diagonal(gram.high)
    of_weights = 1 / power_of_two(norms[0]) if spec.intercept else jnp.ones_like(norms[0])
    of_columns = jnp.where(norms > 0, 1 / power_of_two(jnp.sqrt(norms) * jnp.sqrt(of_weights)), 1)
    if spec.intercept:
        of_columns = small.with_first(jnp.ones_like(of_weights), of_columns)

    def rescaled(matrix: Array) -> Array:
        return matrix * (of_columns[: len(matrix), None] * of_weights) * of_columns[None, : len(matrix)]

    scale, weight_scale = (1, 1) if scaling.scale is None else scaling[1:]
    scaling = Scaling(scaling.shift, scale * of_columns, weight_scale * of_weights)
    return scaling, gram.map(rescaled), None if other is None else other.map(rescaled)


def _centred(limits: Limits, scaling: Scaling, measured: Array, work: _Work) -> tuple[Scaling, _Work]:
    """After eliminating the intercept, with the means as the shift. Later steps then cancel no digits in it."""
    zeros = jnp.zeros_like(work.norms)
    work = _step(limits, measured, Floors(zeros, zeros, work.rank + 1), 0, 0, work)
    mean = pairs.tidied(pairs.plus(Pair.of(scaling.shift * scaling.scale), work.gram.map(lambda a: -a[0])))
    gram = pairs.where(np.arange(len(measured))[:, None, None] == 0, Pair(-mean.low[None], 0.0), work.gram)
    return scaling._replace(shift=mean.high / scaling.scale), work._replace(gram=gram)


def _eliminate(limits: Limits, measured: Array, floors: Floors, done: int, work: _Work) -> _Work:
    """The steps after the first `done`. Finished columns are set aside in panels, so that no step works on them."""
    terms = len(work.norms)
    width = ceil_div(terms, _MOST_PANELS)
    held_from = 0
    finished = []
    for first in range(done, terms, width):
        matrices = work[:2]
        count = first - held_from
        finished.append(jax.tree.map(lambda a, count=count: a[:, :count], matrices))
        gram, other = jax.tree.map(lambda a, count=count: a[:, count:], matrices)
        step = partial(_step, limits, measured, floors, first)
        held_from = first
        work = unrolling.loop(min(width, terms - first), step, work._replace(gram=gram, other=other))
    gram, other = jax.tree.map(lambda *panels: jnp.concatenate(panels, 1), *finished, work[:2])
    return work._replace(gram=gram, other=other)


def solve(spec: Spec, scaling: Scaling, nobs: Array, gram: Pair, other: Pair | None) -> tuple[Solution, OptionalArray]:
    """The solution from ZᵀWZ in a `scaling`, and UᵀMU for an `other` sum M of the design's products.

    A fit has something left to do only if the scaling does not suit it.
    """
    gram = pairs.tidied(gram)
    norms = small.diagonal(gram.high)
    bounds = PairLimits.of(norms.dtype)
    in_range = (norms < bounds.most_norm) & ((norms > bounds.least_norm) | (norms == 0))
    scaling, gram, other = _normalised(spec, scaling, gram, other)
    limits = Limits.of(spec, norms.dtype)._replace(usable=bounds.usable)
    measured = small.diagonal(gram.high)
    work = _Work(gram, other, jnp.zeros_like(norms[:-1]), jnp.ones_like(nobs), jnp.zeros_like(nobs))
    spread = measured
    if spec.intercept:
        scaling, work = _centred(limits, scaling, measured, work)
        spread = small.with_first(measured[0], jnp.maximum(small.diagonal(work.gram.high), 0))
    is_diagonal = np.eye(spec.columns, dtype=bool)[..., None]
    sums = Sums(jnp.where(is_diagonal, spread, 0), nobs, None, None, None)
    design, response = updates.measure(spec, FirstPass(scaling, sums))
    floors = Floors(ALIASED**2 * design.spread, design.noise, nobs)
    work = _eliminate(limits, measured, floors, int(spec.intercept), work)

    is_above = np.triu(np.ones((spec.terms, spec.terms), bool), 1)[..., None]
    upper = jnp.where(is_above, work.gram.high[:-1, :-1], small.identity(spec.terms, norms.dtype))
    design = design._replace(upper=upper, norms=work.norms)
    coef = work.gram.map(lambda a: 0 - a[:-1, -1])
    # An RSS below the rounding of these sums may not be 0, and to say so would make every term significant.
    size = measured[-1] + small.total(coef.high**2 * measured[:-1])
    rss = jnp.maximum(work.gram.high[-1, -1], limits.eps**2 * size)
    response = updates.corrected(design, response._replace(coef=coef.high), coef.low, rss)

    is_rough = ~(work.growth <= bounds.trusted) | ((work.rank < nobs) & (size > bounds.trusted * rss))
    is_off_centre = small.any_of(measured > bounds.off_centre * spread)
    fails = (small.any_of(~in_range) | (is_rough & is_off_centre)) & (nobs != 0)
    solution = Solution(design, response, jnp.where(fails, jnp.int8(Todo.RECENTRE), jnp.int8(Todo.NOTHING)))
    if work.other is None:
        return solution, None
    return solution, jnp.where(is_above, work.other.high, small.transpose(work.other.high))
