"""What to say of a name that means nothing here: most often it is R's or Stata's, or a slip of the keys."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxols.messages import printable, quoted, some

# How other tools' functions are spelt here. {0} and {1} are the call's arguments.
_SPELLINGS = {
    "mean": "{0}.mean()",
    "median": "{0}.median()",
    "sd": "{0}.std()",
    "std": "{0}.std()",
    "var": "{0}.var()",
    "quantile": "{0}.quantile({1})",
    "rank": "{0}.rank()",
    "cumsum": "{0}.cumsum()",
    "pmax": "np.maximum({0}, {1})",
    "pmin": "np.minimum({0}, {1})",
    "max": "np.maximum({0}, {1})",
    "min": "np.minimum({0}, {1})",
    "ceiling": "np.ceil({0})",
    "is.na": "{0}.isna()",
    "missing": "{0}.isna()",
    "coalesce": "{0}.fillna({1})",
    "as.factor": "C({0})",
    "i": "C({0})",
    "relevel": "C({0}, Treatment({1}))",
    "as.numeric": "{0}.astype(float)",
    "as.integer": "{0}.astype(int)",
    "ns": "cr({0}, df={1}, constraints='center')",
    "cbind": "{0} + {1}",
    "shift": "lag({0})",
    "l": "lag({0})",
    "L": "lag({0})",
    "f": "lead({0})",
    "F": "lead({0})",
    "d": "diff({0})",
    "D": "diff({0})",
    "year": "{0}.dt.year",
    "quarter": "{0}.dt.quarter",
    "month": "{0}.dt.month",
    "day": "{0}.dt.day",
}
_MEMBERS = {
    **{name: f"dt.{name}" for name in ("year", "quarter", "month", "day", "hour", "dayofweek", "weekday", "days")},
    **dict.fromkeys(("fill_null", "fill_nan"), "fillna(0)"),
    **dict.fromkeys(("is_null", "is_nan"), "isna()"),
    "is_not_null": "notna()",
    "is_in": "isin([1, 2])",
    "cum_sum": "cumsum()",
}
_TIME_SERIES_OPERATORS = {"L": "lag", "F": "lead", "S": "diff", "D": "diff"}


class MissingColumn(ValueError):
    """A name is not a column. `spellings` are what a file's header may have in another case."""

    def __init__(self, name: object, role: str = "", names: Collection[str] = (), hint: str = "") -> None:
        parts = str(name).split(".")
        self.spellings = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
        hint = hint or _nearest(str(name), list(names))
        super().__init__(f"{role} names {quoted(name)}, which is not a column of the data. {hint}")

    def __reduce__(self) -> tuple[type[ValueError], tuple[object, ...]]:
        return ValueError, self.args


def _nearest(name: str, names: Sequence[str]) -> str:
    folded = {other.strip().casefold(): other for other in names}
    close = difflib.get_close_matches(name.strip().casefold(), list(folded), 1)
    return f"Did you mean {quoted(folded[close[0]])}?" if close else f"The columns are {some(names, 12)}."


def _from_stata(name: str, names: Collection[str]) -> str | None:
    """The spelling of L2.x, D.x, i.x or c.x."""
    prefix, _, column = name.partition(".")
    if column not in names:
        return None
    if prefix in ("i", "c"):
        return f"C({column})" if prefix == "i" else column
    if baseline := re.fullmatch(r"i?b(\d+)", prefix):
        return f"C({column}, Treatment({baseline[1]}))"
    if not re.fullmatch(r"(?:[LFSD]\d?)+", prefix.upper()):
        return None
    for letter, count in reversed(re.findall(r"(\D)(\d?)", prefix.upper())):
        if letter == "D":  # D2 is a difference of differences
            column = "diff(" * int(count or 1) + column + ")" * int(count or 1)
        else:
            column = f"{_TIME_SERIES_OPERATORS[letter]}({column}{', ' + count if count else ''})"
    return column


def missing_term(name: str, names: Collection[str], context: Mapping[str, object]) -> MissingColumn:
    hint = ""
    if (spelling := _from_stata(name, names)) is not None:
        hint = f"Write {printable(spelling)}."
    elif name in ("EntityEffects", "TimeEffects"):
        hint = "Effects follow a bar: y ~ x | firm + year."
    elif hasattr(context.get(name), "shape") and name.casefold() not in map(str.casefold, names):
        hint = "It is a variable of yours: add it to the table."
    return MissingColumn(name, "the formula", names, hint)


def unknown_function(name: str, arguments: Sequence[str], known: Collection[str]) -> ValueError:
    """`arguments` are the texts of the call's, without their keywords."""
    spelling = _SPELLINGS.get(name, "")
    first = arguments[0] if arguments else "x"
    if name == "offset":
        hint = f"Subtract it from the response: y - {first if first.isidentifier() else f'({first})'} ~ ..."
    elif name == "i" and len(arguments) == 3:
        hint = f"Write C({first}, Treatment({arguments[2]})):{arguments[1]}."
    elif name in ("fe", "absorb"):
        hint = f"Effects follow a bar: y ~ x | {' + '.join(arguments)}."
    elif spelling and len(arguments) == spelling.count("{"):
        if spelling.startswith("{0}.") and not re.fullmatch(r"`[^`]+`|[\w.]+", first):
            first = f"({first})"
        hint = f"Write {spelling.format(first, *arguments[1:])}."
    elif spelling:
        hint = f"Write it like {spelling.format('x', 2)}."
    elif isinstance(getattr(np, name, None), np.ufunc) or name in ("where", "clip"):
        hint = f"Write np.{name}({', '.join(arguments)})."
    elif close := difflib.get_close_matches(name, list(known), 1, 0.7):
        hint = f"Did you mean {close[0]}?"
    else:
        hint = "A function of your own must be defined where you call jaxols, or given in context."
    return ValueError(printable(f"the formula calls {quoted(name)}, which is not defined. {hint}"))


def unknown_member(column: str, name: str) -> ValueError:
    hint = "Columns act like pandas Series."
    if name in _MEMBERS:
        hint = f"Write {column}.{_MEMBERS[name]}."
    elif name == "cat":
        hint = f"For a factor write C({column}), and for scores {column}.map({{'low': 0, 'high': 1}})."
    return ValueError(printable(f"the formula uses {column}.{name}, which it cannot have. {hint}"))
