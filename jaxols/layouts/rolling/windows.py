"""Which rows each window holds. A position is a place in the order of group and time."""

import datetime
import math
import sys
from numbers import Integral, Real
from typing import NamedTuple, SupportsInt, TypeAlias, TypeGuard, cast

import numpy as np

from jaxols.layouts.rolling.calendar import Moments, earliest_ranks
from jaxols.layouts.rolling.durations import Duration, as_duration
from jaxols.layouts.runs import boundaries, index_type, ranks, runs_of
from jaxols.layouts.sources import Labels
from jaxols.runtime.counting import ceil_div

_REMEMBERED = 300
"""Half-lives. Older rows count in `nobs` but not in the sums, where their weights, under 1e-90, would underflow."""

_LEAST_HALFLIFE = 1e-3
_MOST_HALFLIFE = 1e15

Span: TypeAlias = float | str | datetime.timedelta | np.timedelta64
"""A number of rows, or a duration."""


class Times(NamedTuple):
    """The time of each row, as numbers that sort in its order."""

    values: np.ndarray  # for each row; anything where missing
    missing: np.ndarray | None = None
    per_day: float | None = None  # ticks, if these are dates
    wall_clock: np.ndarray | None = None  # if there is a time zone


def is_whole(value: object, least: int) -> TypeGuard[SupportsInt]:
    """Whether `value` is a whole number of at least `least`, and neither a truth value nor a duration."""
    return isinstance(value, Integral) and not isinstance(value, bool | np.timedelta64) and least <= int(value) < 2**63


def check_min_obs(min_obs: int | None) -> None:
    """Refuse a `min_obs` that is not a positive whole number."""
    if min_obs is not None and not is_whole(min_obs, 1):
        raise ValueError(f"min_obs must be a whole number, 1 or more, not {min_obs!r}")


def _checked_halflife(halflife: Span) -> float | Duration:
    is_number = isinstance(halflife, Real) and not isinstance(halflife, np.timedelta64)
    rows = cast(float, halflife)
    if not (is_number and 0 < rows <= sys.float_info.max):
        return as_duration("halflife", halflife)
    rows = float(rows)
    if not _LEAST_HALFLIFE <= rows <= _MOST_HALFLIFE:
        raise ValueError(
            f"halflife must be from {_LEAST_HALFLIFE:g} to {_MOST_HALFLIFE:g} rows, not {rows:g}; "
            "for equal weights leave it out"
        )
    return rows


class Rule(NamedTuple):
    """A checked description of the windows."""

    window: int | Duration | None
    min_obs: int | None
    halflife: float | Duration | None
    lag: int

    @classmethod
    def of(cls, window: Span | None, min_obs: int | None, halflife: Span | None, lag: int) -> "Rule":
        """The rule for a caller's arguments. It refuses any that are wrong."""
        reach: int | Duration | None = None
        if is_whole(window, 1):
            reach = int(window)
        elif window is not None and not (isinstance(window, str) and window == "expanding"):
            reach = as_duration("window", window)
        halving = None if halflife is None else _checked_halflife(halflife)
        check_min_obs(min_obs)
        if isinstance(reach, int) and min_obs is not None and min_obs > reach:
            raise ValueError(f"min_obs is {min_obs}, but a window holds only {window} rows")
        if not is_whole(lag, 0):
            raise ValueError(f"lag must be a whole number, 0 or more, not {lag!r}")
        return cls(reach, min_obs, halving, int(lag))

    def least_rows(self, terms: int) -> int:
        """`min_obs`, or its default."""
        return self.min_obs or (self.window if isinstance(self.window, int) else terms + 1)


class Windows(NamedTuple):
    """The window that ends at each position."""

    order: np.ndarray | None  # the row at each position; None when they are the same
    start: np.ndarray  # the first position in its sums
    counted_from: np.ndarray  # the first position that counts as in it
    edges: np.ndarray  # of blocks. A window holds all of its own block so far, and at most the one before
    age: np.ndarray | None  # of each position, in half-lives since its group began
    shown: np.ndarray | None  # for each row, the position whose window it reports, or −1

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """The row at each of these positions."""
        return positions if self.order is None else self.order.take(positions, mode="clip").astype(np.intp)


