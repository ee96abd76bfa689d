"""What the cells of a column, in all the files, show of its type and notation."""

import functools
from collections import Counter
from collections.abc import Collection
from datetime import time
from enum import StrEnum, auto
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxols.files import dates
from jaxols.files.cells import MARKS, NUMBERS, SPACES, Form, form_of
from jaxols.messages import quoted


class Trait(StrEnum):
    """What else a cell shows, besides its form."""

    PARSED = auto()  # by pyarrow, so its spelling is gone
    PERCENT = auto()
    NO_PERCENT = auto()
    RESPELT = auto()  # 1.10, which would print as 1.1
    POINT_ZERO = auto()  # 1.0, which would be the same key as 1
    NOT_DAY_FIRST = auto()
    NOT_MONTH_FIRST = auto()
    EITHER_FIRST = auto()  # 01/02/2024
    DAY_OR_YEAR = auto()  # Jan-21
    SURE_YEAR = auto()  # Jan-99
    TIMED = auto()
    OFF_PATTERN = auto()  # it does not fit the user's pattern for dates


class Seen(NamedTuple):
    times: int  # a text counts once in each block
    example: str
    label: str  # of the example's file

    def __str__(self) -> str:
        return f"{quoted(self.example)} in {self.label}"


def texts_of(column: pa.DictionaryArray, missing: Collection[str]) -> list[str]:
    """The distinct cells of a column, without spaces around them, and empty where they are `missing`."""
    texts = pc.utf8_trim(column.dictionary, SPACES).to_numpy(zero_copy_only=False).tolist()
    return ["" if text in missing else text for text in texts] if missing else texts


def _number_traits(cell: str, form: Form, is_key: bool) -> dict[Trait, bool]:
    traits = {Trait.PERCENT: cell.endswith("%"), Trait.NO_PERCENT: not cell.endswith("%") and cell != "0"}
    if is_key:
        try:
            printed = repr(float(cell.replace(",", ".")))
        except ValueError:
            printed = ""
        traits[Trait.RESPELT] = printed not in (cell.replace(",", "."), cell + ".0")
        traits[Trait.POINT_ZERO] = form is not Form.INTEGER and printed.endswith(".0")
    return traits


def _date_traits(parts: dates.Parts) -> dict[Trait, bool]:
    day_first = dates.moment_of(parts, day_first=True)
    month_first = dates.moment_of(parts, day_first=False) if "first" in parts else day_first
    moment = day_first or month_first
    has_one_number = parts.keys() == {"month", "year"} and len(parts["year"]) <= 2
    return {
        Trait.NOT_DAY_FIRST: not day_first,
        Trait.NOT_MONTH_FIRST: not month_first,
        Trait.EITHER_FIRST: day_first != month_first,
        Trait.DAY_OR_YEAR: has_one_number,
        Trait.SURE_YEAR: has_one_number and not 1 <= int(parts["year"]) <= 31,
        Trait.TIMED: moment.time() != time() if moment else "time" in parts,
    }


@functools.lru_cache(2**16)
def _describe(cell: str, is_key: bool, pattern: str | None) -> tuple[Form | Trait, ...]:
    form = form_of(cell)
    if form in (Form.BLANK, Form.MARKER):
        return ()
    traits = _number_traits(cell, form, is_key) if form in NUMBERS else {}
    if form is Form.DATE and (parts := dates.parts_of(cell)):
        traits = _date_traits(parts)
    if pattern and (moment := dates.by_pattern(cell, pattern)):
        traits[Trait.TIMED] = moment.time() != time()
    else:
        traits[Trait.OFF_PATTERN] = True
    return form, *(trait for trait, holds in traits.items() if holds)


def _describe_parsed(column: pa.Array, mark: str | None) -> tuple[Form | Trait, ...]:
    if isinstance(column, pa.DoubleArray):
        return next((form for form in MARKS if MARKS[form] == mark), Form.WHOLE), Trait.NO_PERCENT
    if isinstance(column, pa.Int64Array):
        return (Form.INTEGER,)
    if isinstance(column, pa.TimestampArray) and not column.equals(pc.floor_temporal(column, unit="day")):
        return Form.DATE, Trait.TIMED
    return (Form.DATE,) if isinstance(column, pa.Date32Array | pa.TimestampArray) else (Form.WORD,)


class Survey:
    """The forms and traits of one column's cells, each with an example. Blanks and markers are left out."""

    def __init__(self, is_key: bool, pattern: str | None) -> None:
        self._is_key = is_key
        self._pattern = pattern
        self.seen: dict[Form | Trait, Seen] = {}

    @property
    def forms(self) -> set[Form]:
        return {form for form in self.seen if isinstance(form, Form)}

    def _add(self, description: tuple[Form | Trait, ...], times: int, example: str, label: str) -> None:
        for key in description:
            first = self.seen.get(key)
            self.seen[key] = Seen(first.times + times, *first[1:]) if first else Seen(times, example, label)

    def add(self, column: pa.Array, label: str, missing: Collection[str], mark: str | None) -> None:
        """Note a piece of the column, in which any decimals were parsed with `mark`."""
        if isinstance(column, pa.DictionaryArray):
            texts = texts_of(column, missing)
            descriptions = [_describe(text, self._is_key, self._pattern) for text in texts]
            for description, times in Counter(descriptions).items():
                self._add(description, times, texts[descriptions.index(description)], label)
        elif isinstance(column, pa.NullArray):
            self._add((Trait.PARSED,), 1, "", label)
        else:
            value = (column.drop_null() if column.null_count else column)[0].as_py()
            description = (*_describe_parsed(column, mark), Trait.PARSED, Trait.OFF_PATTERN)
            self._add(description, len(column), str(value).replace(".", mark or "."), label)
