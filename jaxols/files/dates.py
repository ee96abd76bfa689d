"""The ways in which people, spreadsheets and Stata spell a date."""

import re
from datetime import datetime, timedelta

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: n for n, name in enumerate(_NAMES.split(), 1) for length in (3, 4, 9)}
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_YEAR = r"(?P<year>[12]\d{3})"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th)?"
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = r"([T, :]+(?P<time>\d\d?:\d\d.*))?"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}",
        rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{{4}}){_TIME}",
        # Without slashes, 1.2.10 is more often the number of a version.
        rf"(?=.*/|\d\d.\d\d.)(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d\d){_TIME}",
        rf"{_WEEKDAY}{_DAY}[-/. ]*{_MONTH}[-/., ]*(?P<year>\d\d(\d\d)?){_TIME}",
        rf"{_WEEKDAY}{_MONTH}[-/. ]+{_DAY}[-/, ]+(?P<year>\d\d(\d\d)?){_TIME}",
        rf"{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY}{_TIME})?",
        rf"{_YEAR}([-/]|[- ]?m)(?P<month>0[1-9]|1[0-2]|(?<=m)[1-9])",
        rf"(?P<month>0?[1-9]|1[0-2])[-/]{_YEAR}",
        rf"{_MONTH}[-/. ]*{_YEAR}",
        rf"{_MONTH}[-/ ](?P<year>\d\d)",
        rf"(?P<year>\d\d?)[-/ ]{_MONTH}",
        rf"{_YEAR}[-: ]?(q(?P<quarter>[1-4])|h(?P<half>[12]))",
        rf"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
        rf"{_YEAR}(?-i:w)(?P<week>\d\d?)",
        rf"{_YEAR}-?(?-i:W)(?P<iso_week>\d\d)",
    )
]
UNREAD = re.compile(r"(\d{4}[-/]\d|\d\d?-\d\d?-\d\d|\d\d?[-. ]*[^\W\d]{3,9}[-., ]*[12]\d{3})( \d\d?:\d\d.*)?")
"""Text that may be a date, a code or a semester: 2020-1, 1-5-20, or a day of a month in another language."""
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(:\d\d([.,]\d+)?)?) ?(?P<noon>[AP]M)? ?(Z|UTC|GMT)?(?P<offset>[-+][\d:]+)?",
    re.IGNORECASE,
)

Parts = dict[str, str]


def parts_of(cell: str) -> Parts | None:
    """The year, month and so on of a cell that has the shape of a date. They need not make a real date."""
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(cell):
            return {name: text for name, text in match.groupdict().items() if text}
    return None


def _day(parts: Parts, day_first: bool) -> datetime:
    year = int(parts["year"])
    if len(parts["year"]) <= 2:
        year += 1900 if year >= 69 else 2000
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        return datetime(year, second, first) if day_first else datetime(year, first, second)
    if "week" in parts:  # Stata counts weeks from the first of January
        return datetime(year, 1, 1) + timedelta(weeks=int(parts["week"]) - 1)
    if "iso_week" in parts:
        return datetime.fromisocalendar(year, int(parts["iso_week"]), 1)
    if "month" not in parts:
        return datetime(year, 3 * int(parts["quarter"]) - 2 if "quarter" in parts else 6 * int(parts["half"]) - 5, 1)
    month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
    return datetime(year, month, int(parts.get("day", 1)))


def _in_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())


def moment_of(parts: Parts, day_first: bool) -> datetime | None:
    """The first moment that the parts name, in UTC if they have an offset. It is None if there is no such moment."""
    try:
        day = _day(parts, day_first)
        if "time" not in parts:
            return day
        if not (clock := _CLOCK.fullmatch(parts["time"])):
            return None
        hour = int(clock["hour"])
        if clock["noon"]:
            hour = hour % 12 + (12 if clock["noon"].upper() == "PM" else 0)
        return _in_utc(datetime.fromisoformat(f"{day.date()}T{hour:02}{clock['rest']}{clock['offset'] or ''}"))
    except (ValueError, OverflowError):
        return None


def by_pattern(cell: str, pattern: str) -> datetime | None:
    """The moment that a cell names in the user's `strptime` pattern, or None if it does not fit."""
    try:
        moment = datetime.strptime(cell, pattern)
    except ValueError:
        return None
    # A pattern such as %Y%m also reads many whole numbers that are not dates.
    return None if cell.isdigit() and moment.strftime(pattern) != cell else _in_utc(moment)
