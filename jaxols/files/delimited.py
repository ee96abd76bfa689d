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
from jaxols.messages import printable, quoted

_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SPACES = " \t\u00a0"
_FIRST_ROWS = 50
_TOTAL = r"(?i)^\s*(grand )?totals?:?\s*\z"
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


def _count_titles(rows: Sequence[Sequence[str | None]]) -> int:
    """Spreadsheets pad a title with separators, so the header is the first row that is mostly filled."""
    widest = max(map(_filled, rows))
    most_in_title = widest // 2
    first_wide = next((row for row in rows if _filled(row) > 2), None)
    if first_wide and not any(re.match(r"\s*[-+.]?\d", cell or "") for cell in first_wide):
        most_in_title = max(most_in_title, 2)  # such as "Exported by, Jane"
    # pandas and R leave the first column without a name.
    return next(
        index
        for index, row in enumerate(rows)
        if _filled(row) > most_in_title or (row[0] == "" and _filled(row) == widest - 1 > 0)
    )


class _LineBreakInCell(ValueError):
    """DuckDB then pads short rows only on one thread."""


class _Unsplittable(ValueError):
    """A quote is left open, or line ends are mixed, which a recoded copy evens out."""


class Delimited:
    """Queries read the table `cells`, whose columns are c0, c1, …; users' text is only ever a parameter."""

    def __init__(self, file: File, settings: Settings) -> None:
        self.label = file.label
        self._is_recoded = self._is_checked = False
        self._parameters: dict[str, Any] = {
            "separator": settings.separator,
            "skip": settings.skip,
            "never": "\x1f\x1e",
            "header": False,
            "parallel": False,
        }
        self._read_from(file)
        if settings.encoding:
            self._recode(settings.encoding)
        self._sniff()
        self.separator: str = self._parameters["separator"]
        names = self._find_header(exact=settings.skip is not None)
        self.header = Header(names, file.label)
        self._parameters.update(header=True, parallel=True)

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
            return _LineBreakInCell()
        if "unicode" in error.lower():
            return ValueError(
                f"{self.label} is not UTF-8 text; name its encoding, such as 'utf-16', or for a Western "
                f"Windows file {option('encoding', 'cp1252')}"
            )
        if "sniffing" in error or "state machine" in error:
            return _Unsplittable(f"{self.label} cannot be split into rows; look for a quote that is left open")
        lines = [line.strip() for line in error.split("Possible")[0].splitlines() if line.strip()]
        return ValueError(f"cannot read {self.label}: " + "; ".join(printable(line)[:160] for line in lines[:3]))

    def _fetch(self, sql: str, **parameters: Any) -> list[Any]:
        try:
            with self._running(sql, **parameters) as result:
                return result.fetchall()
        except _LineBreakInCell:
            self._parameters["parallel"] = False
        except _Unsplittable:
            if self._is_recoded:
                raise
            self._recode("utf-8")
        return self._fetch(sql, **parameters)

    def _recode(self, encoding: str) -> None:
        self._read_from(self._file.in_utf8(encoding))
        self._is_recoded = True

    def _read_from(self, file: File) -> None:
        self._file = file
        self._parameters.update(path=glob.escape(str(file.path)), compression=file.compression or "none")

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
        skip = self._parameters["skip"]
        rows = self._first_rows(1 if exact else _FIRST_ROWS, skip)
        if not any(map(_filled, rows)):
            raise ValueError(f"{self.label} has no header row")
        above = _count_titles(rows)
        titles, start = rows[:above], rows[above : above + 2]
        # `skip` counts blank lines too, which are not among the rows: go on until the header would be lost.
        skip += above
        while (later := self._first_rows(2, skip + 1)) and (later[0] in titles or later == start):
            skip += 1
        self._parameters["skip"] = skip
        cells = [cell.strip() for cell in start[0] if cell is not None]
        return [cell or f"column{i + 1}" for i, cell in enumerate(cells)]

    def _with_cells(self, sql: str) -> str:
        every = ", ".join(self._parameters["columns"])
        filled = f"CASE WHEN c0 >= '!' AND c0 < '~' THEN true ELSE trim(concat({every}), '{_SPACES}') <> '' END"
        return f"WITH cells AS (SELECT * FROM {_ROWS} WHERE {filled}) {sql}"

    def _check_rows(self) -> None:
        """Refuse a row of the wrong length, and a spreadsheet's row of totals. Many "Total"s are a key."""
        width, cells = len(self.header.names), list(self._parameters["columns"])
        misshapen = f"c{width - 1} IS NULL OR trim(concat({', '.join(['NULL', *cells[width:]])})) <> ''"
        suspects = self._fetch(
            self._with_cells(
                f"SELECT {misshapen} AS misshapen, count(*), first([{', '.join(cells)}]) FROM cells "
                f"WHERE {misshapen} OR regexp_matches(c0, '{_TOTAL}') GROUP BY 1 ORDER BY 1 DESC"
            )
        )
        for is_misshapen, count, padded in suspects:
            found = [cell for cell in padded if cell is not None]
            row, header = (quoted(self.separator.join(line)) for line in (found, self.header.names))
            if is_misshapen:
                raise ValueError(
                    f"{self.label} has {width} columns in its header ({header}), but {len(found)} in the row "
                    f"{row}. Correct or remove that row; or if the header is further down, skip the lines "
                    f"above it, as in {option('skip', 3)}"
                )
            if count == 1:
                raise ValueError(
                    f"{self.label} has a row of totals, {row}, which would be fitted as an observation; "
                    "remove it, or rename it if it is one"
                )
        self._is_checked = True

    def query(self, sql: str, **parameters: Any) -> list[Any]:
        if not self._is_checked:
            self._check_rows()
        return self._fetch(self._with_cells(sql), **parameters)

    def stream(self, sql: str, rows: int, **parameters: Any) -> Iterator[pa.RecordBatch]:
        with self._running(self._with_cells(sql), **parameters) as result:
            reader = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
            yield from reader(rows)
