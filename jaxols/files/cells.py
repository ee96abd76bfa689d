"""The forms that the text of a cell can have."""

import re
from collections.abc import Iterable
from enum import StrEnum, auto

from jaxols.files import dates

SPACES = " \t\u00a0"
ERROR_MARKERS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!", "#NV", "<NA>")
BARE_NA = "<na>"  # stands for an NA without quotes in a file that quotes its words, as R does
TEXT_MARKERS = (*ERROR_MARKERS, BARE_NA, "NA", "N/A", "n/a", "NaN", "NULL", "null", "\\N")
# Among words these may be real levels, so they mean "missing" only among numbers or dates.
MARKERS = (*TEXT_MARKERS, "None", "NaT", "-nan", "n.a.", "-", "--", "–", "—", ".", "..", "...", "…", "?", ":", "***")


class Form(StrEnum):
    BLANK = auto()
    MARKER = auto()
    INTEGER = auto()  # as a program writes one
    WHOLE = auto()  # 007, +7, 1 000, 1e5, inf: the same number under either decimal mark
    POINT_OR_GROUP = auto()  # 1.234
    COMMA_OR_GROUP = auto()  # 1,234
    POINT = auto()
    COMMA = auto()
    BOOLEAN = auto()
    DATE = auto()  # by its shape only
    CODE = auto()  # EU, APAC
    WORD = auto()


MARKS = {Form.POINT: ".", Form.COMMA: ","}
COMMA_OR_LIST = "?"  # the mark that 1,3 shows, which may be two choices in a survey
NUMBERS = {Form.INTEGER, Form.WHOLE, Form.POINT_OR_GROUP, Form.COMMA_OR_GROUP, *MARKS}
VALUES = {*NUMBERS, Form.DATE, Form.BOOLEAN}
WORDS = {Form.CODE, Form.WORD}

_GAPS = " '’\u00a0\u202f"
_SIGN = "[-+−]?"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PERCENT = f"(?:[{_GAPS}]?%)?"


def _decimal(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group}]\d\d)*(?:[{group}]\d{{3}})+|(?:[{_GAPS}]\d{{3}})+)"
    return rf"{_SIGN}(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}{_PERCENT}"


_PATTERNS = {
    Form.BLANK: "",
    Form.INTEGER: r"0|-?[1-9]\d{0,18}",
    Form.POINT_OR_GROUP: rf"{_SIGN}[1-9]\d{{0,2}}\.\d{{3}}{_PERCENT}",
    Form.COMMA_OR_GROUP: rf"{_SIGN}[1-9]\d{{0,2}},\d{{3}}{_PERCENT}",
    Form.WHOLE: rf"{_SIGN}(?:\d++{_EXPONENT}|[1-9]\d{{0,2}}(?:[{_GAPS}]\d{{3}})+|(?i:inf|infinity)){_PERCENT}",
    Form.POINT: _decimal(".", ","),
    Form.COMMA: _decimal(",", "."),
    # After the common marks come GISTEMP's stars, Stata's .a, Eurostat's flagged colon and the US agencies' (D).
    Form.MARKER: rf"(?i:{'|'.join(map(re.escape, MARKERS))})|\*+|\.[a-z]|: ?[a-z]{{1,3}}|\((?:NA|[DSX])\)",
    Form.BOOLEAN: "(?i:true|false)",
    Form.CODE: "(?!(?:YES|OFF|LOW|HIGH|MALE|MEN|WT|KO|PRE|POST|CTRL|CASE|PASS|FAIL|POS|NEG|GOOD|BAD)$)[A-Z]{2,5}",
}
_FORMS = list(_PATTERNS)
_ANY_FORM = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS.values()), re.ASCII)
_DIGIT = re.compile(r"\d")
_AS_PYTHON = {
    ".": str.maketrans("−", "-", f",%{_GAPS}"),
    ",": str.maketrans("−,", "-.", f".%{_GAPS}"),
}


def form_of(cell: str) -> Form:
    """The form of a cell that has no spaces around it."""
    if match := _ANY_FORM.fullmatch(cell):
        form = _FORMS[(match.lastindex or 1) - 1]
        return Form.WHOLE if form is Form.INTEGER and not -(2**63) <= int(cell) < 2**63 else form
    return Form.DATE if _DIGIT.search(cell) and dates.parts_of(cell) else Form.WORD


def holds_value(cells: list[str]) -> bool:
    """Whether any of the cells is a number, a date or a boolean."""
    return any(form_of(cell) in VALUES for cell in cells)


def as_number(cell: str, mark: str | None = None) -> float | None:
    """The number as printed, with this decimal mark or else its own. It is None for a blank or a marker."""
    form = form_of(cell)
    return float(cell.translate(_AS_PYTHON[mark or MARKS.get(form, ".")])) if form in NUMBERS else None


def marks_in(cells: Iterable[str]) -> set[str]:
    """The decimal marks that the cells show."""
    marks = set()
    for cell in cells:
        pair = re.fullmatch(r"([1-9]\d?),([1-9]\d?)", cell)
        may_be_list = pair and pair[1] != pair[2] and int(pair[1]) < max(int(pair[2]), 10)
        marks.add(COMMA_OR_LIST if may_be_list else MARKS.get(form_of(cell), ""))
    return marks - {"", COMMA_OR_LIST if "," in marks else ""}
