"""Where a table starts in a text file, and what its columns are called, as its first rows show."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TextIO

from jaxols.files.cells import NUMBERS, VALUES, WORDS, Form, form_of, holds_value
from jaxols.files.rows import Row, not_text, split
from jaxols.files.settings import ALIGNED, Settings, option
from jaxols.messages import quoted, some

_FIRST_LINES = 100
_FIRST_COLUMNS = 32  # these are enough to tell an observation from a header or a note
_HEADER_LABEL = re.compile(r"(?i).*:|transform|t?codes?|factors|ticker|units?")
_UNIT = re.compile(  # or a survey's question
    r"(?i:.*[%°µμ$€£²³^?(\[{].*|.*[a-z1]/[a-z].*|.*\b(units?|per ?cent|index|count|usd|eur|gbp|dollars|euros|"
    r"(thousand|[mb]illion|year|yr|month|week|day|hour|hr|min(ute)?|sec(ond)?|met(er|re)|deg(ree)?|ton(ne)?|lb)s?|"
    r"deg ?[cf]|pp[mb]|psi|m?bar|rpm|mph|ft|oz|ha|kcal)\b.*)|[kcmnuMGh]?([mglLsthVAWKJN]|Hz|Pa|mol|Wh)[23]?"
)
_NO_READING = re.compile(r"(?i)[<>≤≥].*|n\W?[adr]\W?")
_CODES_LABEL = re.compile(r"(?i)transform:")  # among words, the others may be keys


@dataclass(frozen=True, eq=False)
class Layout:
    separator: str
    title: str
    names: list[str]  # empty where the file gives none
    unlisted: set[int]  # the columns of row names, and those with neither a name nor cells
    unclear: dict[str, str]  # what is wrong with a name that only a header of several rows holds
    start: int  # the number of lines above the observations
    sample: list[list[str]]  # the first observations
    value_columns: set[int]  # those of the first columns that hold numbers or dates
    missing: list[str]  # as the user and the file's own notes spell it
    quotes_codes: bool  # so that NA without quotes is none of them

    def heed(self, notes: Iterable[str]) -> None:
        """Add the numbers in a note such as "Missing data are indicated by -99.99 or -999" to `missing`."""
        text = " ".join(note for note in notes if "missing" in note.lower() and self.missing != [""])
        self.missing.extend({*re.findall(r"(?<!\w)-9\.?9+(?:\.9+)?(?=\.?0*(?!\d))", text)} - {*self.missing})

    @cached_property
    def label_column(self) -> int:
        """The first column that is not empty. Its cell is a row's label, which gives totals and notes away."""
        return next((i for i, name in enumerate(self.names) if name or any(row[i] for row in self.sample)), 0)

    @cached_property
    def labels_are_values(self) -> bool:
        """Whether the labels are numbers or dates, among which a word stands out."""
        forms = {form_of(row[self.label_column]) for row in self.sample[:20]}
        return self.label_column in self.value_columns and Form.BOOLEAN not in forms

    @cached_property
    def hashes_are_keys(self) -> bool:
        return 2 * sum(bool(re.match(r"#[^ ]", row[0])) for row in self.sample) > len(self.sample)

    @property
    def delimiter(self) -> str:
        return " " if self.separator == ALIGNED else self.separator

    def is_like_sample(self, cells: list[str]) -> bool:
        """Whether the row has the sample's length, and numbers or dates where the sample has them."""
        if not self.sample or len(cells) != len(self.names):
            return False
        return all(form_of(cells[position]) in VALUES for position in self.value_columns)

    def shown(self, cells: list[str]) -> str:
        return _shown(cells, self.separator)


def _shown(cells: list[str], separator: str) -> str:
    return quoted((" " if separator == ALIGNED else separator).join(cells))


def _separator(lines: list[str]) -> str:
    """The separator that gives the longest run of lines with equally many cells."""
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return hint[1]
    bare = [line.strip(" ") for line in re.sub(r'\B"[^"]*"', "text", "".join(lines)).splitlines() if line.strip()]

    def longest_run(counts: list[int]) -> int:
        return max((len(list(run)) for count, run in itertools.groupby(counts) if count), default=0)

    runs = {separator: longest_run([line.count(separator) for line in bare]) for separator in "\t;|,"}
    best = max(runs, key=runs.__getitem__)
    if runs[best] == len(bare):
        return best
    gaps = [0 if re.search(r"[\t;|]|,(?!\d)|(?<!\d),", line) else len(line.split()) - 1 for line in bare]
    if longest_run(gaps) > max(runs[best], 1):
        return ALIGNED
    return best if runs[best] else ","


def _first_table(rows: list[Row]) -> list[Row]:
    """The rows up to the first empty one below some observations, as another table may follow it."""
    has_begun = False
    for index, (above, row) in enumerate(itertools.pairwise(rows), 1):
        if has_begun and not row.filled:
            return rows[:index]
        if not has_begun and len(above.cells) == len(row.cells) > 1:
            has_begun = _is_surely_data(above.cells) and _is_surely_data(row.cells)
    return rows


