"""Fits every window: from running sums where those pass the solver's check, and else from its rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.inference.baselines import hide_shifted_terms
from jaxols.inference.basis import Model, Units
from jaxols.inference.discounting import DecaySums, estimate_discounted
from jaxols.inference.estimates import Estimates, estimate
from jaxols.inference.status import Status
from jaxols.layouts.grouped import Source
from jaxols.layouts.rolling import sums
from jaxols.layouts.rolling.chunked import Blocks, Chunked, sums_before
from jaxols.layouts.rolling.windows import Windows
from jaxols.runtime import chunks
from jaxols.runtime.context import Array, bind
from jaxols.runtime.unrolling import stored, unrolled
from jaxols.solver import driver, passes, small, updates
from jaxols.solver.state import FirstPass, Frame, Solution, Spec, Sums, Todo

_TRUSTED = 1e5  # a refit costs a window's length, so running sums may lose up to five digits
_REFITS_AT_ONCE = 2**16
_MANY_CHUNKS = 32


class _Extras(NamedTuple):
    """What a chunk of windows needs besides its sums, with the windows last."""

    nobs: Array
    log_weight: Array | None
    units: Units | None
    least: Array  # min_obs
    margins: Array | None


def _estimates(spec: Spec, solution: Solution, decayed: DecaySums | None, extras: _Extras) -> Estimates:
    design = solution.design._replace(nobs=extras.nobs)
    if extras.log_weight is not None:
        design = design._replace(log_weight=extras.log_weight)
    enough = extras.nobs >= extras.least
    model = Model(Solution(design, solution.response, jnp.where(enough, solution.todo, 1)), None, extras.units)
    if decayed is None:
        found = estimate(spec, extras.log_weight is not None, model)
    else:
        found = estimate_discounted(spec, model, decayed)
    found = found if extras.margins is None else hide_shifted_terms(spec, model, found, extras.margins)
    return found._replace(status=jnp.where(enough, found.status, jnp.int8(Status.TOO_FEW_ROWS)))


def _from_totals(spec: Spec, totals: list[Array], blocks: Blocks, extras: _Extras) -> Estimates:
    """`totals` are the windows' sums, as `sums.decay_powers` lists them."""
    gram, *rest = totals
    first = FirstPass(Frame(blocks.shift), Sums(gram, extras.nobs, None, small.diagonal(small.unpack(gram)), None))
    solution = updates.judge(spec, first)
    factor = solution.design.upper  # from the columns that were summed to orthogonal ones
    if blocks.upper is not None:
        solution, factor = updates.restart(spec, first, solution.todo, blocks.upper, rest.pop(0))
    decayed = None
    if rest:
        decay, squared_decay, gram = rest
        gram = small.matmul(small.transpose(factor), small.matmul(small.unpack(gram), factor))
        decayed = DecaySums(gram, decay[0], squared_decay[0])
    return _estimates(spec, solution, decayed, extras)


def _from_sums(
    spec: Spec, head: sums.Side, tail: sums.Side | None, at: Array, gain: Array, extras: _Extras
) -> Estimates:
    totals = stored(sums.window_sums(spec, head, tail, at, gain))
    return unrolled(bind(_from_totals, spec), spec.columns)(totals, Blocks(head.shift, head.upper), extras)


def _upper_from(spec: Spec, solution: Solution, anchor: Array) -> Array:
    """A solution's U for columns that are shifted by `anchor`. If it was rescaled or failed, the identity."""
    upper, (shift, scale, _) = passes.full_upper(solution), solution.frame
    if spec.intercept:
        upper = small.with_first(upper[0] + small.total((anchor - shift)[:, None] * upper), upper)
    sound = (scale == 1).all(0) & (solution.todo == Todo.NOTHING)
    return jnp.where(sound, upper, small.identity(len(upper), upper.dtype))


