"""One text file as rows of text cells. DuckDB finds its separator and title, and splits it."""

import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from jaxols.files.locating import File
from jaxols.files.names import Header
from jaxols.files.settings import Settings, option
from jaxols.tables.text import printable, quoted

_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SPACES = " \t\u00a0"
_FIRST_ROWS = 50
_PARAMETER = re.compile(r"\$([a-z]+)")

# No comments, as a key may start with #, and only double quotes, as one may start with an apostrophe.
_DIALECT = """$path, compression=$compression, comment='', quote='"', hive_partitioning=false"""
# Only a short row is padded with nulls: an empty cell stays ''. So rows of the wrong length can be told.
_ROWS = f"""read_csv({_DIALECT}, auto_detect=false, escape='"', delim=$separator, columns=$columns,
    skip=$skip, header=$header, null_padding=true, nullstr=$never, parallel=$parallel)"""


def trimmed(cell: str) -> str:
    """SQL for a cell without the spaces around it."""
    # `trim` is slow, and few cells need it.
    padded = " OR ".join(f"{end}({cell}, '{space}')" for end in ("prefix", "suffix") for space in _SPACES)
    return f"(CASE WHEN {padded} THEN trim({cell}, '{_SPACES}') ELSE {cell} END)"


def _filled(row: Sequence[str | None]) -> int:
    return sum(bool(cell and cell.strip()) for cell in row)


