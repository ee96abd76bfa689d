"""A regression for the window that ends at each row of a table."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxols.formulas.parsing import Context
from jaxols.formulas.reach import Use
from jaxols.inference.fitted import Fitted
from jaxols.layouts.rolling.attempts import fit_windows
from jaxols.layouts.rolling.windows import Rule, windows_of
from jaxols.layouts.sources import Labels
from jaxols.results.rolling_fit import RollingFit
from jaxols.results.table_labels import labels_of_windows
from jaxols.tables import sources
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
    data: Any,
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    window: Any = None,
    min_obs: int | None = None,
    weights: str | None = None,
    cov: str = "classical",
    *,
    halflife: Any = None,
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
        halflife: a number of rows or a duration, over which a row's weight halves.
        lag: report the window that ended this many times (or rows, without `time`) earlier.
            With 1, a row's fit uses only earlier rows.

    The other arguments are those of `fit`. Every window equals a fresh fit of its own rows.

    Returns:
        A `RollingFit`, with a fit for each input row, in input order. Its `wide()` has a column for each term.

    >>> data = {"x": [1, 2, 3, 4], "y": [1, 2, 4, 8]}
    >>> rolling("y ~ x", data, window=3).coef[:, 1].round(2).tolist()
    [nan, nan, 1.5, 3.0]
    """
    rule = Rule.of(window, min_obs, halflife, lag, cov)
    call = Call(formula, context_or_callers(context), by, weights, time=time, unit=unit)
    table = sources.load_plain("rolling", data, call, Use.WINDOWS)
    _check_unit(table.request, rule)
    design, (codes, groups), count = table.design, table.groups.labels, len(table.request.formula.responses)
    times, complete = table.timeline.times, None if design.absent is None else ~design.absent
    if count > 1:
        complete = design.fits(table.groups.labels).codes >= 0
        codes = (codes.astype(np.int64) * count + np.arange(count)[:, None]).reshape(-1)
        times = jax.tree.map(lambda a: np.tile(a, count) if np.ndim(a) else a, times)
    units = table.units and jax.tree.map(lambda a: a if a.shape[-1] == 1 else a[:, codes], table.units)
    windows = windows_of(rule, Labels(codes, groups * count), times)
    least = rule.least_rows(table.spec.terms)
    found = fit_windows(table.spec, design, windows, complete, least, units, table.coding.margins())
    if count > 1:
        found = jax.tree.map(lambda a: a.reshape(*a.shape[:-1], count, -1).swapaxes(-1, -2).reshape(a.shape), found)
    return RollingFit(labels_of_windows(table, least), Fitted(found, None), table, window, halflife, rule.lag)
