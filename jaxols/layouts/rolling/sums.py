"""The Gram matrices of a chunk of consecutive windows, from two running sums.

Each sum is an array of (products, rows), or a `Pair` of them if it is to have twice the precision.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.layouts.rolling import moments
from jaxols.runtime import floats
from jaxols.runtime.context import Array, Tree
from jaxols.runtime.unrolling import materialise
from jaxols.solver import pairs, small
from jaxols.solver.compensated import two_sum
from jaxols.solver.pairs import Pair
from jaxols.solver.precise import PairLimits
from jaxols.solver.state import Scaling, Spec

STEPS = 16
"""A chunk is summed as lanes of this many rows, side by side."""

Sum: TypeAlias = Tree
"""An array of sums, or a `Pair` of them in twice the precision."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocks:
    """How each block's windows are summed, with the blocks last."""

    scaling: Scaling  # only sums in twice the precision may have scales
    upper: Array | None = None  # (k, k, blocks): a U for a second attempt
    is_precise: bool = field(default=False, metadata={"static": True})
    has_moments: bool = field(default=False, metadata={"static": True})  # for robust errors; see `moments`


class Side(NamedTuple):
    """Consecutive rows, for prefixes in their order or for suffixes in reverse. Rows are on the last axis."""

    values: Array  # regressors and response
    weights: Array  # 0 for a row that is left out
    keep: Array  # what remains of the sum so far when a row is added: 0 at the edge of a block
    blocks: Blocks  # of each row
    decay: Array | None  # with a half-life: the share of `weights` that is decay, and 0 for a row that is left out


class Summands(NamedTuple):
    """What one running sum adds up: `products` of each row's `factors`."""

    products: Callable[..., Sum]
    factors: Tree
    keep: Array


def decay_powers(blocks: Blocks, decays: bool) -> list[int]:
    """The running sums of a window, as the power of the decay λ in each.

    First comes each attempt's packed Gram matrix. With a half-life, Σλ follows, then Σλ², and then
    XᵀΛ²VX for the last attempt's design. Without one, the moments of the last attempt's columns may follow.
    """
    grams = [1] if blocks.upper is None else [1, 1]
    if blocks.has_moments:
        return [*grams, 2]
    return [*grams, 1, 2, 2] if decays else grams


def onto(decays: bool, earlier: Sum, keep: Array, sums: Sum) -> Sum:
    """`sums`, plus what is kept of `earlier` ones. Not by a plain product: an overflow must end with its block."""
    if not isinstance(sums, Pair):
        return jnp.where(keep > 0, earlier * keep, 0) + sums
    kept = pairs.scaled(earlier, keep) if decays else earlier
    return pairs.plus(kept.map(lambda part: jnp.where(keep > 0, part, 0)), sums)


def _tidied(sums: Sum) -> Sum:
    return pairs.tidied(sums) if isinstance(sums, Pair) else sums


def _products(z: Array, weights: Array) -> Array:
    """The upper triangle of w·zzᵀ. A square never underflows to 0, so a norm of 0 proves a column of zeros."""
    least = floats.range_of(z.dtype).tiny ** 0.5
    i, j = np.triu_indices(len(z))
    return _plain_products(z, weights) + jnp.where((i == j)[:, None] & (z[i] != 0), least, 0)


def _plain_products(z: Array, weights: Array) -> Array:
    i, j = np.triu_indices(len(z))
    return weights * z[i] * z[j]


def _precise_products(z: Pair, weighted: Pair) -> Pair:
    """As `_products`, from z and w·z."""
    i, j = np.triu_indices(len(z.high))
    left, right = weighted.map(lambda a: a[i]), z.map(lambda a: a[j])
    high, low = pairs.times(left, right)
    least = PairLimits.of(high.dtype).least_square
    return Pair(high, low + jnp.where((i == j)[:, None] & (right.high != 0), least, 0))


def _plain_terms(side: Side, values: Array) -> tuple[list[Summands], Callable[[Array], Summands]]:
    """Each attempt's Gram matrix and any moments; and the last design with its weights times a further decay."""
    z = jnp.where(side.weights > 0, values - side.blocks.scaling.shift, 0)
    upper = side.blocks.upper
    attempts = [z] if upper is None else [z, small.matvec(small.transpose(upper), z)]
    grams = [Summands(_products, (columns, side.weights), side.keep) for columns in attempts]
    if side.blocks.has_moments:
        grams.append(Summands(moments.products, (attempts[-1], side.weights), side.keep))
    return grams, lambda decay: Summands(_plain_products, (attempts[-1][:-1], side.weights * decay), side.keep**2)


