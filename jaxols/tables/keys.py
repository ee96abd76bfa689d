"""The group of each row, from key columns of any type."""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxols.formulas import columns
from jaxols.layouts.sources import Labels
from jaxols.runtime import chunks, threads
from jaxols.tables.frames import Frame

MISSING = "(missing)"


class Groups(NamedTuple):
    """Groups are numbered in the order of their keys, with null keys last."""

    labels: Labels
    sizes: np.ndarray
    examples: np.ndarray  # a row of each


def nulls_last(codes: np.ndarray, count: int) -> Labels:
    """Labels in which the code −1 has become one more, after all the others."""
    if len(codes) and codes.min() < 0:
        return Labels(np.where(codes < 0, count, codes), count + 1)
    return Labels(codes, count)


def labels_of(name: str, column: columns.Raw) -> Labels:
    """Codes in the order of the values. Not every code need occur."""
    levels = columns.as_levels(name, column)
    return nulls_last(levels.codes, len(levels.labels))


def varies(name: str, column: columns.Raw) -> bool:
    """Whether it has two values that are not missing. Most columns show that in their first rows."""
    for rows in (column[:64], column):
        codes = columns.as_levels(name, rows).codes
        if (codes[codes >= 0] != codes.max(initial=-1)).any():
            return True
    return False


def combined(parts: Sequence[Labels]) -> Labels:
    """Codes for the combinations of several labels, in their lexical order."""
    codes, count = parts[0]
    for part in parts[1:]:
        codes, count = labels_of("", codes.astype(np.int64) * part.count + part.codes)
    return Labels(codes, count)


def compacted(labels: Labels) -> Groups:
    """Renumber the codes that occur."""
    codes, count = labels
    sizes, examples = np.zeros(count, np.intp), np.zeros(count, np.intp)
    spans = chunks.spans(len(codes), max(2**18, 4 * count))  # NumPy widens the codes, so pieces keep that copy small
    counts = threads.in_parallel(lambda span: np.bincount(codes[span], minlength=count), spans)
    for span, found in zip(spans, counts, strict=True):
        if not sizes[found > 0].all():
            examples[codes[span].astype(np.intp)] = np.arange(span.start, span.stop)
        sizes += found
    occurs = sizes > 0
    if not occurs.all():
        codes = (np.cumsum(occurs, dtype=codes.dtype) - 1)[codes]
    return Groups(Labels(codes, int(occurs.sum())), sizes[occurs], examples[occurs])


def groups_of(frame: Frame, by: Sequence[str]) -> Groups:
    """The groups of the rows that agree in the `by` columns. Without any, all rows are one group."""
    if not by:
        return Groups(Labels(np.zeros(len(frame), np.int32), 1), np.array([len(frame)]), np.zeros(1, np.intp))
    return compacted(combined([labels_of(name, frame.column(name)) for name in by]))


def find_groups(keys: Frame, frame: Frame) -> np.ndarray:
    """For each row of `frame`, the row of `keys` that has its key, or −1."""
    if not keys.names:
        return np.zeros(len(frame), np.int32)
    parts = []
    for name in keys.names:
        known = columns.as_levels(name, keys.column(name))
        count = len(known.labels)
        new = columns.recoded(name, columns.as_levels(name, frame.column(name)), known.labels, count)
        if len(keys.names) == 1:  # then the codes need no joining. The last two places are for unknown and null keys
            row_of_code = np.full(count + 2, -1, np.int32)
            row_of_code[known.codes] = np.arange(len(keys))
            return _looked_up(row_of_code, new)
        parts.append((known.codes, new, count + 1))
    return find_among(parts)


def _looked_up(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    found = np.empty(len(codes), table.dtype)
    spans = chunks.spans(len(codes), 2**16)  # NumPy widens the codes, so pieces keep that copy in the cache
    list(threads.in_parallel(lambda span: table.take(codes[span], out=found[span], mode="wrap"), spans))
    return found


def find_among(parts: Sequence[tuple[np.ndarray, np.ndarray, int]]) -> np.ndarray:
    """For each new row, the known row that has its codes, or −1. A part is known codes, new codes and their count."""
    codes, count = combined([nulls_last(np.concatenate([known, new]), count) for known, new, count in parts])
    found = np.full(count, -1, np.int32)
    known_rows = len(parts[0][0])
    found[codes[:known_rows]] = np.arange(known_rows)
    return found[codes[known_rows:]]


def key_text(value: object) -> str:
    """A key, as a reader would write it."""
    # pandas.NA cannot be compared, and NaN and NaT differ from themselves.
    if value is None or type(value).__name__ == "NAType" or value != value:
        return MISSING
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
