"""Where windows of calendar time start. Only earlier rows decide that, so adding later ones changes no window."""

from typing import NamedTuple

import numpy as np

from jaxols.layouts.rolling.durations import Duration, calendar_dates, earlier_by

_SLACK_DAYS = 7  # how far weekends and holidays move a monthly date


class Moments(NamedTuple):
    """The distinct times of each group, in the order of group and time."""

    rank: np.ndarray  # of each among `dates`
    first: np.ndarray  # the first moment of its group
    dates: np.ndarray  # increasing, in ticks
    per_day: int


def _is_monthly(moments: Moments, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Whether three in four of a group's steps so far went to about the same day of a later month."""
    month = month[moments.rank]
    day = day[moments.rank]
    is_monthly_step = (month[1:] > month[:-1]) & (np.abs(day[1:] - day[:-1]) <= _SLACK_DAYS)
    score = np.r_[0, np.cumsum(np.where(is_monthly_step, 1, -3))]
    return score >= score[moments.first]


def _shortest_step(values: np.ndarray, steps: int) -> np.ndarray:
    """The least difference within each stretch of `steps` + 1 values."""
    least = np.diff(values)
    covered = 1
    while covered < steps:
        more = min(covered, steps - covered)
        least = np.minimum(least[:-more], least[more:])
        covered += more
    return least


def _present(values: np.ndarray, lag: int) -> np.ndarray:
    """For the window that ends at each value: where it is reported, less one short step for each lag after the first.

    At a steady pace, that is one step after the window's end. Across a gap it is still near the reporting row.
    """
    return values[lag:] if lag == 1 else values[lag:] - (lag - 1) * _shortest_step(values, lag)


def earliest_ranks(moments: Moments, window: Duration, lag: int) -> np.ndarray:
    """The rank of the earliest date in the window that ends at each moment, and is reported `lag` moments later."""
    rank, first, dates, per_day = moments
    earliest = np.searchsorted(dates, earlier_by(window, dates, per_day))[rank]
    monthly = None
    if window.months:
        # Monthly data is dated by trading days, a little before or after the same day of other months.
        month, day = calendar_dates(dates, per_day)
        months = min(window.months, month[-1] - month[0] + 1)
        monthly = _is_monthly(moments, month, day)
        earliest = np.where(monthly, np.searchsorted(month, month - months + 1)[rank], earliest)
    if 0 < lag < len(rank):
        recent = np.searchsorted(dates, earlier_by(window, _present(dates[rank], lag), per_day) - 1)
        if monthly is not None:
            recent = np.where(monthly[lag:], np.searchsorted(month, _present(month[rank], lag) - months), recent)
        np.maximum(earliest[:-lag], recent, out=earliest[:-lag], where=first[lag:] == first[:-lag])
    return earliest
