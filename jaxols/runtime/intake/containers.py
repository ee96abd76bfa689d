"""Reads any array, table or list as a `Given`."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import memory
from jaxols.runtime.context import is_traced, platform_of, precision_for
from jaxols.runtime.intake import alignment, cells
from jaxols.runtime.intake.given import EXACT_IN_FLOAT64, Axis, Given, Part, joined

_MOST_AXES = 32
_NUMBERS = (int, float, np.number, np.bool_)
_MASKED = type(np.ma.masked)


def read(name: str, value: Any) -> Given:
    """Its values are NumPy arrays, unless `value` is traced or lives on an accelerator or on several devices."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub" and value.dtype.isnative:
        return Given(name, (Part(value),))
    if isinstance(value, jax.Array):
        return _from_jax(name, value)
    if isinstance(value, np.ndarray):
        return _from_numpy(name, value)
    if isinstance(value, list | tuple):
        return _from_list(name, value)
    if _is(value, "pandas", "DataFrame"):
        return _from_pandas_frame(name, value)
    if _is(value, "pandas", "Series"):
        return _from_column(name, cells.from_pandas(value), Axis(value.index, keyword="index"))
    if _is(value, "pandas", "Index") or _is(value, "pandas.api.extensions", "ExtensionArray"):
        return _from_column(name, cells.from_pandas(value))
    if _is(value, "polars", "DataFrame"):
        return _from_table(name, list(map(cells.from_polars, value)), len(value), _named_columns(value.columns))
    if _is(value, "polars", "Series"):
        return _from_column(name, cells.from_polars(value))
    if _is(value, "pyarrow", "Table", "RecordBatch"):
        columns = list(map(cells.from_arrow, value.columns))
        return _from_table(name, columns, len(value), _named_columns(value.column_names))
    if _is(value, "pyarrow", "Array", "ChunkedArray"):
        return _from_column(name, cells.from_arrow(value))
    if _is(value, "xarray", "DataArray", "Variable"):
        return _from_xarray(name, value)
    return _from_other(name, value)


def _is(value: Any, module: str, *classes: str) -> bool:
    """Whether `value` is of a library's classes. It cannot be if the library has not been imported."""
    library = sys.modules.get(module)
    return isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def _from_jax(name: str, array: jax.Array) -> Given:
    if not isinstance(array.dtype, np.dtype):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return _from_numpy(name, np.asarray(array)) if _is_on_host(array) else Given(name, (Part(array),))


def _is_on_host(array: jax.Array) -> bool:
    return not is_traced(array) and len(array.devices()) == 1 and platform_of(array) == "cpu"


def _from_numpy(name: str, array: np.ndarray) -> Given:
    whole = cells.from_numpy(array)
    if array.dtype == object and array.ndim > 1 and array.shape[-1] and _may_hide_column_types(whole.values):
        return Given(name, tuple(cells.from_numpy(array[..., j : j + 1]) for j in range(array.shape[-1])))
    return Given(name, (whole,))


def _may_hide_column_types(values: np.ndarray) -> bool:
    """Whether these may be dates beside numbers, or large integers beside floats that have rounded them."""
    if values.dtype.kind == "f":
        return bool((np.abs(values) >= np.float64(EXACT_IN_FLOAT64)).any())
    return values.dtype.kind == "O"


def _from_column(name: str, column: Part, rows: Axis | None = None) -> Given:
    return Given(name, (column,), () if rows is None else (rows, *[Axis()] * (column.values.ndim - 1)))


def _named_columns(names: Sequence[str]) -> tuple[Axis, Axis]:
    """The axes of a table that has no index. The names that polars makes up are not labels."""
    are_made_up = all(name == f"column_{j}" for j, name in enumerate(names))
    return Axis(), Axis(None if are_made_up else np.array(names, object))


def _from_table(name: str, columns: Sequence[Part], rows: int, axes: tuple[Axis, Axis]) -> Given:
    if any(column.values.ndim > 1 for column in columns):
        raise TypeError(f"{name} has a column of lists: pass that column alone, or make a column of each item")
    parts = tuple(column.map(lambda array: array[:, None]) for column in columns)
    return Given(name, parts or (Part(np.zeros((rows, 0))),), axes)


def _from_pandas_frame(name: str, frame: Any) -> Given:
    axes = (Axis(frame.index, keyword="index"), Axis(frame.columns, keyword="columns"))
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind != "O":
        return Given(name, (cells.from_numpy(frame.to_numpy()),), axes)  # which need not copy it
    return _from_table(name, [cells.from_pandas(column) for _, column in frame.items()], len(frame), axes)


def encoding_of(array: object) -> dict[str, Any]:
    """The attributes of an xarray, HDF5 or zarr array that say which numbers are missing, and how they are packed."""
    attributes = getattr(array, "attrs", {})
    keys = ("_FillValue", "missing_value", "scale_factor", "add_offset")
    return {key: attributes[key] for key in keys if key in attributes}


