"""A column as the solver needs it: numbers, or the levels of a factor."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxols.layouts import integers
from jaxols.layouts.runs import index_type
from jaxols.messages import quoted, some
from jaxols.runtime import chunks, threads
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.intake import meanings

_NUMBER = r"^\s*[-+]?[$€£]?(\d[\d,.' ]*|[.,]\d+)([eE][-+]?\d+)?%?\s*$"
_DATE = r"^\s*(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([T ]\d\d?:\d\d.*)?\s*$"
_MOST_NUMERIC_LEVELS = 50
_PIECE_ROWS = 2**19

Raw: TypeAlias = Any
"""A column as its table holds it: a NumPy array or an Arrow ChunkedArray."""


def _in_pieces(work: Callable[[slice], Any], rows: int) -> list[Any]:
    return list(threads.in_parallel(work, chunks.spans(rows, _PIECE_ROWS)))


class Numbers(NamedTuple):
    """Contiguous values. Floats are NaN where missing; other types have a mask."""

    values: np.ndarray
    missing: np.ndarray | None = None
    ticks: float | None = None  # in a day, for times
    rounding: float = 2.0**-52

    def absent(self) -> np.ndarray | None:
        """Where values are missing or infinite, or None if nowhere."""
        if self.values.dtype.kind != "f":
            return self.missing
        complete = _in_pieces(lambda span: np.isfinite(self.values[span]).all(), len(self.values))
        return None if all(complete) else ~np.isfinite(self.values)

    def floats(self) -> np.ndarray:
        """As float64 with NaN for missing, and times in days."""
        values = self.values.astype(float, copy=False) if self.ticks is None else self.values / self.ticks
        return values if self.missing is None else np.where(self.missing, np.nan, values)


class Levels(NamedTuple):
    """Codes into sorted `labels`, with −1 for missing. Some labels may not occur."""

    codes: np.ndarray
    labels: pa.Array
    ordered: bool = False  # the order is the user's, not the labels' own

    def absent(self) -> np.ndarray | None:
        """Where the level is missing, or None if nowhere."""
        return self.codes < 0 if len(self.codes) and self.codes.min() < 0 else None


def any_absent(masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """The union of some masks, in which None stands for no rows."""
    found = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, found) if found else None


def as_listed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary column whose levels keep the order in which it lists them."""
    kind = pa.dictionary(column.type.index_type, column.type.value_type, ordered=True)
    pieces = [pa.DictionaryArray.from_arrays(p.indices, p.dictionary, ordered=True, safe=False) for p in column.chunks]
    return pa.chunked_array(pieces, kind)


def from_pandas(series: Any) -> Raw:
    """A Series as a NumPy array if it holds plain numbers, and else as one of Arrow."""
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if hasattr(series.dtype, "freq"):  # periods stand for their first moment
        series = series.dt.to_timestamp()
    if hasattr(getattr(series.dtype, "categories", None), "closed"):  # the intervals that pd.cut makes
        series = series.cat.rename_categories(str)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiubc":
        return series.to_numpy()
    try:
        values = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        values = pa.array(series.map(str, na_action="ignore"), pa.large_string(), from_pandas=True)
    values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    return as_listed(values) if pa.types.is_dictionary(values.type) else values


def rounding_of(column: Raw) -> float:
    """The relative error with which its values were stored. Small whole numbers, such as years, have none."""
    if isinstance(column, pa.ChunkedArray):
        is_narrow = pa.types.is_floating(column.type) and column.type.byte_width < 8
        column = column.to_numpy() if is_narrow else np.zeros(0)
    if column.dtype.kind != "f" or column.itemsize >= 8:
        return meanings.rounding_of(column.dtype)
    exact_below = 2 / np.finfo(column.dtype).eps
    is_rounded = any(
        ((np.trunc(part) != part) & (part == part) | (abs(part) >= exact_below)).any() for part in (column[:64], column)
    )
    return meanings.rounding_of(column.dtype if is_rounded else np.dtype(float))


def is_text(column: Raw) -> bool:
    """Whether it is text or a categorical, and so a factor."""
    if isinstance(column, np.ndarray):
        return False
    return pa.types.is_dictionary(column.type) or _is_string(column.type)


def holds_words(column: Raw) -> bool:
    """Whether its values are text. Those of a categorical may be numbers or dates instead."""
    return is_text(column) and _is_string(getattr(column.type, "value_type", column.type))


