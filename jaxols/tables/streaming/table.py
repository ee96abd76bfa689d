"""A table in parts, as the solver sees it: a pass is the sum of the parts' passes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from jaxols.formulas import coding as codings
from jaxols.formulas import columns
from jaxols.formulas import design as designs
from jaxols.formulas.design import Origin
from jaxols.formulas.factors import Categorical, Factor
from jaxols.formulas.parsing import Formula
from jaxols.formulas.reach import NeedsWholeTable
from jaxols.inference.basis import Model
from jaxols.inference.covariance import Covariance
from jaxols.inference.fitted import Fitted, fit_layout
from jaxols.layouts.grouped import gram_of_cells
from jaxols.layouts.host import HostLayout
from jaxols.messages import quoted
from jaxols.runtime import memory
from jaxols.runtime.context import Tree
from jaxols.runtime.trees import collect
from jaxols.solver.driver import Terms
from jaxols.tables import keys
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request
from jaxols.tables.streaming import transforms, workers
from jaxols.tables.streaming.merging import FirstPasses, Registry, grown
from jaxols.tables.streaming.parts import Parts
from jaxols.tables.streaming.workers import Plan, Reader, Survey


def refuse(what: str) -> NoReturn:
    raise ValueError(
        f"{what} needs all of a group's rows together, but this table is read a part at a time. "
        "Load it into memory first."
    ) from None


class _Layout(HostLayout):
    def __init__(self, parts: Parts, plan: Plan, rows: int, anchors: np.ndarray) -> None:
        self.parts, self.plan, self.rows, self.anchors = parts, plan, rows, anchors
        self.spec, self.fits = plan.spec, anchors.shape[-1]

    def anchor(self) -> np.ndarray:
        return self.anchors

    def select(self, index: np.ndarray) -> "_Layout":
        renumbered = np.full(self.fits, -1)
        renumbered[index] = np.arange(len(index))
        if self.plan.renumbered is not None:
            renumbered = np.r_[renumbered, -1][self.plan.renumbered]
        return _Layout(self.parts, self.plan._replace(renumbered=renumbered), self.rows, self.anchors[:, index])

    def total(self, terms: Terms, state: Tree) -> Tree:
        def sums() -> Iterator[tuple[np.ndarray, Tree]]:
            seen = 0
            for rows, fits, part in self.parts.map(workers.total, (self.plan, terms, state)):
                seen += rows
                yield fits, part
            if seen != self.rows:
                raise ValueError(f"the data changed between two passes, from {self.rows:,} rows to {seen:,}")

        return collect(sums(), self.fits, add=True)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        refuse("the order of rows")

    def cluster_gram(self, scores: Terms, state: Tree, labels: Sequence[str], lags: int = 0) -> Tree:
        held: list[tuple[pa.Table, np.ndarray]] = []
        for part in self.parts.map(workers.cluster_sums, (self.plan, scores, state, tuple(labels))):
            held += [part] if len(part[0]) or not held else []
            if sum(len(cells) for cells, _ in held[1:]) > len(held[0][0]):
                held = [_same_cells_added(held)]
        cells, sums = _same_cells_added(held)
        return gram_of_cells(self.spec, self.fits, cells[0].to_numpy(), sums, lags)


def _same_cells_added(parts: list[tuple[pa.Table, np.ndarray]]) -> tuple[pa.Table, np.ndarray]:
    cells = pa.concat_tables([cells for cells, _ in parts if len(cells)] or [parts[0][0]], promote_options="permissive")
    (codes, count), _, examples = keys.groups_of(Frame(cells), cells.column_names)
    sums = np.concatenate([sums for _, sums in parts], -1)
    return cells.take(examples), np.stack([np.bincount(codes, line, count) for line in sums]).astype(float)


class Streamed:
    """The counterpart of `InMemory`. Making one reads the table, to learn its keys and levels."""

    def __init__(self, request: Request, parts: Parts, names: list[str], rows_of: Reader | None = None) -> None:
        self.request, self.parts, self.names, formula = request, parts, names, request.formula
        self.learnt = transforms.learn(request, parts)
        self._reader, self._responses = Reader(request, self.learnt, rows_of), len(formula.responses)
        self._levels: dict[Factor, pa.Array] = {}
        self._first: FirstPasses | None = None
        self.origins: designs.Origins = {}
        self._kinds: Any = None
        self._has_rows = False  # an empty part may not know the types of its columns
        registry, sizes, complete = Registry(), np.zeros(1, np.intp), True
        untested = []

        for found in parts.map(workers.survey, self._reader):
            groups = registry.number(found.keys, len(found.sizes))
            sizes = grown(sizes, registry.count)
            sizes[groups] += found.sizes
            self._learn(found, groups, registry.count)
            untested += [found.untested] if found.sizes.sum() else []
            complete &= found.first is not None
            if complete and found.first is not None:
                self._first = self._first or FirstPasses(self._spec(1))
                memory.check_fits(self._first.spec.terms, registry.count * self._responses)
                self._first.add(self._fits_of(groups), found.first)

        if len(untested) > 1 and (doubtful := set.intersection(*untested)):
            raise NeedsWholeTable(f"{quoted(min(doubtful))}, which may depend on other rows,")
        self.keys, order = registry.sorted()
        self.group_count, self.sizes = registry.count, sizes[order]
        self.spec = self._spec(self.group_count * self._responses)
        self.origins = {
            name: Origin(grown(values, registry.count, np.nan)[order], ticks)
            for name, (values, ticks) in self.origins.items()
        }
        self.units = designs.units_of(self.coding, self.origins, self.group_count)
        self._plan = Plan(self._reader, self.keys, self.group_count, self.coding, self.origins, self.spec)
        self._first_pass = self._first.result(self._fits_of(order)) if complete and self._first else None
        self._first = None

    def _fits_of(self, groups: np.ndarray) -> np.ndarray:
        return (groups[:, None] * self._responses + np.arange(self._responses)).reshape(-1)

    def _spec(self, fits: int) -> Any:
        check_size = partial(memory.check_fits, fits=fits, robust=self.request.cov != "classical")
        self.coding = codings.learn(self.request.formula, self._kinds.factors, self._levels, check_size)
        return designs.spec_of(self.coding, self._kinds)

    def _learn(self, found: Survey, groups: np.ndarray, count: int) -> None:
        if self._kinds is None or (found.sizes.sum() and not self._has_rows):
            self._kinds, self._levels = found.values, dict(found.levels)
        self._has_rows = self._has_rows or bool(found.sizes.sum())
        for factor, levels in found.levels.items():
            kind, here = self._kinds.factors[factor], found.values.factors[factor]
            if not (isinstance(kind, Categorical) and isinstance(here, Categorical)) or kind.given is not None:
                continue
            same_order = kind.levels.ordered and kind.levels.labels.equals(here.levels.labels)
            self._kinds.factors[factor] = kind._replace(levels=kind.levels._replace(ordered=same_order))
            both = columns.union(factor.name, self._levels[factor], levels)
            order = kind.levels.labels
            self._levels[factor] = order.filter(columns.positions_in(both, order) >= 0) if same_order else both
            if len(both) > memory.MAX_TERMS + 1:
                self._spec(1)  # refuses the design now, not after the whole table
        for name, (values, ticks) in found.origins.items():
            known = grown(self.origins.get(name, Origin(np.full(1, np.nan), ticks)).values, count, np.nan)
            known[groups] = np.where(np.isnan(known[groups]), values, known[groups])
            self.origins[name] = Origin(known, ticks)

    def fit(self) -> Fitted:
        first, self._first_pass = self._first_pass, None
        if first is None:
            merged = FirstPasses(self.spec)
            for fits, part in self.parts.map(workers.first_pass, self._plan):
                merged.add(fits, part)
            first = merged.result(np.arange(self.group_count * self._responses))
        layout = _Layout(self.parts, self._plan, int(self.sizes.sum()), first.scaling.shift)
        return fit_layout(layout, first, self.request.cov, self.units)

    def in_sequence(self) -> NoReturn:
        refuse("diagnostics()")

    def per_row(self, terms: Terms, model: Model) -> Iterator[tuple[Frame, Tree]]:
        return self.parts.map(workers.per_row, (self._plan, terms, model))

    def on_same_rows(self, formula: Formula, cov: Covariance) -> "Streamed":
        try:
            transforms.check(formula)
            return Streamed(self.request._replace(formula=formula, cov=cov), self.parts, self.names, self._reader)
        except NeedsWholeTable as obstacle:
            refuse(str(obstacle))
