"""A regression for the window that ends at each row of a table."""

import os
from collections.abc import Sequence

import jax
import numpy as np

from jaxols.estimators.windows import reports
from jaxols.estimators.windows.host import Roller
from jaxols.files import Files
from jaxols.formulas.parsing import Context
from jaxols.formulas.reach import Use
from jaxols.inference import covariance
from jaxols.inference.covariance import Covariance
from jaxols.layouts.rolling.windows import Rule, Span, windows_of
from jaxols.layouts.sources import Labels
from jaxols.results.rolling_fit import RollingFit
from jaxols.results.table_labels import labels_of_windows
from jaxols.runtime.trees import take_fits
from jaxols.tables import matrices, sources
from jaxols.tables.frames import Data
from jaxols.tables.in_memory import InMemory
from jaxols.tables.request import Call, Request, context_or_callers


def _check_unit(request: Request, rule: Rule) -> None:
    """A `unit` that is not the `by` makes windows that pool the units, which is seldom what was meant."""
    if set(request.unit) != set(request.by) and (isinstance(rule.window, int) or not request.formula.may_follow_units):
        raise ValueError(
            "a unit only guides lag and its kin, and a window of rows would mix the units. For each unit's own "
            "windows, name it with by; for pooled ones, give a duration or an expanding window"
        )


def rolling(
    formula: str,
    data: Data | Files | str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    window: Span | None = None,
    min_obs: int | None = None,
    weights: str | None = None,
    cov: Covariance = "classical",
    *,
    responses: str | Sequence[str] | None = None,
    halflife: Span | None = None,
    lag: int = 0,
    unit: str | Sequence[str] | None = None,
    context: Context | None = None,
) -> RollingFit:
    """Fit `formula` to the window that ends at each row, within the row's group.

    Args:
        time: the column that orders the rows. Without it, they are taken as given.
        window: a number of rows; a duration such as "90d" or "60mo", which covers (t − window, t];
            or None for all rows so far.
        min_obs: the fewest usable rows for a fit. The default is the window if that is a number of rows,
            and else the number of terms + 1.
        cov: as for `fit`. Errors other than classical, HC0 and HC1 take time in proportion to the window.
        halflife: a number of rows or a duration, over which a row's weight halves. It needs classical errors.
        lag: report the window that ended this many times (or rows, without `time`) earlier.
            With 1, a row's fit uses only earlier rows.

    The other arguments are those of `fit`. Every window equals a fresh fit of its own rows.

    Returns:
        A `RollingFit`, with a fit for each input row, in input order. Its `wide()` has a column for each term, and
        `augment()` has each row's fitted value and residual.

    >>> data = {"x": [1, 2, 3, 4], "y": [1, 2, 4, 8]}
    >>> rolling("y ~ x", data, window=3).coef[:, 1].round(2).tolist()
    [nan, nan, 1.5, 3.0]
    """
    rule = Rule.of(window, min_obs, halflife, lag)
    reports.check_errors(covariance.errors_of(covariance.checked(cov)), rule)
    if matrices.is_matrix(responses) or matrices.is_matrix(weights):
        raise TypeError(
            "rolling takes the names of columns as responses and weights, not a matrix; add it to the table"
        )
    call = Call(formula, context_or_callers(context), by, weights, cov, time, unit, responses)
    table = sources.load_plain("rolling", data, call, Use.WINDOWS)
    _check_unit(table.request, rule)
    roller = _roller_of(table, rule)
    return RollingFit(labels_of_windows(table, roller.least), table, roller, window, halflife, rule.lag)


def _roller_of(table: InMemory, rule: Rule) -> Roller:
    """The table's windows. Each response has its own, over its own copy of the rows."""
    stacking = table.request.stacking
    groups = table.groups.labels
    times = table.timeline.times
    complete = None if table.design.absent is None else ~table.design.absent
    if stacking.responses > 1:
        complete = table.design.fits(groups).codes >= 0
        groups = Labels(stacking.fits_of(groups.codes).reshape(-1), stacking.fit_count(groups.count))
        times = jax.tree.map(lambda values: stacking.stacked(values) if np.ndim(values) else values, times)
    return Roller.of(
        table.spec,
        table.design,
        windows_of(rule, groups, times),
        complete,
        rule.least_rows(table.spec.terms),
        table.request.errors,
        [stacking.stacked_labels(labels) for labels in table.labels_or_order()[0]],
        take_fits(table.units, groups.codes, len(groups.codes)),
        table.coding.margins(),
        stacking.responses,
    )
