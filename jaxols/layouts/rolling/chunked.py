"""Cuts the windows into chunks, and gives each chunk its rows."""

import copy
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.inference.discounting import DecaySums
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.overlapping import Overlapping
from jaxols.layouts.rolling import moments
from jaxols.layouts.rolling.kernels import Counts
from jaxols.layouts.rolling.sums import STEPS, Blocks, Side
from jaxols.layouts.rolling.windows import Windows
from jaxols.layouts.runs import Runs
from jaxols.layouts.sources import Source
from jaxols.runtime import buffers, chunks, trees
from jaxols.runtime.context import Array
from jaxols.solver import passes, small
from jaxols.solver.state import Rows, Solution, Spec

_MOST_VALUES = 2**21  # in one of a chunk's sums, unless the design is so wide that one lane has more


class _Decayed(NamedTuple):
    """A source whose weights halve with each half-life before the end of a fit."""

    source: Source
    age_of_row: np.ndarray
    age_of_fit: np.ndarray
    shows_decay: bool  # as one more column, after the response
    weighted: bool = True

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        assert not isinstance(rows, slice), "windows are read in tiles"
        columns = len(out) - 1 - self.shows_decay
        self.source.fill(rows, fits, out[: columns + self.source.weighted])
        decay = np.exp2(np.clip(self.age_of_row.take(rows, mode="clip") - self.age_of_fit[fits][:, None], -1000, 0))
        out[-1] = decay * out[columns] if self.source.weighted else decay
        if self.shows_decay:
            out[-2] = decay


def without_decay(rows: Rows) -> tuple[Rows, Array]:
    """Takes the last column, the decay, off the rows."""
    return rows._replace(values=rows.values.without_last()), jnp.where(rows.valid, rows.values.column(-1), 0)


def _decay_terms(rows: Rows, solution: Solution) -> DecaySums:
    rows, decay = without_decay(rows)
    design = passes.values_in(solution.scaling, rows).without_last().times(solution.design.upper)
    gram, total, squared = design.gram(passes.weights_in(solution.scaling, rows) * decay, decay, decay**2)
    return DecaySums(small.unpack(gram), total, squared)


def sums_before(values: np.ndarray) -> np.ndarray:
    """The sum of the values before each position, and of all of them."""
    return np.r_[0, np.cumsum(values)]


