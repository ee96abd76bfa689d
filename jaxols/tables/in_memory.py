"""A table that is held in memory, laid out for the solver."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxols.api.ols import fit_on_host
from jaxols.arrays.batching import flatten
from jaxols.formulas import coding as codings
from jaxols.formulas import design as designs
from jaxols.formulas.columns import any_absent
from jaxols.formulas.parsing import Formula, Term
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Learnt
from jaxols.formulas.values import Values
from jaxols.inference.basis import Model
from jaxols.inference.covariance import HAC, Covariance, check_lags, with_labels
from jaxols.inference.fitted import Fitted, fit_layout
from jaxols.layouts.grouped import Grouped, Labels
from jaxols.layouts.runs import runs_of
from jaxols.layouts.scattered import Scattered
from jaxols.runtime import memory
from jaxols.runtime.context import Tree
from jaxols.solver.driver import Terms
from jaxols.tables import keys, panels, reading
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request

_MANY_RESPONSES = 256  # from here on, it pays to take the groups one at a time and share each design


class InMemory:
    def __init__(self, request: Request, frame: Frame, use: Use = Use.FIT, also_absent: Any = None) -> None:
        """Rows that are `also_absent` are left out."""
        self.request, self.frame = request, frame
        self.groups = keys.groups_of(frame, request.by)
        self.timeline = panels.Timeline(request, frame, self.groups.labels)
        self.learnt: Learnt = {}
        values = reading.read(self.timeline, use, self.learnt)
        self.values = values = self._narrowed(values._replace(absent=any_absent([values.absent, also_absent])))
        self.group_count, self.sizes = self.groups.labels.count, self.groups.sizes
        check_lags(request.cov, int(self.sizes.max(initial=0)))
        levels = codings.levels_of(values)
        self.coding = codings.learn(
            request.formula, values.factors, levels, self._size_check(use), self._spanned_terms()
        )
        self.spec = designs.spec_of(self.coding, values)
        self.origins = designs.origins_of(request.formula, values, self.groups.labels)
        self.units = designs.units_of(self.coding, self.origins, self.group_count)
        self.design = designs.DesignSource(self.coding, values, self.origins, self.groups.labels.codes)

    def _narrowed(self, values: Values) -> Values:
        """With any further rows left out that the fits cannot use."""
        return values

    def _spanned_terms(self) -> Sequence[Term]:
        """Terms that the design spans without having their columns."""
        return ()

    @property
    def _shares_designs(self) -> bool:
        count = len(self.request.formula.responses)
        return count > 1 and self.group_count > 0 and (self.group_count == 1 or count >= _MANY_RESPONSES)

    def _size_check(self, use: Use) -> Callable[..., None]:
        count = len(self.request.formula.responses)
        if use is Use.WINDOWS:
            return partial(memory.check_windows, windows=len(self.frame) * count)
        designs = 1 if self._shares_designs and self.group_count == 1 else None
        robust = self.request.cov != "classical"
        return partial(memory.check_fits, fits=self.group_count * count, designs=designs, robust=robust)

    @cached_property
    def keys(self) -> Frame:
        return self.frame.take(self.request.by, self.groups.examples[: len(self.frame)])

    def _ordered_layout(self, order: np.ndarray | None) -> Grouped:
        count = len(self.design.responses)
        if order is not None and count > 1:
            order = (order + len(self.frame) * np.arange(count)[:, None]).reshape(-1)
        return Grouped.in_order(self.spec, self.design, self.design.fits(self.groups.labels), order)

    def in_sequence(self) -> tuple[Grouped, np.ndarray]:
        """The layout with each fit's rows by unit and time, and for each group whether that leaves rows tied."""
        has_ties = np.zeros(self.group_count, bool)
        if not self.timeline.is_declared:
            return self._ordered_layout(None), has_ties
        panel = self.timeline.by_unit_and_time()
        has_ties[self.groups.labels.codes[panels.tied(panel)]] = True
        return self._ordered_layout(panel.order), has_ties

    def _layout(self) -> Grouped:
        return Scattered.of(self.spec, self.design, self.design.fits(self.groups.labels))

    def _labels_or_order(self) -> tuple[list[Labels], np.ndarray | None]:
        """What the covariance needs: the labels of the rows whose scores it sums, or else the order of the rows."""
        if not isinstance(self.request.cov, HAC) or self.timeline.periods is None:
            clusters = (self.values.labels[name] for name in self.request.clusters)
            return [Labels(codes, len(labels)) for codes, labels, _ in clusters], None
        panel = self.timeline.by_time()
        return ([self.timeline.periods], None) if len(panels.tied(panel)) else ([], panel.order)

    def fit(self) -> Fitted:
        count, cov = len(self.design.responses), self.request.cov
        labels, order = self._labels_or_order()
        if self._shares_designs:
            return self._fit_shared_designs(labels, order)
        layout = self._ordered_layout(order) if isinstance(cov, HAC) and not labels else self._layout()
        stacked = [found._replace(codes=np.tile(found.codes, count)) for found in labels] if count > 1 else labels
        return fit_layout(layout, layout.first_pass(), with_labels(cov, stacked), self.units)

    def _rows_of_groups(self, order: np.ndarray | None) -> Iterator[np.ndarray]:
        """The usable rows of each group."""
        absent = self.design.absent
        codes = self.groups.labels.codes if absent is None else np.where(absent, -1, self.groups.labels.codes)
        runs = runs_of(codes if order is None else codes[order], self.group_count)
        spans = dict(zip(runs.fit, zip(runs.start, runs.size, strict=True), strict=True))
        for group in range(self.group_count):
            start, size = spans.get(group, (0, 0))
            rows = runs.rows(np.arange(start, start + size))
            yield rows if order is None else order[rows]

    def _fit_shared_designs(self, all_labels: list[Labels], order: np.ndarray | None) -> Fitted:
        """Each group as one design against all the responses."""
        design, spec, cov, parts = self.design, self.spec, self.request.cov, []
        count = len(design.responses)
        for group, rows in enumerate(self._rows_of_groups(order)):
            X, Y, weights = (np.zeros((spec.terms - spec.intercept, 1)), np.full((count, 1), np.nan), np.ones(1))
            labels = [np.zeros((1, 1), int) for _ in all_labels]
            if len(rows):
                X = np.empty((len(X), len(rows)))
                design.fill_regressors(rows, X)
                whole = len(rows) == design.rows and order is None
                Y = design.responses if whole else design.responses.take(rows, 1)
                weights = weights if design.weights is None else design.weights[rows]
                labels = [found.codes[rows][None] for found in all_labels]
            flat = flatten(spec, X.T, Y, weights if design.weighted else None, (count,), False)
            span = slice(group * count, (group + 1) * count)
            units = jax.tree.map(lambda a, span=span: a[:, span], self.units)
            parts.append(fit_on_host(flat, with_labels(cov, labels), units))
        return parts[0] if len(parts) == 1 else _concatenate(parts, spec, count)

    def per_row(self, terms: Terms, model: Model) -> Iterator[tuple[Frame, Tree]]:
        """The keys of the rows, and the results of `terms` as (responses, rows)."""
        count = len(self.design.responses)
        results = self._layout().map(terms, model, count * len(self.frame))
        yield self.frame.take(self.request.by, None), jax.tree.map(lambda a: a.reshape(count, -1), results)

    def on_same_rows(self, formula: Formula, cov: Covariance) -> "InMemory":
        """The table for another formula, without the rows that this one left out."""
        return InMemory(self.request._replace(formula=formula, cov=cov), self.frame, Use.FIT, self.values.absent)

    @property
    def names(self) -> list[str]:
        return self.frame.names


def _concatenate(parts: list[Fitted], spec: Any, count: int) -> Fitted:
    undefined_directions = any(part.meat is not None and part.meat.undefined_directions is not None for part in parts)

    def whole(part: Fitted) -> Fitted:
        if undefined_directions and part.meat is not None and part.meat.undefined_directions is None:
            part = part._replace(meat=part.meat._replace(undefined_directions=np.zeros_like(part.meat.matrix)))
        return part._replace(estimates=part.estimates._replace(p_value=None), state=part.model(spec).solution)

    def join(*leaves: np.ndarray) -> np.ndarray:
        return np.concatenate([np.broadcast_to(leaf, (*leaf.shape[:-1], count)) for leaf in leaves], -1)

    return jax.tree.map(join, *map(whole, parts))
