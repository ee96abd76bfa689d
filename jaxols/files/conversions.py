"""The type of a column of a text file, decided from all its cells. What they leave open is refused."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jaxols.files import cells, dates
from jaxols.files.cells import MARKS, NUMBERS, Form, form_of
from jaxols.files.names import Wanted
from jaxols.files.settings import NO_DATES, Settings, option
from jaxols.files.survey import Seen, Survey, Trait, texts_of
from jaxols.messages import printable, quoted


class Conversion(NamedTuple):
    type: pa.DataType
    read: Callable[[pa.Array], pa.Array]  # gives the values of some cells, which are null where they are missing

    def apply(self, column: pa.Array, missing: Collection[str]) -> pa.Array:
        if isinstance(column, pa.DictionaryArray):
            column = self.read(texts_of(column, missing)).take(column.indices)
        elif column.type != self.type:
            column = column.cast(self.type, safe=False)
        codes = [code for code in map(cells.as_number, missing) if code is not None]
        if codes and self.type in (pa.int64(), pa.float64()):  # -999 is also -999.0
            return pc.if_else(pc.is_in(column.cast(pa.float64(), safe=False), pa.array(codes)), None, column)
        return column


def _by_cell(kind: pa.DataType, read: Callable[[str], object]) -> Conversion:
    return Conversion(
        kind, lambda texts: pa.array(map(read, texts.to_numpy(zero_copy_only=False)), kind, size=len(texts))
    )


class Notation(NamedTuple):
    """What is known of the files apart from one column's cells."""

    settings: Settings
    separators: list[str]  # of each file
    marks_by_file: Callable[[], Iterable[set[str]]]


_INTEGERS = _by_cell(pa.int64(), lambda cell: int(cell) if form_of(cell) is Form.INTEGER else None)
_BOOLEANS = _by_cell(pa.bool_(), lambda cell: {"true": True, "false": False}.get(cell.lower()))
_DECIMALS = {mark: _by_cell(pa.float64(), partial(cells.as_number, mark=mark)) for mark in ".,"}


def conversion(want: Wanted, survey: Survey, notation: Notation) -> Conversion:
    forms, seen = survey.forms, survey.seen
    is_key = want.is_key and not want.is_numeric
    if is_key and not forms:
        return _text(forms, want)
    if not want.is_numeric and (found := _dates(want, survey, notation.settings)):
        return found
    if forms == {Form.INTEGER}:
        return _INTEGERS
    if forms <= NUMBERS and is_key:
        return _numeric_key(survey, notation.settings) or _text(forms, want)
    if forms <= NUMBERS:
        if Trait.PERCENT in seen and Trait.NO_PERCENT in seen:
            raise ValueError(
                f"column {quoted(want.column)} mixes percentages and other numbers: {seen[Trait.PERCENT]} and "
                f"{seen[Trait.NO_PERCENT]}; write them in one way"
            )
        return _DECIMALS[_decimal_mark(want.column, survey, notation)]
    if forms == {Form.BOOLEAN} and not is_key:
        return _BOOLEANS
    if want.is_numeric:
        word = next(seen[form] for form in reversed(Form) if form in forms - NUMBERS)
        advice = f"Correct it, or if it stands for a missing value, give {option('missing', word.example)}"
        if re.fullmatch(r"[-+$€£]?\d[\d.,]*( ?[^\d\s]+)?", word.example):
            advice = "Remove the flags, units or signs around the numbers"
        raise ValueError(f"column {quoted(want.column)} must be numbers, but holds {word}. {advice}")
    return _text(forms, want)


def _text(forms: set[Form], want: Wanted) -> Conversion:
    absent = {"", *(cells.ERROR_MARKERS if want.keeps_na else cells.TEXT_MARKERS)}
    if forms == {Form.CODE}:  # beside ZA or EMEA, NA is Namibia or North America
        absent.discard("NA")

    def read(texts: pa.Array) -> pa.Array:
        if pc.string_is_ascii(texts).false_count:  # spellings that look the same become one
            texts = pa.array([unicodedata.normalize("NFC", text).replace("\u00a0", " ") for text in texts.to_pylist()])
        texts = pc.if_else(pc.is_in(texts, pa.array(absent)), None, texts)
        return pc.if_else(pc.equal(texts, cells.BARE_NA), "NA", texts) if want.keeps_na else texts

    return Conversion(pa.string(), read)


def _numeric_key(survey: Survey, settings: Settings) -> Conversion | None:
    """Keys become floats only if each prints as it was typed, and no two spellings become one."""
    forms = survey.forms
    if Trait.RESPELT not in survey.seen and not (Form.INTEGER in forms and Trait.POINT_ZERO in survey.seen):
        if forms <= {Form.INTEGER, Form.POINT, Form.POINT_OR_GROUP} and settings.decimal_mark != ",":
            return _DECIMALS["."]
        if Form.COMMA in forms and forms <= {Form.INTEGER, Form.COMMA, Form.COMMA_OR_GROUP}:
            return _DECIMALS[","]
    return None


