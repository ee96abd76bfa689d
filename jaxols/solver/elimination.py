"""Symmetric elimination of a Gram matrix, with a check of how much it amplifies rounding."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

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


class _Pivot(NamedTuple):
    norm: Array
    inverse: Array
    growth: Array


def _pivot(limits: Limits, left: Array, measured: Array, size: Array, floor: Array, room: Array) -> _Pivot:
    """The elimination rule. `left` remains of a squared norm `measured`, from terms that add up to `size`.

    A pivot that may be rounding noise neither eliminates nor is dropped: the next pass measures it.
    """
    doubt = size / limits.usable
    aliased = ~room | (measured <= floor) | (left + doubt <= floor)
    usable = ~aliased & (left > doubt) & (left > floor)
    inverse = jnp.where(usable, 1 / left, 0)
    growth = jnp.where(usable, size * inverse, jnp.where(aliased, 1, jnp.inf))
    return _Pivot(jnp.where(aliased, 0, jnp.maximum(left, doubt)), inverse, growth)


def eliminate(limits: Limits, gram: Array, floors: Floors, unroll: bool = False) -> tuple[Eliminated, Array]:
    """Eliminate the first p columns of `gram` (k, k, fits), and return what is left of the last one too."""
    return (_on_scalars if unroll else _on_matrices)(limits, gram, floors)


def _on_matrices(limits: Limits, gram: Array, floors: Floors) -> tuple[Eliminated, Array]:
    """A loop over columns, which compiles in the same time for any number of them."""
    size, pivots = gram.shape[0], floors.least.shape[0]
    index = jnp.arange(size)[:, None]
    measured = small.diagonal(gram)

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        work, growth, rank = state  # rows before i hold V, the others the Schur complement

        def at(array: Array, axis: int = 0) -> Array:
            return lax.dynamic_index_in_dim(array, i, axis, keepdims=False, allow_negative_indices=False)

        row, column = at(work), at(work, 1)
        squares = jnp.where(index < i, column * column, index == i)
        floor = at(floors.least) + small.total(squares[:pivots] * floors.noise)
        pivot = _pivot(
            limits, at(row), at(measured), small.total(squares * measured), floor, rank < floors.rank
        )
        multiples = jnp.where(index > i, row * pivot.inverse, 0)
        row = jnp.where(index == i, pivot.norm, -multiples)
        work = jnp.where(index[:, None] == i, row[None], work - column[:, None] * multiples[None])
        return work, jnp.maximum(growth, pivot.growth), rank + (pivot.inverse > 0)

    one = jnp.ones_like(gram[0, 0])
    work, growth, _ = lax.fori_loop(0, pivots, step, (gram, one, 0 * one))
    upper = jnp.where(index[:, None] < index[None], work, small.identity(size, gram.dtype))
    return Eliminated(upper, small.diagonal(work)[:pivots], growth), work[-1, -1]


def _on_scalars(limits: Limits, gram: Array, floors: Floors) -> tuple[Eliminated, Array]:
    """The same steps written out entry by entry, which a GPU keeps in registers."""
    size, pivots = gram.shape[0], floors.least.shape[0]
    work = {pair: gram[pair] for pair in small.pairs(size)}
    one = jnp.ones_like(gram[0, 0])
    growth, rank, norms = one, 0 * one, []
    for i in range(pivots):
        squares = [work[m, i] ** 2 for m in range(i)]
        terms = sum((square * gram[m, m] for m, square in enumerate(squares)), gram[i, i])
        noise = sum((square * floors.noise[m] for m, square in enumerate(squares)), floors.noise[i])
        pivot = _pivot(limits, work[i, i], gram[i, i], terms, floors.least[i] + noise, rank < floors.rank)
        growth, rank = jnp.maximum(growth, pivot.growth), rank + (pivot.inverse > 0)
        norms.append(pivot.norm)
        for j in reversed(range(i + 1, size)):
            multiple = work[i, j] * pivot.inverse
            for m in range(j + 1):
                if m != i:
                    work[m, j] -= work[min(m, i), max(m, i)] * multiple
            work[i, j] = -multiple
    entries = [work[i, j] if i < j else one * (i == j) for i in range(size) for j in range(size)]
    upper = jnp.stack(entries).reshape(size, size, -1)
    return Eliminated(upper, jnp.stack(norms), growth), work[size - 1, size - 1]
