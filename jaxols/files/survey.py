"""What the cells of a column, in all the files, show of its type and notation."""

import functools
from collections import Counter
from collections.abc import Callable, Collection
from datetime import time
from enum import StrEnum, auto
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from jaxols.files import dates
from jaxols.files.cells import NUMBERS, SPACES, Form, form_of
from jaxols.messages import quoted

_SURELY_TEXT = 100  # after this many words and no date, later cells change nothing


class Trait(StrEnum):
    """What else a cell shows, besides its form."""

    PERCENT = auto()
    NO_PERCENT = auto()
    RESPELT = auto()  # 1.10, which would print as 1.1
    POINT_ZERO = auto()  # 1.0, which would be the same key as 1
    NOT_DAY_FIRST = auto()
    NOT_MONTH_FIRST = auto()
    EITHER_FIRST = auto()  # 01/02/2024
    DAY_OR_YEAR = auto()  # Jan-21
    SURE_YEAR = auto()  # Jan-99
    FISCAL = auto()  # 2007-08
    TIMED = auto()
    LIKE_DATE = auto()  # 5 janv. 2020, which is not read as one
    OFF_PATTERN = auto()  # it does not fit the user's pattern for dates


Description: TypeAlias = tuple[Form | Trait, ...]


class Seen(NamedTuple):
    example: str
    label: str  # of the example's file

    def __str__(self) -> str:
        return f"{quoted(self.example)} in {self.label}"


def texts_of(column: pa.DictionaryArray, missing: Collection[str]) -> pa.Array:
    """The distinct cells of a column, without spaces around them, and empty where they are `missing`."""
    texts = pc.utf8_trim(column.dictionary, SPACES)
    return pc.if_else(pc.is_in(texts, pa.array(missing)), "", texts) if missing else texts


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
def _describe(cell: str, is_key: bool, pattern: str | None) -> Description:
    form = form_of(cell)
    if form in (Form.BLANK, Form.MARKER):
        return ()
    traits = _number_traits(cell, form, is_key) if form in NUMBERS else {}
    if form is Form.WORD:
        traits = {Trait.LIKE_DATE: bool(dates.UNREAD.fullmatch(cell))}
    if form is Form.DATE and (parts := dates.parts_of(cell)):
        traits = _date_traits(parts)
        traits[Trait.FISCAL] = cell[:4].isdigit() and cell[4:].lstrip("-/") == f"{(int(cell[:4]) + 1) % 100:02}"
    if pattern and (moment := dates.by_pattern(cell, pattern)):
        traits[Trait.TIMED] = moment.time() != time()
    else:
        traits[Trait.OFF_PATTERN] = True
    return form, *(trait for trait, holds in traits.items() if holds)


def _describe_parsed(column: pa.Array, mark: str | None) -> Description:
    if isinstance(column, pa.DoubleArray):
        return {".": Form.POINT, ",": Form.COMMA, None: Form.WHOLE}[mark], Trait.NO_PERCENT, Trait.OFF_PATTERN
    if isinstance(column, pa.TimestampArray) and not column.equals(pc.floor_temporal(column, unit="day")):
        return Form.DATE, Trait.TIMED, Trait.OFF_PATTERN
    if isinstance(column, pa.Date32Array | pa.TimestampArray):
        return Form.DATE, Trait.OFF_PATTERN
    return Form.INTEGER if isinstance(column, pa.Int64Array) else Form.WORD, Trait.OFF_PATTERN


class Survey:
    """The forms and traits of one column's cells, each with an example. Blanks and markers are left out."""

    def __init__(self, is_key: bool, pattern: str | None) -> None:
        self._is_key = is_key
        self._pattern = pattern
        self._counts: dict[Description, int] = {}
        self.seen: dict[Form | Trait, Seen] = {}
        self.was_parsed = False  # whether pyarrow gave values for some cells, whose spelling is therefore gone

    @property
    def forms(self) -> set[Form]:
        return {form for form in self.seen if isinstance(form, Form)}

    def count(self, key: Form | Trait) -> int:
        """How many cells have this form or trait. A text that recurs counts once in each piece."""
        return sum(count for description, count in self._counts.items() if key in description)

    def add(self, column: pa.Array, label_at: Callable[[int], str], missing: Collection[str], mark: str | None) -> None:
        """Note a piece of the column, in which any decimals were parsed with `mark`. `label_at` names a row's file."""
        if isinstance(column, pa.DictionaryArray):
            if self.count(Form.WORD) > _SURELY_TEXT and not self.count(Form.DATE) and Trait.OFF_PATTERN in self.seen:
                return
            texts = texts_of(column, missing).to_numpy(zero_copy_only=False).tolist()
            descriptions = [_describe(text, self._is_key, self._pattern) for text in texts]
            for description, count in Counter(descriptions).items():
                if self._is_first(description, count):
                    index = descriptions.index(description)
                    seen = Seen(texts[index], label_at(column.indices.index(index).as_py()))
                    self.seen = dict.fromkeys(description, seen) | self.seen
            return
        self.was_parsed = True
        if column.null_count < len(column) and self._is_first(found := _describe_parsed(column, mark), len(column)):
            row = column.is_valid().index(True).as_py() if column.null_count else 0
            seen = Seen(str(column[row]).replace(".", mark or "."), label_at(row))
            self.seen = dict.fromkeys(found, seen) | self.seen

    def _is_first(self, description: Description, count: int) -> bool:
        before = self._counts.get(description, 0)
        self._counts[description] = before + count
        return not before