def _decimal_mark(column: str, survey: Survey, notation: Notation) -> str:
    given = notation.settings.decimal_mark
    shown = {mark: survey.seen[form] for form, mark in MARKS.items() if form in survey.seen}
    if given and (other := [seen for mark, seen in shown.items() if mark != given]):
        raise ValueError(f"column {quoted(column)} holds {other[0]}, but the decimal mark is '{given}'")
    if len(shown) > 1:
        raise ValueError(f"column {quoted(column)} mixes decimal points and commas: {shown['.']} and {shown[',']}")
    comma, point = survey.seen.get(Form.COMMA_OR_GROUP), survey.seen.get(Form.POINT_OR_GROUP)
    if given or not (comma or point):
        return given or next(iter(shown), ".")
    separators = set(notation.separators)
    marks = set(shown) or next(filter(None, notation.marks_by_file()), set())
    # Files with different separators come from different places, so one does not speak for another.
    for mark, grouped, usual, unusual in ((".", comma, ",", ";"), (",", point, ";", ",")):
        if marks == {mark} and not grouped and (shown or len(separators) == 1):
            return mark
        if marks == {mark} and len(separators) == 1:  # thousands need the separator's support, or each file's
            if usual in separators or (shown and len(notation.separators) == 1):
                return mark
            if (shown or unusual not in separators) and all(own == marks for own in notation.marks_by_file()):
                return mark
    if not comma and ";" not in separators and (marks <= {"."} or (separators == {","} and "." in marks)):
        return "."
    mark = "," if comma else "."
    raise ValueError(
        f"column {quoted(column)} holds {comma or point}, where '{mark}' may mark decimals or thousands; "
        f"give {option('decimal', mark)} or {option('thousands', mark)}"
    )


def _moment(cell: str, day_first: bool) -> datetime | None:
    parts = dates.parts_of(cell)
    return dates.moment_of(parts, day_first) if parts else None


def _or_as_text(want: Wanted) -> str:
    name = want.name if want.name.isidentifier() else f"`{want.name}`"
    purpose = "to keep the text," if want.is_key else f"for a factor, write C({printable(name)}) and"
    return f"or {purpose} give {option('date_format', NO_DATES)}"


def _not_a_date(want: Wanted, odd: Seen) -> ValueError:
    return ValueError(
        f"column {quoted(want.column)} holds dates, but {odd} cannot be read as one. Correct it; or if it stands for "
        f"a missing value, give {option('missing', odd.example)}; {_or_as_text(want)}"
    )


def _dates(want: Wanted, survey: Survey, settings: Settings) -> Conversion | None:
    forms, seen = survey.forms, survey.seen
    kind = pa.timestamp("us") if Trait.TIMED in seen else pa.date32()
    if settings.date_format == NO_DATES or not forms:
        return None
    if settings.date_pattern and Trait.OFF_PATTERN not in seen:
        return _by_cell(kind, partial(dates.by_pattern, pattern=settings.date_pattern))
    total = sum(map(survey.count, forms))
    if settings.date_pattern and not forms <= NUMBERS and 2 * survey.count(Trait.OFF_PATTERN) < total:
        raise _not_a_date(want, seen[Trait.OFF_PATTERN])
    holds = f"column {quoted(want.column)} holds"
    if not want.is_key and 2 * survey.count(Trait.LIKE_DATE) > survey.count(Form.WORD):
        raise ValueError(
            f"{holds} {seen[Trait.LIKE_DATE]}, which may be a date. If so, give its pattern, such as %d-%m-%y, as "
            f"the date format; {_or_as_text(want)}"
        )
    count = survey.count(Form.DATE)
    if count <= total / (2 if want.is_key else 5) or count == survey.count(Trait.FISCAL):
        return None

    failures = {"day-first": Trait.NOT_DAY_FIRST, "month-first": Trait.NOT_MONTH_FIRST}
    counts = {order: survey.count(failure) for order, failure in failures.items()}
    is_given = settings.date_format in failures
    order = str(settings.date_format) if is_given else min(counts, key=counts.__getitem__)
    if 2 * counts[order] > count and not settings.date_format and Trait.TIMED not in seen:
        return None  # codes that only look like dates
    if odd := seen.get(failures[order]) or next((seen[form] for form in Form if form in forms - {Form.DATE}), None):
        raise _not_a_date(want, odd)
    if not is_given and not any(counts.values()) and Trait.EITHER_FIRST in seen:
        raise ValueError(
            f"{holds} {seen[Trait.EITHER_FIRST]}, where the day or the month may come first; "
            f"give {option('date_format', 'day-first')} or {option('date_format', 'month-first')}"
        )
    if (unsure := seen.get(Trait.DAY_OR_YEAR)) and Trait.SURE_YEAR not in seen:
        if want.is_key:
            return None
        pattern = re.sub(r"\d+", "%y", re.sub("[A-Za-z]+", lambda name: "%B" if name[0][4:] else "%b", unsure.example))
        raise ValueError(
            f"{holds} {unsure}, where the number may be a day or a year; if it is the year, give "
            f"{option('date_format', pattern)}; {_or_as_text(want)}"
        )
    return _by_cell(kind, partial(_moment, day_first=order == "day-first"))
