"""The columns of a table as the grouped layouts read them: any rows, a chunk at a time."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxols.layouts.runs import is_sorted
from jaxols.solver.state import Spec

_MANY_ROWS = 2**12


class Source(Protocol):
    """The columns of a table, read at any rows."""

    @property
    def weighted(self) -> bool: ...

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        """Write the regressors, the response and any weights of `rows` (tiles, n) to `out` (columns, tiles, n).

        `fits` has each tile's fit. Rows that are out of range may get any values.
        A slice stands for tiles of one row each.
        """


def _prefetch(column: np.ndarray, rows: np.ndarray) -> None:
    """Read the stretch that holds shuffled `rows` in order first: memory serves that several times faster."""
    sample = rows.reshape(-1)[:: rows.size // 61]
    low, high = max(sample.min(), 0), sample.max()
    if high - low < 8 * rows.size and not is_sorted(sample):
        column[low : high : 64 // column.itemsize].max(initial=0)


def gather(column: np.ndarray, rows: np.ndarray | slice, out: np.ndarray) -> None:
    if isinstance(rows, slice):
        out[:, 0] = column[rows]
        return
    if rows.size >= _MANY_ROWS:
        _prefetch(column, rows)
    if column.dtype == out.dtype:
        column.take(rows, out=out, mode="clip")
    else:
        out[...] = column.take(rows, mode="clip")


class ArraySource(NamedTuple):
    """Contiguous float64 columns."""

    columns: Sequence[np.ndarray] | np.ndarray
    weighted: bool = False

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        for column, target in zip(self.columns, out, strict=True):
            gather(column, rows, target)


class Labels(NamedTuple):
    """A code for each row, from 0 to below `count`."""

    codes: np.ndarray
    count: int  # type: ignore[assignment]


def anchor_at(spec: Spec, source: Source, rows: np.ndarray, fits: np.ndarray | None = None) -> np.ndarray:
    """`Layout.anchor`, from a valid row of each fit, or −1."""
    values = np.zeros((spec.columns + 1, len(rows), 1))
    if spec.intercept and (rows >= 0).any():
        fits = np.arange(len(rows)) if fits is None else fits
        source.fill(rows[:, None], fits, values[1 : spec.columns + source.weighted])
        values[:, rows < 0] = 0
    return values[:-1, :, 0]
