"""Stata files. pandas reads the wanted columns, which are then served as Parquet."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from jaxols.files.columnar import ColumnarFiles
from jaxols.files.locating import File
from jaxols.files.names import Header, Wanted


@contextmanager
def _reader(file: File) -> Iterator[Any]:
    from pandas.io.stata import StataReader

    try:
        with file.path.open("rb") as stream:
            has_tags = stream.read(1) == b"<"
            stream.seek(-12, io.SEEK_END)
            if has_tags and stream.read() != b"</stata_dta>":
                raise ValueError("its end is missing")
        with StataReader(file.path, compression=None) as reader:
            yield reader
    except (ValueError, OSError, LookupError, struct.error) as error:
        raise file.damaged(error) from None


def _header(file: File) -> Header:
    with _reader(file) as reader:
        names = list(reader.variable_labels())
        with suppress(StopIteration):  # raised if there are no rows
            if names[:1] == ["index"]:  # as pandas saves its own
                index = reader.read(100, columns=["index"], convert_categoricals=False)["index"]
                return Header(names, file.label, [0] if index.dtype.kind == "i" and index.is_unique else [])
        return Header(names, file.label)


def _as_shown(codes: Any, shown: Any) -> Any:
    """A column as Stata shows it. It stays numbers if they are years, or if only some have labels."""
    if shown.dtype == "category":
        return shown if all(isinstance(label, str) for label in shown.cat.categories) else codes
    return codes if shown.dtype.kind == "M" and (shown.dt.year == codes)[codes.notna()].all() else shown


def _as_parquet(file: File, wanted: Sequence[Wanted]) -> File:
    header = _header(file)
    own = {want: header.names[header.position(want.column)] for want in wanted}
    with _reader(file) as reader:
        frame = reader.read(columns=[*{*own.values()}], convert_dates=False, convert_categoricals=False)
    if names := [*{*own.values()} - {name for want, name in own.items() if want.is_numeric}]:
        with _reader(file) as reader:
            shown = reader.read(columns=names)
        frame = frame.assign(**{name: _as_shown(frame[name], shown[name]) for name in names})
    return File.copied(io.BytesIO(frame.to_parquet(index=False)), file.label)


class StataFiles:
    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self.header = _header(files[0])

    def read(self, wanted: Sequence[Wanted], rows: int) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        return ColumnarFiles([_as_parquet(file, wanted) for file in self._files]).read(wanted, rows)
