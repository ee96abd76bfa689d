"""A table that is read a part at a time, and what is learnt of it in a first reading."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from jaxols import pipeline
from jaxols.formulas import coding as codings
from jaxols.formulas import columns
from jaxols.formulas import design as designs
from jaxols.formulas.design import Origin
from jaxols.formulas.factors import Categorical, Factor
from jaxols.formulas.parsing import Formula
from jaxols.formulas.reach import NeedsWholeTable
from jaxols.inference.basis import Model
from jaxols.inference.covariance import Covariance
from jaxols.inference.fitted import Fitted
from jaxols.layouts.merging import FirstPasses
from jaxols.messages import quoted
from jaxols.runtime import memory
from jaxols.runtime.context import Tree
from jaxols.runtime.trees import grown
from jaxols.solver.layout import Terms
from jaxols.solver.state import Spec
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request
from jaxols.tables.streaming import transforms, workers
from jaxols.tables.streaming.layout import StreamedLayout, refuse
from jaxols.tables.streaming.parts import Parts
from jaxols.tables.streaming.registry import Registry
from jaxols.tables.streaming.workers import Plan, Reader, Survey


class Streamed:
    """The counterpart of `InMemory`. Making one reads the table, to learn its keys and levels."""

    def __init__(self, request: Request, parts: Parts, names: list[str], rows_of: Reader | None = None) -> None:
        self.request = request
        self.parts = parts
        self.names = names
        formula = request.formula
        self.learnt = transforms.learn(request, parts)
        self._reader = Reader(request, self.learnt, rows_of)
        self._responses = len(formula.responses)
        self._levels: dict[Factor, pa.Array] = {}
        self._first: FirstPasses | None = None
        self.origins: designs.Origins = {}
        self._kinds: Any = None
        self._has_rows = False  # an empty part may not know the types of its columns
        registry = Registry()
        sizes = np.zeros(1, np.intp)
        complete = True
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
        self.group_count = registry.count
        self.sizes = sizes[order]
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
        return self.request.stacking.fits_of(groups).T.reshape(-1)

    def _spec(self, fits: int) -> Spec:
        check_size = partial(memory.check_fits, fits=fits, robust=self.request.is_robust)
        self.coding = codings.learn(self.request.formula, self._kinds.factors, self._levels, check_size)
        return designs.spec_of(self.coding, self._kinds)

    def _learn(self, found: Survey, groups: np.ndarray, count: int) -> None:
        if self._kinds is None or (found.sizes.sum() and not self._has_rows):
            self._kinds = found.values
            self._levels = dict(found.levels)
        self._has_rows = self._has_rows or bool(found.sizes.sum())
        for factor, levels in found.levels.items():
            kind = self._kinds.factors[factor]
            here = found.values.factors[factor]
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
        return pipeline.fit(self.layout(), self.request.errors, self.request.clusters, self.units)

    def layout(self) -> StreamedLayout:
        first = self._first_pass
        self._first_pass = None
        if first is None:
            merged = FirstPasses(self.spec)
            for fits, part in self.parts.map(workers.first_pass, self._plan):
                merged.add(fits, part)
            first = merged.result(np.arange(self.group_count * self._responses))
        return StreamedLayout(self.parts, self._plan, int(self.sizes.sum()), first)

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
