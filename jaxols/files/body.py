"""The rows below a header: observations, and the comments, totals, footnotes and further tables among them."""

import functools
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator

from jaxols.files.cells import NUMBERS, WORDS, Form, as_number, form_of, holds_value
from jaxols.files.layout import Layout, is_prose
from jaxols.files.rows import Row, open_quote
from jaxols.files.settings import option

_TOTAL = r"(grand |sub-?)?totals?( \(.*\))?:?"
_SUMMARY = rf"({_TOTAL}|(sum|mean|median|average):?)"
_STATISTIC = r"(?i)n|s\.?[de]\.?|std?\.? ?dev\w*\.?|count|min|max"  # these follow a summary
_NOTE = r"(sources?|notes?|footnotes?|last updated)\s*:|copyright\b|©|\(\d+ rows?\)|```"
_FEW = 10  # more words than this among numbers are labels too, not slips
LAST_ROWS = 3  # among words, "Mean" is a summary only this near the end


@functools.lru_cache(16)
def odd_labels(layout: Layout) -> str:
    """A pattern that finds the labels of all the rows that `Body` must see. Others can only be observations."""
    name = re.escape(layout.names[layout.label_column] or "#")
    if layout.labels_are_values:
        return rf"(?i)^\s*(#|{_NOTE}|{name}\s*$)|^\D+$|\b{_SUMMARY}\b"
    total_is_key = sum(bool(re.fullmatch(f"(?i){_TOTAL}", row[layout.label_column])) for row in layout.sample) > 1
    return rf"(?i)^\s*(#|{_NOTE}|({name if total_is_key else f'{name}|{_TOTAL}'})\s*$)"