class _Roller:
    def __init__(self, rows: Chunked, least: int, units: Units | None, margins: Array | None) -> None:
        self.rows, self.windows, self.spec = rows, rows.windows, rows.spec
        self.constants = _Extras(None, None, units, np.array([float(least)]), margins)
        self.log_weights: Array = None
        if rows.source.weighted and self.windows.age is None:  # with a half-life there is no likelihood
            weights = rows.weights() if rows.complete is None else np.where(rows.complete, rows.weights(), 1)
            self.log_weights = sums_before(np.log(weights))

    def extras(self, at: np.ndarray, length: int) -> _Extras:
        start, stop = self.windows.counted_from[at], at + 1
        nobs, log_weight = self.rows.usable(start, stop).astype(float), None
        if self.log_weights is not None:
            log_weight = self.log_weights[stop] - self.log_weights[start]
        units = self.constants.units and chunks.cut(self.constants.units, self.windows.rows(at), length)
        counts = chunks.cut((nobs, log_weight), slice(None), length)
        return self.constants._replace(nobs=counts[0], log_weight=counts[1], units=units)

    def from_sums(self, blocks: Blocks, jobs: range | np.ndarray) -> Iterator[tuple[slice, Estimates]]:
        rows, kernel = self.rows, bind(_from_sums, self.spec._replace(trusted=_TRUSTED))
        carried = rows.carried(blocks)

        def work(j: int) -> tuple[slice, Estimates]:
            low, high = rows.cuts[j : j + 2]
            extras = self.extras(np.arange(low, high), rows.length)
            return slice(low, high), chunks.run(kernel, *rows.inputs(j, blocks, carried), extras)

        return chunks.in_parallel(work, list(jobs))

    def solved(self, at: np.ndarray) -> Solution:
        layout = self.rows.layout(self.windows.start[at], at + 1, at)
        return driver.settle(layout, driver.solve(self.spec, layout.first_pass()))

    def failing(self, found: Estimates) -> np.ndarray:
        failed = found.status == int(Status.UNSETTLED)
        if self.windows.shown is not None and failed.any():
            wanted = np.zeros(len(failed), bool)
            wanted[self.windows.shown] = True
            failed &= wanted
        return np.flatnonzero(failed[:-1])

    def is_worth_borrowing(self, failed: np.ndarray, windows: int) -> bool:
        """Whether refitting the `failed` among so many `windows` would cost more than another attempt at all."""
        return bool((failed - self.windows.start[failed]).sum() > 8 * windows + 2**16)

    def with_uppers(self, blocks: Blocks, failed: np.ndarray) -> Blocks:
        """Windows that fail together mostly fail alike, so the U of one of them serves its whole block."""
        block = self.rows.block_of(failed)
        last = np.append(block[1:] != block[:-1], True)
        upper = np.repeat(np.eye(len(blocks.shift))[..., None], blocks.shift.shape[-1], -1)
        anchors = blocks.shift[:, block[last]]
        upper[..., block[last]] = chunks.each(bind(_upper_from, self.spec), self.solved(failed[last]), anchors)
        return blocks._replace(upper=upper)

    def mostly_fails(self, blocks: Blocks, jobs: range) -> bool:
        """Whether a first attempt would be wasted, to judge by two chunks of many."""
        if len(jobs) < _MANY_CHUNKS:
            return False
        for span, part in self.from_sums(blocks, jobs[len(jobs) // 3 :: len(jobs) // 2]):
            size = span.stop - span.start
            failed = span.start + np.flatnonzero(part.status[:size] == int(Status.UNSETTLED))
            if 2 * len(failed) < size or not self.is_worth_borrowing(failed, size):
                return False
        return True

    def second_attempt(self, found: Estimates, blocks: Blocks, failed: np.ndarray) -> None:
        jobs = np.unique(np.searchsorted(self.rows.cuts, failed, "right") - 1)
        for span, part in self.from_sums(self.with_uppers(blocks, failed), jobs):
            at = np.flatnonzero(found.status[span] == int(Status.UNSETTLED))
            _put(found, at + span.start, jax.tree.map(lambda a, at=at: a[..., at], part))

    def fit(self) -> Estimates:
        """By position, followed by one fit of no rows."""
        blocks, count, jobs = Blocks(self.rows.anchors()), self.rows.count, range(len(self.rows.cuts) - 1)
        if self.mostly_fails(blocks, jobs):
            blocks = self.with_uppers(blocks, self.windows.edges[1:] - 1)
        found = chunks.collect(self.from_sums(blocks, jobs), count + 1)
        _put(found, np.array([count]), jax.tree.map(_nothing, found)._replace(status=Status.TOO_FEW_ROWS))
        failed = self.failing(found)
        if blocks.upper is None and self.is_worth_borrowing(failed, count):
            self.second_attempt(found, blocks, failed)
            failed = self.failing(found)
        for span in chunks.spans(len(failed), _REFITS_AT_ONCE) if len(failed) else ():
            at = failed[span]
            solved = self.solved(at)
            inputs = solved, self.rows.decay_sums(at, solved), self.extras(at, len(at))
            _put(found, at, chunks.each(bind(_estimates, self.spec), *inputs, columns=self.spec.columns))
        return found


def _nothing(leaf: np.ndarray) -> float:
    return np.nan if leaf.dtype.kind == "f" else 0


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
    result = np.empty((*values.shape[:-1], len(shown)), values.dtype)
    jobs = [(line, span) for line in np.ndindex(values.shape[:-1]) for span in chunks.spans(len(shown), 2**20)]

    def take(job: tuple[tuple[int, ...], slice]) -> None:
        line, span = job
        values[line].take(shown[span], out=result[line][span], mode="wrap")

    list((chunks.in_parallel if len(shown) > 2**16 else map)(take, jobs))
    return result


class _NoRows:
    weighted = False

    def fill(self, rows: Any, fits: np.ndarray, out: np.ndarray) -> None:
        out[...] = 0