def chunk_length(spec: Spec, windows: int, copies: int = 1) -> int:
    """How many windows a chunk holds, if its sums are as large as so many `copies` of plain ones."""
    shortest = min(512, STEPS * max(1, _MOST_VALUES // (copies * STEPS * spec.columns**2)))
    length = max(shortest, chunks.chunk_length(windows, 7 * copies * spec.columns**2))
    return length + 128 if length >= 4096 else length  # lines that are a multiple of 4 kB apart evict each other


class Chunked:
    """The rows of a source in the order of their windows."""

    def __init__(self, spec: Spec, source: Source, windows: Windows, complete: np.ndarray | None) -> None:
        """`complete` says which rows are usable, unless all are."""
        self.spec = spec
        self.source = source
        self.windows = windows
        self.count = len(windows.start)
        order = windows.order
        self.complete = complete if complete is None or order is None else complete[order]
        self._usable_order = order
        self._usable_before = None
        if self.complete is not None:
            self._usable_order = windows.rows(np.flatnonzero(self.complete))
            self._usable_before = sums_before(self.complete)
        self._age_of_row = windows.age
        if windows.age is not None and order is not None:
            self._age_of_row = np.zeros(order.max(initial=0) + 1)
            self._age_of_row[order] = windows.age

        self.has_tails = bool((windows.start[windows.edges[:-1]] < windows.edges[:-1]).any())
        self.length = chunk_length(spec, self.count)
        self._resized: dict[int, Chunked] = {}
        self._log_weights_before = None
        if source.weighted and windows.age is None:  # with a half-life there is no likelihood
            weights = self._weights() if self.complete is None else np.where(self.complete, self._weights(), 1)
            self._log_weights_before = sums_before(np.log(weights))

    @cached_property
    def cuts(self) -> np.ndarray:
        """Where each chunk begins, and the end. Its suffixes start within a chunk's length, too."""
        cuts = [0]
        start = self.windows.start
        while cuts[-1] < self.count:
            reach = np.searchsorted(start, start[cuts[-1]] + self.length) if self.has_tails else self.count
            cuts.append(min(cuts[-1] + self.length, int(reach)))
        return np.array(cuts)

    @cached_property
    def is_shown(self) -> np.ndarray:
        """Whether some row reports the window of each position."""
        is_shown = np.zeros(self.count + 1, bool)
        is_shown[self.windows.shown] = True
        return is_shown[:-1]

    def sized_for(self, blocks: Blocks) -> "Chunked":
        """The same rows in chunks whose sums stay in the cache, as precise sums and moments are larger."""
        copies = 2 if blocks.is_precise else 1
        if blocks.has_moments:
            # Moments count for half their size, as each chunk also pays for starting their many loops.
            copies += max(1, len(moments.monomials(self.spec.columns)) // (2 * self.spec.columns**2))
        if copies == 1:
            return self
        if copies not in self._resized:
            rows = copy.copy(self)
            rows.length = chunk_length(self.spec, self.count, copies)
            rows.__dict__.pop("cuts", None)
            rows._resized = {}
            self._resized[copies] = rows
        return self._resized[copies]

    def chunks_of(self, positions: np.ndarray) -> np.ndarray:
        """The chunks that hold any of some increasing `positions`."""
        return np.flatnonzero(np.diff(np.searchsorted(positions, self.cuts)))

    def _weights(self) -> np.ndarray:
        """The weight of the row at each position."""
        parts = []
        for span in chunks.spans(self.count, self.length):
            rows = self.windows.rows(np.arange(span.start, span.stop))[None]
            values = np.empty((self.spec.terms + 2 - self.spec.intercept, *rows.shape))
            self.source.fill(rows, rows[:, 0], values)
            parts.append(values[-1, 0].copy())
        return np.concatenate(parts)

    def usable(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """How many usable rows are at the positions from `start` to below `stop`."""
        return stop - start if self._usable_before is None else self._usable_before[stop] - self._usable_before[start]

    def counts(self, ends: np.ndarray) -> Counts:
        """The counts of the windows that end at these positions."""
        start = self.windows.counted_from[ends]
        stop = ends + 1
        before = self._log_weights_before
        return Counts(self.usable(start, stop).astype(float), None if before is None else before[stop] - before[start])

    def block_of(self, positions: np.ndarray) -> np.ndarray:
        """The block that each position is in."""
        return np.searchsorted(self.windows.edges, positions, "right") - 1

    def layout(self, start: np.ndarray, stop: np.ndarray, aged_at: np.ndarray, shows_decay: bool = False) -> Grouped:
        """A fit for each range of positions, with weights as of the position `aged_at`."""
        size = self.usable(start, stop)
        source = self.source
        spec = self.spec._replace(rounding=(*self.spec.rounding, 0.0)) if shows_decay else self.spec
        fit = np.flatnonzero(size > 0)
        start = start if self._usable_before is None else self._usable_before[start]
        if self.windows.age is not None and self._age_of_row is not None:
            source = _Decayed(source, self._age_of_row, self.windows.age.take(aged_at, mode="clip"), shows_decay)
        runs = Runs(self._usable_order, fit, start[fit], size[fit])
        return Overlapping(spec, source, len(size), self.count, lambda: [runs])

    def ending_at(self, ends: np.ndarray) -> Grouped:
        """The layout of the rows of the windows that end at these positions."""
        return self.layout(self.windows.start[ends], ends + 1, ends)

    def decay_sums(self, at: np.ndarray, solution: Solution) -> DecaySums | None:
        """The sums that a half-life needs, from the rows of the windows that end `at` these positions."""
        if self.windows.age is None:
            return None
        return self.layout(self.windows.start[at], at + 1, at, shows_decay=True).total(_decay_terms, solution)

    def anchors(self) -> np.ndarray:
        """Each block's first usable row, which is in all of its windows that reach that far. Else the last before."""
        edges = self.windows.edges
        start = np.where(self.usable(edges[:-1], edges[1:]) > 0, edges[:-1], self.windows.start[edges[:-1]])
        return self.layout(start, edges[1:], start).anchor()

    def side(self, name: str, low: int, high: int, blocks: Blocks, length: int) -> tuple[Side, np.ndarray]:
        """The rows at these positions, padded to `length`, and where each one's block starts. A "tail" is reversed."""
        is_tail = name == "tail"
        windows = self.windows
        size = high - low
        first, last = self.block_of(np.array([low, high - 1]) if size else np.full(2, min(low, self.count - 1)))
        edges = windows.edges[first : last + 2]
        step = -1 if is_tail else 1
        block = np.arange(first, last + 1)[::step]
        sizes = np.diff(np.clip(edges, low, high))[::step]
        positions = np.arange(high - 1, low - 1, -1) if is_tail else np.arange(low, high)

        def staged(part: object, lead: tuple[int, ...]) -> np.ndarray:
            return buffers.staging((name, part), (*lead, length), float)

        def per_row(part: object, array: np.ndarray) -> np.ndarray:
            buffer = staged(part, array.shape[:-1])
            buffer[..., :size] = np.repeat(array.take(block + is_tail, -1, mode="clip"), sizes, -1)
            return buffer

        width = self.spec.columns - self.spec.intercept
        values = staged("values", (width + 1,))
        rows = windows.rows(positions)[None]
        if size:
            self.source.fill(rows, rows[:, 0], values[: width + self.source.weighted, None, :size])
        weights = values[-1, :size]
        if not self.source.weighted:
            weights[:] = 1
        if self.complete is not None:
            weights[~self.complete[low:high][::step]] = 0
        values[-1, size:] = 0
        keep = staged("keep", ())
        keep[:] = 1
        decay = None if windows.age is None else staged("decay", ())
        if decay is not None:
            decay[:] = values[-1] > 0
        if windows.age is not None and decay is not None and is_tail:
            boundary = np.repeat(windows.age.take(windows.edges[block + 1], mode="clip"), sizes)
            decay[:size] *= np.exp2(np.clip(windows.age[positions] - boundary, -1000, 0))
            weights *= decay[:size]
        elif windows.age is not None:
            keep[:size] = np.exp2(np.minimum(windows.age.take(positions - 1) - windows.age[low:high], 0))
        resets = high - edges[1:] if is_tail else edges[:-1] - low
        keep[resets[(resets >= 0) & (resets < size)]] = 0
        leaves, structure = jax.tree.flatten(blocks)
        of_rows = jax.tree.unflatten(structure, map(per_row, range(len(leaves)), leaves))
        side = Side(values[:-1], values[-1], keep, of_rows, decay)
        return side, np.repeat(windows.edges[block], sizes)

    def sides(self, j: int, blocks: Blocks) -> tuple[Side, Side | None, Array, Array]:
        """The `head`, `tail`, `at` and `gain` of `window_sums`, for chunk `j`."""
        low, high = self.cuts[j : j + 2]
        head, block_start = self.side("head", low, high, blocks, self.length)
        if not self.has_tails:
            return head, None, None, None
        start = self.windows.start[low:high]
        age = self.windows.age
        tail, _ = self.side("tail", start[0], start[-1] + 1, blocks, self.length)
        gain = np.where(start < block_start, 1.0 if age is None else np.exp2(age[block_start] - age[low:high]), 0)
        return (
            head,
            tail,
            trees.padded((start[-1] - start).astype(np.int32), self.length),
            trees.padded(gain, self.length),
        )
