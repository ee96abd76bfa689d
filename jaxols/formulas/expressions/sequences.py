"""Expressions that follow a unit through time, such as lag(x) and x.cumsum()."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.nodes import Node
from jaxols.formulas.reach import Past, Refusal, Use
from jaxols.formulas.rows import Panel, Rows
from jaxols.messages import printable, quoted

Step = tuple[str, tuple[Any, ...], dict[str, Any]]
"""A method's name, and its arguments."""


@dataclass(frozen=True, eq=False)
class InOrder(Node):
    """An expression whose value in a row depends on the unit's other rows. With a time, it learns its input."""

    @property
    def past(self) -> Past:
        """How much of a unit's past it needs in order to go on."""
        return Past.LAST_ROWS

    @property
    def rows_back(self) -> int:
        """How many of a unit's last rows it needs, if that is all."""
        return 0

    @property
    def counts_periods(self) -> bool:
        """Whether it steps through the table's calendar, and not through the unit's own rows."""
        return False

    def carried(self, values: pd.Series, panel: Panel, last_rows: np.ndarray) -> pd.Series:
        """Its input, changed so that it can go on from the units' `last_rows` alone."""
        return values

    def compute(self, rows: Rows) -> pd.Series:
        panel = rows.timeline.panel(self.text)
        values = self.inputs[0].column(rows)
        if panel.fitted_rows:  # new rows go on from those of the fit
            known = rows.learnt[self.text]
            parts = [known, values] if known.dtype == values.dtype else map(series.decoded, (known, values))
            values = pd.concat(parts, ignore_index=True)
        elif rows.use is Use.FIT and panel.has_time:
            rows.learnt[self.text] = values
        return self.follow(values, panel, rows)[panel.fitted_rows :].reset_index(drop=True)

    def follow(self, values: pd.Series, panel: Panel, rows: Rows) -> pd.Series:
        """Its value in each row, from its input's `values`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Shift(InOrder):
    """The unit's value so many `steps` earlier, which count periods or else its own rows."""

    steps: int
    by_period: bool
    combine: Callable[[pd.Series, pd.Series], pd.Series] | None  # of the present value and the earlier one
    by_rows: str  # the same, as it is written for steps that count rows

    @property
    def rows_back(self) -> int:
        return max(self.steps, 0)

    @property
    def counts_periods(self) -> bool:
        return self.by_period

    def follow(self, values: pd.Series, panel: Panel, rows: Rows) -> pd.Series:
        keys = panel.keys
        count = len(panel.keys)
        most = panel.periods if self.by_period and panel.has_time else count  # no further step finds a row
        steps = max(min(self.steps, most), -most)
        if self.by_period and panel.has_time and abs(steps) > 1:
            at = np.searchsorted(keys, keys - steps, "left" if steps < 0 else "right") - (steps > 0)
            here = np.flatnonzero((at >= 0) & (at < count))
            there = at[here]
        else:
            here = slice(max(steps, 0), max(count + min(steps, 0), 0))  # type: ignore[assignment]
            there = slice(max(-steps, 0), max(count - max(steps, 0), 0))
        units = panel.units
        found = units[here] == units[there]
        if self.by_period and panel.has_time:
            reached = np.count_nonzero(found)
            found &= keys[here] - keys[there] == steps
            if rows.use in (Use.FIT, Use.WINDOWS):
                self._check_calendar(np.count_nonzero(found), reached, panel)
                rows.timeline.check_calendar(self.text, self.by_rows)
        source = np.full(len(values), -1, panel.order.dtype)
        source[panel.order[here]] = np.where(found, panel.order[there], -1)
        earlier = series.take(values, source)
        return earlier if self.combine is None else self.combine(values, earlier)

    def _check_calendar(self, found: int, reached: int, panel: Panel) -> None:
        """Where each unit has times of its own, the period before is nearly always another unit's."""
        times_are_shared = len(panel.keys) > 1.25 * panel.periods
        if found < (0.25 if times_are_shared else 0.75) * reached:
            raise Refusal(
                f"{quoted(self.text)} would be missing in {reached - found:,} of {reached:,} rows, as the units "
                "share no calendar: a period is any of the table's distinct times. "
                f"To step through each unit's own rows, write {printable(self.by_rows)}."
            )


@dataclass(frozen=True, eq=False)
class Running(InOrder):
    """Methods of pandas that run along each unit, as cumsum() and rolling(12).mean() do."""

    chain: tuple[Step, ...]

    @property
    def past(self) -> Past:
        name = self.chain[0][0]
        if name in ("expanding", "ewm"):
            return Past.ALL_ROWS
        return Past.LAST_ROWS if self.rows_back or name == "bfill" else Past.TOTAL

    @property
    def rows_back(self) -> int:
        name, arguments, keywords = self.chain[0]
        if name == "rolling":
            return int(arguments[0] if arguments else keywords["window"])
        return int(keywords.get("limit") or 0) if name == "ffill" else 0

    def carried(self, values: pd.Series, panel: Panel, last_rows: np.ndarray) -> pd.Series:
        """A running total goes on from the first of a unit's last rows, if that holds the total so far."""
        if self.past is not Past.TOTAL:
            return values
        is_kept = np.isin(panel.order, last_rows)
        is_first = is_kept & ~np.r_[False, is_kept[:-1] & (np.diff(panel.units) == 0)]
        totals = series.take(self._along(values, panel), panel.order).groupby(panel.units).ffill()
        source = np.arange(len(values))
        source[panel.order[is_first]] = len(values) + np.flatnonzero(is_first)
        return series.take(pd.concat([self._typed(values), totals], ignore_index=True), source)

    def follow(self, values: pd.Series, panel: Panel, rows: Rows) -> pd.Series:
        return self._along(values, panel)

    def _typed(self, values: pd.Series) -> pd.Series:
        return values if self.chain[0][0] in ("ffill", "bfill") else pd.Series(series.floats(values), copy=False)

    def _along(self, values: pd.Series, panel: Panel) -> pd.Series:
        values = self._typed(values)
        found = ordered = series.take(values, panel.order)
        if len(ordered):
            found = ordered.groupby(panel.units)
            for name, arguments, keywords in self.chain:
                found = getattr(found, name)(*arguments, **keywords)
        return series.placed(found, panel.order, len(values))
