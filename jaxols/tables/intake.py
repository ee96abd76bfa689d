"""The one way in for tables in memory. What comes out is safe from later edits of what went in."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from jaxols.messages import quoted
from jaxols.runtime.intake import containers
from jaxols.tables.frames import Frame, is_pandas, to_pandas

_FEW_COLUMNS = 50


def frame_of(data: Any) -> Frame:
    """A table of any kind, or a dict of columns, as a `Frame`."""
    if isinstance(data, Mapping) and not hasattr(data, "to_dataframe"):  # xarray's variables may differ in their axes
        return Frame(_from_columns(data))
    if is_pandas(data):
        return Frame(data)
    frame = nw.from_native(
        pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else data, pass_through=True
    )
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise _not_a_table(data)
    # polars can edit a table in place. A clone shares its memory until either is edited.
    return Frame((frame.collect() if isinstance(frame, nw.LazyFrame) else frame.clone()).to_native())


def _not_a_table(data: object) -> TypeError:
    kind = type(data).__name__
    advice = "for arrays use jaxols.ols"
    if "GroupBy" in kind:
        advice = "give the table itself, and name its keys with by"
    elif hasattr(data, "to_dataframe"):
        advice = "give its to_dataframe()"
    return TypeError(
        f"data must be a pandas, polars, pyarrow or Dask table, or the path of files, not {kind}; {advice}"
    )


def _column(name: str, values: Any) -> Any:
    """A dict's value, in a form from which pandas loses nothing."""
    import pandas as pd

    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | list | tuple | range | Mapping):
        return values
    if nw.dependencies.is_polars_series(values):
        values = Frame(values.to_frame(name)).column(name)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return to_pandas(pa.table({name: values}))[name].array
    if not hasattr(values, "shape") or not values.shape:
        return values
    if len(values.shape) > 1:
        raise ValueError(f"column {quoted(name)} has shape {values.shape}, but a table's columns have one axis")
    given = containers.read(f"column {quoted(name)}", values)
    part = given.whole().map(np.asarray)
    if part.values.dtype.kind == "V":
        raise TypeError(f"column {quoted(name)} holds {part.values.dtype}, which a table cannot; use jaxols.ols")
    column = pd.Series(part.values, given.axes[0].labels if given.axes else None, copy=False)
    column = column if part.missing is None else column.convert_dtypes().mask(part.missing)
    return column if given.axes and given.axes[0].labels is not None else column.array


def _from_columns(data: Mapping[object, object]) -> object:
    """pandas copies the columns, and matches those that have labels by them."""
    import pandas as pd

    found = {name: _column(str(name), values) for name, values in data.items()}
    lengths = {
        name: len(v) for name, v in found.items() if np.iterable(v) and not isinstance(v, pd.Series | Mapping | str)
    }
    for name, length in lengths.items():
        if length != lengths[first := next(iter(lengths))]:
            raise ValueError(f"column {quoted(name)} has {length:,} values, but {quoted(first)} has {lengths[first]:,}")
    indexes = [values.index for values in found.values() if isinstance(values, pd.Series)]
    if lengths and not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(
            f"the Series differ in their labels, so column {quoted(next(iter(lengths)))}, which has none, cannot be "
            "matched to them. Give every column the same labels."
        )
    return pd.DataFrame(found)


def kept(frame: Frame, names: Sequence[str]) -> Frame:
    """The table as a fit keeps it, to read the columns `names` again."""
    frame = frame.including(names)
    if not is_pandas(frame.native) or _copies_on_write():
        return frame
    if len(names) > _FEW_COLUMNS:
        return frame.replaced(frame.native.copy())
    native = frame.native.copy(deep=False)
    for name in names:
        native[name] = native[name].copy()
    return frame.replaced(native)


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return not pandas.__version__.startswith("2.") or pandas.options.mode.copy_on_write is True