class Delimited:
    """Queries read the table `cells`, whose columns are c0, c1, …; users' text is only ever a parameter."""

    def __init__(self, file: File, settings: Settings) -> None:
        self.label = file.label
        self._file = file.in_utf8(settings.encoding) if settings.encoding else file
        self._parameters: dict[str, Any] = {
            "path": glob.escape(str(self._file.path)),
            "compression": self._file.compression or "none",
            "separator": settings.separator,
            "skip": settings.skip,
            "never": "\x1f\x1e",
            "header": False,
            "parallel": False,
        }
        self._sniff()
        self.separator: str = self._parameters["separator"]
        names = self._find_header(exact=settings.skip is not None)
        self.header = Header(names, file.label)
        self._parameters.update(header=True, parallel=True)
        self._checked = False

    @contextmanager
    def _running(self, sql: str, **parameters: Any) -> Iterator[duckdb.DuckDBPyRelation]:
        values = {**self._parameters, **parameters}
        try:
            with (
                tempfile.TemporaryDirectory(prefix="jaxols-") as spill,
                duckdb.connect(config={**_CONFIG, "temp_directory": spill}) as connection,
            ):
                connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                # Through variables, as a query with parameters of its own may be held in memory whole.
                for name in set(_PARAMETER.findall(sql)):
                    connection.execute(f'SET VARIABLE "{name}" = ?', [values[name]])
                yield connection.sql(_PARAMETER.sub(r"getvariable('\1')", sql))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            self._file.check_unchanged()
            raise self._explained(str(error)) from None

    def _explained(self, error: str) -> ValueError:
        if "null_padding in conjunction with quoted new lines" in error:
            return _NeedsOneThread()
        if "unicode" in error.lower():
            return ValueError(
                f"{self.label} is not UTF-8 text; name its encoding, such as 'utf-16', or for a Western "
                f"Windows file {option('encoding', 'cp1252')}"
            )
        if "sniffing" in error or "state machine" in error:
            return ValueError(
                f"{self.label} cannot be split into rows: a quote is left open, or line ends are mixed. "
                f"For the latter, give {option('encoding', 'utf-8')}, which also evens out line ends"
            )
        lines = [line.strip() for line in error.split("Possible")[0].splitlines() if line.strip()]
        return ValueError(
            f"cannot read {self.label}: " + "; ".join(printable(line)[:160] for line in lines[:3])
        )

    def _fetch(self, sql: str, **parameters: Any) -> list[Any]:
        try:
            with self._running(sql, **parameters) as result:
                return result.fetchall()
        except _NeedsOneThread:
            self._parameters["parallel"] = False
            return self._fetch(sql, **parameters)

    def _sniff(self) -> None:
        if not self._file.size:
            raise ValueError(f"{self.label} is empty")
        given = "".join(
            f", {key}=${name}"
            for key, name in (("delim", "separator"), ("skip", "skip"))
            if self._parameters[name] is not None
        )
        # Padding keeps one short row from hiding the separator. Such rows are refused later, by their text.
        ((separator, width),) = self._fetch(
            f"SELECT Delimiter, len(Columns) FROM sniff_csv({_DIALECT}, all_varchar=true, header=false, "
            f"null_padding=true, ignore_errors=true{given})"
        )
        columns = {f"c{i}": "VARCHAR" for i in range(width + 1)}
        self._parameters.update(separator=separator, skip=self._parameters["skip"] or 0, columns=columns)

    def _first_rows(self, count: int, skip: int) -> list[Any]:
        return self._fetch(f"SELECT * FROM {_ROWS} LIMIT {count}", skip=skip)

    def _find_header(self, exact: bool) -> list[str]:
        """Spreadsheets pad a title with separators, so the header is the first row that is mostly filled."""
        skip = self._parameters["skip"]
        rows = self._first_rows(1 if exact else _FIRST_ROWS, skip)
        widest = max(map(_filled, rows), default=0)
        if not widest:
            raise ValueError(f"{self.label} has no header row")
        above = next(i for i, row in enumerate(rows) if _filled(row) > widest / 2 or _is_indexed(row, widest))
        skip += above
        # `skip` counts blank lines, which are not among the rows.
        while (later := self._first_rows(2, skip + 1)) and self._is_header(later, rows[above:], rows[:above]):
            skip += 1
        self._parameters["skip"] = skip
        cells = [cell.strip() for cell in rows[above] if cell is not None]
        return [cell or f"column{i + 1}" for i, cell in enumerate(cells)]

    @staticmethod
    def _is_header(later: list[Any], from_header: list[Any], titles: list[Any]) -> bool:
        return later[0] in titles or later[: len(from_header)] == from_header[:2]

    def _with_cells(self, sql: str) -> str:
        every = ", ".join(self._parameters["columns"])
        filled = (
            f"CASE WHEN c0 >= '!' AND c0 < '~' THEN true ELSE trim(concat({every}), '{_SPACES}') <> '' END"
        )
        return f"WITH cells AS (SELECT * FROM {_ROWS} WHERE {filled}) {sql}"

    def _check_lengths(self) -> None:
        width, cells = len(self.header.names), list(self._parameters["columns"])
        wrong = f"c{width - 1} IS NULL OR trim(concat('', {', '.join([*cells[width:], 'NULL'])})) <> ''"
        for row in self._fetch(self._with_cells(f"SELECT * FROM cells WHERE {wrong} LIMIT 1")):
            found = [cell for cell in row if cell is not None]
            header = quoted(self.separator.join(self.header.names))
            raise ValueError(
                f"{self.label} has {width} columns in its header ({header}), but "
                f"{len(found)} in the row {quoted(self.separator.join(found))}. Correct or remove that row; "
                f"or if the header is further down, skip the lines above it, as in {option('skip', 3)}"
            )
        self._checked = True

    def query(self, sql: str, **parameters: Any) -> list[Any]:
        if not self._checked:
            self._check_lengths()
        return self._fetch(self._with_cells(sql), **parameters)

    def stream(self, sql: str, rows: int, **parameters: Any) -> Iterator[pa.RecordBatch]:
        with self._running(self._with_cells(sql), **parameters) as result:
            reader = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
            yield from reader(rows)


def _is_indexed(row: Sequence[str | None], widest: int) -> bool:
    """Whether a header lacks only the name of its first column, as pandas and R write it."""
    return row[0] == "" and _filled(row) == widest - 1 > 0


class _NeedsOneThread(ValueError):
    """DuckDB pads short rows in parallel only if no cell has a line break."""
