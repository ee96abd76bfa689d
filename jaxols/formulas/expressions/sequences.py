"""Expressions that follow a unit through time, such as lag(x) and x.cumsum()."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.nodes import Node
from jaxols.formulas.reach import Refusal, Use
from jaxols.formulas.rows import Panel, Rows
from jaxols.messages import printable, quoted

Step = tuple[str, tuple[Any, ...], dict[str, Any]]
"""A method's name, and its arguments."""


@dataclass(frozen=True, eq=False)
class _InOrder(Node):
    def compute(self, rows: Rows) -> pd.Series:
        panel, values = rows.timeline.panel(self.text), self.inputs[0].column(rows)
        if panel.fitted_rows:  # new rows go on from those of the fit
            known = rows.learnt[self.text]
            parts = [known, values] if known.dtype == values.dtype else map(series.decoded, (known, values))
            values = pd.concat(parts, ignore_index=True)
        elif rows.use is Use.FIT and panel.has_time:
            rows.learnt[self.text] = values
        return self.follow(values, panel, rows)[panel.fitted_rows :].reset_index(drop=True)

    def follow(self, values: pd.Series, panel: Panel, rows: Rows) -> pd.Series:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Shift(_InOrder):
    """The unit's value so many `steps` earlier, which count periods or else its own rows."""

    steps: int
    by_period: bool
    combine: Callable[[pd.Series, pd.Series], pd.Series] | None  # of the present value and the earlier one
    by_rows: str  # the same, as it is written for steps that count rows

    def follow(self, values: pd.Series, panel: Panel, rows: Rows) -> pd.Series:
        keys, count = panel.keys, len(panel.keys)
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
class Running(_InOrder):
    """Methods of pandas that run along each unit, as cumsum() and rolling(12).mean() do."""

    chain: tuple[Step, ...]

    def follow(self, values: pd.Series, panel: Panel, rows: Rows) -> pd.Series:
        if self.chain[0][0] not in ("ffill", "bfill"):
            values = pd.Series(series.floats(values), copy=False)
        found = ordered = series.take(values, panel.order)
        if len(ordered):
            found = ordered.groupby(panel.units)
            for name, arguments, keywords in self.chain:
                found = getattr(found, name)(*arguments, **keywords)
        return series.placed(found, panel.order, len(values))