class _Timeline:
    """The rows in the order of group and time."""

    def __init__(self, groups: Labels, times: Times | None) -> None:
        self.times = times
        self.moments = 1
        keys = groups.codes
        if times is not None:
            present = slice(None) if times.missing is None else ~times.missing
            self.distinct, rank = ranks(times.values[present])
            self.moments = max(len(self.distinct), 1)
            keys = np.full(len(keys), -1)
            keys[present] = groups.codes[present].astype(np.int64) * self.moments + rank
        self.order = runs_of(keys, groups.count * self.moments).order
        self.keys = keys if self.order is None else keys[self.order]
        self.count = len(self.keys)
        self.rank: np.ndarray
        self.group, self.rank = np.divmod(self.keys, self.moments) if times is not None else (self.keys, None)
        self.group_starts, self.sizes = boundaries(self.group)
        self.first = np.repeat(self.group_starts.astype(index_type(self.count)), self.sizes)

    def dates(self, name: str, duration: Duration) -> tuple[np.ndarray, float]:
        """The distinct times as `duration` counts them, and their ticks in a day."""
        times = self.times
        if times is None or times.per_day is None:
            found = (
                "no time was given"
                if times is None
                else "the time is not of a date type; convert it, or give its file a date format such as %Y%m"
            )
            raise ValueError(f"{name} is a duration, which needs dates, but {found}")
        if times.wall_clock is None or not duration.follows_clock:
            return self.distinct, times.per_day
        offset = np.full(self.moments, np.iinfo(np.int64).min)
        offset[self.rank] = times.wall_clock if self.order is None else times.wall_clock[self.order]
        return np.maximum.accumulate(offset), times.per_day

    def by_rows(self, window: int) -> np.ndarray:
        """The first position of each window."""
        window = min(window, max(self.count, 1))
        return np.maximum(np.arange(1 - window, self.count + 1 - window, dtype=self.first.dtype), self.first)

    def edges_by_rows(self, window: int) -> np.ndarray:
        """As `_edges_of` the windows `by_rows`, which need no search."""
        window = min(window, max(self.count, 1))
        blocks = ceil_div(self.sizes, window)
        before = np.repeat(self.group_starts - (np.cumsum(blocks) - blocks) * window, blocks)
        return np.append(before + np.arange(len(before)) * window, self.count)

    def by_time(self, name: str, window: Duration, lag: int) -> np.ndarray:
        """The first position of each window. With a lag, a window may be empty, and start after its end."""
        dates, per_day = self.dates(name, window)
        if not self.count:
            return self.first
        start, size = boundaries(self.keys)
        at = slice(None) if len(start) == self.count else start
        first = self.first if len(start) == self.count else np.searchsorted(start, self.first[start])
        earliest = earliest_ranks(Moments(self.rank[at], first, dates, round(per_day)), window, lag)
        found = np.maximum.accumulate(np.searchsorted(self.keys, self.keys[at] - self.rank[at] + earliest))
        return found if len(start) == self.count else np.repeat(found, size)

    def starts(self, name: str, reach: int | Duration | None, lag: int = 0) -> np.ndarray:
        if reach is None:
            return self.first
        return self.by_time(name, reach, lag) if isinstance(reach, Duration) else self.by_rows(reach)

    def ages(self, halflife: float | Duration) -> np.ndarray:
        if not isinstance(halflife, Duration):
            return (np.arange(self.count) - self.first) / halflife
        dates, per_day = self.dates("halflife", halflife)
        at = dates[self.rank]
        return (at - at[self.first]) / (per_day * halflife.days)

    def reported(self, whole_times: bool, lag: int) -> np.ndarray | None:
        """For each position, the one whose window it reports. A lag counts distinct times, if there are any."""
        if self.times is None or not (whole_times or lag):
            source = np.arange(self.count) - lag if lag else None
        else:
            start, size = boundaries(self.keys)
            last = np.concatenate([np.full(min(lag, len(start)), -1), start + size - 1])[: len(start)]
            source = np.repeat(last, size) if lag or len(start) < self.count else None
        return source if source is None else np.where(source >= self.first, source, -1)


def _edges_of(start: np.ndarray) -> np.ndarray:
    """The edges of blocks. A new one begins with the first window that does not hold all of the present block."""
    following = np.cumsum(np.bincount(start, minlength=len(start))).data
    edges = [0]
    while edges[-1] < len(start):
        edges.append(following[edges[-1]])
    return np.array(edges)


def _remembered(halflife: float | Duration) -> int | Duration:
    if isinstance(halflife, Duration):
        return Duration(halflife.months * _REMEMBERED, halflife.nanoseconds * _REMEMBERED)
    return math.ceil(halflife * _REMEMBERED)


def windows_of(rule: Rule, groups: Labels, times: Times | None) -> Windows:
    """The windows that a `rule` gives to rows with these groups and times."""
    line = _Timeline(groups, times)
    rule = rule._replace(lag=min(rule.lag, line.count + 1))
    age = None if rule.halflife is None else line.ages(rule.halflife)
    counted_from = line.starts("window", rule.window, rule.lag)
    shown = line.reported(isinstance(rule.window or rule.halflife, Duration), rule.lag)
    if shown is not None and isinstance(rule.window, Duration):
        shown = np.where(counted_from[shown] > shown, -1, shown)
        counted_from = np.minimum(counted_from, np.arange(line.count))

    start = counted_from
    if rule.halflife is not None:
        start = np.maximum(start, line.starts("halflife", _remembered(rule.halflife)))
    if rule.halflife is not None or isinstance(rule.window, Duration):
        edges = _edges_of(start)
    else:
        edges = line.edges_by_rows(line.count + 1 if rule.window is None else rule.window)
    if line.order is not None:
        by_position = np.arange(line.count) if shown is None else shown
        shown = np.full(len(groups.codes), -1)
        shown[line.order] = by_position
    return Windows(line.order, start, counted_from, edges, age, shown)
