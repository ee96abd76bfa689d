"""What the text of opaque code says about it, including that of the caller's functions which it calls."""

import dis
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_LIBRARIES = ("numpy", "pandas", "scipy")
_ABOUT_MISSING = frozenset(
    [
        "fillna",
        "isna",
        "isnull",
        "notna",
        "notnull",
        "isnan",
        "isfinite",
        "dropna",
        "ffill",
        "bfill",
        "interpolate",
        "combine_first",
        "fmax",
        "fmin",
    ]
)
_TESTING = frozenset(
    [
        "digitize",
        "searchsorted",
        "where",
        "select",
        "isin",
        "between",
        "gt",
        "ge",
        "lt",
        "le",
        "eq",
        "ne",
        "astype",
        "bool",
        "max",
        "min",
    ]
)
_SORTING = frozenset(["rank", "rankdata", "argsort"])
_RUNNING = frozenset(
    [
        "shift",
        "diff",
        "pct_change",
        "rolling",
        "expanding",
        "ewm",
        "cumsum",
        "cumprod",
        "cummax",
        "cummin",
        "ffill",
        "bfill",
    ]
)


class Mentions(NamedTuple):
    """The names and kinds of operation in some code."""

    names: frozenset[str]
    compares: bool
    uses_scipy: bool

    @property
    def handles_missing(self) -> bool:
        """Whether it names a function that is about missing values."""
        return not _ABOUT_MISSING.isdisjoint(self.names) or any(n.startswith("nan") and n != "nan" for n in self.names)

    @property
    def tests_values(self) -> bool:
        """Whether it may take a missing value for false, as NumPy takes NaN > 0."""
        return self.compares or not _TESTING.isdisjoint(self.names)

    @property
    def sorts(self) -> bool:
        """Whether it names a function that ranks rows."""
        return not _SORTING.isdisjoint(self.names)

    @property
    def runs(self) -> bool:
        """Whether it names a function that runs along rows."""
        return not _RUNNING.isdisjoint(self.names)


def _library_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return str(name).split(".")[0]


def _reached(code: types.CodeType, variables: Mapping[str, Any], seen: set[types.CodeType]) -> Iterator[Any]:
    """This code, and the functions and modules that it names, through the caller's own functions."""
    seen.add(code)
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _reached(inner, variables, seen)
    for value in (variables[name] for name in (*code.co_names, *code.co_freevars) if name in variables):
        if callable(value) or isinstance(value, types.ModuleType):
            yield value
        if (
            isinstance(value, types.FunctionType)
            and _library_of(value) not in _LIBRARIES
            and value.__code__ not in seen
        ):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            yield from _reached(value.__code__, value.__globals__ | {n: cell.cell_contents for n, cell in cells}, seen)


def mentions_of(text: str, variables: Mapping[str, Any]) -> Mentions:
    """What the code in `text` mentions, with the caller's functions among its `variables`."""
    reached = list(_reached(compile(text, "formula", "eval"), variables, set()))
    codes = [found for found in reached if isinstance(found, types.CodeType)]
    names = {name for code in codes for name in code.co_names} | {getattr(found, "__name__", "") for found in reached}
    steps = {step.opname for code in codes for step in dis.get_instructions(code)}
    compares = not steps.isdisjoint(["COMPARE_OP", "CONTAINS_OP"])
    return Mentions(frozenset(names), compares, "scipy" in map(_library_of, reached))
