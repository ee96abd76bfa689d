"""A table that is held in memory, laid out for the solver."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import jax
import numpy as np

from jaxols import pipeline
from jaxols.formulas import coding as codings
from jaxols.formulas import design as designs
from jaxols.formulas.columns import any_absent
from jaxols.formulas.parsing import Formula, Term
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Learnt
from jaxols.formulas.values import Values
from jaxols.inference.basis import Model
from jaxols.inference.covariance import Covariance, check_lags
from jaxols.inference.errors import Needs
from jaxols.inference.fitted import Fitted
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.scattered import layout_of_groups
from jaxols.layouts.sources import Labels
from jaxols.runtime import memory
from jaxols.runtime.context import Tree
from jaxols.solver.layout import Layout, Terms
from jaxols.tables import keys, panels, reading
from jaxols.tables.beside import Beside
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request
from jaxols.tables.shared_designs import fit_each_group, one_design

_MANY_RESPONSES = 256  # from here on, it pays to take the groups one at a time and share each design


class InMemory:
    """A table's groups and design, from which it makes the layout that each job needs."""

    def __init__(
        self,
        request: Request,
        frame: Frame,
        use: Use = Use.FIT,
        also_absent: np.ndarray | None = None,
        beside: Beside | None = None,
    ) -> None:
        """Rows that are `also_absent` are left out."""
        self.request = request
        self.frame = frame
        self.beside = beside = beside or Beside()
        self.groups = keys.groups_of(frame, request.by)
        self.timeline = panels.Timeline(request.of_columns, frame, self.groups.labels)
        self.learnt: Learnt = dict(beside.learnt)
        values = reading.read(self.timeline, use, self.learnt)
        if beside.responses is not None:
            values = values._replace(responses=beside.responses)
        if beside.weights is not None:
            values = values._replace(weights=beside.weights)
        self.values = values = self._narrowed(values._replace(absent=any_absent([values.absent, also_absent])))
        self.group_count = self.groups.labels.count
        self.sizes = self.groups.sizes
        check_lags(request.errors, int(self.sizes.max(initial=0)))
        levels = {factor: beside.levels.get(factor, own) for factor, own in codings.levels_of(values).items()}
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
    def _is_one_matrix(self) -> bool:
        """Whether the fits are the rows of a matrix, which is then read in place however it lies in memory."""
        request = self.request
        return request.response_matrix and not (request.by or request.formula.is_projected) and len(self.frame) > 0

    @property
    def _shares_designs(self) -> bool:
        if self._is_one_matrix:
            return True
        count = len(self.request.formula.responses)
        return count > 1 and self.group_count > 0 and (self.group_count == 1 or count >= _MANY_RESPONSES)

    def _size_check(self, use: Use) -> Callable[..., None]:
        count = len(self.request.formula.responses)
        if use is Use.WINDOWS:
            return partial(memory.check_windows, windows=len(self.frame) * count)
        designs = 1 if self._shares_designs and self.group_count == 1 and not self.request.weight_matrix else None
        return partial(memory.check_fits, fits=self.group_count * count, designs=designs, robust=self.request.is_robust)

    @cached_property
    def keys(self) -> Frame:
        return self.frame.take(self.request.by, self.groups.examples[: len(self.frame)])

    def _ordered_layout(self, order: np.ndarray | None) -> Grouped:
        if order is not None:
            order = self.request.stacking.stacked_order(order, len(self.frame))
        return Grouped.in_order(self.spec, self.design, self.design.fits(self.groups.labels), order)

    def _layout_in_order(self, order: np.ndarray | None) -> Layout:
        return one_design(self.spec, self.design, order) if self._is_one_matrix else self._ordered_layout(order)

    def in_sequence(self) -> tuple[Layout, np.ndarray]:
        """The layout with each fit's rows by unit and time, and for each group whether that leaves rows tied."""
        has_ties = np.zeros(self.group_count, bool)
        if not self.timeline.is_declared:
            return self._layout_in_order(None), has_ties
        panel = self.timeline.by_unit_and_time()
        has_ties[self.groups.labels.codes[panels.tied(panel)]] = True
        return self._layout_in_order(panel.order), has_ties

    def _layout(self) -> Grouped:
        return layout_of_groups(self.spec, self.design, self.design.fits(self.groups.labels))

    def labels_or_order(self) -> tuple[list[Labels], np.ndarray | None]:
        """What the covariance needs: the labels of the rows whose scores it sums, or else the order of the rows."""
        if self.request.errors.needs is not Needs.ORDER or self.timeline.periods is None:
            clusters = (self.values.labels[name] for name in self.request.clusters)
            return [Labels(codes, len(labels)) for codes, labels, _ in clusters], None
        panel = self.timeline.by_time()
        return ([self.timeline.periods], None) if len(panels.tied(panel)) else ([], panel.order)

    def fit(self) -> Fitted:
        """Fit each group and response."""
        errors = self.request.errors
        labels, order = self.labels_or_order()
        if self._shares_designs:
            return fit_each_group(self.spec, self.design, self.groups.labels, errors, labels, order, self.units)
        layout = self._ordered_layout(order) if errors.needs is Needs.ORDER and not labels else self._layout()
        return pipeline.fit(layout, errors, list(map(self.request.stacking.stacked_labels, labels)), self.units)

    def row_keys(self) -> Frame:
        """The keys of each input row, and its label if that matched it to a matrix."""
        found = self.frame.take(self.request.by, None)
        samples = self.beside.samples
        if samples is None or samples.name in self.request.by:
            return found
        return Frame(found.with_results({samples.name: samples.labels}))

    def map_rows(self, terms: Terms, model: Model) -> Tree:
        """The results of `terms` for each row, as (responses, rows)."""
        if self._is_one_matrix:
            return one_design(self.spec, self.design, None).map_rows(terms, model)
        return jax.tree.map(self.request.stacking.unstacked, self._layout().map_rows(terms, model))

    def per_row(self, terms: Terms, model: Model) -> Iterator[tuple[Frame, Tree]]:
        """The keys of the rows, and the results of `terms` as (responses, rows)."""
        yield self.row_keys(), self.map_rows(terms, model)

    def on_same_rows(self, formula: Formula, cov: Covariance) -> "InMemory":
        """The table for another formula, without the rows that this one left out."""
        return InMemory(
            self.request._replace(formula=formula, cov=cov), self.frame, Use.FIT, self.values.absent, self.beside
        )

    @property
    def names(self) -> list[str]:
        return self.frame.names
