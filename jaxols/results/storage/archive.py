"""The container of a saved fit: a zip file of one JSON document, and the arrays and tables that it names."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.ipc

import jaxols
from jaxols.files import writing
from jaxols.messages import printable, quoted

FilePath: TypeAlias = str | os.PathLike[str]
Json: TypeAlias = Any
"""What the `json` module reads and writes."""

VERSION = 1
_FORMAT = "jaxols fit"
_DOCUMENT = "fit.json"
_DATA_SUFFIXES = (*writing.TABLE_SUFFIXES, ".txt", ".dat", ".xlsx", ".xls", ".dta", ".feather", ".arrow")


class Writer:
    """Adds arrays and tables to a file. Each method returns the member's name, for the document to hold."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._count = 0

    def _numbered(self, folder: str) -> str:
        self._count += 1
        return f"{folder}/{self._count}"

    def array(self, values: np.ndarray, name: str | None = None) -> str:
        """Add an array in NumPy's format."""
        name = f"{name or self._numbered('arrays')}.npy"
        with self._archive.open(name, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, np.asarray(values, order="C"), allow_pickle=False)
        return name

    def table(self, table: pa.Table) -> str:
        """Add a table in Arrow's format, which keeps every type of key as it is."""
        name = f"{self._numbered('tables')}.arrow"
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as stream:
            stream.write_table(table.unify_dictionaries())
        with self._archive.open(name, "w", force_zip64=True) as member:
            member.write(sink.getvalue())
        return name

    def column(self, values: pa.Array | pa.ChunkedArray) -> str:
        """Add a table of one column."""
        return self.table(pa.table({"values": values}))

    def document(self, fields: dict[str, Json]) -> None:
        """Add the document, with the format's name and version before its `fields`."""
        heading = {"format": _FORMAT, "version": VERSION, "written_by": f"jaxols {jaxols.__version__}"}
        with self._archive.open(_DOCUMENT, "w", force_zip64=True) as member:
            member.write(json.dumps(heading | fields, indent=1, allow_nan=False).encode())


class Reader:
    """Reads the members that a `Writer` added. zipfile checks each against its checksum."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.document: Json = json.loads(archive.read(_DOCUMENT))

    def array(self, name: str) -> np.ndarray:
        """An array of numbers, times or text. One of Python objects is refused."""
        return np.lib.format.read_array(io.BytesIO(self._archive.read(name)), allow_pickle=False)

    def table(self, name: str) -> pa.Table:
        """A table, whose offsets and indices have been checked."""
        table = pa.ipc.open_file(pa.py_buffer(self._archive.read(name))).read_all()
        table.validate(full=True)
        return table

    def column(self, name: str) -> pa.Array:
        """The only column of a table."""
        return self.table(name)[0].combine_chunks()


class TooNew(ValueError):
    """A file holds something that only a later version of jaxols understands."""


@contextmanager
def created(path: FilePath) -> Iterator[Writer]:
    """A writer of a draft, which takes the place of `path` only if the block succeeds."""
    path = Path(path).expanduser()
    if path.name.lower().endswith(_DATA_SUFFIXES):  # it may well be the fit's own data
        raise ValueError(f"a saved fit is not a table, so '{printable(path)}' is no name for it; end it with .jaxols")
    writing.check_destination(path, suffixes=[""])
    with writing.replacing(path) as draft, draft.open("wb") as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            yield Writer(archive)
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def opened(path: FilePath) -> Iterator[Reader]:
    """A reader of `path`. Whatever goes wrong in the block is reported as damage to the file."""
    with Path(path).expanduser().open("rb") as stream:
        shown = f"'{printable(os.fspath(path))}'"
        if stream.read(2) != b"PK":
            raise ValueError(f"{shown} is not a saved fit, or is damaged: it is not a zip file")
        try:
            with zipfile.ZipFile(stream) as archive:
                reader = Reader(archive)
                _check_heading(reader.document)
                yield reader
        except TooNew as error:
            raise ValueError(f"{shown} was saved by a newer jaxols: {error}. Upgrade jaxols to load it") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, json, NumPy and Arrow each have errors of their own
            reason = printable(f"{type(error).__name__}: {error}")[:200]
            raise ValueError(f"{shown} is damaged, or is not a saved fit ({reason})") from error


def _check_heading(document: Json) -> None:
    if document["format"] != _FORMAT or type(document["version"]) is not int or document["version"] < 1:
        raise ValueError(f"its format is {quoted(document['format'])}, version {quoted(document['version'])}")
    if document["version"] > VERSION:
        raise TooNew(f"its format is version {document['version']}, and this one reads up to version {VERSION}")
