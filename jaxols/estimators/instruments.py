"""Two-stage least squares, as plain least squares on other columns.

With X̂ the regressors as the instruments predict them, β is the fit of y on X̂. The fit of y − (X − X̂)β on X̂ has the
same β, and the residuals y − Xβ. So its errors, scores and tests are the right ones under every covariance.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxols.inference import linear
from jaxols.inference.basis import Units
from jaxols.inference.fitted import Fitted
from jaxols.inference.sandwich import decompose
from jaxols.inference.status import Status
from jaxols.inference.withholding import withheld
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, cached_partial
from jaxols.solver.state import ALIASED, Rows, Solution, Spec


class Column(NamedTuple):
    values: np.ndarray  # for each row
    rounding: float  # relative, as it was given
    noise: np.ndarray  # for each fit, the norm of the errors that earlier steps may have left in it


class Stage(NamedTuple):
    spec: Spec
    fitted: Fitted
    per_row: Callable[[Callable[[Rows, Solution], Array], Solution], np.ndarray]

    @property
    def solution(self) -> Solution:
        return self.fitted.model(self.spec).solution


class Regress(Protocol):
    def __call__(self, columns: Sequence[Column], with_errors: bool, units: Units | None = None) -> Stage:
        """Fit the last column on the others. Only `with_errors` is it under the fit's covariance."""


class TwoStages(NamedTuple):
    fitted: Fitted
    columns: list[Column]  # those that it is the plain fit of
    first_stages: list[linear.Test]  # of the instruments, for each instrumented column
    response_norm: np.ndarray  # the root of the response's total sum of squares


def _residuals(rows: Rows, solution: Solution) -> Array:
    return decompose(rows, solution)[1] / solution.response.scale[:, None]


def root_of(solution: Solution, squares: np.ndarray) -> np.ndarray:
    """The root of one of the response's sums of squares, in the units of its column."""
    return np.sqrt(np.maximum(squares, 0) / solution.design.weight_scale) / solution.response.scale


def fit_two_stages(
    regress: Regress,
    exogenous: Sequence[Column],
    instrumented: Sequence[Column],
    instruments: Sequence[Column],
    response: Column,
    fit: np.ndarray,
    units: Units | None,
) -> TwoStages:
    """`fit` is the fit of each row."""
    predicted = []
    tests = []
    for column in instrumented:
        first = regress([*exogenous, *instruments, column], with_errors=True)
        model = first.fitted.model(first.spec)
        tests.append(
            map_fits(cached_partial(linear.test_terms_from, first.spec, first.spec.terms - len(instruments)), model)
        )
        values = column.values - np.nan_to_num(first.per_row(_residuals, model.solution))
        noise = np.hypot(column.noise, ALIASED * np.nan_to_num(root_of(model.solution, model.solution.response.tss)))
        predicted.append(column._replace(values=values, noise=noise))

    second = regress([*exogenous, *predicted, response], with_errors=False)
    values = response.values.copy()
    slopes = np.nan_to_num(second.fitted.estimates.coef[-len(instrumented) :])
    for column, prediction, slope in zip(instrumented, predicted, slopes, strict=True):
        values -= (column.values - prediction.values) * slope[fit]
    columns = [*exogenous, *predicted, response._replace(values=values)]
    final = regress(columns, with_errors=True, units=units)
    fitted = final.fitted
    found = final.fitted.estimates

    # A term that the other terms explain is only collinear. One that the instruments cannot move biases all the rest.
    if (may_be_unidentified := np.isnan(found.coef).any(0) & (found.status < Status.TOO_FEW_ROWS)).any():
        plain = regress([*exogenous, *instrumented, response], with_errors=False).fitted.estimates
        fitted = withheld(final.spec, fitted, may_be_unidentified & (plain.rank > found.rank), Status.UNIDENTIFIED)
    fitted = withheld(final.spec, fitted, found.status == Status.TOO_FEW_ROWS, Status.TOO_FEW_ROWS)
    return TwoStages(fitted, columns, tests, root_of(second.solution, second.solution.response.tss))
