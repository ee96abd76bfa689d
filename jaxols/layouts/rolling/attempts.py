"""Fits every window, by the cheapest of these that passes the solver's check.

1. Running sums.
2. Running sums of columns that a neighbour's U has made nearly orthogonal: for a wide design, or if most windows fail.
3. Running sums in twice the precision. Only a scaling that does not suit a window can make those fail.
4. The window's own rows. That costs its length, so it is for windows that are few or short.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxols.inference.basis import Units
from jaxols.inference.estimates import Estimates
from jaxols.inference.status import Status
from jaxols.layouts.rolling import kernels
from jaxols.layouts.rolling.carrying import carried
from jaxols.layouts.rolling.chunked import Chunked, sums_before
from jaxols.layouts.rolling.kernels import Extras
from jaxols.layouts.rolling.sums import Blocks
from jaxols.layouts.rolling.windows import Windows
from jaxols.layouts.sources import Source
from jaxols.runtime import buffers, chunks, memory, threads, trees
from jaxols.runtime.context import Array, cached_partial
from jaxols.runtime.unrolling import MOST_COLUMNS, QUICK_COLUMNS
from jaxols.solver import driver
from jaxols.solver.deferred import Unfactored
from jaxols.solver.state import Scaling, Solution, Spec

_TRUSTED = 1e5  # a further attempt costs more than the first, so running sums may lose up to five digits
_MANY_CHUNKS = 32
_WIDE = 64  # columns, from which a window's matrix costs as much as many of its rows
_MOST_SCALINGS = 12
_REFIT_VALUES = 2**22  # in the matrices of the windows that are refitted together
_FEW_ROWS = 2**16  # refitting so many costs less than starting another attempt
_SETUP_ROWS = 30  # a refit costs so many rows more than it has
_SUMMING_ROWS, _WIDE_PRECISE_ROWS = 2, 16  # for each column: the rows of a refit that cost as much as summing a window


class _Attempt(NamedTuple):
    blocks: Callable[[np.ndarray], Blocks]  # given the windows that have failed so far
    cost: int  # of a window, in rows of a refit


class _Roller:
    def __init__(self, rows: Chunked, least: int, units: Units | None, margins: Array | None) -> None:
        self.rows, self.windows, self.spec = rows, rows.windows, rows.spec
        self.constants = Extras(None, None, units, np.array([float(least)]), margins)
        self.log_weights: Array = None
        if rows.source.weighted and self.windows.age is None:  # with a half-life there is no likelihood
            weights = rows.weights() if rows.complete is None else np.where(rows.complete, rows.weights(), 1)
            self.log_weights = sums_before(np.log(weights))

    def extras(self, at: np.ndarray, length: int) -> Extras:
        start, stop = self.windows.counted_from[at], at + 1
        nobs, log_weight = self.rows.usable(start, stop).astype(float), None
        if self.log_weights is not None:
            log_weight = self.log_weights[stop] - self.log_weights[start]
        units = self.constants.units and trees.take_fits(self.constants.units, self.windows.rows(at), length)
        counts = trees.take_fits((nobs, log_weight), slice(None), length)
        return self.constants._replace(nobs=counts[0], log_weight=counts[1], units=units)

    def from_sums(self, blocks: Blocks, positions: np.ndarray | None) -> Iterator[tuple[slice, Estimates]]:
        """The estimates of each chunk that holds any of the `positions`, or of all."""
        rows = self.rows.shorter if blocks.is_precise else self.rows
        jobs = np.arange(len(rows.cuts) - 1) if positions is None else rows.chunks_of(positions)
        before, kernel = (
            carried(rows, blocks, jobs),
            cached_partial(kernels.from_sums, self.spec._replace(trusted=_TRUSTED)),
        )

        def work(j: int) -> tuple[slice, Estimates]:
            low, high = rows.cuts[j : j + 2]
            extras = self.extras(np.arange(low, high), rows.length)
            return slice(low, high), chunks.run(kernel, *rows.sides(j, blocks), before[j], extras)

        return threads.in_parallel(work, list(jobs))

    def solved(self, at: np.ndarray) -> Solution:
        layout = self.rows.layout(self.windows.start[at], at + 1, at)
        return driver.settle(layout, Unfactored(layout.first_pass()).solved(self.spec))

    def shown_among(self, positions: np.ndarray) -> np.ndarray:
        """Those whose windows some row reports."""
        if self.windows.shown is None or not len(positions):
            return positions
        is_shown = np.zeros(self.rows.count + 1, bool)
        is_shown[self.windows.shown] = True
        return positions[is_shown[positions]]

    def failing(self, found: Estimates) -> np.ndarray:
        return self.shown_among(np.flatnonzero(found.status[:-1] == int(Status.UNSETTLED)))

    def is_worth_summing(self, failed: np.ndarray, cost: int) -> bool:
        """Whether refitting the `failed` windows would cost more than another attempt at their chunks."""
        refitting = (failed - self.windows.start[failed]).sum() + _SETUP_ROWS * len(failed)
        windows = np.diff(self.rows.cuts)[self.rows.chunks_of(failed)].sum()
        return bool(refitting > cost * windows + _FEW_ROWS)

    def solved_in_each_block(self, failed: np.ndarray) -> tuple[np.ndarray, Solution]:
        """Windows that fail together mostly fail alike, so the middle one can stand for its block."""
        bounds = np.searchsorted(failed, self.windows.edges)
        blocks = np.flatnonzero(np.diff(bounds))
        return blocks, self.solved(failed[(bounds[blocks] + bounds[blocks + 1]) // 2])

    def with_uppers(self, anchors: np.ndarray, failed: np.ndarray) -> Blocks:
        blocks, solution = self.solved_in_each_block(failed)
        upper = np.repeat(np.eye(len(anchors))[..., None], anchors.shape[-1], -1)
        upper[..., blocks] = chunks.map_fits(
            cached_partial(kernels.upper_from, self.spec), solution, anchors[:, blocks]
        )
        return Blocks(Scaling(anchors), upper)

    def with_own_scalings(self, anchors: np.ndarray, failed: np.ndarray) -> Blocks:
        blocks, (design, response, _) = self.solved_in_each_block(failed)
        shift, scale, weight_scale = scaling = Scaling(anchors.copy(), np.ones_like(anchors), np.ones_like(anchors[0]))
        shift[:-1, blocks], scale[:-1, blocks], weight_scale[blocks] = design.shift, design.scale, design.weight_scale
        shift[-1, blocks], scale[-1, blocks] = response.shift, response.scale
        return Blocks(scaling, is_precise=True)

    def attempts(self, anchors: np.ndarray) -> list[_Attempt]:
        """The ways to sum again, in order."""
        columns = self.spec.columns
        borrowing = _Attempt(partial(self.with_uppers, anchors), _SUMMING_ROWS * columns)
        if self.spec.platform == "tpu":  # its float64 is already a pair, which does not round as a float does
            return [borrowing]
        # Wide algebra is matrix products in the working precision, but goes entry by entry in twice that.
        cost = (_SUMMING_ROWS if columns <= MOST_COLUMNS else _WIDE_PRECISE_ROWS) * columns
        precise = [_Attempt(lambda _: Blocks(_scaling_at(anchors), is_precise=True), cost)]
        precise += [_Attempt(partial(self.with_own_scalings, anchors), cost)] * _MOST_SCALINGS
        return precise if columns <= QUICK_COLUMNS else [borrowing, *precise]

    def mostly_fails(self, blocks: Blocks, cost: int) -> bool:
        """Whether a first attempt would be wasted, to judge by two chunks of many."""
        if len(self.rows.cuts) <= _MANY_CHUNKS:
            return False
        for span, part in self.from_sums(blocks, self.rows.count * np.array([2, 5]) // 6):
            size = span.stop - span.start
            failed = span.start + np.flatnonzero(part.status[:size] == int(Status.UNSETTLED))
            if not self.is_worth_summing(failed, cost):
                return False
        return True

    def better_start(self, anchors: np.ndarray, attempts: list[_Attempt]) -> Blocks:
        """In place of plain sums. Where a neighbour's U serves a narrow design, it costs less than precise sums."""
        last_of_each_block = self.windows.edges[1:] - 1
        if len(attempts) > 1 and self.spec.columns <= QUICK_COLUMNS and len(last_of_each_block) > len(self.rows.cuts):
            borrowed = self.with_uppers(anchors, last_of_each_block)
            if not self.mostly_fails(borrowed, attempts[0].cost):
                return borrowed
        return attempts.pop(0).blocks(last_of_each_block)

    def sum_again(self, found: Estimates, blocks: Blocks, failed: np.ndarray) -> None:
        for span, part in self.from_sums(blocks, failed):
            has_failed = found.status[span] == int(Status.UNSETTLED)
            for whole, values in zip(jax.tree.leaves(found), jax.tree.leaves(part), strict=True):
                np.copyto(whole[..., span], values[..., : len(has_failed)], where=has_failed)

    def from_rows(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, Estimates]]:
        at_once = max(1, _REFIT_VALUES // self.spec.columns**2)
        for start in range(0, len(positions), at_once):
            at = positions[start : start + at_once]
            solved = self.solved(at)
            inputs = solved, self.rows.decay_sums(at, solved), self.extras(at, len(at))
            yield at, chunks.map_fits(cached_partial(kernels.estimates, self.spec), *inputs, columns=self.spec.columns)

    def fit_from_rows(self, wanted: np.ndarray, nobs: np.ndarray) -> Estimates:
        wanted = wanted if len(wanted) else np.zeros(1, int)  # which shows what the estimates consist of
        found = trees.collect(self.from_rows(wanted), len(nobs))
        others = np.setdiff1d(np.arange(len(nobs)), wanted)
        _put(found, others, _no_fits(found)._replace(nobs=nobs[others]))
        return found

    def fit_from_sums(self) -> Estimates:
        rows = self.rows
        # Each chunk holds on to the sums that reach into it, and each thread works on several for each of its rows.
        matrices = 2 * len(rows.cuts) + 8 * rows.length * min(threads.free_threads(), len(rows.cuts) - 1)
        memory.check_windows(self.spec.terms, rows.count, matrices=matrices)
        anchors = rows.anchors()
        blocks, attempts = Blocks(Scaling(anchors)), self.attempts(anchors)
        if self.mostly_fails(blocks, attempts[0].cost):
            blocks = self.better_start(anchors, attempts)
        found = trees.collect(self.from_sums(blocks, None), rows.count + 1)
        _put(found, np.array([rows.count]), _no_fits(found))
        failed = self.failing(found)
        while attempts and self.is_worth_summing(failed, attempts[0].cost):
            self.sum_again(found, attempts.pop(0).blocks(failed), failed)
            failed = self.failing(found)
        for at, part in self.from_rows(failed):
            _put(found, at, part)
        return found

    def fit(self) -> Estimates:
        """By position, followed by one fit of no rows."""
        if self.spec.columns > _WIDE:
            nobs = self.rows.usable(self.windows.counted_from, np.arange(1, self.rows.count + 1))
            wanted = self.shown_among(np.flatnonzero(nobs >= self.constants.least))
            if not self.is_worth_summing(wanted, _SUMMING_ROWS * self.spec.columns):
                memory.check_windows(self.spec.terms, self.rows.count, matrices=12)
                return self.fit_from_rows(wanted, np.append(nobs, 0))
        return self.fit_from_sums()


def _scaling_at(anchors: np.ndarray) -> Scaling:
    """Shifted by the anchors, and scaled by those that are too large or too small to square."""
    exponent = np.frexp(anchors)[1].clip(-1000, 1000)
    is_extreme = np.abs(exponent) > 200
    if not is_extreme.any():
        return Scaling(anchors)
    return Scaling(anchors, np.ldexp(1.0, np.where(is_extreme, -exponent, 0)), np.ones_like(anchors[0]))


def _no_fits(like: Estimates) -> Estimates:
    nothing = jax.tree.map(lambda leaf: np.nan if leaf.dtype.kind == "f" else 0, like)
    return nothing._replace(status=Status.TOO_FEW_ROWS, own_df=None if like.own_df is None else 0)


def _put(whole: Estimates, at: np.ndarray, part: Estimates) -> None:
    for leaf, values in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
        leaf[..., at] = values


def fit_windows(
    spec: Spec,
    source: Source,
    windows: Windows,
    complete: np.ndarray | None,
    least: int,
    units: Units | None = None,
    margins: Array | None = None,
) -> Estimates:
    """The estimates that each row of `source` reports. `units` are by row, and `least` is min_obs."""
    if not len(windows.start):  # no row has a time: one position that is not usable stands in
        rows, nowhere = 0 if windows.shown is None else len(windows.shown), np.zeros(1, int)
        windows = Windows(None, nowhere, nowhere, np.arange(2), None, np.full(rows, -1))
        source, complete, units = _NoRows(), np.zeros(1, bool), None
    found = _Roller(Chunked(spec, source, windows, complete), least, units, margins).fit()
    return jax.tree.map(lambda a: a[..., :-1] if windows.shown is None else _by_row(a, windows.shown), found)


def _by_row(values: np.ndarray, shown: Any) -> np.ndarray:
    (result,) = buffers.allocate([((*values.shape[:-1], len(shown)), values.dtype)], zeroed=False)
    jobs = [(line, span) for line in np.ndindex(values.shape[:-1]) for span in chunks.spans(len(shown), 2**20)]

    def take(job: tuple[tuple[int, ...], slice]) -> None:
        line, span = job
        values[line].take(shown[span], out=result[line][span], mode="wrap")

    list((threads.in_parallel if len(shown) > 2**16 else map)(take, jobs))
    return result


class _NoRows:
    weighted = False

    def fill(self, rows: Any, fits: np.ndarray, out: np.ndarray) -> None:
        out[...] = 0
