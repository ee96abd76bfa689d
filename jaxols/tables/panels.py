"""The units and times of a table's rows: whom a row belongs to, and which row came before it."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from jaxols.formulas import columns
from jaxols.formulas.reach import Refusal
from jaxols.formulas.rows import Panel
from jaxols.layouts.rolling.windows import Times
from jaxols.layouts.runs import index_type, is_sorted, ranks, stable_sort
from jaxols.layouts.sources import Labels
from jaxols.messages import printable, quoted
from jaxols.tables import keys, times
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request

SHORTER_STEP = 0.5  # of the usual one: two times that are closer are one period, dated in two ways
_SAMPLE = 2**14


def periods_of(found: Times) -> tuple[Labels, np.ndarray]:
    """The place of each row's time among the distinct ones, or −1, and those times."""
    if found.missing is None:
        if len(np.unique(found.values[:_SAMPLE])) > _SAMPLE * 0.9:  # hashing pays only where times repeat
            candidates, codes = ranks(found.values)
            occurs = np.zeros(len(candidates), bool)
            occurs[codes] = True
            return Labels(codes if occurs.all() else (np.cumsum(occurs) - 1)[codes], int(occurs.sum())), candidates[
                occurs
            ]
        periods, _, examples = keys.compacted(keys.labels_of("", found.values))
        return periods, found.values[examples]
    (present, count), distinct = periods_of(Times(found.values[~found.missing]))
    codes = np.full(len(found.values), -1, present.dtype)
    codes[~found.missing] = present
    return Labels(codes, count), distinct


def in_order(units: Labels, periods: Labels | None) -> Panel:
    """The rows by unit and period. Those with a code of −1 are left out, and ties stay as given."""
    codes = units.codes
    count = 1
    absent = units.codes < 0
    if periods is not None:
        count = max(periods.count, 1)
        codes = np.multiply(codes, count, dtype=index_type(units.count * count))
        np.add(codes, periods.codes, out=codes, casting="unsafe")
        absent |= periods.codes < 0
    rows = np.flatnonzero(~absent) if absent.any() else None
    codes = codes if rows is None else codes[rows]
    if is_sorted(codes):
        order = np.arange(len(codes), dtype=index_type(len(absent)))
    else:
        order, codes = stable_sort(codes, units.count * count)
    signed = codes.astype(index_type(2 * (units.count + 1) * count), copy=False)  # with room to add a step
    return Panel(order if rows is None else rows[order], signed, count, periods is not None)


def tied(panel: Panel) -> np.ndarray:
    """The rows that have the unit and time of the one before them."""
    return panel.order[1:][panel.keys[1:] == panel.keys[:-1]] if panel.has_time else panel.order[:0]


