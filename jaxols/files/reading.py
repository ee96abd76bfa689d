"""Files as a table that can be read in batches, any number of times."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from jaxols.files.columnar import ColumnarFiles
from jaxols.files.locating import File, Kind, Source, locate
from jaxols.files.names import Wanted
from jaxols.files.rows import opened
from jaxols.files.settings import Settings
from jaxols.files.stata import StataFiles
from jaxols.files.text import TextFiles
from jaxols.files.workbooks import sheet_as_csv

_PACKED = {
    "a tar archive": rb"(?s).{257}ustar",
    "a 7z or RAR archive": rb"7z\xbc|Rar!",
    "compressed with xz": rb"\xfd7zXZ",
    "a packed Stata file": rb"<stata_dta>|[f-s][\x01\x02]\x01",
    "a packed Parquet, Feather or Excel file": rb"PAR1|ARROW1|PK\x03\x04",
}
_FOREIGN = {
    "an SPSS file": rb"\$FL[23]",
    "a SAS file": rb"\0{12}\xc2\xea|HEADER RECORD\*",
    "an R data file": rb"RDX\d\n|X\n\0",
    "a NumPy array": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x02-\x05]",
    "an HDF5 file": rb"\x89HDF",
    "an SQLite database": rb"SQLite format",
    "JSON": rb'[\s\[]*\{\s*"|\s*\[\s*\[',
}


def _holds_table(file: File) -> bool:
    """Spark leaves some parts empty. Formats that are not read are refused by name."""
    if file.kind is Kind.WORKBOOK and file.path.suffix.lower() in (".zip", ".npz"):
        raise ValueError(f"{file.label} is a zip archive; extract it first")
    if file.kind is not Kind.TEXT:
        return True
    with opened(file, None) as stream:
        start = stream.read(512)
    for what, pattern in (_PACKED | _FOREIGN).items():
        if re.match(pattern, start):
            advice = "extract it first" if what in _PACKED else "save it as CSV or Parquet"
            raise ValueError(f"{file.label} is {what}, which jaxols does not read; {advice}")
    return bool(start) or not file.path.name.startswith("part-")


def _refuse_idle_options(file: File, settings: Settings) -> None:
    idle = {Kind.TEXT: ["sheet"], Kind.WORKBOOK: ["encoding", "separator"]}.get(file.kind, vars(settings))
    for name in idle:
        if getattr(settings, name) != getattr(Settings, name):
            raise ValueError(f"{name} does not apply to {file.label}, which is {file.kind}; leave it out")


def _reader(files: list[File], settings: Settings) -> TextFiles | ColumnarFiles | StataFiles:
    files = list(filter(_holds_table, files)) or files
    first = files[0]
    if other := next((file for file in files if file.kind is not first.kind), None):
        raise ValueError(f"{first.label} is {first.kind} but {other.label} is {other.kind}; give files of one kind")
    _refuse_idle_options(first, settings)
    if first.kind is Kind.TEXT:
        return TextFiles(files, settings)
    if first.kind is Kind.WORKBOOK:
        sheets = [sheet_as_csv(file, settings) for file in files]
        return TextFiles(sheets, dataclasses.replace(settings, separator=","))
    return StataFiles(files) if first.kind is Kind.STATA else ColumnarFiles(files)


def _gathered(schema: pa.Schema, batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """The batches in tables of at most `rows` rows. There is at least one table."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        for start in range(0, len(batch), rows):
            part = batch.slice(start, rows)
            if count + len(part) > rows:
                yield pa.Table.from_batches(held, schema)
                held = []
                count = 0
            held.append(part)
            count += len(part)
    yield pa.Table.from_batches(held, schema) if held else schema.empty_table()


class Files:
    """Text, Excel, Stata, Parquet or Feather files, as the `data` of a fit. The options settle what they leave open.

    Args:
        source: a path, a glob, a list of them, a folder of Parquet files, or "-" for standard input.
        decimal: "." or ",", the decimal mark.
        thousands: the mark between groups of digits.
        date_format: "day-first", "month-first", a pattern such as "%Y%m", or "text" to read no dates.
        encoding: such as "cp1252" or "utf-16", if not UTF-8.
        separator: the character between cells, "tab", or "spaces" for any run of them.
        skip: the number of lines above the header.
        missing: more spellings of a missing value, such as "-99.99"; "" alone overrules a note in the file.
        section: the table to read in a file that holds several, counting from 1.
        sheet: the name of the sheet to read in a workbook.
        no_header: the first row is data, and the columns are called column1, column2 and so on.
    """

    def __init__(
        self,
        source: Source,
        *,
        decimal: str | None = None,
        thousands: str | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        skip: int | None = None,
        missing: str | Sequence[str] = (),
        section: int | None = None,
        sheet: str | None = None,
        no_header: bool = False,
    ) -> None:
        separator = "\t" if separator in ("tab", "\\t") else separator
        markers = tuple(map(str, [missing] if isinstance(missing, str | int | float) else missing))
        settings = Settings(
            decimal, thousands, date_format, encoding, separator, skip, markers, section, sheet, no_header
        )
        self._files = locate(source)
        with self._unchanged():
            self._reader = _reader(self._files, settings)

    def __repr__(self) -> str:
        more = f" and {len(self._files) - 1:,} more" if len(self._files) > 1 else ""
        return f"Files({self._files[0].label}{more})"

    @property
    def names(self) -> list[str]:
        """The columns of the first file, without a saved index or row names, which only `match` finds."""
        return list(self._reader.header.listed)

    @property
    def all_names(self) -> list[str]:
        """As `names`, with any saved index or row names."""
        return list(self._reader.header.names)

    @property
    def paths(self) -> list[Path]:
        """The files that were found, in the order in which they are read."""
        return [file.path for file in self._files]

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return sum(file.size for file in self._files)

    def match(self, name: str) -> str | None:
        """The column that `name` means, whatever its stray spaces, letter case and Unicode form."""
        header = self._reader.header
        position = header.find(name)
        return None if position is None else header.names[position]

    def batches(
        self,
        columns: Mapping[str, str],
        keys: Collection[str] = (),
        numeric: Collection[str] = (),
        rows: int = 2**20,
        levels: Collection[str] = (),
    ) -> Iterator[pa.Table]:
        """All rows in file order, as one or more tables of one schema and at most `rows` rows.

        `columns` maps each name to output to the files' own column. Of those names, `keys` keep their
        spelling, as do `levels`, in which NA is missing as in a factor; `numeric` must be numbers.
        """
        if not columns:
            raise ValueError("name at least one column to read")
        keys, numeric, spelt = set(keys), set(numeric), {*keys, *levels}
        wanted = [
            Wanted(name, column, name in spelt, name in numeric, name in keys) for name, column in columns.items()
        ]
        self._check_unchanged()
        with self._unchanged():
            yield from _gathered(*self._reader.read(wanted, rows), rows)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """If a file seems to be wrong because it is being rewritten, the error says that instead."""
        try:
            yield
        except (ValueError, TypeError):
            self._check_unchanged()
            raise
