"""Passes over the rows, on the device: subtract each row's effects, and add up what is left in each cell."""

from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import chunks
from jaxols.runtime.context import Array, eagerly, host_options, platform

WIDTH = 4
"""Columns go through together in fours, which fill a vector and keep the tables of cells small."""


class Totals(NamedTuple):
    """Weighted sums of what a sweep left, each as (cells or fits, columns)."""

    in_cells: list[Array]  # for each factor
    magnitudes: Array  # Σ w|z| in each fit
    squares: Array  # Σ w(z · scale)²


class _Chunk(NamedTuple):
    values: Array  # (columns, rows)
    weights: Array  # 0 for padding
    fit: Array
    removed_from: list[Array]  # for each factor, the cell of each row
    added_to: list[Array]


def _at(table: Array, codes: Array) -> Array:
    return table if len(table) == 1 else table.at[codes].get(mode="promise_in_bounds")


def _added(table: Array, codes: Array, values: Array) -> Array:
    return table + values.sum(0) if len(table) == 1 else table.at[codes].add(values, mode="promise_in_bounds")


def _sweep_chunk(totals: Totals, chunk: _Chunk, effects: list[Array], scale: Array) -> tuple[Totals, Array]:
    left = reduce(jnp.subtract, map(_at, effects, chunk.removed_from), chunk.values.T)
    left = jnp.where(chunk.weights[:, None] > 0, left, 0)
    weighted, scale = chunk.weights[:, None] * left, _at(scale, chunk.fit)
    in_cells = [_added(table, codes, weighted) for table, codes in zip(totals.in_cells, chunk.added_to, strict=True)]
    magnitudes = _added(totals.magnitudes, chunk.fit, jnp.abs(weighted))
    return Totals(in_cells, magnitudes, _added(totals.squares, chunk.fit, weighted * scale * (left * scale))), left.T


@cache
def _kernel() -> Any:
    return jax.jit(_sweep_chunk, donate_argnums=0, compiler_options=host_options())


def _room(count: int) -> int:
    """A table's length, from few enough sizes that other data seldom compiles again."""
    if count <= 2**12:
        return 1 if count == 1 else 2**12
    return 1 << (count - 1).bit_length()


def _padded(table: np.ndarray) -> np.ndarray:
    found = np.zeros((_room(len(table)), WIDTH))
    found[: len(table), : table.shape[1]] = table
    return found


def sweep(
    values: np.ndarray,
    weights: np.ndarray | None,
    fit: np.ndarray,
    scale: np.ndarray,
    remove: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    add_to: Sequence[tuple[np.ndarray, int]] = (),
) -> Totals:
    """Take effects out of `values`, (columns, rows), in place.

    Args:
        scale: (fits, columns), to keep the squares in range.
        remove: for some factors, the cell of each row and the effects, (cells, columns).
        add_to: for some factors, the cell of each row and the number of cells.
    """
    (width, rows), length = values.shape, 2**14 if platform() == "cpu" else 2**20
    counts = Totals([count for _, count in add_to], len(scale), len(scale))
    with eagerly():
        tables = jax.device_put(([_padded(effects) for _, effects in remove], _padded(scale)))

    def staged(slot: object, source: np.ndarray, span: slice) -> np.ndarray:
        buffer = chunks.staging(("sweep", slot), (length,), np.int32)
        buffer[: span.stop - span.start], buffer[span.stop - span.start :] = source[span], 0
        return buffer

    def work(part: slice) -> Totals:
        block, shares = chunks.staging("sweep", (WIDTH, length), float), chunks.staging("shares", (length,), float)
        block[width:] = 0
        with eagerly():
            totals = jax.tree.map(lambda count: jnp.zeros((_room(count), WIDTH)), counts)
            for start in range(part.start, part.stop, length):
                span = slice(start, min(start + length, part.stop))
                size = span.stop - start
                block[:width, :size] = values[:, span]
                shares[:size], shares[size:] = 1 if weights is None else weights[span], 0
                removed_from = [staged(("from", j), codes, span) for j, (codes, _) in enumerate(remove)]
                added_to = [staged(("to", j), codes, span) for j, (codes, _) in enumerate(add_to)]
                chunk = _Chunk(block, shares, staged("fit", fit, span), removed_from, added_to)
                totals, left = jax.block_until_ready(_kernel()(totals, chunk, *tables))
                if remove:
                    values[:, span] = np.asarray(left)[:width, :size]
        return jax.tree.map(lambda total, count: np.asarray(total)[:count, :width], totals, counts)

    parts = chunks.spans(rows, length * max(1, -(-rows // (length * chunks.free_threads()))))
    with np.errstate(all="ignore"):  # a fit that overflows is found by its sums
        return reduce(partial(jax.tree.map, np.add), chunks.in_parallel(work, parts))
