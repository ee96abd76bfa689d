"""Solves windows from running sums, by the cheapest of these that passes the solver's check.

1. Plain sums.
2. Sums of columns that a neighbour's U has made nearly orthogonal: for a wide design, or if most windows fail.
3. Sums in twice the precision. Only a scaling that does not suit a window can make those fail.

The attempts end when the windows that still fail are so few or short that their own rows cost less.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxols.layouts.rolling import kernels, moments
from jaxols.layouts.rolling.carrying import carried
from jaxols.layouts.rolling.choice import Chosen
from jaxols.layouts.rolling.chunked import Chunked
from jaxols.layouts.rolling.sums import Blocks
from jaxols.runtime import chunks, memory, threads, trees
from jaxols.runtime.context import Tree, cached_partial
from jaxols.runtime.unrolling import MOST_COLUMNS, QUICK_COLUMNS
from jaxols.solver import driver
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Then
from jaxols.solver.state import Scaling, Solution

_TRUSTED = 1e5  # a further attempt costs more than the first, so running sums may lose up to five digits
_MANY_CHUNKS = 32
_WIDE = 64  # columns, from which a window's matrix costs as much as many of its rows
_MOST_SCALINGS = 12
_MOST_BORROWINGS = 6
_LITTLE_GAIN = 0.9  # the share of its windows that an attempt leaves unsettled
_FEW_ROWS = 2**16  # refitting so many costs less than starting another attempt
_SETUP_ROWS = 30  # a refit costs so many rows more than it has

# For each column, the rows of a refit that cost as much as summing a window.
_SUMMING_ROWS = 2
_WIDE_PRECISE_ROWS = 16


class _Attempt(NamedTuple):
    blocks: Callable[[np.ndarray], Blocks]  # given the last positions of the windows that have failed so far
    cost: int  # of a window, in rows of a refit


def _plain_cost(columns: int, has_moments: bool) -> int:
    """The rows of a refit that cost as much as summing a window in the working precision."""
    return _SUMMING_ROWS * columns + (len(moments.monomials(columns)) // 2 if has_moments else 0)


def _is_worth_summing(rows: Chunked, ends: np.ndarray, cost: int) -> bool:
    """Whether refitting the windows with these `ends` would cost more than an attempt at their chunks."""
    refitting = (ends - rows.windows.start[ends]).sum() + _SETUP_ROWS * len(ends)
    windows = np.diff(rows.cuts)[rows.chunks_of(ends)].sum()
    return bool(refitting > cost * windows + _FEW_ROWS)


def pays(chosen: Chosen, has_moments: bool) -> bool:
    """Whether to try running sums at all, in place of fitting each window from its rows."""
    columns = chosen.rows.spec.columns
    if has_moments and columns > MOST_COLUMNS:
        return False
    if not has_moments and columns <= _WIDE:
        return True
    ends = chosen.ends_of(chosen.wanted_among(np.arange(chosen.count)))
    return _is_worth_summing(chosen.rows, ends, _plain_cost(columns, has_moments))


class Attempts:
    """One run over the `chosen` windows, which applies `then` to each and keeps nothing else of its solution."""

    def __init__(self, chosen: Chosen, has_moments: bool, then: Then, per_fit: Tree) -> None:
        self.chosen = chosen
        self.rows = chosen.rows
        self.spec = chosen.rows.spec
        self.per_fit = per_fit
        self.kernel = cached_partial(kernels.from_sums, self.spec._replace(trusted=_TRUSTED), then)
        self.anchors = self.rows.anchors()
        self.plain = Blocks(Scaling(self.anchors), has_moments=has_moments)

    def run(self) -> tuple[np.ndarray, Tree]:
        """What each window still has to do, and the result of `then`."""
        rows = self.rows.sized_for(self.plain)
        # Each chunk holds on to the sums that reach into it, and each thread works on several for each of its rows.
        matrices = 2 * len(rows.cuts) + 8 * rows.length * min(threads.free_threads(), len(rows.cuts) - 1)
        memory.check_windows(self.spec.terms, self.chosen.count, matrices=matrices)
        attempts = self.further_attempts()
        blocks = self.better_start(attempts) if self.mostly_fails(self.plain, attempts[0].cost) else self.plain
        found = trees.collect(self.from_sums(self.chosen, blocks, self.chosen.ends), self.chosen.count)
        failed = self.failing(found[0])
        while attempts and _is_worth_summing(rows, failed, attempts[0].cost):
            self.sum_again(found, attempts.pop(0).blocks(failed), failed)
            before = len(failed)
            failed = self.failing(found[0])
            if self.plain.has_moments and len(failed) > _LITTLE_GAIN * before:
                break  # their scores are nearly dependent, which no U can mend
        return found

    def failing(self, todo: np.ndarray) -> np.ndarray:
        """The last positions of the windows that are wanted and have failed."""
        return self.chosen.ends_of(self.chosen.wanted_among(np.flatnonzero(todo)))

    def from_sums(self, taken: Chosen, blocks: Blocks, ends: np.ndarray | None) -> Iterator[tuple[slice, Tree]]:
        """The windows that are `taken` from each chunk that holds any of the `ends`, or from all, and their results."""
        rows = self.rows.sized_for(blocks)
        jobs = np.arange(len(rows.cuts) - 1) if ends is None else rows.chunks_of(ends)
        before = carried(rows, blocks, jobs)

        def work(j: int) -> tuple[slice, Tree]:
            low, high = rows.cuts[j : j + 2]
            counts = trees.take_fits(rows.counts(np.arange(low, high)), slice(None), rows.length)
            per_fit = trees.take_fits(self.per_fit, self.chosen.nearest(low, high), rows.length)
            found = chunks.run(self.kernel, rows.sides(j, blocks), before[j], counts, per_fit)
            return taken.picked(low, high, found)

        return threads.in_parallel(work, list(jobs))

    def sum_again(self, found: tuple[np.ndarray, Tree], blocks: Blocks, failed: np.ndarray) -> None:
        """Replace what was `found` for the windows that have failed."""
        for span, part in self.from_sums(self.chosen, blocks, failed):
            has_failed = found[0][span] != 0
            for whole, values in zip(jax.tree.leaves(found), jax.tree.leaves(part), strict=True):
                np.copyto(whole[..., span], values[..., : len(has_failed)], where=has_failed)

    def solved_in_each_block(self, failed: np.ndarray) -> tuple[np.ndarray, Solution]:
        """Windows that fail together mostly fail alike, so the middle one can stand for its block."""
        bounds = np.searchsorted(failed, self.rows.windows.edges)
        blocks = np.flatnonzero(np.diff(bounds))
        layout = self.rows.ending_at(failed[(bounds[blocks] + bounds[blocks + 1]) // 2])
        return blocks, driver.settle(layout, Unfactored(layout.first_pass()).solved(self.spec))

    def with_uppers(self, failed: np.ndarray) -> Blocks:
        blocks, solution = self.solved_in_each_block(failed)
        upper = np.repeat(np.eye(len(self.anchors))[..., None], self.anchors.shape[-1], -1)
        upper_from = cached_partial(kernels.upper_from, self.spec)
        upper[..., blocks] = chunks.map_fits(upper_from, solution, self.anchors[:, blocks])
        return replace(self.plain, upper=upper)

    def with_own_scalings(self, failed: np.ndarray) -> Blocks:
        blocks, solution = self.solved_in_each_block(failed)
        design, response, _ = solution
        scaling = Scaling(self.anchors.copy(), np.ones_like(self.anchors), np.ones_like(self.anchors[0]))
        for name in ("shift", "scale"):
            getattr(scaling, name)[:-1, blocks] = getattr(design, name)
            getattr(scaling, name)[-1, blocks] = getattr(response, name)
        scaling.weight_scale[blocks] = design.weight_scale
        return Blocks(scaling, is_precise=True)

    def further_attempts(self) -> list[_Attempt]:
        """The ways to sum again, in order."""
        columns = self.spec.columns
        borrowing = _Attempt(self.with_uppers, _plain_cost(columns, self.plain.has_moments))
        if self.plain.has_moments:  # they have no precise form
            return [borrowing] * _MOST_BORROWINGS
        if self.spec.platform == "tpu":  # its float64 is already a pair, which does not round as a float does
            return [borrowing]
        # Wide algebra is matrix products in the working precision, but goes entry by entry in twice that.
        cost = (_SUMMING_ROWS if columns <= MOST_COLUMNS else _WIDE_PRECISE_ROWS) * columns
        precise = [_Attempt(partial(_precise_at, self.anchors), cost)]
        precise += [_Attempt(self.with_own_scalings, cost)] * _MOST_SCALINGS
        return precise if columns <= QUICK_COLUMNS else [borrowing, *precise]

    def mostly_fails(self, blocks: Blocks, cost: int) -> bool:
        """Whether a first attempt would be wasted, to judge by two chunks of many."""
        if len(self.rows.cuts) <= _MANY_CHUNKS:
            return False
        every = self.chosen._replace(ends=None)
        for span, (todo, _) in self.from_sums(every, blocks, self.rows.count * np.array([2, 5]) // 6):
            failed = every.wanted_among(span.start + np.flatnonzero(todo[: span.stop - span.start]))
            if not _is_worth_summing(self.rows.sized_for(self.plain), failed, cost):
                return False
        return True

    def better_start(self, attempts: list[_Attempt]) -> Blocks:
        """In place of plain sums. Where a neighbour's U serves a narrow design, it costs less than precise sums."""
        last_of_each_block = self.rows.windows.edges[1:] - 1
        has_short_blocks = len(last_of_each_block) > len(self.rows.cuts)
        starts_precise = len(attempts) > 1 and self.spec.columns <= QUICK_COLUMNS and not self.plain.has_moments
        if starts_precise and has_short_blocks:
            borrowed = self.with_uppers(last_of_each_block)
            if not self.mostly_fails(borrowed, attempts[0].cost):
                return borrowed
        return attempts.pop(0).blocks(last_of_each_block)


def _precise_at(anchors: np.ndarray, failed: np.ndarray) -> Blocks:
    """Precise sums, shifted by the anchors, and scaled by those that are too large or too small to square."""
    exponent = np.frexp(anchors)[1].clip(-1000, 1000)
    is_extreme = np.abs(exponent) > 200
    if not is_extreme.any():
        return Blocks(Scaling(anchors), is_precise=True)
    scale = np.ldexp(1.0, np.where(is_extreme, -exponent, 0))
    return Blocks(Scaling(anchors, scale, np.ones_like(anchors[0])), is_precise=True)
