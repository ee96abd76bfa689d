"""Lengths of calendar time, such as "90d" and "60mo"."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np

_SECOND = 10**9
_DAY = 86400 * _SECOND
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": _SECOND, "min": 60 * _SECOND, "h": 3600 * _SECOND}
_NANOSECONDS |= {"d": _DAY, "w": 7 * _DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_DAYS_IN_MONTH = 30.436875


class Duration(NamedTuple):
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


def as_duration(name: str, value: Any) -> Duration:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        nanoseconds = getattr(value, "value", None) or np.timedelta64(value, "ns").astype(np.int64)  # type: ignore[arg-type]
        if nanoseconds > 0:
            return Duration(nanoseconds=int(nanoseconds))
    match = re.fullmatch(r"\s*0*([1-9]\d*)\s*([a-z]+)\s*", value.lower()) if isinstance(value, str) else None
    if match and match[2] in _MONTHS:
        return Duration(months=int(match[1]) * _MONTHS[match[2]])
    if match and match[2] in _NANOSECONDS:
        return Duration(nanoseconds=int(match[1]) * _NANOSECONDS[match[2]])
    units = ", ".join([*_NANOSECONDS, *_MONTHS])
    raise ValueError(f"{name} must be a positive number of rows, or a duration such as '90d' in {units}, not {value!r}")


def months_back(times: np.ndarray, per_day: int, months: int) -> tuple[np.ndarray, ...]:
    """For times in ticks since 1970: the same day `months` earlier, that month's last day, and the month.

    Also whether each time is on the last day of its own month.
    """
    day, within = np.divmod(times, per_day)
    month = day.astype("M8[D]").astype("M8[M]")

    def first_day(offset: int) -> np.ndarray:
        return (month + np.timedelta64(offset, "M")).astype("M8[D]").astype(np.int64)

    last, earliest = first_day(1 - months) - 1, np.iinfo(np.int64).min // per_day + 2
    same = np.minimum(first_day(-months) + (day - first_day(0)), last)
    same, last = (np.maximum(days, earliest) * per_day + within for days in (same, last))
    return same, last, month.astype(np.int64), day == first_day(1) - 1
