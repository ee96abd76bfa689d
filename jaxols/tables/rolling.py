"""A regression for the window that ends at each row of a table."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxols.formulas.parsing import Context
from jaxols.formulas.reach import Use
from jaxols.inference.fitting import Fitted
from jaxols.inference.statistics import PER_FIT, PER_TERM, lazy
from jaxols.layouts.grouped import Labels
from jaxols.layouts.rolling.fitting import fit_windows
from jaxols.layouts.rolling.windows import Rule, windows_of
from jaxols.messages import some
from jaxols.tables import sources
from jaxols.tables.frames import Frame
from jaxols.tables.in_memory import InMemory
from jaxols.tables.request import Call, context_or_callers
from jaxols.tables.result import Labelled

_STATISTICS = (*PER_TERM, *PER_FIT, "df_test")


class RollingFit(Labelled):
    """One fit for each input row, in input order. Tables start with the `by` and `time` columns."""

    window: Any
    halflife: Any
    lag: int

    def __init__(self, table: InMemory, fitted: Fitted, min_obs: int, **windows: Any) -> None:
        super().__init__(table, fitted, min_obs)
        self.__dict__.update(windows)

    @property
    def time(self) -> str | None:
        return self._table.request.time

    @lazy
    def _key_frame(self) -> Frame:  # type: ignore[override]
        return self._table.frame.take(list(dict.fromkeys([*self.by, *filter(None, [self.time])])), None)

    def wide(self, *statistics: str) -> Any:
        """The coefficients, a column for each term, and any other `statistics`, such as "std_error" or "r2".

        A statistic of each term makes columns such as "x_std_error".
        """
        columns = dict(zip(self.terms, self.coef.T, strict=True))
        for name in dict.fromkeys(statistics):
            if name not in _STATISTICS:
                raise ValueError(f"{name!r} is not a statistic; choose from {some(_STATISTICS, 20)}")
            if name not in PER_TERM:
                added = {name: self._per_fit_column(name)}
            else:
                added = {f"{term}_{name}": v for term, v in zip(self.terms, getattr(self, name).T, strict=True)}
            if clash := [column for column in added if column in columns]:
                raise ValueError(f"a term and a statistic would both be named {some(clash)}; use tidy() or glance()")
            columns |= {} if name == "coef" else added
        return self._tabulate(columns)

    def glance(self) -> Any:
        """The statistics of each window."""
        return self._tabulate({name: self._per_fit_column(name) for name in PER_FIT})

    def plot(self, *arguments: Any, **options: Any) -> Any:
        """Draw each coefficient's path, with its band. See `jaxols.tables.plots.plot_rolling`."""
        from jaxols.tables import plots

        return plots.plot_rolling(self, *arguments, **options)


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
    """
    rule = Rule.of(window, min_obs, halflife, lag, cov)
    call = Call(formula, context_or_callers(context), by, weights, time=time, unit=unit)
    request, frame = sources.load("rolling", data, call)
    table = InMemory(request, frame, Use.WINDOWS)
    design, (codes, groups), count = table.design, table.groups.labels, len(request.formula.responses)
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
    return RollingFit(table, Fitted(found, None), least, window=window, halflife=halflife, lag=rule.lag)
