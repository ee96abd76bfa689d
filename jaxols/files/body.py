"""The rows below a header: observations, and the comments, totals, footnotes and further tables among them."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from jaxols.files.cells import WORDS, Form, form_of, holds_value
from jaxols.files.layout import Layout
from jaxols.files.rows import Row
from jaxols.files.settings import option

_TOTAL = r"(grand |sub-?)?totals?:?"
_SUMMARY = rf"({_TOTAL}|(sum|mean|median|average):?)"
_NOTE = r"(sources?|notes?|footnotes?|last updated)\s*:|copyright\b|©|\(\d+ rows?\)|```"


class Body:
    """Sorts the rows of one table as they come."""

    def __init__(self, layout: Layout, file: str) -> None:
        self._layout = layout
        self.file = file
        self._width = len(layout.names)
        self._labels_are_values = self._layout.label_column in layout.value_columns
        self._has_comments = self._labels_are_values or not any(row[0].startswith("#") for row in layout.sample[:2])
        self._total = _SUMMARY if self._labels_are_values else _TOTAL
        name = re.escape(layout.names[self._layout.label_column])
        self.odd_label = rf"(?i)^\s*(#|{_NOTE}|(|{name}|{self._total})\s*$)"
        self._is_odd = re.compile(self.odd_label).match
        self._after_gap = False
        self._notes: list[Row] = []
        self._totals: list[list[str]] = []
        self._last: deque[list[str]] = deque(maxlen=2)
        self.next_table: int | None = None  # the line at which the titles of another table start

    def is_plain(self, cells: list[str]) -> bool:
        """Whether the row can only be an observation, given those before it."""
        if (
            self._after_gap
            or self._notes
            or len(cells) != self._width
            or self._is_odd(cells[self._layout.label_column])
        ):
            return False
        return any(cells[self._layout.label_column + 1 :]) or not self._has_word_for_label(cells)

    def pass_over(self, last_rows: Iterable[Row]) -> None:
        """Note the last of some plain rows that are read by other means."""
        self._last.extend(row.cells for row in last_rows)

    def observations(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        """The cells of the rows that are observations, up to the end of the table."""
        for row in rows if self.next_table is None else ():
            if row.stop > row.start + 1:
                self._refuse_swallowed_rows(row.cells)
            if self.is_plain(row.cells):
                self._last.append(row.cells)
                yield row.cells
            elif not row.filled:
                self._after_gap = True
            elif self._is_comment(row.cells) or (row.cells == self._layout.names and not self._after_gap):
                continue  # files that were joined repeat their header
            elif self._is_note(row):
                self._notes.append(row)
            elif any(self._is_header(note, row) for note in self._notes):
                self.next_table = self._notes[0].start
                return
            else:  # so what seemed to be notes were rows of the table
                yield from [self._checked(each.cells) for each in (*self._notes, row)]
                self._notes.clear()
                self._after_gap = False

    def _has_word_for_label(self, cells: list[str]) -> bool:
        label = cells[self._layout.label_column]
        is_word = self._labels_are_values and form_of(label) is Form.WORD and len(label) > 2
        return is_word and label not in self._layout.missing and not re.fullmatch(r"\S*\d\S*", label)

    def _is_comment(self, cells: list[str]) -> bool:
        if re.match(f"(?i){_NOTE}", cells[0]) and not (len(cells) == self._width and holds_value(cells[1:])):
            self._after_gap = True
            return True
        if not self._has_comments or not cells[0].startswith("#") or form_of(cells[0]) is Form.MARKER:
            return False
        return self._labels_are_values or len(cells) != self._width or not holds_value(cells)

    def _is_note(self, row: Row) -> bool:
        """Whether the row may be a footnote, or a title or the header of another table."""
        forms = [Form.MARKER if cell in self._layout.missing else form_of(cell) for cell in row.cells]
        has_stray_word = any(forms[i] in WORDS for i in self._layout.value_columns if i < len(forms))
        if not self._after_gap and not self._notes:
            return has_stray_word and row.filled == 1
        if not holds_value(row.cells):
            return has_stray_word or len(row.cells) != self._width or Form.MARKER not in forms
        is_prose = has_stray_word and 2 * sum(form in WORDS for form in forms) > row.filled
        name = self._layout.names[self._layout.label_column]
        starts_as_header = row.cells == self._layout.names or (bool(name) and name in row.cells[:1])
        return starts_as_header or (is_prose and len(row.cells) != self._width)

    def _is_header(self, note: Row, below: Row) -> bool:
        names = note.filled if note.cells[0] else note.filled + 1
        return names > 1 and 2 * names > below.filled and abs(len(note.cells) - len(below.cells)) <= 1

    def _checked(self, cells: list[str]) -> list[str]:
        if len(cells) < self._width or any(cells[self._width :]):
            raise ValueError(
                f"{self.file} has {self._width} columns in its header ({self._layout.shown(self._layout.names)}), "
                f"but {len(cells)} in the row {self._layout.shown(cells)}. Correct or remove that row; or if the "
                "header is further down, give the number of lines above it as --skip (in Python, Files(..., skip=))"
            )
        if re.fullmatch(f"(?i){self._total}", next(filter(None, cells))):
            self._totals = [*self._totals[:1], cells]
        self._last.append(cells[: self._width])
        return cells[: self._width]

    def _refuse_swallowed_rows(self, cells: list[str]) -> None:
        """Two stray quotes look like one cell with line breaks, but then each of its lines looks like a row."""
        separator = self._layout.separator
        rows = [line.split(separator) for line in separator.join(cells).split("\n")]
        if all(len(row) == self._width > 1 and holds_value(row) for row in rows):
            raise ValueError(
                f"{self.file} has a quote that is left open, in the row {self._layout.shown(rows[0])}; "
                "close it or remove it"
            )

    def refuse_summaries(self, labels_are_keys: bool) -> None:
        """Once all rows are seen, refuse one that sums up others. A label that recurs among words is a key."""
        sample, last = self._layout.sample, list(self._last)

        def is_lone(cells: list[str], column: int) -> bool:
            return all(other == cells or other[column] != cells[column] for other in (*sample, *last))

        found = []
        if len(self._totals) == 1 or (self._labels_are_values and not labels_are_keys):
            found += self._totals
        for cells in last[-1:]:
            for column, cell in enumerate(cells[: self._layout.label_column + 3]):
                pattern = f"{_SUMMARY}|({_NOTE}).*" if column == self._layout.label_column else _TOTAL
                if re.fullmatch(f"(?i){pattern}", cell) and is_lone(cells, column):
                    found.append(cells)
        if found:
            raise ValueError(
                f"{self.file} has a row of totals or notes, {self._layout.shown(found[0])}, which would be fitted "
                "as an observation; remove it, or rename it if it is one"
            )
        for cells in [] if labels_are_keys else [*sample[:1], *last[-1:]]:
            if self._has_word_for_label(cells) and is_lone(cells, self._layout.label_column):
                raise ValueError(
                    f"{self.file} has the row {self._layout.shown(cells)}, which starts with a word where the "
                    f"others have a number or a date. Remove it; or if it is an observation, give "
                    f"{option('missing', cells[self._layout.label_column])}"
                )
