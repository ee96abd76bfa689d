"""Ragged groups as runs of an ordering of the rows, and runs as tiles of one length."""

from typing import Any, NamedTuple

import numpy as np

from jaxols.runtime import chunks, threads
from jaxols.runtime.counting import ceil_div

_LENGTHS = (2, 4, 8, 16, 32, 64, 128, 256)
_FEW_ROWS = 2**14  # below this, fewer compilations matter more than padding
_BLOCK_ROWS = 2**18  # a column of this many rows stays in the cache while it is gathered
_BLOCK_VALUES = 2**21  # about the largest chunk
_RUN_ROWS = 32


class Runs(NamedTuple):
    """At most one run for each fit, in the order of the fits. Only an `Overlapping` layout's runs share rows."""

    order: np.ndarray | None  # the row at each position; None when positions are rows
    fit: np.ndarray
    start: np.ndarray
    size: np.ndarray

    def rows(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.order is None else self.order.take(positions, mode="clip").astype(np.intp)

    def all_rows(self) -> np.ndarray:
        """The rows of each run, one run after another."""
        shift = np.repeat(self.start - (np.cumsum(self.size) - self.size), self.size)
        return self.rows(shift + np.arange(len(shift)))

    def only(self, renumbered: np.ndarray) -> "Runs":
        """The runs of the fits that have a new number, 0 or more."""
        fit = renumbered[self.fit]
        kept = np.flatnonzero(fit >= 0)
        return Runs(self.order, fit[kept], self.start[kept], self.size[kept])


def index_type(count: int) -> type[np.signedinteger]:
    return np.int32 if count < 2**31 else np.int64


def renumbering(index: np.ndarray, fits: int) -> np.ndarray:
    """Each fit's place in `index`, or −1. One more entry lets the code −1 stay −1."""
    renumbered = np.full(fits + 1, -1, index_type(fits))
    renumbered[index] = np.arange(len(index))
    return renumbered


def boundaries(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and size of each stretch of equal values."""
    changes = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:-1])
    edges = np.flatnonzero(changes)
    return edges[:-1], np.diff(edges)


def is_sorted(codes: np.ndarray) -> bool:
    head = codes[:1024]
    return bool((head[1:] >= head[:-1]).all() and (codes[1:] >= codes[:-1]).all())


def stable_sort(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of `codes`, which are from 0 to below `count`, and the codes in that order."""
    row_bits = max(len(codes) - 1, 0).bit_length()
    bits = row_bits + count.bit_length()
    if bits > 64:
        order = np.argsort(codes, kind="stable")
        return order, codes[order]
    # Sorting values is many times faster than sorting indices, so each code carries its row.
    packed: Any = codes.astype(np.uint32 if bits <= 32 else np.uint64)
    packed <<= row_bits
    packed |= np.arange(len(codes), dtype=packed.dtype)
    packed.sort()
    order = np.empty(len(codes), index_type(len(codes)))
    np.bitwise_and(packed, (1 << row_bits) - 1, out=order, casting="unsafe")
    packed >>= row_bits
    return order, packed


def ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Increasing values that include all of `values`, and the place of each among them."""
    if len(values) and values.dtype.kind in "iu" and int(values.max()) - int(values.min()) <= len(values):
        low = int(values.min())
        return np.arange(low, int(values.max()) + 1), values.astype(np.int64) - low
    if is_sorted(values):
        start, size = boundaries(values)
        return values[start], np.repeat(np.arange(len(start)), size)
    head = np.unique(values[: 2**16])  # a panel repeats its dates, and sorting those alone is far quicker
    distinct = np.unique(values) if len(head) < 2**15 else None
    return np.unique(values, return_inverse=True) if distinct is None else (distinct, np.searchsorted(distinct, values))


def runs_of(codes: np.ndarray, count: int, offset: int = 0) -> Runs:
    """A run for each code that occurs, with its rows in their given order. Rows with code −1 are left out."""
    order = None
    if len(codes) and codes.min() < 0:
        order = np.flatnonzero(codes >= 0).astype(index_type(len(codes)))
        codes = codes[order]
    if not is_sorted(codes):
        ranking, codes = stable_sort(codes, count)
        order = ranking if order is None else order[ranking]
    start, size = boundaries(codes)
    fit = codes[start].astype(np.intp)
    if order is None:
        return Runs(None, fit, start + offset, size)
    return Runs(np.add(order, offset, dtype=index_type(offset + 2**30)) if offset else order, fit, start, size)


def blocks_of(codes: np.ndarray, count: int, width: int) -> list[Runs]:
    """As `runs_of`, for each block of consecutive rows. Blocks are as small as leaves the runs long."""
    rows = min(_BLOCK_ROWS, _BLOCK_VALUES // width)
    blocks = max(1, len(codes) // max(rows, max(_RUN_ROWS, 4 * width) * count))
    if len(codes) >= 2 * rows:
        blocks = max(blocks, threads.free_threads(), len(codes) >> 23)
    spans = chunks.spans(len(codes), max(1, ceil_div(len(codes), blocks)))
    return list(threads.in_parallel(lambda span: runs_of(codes[span], count, span.start), spans))


def tile_length(blocks: list[Runs], overhead: int, extra: int = 0) -> int:
    """The length that costs least, if a tile costs `overhead` rows beyond its own and runs gain `extra`."""
    sizes = np.concatenate([runs.size[:: 1 + len(runs.size) // 1024] for runs in blocks[:: 1 + len(blocks) // 8]])
    rows = sum(int(runs.size.sum()) for runs in blocks)
    lengths = [n for n in (*_LENGTHS, 1 << (2 * extra).bit_length()) if n >= min(extra, 2 * sizes.max(initial=0))]
    if rows < _FEW_ROWS:
        return max(16, min(lengths))
    runs = sum(len(runs.size) for runs in blocks)
    return min(lengths, key=lambda n: (rows + runs * (extra + (-(sizes + extra) % n).mean())) * (1 + overhead / n))


class Tiles(NamedTuple):
    fit: np.ndarray
    start: np.ndarray  # the position of a tile's first row
    before: np.ndarray  # how many rows of its run precede it
    remaining: np.ndarray  # how many rows of its run are in or after it


class Tiling:
    """Runs, each `extra` positions longer, cut into tiles. Tiles are only spelt out a chunk at a time."""

    def __init__(self, runs: Runs, length: int, extra: int = 0) -> None:
        self.runs = runs
        self.length = length
        self._per_run = (runs.size + (extra + length - 1)) // length
        self._ends = np.cumsum(self._per_run)
        self.count = int(self._ends[-1]) if len(self._ends) else 0

    def tiles(self, span: slice) -> Tiles:
        if span.start == span.stop:
            return Tiles(*[np.zeros(0, np.intp)] * 4)
        first, last = np.searchsorted(self._ends, (span.start, span.stop - 1), "right")
        ends = self._ends[first : last + 1]
        per_run = self._per_run[first : last + 1]
        inside = np.minimum(ends, span.stop) - np.maximum(ends - per_run, span.start)
        run = np.repeat(np.arange(first, last + 1), inside)
        before = (np.arange(span.start, span.stop) - np.repeat(ends - per_run, inside)) * self.length
        return Tiles(self.runs.fit[run], self.runs.start[run] + before, before, self.runs.size[run] - before)
