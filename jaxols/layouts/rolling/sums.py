"""The Gram matrices of a chunk of consecutive windows, from two running sums."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.runtime.context import Array, OptionalArray, Tree
from jaxols.runtime.unrolling import stored
from jaxols.solver import small
from jaxols.solver.state import Spec

_STEPS = 16  # a chunk is summed as lanes of this many rows, side by side


class Side(NamedTuple):
    """Consecutive rows, for prefixes in their order or for suffixes in reverse. Rows are on the last axis."""

    values: Array  # regressors and response
    weights: Array  # 0 for a row that is left out
    keep: Array  # what remains of the sum so far when a row is added: 0 at the edge of a block
    shift: Array  # (k, rows)
    upper: OptionalArray  # (k, k, rows): a U for a second attempt
    carried: Array  # (attempts, k, k): the sums of the rows before the chunk


def _kept(sums: Array, keep: Array) -> Array:
    return jnp.where(keep > 0, sums * keep, 0)  # not a plain product: an overflow must not outlive its block


def _products(z: Array, weights: Array) -> Array:
    """The upper triangle of w·zzᵀ. A square never underflows to 0, so a norm of 0 proves a column of zeros."""
    least = jnp.finfo(z.dtype).tiny ** 0.5
    i, j = np.triu_indices(len(z))
    return weights * z[i] * z[j] + jnp.where((i == j)[:, None] & (z[i] != 0), least, 0)


def _running(z: Array, weights: Array, keep: Array, carried: Array) -> Array:
    """The running sums of w·zzᵀ, packed: (pairs, rows)."""

    def by_step(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, _STEPS), -1, 0)

    def add_row(state: tuple[Array, Array], row: tuple[Array, Array, Array]) -> tuple[Tree, Tree]:
        (sums, reach), (z, weights, keep) = state, row
        state = _kept(sums, keep) + _products(z, weights), reach * keep
        return state, state

    def add_lane(before: Array, lane: tuple[Array, Array]) -> tuple[Array, Array]:
        return _kept(before, lane[1]) + lane[0], before

    lanes, carried = len(keep) // _STEPS, carried[np.triu_indices(len(z))]
    empty = jnp.zeros((len(carried), lanes), z.dtype), jnp.ones(lanes, z.dtype)
    (totals, through), (sums, reach) = lax.scan(add_row, empty, (by_step(z), by_step(weights), by_step(keep)))
    before = lax.scan(add_lane, carried, (totals.T, through))[1].T
    return stored(jnp.moveaxis(stored(sums + _kept(before, reach[:, None])), 0, -1)).reshape(len(carried), -1)


def _side_sums(spec: Spec, side: Side) -> list[Array]:
    ones = jnp.ones((int(spec.intercept), len(side.weights)), side.values.dtype)
    z = jnp.where(side.weights > 0, jnp.concatenate([ones, side.values]) - side.shift, 0)
    attempts = [z] if side.upper is None else [z, small.matvec(small.transpose(side.upper), z)]
    return [_running(z, side.weights, side.keep, carried) for z, carried in zip(attempts, side.carried, strict=True)]


def window_grams(spec: Spec, head: Side, tail: Side | None, at: Array, gain: Array) -> list[Array]:
    """For each attempt: the prefix of `head`, plus `gain` times the suffix of `tail` from `at`."""
    grams = _side_sums(spec, head)
    if tail is None:
        return grams
    suffixes = (sums.at[:, at.astype(np.uint32)].get(mode="promise_in_bounds") for sums in _side_sums(spec, tail))
    return [gram + _kept(suffix, gain) for gram, suffix in zip(grams, suffixes, strict=True)]