class Body:
    """Sorts the rows of one table as they come."""

    def __init__(self, layout: Layout, file: str) -> None:
        self.file = file
        self.next_table: int | None = None  # the line at which the titles of another table start
        self._layout = layout
        self._width = len(layout.names)
        self._label = layout.label_column
        self._is_odd = re.compile(odd_labels(layout)).search
        self._after_gap = False
        self._notes: list[Row] = []  # footnotes if the file ends with them
        self._last: deque[list[str]] = deque(maxlen=LAST_ROWS)
        self._commented: deque[list[str]] = deque(maxlen=1)
        self._totals: deque[list[str]] = deque(maxlen=2)
        self._strays: deque[list[str]] = deque(maxlen=_FEW + 1)

    def is_plain(self, row: Row) -> bool:
        """Whether a row of the next block is empty or an observation, and nothing before that block is in doubt."""
        if self._notes or self._after_gap:
            return False
        fits = len(row.cells) == self._width
        return not row.filled or (fits and not self._is_comment(row.cells) and not self._may_be_note(row))

    def observations(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        """The cells of the rows that are observations, up to the end of the table."""
        for row in rows if self.next_table is None else ():
            if row.stop > row.start + 1:
                self._refuse_swallowed_rows(row.cells)
            if not row.filled:
                self._after_gap = True
            elif self._is_comment(row.cells):
                self._after_gap |= not row.cells[0].startswith("#")
                self._layout.heed([" ".join(row.cells)])
            elif self._is_note(row):
                self._notes.append(row)
            elif row.cells == self._layout.names:
                continue  # files that were joined repeat their header
            elif any(_is_header(note, row) for note in self._notes):
                self.next_table = self._notes[0].start
                return
            else:  # so what seemed to be notes were rows of the table
                yield from [self._checked(each.cells) for each in (*self._notes, row)]
                self._notes.clear()
                self._after_gap = False

    def _is_comment(self, cells: list[str]) -> bool:
        if cells[0].startswith("#"):
            if self._layout.labels_are_values:
                return form_of(cells[0]) is not Form.MARKER
            if cells[0].startswith("# ") and not self._layout.hashes_are_keys:
                return True
        elif not re.match(f"(?i){_NOTE}", cells[0]):
            return False
        return len(cells) != self._width or not holds_value(cells)

    def _may_be_note(self, row: Row) -> bool:
        """Whether the row could be a footnote, or a title or the header of another table."""
        cells = ["" if cell in self._layout.missing else cell for cell in row.cells]
        if len(cells) != self._width:
            return 2 * sum(form_of(cell) in WORDS for cell in cells) > row.filled or not cells[0]
        if row.cells == self._layout.names or cells[self._label] == self._layout.names[self._label] != "":
            return True
        return (row.filled == 1 and form_of(cells[self._label]) in WORDS) or is_prose(cells, self._layout.value_columns)

    def _is_note(self, row: Row) -> bool:
        """Notes follow a gap, or else start with a lone title."""
        if row.cells == self._layout.names and self._last and not any(self._last[-1][self._label + 1 :]):
            return True
        starts_notes = row.filled == 1 and self._layout.labels_are_values
        return bool(self._after_gap or self._notes or starts_notes) and self._may_be_note(row)

    def _checked(self, cells: list[str]) -> list[str]:
        if len(cells) < self._width or any(cells[self._width :]):
            raise ValueError(
                f"{self.file} has {self._width} columns in its header ({self._layout.shown(self._layout.names)}), "
                f"but {len(cells)} in the row {self._layout.shown(cells)}. Correct or remove that row; or if the "
                "header is further down, give the number of lines above it as --skip N (in Python, Files(..., skip=N))"
            )
        label = cells[self._label]
        if self._is_odd(label) and label not in self._layout.missing and form_of(label) in WORDS:
            if cells[0].startswith("#") and not self._layout.hashes_are_keys:
                self._commented.append(cells)
            elif re.fullmatch(
                rf"(?i).*\b{_SUMMARY}(\W.*)?" if self._layout.labels_are_values else f"(?i){_TOTAL}", label
            ):
                self._totals.append(cells)
            elif self._layout.labels_are_values and (len(label) > 2 or re.fullmatch(_STATISTIC, label)):
                self._strays.append(cells)  # shorter ones, such as X and MT, are chromosomes
        self._last.append(cells[: self._width])
        return self._last[-1]

    def _refuse_swallowed_rows(self, cells: list[str]) -> None:
        """Two stray quotes look like one cell with line breaks, but then each of its lines looks like a row."""
        separator = self._layout.delimiter
        rows = [line.split(separator) for line in separator.join(cells).split("\n")]
        if all(len(row) == self._width > 1 and holds_value(row) for row in rows):
            raise open_quote(self.file, separator.join(rows[0]))

    def _sums_up(self, cells: list[str], column: int) -> bool:
        """Whether a cell of one of the last rows names a summary. A word that recurs is a key."""
        others = [other[column].lower() for other in (*self._layout.sample, *self._last) if other != cells]
        word = cells[column].lower()
        is_summary = re.fullmatch(f"{_SUMMARY}|(over)?all|({_NOTE}).*" if column == self._label else _TOTAL, word)
        is_subtotal = word.endswith(" total") and word.removesuffix(" total") in others  # as Excel labels them
        return bool(is_summary or is_subtotal) and word not in others

    def _is_unlabelled_summary(self, cells: list[str]) -> bool:
        """Whether the last row alone lacks a label, and holds the means of the others or at least their sum."""
        layout = self._layout
        others = [other for other in layout.sample if other != cells and not self._is_comment(other)]
        if cells[self._label] or not all(row[self._label] for row in (*others, *self._last) if row != cells):
            return False
        are_means = []
        for column in layout.value_columns:
            parts = [part for row in others if (part := as_number(row[column])) is not None]
            if (whole := as_number(cells[column])) is not None:
                if sum(part > 0 for part in parts) > 2 and min(parts) >= 0 and whole >= 0.99 * sum(parts):
                    return True
                if len({*parts}) > 1:
                    are_means.append(math.isclose(whole, sum(parts) / len(parts), rel_tol=0.005, abs_tol=0.005))
        if are_means and not any(row in layout.sample for row in self._last):  # the sample's means are not the table's
            return form_of(others[0][self._label]) not in NUMBERS
        return bool(are_means) and all(are_means)

    def finish(self, labels_are_keys: bool) -> None:
        """Once all rows are seen, heed the footnotes, and refuse a row that is no observation."""
        self._layout.heed(" ".join(note.cells) for note in self._notes if self.next_table is None)
        expects_values = self._layout.labels_are_values and not labels_are_keys
        found = [*self._totals] if expects_values or len(self._totals) == 1 else []
        found += [*self._commented, *filter(self._is_unlabelled_summary, list(self._last)[-1:])]
        for cells in reversed(self._last):
            if any(self._sums_up(cells, column) for column in range(min(self._label + 3, self._width))):
                found.append(cells)
            if not re.fullmatch(_STATISTIC, cells[self._label]):
                break
        if found:
            raise ValueError(
                f"{self.file} has a row of totals or notes, {self._layout.shown(found[0])}, which would be fitted "
                "as an observation; remove it, or rename it if it is one"
            )
        if expects_values and 0 < len(self._strays) <= _FEW:
            raise ValueError(
                f"{self.file} has the row {self._layout.shown(self._strays[0])}, which starts with a word where the "
                f"others have a number or a date. Remove it; or if it is an observation, give "
                f"{option('missing', self._strays[0][self._label])}"
            )


def _is_header(note: Row, below: Row) -> bool:
    names = len(set(note.cells) - {""}) + (not note.cells[0])  # pandas and R leave the first column without a name
    return names > 1 and 3 * names > 2 * below.filled and abs(len(note.cells) - len(below.cells)) <= 1
