"""The values of expressions: pandas Series with the default index, and scalars.

Floats are NaN where missing, and dates NaT. Integers and booleans have pandas' nullable types if they need them, and
text is categorical until something computes with it.
"""

import datetime
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxols.formulas import columns
from jaxols.formulas.columns import Raw

Operand: TypeAlias = Any
"""A Series, or a scalar that stands for all rows."""

_DAY = np.timedelta64(1, "D")


class Matrix(NamedTuple):
    """Several columns, such as those of a spline."""

    fields: dict[str, pd.Series]
    spans_intercept: bool = False


Value: TypeAlias = Operand | Matrix


def from_column(name: str, column: Raw) -> pd.Series:
    """A table's column as the Series that expressions compute with."""
    if columns.is_text(column):
        codes, labels, ordered = columns.as_levels(name, column)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(labels.to_pylist()), ordered, validate=False))
    numbers = columns.as_numbers(name, column, "it")
    if numbers.ticks is not None and not pa.types.is_time(column.type):
        return column.to_pandas(date_as_object=False)
    if numbers.ticks is not None or numbers.values.dtype.kind == "f":
        return pd.Series(numbers.floats(), copy=False)
    return masked(numbers.values, numbers.missing)


def masked(values: np.ndarray, missing: np.ndarray | None) -> pd.Series:
    """Integers or booleans, of which some may be missing."""
    if values.dtype.kind in "iu" and values.dtype != np.uint64:
        values = values.astype(np.int64, copy=False)
    if missing is None or not missing.any():
        return pd.Series(values, copy=False)
    nullable_type = pd.arrays.BooleanArray if values.dtype.kind == "b" else pd.arrays.IntegerArray
    return pd.Series(nullable_type(values, missing), copy=False)


def from_result(values: Any, rows: int) -> pd.Series:
    """What pandas, NumPy or a caller's code gave: a value for each of so many `rows`, or one for all."""
    if np.ndim(values) == 0:
        values = pd.Series([values.item() if isinstance(values, np.ndarray) else values]).repeat(rows).array
    if np.shape(values) != (rows,):
        raise ValueError(f"it gives shape {np.shape(values)}, not a value for each of {rows:,} rows")
    if isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex):
        is_reordered = values.index.dtype.kind == "i" and values.index.sort_values().equals(pd.RangeIndex(rows))
        values = values.sort_index() if is_reordered else values
    if hasattr(values, "__array__") and not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = np.asanyarray(values)
    series = pd.Series(getattr(values, "array", values), copy=False)
    return series if series.dtype == np.float64 else from_column("it", columns.from_pandas(series))


def scalar(value: Any) -> Any:
    """A constant, with dates and durations as pandas' own."""
    value = value[()] if isinstance(value, np.ndarray) else value
    if value is None or value is pd.NA or value is pd.NaT:
        return np.nan
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return pd.Timedelta(value)
    return pd.Timestamp(value) if isinstance(value, np.datetime64 | datetime.date) else value


def decoded(value: Operand) -> Operand:
    """A categorical as the values that it stands for, and a period as its first moment."""
    if is_period(value):
        return value.dt.to_timestamp() if isinstance(value, pd.Series) else value.to_timestamp()
    if not is_categorical(value):
        return value
    labels = pd.Series(value.cat.categories)
    return take(labels.astype(object) if labels.dtype.kind in "OU" else labels, value.cat.codes.to_numpy())


def is_period(value: Operand) -> bool:
    return isinstance(value, pd.Period) or isinstance(getattr(value, "dtype", None), pd.PeriodDtype)


def is_categorical(value: Operand) -> bool:
    return isinstance(value, pd.Series) and isinstance(value.dtype, pd.CategoricalDtype)


def kind_of(value: Operand) -> str:
    """As NumPy's letters: "b", "i" for any integer, "f", "M" for dates, "m" for durations, and else "O"."""
    if is_period(value):
        return "M"
    if isinstance(value, pd.Series):
        return {"u": "i", "U": "O"}.get(value.dtype.kind, value.dtype.kind)
    kinds = (
        (bool | np.bool_, "b"),
        (pd.Timedelta | pd.DateOffset, "m"),
        (pd.Timestamp, "M"),
        (Integral, "i"),
        (Real, "f"),
    )
    return next((kind for types, kind in kinds if isinstance(value, types)), "O")


def missing(value: Operand) -> np.ndarray:
    return np.asarray(pd.isna(value))


def floats(value: Operand) -> np.ndarray:
    """As float64, with NaN for missing. Dates and durations count in days."""
    value = decoded(value)
    kind = kind_of(value)
    if kind == "O":
        raise TypeError("it computes with text")
    if kind not in "mM":
        is_nullable = isinstance(value, pd.Series) and not isinstance(value.dtype, np.dtype)
        return value.to_numpy(float, na_value=np.nan) if is_nullable else np.asarray(value, float)
    times = value if isinstance(value, pd.Series) else pd.Series([value])
    ticks = (times.dt.tz_convert(None) if getattr(times.dtype, "tz", None) else times).to_numpy()
    days = (ticks - np.datetime64(0, "D") if kind == "M" else ticks) / _DAY
    return days if isinstance(value, pd.Series) else days[0]


def filled(value: Operand) -> np.ndarray:
    """Integers or booleans, with 0 for missing."""
    if isinstance(value, pd.Series) and not isinstance(value.dtype, np.dtype):
        return value.to_numpy(value.dtype.numpy_dtype, na_value=0)
    return np.asarray(value)


def nullable(series: pd.Series) -> pd.Series:
    """With a type that can hold a missing value."""
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iub"
    return pd.Series(pd.array(series.to_numpy(), copy=False), copy=False) if is_plain else series


def take(series: pd.Series, rows: np.ndarray) -> pd.Series:
    """The values at these rows, and missing where a row is −1."""
    series = nullable(series)
    values = series.to_numpy() if series.dtype.kind in "fO" and isinstance(series.dtype, np.dtype) else series.array
    return pd.Series(pd.api.extensions.take(values, rows, allow_fill=True), dtype=series.dtype, copy=False)


def placed(series: pd.Series, rows: np.ndarray, count: int) -> pd.Series:
    """The values at their `rows` among `count`, and missing at the others."""
    source = np.full(count, -1)
    source[rows] = np.arange(len(rows))
    return take(series, source)


def plain(value: Operand) -> Operand:
    """With NumPy's own types, as most code expects. Missing integers and booleans make it floats."""
    value = decoded(value)
    if not isinstance(value, pd.Series) or kind_of(value) not in "ib":
        return value
    return pd.Series(floats(value) if value.hasnans else filled(value), copy=False)
