"""The cells of the factors, and what follows from which of them share rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxols.layouts.runs import is_sorted

_SAMPLE_STEP = 61
_EDGES_PER_CELL = 16  # so many nearly always connect a graph that is well connected


class Cells(NamedTuple):
    """Those of one factor. Each has rows, and they are numbered in the order of their fits."""

    codes: np.ndarray  # the cell of each row
    fit: np.ndarray  # the fit of each cell
    sizes: np.ndarray  # the rows in each cell

    def in_each_fit(self, fits: int) -> np.ndarray:
        return np.bincount(self.fit, minlength=fits)


def singletons(factors: Sequence[Cells]) -> np.ndarray | None:
    """The rows that are alone in a cell, or would be without other such rows. None if there are none."""
    lonely = [np.flatnonzero(cells.sizes == 1) for cells in factors]
    if not any(map(len, lonely)):
        return None
    rows = len(factors[0].codes)
    dropped = np.zeros(rows, bool)
    sizes = [cells.sizes.copy() for cells in factors]
    # The sum of a cell's row numbers names its last row, so a round costs only the rows that it drops.
    sums = [np.zeros(len(cells.sizes), np.int64) for cells in factors]
    for cells, total in zip(factors, sums, strict=True):
        np.add.at(total, cells.codes, np.arange(rows))
    while any(map(len, lonely)):
        leaving = np.unique(np.concatenate([total[at] for total, at in zip(sums, lonely, strict=True)]))
        dropped[leaving] = True
        for j, cells in enumerate(factors):
            left = cells.codes[leaving]
            np.subtract.at(sizes[j], left, 1)
            np.subtract.at(sums[j], left, leaving)
            lonely[j] = left[sizes[j][left] == 1]
    return dropped


def one_of_each(cells: Cells, values: np.ndarray) -> np.ndarray:
    """For each cell, the value in one of its rows."""
    if is_sorted(cells.codes):
        return values[np.cumsum(cells.sizes) - 1]
    found = np.empty(len(cells.fit), values.dtype)
    found[cells.codes] = values
    return found


def is_constant_within(cells: Cells, values: np.ndarray, fits: int) -> np.ndarray:
    """For each fit, whether all the rows of a cell have the same value."""
    varies = np.zeros(fits, bool)
    example = one_of_each(cells, values)
    for rows in (slice(None, None, _SAMPLE_STEP), slice(None)):
        codes = cells.codes[rows]
        varies[cells.fit[codes[example.take(codes) != values[rows]]]] = True
        if varies.all():
            break
    return ~varies


class Components(NamedTuple):
    """The sets of cells of two factors that shared rows connect. Effects can be compared only within one."""

    first: np.ndarray  # the component of each cell of the first factor
    second: np.ndarray
    fit: np.ndarray  # of each component


def _connected(count: int, left: np.ndarray, right: np.ndarray) -> tuple[int, np.ndarray]:
    from scipy import sparse

    joins = left != right
    edges = sparse.coo_array((np.ones(joins.sum(), bool), (left[joins], right[joins])), (count, count))
    return sparse.csgraph.connected_components(edges.tocsr(), directed=False)


def components(first: Cells, second: Cells) -> Components:
    """A row joins its cell of `second` to one that stands for its cell of `first`. Some of the rows often suffice."""
    stand_in = one_of_each(first, second.codes)
    cells = len(second.fit)
    step = max(1, len(first.codes) // (_EDGES_PER_CELL * cells + 1000))
    some = np.random.default_rng(0).integers(step, size=len(first.codes) // step)
    some += np.arange(len(some)) * step
    count, labels = _connected(cells, stand_in[first.codes[some]], second.codes[some])
    if step > 1 and count > 1 + np.count_nonzero(np.diff(second.fit)):
        count, merged = _connected(count, labels[stand_in][first.codes], labels[second.codes])
        labels = merged[labels]
    fit = np.empty(count, second.fit.dtype)
    fit[labels] = second.fit
    return Components(labels[stand_in], labels, fit)
