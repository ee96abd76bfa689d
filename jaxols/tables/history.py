"""The fitted rows that new ones go on from, so that a forecast finds its lags."""

from typing import NamedTuple

import numpy as np

from jaxols.formulas.reach import Past, Reach, Refusal
from jaxols.formulas.rows import Panel
from jaxols.layouts.rolling.windows import Times
from jaxols.layouts.runs import boundaries
from jaxols.layouts.sources import Labels
from jaxols.messages import counted
from jaxols.tables import panels, times
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request, check_column

_LONGER_STEP = 1.25  # months and trading days vary in length by less than this


class Ends(NamedTuple):
    """Says which rows a history has kept once it is cut short. Any after these only mark the fit's periods."""

    last_rows: int  # the units' last rows come first, and only they have values
    first_rows: int  # then the first row of each unit that had more
    past: Past  # the most that any expression needs


class History(NamedTuple):
    """The unit and time columns of a fit's rows: of all of them, or in a saved fit, of their `ends`."""

    frame: Frame
    ends: Ends | None = None


def ends_of(
    request: Request, frame: Frame, count: int, past: Past, counts_periods: bool
) -> tuple[Panel, np.ndarray, Ends]:
    """The fitted rows in order, those to keep if each unit needs its last `count`, and what the kept ones are."""
    timeline = panels.Timeline(request, frame, Labels(np.zeros(0, np.int32), 0))
    panel = panels.in_order(timeline.units([frame]), timeline.periods)
    start, size = boundaries(panel.units)
    from_end = np.repeat(start + size, size) - np.arange(len(panel.order))
    last = panel.order[from_end <= max(count, 1)]
    first = panel.order[start if past is Past.ALL_ROWS else start[size > max(count, 1)]]

    assert timeline.times is not None
    (codes, _), distinct = panels.periods_of(timeline.times)
    of_period = np.zeros(len(distinct) + 1, np.intp)
    of_period[codes] = np.arange(len(codes))
    marks = of_period[:-1]
    if not counts_periods and len(distinct) > 1:  # then only the shortest step matters
        shortest = np.diff(distinct.astype(float)).argmin()
        marks = marks[shortest : shortest + 2]
    return panel, np.concatenate([last, first, marks]), Ends(len(last), len(first), past)


class Continuation(panels.Timeline):
    """The timeline of new rows. With a time they go on from the fit's own, so a forecast finds its lags there."""

    def __init__(self, request: Request, frame: Frame, groups: Labels, history: History | None) -> None:
        super().__init__(request, frame, groups)
        self._history = history
        self.units_cut_off = 0  # those whose new rows lack neighbours that the fit had before it was saved

    def _ordered(self) -> Panel:
        request = self.request
        for name in (*request.unit, *filter(None, [request.time])):
            check_column("the fit", name, self.frame.names)
        if request.time is None or self._history is None:
            return panels.in_order(self.units([self.frame]), self.periods)
        fitted, ends = self._history
        units = self.units([fitted, self.frame])
        periods = _with_gaps(times.joined(request.time, fitted, self.frame), len(fitted))
        if ends is not None:
            units = self._without_marks(units, periods, ends, len(fitted))
        panel = panels.in_order(units, periods)
        # A new row stands in for the fit's row of the same unit and time.
        kept = np.ones(len(panel.keys), bool)
        kept[:-1] = (panel.keys[:-1] != panel.keys[1:]) | (panel.order[:-1] >= len(fitted))
        return panel._replace(order=panel.order[kept], keys=panel.keys[kept], fitted_rows=len(fitted))

    def _without_marks(self, units: Labels, periods: Labels, ends: Ends, fitted_rows: int) -> Labels:
        """The units, with −1 for the kept rows that must not be taken for a new row's neighbours."""

        def span(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            """Each unit's first and last period among some rows."""
            is_dated = (units.codes[rows] >= 0) & (periods.codes[rows] >= 0)
            unit = units.codes[rows][is_dated]
            period = periods.codes[rows][is_dated]
            first, last = np.full(units.count, periods.count), np.full(units.count, -1)
            np.minimum.at(first, unit, period)
            np.maximum.at(last, unit, period)
            return first, last

        kept_from, fitted_to = span(slice(ends.last_rows))
        _, fitted_from = span(slice(ends.last_rows, ends.last_rows + ends.first_rows))
        new_from, new_to = span(slice(fitted_rows, None))
        is_cut = (fitted_from >= 0) & (new_to >= 0)
        starts_late = is_cut & (new_from > fitted_from)
        if ends.past is not Past.ALL_ROWS:
            starts_late &= new_from <= fitted_to
        if ends.past is not Past.LAST_ROWS and starts_late.any():
            raise Refusal(
                f"the formula runs along all of a unit's earlier rows, which a saved fit does not hold, and the new "
                f"rows lack them for {counted(starts_late.sum(), 'unit')}. Give each unit's rows from its first on."
            )
        reach = Reach.OWN_ROW
        for factor in self.request.formula.factors + self.request.formula.effect_factors:
            reach |= factor.reach
        ends_early = is_cut & (new_to < fitted_to)
        self.units_cut_off = np.count_nonzero(
            (starts_late & (Reach.EARLIER in reach)) | (ends_early & (Reach.LATER in reach))
        )
        codes = units.codes.copy()
        codes[ends.last_rows : fitted_rows] = -1
        last_rows = codes[: ends.last_rows]
        last_rows[(is_cut & (new_to < kept_from))[last_rows]] = -1
        return Labels(codes, units.count)


def _with_gaps(moments: Times, fitted_rows: int) -> Labels:
    """Periods, with an empty one in each step longer than the fit ever took: 2015 does not follow 2010."""
    (codes, count), distinct = panels.periods_of(moments)
    is_fitted = np.zeros(count + 1, bool)
    is_fitted[codes[:fitted_rows]] = True
    steps = np.diff(distinct.astype(float))
    usual = np.diff(distinct[is_fitted[:-1]].astype(float))
    if len(usual) and steps.min() < panels.SHORTER_STEP * usual.min():
        raise Refusal(
            "the new rows have a time that is closer to another than any two in the fit, so lags would count it as a "
            "period. Date the new rows by the fit's periods."
        )
    gaps = np.r_[0, np.cumsum(steps > _LONGER_STEP * (usual.max(initial=0) or np.inf))][:count]
    return Labels(np.r_[np.arange(count) + gaps, -1][codes], count + int(gaps.max(initial=0)))
