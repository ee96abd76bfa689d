"""The type of a text column, decided from all its cells. What they leave open is refused."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from jaxols.files import cells
from jaxols.files.cells import Form
from jaxols.files.names import Wanted
from jaxols.files.settings import DATE_ORDERS, NO_DATES, option
from jaxols.files.survey import Seen, Survey
from jaxols.messages import quoted

_MARKS = {Form.POINT: ".", Form.COMMA: ","}
_NUMBERS = {Form.INTEGER, Form.WHOLE, Form.POINT_OR_GROUP, Form.COMMA_OR_GROUP, *_MARKS}


class Conversion(NamedTuple):
    type: pa.DataType
    sql: Callable[[str], str]  # of the cell


def conversion(survey: Survey, want: Wanted) -> Conversion:
    column, is_key, is_numeric = want.column, want.is_key and not want.is_numeric, want.is_numeric
    forms = survey.forms(column)
    if is_key and not forms:
        return _text(survey, column, is_key)
    if not is_numeric and (dates := _dates(survey, column)):
        return dates
    if set(forms) == {Form.INTEGER}:
        return Conversion(pa.int64(), lambda cell: f"TRY_CAST({cell} AS BIGINT)")
    if set(forms) <= _NUMBERS:
        return _numeric_key(survey, column) if is_key else _numbers(survey, column)
    if set(forms) == {Form.BOOLEAN} and not is_key:
        return Conversion(pa.bool_(), lambda cell: f"TRY_CAST({cell} AS BOOLEAN)")
    if is_numeric:
        word = next(forms[form] for form in reversed(Form) if form in forms and form not in _NUMBERS)
        raise ValueError(
            f"column {quoted(column)} must be numbers, but holds {word}. Correct it, or if it stands for a "
            f"missing value, give {option('missing', quoted(word.example)[1:-1])}"
        )
    return _text(survey, column, is_key)


def _text(survey: Survey, column: str, is_key: bool) -> Conversion:
    markers: tuple[str, ...] = cells.ERROR_MARKERS if is_key else cells.TEXT_MARKERS
    if set(survey.forms(column)) == {Form.CODE}:  # beside ZA or EMEA, NA is Namibia or North America
        markers = tuple(marker for marker in markers if marker != "NA")
    absent = cells.listed(("", *markers))
    return Conversion(pa.string(), lambda cell: f"CASE WHEN {cell} NOT IN {absent} THEN nfc_normalize({cell}) END")


def _numeric_key(survey: Survey, column: str) -> Conversion:
    """Floats only if each prints as it was typed, and no two spellings become one."""
    forms = set(survey.forms(column))
    point = forms <= {Form.INTEGER, Form.POINT, Form.POINT_OR_GROUP} and survey.settings.decimal_mark != ","
    if point or (Form.COMMA in forms and forms <= {Form.INTEGER, Form.COMMA, Form.COMMA_OR_GROUP}):
        printed = "TRY_CAST(replace(v, ',', '.') AS DOUBLE)::VARCHAR"
        exact = f"bool_and(coalesce({printed} IN (replace(v, ',', '.'), v || '.0'), false))"
        found = [row for _, row in survey.aggregate(column, f"{exact}, bool_or(v[-2:] IN ('.0', ',0'))")]
        merges = Form.INTEGER in forms and any(point_zero for _, point_zero in found)
        if not merges and not any(same is False for same, _ in found):
            return Conversion(pa.float64(), partial(cells.as_number, decimal="." if point else ","))
    return _text(survey, column, is_key=True)


def _numbers(survey: Survey, column: str) -> Conversion:
    return Conversion(pa.float64(), partial(cells.as_number, decimal=_decimal_mark(survey, column)))


def _decimal_mark(survey: Survey, column: str) -> str:
    forms, given = survey.forms(column), survey.settings.decimal_mark
    shown = {mark: forms[form] for form, mark in _MARKS.items() if form in forms}
    if given and (other := [seen for mark, seen in shown.items() if mark != given]):
        raise ValueError(f"column {quoted(column)} holds {other[0]}, but the decimal mark is '{given}'")
    if len(shown) > 1:
        raise ValueError(f"column {quoted(column)} mixes decimal points and commas: {shown['.']} and {shown[',']}")
    if given:
        return given
    comma, point = forms.get(Form.COMMA_OR_GROUP), forms.get(Form.POINT_OR_GROUP)
    separators = {file.separator for file in survey.files}
    if not comma and not point:
        return next(iter(shown), ".")
    if shown and (len(separators) == 1 or not (comma if "." in shown else point)):
        return next(iter(shown))
    if not comma and separators == {","}:
        return "."
    elsewhere = _marks_of_other_columns(survey)
    if len(elsewhere) == len(separators) == 1:
        return elsewhere.pop()
    if not comma and not shown and ";" not in separators and "," not in elsewhere:
        return "."
    mark = "," if comma else "."
    raise ValueError(
        f"column {quoted(column)} holds {comma or point}, where '{mark}' may mark decimals or thousands; "
        f"give {option('decimal', mark)} or {option('thousands', mark)}"
    )


def _marks_of_other_columns(survey: Survey) -> set[str]:
    survey.learn(columns := survey.shared_columns())
    numeric = [forms for forms in map(survey.forms, columns) if set(forms) <= _NUMBERS]
    return {mark for forms in numeric for form, mark in _MARKS.items() if form in forms}


class _Reading(NamedTuple):
    """How one way of reading dates fares on a column."""

    sql: Callable[[str], str]
    read: int
    unread: int
    failure: Seen | None
    has_times: bool

    def conversion(self) -> Conversion:
        if self.has_times:
            return Conversion(pa.timestamp("us"), self.sql)
        return Conversion(pa.date32(), lambda cell: f"({self.sql(cell)})::DATE")


def _try_reading(survey: Survey, column: str, sql: Callable[[str], str]) -> _Reading:
    time = f"({sql('v')})"
    selection = f"count({time}), count(*), min(v) FILTER ({time} IS NULL), bool_or({time} <> {time}::DATE)"
    found = list(survey.aggregate(column, selection))
    read, total = (sum(row[i] for _, row in found) for i in (0, 1))
    failure = next((Seen(1, row[2], label) for label, row in found if row[2] is not None), None)
    return _Reading(sql, read, total - read, failure, any(row[3] for _, row in found))


def _dates(survey: Survey, column: str) -> Conversion | None:
    forms, given = survey.forms(column), survey.settings.date_format
    if given == NO_DATES or not forms:
        return None
    if survey.settings.date_pattern:
        reading = _try_reading(survey, column, cells.as_patterned_time)
        if not reading.unread and (set(forms) != {Form.INTEGER} or _prints_as_typed(survey, column)):
            return reading.conversion()
    if Form.DATE not in forms or 2 * forms[Form.DATE].rows <= sum(seen.rows for seen in forms.values()):
        return None
    orders = [given] if given in DATE_ORDERS else DATE_ORDERS
    readings = [_try_reading(survey, column, partial(cells.as_time, order=order)) for order in orders]
    best = min(readings, key=lambda reading: reading.unread)
    if best.unread > best.read and given is None:  # codes that only look like dates
        return None
    if best.unread:
        raise ValueError(
            f"column {quoted(column)} holds dates, but {best.failure} is not like the others. Correct it, "
            f"or to read no dates give {option('date_format', NO_DATES)}"
        )
    if len(readings) > 1 and not any(reading.unread for reading in readings):
        differ = " <> ".join(f"({reading.sql('v')})" for reading in readings)
        for label, (example,) in survey.aggregate(column, f"min(v) FILTER ({differ})"):
            if example is not None:
                raise ValueError(
                    f"column {quoted(column)} holds {quoted(example)} in {label}, where the day or the "
                    f"month may come first; give {option('date_format', 'day-first')} or 'month-first'"
                )
    return best.conversion()


def _prints_as_typed(survey: Survey, column: str) -> bool:
    """A pattern such as %Y%m also reads many integers that are not dates."""
    same = f"bool_and(strftime({cells.as_patterned_time('v')}, $pattern) = v)"
    return not any(row[0] is False for _, row in survey.aggregate(column, same))