class Timeline:
    """Of the table that is fitted. Nothing is sorted until it is asked for."""

    def __init__(self, request: Request, frame: Frame, groups: Labels) -> None:
        self.request = request
        self.frame = frame
        self.groups = groups
        self._panel: Panel | None = None

    @property
    def is_declared(self) -> bool:
        """Whether the call named a time, or a unit that differs from the groups."""
        return self.request.time is not None or not self.units_are_groups

    @property
    def units_are_groups(self) -> bool:
        """Whether each fit's rows are those of one unit."""
        request = self.request
        return set(request.unit) == set(request.by) and request.time not in request.by

    @cached_property
    def times(self) -> Times | None:
        """The time of each row, or None if no column was named as the time."""
        return None if self.request.time is None else times.as_times(self.request.time, self.frame)

    @cached_property
    def _calendar(self) -> tuple[Labels | None, np.ndarray]:
        return (None, np.zeros(0)) if self.times is None else periods_of(self.times)

    @property
    def periods(self) -> Labels | None:
        """The place of each row's time among the distinct ones, or None without a time."""
        return self._calendar[0]

    def has_one_row_in_a_fit(self, names: Collection[str]) -> bool:
        """Whether the fits are periods, and these columns identify a unit."""
        return self.request.time in self.request.by and set(self.request.unit) <= set(names)

    def units(self, frames: Sequence[Frame]) -> Labels:
        """The unit of each row of all the `frames`. A null key of `by` names a group, but a null unit names nobody."""
        parts, unknown = [], []
        for name in self.request.unit:
            levels = columns.joined(name, [frame.column(name) for frame in frames])
            parts.append(keys.nulls_last(levels.codes, len(levels.labels)))
            unknown.append(None if name in self.request.by else levels.absent())
        if not parts:
            return Labels(np.zeros(sum(map(len, frames)), np.int32), 1)
        codes, count = keys.combined(parts)
        absent = columns.any_absent(unknown)
        return Labels(codes if absent is None else np.where(absent, -1, codes), count)

    def _ordered(self) -> Panel:
        return in_order(self.groups if self.units_are_groups else self.units([self.frame]), self.periods)

    @property
    def _seems_a_panel(self) -> bool:
        """Whether there are signs that a fit's rows are of several units."""
        request = self.request
        return bool(
            request.formula.effects or (not request.by and (request.clusters or len(self.frame.index_names) > 1))
        )

    def panel(self, asker: str) -> Panel:
        """The rows by unit and time. If they have no one order, the refusal names the expression that asked."""
        if self._panel is not None:
            return self._panel
        if self.request.time in self.request.unit:
            raise Refusal(
                f"{quoted(asker)} follows a firm, person or series from one period to the next. "
                "Name the column that identifies those as the unit."
            )
        if self._seems_a_panel and not self.request.names_unit and self.request.time is None:
            raise Refusal(
                f"{quoted(asker)} would run through the rows as given, though they seem to be a panel. "
                "Name its unit and time, or for one series its time."
            )
        panel = self._ordered()
        if len(repeated := tied(panel)):
            raise self._repeat_error(asker, int(repeated[0]) - panel.fitted_rows)
        self._panel = panel
        return panel

    def _shown(self, name: str, row: int) -> str:
        cell = self.frame.column(name)[row]
        return f"{name} {keys.key_text(cell.as_py() if isinstance(cell, pa.Scalar) else cell)}"

    def check_calendar(self, asker: str, by_rows: str) -> None:
        """A month that some units date on its last trading day, and others on its last day, would count twice."""
        periods, distinct = self._calendar
        panel = self.panel(asker)
        steps = np.diff(distinct.astype(float))
        if periods is None or not len(steps) or not (is_suspect := steps < SHORTER_STEP * np.median(steps)).any():
            return
        is_suspect = np.append(is_suspect, False)
        is_suspect[panel.keys[:-1][np.diff(panel.keys) == 1] % panel.periods] = False  # some unit has both times
        if is_suspect.any():
            rows = (int((periods.codes == is_suspect.argmax() + i).argmax()) for i in (0, 1))
            both = " and ".join(self._shown(str(self.request.time), row) for row in rows)
            raise Refusal(
                f"{quoted(asker)} would count {printable(both)} as two periods, though they are close and no unit has "
                "both. Date each period in one way; or to step through each unit's own rows, write "
                f"{printable(by_rows)}."
            )

    def _repeat_error(self, asker: str, row: int) -> Refusal:
        shared = " and ".join(self._shown(name, row) for name in (*self.request.unit, str(self.request.time)))
        return Refusal(
            f"{quoted(asker)} needs one row for each unit and time, but several have {printable(shared)}. "
            "Name the columns that identify a firm, person or series as the unit, or remove the repeated rows."
        )

    def by_time(self) -> Panel:
        """Each group's rows in the order of time."""
        return self._panel if self._panel and self.units_are_groups else in_order(self.groups, self.periods)

    def by_unit_and_time(self) -> Panel:
        """Each group's rows together, by unit and time, so that shuffling the table changes nothing."""
        if self.units_are_groups:
            return self.by_time()
        units = [keys.labels_of(name, self.frame.column(name)) for name in self.request.unit]
        return in_order(keys.combined([self.groups, *units]), self.periods)
