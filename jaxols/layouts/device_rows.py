"""The rows that a layout on a device stands for, and how many of them a pass may copy at a time."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.layouts.dense import Batch
from jaxols.runtime import pieces
from jaxols.runtime.context import Array, Tree, is_partitioned
from jaxols.runtime.pieces import Span
from jaxols.solver.state import Spec

_LEAST_PIECE_ON_CPU = 2**19  # values


class Size(NamedTuple):
    """The most that one piece holds. It has several fits only if it has all their rows."""

    fits: int
    rows: int


@dataclass(frozen=True)
class DeviceRows:
    """Some fits of a batch: all of them, `count` from `first` on, or those at `index`. None is copied out of it."""

    batch: Batch
    spec: Spec = field(metadata={"static": True})
    _: KW_ONLY
    first: Array | None = None
    count: int | None = field(default=None, metadata={"static": True})
    index: Array | None = None

    @property
    def fits(self) -> int:
        if self.index is not None:
            return len(self.index)
        sizes = set(self.batch.items) - {1}
        return self.count or (sizes.pop() if sizes else 1)

    @property
    def length(self) -> int:
        """The rows of each fit."""
        return self.batch.y.shape[-1]

    @property
    def bytes(self) -> int:
        """Of the whole batch."""
        return sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(self.batch))

    def within(self, fits: Span) -> Self:
        return replace(self, first=fits.first if self.first is None else self.first + fits.first, count=fits.length)

    def at(self, index: Array) -> Self:
        return replace(self, first=None, count=None, index=index if self.first is None else self.first + index)

    def values_at_once(self, share: int) -> int:
        """How many values of the working type take one `share`th of the batch's memory."""
        if self.spec.platform == "cpu":
            return max(_LEAST_PIECE_ON_CPU, sum(array.size for array in jax.tree.leaves(self.batch)) // share)
        return max(pieces.LEAST_PIECE, self.bytes // (share * self.spec.dtype.itemsize))

    @property
    def goes_whole(self) -> bool:
        """A CPU has memory to spare, and cutting arrays that XLA spreads over devices would gather them."""
        return self.spec.platform == "cpu" or is_partitioned(self.batch)

    def piece(self, share: int, reach: int = 0) -> Size:
        """For a pass that may read one `share`th of the batch at a time, with `reach` more rows at each end."""
        values = self.values_at_once(share)
        columns = self.spec.columns
        if self.index is not None:
            return Size(self.fits, max(1, values // (self.fits * columns)))
        if self.goes_whole:
            return Size(self.fits, self.length)
        return Size(max(1, values // (columns * (self.length + 2 * reach + columns))), max(1, reach, values // columns))

    def read(self, rows: Span | None = None) -> Batch:
        """These fits' arrays, or some `rows` of them."""
        batch = self.batch.flat()
        if self.index is None and self.first is None and rows is None:
            return batch
        first_row, length = (jnp.int32(0), self.length) if rows is None else (rows.first, rows.length)
        zero = jnp.zeros((), jnp.int32)

        def block(array: Array, fit: Array, fits: int) -> Array:
            starts = (fit, first_row, zero)[: array.ndim]
            return lax.dynamic_slice(array, starts, (fits, length, *array.shape[2:]), allow_negative_indices=False)

        def take(array: Array) -> Array:
            if len(array) == 1:
                return block(array, zero, 1)
            if self.index is None:
                return block(array, zero if self.first is None else self.first, self.fits)
            return jax.vmap(lambda fit: block(array, fit, 1)[0])(self.index)

        batch = jax.tree.map(take, batch)
        return batch._replace(y=jnp.broadcast_to(batch.y, (self.fits, length)))

    def read_at(self, rows: Array) -> Batch:
        """The given `rows` of what is one fit."""

        def take(array: Array) -> Array:
            fit = 0 if len(array) == 1 or self.first is None else self.first
            return array.at[fit, rows].get(mode="promise_in_bounds")[None]

        return jax.tree.map(take, self.batch.flat())

    def over_fits(self, visit: Callable[[Self, Tree, Tree], Tree], most: int, labels: Tree, per_fit: Tree) -> Tree:
        """The per-fit tree of `visit(rows, labels, per_fit)`, for at `most` so many fits at a time."""
        if most >= self.fits:
            return visit(self, labels, per_fit)
        return pieces.joined(
            lambda fits: visit(self.within(fits), fits.of(labels, 0), fits.of(per_fit, -1)), self.fits, most
        )

    def over_rows(
        self,
        visit: Callable[[Batch, Array | None], Tree],
        most: int,
        combine: Callable[[Tree, Tree], Tree] = pieces.added,
    ) -> Tree:
        """Combine `visit(batch, present)` over at `most` so many rows at a time. Rows not `present` must not count."""
        if most >= self.length:
            return visit(self.read(), None)
        return pieces.folded(lambda rows: visit(self.read(rows), present_in(rows)), self.length, most, combine)


def present_in(rows: Span) -> Array | None:
    """Which rows of a span count, as a mask that its fits share."""
    return None if rows.is_new is None else rows.is_new[None]
