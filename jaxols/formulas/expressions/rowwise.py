"""Operators and functions whose value in a row depends on that row alone.

Missing values flow as in R: what is computed from one is missing, unless the function is about missing values.
Booleans count as 0 and 1, dates as days, and integers stay exact for as long as 64 bits hold them.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.series import Operand, decoded, filled, floats, kind_of, masked, missing
from jaxols.layouts.integers import LARGE

Binary = Callable[[Any, Any], Any]


def _with_dates_read(*values: Operand) -> list[Operand]:
    """Decoded operands. Beside dates, a text such as "2020-01-01" is a date, and a date is in their time zone."""
    found = list(map(decoded, values))
    dates = next((value for value in found if isinstance(value, pd.Series) and kind_of(value) == "M"), None)
    if dates is None:
        return found

    def read(value: Operand) -> Operand:
        value = pd.Timestamp(value) if isinstance(value, str) else value
        return value.tz_localize(dates.dt.tz) if isinstance(value, pd.Timestamp) and value.tz is None else value

    return list(map(read, found))


def _bounds(value: Operand) -> tuple[int, int]:
    values = filled(value)
    return int(values.min(initial=0)), int(values.max(initial=0))


def _integer_arithmetic(operation: Binary, a: Operand, b: Operand) -> pd.Series | None:
    """The exact result, or None if it is not whole or may not fit."""
    absent = missing(a) | missing(b)
    if operation in (operator.floordiv, operator.mod):
        left, right = (filled(value) * 1 if isinstance(value, pd.Series) else int(value) for value in (a, b))
        if np.result_type(left, right).kind not in "iu" or max(map(abs, (*_bounds(a), *_bounds(b)))) >= 2**64:
            return None
        return masked(operation(left, right), absent | (right == 0))
    if operation is operator.truediv or (operation is operator.pow and not (isinstance(b, int) and 0 <= b < 64)):
        return None
    right_bounds = _bounds(b) if isinstance(b, pd.Series) else (int(b),)
    left_bounds = _bounds(a) if isinstance(a, pd.Series) else (int(a),)
    if not all(abs(operation(*corner)) < 2**63 for corner in itertools.product(left_bounds, right_bounds)):
        return None
    return masked(operation(*(filled(value).astype(np.int64, copy=False) for value in (a, b))), absent)


def _whole_if_large(value: Operand) -> Operand:
    """A constant such as 1.7e18 is meant as the integer."""
    return int(value) if isinstance(value, float) and LARGE < abs(value) < 2**63 and value.is_integer() else value


def _period_arithmetic(operation: Binary, a: Operand, b: Operand) -> pd.Series | None:
    """As in pandas, periods step by whole numbers, and their difference is a count. None for anything else."""
    if operation is operator.sub and series.is_period(a) and series.is_period(b):
        ordinals = [value.array.asi8 if isinstance(value, pd.Series) else value.ordinal for value in (a, b)]
        if len({(value.array if isinstance(value, pd.Series) else value).freqstr for value in (a, b)}) > 1:
            raise TypeError("it subtracts periods of different lengths")
        return masked(ordinals[0] - ordinals[1], missing(a) | missing(b))
    if operation not in (operator.add, operator.sub) or {kind_of(a), kind_of(b)} != {"M", "i"}:
        return None
    periods, steps = (a, b) if series.is_period(a) else (b, a)
    index = next(value.index for value in (a, b) if isinstance(value, pd.Series))
    return operation(pd.Series(periods, index), filled(steps)[()]).mask(missing(a) | missing(b))


def arithmetic(operation: Binary, a: Operand, b: Operand) -> pd.Series:
    if (series.is_period(a) or series.is_period(b)) and (counted := _period_arithmetic(operation, a, b)) is not None:
        return counted
    a, b = map(_whole_if_large, _with_dates_read(a, b))
    kinds = {kind_of(a), kind_of(b)}
    if kinds <= {"m", "M"} or (kinds == {"O"} and operation is operator.add):
        return operation(a, b)
    if operation is operator.pow and kind_of(b) == "b":
        raise TypeError("^ and ** raise to a power; for exclusive or, write a != b")
    if kinds <= {"i", "b"} and (exact := _integer_arithmetic(operation, a, b)) is not None:
        return exact
    return pd.Series(operation(floats(a), floats(b)), copy=False)


def negative(value: Operand) -> pd.Series:
    return -value if kind_of(value) == "m" else arithmetic(operator.sub, 0, value)


def _compares_by_code(operation: Binary, value: Operand, label: Operand) -> bool:
    """Whether text need not be spelt out: it is compared with one label, for equality or in its categories' order."""
    if not (series.is_categorical(value) and isinstance(label, str)):
        return False
    is_text = kind_of(value.cat.categories.to_series()) == "O"
    return is_text and (operation in (operator.eq, operator.ne) or value.cat.ordered)


