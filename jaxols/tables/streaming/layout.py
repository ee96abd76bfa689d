"""A table in parts, as the solver sees it: a pass is the sum of the parts' passes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NoReturn

import jax
import numpy as np
import pyarrow as pa

from jaxols.layouts.grouped import gram_of_cells
from jaxols.layouts.host import HostLayout
from jaxols.layouts.runs import renumbering
from jaxols.runtime.context import Tree
from jaxols.runtime.trees import collect, take_fits
from jaxols.solver.compensated import Pairing
from jaxols.solver.layout import Scores, Terms
from jaxols.solver.state import FirstPass, Scaling
from jaxols.tables import keys
from jaxols.tables.frames import Frame
from jaxols.tables.streaming import workers
from jaxols.tables.streaming.parts import Parts
from jaxols.tables.streaming.workers import Plan


def refuse(what: str) -> NoReturn:
    raise ValueError(
        f"{what} needs all of a group's rows together, but this table is read a part at a time. "
        "Load it into memory first."
    ) from None


class StreamedLayout(HostLayout):
    name = "stream"

    def __init__(self, parts: Parts, plan: Plan, rows: int, first: FirstPass) -> None:
        """The `first` pass was made while the table's `rows` were counted, or right after."""
        self._parts = parts
        self._plan = plan
        self._rows = rows
        self._first = first
        self.spec = plan.spec
        self.fits = first.scaling.shift.shape[-1]
        self.weighted = plan.reader.request.weights is not None

    def first_pass(self) -> FirstPass:
        return self._first

    def anchor(self) -> np.ndarray:
        return self._first.scaling.shift

    def select(self, index: np.ndarray) -> "StreamedLayout":
        renumbered = renumbering(index, self.fits)
        if self._plan.renumbered is not None:
            renumbered = renumbered[self._plan.renumbered]
        plan = self._plan._replace(renumbered=renumbered)
        return StreamedLayout(self._parts, plan, self._rows, take_fits(self._first, index, len(index)))

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._add_up(partial(workers.total_of, terms), state)

    def residual_products(self, state: tuple[Scaling, Pairing]) -> np.ndarray:
        return self._add_up(workers.residual_products_of, state)

    def _add_up(self, visit: workers.Visit, state: Tree) -> Tree:
        def sums() -> Iterator[tuple[np.ndarray, Tree]]:
            seen = 0
            for rows, fits, part in self._parts.map(workers.visit_part, (self._plan, visit, state)):
                seen += rows
                yield fits, part
            if seen != self._rows:
                raise ValueError(f"the data changed between two passes, from {self._rows:,} rows to {seen:,}")

        return collect(sums(), self.fits, add=True)

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        parts = [results for _, results in self._parts.map(workers.per_row, (self._plan, terms, state))]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, -1).reshape(-1), *parts)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        refuse("the order of rows")

    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[str], lags: int = 0, own_lags: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        held: list[tuple[pa.Table, np.ndarray]] = []
        for part in self._parts.map(workers.cluster_sums, (self._plan, scores, state, tuple(labels))):
            held += [part] if len(part[0]) or not held else []
            if sum(len(cells) for cells, _ in held[1:]) > len(held[0][0]):
                held = [_same_cells_added(held)]
        cells, sums = _same_cells_added(held)
        return gram_of_cells(self.spec, self.fits, cells[0].to_numpy(), sums, lags, own_lags)


def _same_cells_added(parts: list[tuple[pa.Table, np.ndarray]]) -> tuple[pa.Table, np.ndarray]:
    cells = pa.concat_tables([cells for cells, _ in parts if len(cells)] or [parts[0][0]], promote_options="permissive")
    (codes, count), _, examples = keys.groups_of(Frame(cells), cells.column_names)
    sums = np.concatenate([sums for _, sums in parts], -1)
    return cells.take(examples), np.stack([np.bincount(codes, line, count) for line in sums]).astype(float)
