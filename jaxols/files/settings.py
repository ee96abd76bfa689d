"""What a user can say about files that the files do not settle themselves."""

import re
import shlex
from dataclasses import dataclass

from jaxols.messages import printable, quoted

DATE_ORDERS = ("day-first", "month-first")
NO_DATES = "text"
ALIGNED = "spaces"  # the separator that stands for any run of spaces and tabs


def option(name: str, value: object) -> str:
    """How to set an option, for a message that may be read in a shell or in Python."""
    flag = "--" + name.replace("_", "-")
    if value is not True:
        flag += " " + shlex.quote(printable(value))
    return f"{flag} (in Python, Files(..., {name}={value!r}))"


@dataclass(frozen=True)
class Settings:
    """The keywords of `Files`, checked."""

    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    skip: int | None = None
    missing: tuple[str, ...] = ()
    section: int | None = None
    sheet: str | None = None
    no_header: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {quoted(self.decimal)}")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise ValueError(f"thousands must be '.', ',', a space or \"'\", not {quoted(self.thousands)}")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands cannot both be {quoted(self.decimal)}")
        if self.date_format not in (None, NO_DATES, *DATE_ORDERS) and not self.date_pattern:
            raise ValueError(
                "date_format must be 'day-first', 'month-first', 'text' or a pattern such as '%Y%m', "
                f"not {quoted(self.date_format)}"
            )
        if self.separator is not None and not re.fullmatch(rf'{ALIGNED}|[^"\r\n]', self.separator):
            raise ValueError(f"separator must be one character, 'tab' or 'spaces', not {quoted(self.separator)}")
        if self.skip is not None and (not isinstance(self.skip, int) or self.skip < 0):
            raise ValueError(f"skip must be a number of lines, 0 or more, not {quoted(self.skip)}")
        if self.section is not None and (not isinstance(self.section, int) or self.section < 1):
            raise ValueError(f"section must be the number of a table, 1 or more, not {quoted(self.section)}")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"encoding must be a name such as 'cp1252' or 'utf-16', not {quoted(self.encoding)}"
            ) from None

    @property
    def decimal_mark(self) -> str | None:
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    @property
    def date_pattern(self) -> str | None:
        return self.date_format if "%" in str(self.date_format) else None
