"""A table of keys in a file. It comes back as the same kind of table, with the same types."""

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa

from jaxols.results.storage import values
from jaxols.results.storage.archive import Json, Reader, Writer
from jaxols.tables.frames import Frame, as_narwhals, is_pandas


def encode(frame: Frame, writer: Writer) -> Json:
    """The JSON for a table. Its columns go to the `writer`."""
    if is_pandas(frame.native):
        columns = {name: values.encode_column(frame.native[name], writer) for name in frame.names}
        return {"kind": "pandas", "rows": len(frame), "columns": columns}
    if isinstance(frame.native, pa.Table):
        return {"kind": "files" if frame.as_pandas else "pyarrow", "table": writer.table(frame.native)}
    found = as_narwhals(frame.native)
    if not found.implementation.is_polars():
        return {"kind": "files", "table": writer.table(found.to_arrow())}
    # Arrow has no integers of 128 bits, so those go as text.
    wide = {name: str(dtype) for name, dtype in found.schema.items() if dtype in (nw.Int128, nw.UInt128)}
    table = found.with_columns(nw.col(name).cast(nw.String) for name in wide).to_arrow()
    return {"kind": "polars", "table": writer.table(table), "wide_integers": wide}


def decode(saved: Json, reader: Reader) -> Frame:
    """The table that `encode` was given. Where polars is not installed, its tables come back as those of pandas."""
    if saved["kind"] == "pandas":
        columns = {name: values.decode_column(column, reader) for name, column in saved["columns"].items()}
        if any(len(column) != saved["rows"] for column in columns.values()):
            raise ValueError("a table's columns differ in length")
        return Frame(pd.DataFrame(columns, index=range(saved["rows"])))
    table = reader.table(saved["table"])
    if saved["kind"] == "polars":
        try:
            import polars as pl
        except ImportError:
            return Frame(table, as_pandas=True)
        types = {name: pl.Int128 if kind == "Int128" else pl.UInt128 for name, kind in saved["wide_integers"].items()}
        return Frame(pl.DataFrame(table).with_columns(pl.col(name).cast(kind) for name, kind in types.items()))
    return Frame(table, as_pandas=saved["kind"] != "pyarrow")
