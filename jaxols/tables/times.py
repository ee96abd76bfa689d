"""A column that orders rows in time."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxols.formulas import columns
from jaxols.formulas.columns import Levels, Raw
from jaxols.layouts.rolling.windows import Times
from jaxols.layouts.runs import ranks, stable_sort
from jaxols.messages import quoted, some
from jaxols.runtime.intake.meanings import ISO_DATE, YEAR_FIRST
from jaxols.tables.frames import Frame


def as_ranks(name: str, frame: Frame) -> Times:
    """Any column, in the order of its values."""
    return _from_codes(columns.as_levels(name, frame.column(name)))


def _from_codes(levels: Levels) -> Times:
    return Times(levels.codes, levels.absent())


def _all_match(labels: pa.Array, pattern: re.Pattern[str]) -> bool:
    return pc.all(pc.match_substring_regex(labels, f"^(?:{pattern.pattern})$")).as_py()


def _from_levels(name: str, levels: Levels, is_ordered: bool) -> Times:
    """The order of a categorical counts only if it is declared as ordered: by default it is the alphabet's."""
    labels = levels.labels
    is_text = columns.is_text(pa.chunked_array([levels.labels]))
    if not len(labels):
        return _from_codes(levels)
    if is_text and _all_match(labels, ISO_DATE):
        of_labels = _from_numbers(name, pa.chunked_array([np.array(labels.to_pylist(), "M8[us]")]))
    elif is_ordered and not pa.types.is_temporal(labels.type):
        return _from_codes(levels)
    elif not is_text:
        of_labels = _from_numbers(name, pa.chunked_array([labels]))
    elif _all_match(labels, YEAR_FIRST) and len(pc.unique(pc.utf8_length(labels))) == 1:
        of_labels = Times(columns.positions_in(labels.sort(), labels))
    else:
        raise TypeError(
            f"column {quoted(name)} holds text, such as {some(labels[:2].to_pylist())}, whose order in time "
            "is not known. Convert it to dates, numbers or an ordered categorical."
        )
    wall_clock = None if of_labels.wall_clock is None else of_labels.wall_clock[levels.codes]
    return Times(of_labels.values[levels.codes], levels.absent(), of_labels.per_day, wall_clock)


def _from_numbers(name: str, column: Raw) -> Times:
    numbers = columns.as_numbers(name, column, "time")
    wall_clock = None
    if isinstance(column, pa.ChunkedArray) and getattr(column.type, "tz", None):
        wall_clock = columns.as_numbers(name, pc.local_timestamp(column), "time").values
    return Times(numbers.values, numbers.absent(), numbers.ticks, wall_clock)


def as_times(name: str, frame: Frame) -> Times:
    """A column as times. Text whose order in time is not known is refused."""
    column = frame.column(name)
    if columns.is_text(column):
        return _from_levels(name, columns.as_levels(name, column), frame.is_ordered(name))
    return _from_numbers(name, column)


def joined(name: str, fitted: Frame, new: Frame) -> Times:
    """The times of a fit's rows and then of new ones, on one scale."""
    first = as_times(name, fitted)
    column = fitted.column(name)
    if first.per_day is None and columns.is_text(column):
        is_ordered = fitted.is_ordered(name)
        return _from_levels(name, columns.joined(name, [column, new.column(name)], is_ordered), is_ordered)
    second = as_times(name, new)
    if (first.per_day is None) != (second.per_day is None) or (
        not first.per_day and columns.holds_words(new.column(name))
    ):
        raise TypeError(f"{quoted(name)} must hold dates if it did in the fit, and else numbers")
    finest = max(first.per_day or 1, second.per_day or 1)
    values = [part.values * round(finest / (part.per_day or 1)) for part in (first, second)]
    missing = [np.zeros(len(p.values), bool) if p.missing is None else p.missing for p in (first, second)]
    return Times(np.concatenate(values), np.concatenate(missing))


def order_of(times: Times) -> np.ndarray:
    """The rows that have a time, in its order. Ties stay as given."""
    rows = None if times.missing is None else np.flatnonzero(~times.missing)
    distinct, rank = ranks(times.values if rows is None else times.values[rows])
    order = stable_sort(rank, len(distinct))[0]
    return order if rows is None else rows[order]
