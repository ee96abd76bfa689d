"""Text files as one table. A first reading settles the columns' types, and its pieces are kept if they are few."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from jaxols.files import dates
from jaxols.files.cells import COMMA_OR_LIST, MARKS, NUMBERS, WORDS, Form, form_of, marks_in
from jaxols.files.conversions import Conversion, Notation, conversion
from jaxols.files.delimited import Delimited
from jaxols.files.locating import File
from jaxols.files.names import Wanted
from jaxols.files.parsing import Piece, Selection, pieces
from jaxols.files.settings import Settings
from jaxols.files.survey import Survey, texts_of
from jaxols.messages import quoted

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
        first = Delimited(files[0], settings)
        self._sources = [first, *(Delimited(file, settings, first) for file in files[1:])]
        self._separators = [source.layout.separator for source in self._sources]
        self._plan: _Plan | None = None
        self.header = first.header
        for text in settings.missing:
            is_one = form_of(text) in NUMBERS and (form_of(text) is not Form.COMMA or self._likely_mark() != ".")
            is_list = "," in text and all(form_of(part.strip()) in {*NUMBERS, Form.MARKER} for part in text.split(","))
            if is_list and not is_one and not any(text in row for row in first.layout.sample):
                raise ValueError(f"missing is {quoted(text)}; repeat --missing for each value (in Python, give a list)")

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_plan": None}

    def _likely_mark(self) -> str | None:
        """The decimal mark for pyarrow to use, if the settings, the separator or the first rows leave no doubt."""
        marks = marks_in(cell for row in self._sources[0].layout.sample[:20] for cell in row[:100])
        if not self._settings.decimal_mark and len(marks) == len({*self._separators}) == 1:
            return None if COMMA_OR_LIST in marks else marks.pop()
        return self._settings.decimal_mark or ("." if {*self._separators} == {","} else None)

    def _selection(self, wanted: Sequence[Wanted]) -> Selection:
        """How to parse each column, to judge by its first cell. Words such as 0x1F must not be taken for numbers."""
        mark = self._likely_mark()
        pattern = self._settings.date_pattern
        keys, as_text, decimals = set(), set(), set()
        for want in wanted:
            cell, form = self._sources[0].first_cell(want.column)
            may_fit_pattern = pattern and not want.is_numeric and (not cell or dates.by_pattern(cell, pattern))
            if want.is_key and not want.is_numeric:
                keys.add(want.column)
            if form in WORDS or may_fit_pattern:
                as_text.add(want.column)
            elif form in MARKS and MARKS[form] == mark:
                decimals.add(want.column)
        return Selection(list(dict.fromkeys(want.column for want in wanted)), keys, as_text, decimals, mark)

    def _planned(self, wanted: Sequence[Wanted]) -> _Plan:
        selection = self._selection(wanted)
        pattern = self._settings.date_pattern
        surveys = {column: Survey(column in selection.keys, pattern) for column in selection.columns}
        kept = []
        size = 0
        for piece in pieces(self._sources, selection):
            for survey, column in zip(surveys.values(), piece.columns, strict=True):
                survey.add(column, piece.label_at, piece.missing, selection.mark)
            size += sum(column.get_total_buffer_size() for column in piece.columns)
            kept.append(piece)
            if size > KEPT_BYTES:
                kept.clear()

        marks = functools.cache(lambda source: _marks(source, {*selection.columns} - {*selection.keys}))
        notation = Notation(self._settings, self._separators, lambda: map(marks, self._sources))
        conversions = [conversion(want, surveys[want.column], notation) for want in wanted]
        misread = {  # a word further down made these columns text
            want.column
            for want, how in zip(wanted, conversions, strict=True)
            if pa.types.is_string(how.type) and surveys[want.column].was_parsed
        }
        selection = selection._replace(as_text={*selection.as_text, *misread})
        return _Plan(wanted, selection, conversions, None if misread or size > KEPT_BYTES else kept)

    def read(self, wanted: Sequence[Wanted], rows: int) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        if self._plan is None or self._plan.wanted != wanted:
            self._plan = self._planned(wanted)
        _, selection, conversions, kept = self._plan
        schema = pa.schema([(want.name, how.type) for want, how in zip(wanted, conversions, strict=True)])

        def converted(piece: Piece) -> pa.RecordBatch:
            columns = dict(zip(selection.columns, piece.columns, strict=True))
            arrays = [
                how.apply(columns[want.column], piece.missing) for want, how in zip(wanted, conversions, strict=True)
            ]
            return pa.RecordBatch.from_arrays(arrays, schema=schema)

        return schema, map(converted, pieces(self._sources, selection) if kept is None else kept)


def _marks(source: Delimited, used: set[str]) -> set[str]:
    """The decimal marks in the first block whose columns of numbers show one. A `used` column holds no lists."""
    names = [name for name in source.header.names if source.header.names.count(name) == 1]
    for piece in pieces([source], Selection(names)):
        marks: set[str] = set()
        for name, column in zip(names, piece.columns, strict=True):
            texts = texts_of(column, piece.missing).to_pylist() if isinstance(column, pa.DictionaryArray) else []
            if all(form_of(text) in {*NUMBERS, Form.BLANK, Form.MARKER} for text in texts):
                marks |= {"," if mark == COMMA_OR_LIST and name in used else mark for mark in marks_in(texts)}
        if marks:
            return marks - {COMMA_OR_LIST} if "," in marks else marks
    return set()
