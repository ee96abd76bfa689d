"""A table that is held in memory, laid out for the solver."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxols.arrays.batching import flatten
from jaxols.arrays.ols import fit_on_host
from jaxols.inference.basis import Model
from jaxols.inference.covariance import HAC, Cluster
from jaxols.inference.fitting import Fitted, fit_layout
from jaxols.layouts.grouped import Grouped, Labels
from jaxols.layouts.runs import runs_of
from jaxols.layouts.scattered import Scattered
from jaxols.runtime.context import Tree
from jaxols.solver.driver import Terms
from jaxols.tables import coding as codings
from jaxols.tables import design as designs
from jaxols.tables import keys, reading
from jaxols.tables.expressions import any_absent
from jaxols.tables.formula import Formula
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request
from jaxols.tables.times import order_of

_MANY_RESPONSES = 256  # from here on, it pays to take the groups one at a time and share each design


class InMemory:
    def __init__(self, request: Request, frame: Frame, also_absent: Any = None, all_at_once: bool = True) -> None:
        """Rows that are `also_absent` are left out. Unless `all_at_once`, fits keep no matrices."""
        self.request, self.frame = request, frame
        self.groups = keys.groups_of(frame, request.by)
        self.state: dict[str, Any] = {}
        values = reading.read(request, frame, self.state, self.groups.labels.codes)
        self.values = values = values._replace(absent=any_absent([values.absent, also_absent]))
        self.group_count, self.sizes = self.groups.labels.count, self.groups.sizes
        responses = len(request.formula.responses) if request.by or request.cov != "classical" else 1
        fits = self.group_count * responses if all_at_once else 1
        self.coding = codings.learn(request.formula, values.factors, codings.levels_of(values), fits)
        self.spec = designs.spec_of(self.coding, values)
        self.origins = designs.origins_of(request.formula, values, self.groups.labels)
        self.units = designs.units_of(self.coding, self.origins, self.group_count)
        self.design = designs.Design(self.coding, values, self.origins, self.groups.labels.codes)

    @cached_property
    def keys(self) -> Frame:
        return self.frame.take(self.request.by, self.groups.examples[: len(self.frame)])

    @property
    def sample(self) -> Frame:
        return self.frame

    def time_order(self) -> np.ndarray | None:
        return None if self.values.times is None else order_of(self.values.times)

    def ordered_layout(self) -> Grouped:
        order, count = self.time_order(), len(self.design.responses)
        if order is not None and count > 1:
            order = (order + len(self.frame) * np.arange(count)[:, None]).reshape(-1)
        return Grouped.in_order(self.spec, self.design, self.design.fits(self.groups.labels), order)

    def _layout(self) -> Grouped:
        return Scattered.of(self.spec, self.design, self.design.fits(self.groups.labels))

    def fit(self) -> Fitted:
        count, cov = len(self.design.responses), self.request.cov
        if count > 1 and self.group_count and (self.group_count == 1 or count >= _MANY_RESPONSES):
            return self._fit_shared_designs()
        layout = self._layout() if isinstance(cov, str | Cluster) else self.ordered_layout()
        if isinstance(cov, HAC):
            cov = HAC(cov.lags)
        if isinstance(cov, Cluster):
            found = (self.values.labels[name] for name in cov.by)
            cov = Cluster(*(Labels(np.tile(c, count) if count > 1 else c, len(labels)) for c, labels, _ in found))
        return fit_layout(layout, layout.first_pass(), cov, self.units)

    def _rows_of_groups(self) -> Iterator[np.ndarray]:
        """The usable rows of each group, in time order."""
        absent, order = self.design.absent, self.time_order()
        codes = self.groups.labels.codes if absent is None else np.where(absent, -1, self.groups.labels.codes)
        runs = runs_of(codes if order is None else codes[order], self.group_count)
        spans = dict(zip(runs.fit, zip(runs.start, runs.size, strict=True), strict=True))
        for group in range(self.group_count):
            start, size = spans.get(group, (0, 0))
            rows = runs.rows(np.arange(start, start + size))
            yield rows if order is None else order[rows]

    def _fit_shared_designs(self) -> Fitted:
        """Each group as one design against all the responses."""
        design, spec, cov, parts = self.design, self.spec, self.request.cov, []
        count = len(design.responses)
        for group, rows in enumerate(self._rows_of_groups()):
            X, Y, weights = (np.zeros((spec.terms - spec.intercept, 1)), np.full((count, 1), np.nan), np.ones(1))
            labels = [np.zeros((1, 1), int) for _ in self.request.clusters]
            if len(rows):
                X = np.empty((len(X), len(rows)))
                design.fill_regressors(rows, X)
                whole = len(rows) == design.rows and self.request.time is None
                Y = design.responses if whole else design.responses.take(rows, 1)
                weights = weights if design.weights is None else design.weights[rows]
                labels = [self.values.labels[name].codes[rows][None] for name in self.request.clusters]
            flat = flatten(spec, X.T, Y, weights if design.weighted else None, (count,), False)
            span = slice(group * count, (group + 1) * count)
            units = jax.tree.map(lambda a, span=span: a[:, span], self.units)
            parts.append(
                fit_on_host(flat, Cluster(*labels) if labels else HAC(cov.lags) if isinstance(cov, HAC) else cov, units)
            )
        return parts[0] if len(parts) == 1 else _concatenate(parts, spec, count)

    def per_row(self, terms: Terms, model: Model) -> Iterator[tuple[Frame, Tree]]:
        """The keys of the rows, and the results of `terms` as (responses, rows)."""
        count = len(self.design.responses)
        results = self._layout().map(terms, model, count * len(self.frame))
        yield self.frame.take(self.request.by, None), jax.tree.map(lambda a: a.reshape(count, -1), results)

    def on_same_rows(self, formula: Formula) -> "InMemory":
        """The table for another formula, without the rows that this one left out."""
        return InMemory(self.request._replace(formula=formula, cov="classical"), self.frame, self.values.absent)

    @property
    def names(self) -> list[str]:
        return self.frame.names


def _concatenate(parts: list[Fitted], spec: Any, count: int) -> Fitted:
    blind = any(part.meat is not None and part.meat.blind is not None for part in parts)

    def whole(part: Fitted) -> Fitted:
        if blind and part.meat is not None and part.meat.blind is None:
            part = part._replace(meat=part.meat._replace(blind=np.zeros_like(part.meat.matrix)))
        return part._replace(estimates=part.estimates._replace(p_value=None), state=part.model(spec).solution)

    def join(*leaves: np.ndarray) -> np.ndarray:
        return np.concatenate([np.broadcast_to(leaf, (*leaf.shape[:-1], count)) for leaf in leaves], -1)

    return jax.tree.map(join, *map(whole, parts))