def _is_surely_data(cells: list[str]) -> bool:
    """A label with one value beside it is not, as notes such as "Exported,2024-01-05" have that form too."""
    is_value = [form_of(cell) in VALUES for cell in cells[:_FIRST_COLUMNS]]
    return is_value[0] or sum(is_value) > 1


def _holds_value(row: Row) -> bool:
    return holds_value(row.cells[:_FIRST_COLUMNS])


def _value_columns(rows: list[Row]) -> set[int]:
    balance: Counter[int] = Counter()
    for row in filter(_holds_value, rows[:20]):
        for position, form in enumerate(map(form_of, row.cells[:_FIRST_COLUMNS])):
            if form not in (Form.BLANK, Form.MARKER):
                balance[position] += 1 if form in VALUES else -1
    return {position for position, lead in balance.items() if lead >= 0}


def _below_titles(rows: list[Row]) -> int:
    """The index of the table's first row. Spreadsheets pad a title with separators, so that row is mostly filled."""
    data = [row for row in rows if _holds_value(row)] or rows
    width = Counter(len(row.cells) for row in reversed(data)).most_common(1)[0][0]
    widest = max(row.filled for row in rows if len(row.cells) <= width)
    most_in_title = widest // 2
    first_wide = next((row for row in rows if row.filled > 2 and len(row.cells) >= width), None)
    if widest > 2 and first_wide and not _holds_value(first_wide):
        most_in_title = max(most_in_title, 2)  # such as "Exported by, Jane"
    for index, (row, below) in enumerate(zip(rows, [*rows[1:], rows[-1]], strict=True)):
        # pandas and R leave the first column without a name.
        is_wide = row.filled > most_in_title or (not row.cells[0] and row.filled == widest - 1)
        is_above_data = _holds_value(below) and not _holds_value(row)
        fits = len(row.cells) >= width and not any(row.cells[width:])
        is_above_header = (
            (below.start > row.stop or _holds_value(row))
            and below.filled == width
            and all(form_of(cell) in WORDS for cell in below.cells[:_FIRST_COLUMNS])
            and data is not rows
        )
        if is_wide and not row.cells[0].startswith("# ") and (is_above_data or (fits and not is_above_header)):
            return index
    return 0


def _is_observation(row: Row, value_columns: set[int]) -> bool:
    """Whether the table's first row is data. Numbers are names if they rise, as years and wavelengths do."""
    cells = row.cells[:_FIRST_COLUMNS]
    forms = [form_of(cell) for cell in cells]
    if not value_columns or not _holds_value(row) or any(forms[i] in WORDS for i in value_columns if i < len(forms)):
        return False
    numbers = [cell for cell, form in zip(cells, forms, strict=True) if form in NUMBERS]
    if len(numbers) < 2:
        return (
            forms[0] is Form.DATE if not numbers else not re.fullmatch(r"(19|20)\d\d", numbers[0]) or forms[0] in VALUES
        )
    if not all(re.fullmatch(r"\d+" if len(numbers) < 4 else r"\d+(\.\d+)?", cell) for cell in numbers):
        return True
    values = list(map(float, numbers))
    return values != sorted(set(values)) and values != sorted(set(values), reverse=True)


def is_prose(cells: list[str], value_columns: set[int]) -> bool:
    """Whether a row has words where numbers belong, and nothing to fit. A cell such as $5 is a spoilt number."""
    words = (cells[i] for i in value_columns if i < len(cells) and form_of(cells[i]) in WORDS)
    return not holds_value(cells) and any(not re.match(r"\W*\d", word) for word in words)


def _continues_header(row: Row, names: Row, value_columns: set[int]) -> bool:
    """Whether a row under the header holds units, tickers or codes."""
    if (_HEADER_LABEL if 0 in value_columns else _CODES_LABEL).fullmatch(row.cells[0]):
        return form_of(row.cells[0]) in WORDS
    filled = {position for position, cell in enumerate(row.cells[:_FIRST_COLUMNS]) if cell}
    if filled <= value_columns and set(row.cells) <= {"", "-"}:
        return True
    if not is_prose(row.cells, value_columns) or not (len(filled & value_columns) > 1 or filled <= value_columns):
        return False
    words = [row.cells[i] for i in filled & value_columns if form_of(row.cells[i]) in WORDS]
    tells_names_apart = len({*names.cells} - {""}) < names.filled
    are_tickers = not row.cells[0] and len({*words}) > 1 and all(map(str.isupper, words))
    names_index = filled == {0} and len(row.cells) > 1  # as pandas does below several rows
    is_header = tells_names_apart or are_tickers or names_index or any(map(_UNIT.fullmatch, words))
    return is_header and not any(map(_NO_READING.fullmatch, words))