def _is_string(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def as_numbers(name: str, column: Raw, role: str) -> Numbers:
    """A column as numbers. An error says what it was needed as, which is its `role`, such as "weights"."""
    missing, ticks = None, None
    if isinstance(column, pa.ChunkedArray):
        kind = column.type
        if is_text(column):
            raise _text_error(name, as_levels(name, column), role)
        if pa.types.is_decimal(kind) or pa.types.is_null(kind):
            column = column.cast(pa.float64(), safe=False)
        elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
            unit = "D" if pa.types.is_date32(kind) else getattr(kind, "unit", "ms")
            ticks = integers.ticks_per_day(np.dtype(f"m8[{unit}]"))
            column = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.int64())
        elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
            raise TypeError(f"column {quoted(name)} holds {kind}, but {role} must be numbers")
        if column.null_count and not pa.types.is_floating(column.type):
            missing = column.is_null().to_numpy()
            column = column.fill_null(False if pa.types.is_boolean(kind) else 0)
        column = column.chunk(0).to_numpy(zero_copy_only=False) if column.num_chunks == 1 else column.to_numpy()
    if column.dtype.kind == "c":
        raise TypeError(f"column {quoted(name)} holds complex numbers, but {role} must be real")
    return Numbers(np.ascontiguousarray(column), missing, ticks, rounding_of(column))


def _look_numeric(levels: Levels) -> np.ndarray:
    if not _is_string(levels.labels.type):
        return np.zeros(len(levels.labels), bool)
    return pc.match_substring_regex(levels.labels, _NUMBER).to_numpy(zero_copy_only=False)


def _text_error(name: str, levels: Levels, role: str, remedy: str = "") -> TypeError:
    numeric = _look_numeric(levels)
    words = levels.labels.filter(pa.array(~numeric)) if not numeric.all() else levels.labels
    cause = "text" if len(words) < len(levels.labels) or not numeric.any() else "numbers stored as text"
    return TypeError(
        f"column {quoted(name)} holds {cause}, such as {some(words[:3].to_pylist())}, but {role} must be numbers. "
        f"Correct or blank such values, and convert the column.{remedy}"
    )


def refuse_mistyped_numbers(name: str, levels: Levels) -> None:
    """Text that is mostly numbers, or all dates, is a column of the wrong type far more often than a factor."""
    shown = name if name.isidentifier() else f"`{name}`"
    labels = levels.labels
    if _is_string(labels.type) and len(labels) > 1 and pc.all(pc.match_substring_regex(labels, _DATE)).as_py():
        raise TypeError(
            f"column {quoted(name)} holds dates as text, such as {quoted(labels[0].as_py())}. For a trend, convert "
            f"it to dates. For a factor, write C({shown})."
        )
    numeric = _look_numeric(levels)
    if not numeric.any():
        return
    rows = np.bincount(levels.codes + 1, minlength=len(numeric) + 1)[1:]
    whole = pc.all(pc.match_substring_regex(levels.labels, r"^-?\d+$")).as_py()
    if 2 * rows[numeric].sum() >= rows.sum() and not (whole and len(numeric) <= _MOST_NUMERIC_LEVELS):
        raise _text_error(name, levels, "most of it looks numeric, so it", f" For a factor, write C({shown}).")


def as_levels(name: str, column: Raw) -> Levels:
    """A column of any type as codes and labels."""
    if isinstance(column, pa.ChunkedArray) and pa.types.is_integer(column.type) and not column.null_count:
        column = as_numbers(name, column, "it").values
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iu" and (levels := _small_range(column)) is not None:
            return levels
        column = pa.chunked_array([column])
    if pa.types.is_floating(column.type):  # Arrow tells NaN from null, and −0.0 from 0.0
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        column = pc.if_else(pc.is_nan(column), None, pc.add(column, pa.scalar(0, column.type)))
    if pa.types.is_null(column.type) or not len(column):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        return Levels(np.full(len(column), -1, np.int32), pa.array([], kind))
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([piece.storage for piece in column.chunks])
    try:
        return _from_dictionaries(column)
    except pa.ArrowNotImplementedError as error:
        raise TypeError(f"column {quoted(name)} holds {column.type}, which cannot be a key or a factor") from error