def decoded(given: Given, encoding: dict[str, Any]) -> Given:
    """The values that stored numbers stand for, given their `encoding_of`."""
    fills = [np.ravel(encoding[key]) for key in ("_FillValue", "missing_value") if key in encoding]
    if fills and given.parts[0].values.dtype.kind in "fiu":
        part = given.whole().map(np.asarray)
        given = given._replace(
            parts=(part.without(np.isin(part.values, np.concatenate(fills).astype(part.values.dtype))),)
        )
    if "scale_factor" in encoding or "add_offset" in encoding:
        packed = np.asarray(given.whole().filled(), float)
        given = given._replace(parts=(Part(packed * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)),))
    return given


def _from_xarray(name: str, array: Any) -> Given:
    # An index coordinate's data has lost its time zone.
    is_index = _is(getattr(array, "variable", array), "xarray", "IndexVariable")
    given = decoded(read(name, array.to_index() if is_index else array.data), encoding_of(array))
    indexes = getattr(array, "indexes", {})

    def axis(dimension: Any) -> Axis:
        is_made_up = re.fullmatch(r"dim_\d+", str(dimension))
        return Axis(indexes.get(dimension), None if is_made_up else str(dimension), str(dimension))

    return given._replace(axes=tuple(map(axis, array.dims)))


def _from_other(name: str, value: Any) -> Given:
    kind = type(value).__name__
    if _is(value, "xarray", "Dataset"):
        raise TypeError(f"{name} is a Dataset: pass one variable, or .to_dataarray().transpose(..., 'variable')")
    if _is(value, "polars", "LazyFrame"):
        raise TypeError(f"{name} is a LazyFrame: pass {name}.collect()")
    if hasattr(type(value), "__dask_graph__"):
        if _is(value, "dask.array", "Array") and value.nbytes > 0:  # it is NaN if the chunks' sizes are not known
            memory.require(2 * value.nbytes, f"computing the Dask array {name}", "Fit a part of it at a time.")
        return read(name, value.compute())
    for method in ("toarray", "todense"):
        if hasattr(value, method):
            raise TypeError(f"{name} is sparse, and jaxols takes dense arrays: pass {name}.{method}()")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} is a {kind} that NumPy cannot read: {error}") from error
    return decoded(_from_numpy(name, array), encoding_of(value))


def _item_types(items: Sequence[Any]) -> set[type]:
    """The types of what nested lists and tuples hold."""
    found: set[type] = set()
    for _ in range(_MOST_AXES):
        types = set(map(type, items))
        nested = {kind for kind in types if issubclass(kind, list | tuple)}
        found |= types - nested
        if not nested:
            break
        items = [inner for item in items if type(item) in nested for inner in item]
    return found


def _is_container(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, str | bytes | dict | set | np.generic | _MASKED)


def _ragged(name: str) -> ValueError:
    return ValueError(f"{name} is ragged: pad it with NaN, or use jaxols.fit on a table")


def _from_list(name: str, items: Sequence[Any]) -> Given:
    types = _item_types(items)
    if any(issubclass(kind, jax.core.Tracer) for kind in types):
        return _from_traced_list(name, items)
    are_plain = set(map(type, items)) == {np.ndarray} and len({item.dtype for item in items}) == 1
    if not are_plain and any(map(_is_container, types)):
        return _stacked(name, [read(name, item) for item in items])
    if _MASKED in types:
        items = jax.tree.map(lambda item: None if item is np.ma.masked else item, items)
    are_numbers = all(issubclass(kind, _NUMBERS) for kind in types) and (np.timedelta64 not in types or len(types) == 1)
    try:
        array = np.asarray(items)
    except ValueError as error:
        raise _ragged(name) from error
    except TypeError:  # NumPy has no type for them all
        return _from_numpy(name, np.array(items, object))
    # NumPy would make text of a NaN among text, and floats of large integers among floats.
    if are_plain or types <= {str} or (are_numbers and not (int in types and _may_hide_column_types(array))):
        return _from_numpy(name, array)
    return _from_numpy(name, np.array(items, object))


def _from_traced_list(name: str, items: Sequence[Any]) -> Given:
    def readable(item: Any) -> Any:
        return item if isinstance(item, (*_NUMBERS, jax.Array)) else read(name, item).whole().filled()

    return Given(name, (Part(jnp.asarray(jax.tree.map(readable, items))),))


def _stacked(name: str, items: Sequence[Given]) -> Given:
    """The items of a list, along a new first axis."""
    if len({item.shape for item in items}) > 1:
        raise _ragged(name)
    by_column = any(len(item.parts) > 1 for item in items)
    lines = zip(*(item.columns() if by_column else item.parts for item in items), strict=True)
    with precision_for([part.values for item in items for part in item.parts]):
        parts = tuple(joined(name, line, "stack", 0) for line in lines)
    return Given(name, parts, alignment.stacked_axes(items))