def _names(header: list[Row], prose: list[Row], label: str) -> tuple[list[str], dict[str, str]]:
    """The names in a header of one row or several, and what to say of the names that it leaves unclear."""
    names = list(header[0].cells)
    if len(header) > 2 and header[-1].filled == 1 and header[-1].cells[0]:  # where pandas names its index
        names[0] = header[-1].cells[0]
    cause = f"the header of {label} has several rows"
    unclear = {
        cell: f"{cause}, and {quoted(cell)} is not in the first; to start at its row, give {option('skip', row.start)}"
        for row in [*header[1:], *prose]
        for cell in row.cells
    }
    if len(header) > 1 and len(header[1].cells) == len(names):
        for name in [name for name, count in Counter(names).items() if name and count > 1]:
            joined = {i: f"{name} {header[1].cells[i]}".strip() for i in range(len(names)) if names[i] == name}
            unclear[name] = f"{cause}, and {quoted(name)} could mean any of {some([*joined.values()])}; write one"
            names = [joined.get(position, other) for position, other in enumerate(names)]
    return names, unclear


def _has_row_names(names: list[str], rows: list[Row], separator: str, last_lines: list[str]) -> bool:
    """R's write.table leaves the first column out of the header. An unquoted decimal comma adds a cell too."""
    rows = [row for row in rows if _holds_value(row)]
    return (
        all(len(row.cells) == len(names) + 1 for row in rows)
        and any(row.cells[-1] for row in rows)
        and len({row.cells[0] for row in rows}) == len(rows)
        and (separator != "," or any(line.startswith('"') for line in last_lines))
    )


def find_layout(text: TextIO, start: int, label: str, settings: Settings) -> Layout:
    """The layout of the first table in `text`, which has `start` lines above it in the file."""
    is_exact = settings.skip == start
    lines = [text.readline()]
    while not is_exact and lines[-1].startswith("#") and len(lines) < 100 * _FIRST_LINES:
        lines.append(text.readline())
    comments = len(lines) - 1 if lines[-1] else 0
    lines += [*itertools.islice(text, 8), *text.readlines(2**16)]
    if "\0" in lines[0][:2]:
        raise not_text(label, settings.encoding)
    first_lines = lines[comments : comments + _FIRST_LINES]
    separator = settings.separator or _separator(first_lines)
    every_row = split(itertools.chain(lines[comments:], text), separator, label, start + comments)
    first_rows = list(itertools.islice(every_row, len(first_lines)))
    rows = [row for row in _first_table(first_rows) if row.filled]
    if not rows:
        raise ValueError(f"{label} is empty" + (f" below line {start}" if start else ""))

    top = 0 if is_exact else _below_titles(rows)
    if settings.no_header:  # a sparse observation is no title
        width = len(rows[top].cells)
        top = next((i for i, row in enumerate(rows[:top]) if len(row.cells) == width and _holds_value(row)), top)
    rows = rows[top:]
    value_columns = _value_columns(rows[1:])
    if settings.no_header:
        rows.insert(0, Row([""] * len(rows[0].cells), rows[0].start, rows[0].start))
    elif not is_exact and _is_observation(rows[0], value_columns):
        rows.insert(0, _header_in_comment(lines[: rows[0].start - start], rows[0], separator, label))
    count = 1 + len(list(itertools.takewhile(lambda row: _continues_header(row, rows[0], value_columns), rows[1:])))
    header, body = rows[:count], rows[count:]
    names, unclear = _names(header, [row for row in body[:1] if is_prose(row.cells, value_columns)], label)
    has_row_names = _has_row_names(names, body, separator, [lines[row.start - start] for row in body[:1]])
    if has_row_names:
        names.insert(0, "")
    sample = [row.cells for row in body if len(row.cells) >= len(names)]
    empty = {i for i, name in enumerate(names) if not name and sample and not any(cells[i] for cells in sample)}
    notes = lines[: header[0].start - start]
    has_index = names[0] in ("", "Unnamed: 0") and not settings.no_header
    layout = Layout(
        separator=separator,
        title=next(filter(None, (note.strip(" \t\r\n,;") for note in reversed(notes))), ""),
        names=names,
        unlisted=empty | {0} if has_index else empty,
        unclear=unclear,
        start=header[-1].stop,
        sample=sample,
        value_columns=value_columns,
        missing=list(settings.missing),
        quotes_codes=bool(re.search('"[A-Z]{2,5}"', "".join(lines[header[-1].stop - start :][:_FIRST_LINES]))),
    )
    layout.heed(notes)
    return layout


def _header_in_comment(above: list[str], first: Row, separator: str, label: str) -> Row:
    """NumPy and many agencies put the names in the last comment above the data."""
    if above and above[-1].startswith("#"):
        (row,) = split(
            [above[-1].lstrip("# ") if separator == ALIGNED else above[-1]], separator, label, first.start - 1
        )
        if len(row.cells) == len(first.cells) and not _holds_value(row):
            return row
    raise ValueError(
        f"{label} has no header: its first row is {_shown(first.cells, separator)}. To call the columns column1, "
        f"column2 and so on, give {option('no_header', True)}; if those are names, {option('skip', first.start)}"
    )