def compare(operation: Binary, a: Operand, b: Operand) -> pd.Series:
    """Missing where either side is, or is infinite as log(0) is, unless it is compared with infinity."""
    if any(isinstance(value, float) and np.isnan(value) for value in (a, b)):
        raise TypeError("nothing equals a missing value; write x.isna()")
    for categorical, label in ((a, b), (b, a)):
        if _compares_by_code(operation, categorical, label):
            return masked(operation(a, b).to_numpy(), missing(categorical))
    a, b = _with_dates_read(a, b)
    kinds = {kind_of(a), kind_of(b)}
    absent = missing(a) | missing(b)
    if kinds in ({"m"}, {"M"}, {"O"}):
        return masked(operation(a, b).to_numpy(bool), absent)
    if "O" in kinds:
        raise TypeError("it compares text with a number")
    if "M" in kinds and any(not isinstance(value, pd.Series) and kind_of(value) in "if" for value in (a, b)):
        raise TypeError("it compares a date with a number; write date >= '1970-01-01', or date.dt.year >= 1970")
    if kinds <= {"i", "b"}:
        return masked(operation(filled(a), filled(b)), absent)
    left, right = floats(a), floats(b)
    if not any(side.ndim == 0 and np.isinf(side) for side in (left, right)):
        absent = absent | np.isinf(left) | np.isinf(right)
    return masked(operation(left, right), absent)


def between(value: Operand, left: Operand, right: Operand) -> pd.Series:
    return logical(operator.and_, compare(operator.ge, value, left), compare(operator.le, value, right))


def truth(value: Operand) -> Operand:
    """As booleans: a number is true unless it is 0."""
    if kind_of(value) == "b":
        return value
    if not isinstance(value, pd.Series):
        raise TypeError(f"{value!r} is not a condition; & and | join conditions, as in (x > 0) & (z < 1)")
    return compare(operator.ne, value, 0)


def logical(operation: Binary, a: Operand, b: Operand) -> pd.Series:
    """In three values: false and missing is false, and true or missing is true."""
    return operation(truth(a), truth(b))


def logical_not(value: Operand) -> pd.Series:
    return ~truth(value)


def apply_ufunc(function: np.ufunc, *values: Operand) -> pd.Series:
    numbers = list(map(floats, values))
    result = function(*numbers)
    if result.dtype.kind == "f":
        return pd.Series(result, copy=False)
    is_about_missing = function in (np.isnan, np.isinf, np.isfinite)
    return masked(result, None if is_about_missing else np.isnan(sum(numbers)))


def is_missing(value: Operand) -> pd.Series:
    return value.isna()


def is_present(value: Operand) -> pd.Series:
    return value.notna()


def where(condition: Operand, yes: Operand, no: Operand) -> pd.Series:
    """Missing where the condition is. The branch that is not taken does not matter."""
    index = next(value.index for value in (condition, yes, no) if isinstance(value, pd.Series))
    condition = pd.Series(truth(condition), index)
    branches = _with_dates_read(yes, no)
    kinds = {kind_of(value) for value in branches if isinstance(value, pd.Series) or not pd.isna(value)}
    if "O" in kinds:
        yes, no = (pd.Series(value, index, object) for value in branches)
    elif kinds in ({"m"}, {"M"}) and isinstance(branches[0], pd.Series | pd.Timestamp | pd.Timedelta):
        yes = pd.Series(branches[0], index)
        no = branches[1]
    elif kinds in ({"b"}, {"i"}, {"i", "b"}) and all(_bounds(v)[1] < 2**63 for v in branches if kind_of(v) == "i"):
        yes, no = (pd.Series(value, index).astype("boolean" if kinds == {"b"} else "Int64") for value in branches)
    else:
        yes, no = (pd.Series(floats(value), index, copy=False) for value in branches)
    chosen = yes.where(filled(condition), no)
    return chosen.mask(missing(condition)) if condition.hasnans else chosen


def keep_where(value: Operand, cond: Operand, other: Operand = np.nan) -> pd.Series:
    return where(cond, value, other)


