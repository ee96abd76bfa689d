"""Reads values of one type, from a NumPy array or a column of pandas, Arrow or polars."""

import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from jaxols.runtime.intake.given import Part

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


def from_numpy(values: np.ndarray) -> Part:
    dtype = values.dtype
    if isinstance(values, np.ma.MaskedArray):
        data = np.asarray(values.data)
        mask = np.ma.getmaskarray(values)
        if dtype.names:  # a record has a mask for each field, and is refused whatever they say
            return Part(data)
        return _from_objects(np.where(mask, None, data)) if dtype.kind == "O" else from_numpy(data).without(mask)
    if dtype.kind == "O":
        return _from_objects(np.asarray(values))
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] in ("Y", "M"):
        # Months are not equally long. As dates they are their first days, and as durations, the average month.
        return Part(np.asarray(values, "M8[D]" if dtype.kind == "M" else "m8[s]"))
    if dtype.kind == "V" and jnp.issubdtype(dtype, jnp.integer):  # JAX's integers of a few bits
        return Part(np.asarray(values, np.int8))
    # A file of floats in the other byte order may exceed the memory, and is converted a chunk at a time.
    stays = dtype.isnative or (dtype.kind == "f" and isinstance(values, np.memmap))
    return Part(np.asarray(values, None if stays else dtype.newbyteorder("=")))


def _from_objects(values: np.ndarray) -> Part:
    """Python's objects as the type that holds them all. If there is none, they stay objects."""
    import pandas as pd

    missing = np.asarray(pd.isna(values))
    present = values[~missing]
    found = _typed(present) if len(present) else Part(np.zeros(0))

    def in_place(array: np.ndarray) -> np.ndarray:
        whole = np.zeros(values.shape, array.dtype)
        whole[~missing] = array
        return whole

    return found.map(in_place).without(missing)


def _typed(objects: np.ndarray) -> Part:
    """As `_from_objects`, for a line of objects of which none is missing."""
    import pandas as pd

    types = set(map(type, objects))

    def are_all(*kinds: type) -> bool:
        return all(issubclass(found, kinds) for found in types)

    if are_all(datetime.timedelta, np.timedelta64):
        return from_pandas(pd.to_timedelta(objects))
    if are_all(datetime.date, np.datetime64) and len({getattr(date, "tzinfo", None) is None for date in objects}) == 1:
        zone = getattr(objects[0], "tzinfo", None)
        return from_pandas(pd.to_datetime(objects, utc=True).tz_convert(zone))
    if are_all(pd.Period):
        return _typed(np.array([period.start_time for period in objects], object))
    if are_all(datetime.time):
        return _typed(np.array([pd.Timedelta(time.replace(tzinfo=None).isoformat()) for time in objects], object))
    if np.timedelta64 in types or not are_all(Real, Decimal, np.bool_):
        return Part(objects)
    if are_all(Integral, np.bool_) or (are_all(Integral, Decimal) and all(map(_is_whole, objects))):
        return _whole_numbers(objects)
    keeps_its_type = len(types) == 1 and are_all(np.floating)
    return Part(objects.astype(types.pop() if keeps_its_type else float))


def _is_whole(number: Integral | Decimal) -> bool:
    return not isinstance(number, Decimal) or (number.is_finite() and number == number.to_integral_value())


def _whole_numbers(objects: np.ndarray) -> Part:
    numbers = list(map(int, objects))
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
            return Part(np.array(numbers, dtype))
    return Part(np.array(numbers, object))


def _from_categories(codes: np.ndarray, categories: Part, is_ordered: bool) -> Part:
    """`codes` are positions among the `categories`, or −1 where a value is missing."""
    has_ranks = is_ordered or not len(categories.values)
    part = Part(codes) if has_ranks else categories.map(lambda array: array[codes])
    return part.without(codes < 0)._replace(is_categorical=True)


def from_pandas(column: "pd.Series | pd.Index | pd.api.extensions.ExtensionArray") -> Part:
    """A Series, an Index or one of pandas's own arrays."""
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, np.dtype | pd.SparseDtype) or isinstance(column, pd.arrays.NumpyExtensionArray):
        return from_numpy(np.asarray(column))
    array = getattr(column, "array", column)
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categories(array.codes, from_pandas(dtype.categories), dtype.ordered)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Part(np.asarray(array.tz_convert(None)), wall_clock=np.asarray(array.tz_localize(None)))
    if isinstance(dtype, pd.PeriodDtype):
        return Part(np.asarray(array.to_timestamp()))
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(array.__arrow_array__())
    if hasattr(dtype, "numpy_dtype"):  # the nullable numbers
        return Part(array.to_numpy(dtype.numpy_dtype, na_value=False)).without(array.isna())
    return from_numpy(np.asarray(array, object))


def from_arrow(column: "pa.Array | pa.ChunkedArray") -> Part:
    """An Array or a ChunkedArray. Lists of a fixed size make one more axis."""
    import pyarrow as pa
    import pyarrow.compute as pc

    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    kind = column.type
    types = pa.types
    if types.is_dictionary(kind):
        codes = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return _from_categories(codes, from_arrow(column.dictionary), kind.ordered)
    if types.is_run_end_encoded(kind):
        return from_arrow(pc.run_end_decode(column))
    if types.is_fixed_size_list(kind):
        items = column.values[column.offset * kind.list_size :][: len(column) * kind.list_size]
        part = from_arrow(items).map(lambda array: array.reshape(len(column), kind.list_size, *array.shape[1:]))
        absent = _nulls(column).reshape(-1, *[1] * (part.values.ndim - 1))
        return part.without(np.broadcast_to(absent, part.values.shape))
    if types.is_time(kind):
        return from_arrow(column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")))
    if types.is_timestamp(kind) and kind.tz:
        return Part(_to_numpy(column), wall_clock=_to_numpy(pc.local_timestamp(column)))
    if types.is_integer(kind) or types.is_boolean(kind):
        zero = False if types.is_boolean(kind) else 0
        return Part(_to_numpy(column.fill_null(zero))).without(_nulls(column))
    if types.is_floating(kind) or types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return Part(_to_numpy(column))
    return _from_list(column.to_pylist())


def _to_numpy(column: "pa.Array") -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _nulls(column: "pa.Array") -> np.ndarray:
    return _to_numpy(column.is_null())


def _from_list(items: list[object]) -> Part:
    return _from_objects(np.fromiter(items, object, len(items)))


def from_polars(column: "pl.Series") -> Part:
    """A Series."""
    kind = str(column.dtype.base_type())
    if kind in ("Int128", "UInt128", "Object", "Null"):  # Arrow has no such types, or reads them otherwise
        return _from_list(column.to_list())
    if kind == "Enum":
        ranks = from_arrow(column.to_physical().to_arrow())
        return ranks._replace(is_categorical=True)
    return from_arrow(column.to_arrow())
