"""Ragged groups in host memory, in any row order. Work and memory follow the rows.

Rows are ordered by group and cut into tiles of one length. Each chunk of tiles is gathered from the
columns when a pass needs it, so no sorted copy of the table exists.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.inference.sandwich import cluster_terms
from jaxols.layouts.host import HostLayout
from jaxols.layouts.runs import (
    Runs,
    Tiles,
    Tiling,
    blocks_of,
    boundaries,
    renumbering,
    runs_of,
    tile_length,
)
from jaxols.layouts.sources import ArraySource, Labels, Source, anchor_at
from jaxols.runtime import buffers, chunks, threads, trees
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.counting import ceil_div
from jaxols.solver import passes, small
from jaxols.solver.blocks import Block, Columns, Matrix
from jaxols.solver.layout import Result, Scores, Terms
from jaxols.solver.state import Absorbed, FirstPass, Rows, Scaling, Spec

_MANY_COLUMNS = 7


class _Chunk(NamedTuple):
    values: Array  # (columns, tiles, rows)
    first: Array | None  # (tiles,): a tile's valid rows are from `first` to below `stop`
    stop: Array


def _rows_of(spec: Spec, weighted: bool, chunk: _Chunk) -> Rows:
    values = chunk.values.astype(spec.dtype)
    weights, values = (values[-1], values[:-1]) if weighted else (None, values)
    ones = jnp.ones((int(spec.intercept), *values.shape[1:]), values.dtype)
    block: Block = Columns((*ones, *values))
    if spec.columns > small.NARROW:
        block = Matrix(jnp.moveaxis(jnp.concatenate([ones, values]), 0, -1))
    index = jnp.arange(values.shape[2], dtype=jnp.int32)
    valid = index < chunk.stop[:, None]
    return Rows(block, weights, valid if chunk.first is None else valid & (index >= chunk.first[:, None]))


def _add_up(values: Array, owner: Array) -> Array:
    """Sums over the last axis, by sorted `owner`. There are at most as many owners as values."""
    sums = jax.ops.segment_sum(jnp.moveaxis(values, -1, 0), owner, len(owner), indices_are_sorted=True)
    return jnp.moveaxis(sums, 0, -1)


def _total_kernel(spec: Spec, weighted: bool, terms: Terms, chunk: _Chunk, state: Tree, owner: Array) -> Tree:
    sums = terms(_rows_of(spec, weighted, chunk), state)
    return jax.tree.map(lambda a: _add_up(jnp.broadcast_to(a, (*a.shape[:-1], len(owner))), owner), sums)


def _map_kernel(spec: Spec, weighted: bool, terms: Terms, chunk: _Chunk, state: Tree) -> Tree:
    return terms(_rows_of(spec, weighted, chunk), state)


def _cell_kernel(spec: Spec, weighted: bool, scores: Terms, chunk: _Chunk, state: Tree, cell: Array) -> Array:
    block = scores(_rows_of(spec, weighted, chunk), state).as_matrix().matrix
    return _add_up(block.reshape(cell.size, -1).T, cell.reshape(-1))


def gram_of_cells(
    spec: Spec, fits: int, fit: np.ndarray, sums: np.ndarray, lags: int, own_lags: Sequence[Array]
) -> list[np.ndarray]:
    """`Layout.cluster_gram`, from the fits and sums (p, cells) of cells in the order of their labels."""
    cell_spec = spec._replace(intercept=False, rounding=(0.0,) * len(sums))
    cells = (cell_spec, ArraySource(sums), Labels(fit, fits))
    terms = cached_partial(cluster_terms, lags)
    if lags:
        return Grouped.in_order(*cells).total_in_order(terms, own_lags, lags)
    return Grouped.of(*cells).total(terms, None)


def sorter(spec: Spec, source: Source, groups: Labels) -> Callable[[], list[Runs]]:
    return partial(blocks_of, *groups, spec.columns - spec.intercept + source.weighted)


def _as_slice(index: np.ndarray) -> slice | np.ndarray:
    """Increasing indices as a slice where they have no gaps, which is faster to add to."""
    return slice(index[0], index[-1] + 1) if len(index) and index[-1] - index[0] == len(index) - 1 else index


class Grouped(HostLayout):
    name = "groups"

    def __init__(
        self,
        spec: Spec,
        source: Source,
        fits: int,
        rows: int,
        blocks: Callable[[], list[Runs]],
        numbers: np.ndarray | None = None,
    ) -> None:
        """`blocks` sorts the source's `rows` into runs. `numbers` are the source's for the fits, if they differ."""
        self.spec = spec
        self.source = source
        self.fits = fits
        self.rows = rows
        self.weighted = source.weighted
        self.absorbed: Absorbed | None = None
        self._sort = blocks
        self._numbers = numbers
        self._width = spec.columns - spec.intercept + source.weighted

    @staticmethod
    def of(spec: Spec, source: Source, groups: Labels, numbers: np.ndarray | None = None) -> "Grouped":
        """A fit for each group. Rows must be complete, or have the code −1."""
        return Grouped(spec, source, groups.count, len(groups.codes), sorter(spec, source, groups), numbers)

    @staticmethod
    def in_order(spec: Spec, source: Source, groups: Labels, order: np.ndarray | None = None) -> "Grouped":
        """As `of`, for `total_in_order` too. Each group's rows are as in `order`, or else as given."""
        runs = runs_of(groups.codes if order is None else groups.codes[order], groups.count)
        if order is not None:
            runs = runs._replace(order=order if runs.order is None else order[runs.order])
        return Grouped(spec, source, groups.count, len(groups.codes), lambda: [runs])

    @cached_property
    def blocks(self) -> list[Runs]:
        """Rows are sorted only when a pass needs it."""
        return self._sort()

    def select(self, index: np.ndarray) -> "Grouped":
        renumbered = renumbering(index, self.fits)
        blocks = [runs.only(renumbered) for runs in self.blocks]
        return type(self)(self.spec, self.source, len(index), self.rows, lambda: blocks, self._numbered(index))

    def _numbered(self, fits: np.ndarray) -> np.ndarray:
        return fits if self._numbers is None else self._numbers[fits]

    def anchor(self) -> np.ndarray:
        rows = np.full(self.fits, -1)
        for runs in reversed(self.blocks):
            rows[runs.fit] = runs.rows(runs.start)
        return anchor_at(self.spec, self.source, rows, self._numbers)

    def first_pass(self) -> FirstPass:
        scaling = Scaling(self.anchor())
        return FirstPass(
            scaling, self.total(cached_partial(passes.gram_pass, self.spec, True), scaling), absorbed=self.absorbed
        )

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._total(terms, state, None)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        assert len(self.blocks) == 1, "see Grouped.in_order"
        return self._total(terms, state, reach)

    def _total(self, terms: Terms, state: Tree, reach: int | None) -> Tree:
        kernel = cached_partial(_total_kernel, self.spec, self.source.weighted, terms)

        def work(tiles: Tiles, _: np.ndarray, chunk: _Chunk) -> tuple[slice | np.ndarray, Tree]:
            start, size = boundaries(tiles.fit)
            owner = np.full(len(chunk.stop), len(chunk.stop), np.int32)
            owner[: len(tiles.fit)] = np.repeat(np.arange(len(start), dtype=np.int32), size)
            sums = chunks.run(kernel, chunk, trees.take_fits(state, tiles.fit, len(owner)), owner)
            return _as_slice(tiles.fit[start]), sums

        return trees.collect(self._visit(work, self.blocks, reach), self.fits, add=True)

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        """The results of `terms` for each row of the source. NaN for a row that no fit has."""
        kernel = cached_partial(_map_kernel, self.spec, self.source.weighted, terms)

        def work(tiles: Tiles, at: np.ndarray, chunk: _Chunk) -> tuple[np.ndarray, Tree]:
            valid = np.arange(at.shape[1]) < tiles.remaining[:, None]
            results = chunks.run(kernel, chunk, trees.take_fits(state, tiles.fit, len(chunk.stop)))
            return at[valid], jax.tree.map(lambda a: a[: len(at)][valid], results)

        return trees.collect(self._visit(work, self.blocks), self.rows, fill=np.nan)

    def cluster_sums(self, scores: Terms, state: Tree, labels: Sequence[Labels]) -> tuple[np.ndarray, ...]:
        """The cells, which are the rows of one fit with the same labels: their fits, first rows and sums."""
        keys = np.full(len(labels[0].codes), -1)
        count = 1
        for runs in self.blocks:
            keys[runs.all_rows()] = np.repeat(runs.fit, runs.size)
        fit_of_row = keys.copy()
        absent = keys < 0
        for label in labels:
            if self.fits * count * label.count >= 2**62:
                keys = np.unique(keys, return_inverse=True)[1]
                count = ceil_div(len(keys), self.fits)
            keys *= label.count
            keys += label.codes
            count *= label.count
        keys[absent] = -1
        cells = runs_of(keys, self.fits * count)
        first = cells.rows(cells.start)
        fit = fit_of_row[first]
        cell_at = np.repeat(np.arange(len(first), dtype=np.int32), cells.size)
        start, size = boundaries(fit)
        stop = cells.start[start + size - 1] + cells.size[start + size - 1]
        runs = Runs(cells.order, fit[start], cells.start[start], stop - cells.start[start])
        kernel = cached_partial(_cell_kernel, self.spec, self.source.weighted, scores)

        def work(tiles: Tiles, at: np.ndarray, chunk: _Chunk) -> tuple[slice, np.ndarray]:
            last = tiles.start + np.minimum(tiles.remaining, at.shape[1]) - 1
            span = slice(cell_at[tiles.start[0]], cell_at[last[-1]] + 1) if len(at) else slice(0, 0)
            cell = np.full(chunk.values.shape[1:], chunk.values[0].size, np.int32)
            cell[: len(at)] = cell_at[np.minimum(tiles.start[:, None] + np.arange(at.shape[1]), last[:, None])]
            cell[: len(at)] -= span.start
            return span, chunks.run(kernel, chunk, trees.take_fits(state, tiles.fit, len(cell)), cell)

        return fit, first, trees.collect(self._visit(work, [runs]), len(fit), add=True)

    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[Labels], lags: int = 0, own_lags: Sequence[Array] = ()
    ) -> list[Array]:
        fit, _, sums = self.cluster_sums(scores, state, labels)
        return gram_of_cells(self.spec, self.fits, fit, sums, lags, own_lags)

    def _visit(
        self, work: Callable[[Tiles, np.ndarray, _Chunk], Result], blocks: list[Runs], reach: int | None = None
    ) -> Iterator[Result]:
        """`work` on each chunk: its tiles, their rows, and their values."""
        lead = reach or 0
        size = self.spec.columns
        length = tile_length(blocks, 2 * size + lead, lead)
        tilings = [Tiling(runs, length, lead) for runs in blocks]
        # A CPU gathers fastest if a chunk takes much of its block. An odd count spreads columns over the cache.
        tile_bytes = 8 * (length + lead + 2 * size) * self._width
        is_large = self.spec.platform == "cpu" and size >= _MANY_COLUMNS
        count = chunks.chunk_length(max(t.count for t in tilings), tile_bytes // 4 if is_large else tile_bytes)
        count += is_large
        steps = np.arange(-lead, length)

        def stage(job: tuple[Tiling, slice]) -> Result:
            tiling, span = job
            tiles = tiling.tiles(span)
            at = tiling.runs.rows(tiles.start[:, None] + steps)
            values = buffers.staging("grouped", (self._width, count, len(steps)), float)
            if len(at):
                self.source.fill(at, self._numbered(tiles.fit), values[:, : len(at)])
            first = None if reach is None else trees.padded(np.maximum(lead - tiles.before, 0).astype(np.int32), count)
            stop = trees.padded(np.minimum(lead + tiles.remaining, len(steps)).astype(np.int32), count)
            return work(tiles, at, _Chunk(values, first, stop))

        jobs = [(t, span) for t in tilings if t.count for span in chunks.spans(t.count, count)]
        return threads.in_parallel(stage, jobs or [(tilings[0], slice(0, 0))])
