"""Dates that a table's column cannot stand for: those of a model's own calendar, and xarray's parts of dates."""

import datetime
import re

import numpy as np
import pandas as pd
import xarray as xr

from jaxols.messages import quoted

_PART = re.compile(r"(?<![\w.])(\w+)\.dt\.(\w+)")
_DATE_AS_TEXT = r"""["']\d{4}-\d\d"""


def calendar_of(variable: xr.Variable) -> str | None:
    """The calendar of cftime's dates, as a climate model's output has; None for anything else."""
    if variable.dtype.kind != "O" or not variable.size:
        return None
    return getattr(variable[(0,) * variable.ndim].values.item(), "calendar", None)


def days_since_1970(dates: np.ndarray) -> np.ndarray:
    """cftime's dates as floats, counted in their own calendar."""
    start = dates.flat[0].replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return ((dates - start) / datetime.timedelta(days=1)).astype(float)


def with_parts(dataset: xr.Dataset, formula: str) -> xr.Dataset:
    """With a coordinate such as "time.dt.month" for each part of a date in `formula` that pandas could not give."""
    parts = {}
    for match in _PART.finditer(str(formula)):
        name, part = match.groups()
        if name not in dataset.variables:
            continue
        dates = dataset[name]
        lacks_part = dates.dtype.kind == "M" and not hasattr(pd.Series([], dtype=dates.dtype).dt, part)
        if (calendar_of(dates.variable) or lacks_part) and isinstance(
            found := getattr(dates.dt, part, None), xr.DataArray
        ):
            parts[match[0]] = found.variable
    return dataset.assign_coords(parts) if parts else dataset


def check_comparisons(formula: str, name: str, variable: xr.Variable) -> None:
    """A date as text is one of the usual calendar, so it cannot be set beside those of another."""
    beside = (
        rf"\b{re.escape(name)}\s*[<>=!]+\s*{_DATE_AS_TEXT}|{_DATE_AS_TEXT}[^\"']*[\"']\s*[<>=!]+\s*{re.escape(name)}\b"
    )
    if (calendar := calendar_of(variable)) and re.search(beside, formula):
        raise ValueError(
            f"{quoted(name)} is in the calendar {quoted(calendar)}, so it cannot be compared with a date as text. "
            f"Compare its parts, as in I({name}.dt.year >= 1993), or assign the comparison as a variable"
        )


def check_same_calendar(name: str, fitted: xr.Variable, new: xr.Variable) -> None:
    """Refuse new dates whose days would be counted in another way than the fit's were."""
    before, now = calendar_of(fitted), calendar_of(new)
    if before != now:
        kinds = [f"dates of the calendar {quoted(c)}" if c else str(v.dtype) for c, v in ((now, new), (before, fitted))]
        raise ValueError(
            f"{quoted(name)} holds {kinds[0]}, but it held {kinds[1]} in the fit. Use new.convert_calendar"
        )
