"""The Gram matrices of a chunk of consecutive windows, from two running sums."""

from collections.abc import Callable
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
    decay: OptionalArray  # with a half-life: the share of `weights` that is decay, and 0 for a row that is left out
    carried: list[Array]  # the sums of the rows before the chunk, for each of `decay_powers`


def decay_powers(attempts: int, decays: bool) -> list[int]:
    """The running sums of a window, as the power of the decay λ in each.

    First comes each attempt's packed Gram matrix. With a half-life, Σλ follows, then Σλ², and then
    XᵀΛ²VX for the last attempt's design.
    """
    return [1] * attempts + ([1, 2, 2] if decays else [])


def _kept(sums: Array, keep: Array) -> Array:
    return jnp.where(keep > 0, sums * keep, 0)  # not a plain product: an overflow must not outlive its block


def _products(z: Array, weights: Array) -> Array:
    """The upper triangle of w·zzᵀ. A square never underflows to 0, so a norm of 0 proves a column of zeros."""
    least = jnp.finfo(z.dtype).tiny ** 0.5
    i, j = np.triu_indices(len(z))
    return _plain_products(z, weights) + jnp.where((i == j)[:, None] & (z[i] != 0), least, 0)


def _plain_products(z: Array, weights: Array) -> Array:
    i, j = np.triu_indices(len(z))
    return weights * z[i] * z[j]


def _running(products: Callable[[Array, Array], Array], z: Array, weights: Array, keep: Array, carried: Array) -> Array:
    """The running sums of the `products` of each row's z and weight: (products, rows)."""

    def by_step(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, _STEPS), -1, 0)

    def add_row(state: tuple[Array, Array], row: tuple[Array, Array, Array]) -> tuple[Tree, Tree]:
        (sums, reach), (z, weights, keep) = state, row
        state = _kept(sums, keep) + products(z, weights), reach * keep
        return state, state

    def add_lane(before: Array, lane: tuple[Array, Array]) -> tuple[Array, Array]:
        return _kept(before, lane[1]) + lane[0], before

    lanes = len(keep) // _STEPS
    empty = jnp.zeros((len(carried), lanes), z.dtype), jnp.ones(lanes, z.dtype)
    (totals, through), (sums, reach) = lax.scan(add_row, empty, (by_step(z), by_step(weights), by_step(keep)))
    before = lax.scan(add_lane, carried, (totals.T, through))[1].T
    return stored(jnp.moveaxis(stored(sums + _kept(before, reach[:, None])), 0, -1)).reshape(len(carried), -1)


def _side_sums(spec: Spec, side: Side) -> list[Array]:
    ones = jnp.ones((1, len(side.weights)), side.values.dtype)
    z = jnp.where(side.weights > 0, jnp.concatenate([ones[: int(spec.intercept)], side.values]) - side.shift, 0)
    attempts = [z] if side.upper is None else [z, small.matvec(small.transpose(side.upper), z)]
    summed = [(_products, columns, side.weights, side.keep) for columns in attempts]
    if side.decay is not None:
        summed += [
            (_plain_products, ones, side.decay, side.keep),
            (_plain_products, ones, side.decay**2, side.keep**2),
            (_plain_products, attempts[-1][:-1], side.weights * side.decay, side.keep**2),
        ]
    return [_running(*what, carried) for what, carried in zip(summed, side.carried, strict=True)]


def window_sums(spec: Spec, head: Side, tail: Side | None, at: Array, gain: Array) -> list[Array]:
    """For each of `decay_powers`: the prefix of `head`, plus the suffix of `tail` from `at`, decayed by `gain`."""
    prefixes = _side_sums(spec, head)
    if tail is None:
        return prefixes
    suffixes = (sums.at[:, at.astype(np.uint32)].get(mode="promise_in_bounds") for sums in _side_sums(spec, tail))
    powers = decay_powers(1 if head.upper is None else 2, head.decay is not None)
    return [
        prefix + _kept(suffix, gain**power) for prefix, suffix, power in zip(prefixes, suffixes, powers, strict=True)
    ]
