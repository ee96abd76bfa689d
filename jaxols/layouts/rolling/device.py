"""Windows of a fixed number of rows, or expanding ones, over series that are on a device or are being traced.

Nothing here may depend on a result being looked at, so there is one attempt at running sums, in twice the precision.
The series are read end to end, a piece at a time, and a position is a place in that order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.rolling import derivative, kernels, sums
from jaxols.layouts.rolling.kernels import Counts
from jaxols.layouts.rolling.sums import STEPS, Blocks, Side, Sum, Summands
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.unrolling import FEWEST_FITS, materialise, unrolled
from jaxols.solver.layout import Layout
from jaxols.solver.state import Scaling, Solution, Spec, Todo

_PIECES = 64  # a piece's sums take far more room than its rows, so it is a small share of them
_MOST_VALUES = {"cpu": 2**17, "gpu": 2**22, "tpu": 2**22}  # in a piece's matrices, or in the rows of its refits
_FEWEST_VALUES = 2**15


class _Anchors(NamedTuple):
    """Positions of usable rows to subtract, for each block. A block without any has −1."""

    first: Array  # every window that has a usable row of its own block has this one
    last: Array  # and every window that has one of the block before has that block's last


class _Totals(NamedTuple):
    """One side's running sums, or what they add up."""

    gram: Tree  # in the solver's coordinates
    counts: Tree  # the rows, and Σ log w
    plain_gram: Tree  # for derivatives alone, about the side's own anchor


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceWindows:
    """A fit for each row of each series, of the `window` rows that end `lag` rows before it."""

    batch: Batch
    spec: Spec = field(metadata={"static": True})
    series: int = field(metadata={"static": True})
    window: int = field(metadata={"static": True})  # at most the rows of a series
    lag: int = field(metadata={"static": True})
    name = "windows on a device"

    @property
    def rows(self) -> int:
        return self.batch.y.shape[1]

    @property
    def fits(self) -> int:
        return self.series * self.rows

    @property
    def weighted(self) -> bool:
        return self.batch.weights is not None

    def of_series(self, per_series: Tree, ends: Array) -> Tree:
        """A tree with the series last, as one with the windows that have these `ends` last."""
        return jax.tree.map(lambda a: a if a.shape[-1] == 1 else a.take(ends // self.rows, -1, mode="clip"), per_series)

    def select(self, ends: Array) -> DeviceDense:
        """The layout of a copy of the rows of the windows with these `ends`."""
        X, y, weights = self.in_windows(self.batch, ends)
        has_row = (ends % self.rows)[:, None] - self.lag + self._steps >= 0
        return DeviceDense(Batch(X, jnp.where(has_row, y, jnp.nan), weights), self.spec, in_one_program=True)

    def in_windows(self, per_row: Tree, ends: Array) -> Tree:
        """From arrays (series or 1, rows, ...) to (windows, window, ...). Places before a series hold anything."""
        series, row = jnp.divmod(ends[:, None], self.rows)
        return _picked(per_row, series, row - self.lag + self._steps)

    def map_pieces(self, function: Callable[[Array], Tree]) -> Tree:
        """Join the results of `function` for the ends of all windows, so few at a time that it can `select` them."""
        return self._scan(lambda carried, ends, item: (None, function(ends)), None, None, self._refits_at_once)

    def map_solutions(self, solver: Callable[[Layout], Solution], function: Callable[[Array, Solution], Tree]) -> Tree:
        """Join the results of `function` for the ends and the solutions of all windows, a piece at a time.

        A window that its running sums do not settle has its rows solved by `solver`.
        """
        anchors = self._anchors()

        def piece(carried: _Totals, ends: Array, after: _Totals | None) -> tuple[_Totals, Tree]:
            blocks, summands = self._side(ends, anchors, is_tail=False)
            head, carried = self._running(summands, carried)
            gram, counts = head.gram, head.counts
            parts = [derivative.Part(head.plain_gram, self._shift(anchors.first, self._block(ends)))]
            if self.window < self.rows:
                tail = self._suffixes(ends, anchors, after)
                gram = sums.onto(False, tail.gram, np.ones(1, self.spec.dtype), gram)
                counts += tail.counts
                parts.append(derivative.Part(tail.plain_gram, self._shift(anchors.last, self._block(ends) - 1)))
            counts = Counts(lax.stop_gradient(counts[0]), counts[1] if self.weighted else None)
            solve = unrolled(cached_partial(kernels.from_totals, self.spec), self.spec.columns)
            solution = solve(*lax.stop_gradient((materialise([gram]), blocks, counts))).solution
            solution = lax.stop_gradient(self)._refitted(solver, ends, solution)
            return carried, function(ends, counts.put_into(derivative.following(self.spec, solution, parts)))

        return self._scan(piece, self._no_totals(anchors), self._sums_after_tails(anchors), self._piece_length)

    @property
    def _steps(self) -> Array:
        """How far each row of a window is from its last."""
        return jnp.arange(1 - self.window, 1, dtype=self._index_type)

    @property
    def _index_type(self) -> type:
        return np.int32 if 2 * self.fits < 2**31 else np.int64

    @property
    def _values_at_once(self) -> int:
        share = self.fits * self.spec.columns**2 // _PIECES
        return min(max(share, _FEWEST_VALUES), _MOST_VALUES[self.spec.platform])

    @property
    def _piece_length(self) -> int:
        length = min(self.fits, self._values_at_once // self.spec.columns**2)
        return STEPS * max(1, ceil_div(length, STEPS))

    @property
    def _refits_at_once(self) -> int:
        values = self.spec.columns * (self.window + 4 * self.spec.columns)
        most = self.fits if self.spec.platform != "cpu" else min(self.fits, FEWEST_FITS - 1)  # too few to unroll
        return max(1, min(most, 4 * self._values_at_once // values))

    def _positions(self, piece: Array, length: int) -> Array:
        return piece * length + jnp.arange(length, dtype=self._index_type)

    def _scan(self, step: Callable[..., Tree], carried: Tree, items: Tree, length: int) -> Tree:
        """Join the results of `step` for each piece of this `length`. A gradient computes each piece again."""

        def one(carried: Tree, piece: tuple[Array, Tree]) -> tuple[Tree, Tree]:
            number, item = piece
            carried, found = step(carried, self._positions(number, length), item)
            return carried, jax.tree.map(
                lambda a: jnp.moveaxis(jnp.broadcast_to(a, (*a.shape[:-1], length)), -1, 0), found
            )

        pieces = jnp.arange(ceil_div(self.fits, length), dtype=self._index_type)
        _, found = lax.scan(jax.checkpoint(one, prevent_cse=False), carried, (pieces, items))
        return jax.tree.map(lambda a: jnp.moveaxis(a.reshape(-1, *a.shape[2:])[: self.fits], 0, -1), found)

    def _block(self, positions: Array) -> Array:
        """A series is cut into blocks of one window, so that a window is a suffix of one and a prefix of the next."""
        series, row = jnp.divmod(positions, self.rows)
        return series * ceil_div(self.rows, self.window) + row // self.window

    def _anchors(self) -> _Anchors:
        valid = dense.rows_of(self.spec, lax.stop_gradient(self.batch)).valid
        blocks = ceil_div(self.rows, self.window)
        padding = ((0, 0), (self.lag, blocks * self.window - self.rows))
        valid = jnp.pad(jnp.broadcast_to(valid, (self.series, self.rows))[:, : self.rows - self.lag], padding)
        valid = valid.reshape(self.series, blocks, self.window)
        position = partial(lax.broadcasted_iota, self._index_type, valid.shape)
        positions = position(0) * self.rows + position(1) * self.window + position(2)
        first = jnp.where(valid, positions, self.fits).min(-1).reshape(-1)
        return _Anchors(jnp.where(first < self.fits, first, -1), jnp.where(valid, positions, -1).max(-1).reshape(-1))

    def _rows_at(self, positions: Array) -> tuple[Array, Array, Array]:
        """The regressors and response, (columns, positions); the weights; and whether each row is usable."""
        series, row = jnp.divmod(positions, self.rows)
        X, y, weights = batch = _picked(self.batch, series[None], row[None] - self.lag)
        present = (positions >= 0) & (positions < self.fits) & (row >= self.lag)
        valid = dense.rows_of(self.spec, batch, present[None]).valid[0]
        values = jnp.concatenate([X[0].T.astype(self.spec.dtype), y.astype(self.spec.dtype)])
        weights = jnp.ones_like(values[-1]) if weights is None else weights[0].astype(self.spec.dtype)
        return jnp.where(valid, values, 0), jnp.where(valid, weights, 0), valid

    def _shift(self, anchors: Array, block: Array) -> Array:
        """The values at the anchor of each of these blocks, (k, blocks). Zeros without an intercept."""
        if not self.spec.intercept:
            return jnp.zeros((self.spec.columns, len(block)), self.spec.dtype)
        values, _, _ = self._rows_at(anchors.take(block, mode="clip"))
        return jnp.pad(lax.stop_gradient(values), ((1, 0), (0, 0)))

    def _side(self, positions: Array, anchors: _Anchors, is_tail: bool) -> tuple[Blocks, _Totals]:
        """How these rows are summed, and what they add. A tail's positions decrease, and it serves the next block."""
        values, weights, valid = self._rows_at(positions)
        row = positions % self.rows
        block = self._block(positions)
        is_edge = ((row + 1) % self.window == 0) | (row == self.rows - 1) if is_tail else row % self.window == 0
        keep = (~is_edge).astype(values.dtype)
        usable_first = jnp.where(anchors.first < 0, jnp.roll(anchors.last, 1), anchors.first)
        # A TPU's float64 is already a pair, which does not round as a float does.
        is_precise = self.spec.platform != "tpu" or self.spec.dtype == np.float32
        blocks = Blocks(Scaling(self._shift(usable_first, block + 1 if is_tail else block)), is_precise=is_precise)
        (gram,) = sums.summands_of(self.spec, lax.stop_gradient(Side(values, weights, keep, blocks, None)))
        own = Blocks(Scaling(self._shift(anchors.last if is_tail else anchors.first, block)))
        (plain_gram,) = sums.summands_of(self.spec, Side(values, weights, keep, own, None))
        counts = Summands(_stacked, (valid.astype(values.dtype), jnp.log(jnp.where(valid, weights, 1))), keep)
        return blocks, _Totals(gram, counts, plain_gram)

    def _running(self, summands: _Totals, carried: _Totals | None) -> tuple[_Totals, _Totals]:
        """The running sums after the `carried` ones, and the last of them."""
        found = [sums.running(self.spec, False, *own) for own in zip(summands, carried or [None] * 3, strict=True)]
        return _Totals(*(each for each, _ in found)), _Totals(*(last for _, last in found))

    def _tail(self, ends: Array, anchors: _Anchors, after: _Totals | None) -> tuple[_Totals, _Totals]:
        """As `_running`, from the start of the last of these windows back to that of the first."""
        return self._running(self._side(ends[::-1] + 1 - self.window, anchors, is_tail=True)[1], after)

    def _suffixes(self, ends: Array, anchors: _Anchors, after: _Totals | None) -> _Totals:
        """The sums of each window's rows in the block before its own. Without `after`, they start a window later."""
        further = STEPS * ceil_div(self.window, STEPS) if after is None else 0
        found, _ = self._tail(ends[0] + jnp.arange(len(ends) + further, dtype=ends.dtype), anchors, after)
        row = ends % self.rows
        has_tail = (row >= self.window) & ((row + 1) % self.window != 0)
        return jax.tree.map(lambda a: jnp.where(has_tail, a[:, further:][:, ::-1], 0), found)

    def _no_totals(self, anchors: _Anchors) -> _Totals:
        positions = jnp.arange(STEPS, dtype=self._index_type)
        like = jax.eval_shape(lambda: self._running(self._side(positions, anchors, is_tail=False)[1], None)[1])
        return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), like)

    def _sums_after_tails(self, anchors: _Anchors) -> _Totals | None:
        """For each piece, the sums of the later rows that its suffixes reach. None if the piece can read them."""
        length = self._piece_length
        if self.window == self.rows or self.window <= length:
            return None

        def one(after: _Totals, piece: Array) -> tuple[_Totals, _Totals]:
            return self._tail(self._positions(piece, length), anchors, after)[1], after

        pieces = jnp.arange(ceil_div(self.fits + self.window, length), dtype=self._index_type)
        _, found = lax.scan(jax.checkpoint(one, prevent_cse=False), self._no_totals(anchors), pieces, reverse=True)
        return jax.tree.map(lambda a: a[: ceil_div(self.fits, length)], found)

    def _refitted(self, solver: Callable[[Layout], Solution], ends: Array, solution: Solution) -> Solution:
        """The `solution` of a piece, where the windows that have failed are solved from their rows."""
        length = len(ends)
        at_once = min(self._refits_at_once, length)
        has_failed = (solution.todo != Todo.NOTHING) & (ends < self.fits)
        (queue,) = jnp.nonzero(has_failed, size=length + at_once, fill_value=length)

        def refit(i: Array, solution: Solution) -> Solution:
            target = lax.dynamic_slice(queue, (i * at_once,), (at_once,))
            found = solver(self.select(ends.take(target, mode="clip")))
            return jax.tree.map(lambda whole, new: whole.at[..., target].set(new, mode="drop"), solution, found)

        solution = jax.tree.map(lambda a: jnp.broadcast_to(a, (*a.shape[:-1], length)), solution)
        return lax.fori_loop(0, (has_failed.sum() + at_once - 1) // at_once, refit, solution)


def _picked(per_row: Tree, series: Array, row: Array) -> Tree:
    """Entries of arrays (series or 1, rows, ...). A place that is out of range gives the nearest."""
    return jax.tree.map(lambda a: a[jnp.clip(series, 0, len(a) - 1), jnp.clip(row, 0, a.shape[1] - 1)], per_row)


def _stacked(*lines: Array) -> Sum:
    return jnp.stack(lines)
