"""A column that orders rows in time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxols.layouts.rolling.windows import Times
from jaxols.layouts.runs import ranks, stable_sort
from jaxols.messages import quoted, some
from jaxols.tables import columns


def as_ranks(name: str, column: columns.Raw) -> Times:
    """Any column, in the order of its values."""
    levels = columns.as_levels(name, column)
    return Times(levels.codes, levels.absent())


def _from_text(name: str, column: pa.ChunkedArray) -> Times:
    levels = columns.as_levels(name, column)
    labels = levels.labels
    if columns.is_text(pa.chunked_array([labels])) and len(labels):
        if pc.all(pc.match_substring_regex(labels, r"^\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?$")).as_py():
            dates = np.array(labels.to_pylist(), "M8[us]")
            return as_times(name, pa.chunked_array([dates]))._replace(
                values=dates.view(np.int64)[levels.codes], missing=levels.absent()
            )
        sortable = pc.all(pc.match_substring_regex(labels, r"^\d{4}\D?\D?\d*$")).as_py()
        if not levels.ordered and not (sortable and len(pc.unique(pc.utf8_length(labels))) == 1):
            raise TypeError(
                f"column {quoted(name)} holds text, such as {some(labels[:2].to_pylist())}, whose order in time "
                "is not known. Convert it to dates or numbers."
            )
    return Times(levels.codes, levels.absent())


def as_times(name: str, column: columns.Raw) -> Times:
    if isinstance(column, pa.ChunkedArray) and columns.is_text(column):
        return _from_text(name, column)
    numbers, wall_clock = columns.as_numbers(name, column, "time"), None
    if isinstance(column, pa.ChunkedArray) and getattr(column.type, "tz", None):
        wall_clock = columns.as_numbers(name, pc.local_timestamp(column), "time").values
    return Times(numbers.values, numbers.absent(), numbers.ticks, wall_clock)


def order_of(times: Times) -> np.ndarray:
    """The rows that have a time, in its order. Ties stay as given."""
    rows = None if times.missing is None else np.flatnonzero(~times.missing)
    distinct, rank = ranks(times.values if rows is None else times.values[rows])
    order = stable_sort(rank, len(distinct))[0]
    return order if rows is None else rows[order]
