"""Text files as one table. A first reading settles the columns' types, and its pieces are kept if they are few."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from jaxols.files import dates
from jaxols.files.cells import MARKS, NUMBERS, WORDS, Form, form_of
from jaxols.files.conversions import Conversion, Notation, conversion
from jaxols.files.delimited import Delimited, Piece, Selection, pieces
from jaxols.files.locating import File
from jaxols.files.names import Wanted
from jaxols.files.settings import Settings
from jaxols.files.survey import Survey, Trait

KEPT_BYTES = 2**28
"""If the parsed values take no more than this, the files are read only once."""


class _Plan(NamedTuple):
    wanted: Sequence[Wanted]
    selection: Selection
    conversions: list[Conversion]
    kept: list[Piece] | None


class TextFiles:
    def __init__(self, files: Sequence[File], settings: Settings) -> None:
        self._settings = settings
        self._sources = [Delimited(file, settings) for file in files]
        self._separators = {source.layout.separator for source in self._sources}
        self._plan: _Plan | None = None
        self.header = self._sources[0].header

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_plan": None}

    def _likely_mark(self) -> str | None:
        """The decimal mark for pyarrow to use, if the settings, the separator or the first rows leave no doubt."""
        if self._settings.decimal_mark or self._separators == {","}:
            return self._settings.decimal_mark or "."
        forms = {form_of(cell) for source in self._sources for row in source.layout.sample[:10] for cell in row[:100]}
        marks = [mark for form, mark in MARKS.items() if form in forms]
        return marks[0] if len(marks) == len(self._separators) == 1 else None

    def _needs_spelling(self, want: Wanted) -> bool:
        """Whether the column starts with a word or a date in the user's pattern, such as 0x1F or 196307."""
        pattern = None if want.is_numeric else self._settings.date_pattern
        for cell in self._sources[0].first_cells(want.column):
            if (form := form_of(cell)) not in (Form.BLANK, Form.MARKER):
                return form in WORDS or bool(pattern and dates.by_pattern(cell, pattern))
        return pattern is not None

    def _marks_elsewhere(self) -> set[str]:
        """The decimal marks in the first block that has a column of numbers which shows one."""
        for source in self._sources:
            names = [name for name in source.header.names if source.header.names.count(name) == 1]
            for piece in pieces([source], Selection(names, (), (), mark=None)):
                surveys = [Survey(is_key=False, pattern=None) for _ in names]
                _add(piece, surveys, mark=None)
                forms = {form for survey in surveys if survey.forms <= NUMBERS for form in survey.forms}
                if marks := {mark for form, mark in MARKS.items() if form in forms}:
                    return marks
        return set()

    def _planned(self, wanted: Sequence[Wanted]) -> _Plan:
        columns = list(dict.fromkeys(want.column for want in wanted))
        keys = {want.column for want in wanted if want.is_key and not want.is_numeric}
        as_text = {want.column for want in wanted if self._needs_spelling(want)}
        selection = Selection(columns, keys, as_text, self._likely_mark())
        surveys = {column: Survey(column in keys, self._settings.date_pattern) for column in columns}
        kept, size = [], 0
        for piece in pieces(self._sources, selection):
            _add(piece, surveys.values(), selection.mark)
            size += sum(column.get_total_buffer_size() for column in piece.columns)
            kept.append(piece)
            if size > KEPT_BYTES:
                kept.clear()

        notation = Notation(self._settings, self._separators, functools.cache(self._marks_elsewhere))
        conversions = [conversion(want, surveys[want.column], notation) for want in wanted]
        misread = {  # a word further down made these columns text
            want.column
            for want, how in zip(wanted, conversions, strict=True)
            if pa.types.is_string(how.type) and Trait.PARSED in surveys[want.column].seen
        }
        selection = selection._replace(as_text=as_text | misread)
        return _Plan(wanted, selection, conversions, None if misread or size > KEPT_BYTES else kept)

    def read(self, wanted: Sequence[Wanted], rows: int) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        if self._plan is None or self._plan.wanted != wanted:
            self._plan = self._planned(wanted)
        _, selection, conversions, kept = self._plan
        schema = pa.schema([(want.name, how.type) for want, how in zip(wanted, conversions, strict=True)])

        def converted(piece: Piece) -> pa.RecordBatch:
            columns = dict(zip(selection.columns, piece.columns, strict=True))
            missing = piece.source.layout.missing
            arrays = [how.apply(columns[want.column], missing) for want, how in zip(wanted, conversions, strict=True)]
            return pa.RecordBatch.from_arrays(arrays, schema=schema)

        return schema, map(converted, pieces(self._sources, selection) if kept is None else kept)


def _add(piece: Piece, surveys: Iterable[Survey], mark: str | None) -> None:
    for survey, column in zip(surveys, piece.columns, strict=True):
        survey.add(column, piece.source.file.label, piece.source.layout.missing, mark)
