"""A table whose columns are projected before the fit: off absorbed effects, onto instruments, or both."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxols import pipeline
from jaxols.estimators import instruments
from jaxols.estimators.absorbing import ranks
from jaxols.estimators.absorbing.absorption import Absorption, absorb
from jaxols.estimators.instruments import Column, Stage, TwoStages, root_of
from jaxols.formulas import design as designs
from jaxols.formulas.columns import any_absent
from jaxols.formulas.parsing import Formula, Term
from jaxols.formulas.reach import Use
from jaxols.formulas.values import Values
from jaxols.inference import linear
from jaxols.inference.basis import Units
from jaxols.inference.covariance import Covariance
from jaxols.inference.errors import Needs
from jaxols.inference.estimates import Estimates
from jaxols.inference.fitted import Fitted
from jaxols.inference.status import Status
from jaxols.inference.withholding import withheld
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.scattered import layout_of_groups
from jaxols.layouts.sources import ArraySource, Labels
from jaxols.runtime import chunks, memory, threads
from jaxols.solver.state import Absorbed, Spec, with_intercept
from jaxols.tables import cells
from jaxols.tables.in_memory import InMemory

_PIECE_ROWS = 2**16


class Findings(NamedTuple):
    """What such a fit has to report, beyond what every fit has."""

    r2_within: np.ndarray
    absorbed_rank: np.ndarray
    first_stages: list[linear.Test]


def _share_explained(residual_norm: np.ndarray, total_norm: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return 1 - np.where(total_norm > 0, residual_norm / total_norm, np.nan) ** 2


def _without_terms(found: Estimates) -> Estimates:
    """For a formula of effects alone, where the solver had a column of zeros in place of terms."""
    status = np.select([found.nobs == 0, found.nobs > found.rank], [Status.EMPTY, Status.OK], Status.SATURATED)
    none = found.coef[:0]
    return found._replace(coef=none, std_error=none, p_value=none, status=status.astype(np.int8))


class Projected(InMemory):
    """It holds the projected columns, for the rows that are `used`. Its layouts are of those rows."""

    used: cells.Used
    absorption: Absorption | None = None
    findings: Findings
    _columns: list[Column]  # the regressors of the final fit, and its response
    _weights: np.ndarray | None

    def _narrowed(self, values: Values) -> Values:
        formula = self.request.formula
        rows = len(self.frame)
        effects = [[values.effects[factor] for factor in effect] for effect in formula.effects]
        self.used = cells.used_rows(designs.stacked_fits(values, self.groups.labels), effects)
        if not self.used.singletons.any():
            return values
        unused = np.ones(rows, bool)
        unused[self.request.stacking.table_rows(self.used.rows, rows)] = False
        return values._replace(absent=any_absent([values.absent, unused]))

    def _spanned_terms(self) -> Sequence[Term]:
        formula = self.request.formula
        return cells.absorbed_margins(formula, self.values, self.used, len(self.frame)) if formula.effects else ()

    def _size_check(self, use: Use) -> Callable[..., None]:
        def check(terms: int, advice: str) -> None:
            copied = len(self.used.rows) * (terms + 3) + sum(len(c.fit) for c in self.used.factors) * (terms + 12)
            memory.check_fits(terms, self.fit_count, robust=True, copied=copied, advice=advice)

        return check

    @property
    def fit_count(self) -> int:
        return len(self.used.singletons)

    def _filled(self) -> tuple[np.ndarray, list[float]]:
        """The instruments, terms, response and any weights, as (columns, used rows), and the rounding of each."""
        coding = self.coding
        rows = self.used.rows
        first = int(self.spec.intercept)
        rounding = list(self.spec.rounding[first:])
        fillers = []
        if coding.instruments:
            formula = coding.formula._replace(terms=coding.formula.instruments)
            theirs = coding._replace(formula=formula, products=coding.instruments)
            values = self.values
            origins = designs.origins_of(formula, values, self.groups.labels)
            fillers.append(designs.DesignSource(theirs, values, origins, self.groups.labels.codes).fill_regressors)
            rounding[:0] = designs.spec_of(theirs, values).rounding[first:-1]
        found = np.zeros((len(rounding) + self.design.weighted, len(rows)))
        start = len(rounding) - self.spec.columns

        def fill(span: slice) -> None:
            at = rows[span].astype(np.intp)
            self.design.fill(at, at, found[start + first :, span])
            for filler in fillers:
                filler(self.request.stacking.table_rows(at, len(self.frame)), found[:, span])

        list(threads.in_parallel(fill, chunks.spans(len(rows), _PIECE_ROWS)))
        return found, rounding

    def _ordered_layout(self, order: np.ndarray | None) -> Grouped:
        return self._layout_of(self._columns, self._positions(order))

    def _positions(self, order: np.ndarray | None) -> np.ndarray:
        """The used rows, when the table's are taken in this `order`, or else as given."""
        positions = np.full(len(self.design.responses) * len(self.frame), -1)
        positions[self.used.rows] = np.arange(len(self.used.rows))
        if order is not None:
            positions = self.request.stacking.unstacked(positions)[:, order]
        return positions[positions >= 0]

    def _layout(self) -> Grouped:
        return self._layout_of(self._columns, None)

    def _layout_of(self, columns: Sequence[Column], order: np.ndarray | None) -> Grouped:
        intercept = self.spec.intercept
        weights = [] if self._weights is None else [self._weights]
        spec = Spec(
            intercept, with_intercept(intercept, 0.0, [column.rounding for column in columns]), self.spec.platform
        )
        source = ArraySource([column.values for column in columns] + weights, bool(weights))
        fits = Labels(self.used.fit, self.fit_count)
        return layout_of_groups(spec, source, fits) if order is None else Grouped.in_order(spec, source, fits, order)

    def _regressor(self) -> instruments.Regress:
        """What fits columns of the used rows, counting the degrees of freedom that the effects took."""
        errors = self.request.errors
        used = self.used
        fits = self.fit_count
        labels, order = self.labels_or_order()
        rows = self.request.stacking.table_rows(used.rows, len(self.frame))
        labels = [found._replace(codes=found.codes.take(rows)) for found in labels]
        order = self._positions(order) if errors.needs is Needs.ORDER and not labels else None
        rank, nested = np.zeros((2, fits))
        if self.absorption is not None:
            factors = [used.factors[j] for j in used.by_size]
            rank += ranks.rank_of(factors, fits)
            nested += ranks.nested_rank(factors, fits, [way.codes for way in labels]) if self.request.clusters else 0

        def regress(columns: Sequence[Column], with_errors: bool, units: Units | None = None) -> Stage:
            layout = self._layout_of(columns, order if with_errors else None)
            noise = np.array(
                with_intercept(self.spec.intercept, np.zeros(fits), [column.noise for column in columns[:-1]])
            )
            layout.absorbed = Absorbed(rank, nested, noise)
            fitted = pipeline.fit(layout, errors, labels, units) if with_errors else pipeline.fit(layout, units=units)
            return Stage(layout.spec, fitted, layout.map_rows)

        return regress

    def _absorbed_columns(self) -> list[Column]:
        """The instruments, terms and response, less their effects."""
        values, rounding = self._filled()
        used = self.used
        self._weights = values[-1] if self.design.weighted else None
        values = values[: len(rounding)]
        noise = np.zeros((len(rounding), self.fit_count))
        if used.factors and len(used.rows):
            factors = [used.factors[j] for j in used.by_size]
            found = absorb(values, rounding, factors, used.fit, self.fit_count, self._weights)
            in_formula = [found.effects[used.by_size.index(j)] for j in range(len(factors))]
            self.absorption = found._replace(effects=in_formula)
            noise = found.noise.T
        return list(map(Column, values, rounding, noise))

    def _regressed(self, columns: list[Column]) -> TwoStages:
        """Without instruments there is only the second stage."""
        regress = self._regressor()
        units = self.units
        if units is not None and not self.spec.intercept:  # effects take up any origin, as an intercept would
            units = units._replace(origin=0 * units.origin)
        if not self.coding.instrumented:
            stage = regress(columns, True, units)
            solution = stage.solution
            return TwoStages(
                stage.fitted._replace(state=solution), columns, [], root_of(solution, solution.response.tss)
            )
        start = len(columns) - self.spec.columns + self.spec.intercept
        split = len(columns) - 1 - self.coding.instrumented
        roles = columns[start:split], columns[split:-1], columns[:start], columns[-1]
        return instruments.fit_two_stages(regress, *roles, self.used.fit, units)

    def fit(self) -> Fitted:
        fitted, self._columns, first_stages, within = self._regressed(self._absorbed_columns())
        found = fitted.estimates
        solution = fitted.model(self.spec).solution
        assert solution.design.absorbed is not None
        residual = np.where(found.rank > 0, root_of(solution, solution.response.rss), np.nan)
        r2 = _share_explained(residual, within if self.absorption is None else self.absorption.norms[:, -1])
        with np.errstate(divide="ignore"):
            found = found._replace(r2=r2, ess_over_rss=r2 / (1 - r2))
        rank = solution.design.absorbed.rank.astype(int)
        self.findings = Findings(_share_explained(residual, within), rank, first_stages)
        fitted = fitted._replace(estimates=found if self.coding.terms else _without_terms(found), state=solution)
        if self.absorption is None:
            return fitted
        return withheld(self.spec, fitted, ~self.absorption.is_settled, Status.UNSETTLED)

    def stacked(self, values: np.ndarray) -> np.ndarray:
        """Values of the used rows, as (responses, rows), with NaN for the others."""
        found = np.full(len(self.design.responses) * len(self.frame), np.nan)
        found[self.used.rows] = values
        return self.request.stacking.unstacked(found)

    def leverage_of_effects(self) -> np.ndarray:
        """For each used row. It is known only for one factor and no instruments."""
        if len(self.used.factors) != 1 or self.coding.instrumented:
            return np.full(len(self.used.rows), np.nan)
        codes = self.used.factors[0].codes
        return (1 if self._weights is None else self._weights) / np.bincount(codes, self._weights)[codes]

    def on_same_rows(self, formula: Formula, cov: Covariance) -> InMemory:
        kind = Projected if formula.is_projected else InMemory
        return kind(
            self.request._replace(formula=formula, cov=cov), self.frame, Use.FIT, self.values.absent, self.beside
        )