def _small_range(values: np.ndarray) -> Levels | None:
    """Integers that span a small range are their own codes."""
    if not len(values):
        return None
    lows, highs = zip(*_in_pieces(lambda at: (values[at].min(), values[at].max()), len(values)), strict=True)
    low = min(lows)
    high = max(highs)
    span = int(high) - int(low) + 1
    if span > max(len(values) // 2, 2**12):
        return None
    codes = np.empty(len(values), index_type(span))
    wide = np.int64 if values.itemsize < 8 else None
    _in_pieces(lambda at: np.subtract(values[at], low, out=codes[at], dtype=wide, casting="unsafe"), len(values))
    return Levels(codes, pa.array(np.arange(span).astype(values.dtype) + low))


def _from_dictionaries(column: pa.ChunkedArray) -> Levels:
    ordered = pa.types.is_dictionary(column.type) and column.type.ordered
    if pa.types.is_dictionary(column.type):
        pieces = [[piece] for piece in column.chunks]
    else:
        length = max(_PIECE_ROWS, ceil_div(len(column), threads.free_threads()))
        spans = chunks.spans(len(column), length)
        pieces = list(threads.in_parallel(lambda span: column[span].dictionary_encode().chunks, spans))
    pieces = [group for group in pieces if group]
    dictionaries = [group[0].dictionary for group in pieces]
    if pa.types.is_string_view(dictionaries[0].type):
        dictionaries = [dictionary.cast(pa.large_string()) for dictionary in dictionaries]
    labels = pa.concat_arrays(dictionaries).unique().drop_null()
    labels = labels if ordered else labels.sort()
    codes = np.empty(len(column), np.int32)
    start = 0
    for group, dictionary in zip(pieces, dictionaries, strict=True):
        recode = np.append(positions_in(labels, dictionary), np.int32(-1))
        for piece in group:
            index = piece.indices.cast(pa.int32()).fill_null(len(dictionary)).to_numpy()
            recode.take(index, out=codes[start : start + len(index)], mode="clip")
            start += len(index)
    return Levels(codes, labels, ordered)


def positions_in(known: pa.Array, values: pa.Array) -> np.ndarray:
    """Where each of `values` is among `known`, or −1."""
    return pc.index_in(values, known).fill_null(-1).to_numpy()


def recoded(name: str, levels: Levels, known: pa.Array, unknown: int = -1) -> np.ndarray:
    """The codes of `levels` among `known` labels: −1 where missing, and `unknown` for another label."""
    labels: Any = levels.labels
    if not len(labels) or not len(known):
        return np.where(levels.codes < 0, -1, unknown).astype(np.int32)
    if labels.type != known.type:
        labels, known = _comparable(name, labels, known)
    if labels.equals(known):
        return levels.codes
    found = positions_in(known, labels)
    return np.r_[np.where(found < 0, unknown, found), -1].astype(np.int32)[levels.codes]


def union(name: str, a: pa.Array, b: pa.Array) -> pa.Array:
    """The labels of both, sorted."""
    if len(a) and len(b) and a.type != b.type:
        a, b = _comparable(name, a, b)
    return pa.concat_arrays([labels for labels in (a, b) if len(labels)] or [a]).unique().sort()


def joined(name: str, parts: Sequence[Raw], as_first: bool = False) -> Levels:
    """The rows of several columns in turn. With `as_first`, a label that the first does not list is missing."""
    levels = [as_levels(name, part) for part in parts]
    if len(levels) == 1:
        return levels[0]
    labels = levels[0].labels if as_first else reduce(partial(union, name), (found.labels for found in levels))
    return Levels(np.concatenate([recoded(name, found, labels) for found in levels]), labels, as_first)


def _as_known(labels: pa.Array, known: pa.Array) -> pa.Array:
    """Labels in the type of the `known` ones, where a text file had no way to say that type."""
    if _is_string(labels.type) and pa.types.is_boolean(known.type):
        if {text.lower() for text in labels.to_pylist()} <= {"true", "false"}:
            return labels.cast(pa.bool_())
    elif pa.types.is_integer(labels.type) and pa.types.is_timestamp(known.type) and known.type.tz is None:
        starts, years = known.to_numpy(zero_copy_only=False), labels.to_numpy(zero_copy_only=False)
        if (starts == starts.astype("M8[Y]")).all() and ((years >= 1000) & (years <= 9999)).all():  # annual periods
            return pa.array((years.astype(int) - 1970).astype("M8[Y]").astype("M8[us]"))
    return labels


def _comparable(name: str, labels: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    labels = _as_known(labels, known)
    kinds = (labels.type, known.type)
    if all(map(pa.types.is_boolean, kinds)):
        common = pa.bool_()
    elif all(map(_is_string, kinds)):
        common = pa.large_string()
    elif all(map(pa.types.is_integer, kinds)):
        common = pa.decimal128(20) if pa.uint64() in kinds else pa.int64()
    elif all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        common = pa.float64()
    elif all(pa.types.is_date(kind) or pa.types.is_timestamp(kind) for kind in kinds):
        common = pa.timestamp("ns" if any(getattr(kind, "unit", "") == "ns" for kind in kinds) else "us")
    else:
        raise TypeError(f"column {quoted(name)} holds {labels.type}, but it held {known.type} in the fit")
    return labels.cast(common, safe=False), known.cast(common, safe=False)
