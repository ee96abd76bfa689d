"""Which windows are the fits of a layout, and which of those anyone will see."""

from typing import NamedTuple

import numpy as np

from jaxols.layouts.rolling.chunked import Chunked
from jaxols.runtime import trees
from jaxols.runtime.context import Tree


class Chosen(NamedTuple):
    """Some windows, numbered from 0 in the order of their last positions."""

    rows: Chunked
    least: int  # min_obs
    ends: np.ndarray | None = None  # their last positions; None for the window of every position

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.rows.count if self.ends is None else len(self.ends)

    def ends_of(self, index: np.ndarray) -> np.ndarray:
        """The last positions of these windows."""
        return index if self.ends is None else self.ends[index]

    def wanted_among(self, index: np.ndarray) -> np.ndarray:
        """Those of these windows that have enough rows, and that some row reports."""
        if not len(index):
            return index
        ends = self.ends_of(index)
        is_wanted = self.rows.usable(self.rows.windows.counted_from[ends], ends + 1) >= self.least
        if self.rows.windows.shown is not None:
            is_wanted &= self.rows.is_shown[ends]
        return index[is_wanted]

    def nearest(self, low: int, high: int) -> slice | np.ndarray:
        """For each position from `low` to below `high`, the window that ends there, or else any other."""
        if self.ends is None:
            return slice(low, high)
        return np.minimum(np.searchsorted(self.ends, np.arange(low, high)), len(self.ends) - 1)

    def picked(self, low: int, high: int, results: Tree) -> tuple[slice, Tree]:
        """The windows that end from `low` to below `high`, and their share of the `results` for those positions."""
        if self.ends is None:
            return slice(low, high), results
        span = slice(*np.searchsorted(self.ends, (low, high)))
        return span, trees.take_fits(results, self.ends[span] - low, span.stop - span.start)
