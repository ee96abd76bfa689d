"""The programs that make one pass over a dense batch on a device. Each needs a fraction of the batch's memory."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.inference.sandwich import cluster_terms
from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.device_rows import DeviceRows, present_in
from jaxols.runtime import pieces
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.pieces import Span
from jaxols.solver import passes, small
from jaxols.solver.blocks import cross
from jaxols.solver.layout import Scores, Terms
from jaxols.solver.state import Rows, Scaling, Spec, Sums

# Into how many pieces each kind of pass cuts a large batch. The more copies it makes, the more pieces.
FIRST_SHARE = 12
SUM_SHARE = 20
RELATED_SHARE = 40
REVISIT_SHARE = 32

_Reader: TypeAlias = Callable[[Span, Tree], tuple[Rows, Tree]]
"""Gives one tile of rows for a span, and what it holds back for the next span."""


def _summed(
    data: DeviceRows,
    share: int,
    visit: Callable[[Batch, Array | None, Tree], Tree],
    state: Tree,
    combine: Callable[[Tree, Tree], Tree] = pieces.added,
) -> Tree:
    size = data.piece(share if data.index is None else REVISIT_SHARE)

    def of_fits(part: DeviceRows, _: None, state: Tree) -> Tree:
        return part.over_rows(lambda batch, present: visit(batch, present, state), size.rows, combine)

    return data.over_fits(of_fits, size.fits, None, state)


def total(terms: Terms, data: DeviceRows, state: Tree) -> Tree:
    def visit(batch: Batch, present: Array | None, state: Tree) -> Tree:
        return terms(dense.rows_of(data.spec, batch, present), state)

    return _summed(data, SUM_SHARE, visit, state)


def anchor(data: DeviceRows) -> tuple[Array, Array]:
    """Each fit's first valid row, and whether it has one."""

    def visit(batch: Batch, present: Array | None, _: None) -> tuple[Array, Array]:
        return dense.first_valid(data.spec, dense.rows_of(data.spec, batch, present))

    return _summed(data, SUM_SHARE, visit, None, lambda a, b: (jnp.where(a[1], a[0], b[0]), a[1] | b[1]))


def raw_sums(data: DeviceRows) -> Sums:
    """The raw columns, unshifted and unmasked: only so does XLA read them without making a copy.

    A fit with a missing value or a large offset fails the check and starts again.
    """
    spec = data.spec
    if spec.columns <= small.NARROW:
        return passes.gram_pass(spec, False, dense.rows_of(data.spec, data.read(), check=False), Scaling())
    X, _, weights = data.batch
    if weights is None and X.dtype == spec.dtype and data.batch.items[0] == data.fits:
        return _wide_sums(spec, data.read(), None)  # a matrix product can read X where it lies
    return _summed(data, FIRST_SHARE, lambda batch, present, _: _wide_sums(spec, batch, present), None)


def _wide_sums(spec: Spec, batch: Batch, present: Array | None) -> Sums:
    """The Gram matrix from blocks, so that X is never copied to sit beside y."""
    (fits,) = jnp.broadcast_shapes(*((items,) for items in batch.items))
    X, y, weights = jax.tree.map(lambda a: jnp.broadcast_to(a.astype(spec.dtype), (fits, *a.shape[1:])), batch)
    edges = [jnp.ones_like(y), y] if spec.intercept else [y]
    corner = passes.gram_pass(spec, False, Rows(dense.block_of(*edges), weights, present), Scaling())
    left = X if weights is None else weights[..., None] * X
    if present is not None:
        left = jnp.where(present[..., None], left, 0)
    sides = [(left * edge[..., None]).sum(1).T for edge in edges]
    corners = small.unpack(corner.gram)
    inner = cross(left, X)

    def line(edge_entries: Array, middle: Array) -> Array:
        return jnp.concatenate([edge_entries[:, :-1], middle, edge_entries[:, -1:]], 1)

    edge_lines = line(corners, jnp.stack(sides))
    gram = jnp.concatenate([edge_lines[:-1], line(jnp.stack(sides, 1), inner), edge_lines[-1:]])
    return corner._replace(gram=gram)


def total_in_order(terms: Terms, reach: int, data: DeviceRows, state: Tree) -> Tree:
    size = data.piece(RELATED_SHARE, reach)

    def of_fits(part: DeviceRows, _: None, state: Tree) -> Tree:
        if size.rows >= part.length:
            return dense.in_order(terms, reach, dense.rows_of(data.spec, part.read()), state)

        def read(rows: Span, _: None) -> tuple[Rows, None]:
            return dense.rows_of(data.spec, part.read(rows), present_in(rows)), None

        return _in_order_in_pieces(terms, reach, state, read, None, part.length, size.rows)

    return data.over_fits(of_fits, size.fits, None, state)


