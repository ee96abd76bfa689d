"""Passes over the rows, on the device: subtract each row's effects, and add up what is left in each cell."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.estimators.absorbing.cells import Cells
from jaxols.runtime import buffers, chunks, threads
from jaxols.runtime.context import Array, eager_x64, host_options, platform
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.unrolling import materialise
from jaxols.solver.blocks import sum_rows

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
    codes: list[Array]  # for each factor, the cell of each row


def _at(table: Array, codes: Array, column: int) -> Array:
    return table[0, column] if len(table) == 1 else table.at[codes, column].get(mode="promise_in_bounds")


def _added(table: Array, codes: Array, columns: list[Array]) -> Array:
    if len(table) == 1:
        return table.at[0, : len(columns)].add(jnp.stack(sum_rows(columns)))
    rows = jnp.stack(columns + columns[:1] * (WIDTH - len(columns)), 1)  # a row is then one vector
    return table.at[codes].add(rows, mode="promise_in_bounds")


def _sweep_chunk(
    totals: Totals, chunk: _Chunk, shift: Array, scale: Array, effects: list[Array]
) -> tuple[Totals, list[Array]]:
    left = []
    weighted = []
    squares = []
    for j, values in enumerate(chunk.values):
        removed = [_at(table, codes, j) for table, codes in zip(effects, chunk.codes, strict=False)]
        left.append(jnp.where(chunk.weights > 0, reduce(jnp.subtract, removed, values - _at(shift, chunk.fit, j)), 0))
    left = materialise(left)
    for j, values in enumerate(left):
        weighted.append(chunk.weights * values)
        squares.append(chunk.weights * (values * _at(scale, chunk.fit, j)) ** 2)
    in_cells = [_added(table, codes, weighted) for table, codes in zip(totals.in_cells, chunk.codes, strict=False)]
    magnitudes = _added(totals.magnitudes, chunk.fit, list(map(jnp.abs, weighted)))
    return Totals(in_cells, magnitudes, _added(totals.squares, chunk.fit, squares)), left if effects else []


@cache
def _kernel() -> Callable[..., tuple[Totals, list[Array]]]:
    return jax.jit(_sweep_chunk, donate_argnums=0, compiler_options=host_options())


def _room(count: int) -> int:
    """A table's length, from few enough sizes that other data seldom compiles again."""
    if count <= 2**12:
        return 1 if count == 1 else 2**12
    return 1 << (count - 1).bit_length()


def _padded(table: np.ndarray) -> np.ndarray:
    (found,) = buffers.allocate([((_room(len(table)), table.shape[1]), table.dtype)], zeroed=False)
    found[: len(table)] = table
    return found


class Sweeper(NamedTuple):
    """Each row's weight, fit and cells. Arrays of fits or cells have the columns last."""

    weights: np.ndarray | None
    fit: np.ndarray
    factors: Sequence[Cells]

    def add_up(self, values: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> Totals:
        """Of `values`, (columns, rows), less each fit's `shift`. The `scale` keeps their squares in range."""
        return self._sweep(values, shift, scale, [])

    def take_out(self, values: np.ndarray, shift: np.ndarray, scale: np.ndarray, effects: list[np.ndarray]) -> Totals:
        """Subtract the `shift` and `effects` in place. The totals are those of the fits alone."""
        return self._sweep(values, shift, scale, effects)

    def _sweep(self, values: np.ndarray, shift: np.ndarray, scale: np.ndarray, effects: list[np.ndarray]) -> Totals:
        width, rows = values.shape
        length = 2**10 if rows <= 2**13 else 2**15 if platform() == "cpu" else 2**20
        counts = Totals([] if effects else [len(cells.fit) for cells in self.factors], len(scale), len(scale))
        with eager_x64():
            tables = jax.device_put(jax.tree.map(_padded, (shift, scale, effects)))

        def work(part: slice) -> Totals:
            block = buffers.staging("swept values", (width + 1, length), float)
            codes = buffers.staging("swept codes", (len(self.factors) + 1, length), np.int32)
            chunk = _Chunk(block[:-1], block[-1], codes[-1], list(codes[:-1]))
            block[-1] = 1
            codes[-1] = 0
            with eager_x64():
                totals = jax.tree.map(lambda count: jnp.zeros((_room(count), WIDTH)), counts)
                for start in range(part.start, part.stop, length):
                    span = slice(start, min(start + length, part.stop))
                    self._stage(chunk, values, span, has_one_fit=len(scale) == 1)
                    totals, left = jax.block_until_ready(_kernel()(totals, chunk, *tables))
                    for target, column in zip(values, left, strict=False):
                        target[span] = np.asarray(column)[: span.stop - start]
            return jax.tree.map(lambda total, count: np.asarray(total)[:count, :width], totals, counts)

        parts = chunks.spans(rows, length * max(1, ceil_div(rows, length * threads.free_threads())))
        with np.errstate(all="ignore"):  # a fit that overflows is found by its sums
            return reduce(partial(jax.tree.map, np.add), threads.in_parallel(work, parts))

    def _stage(self, chunk: _Chunk, values: np.ndarray, span: slice, has_one_fit: bool) -> None:
        size = span.stop - span.start
        chunk.values[:, :size] = values[:, span]
        chunk.weights[size:] = 0
        if self.weights is not None:
            chunk.weights[:size] = self.weights[span]
        if not has_one_fit:
            chunk.fit[:size] = self.fit[span]
        for target, cells in zip(chunk.codes, self.factors, strict=True):
            target[:size] = cells.codes[span]
            target[size:] = 0
