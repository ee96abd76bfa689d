"""Fits that share rows, as windows do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxols.layouts.grouped import Grouped
from jaxols.layouts.runs import Runs
from jaxols.layouts.sources import Labels, Source
from jaxols.runtime.context import Tree
from jaxols.solver.layout import Terms


class Repeated(NamedTuple):
    """A source with the `rows` of another, which may come many times."""

    source: Source
    rows: np.ndarray

    @property
    def weighted(self) -> bool:
        return self.source.weighted

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        self.source.fill(
            self.rows[rows, None] if isinstance(rows, slice) else self.rows.take(rows, mode="clip"), fits, out
        )


class Overlapping(Grouped):
    """One block of runs that may overlap. What is kept for each row is kept once for each fit that has the row."""

    name = "windows' rows"

    def _apart(self) -> tuple[Grouped, np.ndarray]:
        """The same fits with rows of their own, one fit after another, and the source's row for each."""
        (runs,) = self.blocks
        rows = runs.all_rows()
        apart = Runs(None, runs.fit, np.cumsum(runs.size) - runs.size, runs.size)
        layout = Grouped(self.spec, Repeated(self.source, rows), self.fits, len(rows), lambda: [apart], self._numbers)
        return layout, rows

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        """The results of `terms` for the rows of each fit, one fit after another."""
        return self._apart()[0].map_rows(terms, state)

    def cluster_sums(self, scores: Terms, state: Tree, labels: Sequence[Labels]) -> tuple[np.ndarray, ...]:
        layout, rows = self._apart()
        fit, first, sums = layout.cluster_sums(scores, state, [Labels(codes[rows], count) for codes, count in labels])
        return fit, rows[first], sums
