"""pandas, polars and pyarrow tables, read and written alike."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from narwhals.stable.v2.typing import IntoDataFrame, IntoFrame

from jaxols.formulas import columns
from jaxols.messages import quoted


class Picked(NamedTuple):
    """A column of text, given as choices and the index of each row's."""

    choices: Sequence[str]
    codes: np.ndarray


Column: TypeAlias = np.ndarray | Picked
"""A column of a table of results."""

Data: TypeAlias = IntoFrame | Mapping[str, object]
"""A pandas, polars or pyarrow table, or a dict of columns."""


class DataFrame(Protocol):
    """A pandas, polars or pyarrow table of results. It is of the same kind as the data, and has that kind's methods."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any: ...


def is_pandas(data: object) -> bool:
    """Whether it is a DataFrame of pandas, which is not imported in order to tell."""
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


class Frame:
    """A table in memory. Results are made as tables of the same kind."""

    def __init__(self, data: Any, as_pandas: bool = False) -> None:
        """With `as_pandas`, an Arrow table gives pandas results."""
        self.as_pandas = as_pandas
        self._repeated: set[str] = set()
        if is_pandas(data):
            data = data.copy(deep=False)
            if data.columns.inferred_type not in ("string", "empty"):
                data.columns = list(map(str, data.columns))
            if not data.columns.is_unique:
                self._repeated = set(data.columns[data.columns.duplicated()])
                data = data.loc[:, ~data.columns.duplicated()]
        self._frame: Any = nw.from_native(data, eager_only=True)
        self.native = self._frame.to_native()
        self.names: list[str] = self._frame.columns

    def __len__(self) -> int:
        return len(self._frame)

    def __reduce__(self) -> tuple[object, ...]:
        return Frame, (self.native, self.as_pandas)

    def column(self, name: str) -> np.ndarray | pa.ChunkedArray:
        """A column as a NumPy or Arrow array, without a copy where that is possible."""
        if name in self._repeated:
            raise ValueError(f"the data has several columns named {quoted(name)}; rename all but one")
        series = self._frame.get_column(name)
        if is_pandas(self.native):
            return columns.from_pandas(series.to_native())
        if isinstance(self.native, pa.Table):
            is_listed = (self.native.field(name).metadata or {}).get(b"jaxols.order") == b"listed"
            return columns.as_listed(self.native[name]) if is_listed else self.native[name]
        return _from_polars(name, series)

    def is_ordered(self, name: str) -> bool:
        """Whether a column is a categorical that is declared to be ordered, and does not just list its levels."""
        if isinstance(self.native, pa.Table):
            return getattr(self.native[name].type, "ordered", False)
        if is_pandas(self.native):
            return bool(getattr(self.native[name].dtype, "ordered", False))
        return self._frame.get_column(name).dtype == nw.Enum

    def period_type(self, name: str) -> str | None:
        """The type of pandas, such as "period[M]", if the column's dates stand for whole periods."""
        if isinstance(self.native, pa.Table):
            return _period_type(self.native.field(name))
        dtype = self.native[name].dtype if is_pandas(self.native) else None
        return str(dtype) if hasattr(dtype, "freq") else None

    @property
    def index(self) -> Any:
        """The index of a table of pandas, and None for any other kind."""
        return self.native.index if is_pandas(self.native) else None

    @property
    def index_names(self) -> list[str]:
        """The named levels of a pandas index, which can be used like columns."""
        names = [] if self.index is None else self.index.names
        return [name for name in names if isinstance(name, str) and name not in self.names]

    def including(self, names: Sequence[str]) -> "Frame":
        """With those of the `names` that are levels of the index as columns."""
        levels = {name: self.index.get_level_values(name) for name in self.index_names if name in names}
        if not levels:
            return self
        native = self.native.copy(deep=False)
        for name, values in levels.items():
            native[name] = values
        return self.replaced(native)

    def replaced(self, native: Any) -> "Frame":
        """A frame with this one's settings, for an edited copy of its table."""
        frame = Frame(native, self.as_pandas)
        frame._repeated = self._repeated
        return frame

    def floats(self, names: Sequence[str]) -> np.ndarray | None:
        """Many float columns at once, (columns, rows), or None if any is of another type."""
        if self._repeated:
            return None
        chosen = self.native[list(names)] if is_pandas(self.native) else self._frame.select(names).to_native()
        if is_pandas(chosen):
            plain = set(chosen.dtypes) <= {np.dtype(np.float64), np.dtype(np.float32)}
            return np.ascontiguousarray(chosen.to_numpy().T) if plain else None
        frame = nw.from_native(chosen, eager_only=True)
        if not all(dtype.is_float() for dtype in frame.schema.values()):
            return None
        return np.ascontiguousarray(frame.to_numpy().T)

    def take(self, names: Sequence[str], rows: np.ndarray | None) -> "Frame":
        """Some columns at some rows, with their types."""
        native = self.native
        names = list(names)
        if is_pandas(native):
            chosen = native if names == self.names else native.take(list(map(self.names.index, names)), axis=1)
            if rows is not None:
                chosen = chosen.take(rows)
                chosen.index = range(len(rows))
            return Frame(chosen)
        frame = self._frame.select(names)
        if isinstance(native, pa.Table):
            frame = nw.from_native(_without_views(frame.to_native()))
        return Frame((frame if rows is None or not names else frame[rows]).to_native(), self.as_pandas)

    def repeated(self, times: int, rows: int) -> "Frame":
        """Each row `times` over, making `rows` in all. A frame without columns has no rows to repeat."""
        if is_pandas(self.native) and not self.names and (times > 1 or len(self) != rows):
            return Frame(type(self.native)(index=range(rows)))
        return self if times == 1 else self.take(self.names, np.repeat(np.arange(len(self)), times))

    def repeated_with_index(self, times: int) -> "Frame":
        """Each row `times` over. A pandas index is repeated too, so that results still line up with their rows."""
        if not is_pandas(self.native):
            return self.repeated(times, times * len(self))
        return Frame(self.native.take(np.repeat(np.arange(len(self)), times)))

    def with_results(self, columns: Mapping[str, Column]) -> DataFrame:
        """A native table of these columns, the keys, followed by `columns`.

        A key that has the name of a result gets "_key" appended.
        """
        if self.as_pandas:
            rows = next((len(c.codes if isinstance(c, Picked) else c) for c in columns.values()), 1)
            keys = Frame(to_pandas(self.native))
            return (keys if self.names else keys.repeated(1, rows)).with_results(columns)
        taken = {*self.names, *columns}
        renamed = {name: _unused(f"{name}_key", taken) for name in self.names if name in columns}
        keys = self._frame.rename(renamed).to_native() if renamed else self.native
        if is_pandas(keys):
            import pandas as pd

            def series(values: Column) -> object:
                if isinstance(values, Picked):
                    return pd.Series(list(values.choices)).array.take(values.codes)
                return values if values.flags.writeable else values.copy()

            results = {**{name: keys[name].array.copy() for name in keys}, **{n: series(v) for n, v in columns.items()}}
            return pd.DataFrame(results, index=keys.index.copy(), copy=False)

        def array(values: Column) -> pa.Array:
            if isinstance(values, Picked):
                return pa.array(list(values.choices), pa.string()).take(values.codes)
            return pa.array(values)

        if not columns:
            return nw.from_native(keys).clone().to_native()
        table = pa.table({name: array(values) for name, values in columns.items()})
        added = nw.from_arrow(table, backend=self._frame.implementation)
        return (nw.concat([nw.from_native(keys), added], how="horizontal") if self.names else added).to_native()


