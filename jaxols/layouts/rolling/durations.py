"""Lengths of calendar time, such as "90d" and "60mo"."""

import datetime
import re
from typing import NamedTuple

import numpy as np

_SECOND = 10**9
_DAY = 86400 * _SECOND
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": _SECOND, "min": 60 * _SECOND, "h": 3600 * _SECOND}
_NANOSECONDS |= {"d": _DAY, "w": 7 * _DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_NUMPY_UNITS = {"Y": "y", "M": "mo", "W": "w", "D": "d", "m": "min"} | {u: u for u in ("h", "s", "ms", "us", "ns")}
_DAYS_IN_MONTH = 30.436875
_MOST_MONTHS = 10**9  # reaches before any date, and cannot overflow


class Duration(NamedTuple):
    """A length of time, in months or else in nanoseconds."""

    months: int = 0
    nanoseconds: int = 0

    @property
    def days(self) -> float:
        return self.months * _DAYS_IN_MONTH + self.nanoseconds / _DAY

    @property
    def follows_clock(self) -> bool:
        """Whether it counts on the wall clock, so that a day is not always 24 hours."""
        return self.nanoseconds % _DAY == 0

    def ticks(self, per_day: float) -> int:
        """How many ticks a half-open interval of this length holds. Not for months."""
        return -(-self.nanoseconds * round(per_day) // _DAY)


def as_duration(name: str, value: object) -> Duration:
    """The duration that the argument called `name` gives as text or a timedelta. Anything else is refused."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        span = np.timedelta64(getattr(value, "asm8", value))  # type: ignore[arg-type]  # pandas' own keeps nanoseconds
        unit, multiple = np.datetime_data(span.dtype)
        if unit in _NUMPY_UNITS and span.astype(np.int64) > 0:
            value = f"{int(span.astype(np.int64)) * multiple}{_NUMPY_UNITS[unit]}"
    match = re.fullmatch(r"\s*0*([1-9]\d{0,24})\s*([a-z]+)\s*", value.lower()) if isinstance(value, str) else None
    if isinstance(value, str) and value.strip().endswith("MS"):  # month starts, in pandas
        match = None
    if match and match[2] in _MONTHS:
        return Duration(months=int(match[1]) * _MONTHS[match[2]])
    if match and match[2] in _NANOSECONDS:
        return Duration(nanoseconds=int(match[1]) * _NANOSECONDS[match[2]])
    units = ", ".join([*_NANOSECONDS, *_MONTHS])
    raise ValueError(f"{name} must be a positive number of rows, or a duration such as '90d' in {units}, not {value!r}")


def calendar_dates(times: np.ndarray, per_day: int) -> tuple[np.ndarray, np.ndarray]:
    """For times in ticks since 1970: the month, counted from 1970, and the day of it, from 0."""
    day = (times // per_day).astype("M8[D]")
    month = day.astype("M8[M]")
    return month.astype(np.int64), (day - month).astype(np.int64)


def earlier_by(duration: Duration, times: np.ndarray, per_day: int) -> np.ndarray:
    """The first tick of (t − duration, t] for each t. Months step to the same day, or a shorter month's last."""
    earliest = np.iinfo(np.int64).min
    if not duration.months:
        ticks = min(duration.ticks(per_day) - 1, -earliest - 1)
        return np.maximum(times, earliest + ticks) - ticks
    month, day = calendar_dates(times, per_day)
    month -= min(duration.months, _MOST_MONTHS)
    first, following = ((month + later).astype("M8[M]").astype("M8[D]").astype(np.int64) for later in (0, 1))
    same_day = np.maximum(np.minimum(first + day, following - 1), earliest // per_day + 2)
    return same_day * per_day + times % per_day + 1