def mask_where(value: Operand, cond: Operand, other: Operand = np.nan) -> pd.Series:
    return where(cond, other, value)


def fill_missing(values: Operand, value: Operand) -> pd.Series:
    return where(values.isna(), value, values)


def nan_to_num(x: Operand, *, nan: Operand = 0.0, posinf: Operand = np.inf, neginf: Operand = -np.inf) -> pd.Series:
    """As NumPy's, but infinities stay, and so leave their rows out, unless they are given a value."""
    found = floats(x)
    cases = [np.isnan(found), found == np.inf, found == -np.inf]
    return pd.Series(np.select(cases, [floats(nan), floats(posinf), floats(neginf)], found), copy=False)


def extreme(function: np.ufunc, a: Operand, b: Operand) -> pd.Series:
    """`np.maximum` or `np.minimum`, which keep integers and dates as they are."""
    a, b = _with_dates_read(a, b)
    if {kind_of(a), kind_of(b)} in ({"i"}, {"i", "b"}, {"m"}, {"M"}):
        return where(compare(operator.ge if function is np.maximum else operator.le, a, b), a, b)
    return apply_ufunc(function, a, b)


def clip(value: Operand, lower: Operand = np.nan, upper: Operand = np.nan) -> pd.Series:
    for function, bound in ((np.maximum, lower), (np.minimum, upper)):
        if isinstance(bound, pd.Series) or not pd.isna(bound):
            value = extreme(function, value, bound)
    return value


def absolute(value: Operand) -> pd.Series:
    return value.abs() if kind_of(value) in "im" else apply_ufunc(np.abs, value)


def sign(value: Operand) -> pd.Series:
    return np.sign(value) if kind_of(value) == "i" else apply_ufunc(np.sign, value)


def rounded(value: Operand, decimals: int = 0) -> pd.Series:
    return (value if kind_of(value) == "i" else pd.Series(floats(value), copy=False)).round(decimals)


def exp10(value: Any) -> Any:
    return np.power(10.0, value)


def identity(value: Any) -> Any:
    return value


def as_type(value: pd.Series, dtype: Any) -> pd.Series:
    wanted = pd.api.types.pandas_dtype(dtype)
    if isinstance(wanted, pd.CategoricalDtype):
        return value.astype(wanted)
    value = decoded(value)
    if wanted.kind in "OUS":
        return on_present(operator.methodcaller("astype", str), value)
    if kind_of(value) == "O" or wanted.kind in "mM":
        return on_present(operator.methodcaller("astype", wanted), value)
    if wanted.kind == "b":
        return truth(value)
    if wanted.kind == "f":
        return pd.Series(floats(value), copy=False)
    if kind_of(value) in "mM":
        raise TypeError(
            "as an integer, a date counts ticks of its own resolution. It counts in days as it is, so leave out the "
            "conversion; for seconds, multiply it by 86400"
        )
    if kind_of(value) in "ib":
        return masked(filled(value) * 1, missing(value))
    whole = np.trunc(floats(value))
    absent = ~(np.abs(whole) < 2.0**63)
    return masked(np.where(absent, 0, whole).astype(np.int64), absent)


def on_present(function: Callable[[pd.Series], Any], value: pd.Series) -> pd.Series:
    """One of pandas' own row-wise functions, which is kept from making anything of a missing value."""
    present = np.flatnonzero(~missing(value))
    if len(present) == len(value):
        return series.from_result(function(series.plain(value)), len(value))
    return series.placed(on_present(function, series.take(value, present)), present, len(value))


def on_all(function: Callable[[pd.Series], Any], value: pd.Series) -> pd.Series:
    """One of pandas' own row-wise functions that may give a missing value a meaning, as `replace` can."""
    return series.from_result(function(series.plain(value)), len(value))


def is_in(value: pd.Series, values: Any) -> pd.Series:
    """As in R and pandas, a missing value is in no list but one that has it."""
    listed = [_with_dates_read(value[:0], series.scalar(item))[1] for item in values]
    return series.plain(value).isin(listed)


def accessed(accessor: str, name: str, call: tuple[tuple[Any, ...], dict[str, Any]] | None, value: pd.Series) -> Any:
    """A property of `value.dt` or `value.str`, or one of its methods with the arguments of a `call`."""
    found = getattr(getattr(value, accessor), name)
    return found if call is None else found(*call[0], **call[1])
