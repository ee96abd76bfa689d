"""Dense batches, where a tile can hold all the rows of its fit. The host and device layouts build on this."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.inference.sandwich import cluster_terms
from jaxols.runtime.context import Array, OptionalArray, Tree, cached_partial, is_partitioned, is_traced, numpy_for
from jaxols.solver import passes, small
from jaxols.solver.blocks import Block, Matrix, block_of
from jaxols.solver.layout import Terms
from jaxols.solver.state import Rows, Spec


class Batch(NamedTuple):
    """A leading axis of length 1 is shared by all fits.

    On a device the arrays may still have no batch axis or several, as reshaping one outside a program copies it.
    """

    X: Array  # (fits, rows, regressors), without an intercept
    y: Array  # (fits, rows)
    weights: OptionalArray

    @property
    def items(self) -> tuple[int, ...]:
        """How many designs, responses and sets of weights there are."""
        per_row = (self.y,) if self.weights is None else (self.y, self.weights)
        return math.prod(self.X.shape[:-2]), *(math.prod(array.shape[:-1]) for array in per_row)

    def flat(self) -> "Batch":
        """With one batch axis."""
        X, y, weights = self
        designs, responses, *others = self.items
        return Batch(
            X.reshape(designs, *X.shape[-2:]),
            y.reshape(responses, y.shape[-1]),
            None if weights is None else weights.reshape(*others, weights.shape[-1]),
        )


def rows_of(spec: Spec, batch: Batch, present: Array | None = None, check: bool = True) -> Rows:
    """The batch as rows in the working type. Unless `check` is off, incomplete rows are not valid."""
    X, y, weights = jax.tree.map(lambda array: array.astype(spec.dtype), batch)
    y = jnp.broadcast_to(y, jnp.broadcast_shapes(*(array.shape[:2] for array in jax.tree.leaves(batch))))
    valid = present
    if check:
        values = block_of(X, y) if spec.columns <= small.NARROW else Matrix(X)
        valid = (values.apply(lambda z: z - z).across() + (y - y)) == 0  # NaN if any is not finite
        valid &= True if weights is None else jnp.isfinite(weights) & (weights != 0)
        valid &= True if present is None else present
    return Rows(block_of(jnp.ones_like(y), X, y) if spec.intercept else block_of(X, y), weights, valid)


def first_valid(spec: Spec, rows: Rows) -> tuple[Array, Array]:
    """Each tile's anchor, (k, tiles), and whether it has a valid row."""
    tiles, length = rows.values.column(-1).shape
    if rows.valid is None:
        first = rows.values.apply(lambda z: z[:, :1])
        found = jnp.ones(tiles, bool)
    else:
        index = jnp.where(rows.valid, jnp.arange(length, dtype=jnp.int32), length).min(1)
        first = _at_rows(rows.values, jnp.minimum(index, length - 1)[:, None])
        found = index < length
        if is_partitioned(rows):  # a sum, because picking a row would gather them all
            only = passes.masked(rows.values, jnp.arange(length) == index[:, None])
            first = only.apply(lambda z: z.sum(1, keepdims=True))
    values = first.stacked()[0]
    return small.with_first(0 * found, jnp.where(found & spec.intercept, values, 0)), found


def _at_rows(tree: Tree, index: Array) -> Tree:
    def take(array: Array) -> Array:
        at = index.reshape(index.shape + (1,) * (array.ndim - 2))
        return jnp.take_along_axis(array, at, 1, mode="promise_in_bounds")

    return jax.tree.map(take, tree)


def in_order(terms: Terms, reach: int, rows: Rows, state: Tree) -> Tree:
    """`terms` for `Layout.total_in_order`."""
    tiles, length = rows.valid.shape
    rows = jax.tree.map(lambda array: jnp.broadcast_to(array, (tiles, *array.shape[1:])), rows)

    def close_gaps(rows: Rows) -> Rows:
        place = jnp.cumsum(rows.valid, 1, dtype=jnp.int32)
        source = jnp.zeros((tiles, length), jnp.int32)
        target = (jnp.arange(tiles)[:, None], jnp.where(rows.valid, place - 1, length))
        source = source.at[target].set(jnp.arange(length, dtype=jnp.int32), mode="drop")
        return _at_rows(rows, source)._replace(valid=jnp.arange(length) < place[:, -1:])

    rows = lax.cond((rows.valid[:, 1:] & ~rows.valid[:, :-1]).any(), close_gaps, lambda rows: rows, rows)
    return terms(jax.tree.map(lambda a: jnp.pad(a, ((0, 0), (reach, reach), (0, 0))[: a.ndim]), rows), state)


def last_valid(rows: Rows, count: int) -> Rows:
    """The last `count` valid rows of one tile. If it has fewer, invalid ones come first."""
    place = jnp.cumsum(rows.valid[0], dtype=jnp.int32)
    wanted = place[-1] + jnp.arange(1 - count, 1, dtype=jnp.int32)
    return _at_rows(rows, jnp.searchsorted(place, wanted)[None])._replace(valid=wanted[None] > 0)


def counted_scores(scores: Callable[[Rows, Tree], Block], rows: Rows, state: Tree) -> Array:
    """(tiles, rows, p + 1): each row's scores, and then 1 if it is valid."""
    block = scores(rows, state).as_matrix().matrix
    return jnp.concatenate([block, rows.valid.astype(block.dtype)[..., None]], -1)


def cluster_rows(sums: Array) -> Rows:
    """A row for each cluster, from its sum of `counted_scores`."""
    return Rows(Matrix(sums[..., :-1]), None, sums[..., -1] > 0)


def by_cluster(scores: Callable[[Rows, Tree], Block], clusters: int, lags: int, rows: Rows, state: Tree) -> Tree:
    """Terms for `Layout.cluster_gram`. The state is that of `scores`, codes (rows, tiles) and any own lags."""
    state, codes, *own_lags = state
    counted = counted_scores(scores, rows, state)
    codes = jnp.broadcast_to(codes.T, counted.shape[:2])
    summed = cluster_rows(jax.vmap(lambda values, codes: jax.ops.segment_sum(values, codes, clusters))(counted, codes))
    terms = cached_partial(cluster_terms, lags)
    return in_order(terms, lags, summed, own_lags) if lags else terms(summed, None)


def cluster_codes(labels: Sequence[Array]) -> tuple[Array, int]:
    """Number each fit's clusters from 0, as (rows, fits), given labels (fits, rows). Also a bound on them."""
    xp = numpy_for(labels)
    labels = xp.broadcast_arrays(*labels)
    order = xp.lexsort(labels, axis=-1)
    ordered = [xp.take_along_axis(label, order, -1) for label in labels]
    changes = sum((label[:, 1:] != label[:, :-1] for label in ordered), 0) > 0
    codes = xp.pad(xp.cumsum(changes, -1, dtype=np.int32), ((0, 0), (1, 0)))
    codes = xp.take_along_axis(codes, xp.argsort(order, axis=-1), -1).T
    return codes, len(codes) if is_traced(codes) else 1 << int(codes.max(initial=0)).bit_length()
