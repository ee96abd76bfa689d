"""Results, written whole or not at all."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from jaxols.messages import printable

STANDARD_OUTPUT = Path("-")
TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")

_STEP_CELLS = 2**16
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_NUMBER = r"^[-+]\d+([.,]\d+)?$"


def check_destination(path: Path, suffixes: Sequence[str]) -> None:
    shown = printable(path)
    if not path.name.lower().endswith(tuple(suffixes)):
        raise ValueError(f"cannot tell the format of '{shown}'; end its name with {', '.join(suffixes)}")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write '{shown}': it is there already, and is not a plain file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write '{shown}': there is no folder '{printable(path.parent)}'")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(f"cannot write '{shown}': permission denied")


def refuse_overwriting(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """No output may be an input or another output, under any name."""
    resolved = [path.resolve() for path in outputs]
    for index, path in enumerate(resolved):
        if path in resolved[:index]:
            raise ValueError(f"two outputs would go to '{printable(outputs[index])}'; give each its own name")
    existing = [path for path in outputs if path.exists()]
    for source in inputs:
        for path in filter(source.samefile, existing):
            raise ValueError(f"'{printable(path)}' is an input, and will not be overwritten; choose another name")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft of the same name, which takes the place of `path` if the block succeeds."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".jaxols-", dir=target.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def _inert(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """With an apostrophe before each text that a spreadsheet would run as a formula."""
    runs = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(runs, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _for_spreadsheets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return _inert(column)
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):  # raised if there are fractions of a second
            column = column.cast(pa.timestamp("s", column.type.tz))
        if column.type.tz is None and column.equals(pc.floor_temporal(column, unit="day")):
            return column.cast(pa.date32())
    return column


def _write_in_steps(table: pa.Table, writer: pyarrow.csv.CSVWriter | pyarrow.parquet.ParquetWriter, cells: int) -> None:
    """Python sees Ctrl-C only between calls to pyarrow, so each call writes only so many cells."""
    rows = 1 + cells // table.num_columns
    with writer:
        for start in range(0, len(table), rows):
            writer.write_table(table.slice(start, rows))


def _write_text(table: pa.Table, stream: BinaryIO, separator: str) -> None:
    names = _inert(pa.array(table.column_names)).to_pylist()
    safe = pa.table([_for_spreadsheets(column) for column in table.columns], names)
    options = pyarrow.csv.WriteOptions(delimiter=separator)
    _write_in_steps(safe, pyarrow.csv.CSVWriter(stream, safe.schema, write_options=options), _STEP_CELLS)


def write_table(table: pa.Table, path: Path) -> None:
    """In the format that the name ends with, at full precision; CSV for `STANDARD_OUTPUT`."""
    if path == STANDARD_OUTPUT:
        _write_text(table, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    name = path.name.lower()
    with replacing(path) as draft:
        if name.endswith(".parquet"):
            _write_in_steps(table, pyarrow.parquet.ParquetWriter(draft, table.schema), 64 * _STEP_CELLS)
            return
        with pa.output_stream(draft, compression="gzip" if name.endswith(".gz") else None) as stream:
            _write_text(table, stream, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