def _precise_terms(side: Side, values: Array) -> tuple[list[Summands], Callable[[Array], Summands]]:
    """As `_plain_terms`, from the unrounded differences of the values and the shift."""
    shift, scale, weight_scale = side.blocks.scaling
    weights = side.weights
    is_used = weights > 0
    if scale is not None:
        values = values * scale
        shift = shift * scale
        weights = jnp.where(is_used, weights * weight_scale, 0)
    z = Pair(*two_sum(values, -shift)).map(lambda a: jnp.where(is_used, a, 0))
    design = z.map(lambda a: a[:-1])
    grams = [Summands(_precise_products, (z, pairs.scaled(z, weights)), side.keep)]
    return grams, lambda decay: Summands(
        _precise_products, (design, pairs.scaled(design, weights * decay)), side.keep**2
    )


def summands_of(spec: Spec, side: Side) -> list[Summands]:
    """What each of the sums that `decay_powers` lists adds up."""
    ones = jnp.ones((1, len(side.weights)), side.values.dtype)
    values = jnp.concatenate([ones[: int(spec.intercept)], side.values])
    grams, decayed_again = (_precise_terms if side.blocks.is_precise else _plain_terms)(side, values)
    if side.decay is None:
        return grams
    counts = [Summands(_plain_products, (ones, side.decay**power), side.keep**power) for power in (1, 2)]
    return [*grams, *counts, decayed_again(side.decay)]


def _across_lanes(spec: Spec, decays: bool, carried: Sum, totals: Sum, through: Array) -> tuple[Sum, Sum]:
    """The sum of all the lanes, and that before each, from their `totals` (lanes, products) and what each keeps."""

    def joined(earlier: tuple[Sum, Array], later: tuple[Sum, Array]) -> tuple[Sum, Array]:
        return _tidied(onto(decays, earlier[0], later[1], later[0])), earlier[1] * later[1]

    def add_lane(before: Sum, lane: tuple[Sum, Array]) -> tuple[Sum, Sum]:
        return joined((before, 1), lane)[0], before

    if spec.platform == "cpu":
        return lax.scan(add_lane, carried, (totals, through))
    # An accelerator would start a kernel for each lane.
    lanes = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), carried, totals)
    sums, _ = lax.associative_scan(joined, (lanes, jnp.pad(through, (1, 0))[:, None]))
    return jax.tree.map(lambda a: a[-1], sums), jax.tree.map(lambda a: a[:-1], sums)


def running(spec: Spec, decays: bool, terms: Summands, carried: Sum | None) -> tuple[Sum, Sum]:
    """The running sums after the `carried` one, (products, rows), and the last of them."""

    def by_step(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, STEPS), -1, 0)

    def add_row(state: tuple[Sum, Array], row: tuple[Tree, Array]) -> tuple[Tree, Tree]:
        sums, reach = state
        factors, keep = row
        state = onto(decays, sums, keep, terms.products(*factors)), reach * keep
        return state, state

    lanes = len(terms.keep) // STEPS
    like = jax.eval_shape(terms.products, *terms.factors)
    empty = jax.tree.map(lambda a: jnp.zeros((a.shape[0], lanes), a.dtype), like)
    rows = jax.tree.map(by_step, (terms.factors, terms.keep))
    (totals, through), (sums, reach) = lax.scan(add_row, (empty, jnp.ones(lanes, terms.keep.dtype)), rows)
    carried = jax.tree.map(lambda a: a[:, 0], empty) if carried is None else carried
    last, before = _across_lanes(spec, decays, carried, jax.tree.map(jnp.transpose, totals), through)
    sums = materialise(onto(decays, jax.tree.map(jnp.transpose, before), reach[:, None], sums))
    return jax.tree.map(lambda a: materialise(jnp.moveaxis(a, 0, -1)).reshape(a.shape[1], -1), sums), last


def side_totals(spec: Spec, side: Side) -> tuple[list[Sum], list[Array]]:
    """The sums of all of a side's rows, and how much of any earlier ones they keep."""
    terms = summands_of(spec, side)
    totals = [running(spec, side.decay is not None, own, None)[1] for own in terms]
    return totals, [own.keep.prod() for own in terms]


def chained(earlier: list[Sum], totals: list[Sum], keep: list[Array]) -> list[Sum]:
    """The results of `side_totals`, after `earlier` rows."""
    return [_tidied(onto(True, *own)) for own in zip(earlier, keep, totals, strict=True)]


def window_sums(
    spec: Spec, head: Side, tail: Side | None, carried: tuple[list[Sum], list[Sum]], at: Array, gain: Array
) -> list[Sum]:
    """For each of `decay_powers`: the prefix of `head`, plus the suffix of `tail` from `at`, decayed by `gain`.

    `carried` has the sums of the rows before each side.
    """
    decays = head.decay is not None

    def along(side: Side, before: list[Sum]) -> list[Sum]:
        return [running(spec, decays, *own)[0] for own in zip(summands_of(spec, side), before, strict=True)]

    prefixes = along(head, carried[0])
    if tail is None:
        return prefixes
    places = at.astype(np.uint32)
    suffixes = jax.tree.map(lambda a: a.at[:, places].get(mode="promise_in_bounds"), along(tail, carried[1]))
    gains = [gain**power for power in decay_powers(head.blocks, decays)]
    return list(map(partial(onto, decays), suffixes, gains, prefixes))