def _from_polars(name: str, series: Any) -> pa.ChunkedArray:
    dtype = series.dtype
    if dtype == nw.Enum:  # older exports lose its order
        codes = series.to_native().to_physical().to_arrow()
        labels = pa.array(series.dtype.categories, pa.string())
        return pa.chunked_array([pa.DictionaryArray.from_arrays(codes.cast(pa.int32()), labels, ordered=True)])
    if dtype == nw.Object:
        raise TypeError(f"column {quoted(name)} holds Python objects; give it a type of polars' own")
    if dtype in (nw.Int128, nw.UInt128):  # Arrow has no such type, but its decimals hold 38 digits
        narrow = series.to_native().cast(int, strict=False)
        is_whole = narrow.null_count() == series.null_count()
        return pa.chunked_array(
            [(narrow if is_whole else series.to_native().cast(sys.modules["polars"].Decimal(38, 0))).to_arrow()]
        )
    values = series.to_arrow()
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _period_type(field: pa.Field) -> str | None:
    """A file's reader notes it, for the dates that pandas held as periods."""
    return (field.metadata or {}).get(b"jaxols.period", b"").decode() or None


def _without_views(table: pa.Table) -> pa.Table:
    """Arrow cannot pick rows from the text that polars gives it."""
    for position, field in enumerate(table.schema):
        if pa.types.is_string_view(field.type):
            table = table.set_column(position, field.name, table[position].cast(pa.large_string()))
    return table


def to_pandas(table: pa.Table) -> Any:
    """An Arrow table as one of pandas, with its periods and large integers intact."""
    import pandas as pd

    frame = table.to_pandas(date_as_object=False, ignore_metadata=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if period_type := _period_type(table.field(name)):
            frame[name] = frame[name].astype(period_type)
        if column.null_count and pa.types.is_integer(column.type):  # as floats, large keys would merge
            frame[name] = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return frame


def as_narwhals(table: DataFrame) -> nw.DataFrame[Any]:
    """A table of results of any kind, with the methods that narwhals gives them all."""
    return nw.from_native(cast(IntoDataFrame, table), eager_only=True)


def without_copies_of_index(table: DataFrame, names: Sequence[str]) -> DataFrame:
    """Without those of these columns that only repeat a level of a pandas index, as pandas finds both ambiguous."""
    if not is_pandas(table):
        return table
    levels = [name for name in names if list(table.index.names).count(name) == 1 and name in table.columns]
    as_index = sys.modules["pandas"].Index
    copies = [name for name in levels if table.index.get_level_values(name).equals(as_index(table[name]))]
    return table.drop(columns=copies) if copies else table


def concatenate(tables: Sequence[DataFrame]) -> DataFrame:
    """The rows of several tables of one kind, in turn."""
    if len(tables) == 1:
        return tables[0]
    if is_pandas(tables[0]):
        return sys.modules["pandas"].concat(tables, ignore_index=True)
    return nw.concat(list(map(as_narwhals, tables))).to_native()


def _unused(name: str, taken: set[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name