def _in_order_in_pieces(terms: Terms, reach: int, state: Tree, read: _Reader, held: Tree, rows: int, most: int) -> Tree:
    """`Layout.total_in_order` of one long fit. `held` is what `read` starts with.

    Each piece goes after the last `reach` valid rows before it, and what those rows give alone is taken off again.
    """

    def total(tile: Rows) -> Tree:
        return dense.in_order(terms, reach, tile, state) if reach else terms(tile, state)

    def step(span: Span, carried: tuple[Tree, Rows, Tree]) -> tuple[Tree, Rows, Tree]:
        sums, before, held = carried
        tile, held = read(span, held)
        if not reach:
            return pieces.added(sums, total(tile)), before, held
        tile = jax.tree.map(lambda a, b: jnp.concatenate([a, b], 1), before, tile)
        own = jax.tree.map(operator.sub, total(tile), total(before))
        return pieces.added(sums, own), dense.last_valid(tile, reach), held

    sample = pieces.zeros_from(lambda span: read(span, held)[0], rows, most)
    before = jax.tree.map(lambda a: jnp.zeros((1, max(reach, 1), *a.shape[2:]), a.dtype), sample)
    zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(total, before))
    return pieces.loop(step, (zeros, before, held), rows, most)[0]


def coded_cluster_gram(scores: Scores, clusters: int, lags: int, data: DeviceRows, state: Tree) -> Tree:
    """`Layout.cluster_gram` of fits that a piece can hold. The state is that of `dense.by_cluster`."""

    def of_fits(part: DeviceRows, _: None, state: Tree) -> Tree:
        return dense.by_cluster(scores, clusters, lags, dense.rows_of(data.spec, part.read()), state)

    return data.over_fits(of_fits, data.piece(RELATED_SHARE, lags).fits, None, state)


def cluster_gram(scores: Scores, lags: int, data: DeviceRows, state: Tree, labels: Sequence[Array]) -> Tree:
    """`Layout.cluster_gram`, which sorts the labels of a few fits at a time. Any own lags follow the scores' state."""
    size = data.piece(RELATED_SHARE, lags)

    def of_fits(part: DeviceRows, labels: Sequence[Array], state: Tree) -> Tree:
        if size.rows < part.length:
            return _clusters_of_long_fit(scores, lags, part, state, labels, size.rows)
        codes, clusters = dense.cluster_codes(labels)
        rows = dense.rows_of(data.spec, part.read())
        return dense.by_cluster(scores, clusters, lags, rows, (state[0], codes, *state[1:]))

    return data.over_fits(of_fits, size.fits, labels, state)


def _clusters_of_long_fit(
    scores: Scores, lags: int, data: DeviceRows, state: Tree, labels: Sequence[Array], most: int
) -> Tree:
    """The rows are read in the order of their labels, so only one cluster is open between two pieces."""
    state, *own_lags = state
    numbers = jnp.arange(data.length, dtype=jnp.int32)
    # With the numbers as a key too, a GPU sorts in place. Its radix sort is quicker, but needs two more copies.
    has_room = 10 * data.length * (labels[0].dtype.itemsize + numbers.dtype.itemsize) < data.bytes
    keys = len(labels) if has_room else len(labels) + 1
    *ordered, order = lax.sort((*(label[0] for label in labels), numbers), is_stable=False, num_keys=keys)
    changes = jnp.stack([label[1:] != label[:-1] for label in ordered]).any(0)
    ends_cluster = jnp.append(changes, True)

    def counted(rows: Span) -> Array:
        tile = dense.rows_of(data.spec, data.read_at(rows.of(order, 0)), present_in(rows))
        return dense.counted_scores(scores, tile, state)[0]

    def read(rows: Span, open_sum: Array) -> tuple[Rows, Array]:
        ends = rows.of(ends_cluster, 0) if rows.is_new is None else rows.of(ends_cluster, 0) & rows.is_new
        closed = jnp.cumsum(ends, dtype=jnp.int32)
        sums = jax.ops.segment_sum(counted(rows), closed - ends, rows.length + 1, indices_are_sorted=True)
        sums = sums.at[0].add(open_sum)
        is_closed = jnp.arange(rows.length + 1) < closed[-1]
        return dense.cluster_rows(jnp.where(is_closed[:, None], sums, 0)[None]), sums[closed[-1]]

    one_row = jax.eval_shape(lambda: counted(Span(jnp.int32(0), 1))[0])
    nothing = jnp.zeros(one_row.shape, one_row.dtype)
    return _in_order_in_pieces(cached_partial(cluster_terms, lags), lags, own_lags, read, nothing, data.length, most)
