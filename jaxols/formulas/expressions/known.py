"""The functions and methods whose reach is known, each with the builder of its node.

A builder gives None for a call that it does not understand, which is then opaque code.
"""

import builtins
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas import adapter, hints
from jaxols.formulas.expressions import learning, rowwise
from jaxols.formulas.expressions.groups import OfGroup
from jaxols.formulas.expressions.nodes import Call, Constant, Node, RowWise, operand
from jaxols.formulas.expressions.opaque import Opaque
from jaxols.formulas.expressions.sequences import Running, Shift, Step
from jaxols.formulas.reach import Reach
from jaxols.messages import printable, quoted

Builder = Callable[[Call], Node | None]


def _accepts(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def row_wise(function: Callable[..., Any], call: Call) -> Node | None:
    """For a function whose arguments may all vary from row to row."""
    if not _accepts(function, *call.arguments, **call.keywords):
        return None
    inputs = tuple(map(operand, [*call.arguments, *call.keywords.values()]))
    return RowWise(call.text, function, tuple(call.keywords), inputs=inputs)


def _with_constants(
    function: Callable[..., Any], constants: tuple[Any, ...], keywords: dict[str, Any], value: Any
) -> Any:
    return function(value, *constants, **keywords)


def _row_wise_in_first(function: Callable[..., Any], call: Call) -> Node | None:
    """For a function whose other arguments are constants."""
    constants = call.constants()
    if constants is None or not _accepts(function, None, *constants[0], **constants[1]):
        return None
    return RowWise(call.text, partial(_with_constants, function, *constants), inputs=(operand(call.arguments[0]),))


def _lookup(method: str, call: Call) -> Node | None:
    """`map` and `replace`, by a table. With a function, they are opaque."""
    constants = call.constants()
    if constants is None or any(map(callable, constants[0])) or "method" in constants[1] or not any(constants):
        return None
    function = partial(rowwise.on_all, operator.methodcaller(method, *constants[0], **constants[1]))
    return RowWise(call.text, function, inputs=(call.arguments[0],))


def _cut(call: Call) -> Node | None:
    """With given edges. A number of bins depends on the other rows."""
    constants = call.constants()
    if constants is None or not np.ndim(constants[0][0] if constants[0] else constants[1].get("bins")):
        return None
    function = partial(rowwise.on_all, partial(_with_constants, pd.cut, *constants))
    return RowWise(call.text, function, inputs=(operand(call.arguments[0]),))


def accessor(name: str, member: str, call: Call, is_called: bool) -> Node | None:
    """A member of `x.dt` or `x.str`."""
    constants = call.constants()
    is_known = member in TEXT_METHODS if name == "str" else member not in ("isocalendar", "components", "tz", "freq")
    if constants is None or not is_known:
        return None
    function = partial(rowwise.accessed, name, member, constants if is_called else None)
    return RowWise(call.text, partial(rowwise.on_present, function), inputs=(call.arguments[0],))


def _of_group(method: str, call: Call, scale: float = 1, **defaults: Any) -> Node | None:
    """`scale` turns a percentile into a quantile."""
    constants = call.constants()
    if constants is None or isinstance(call.arguments[0], Opaque):
        return None
    arguments, keywords = constants
    if method == "quantile" and len(arguments) + len(keywords) == 1:
        arguments = arguments or (keywords.get("q"),)
        keywords = {}
        if not isinstance(arguments[0], int | float):
            return None
        arguments = (arguments[0] / scale,)
    elif arguments or not set(keywords) <= {"ddof", "pct", "ascending", "method"} or keywords.get("method") == "first":
        return None
    return OfGroup(call.text, method, arguments, defaults | keywords, inputs=(call.arguments[0],), reach=Reach.GROUP)


def _builtin_extreme(name: str, call: Call) -> Node | None:
    if len(call.arguments) > 1:
        raise hints.unknown_function(name, [node.text for node in call.arguments], ())
    return _of_group(name, call)


def _relative_change(present: pd.Series, earlier: pd.Series) -> pd.Series:
    return rowwise.arithmetic(operator.sub, rowwise.arithmetic(operator.truediv, present, earlier), 1)


_SHIFTS = {
    "lag": (1, None),
    "lead": (-1, None),
    "diff": (1, partial(rowwise.arithmetic, operator.sub)),
    "shift": (1, None),
    "pct_change": (1, _relative_change),
}


def _shift_node(name: str, call: Call, count: int, by_period: bool) -> Node:
    direction, combine = _SHIFTS[name]
    data = operand(call.arguments[0])
    steps = direction * int(count)
    reach = Reach.LATER if steps < 0 else Reach.EARLIER
    return Shift(
        call.text, steps, by_period, combine, f"{name}({data.text}, rows={count})", inputs=(data,), reach=reach
    )


def _one_count(call: Call, keywords: tuple[str, ...]) -> int | None:
    """The one whole number after the first argument, by position or by one of the `keywords`. By default it is 1."""
    constants = call.constants()
    if constants is None or not set(constants[1]) <= set(keywords):
        return None
    counts = [*constants[0], *constants[1].values()] or [1]
    is_whole = len(counts) == 1 and isinstance(counts[0], Integral) and not isinstance(counts[0], bool)
    return counts[0] if is_whole else None


def _shift_function(name: str, call: Call) -> Node:
    if (count := _one_count(call, ("n", "rows"))) is None:
        column = call.arguments[0].text if call.arguments else "x"
        raise ValueError(
            printable(
                f"{quoted(call.text)} takes one whole number: {name}({column}, 2) for two periods, or "
                f"{name}({column}, rows=2) for two of the unit's rows"
            )
        )
    return _shift_node(name, call, count, "rows" not in call.keywords)


def _shift_method(name: str, call: Call) -> Node | None:
    count = _one_count(call, ("periods",))
    return None if count is None else _shift_node(name, call, count, False)


def running(call: Call, *chain: Step) -> Node:
    name, _, keywords = chain[0]
    reach = Reach.LATER if name == "bfill" or keywords.get("center") else Reach.EARLIER
    return Running(call.text, chain, inputs=(operand(call.arguments[0]),), reach=reach | Reach.RUNNING)


def _running_method(name: str, call: Call) -> Node | None:
    constants = call.constants()
    is_plain = constants is not None and not constants[0] and set(constants[1]) <= {"limit"}
    return running(call, (name, *constants)) if constants is not None and is_plain else None


def _settings(call: Call) -> dict[str, Any]:
    """The fields of a `learning.WithSettings`."""
    if not call.arguments:
        raise ValueError(f"{quoted(call.text)} in the formula needs a column as its first argument")
    settings = [*call.arguments[1:], *call.keywords.values()]
    return {"keywords": tuple(call.keywords), "inputs": (operand(call.arguments[0]), *settings)}


def _learning_reach(call: Call, is_given: bool) -> Reach:
    """A transform of another's output can be learnt only once that one is."""
    if is_given:
        return Reach.OWN_ROW
    return Reach.LEARNT | Reach.TABLE if Reach.LEARNT in call.arguments[0].whole_reach else Reach.LEARNT


def _standardised(read_settings: Callable[..., Any], call: Call) -> Node:
    fields = _settings(call)
    if not _accepts(read_settings, *call.arguments[1:], **call.keywords):
        raise ValueError(f"{quoted(call.text)} has a wrong argument; write center(x), or scale(x, center=5, scale=2)")
    constants = call.constants()
    is_given = constants is not None and not any(s is True for s in read_settings(*constants[0], **constants[1])[:2])
    return learning.Standardised(
        call.text, read_settings=read_settings, reach=_learning_reach(call, is_given), **fields
    )


def basis(function: str | Callable[..., Any], call: Call) -> Node:
    fields = _settings(call)
    arguments, keywords = call.constants() or ((), {})
    if function == "poly":
        is_given = bool(keywords.get("raw") or arguments[1:] == (True,))
    else:
        learnt = arguments or keywords.get("df") or isinstance(keywords.get("constraints"), str)
        is_bounded = all(keywords.get(name) is not None for name in ("lower_bound", "upper_bound"))
        is_given = isinstance(function, str) and is_bounded and not learnt
    return learning.Basis(call.text, function=function, reach=_learning_reach(call, is_given), **fields)


def _categorised(call: Call) -> Node:
    if call.arguments and isinstance(inner := call.arguments[0], learning.Categorised) and len(inner.inputs) == 1:
        call = call._replace(arguments=[inner.inputs[0], *call.arguments[1:]])
    return learning.Categorised(call.text, **_settings(call))


def _itself(call: Call) -> Node | None:
    return call.arguments[0] if len(call.arguments) == 1 and not call.keywords else None


def _converted(dtype: type, call: Call) -> Node | None:
    return _row_wise_in_first(rowwise.as_type, call._replace(arguments=[*call.arguments, Constant("", dtype)]))


@dataclass(frozen=True)
class Special:
    """A function that exists only in formulas. If it `has_settings`, they are its arguments after the first."""

    build: Builder
    has_settings: bool = False


def _operator(kind: Callable[..., Any], operation: Callable[..., Any]) -> Builder:
    return partial(row_wise, partial(kind, operation))


_ARITHMETIC = {
    "add": (operator.add, np.add),
    "sub": (operator.sub, np.subtract),
    "mul": (operator.mul, np.multiply),
    "div": (operator.truediv, np.divide),
    "floordiv": (operator.floordiv, np.floor_divide),
    "mod": (operator.mod, np.mod),
    "pow": (operator.pow, np.power),
}
_COMPARISONS = {
    "eq": (operator.eq, np.equal),
    "ne": (operator.ne, np.not_equal),
    "lt": (operator.lt, np.less),
    "le": (operator.le, np.less_equal),
    "gt": (operator.gt, np.greater),
    "ge": (operator.ge, np.greater_equal),
}
TEXT_METHODS = ("startswith", "endswith", "contains", "match", "lower", "upper", "strip", "len", "slice", "replace")
_SUMMARIES = ("mean", "median", "sum", "prod", "min", "max", "std", "var", "quantile")

METHODS: dict[str, Builder] = {
    **{name: _operator(rowwise.arithmetic, operation) for name, (operation, _) in _ARITHMETIC.items()},
    **{name: _operator(rowwise.compare, operation) for name, (operation, _) in _COMPARISONS.items()},
    **dict.fromkeys(("isna", "isnull"), partial(row_wise, rowwise.is_missing)),
    **dict.fromkeys(("notna", "notnull"), partial(row_wise, rowwise.is_present)),
    "abs": partial(row_wise, rowwise.absolute),
    "between": partial(row_wise, rowwise.between),
    "clip": partial(row_wise, rowwise.clip),
    "fillna": partial(row_wise, rowwise.fill_missing),
    "where": partial(row_wise, rowwise.keep_where),
    "mask": partial(row_wise, rowwise.mask_where),
    "astype": partial(_row_wise_in_first, rowwise.as_type),
    "isin": partial(_row_wise_in_first, rowwise.is_in),
    "round": partial(_row_wise_in_first, rowwise.rounded),
    **{name: partial(_lookup, name) for name in ("map", "replace")},
    "to_numpy": _itself,
    **{name: partial(_of_group, name) for name in (*_SUMMARIES, "count", "nunique", "rank")},
    **{name: partial(_shift_method, name) for name in ("shift", "diff", "pct_change")},
    **{name: partial(_running_method, name) for name in ("cumsum", "cumprod", "cummax", "cummin", "ffill", "bfill")},
}

WINDOWS = ("rolling", "expanding", "ewm")
WINDOW_METHODS = ("mean", "median", "sum", "min", "max", "std", "var", "quantile", "count", "skew", "kurt")

_FUNCTIONS: dict[Any, Builder] = {
    **{function: METHODS[name] for name, (_, function) in (_ARITHMETIC | _COMPARISONS).items()},
    **dict.fromkeys((np.logical_and, np.bitwise_and), _operator(rowwise.logical, operator.and_)),
    **dict.fromkeys((np.logical_or, np.bitwise_or), _operator(rowwise.logical, operator.or_)),
    **dict.fromkeys((np.logical_not, np.invert), partial(row_wise, rowwise.logical_not)),
    **{function: _operator(rowwise.extreme, function) for function in (np.maximum, np.minimum)},
    **dict.fromkeys((abs, np.abs), METHODS["abs"]),
    **dict.fromkeys((round, np.round, np.around), METHODS["round"]),
    **dict.fromkeys((rowwise.identity, np.asarray, np.array), _itself),
    **{dtype: partial(_converted, dtype) for dtype in (int, float, str, bool)},
    pow: METHODS["pow"],
    np.negative: partial(row_wise, rowwise.negative),
    np.sign: partial(row_wise, rowwise.sign),
    np.where: partial(row_wise, rowwise.where),
    np.nan_to_num: partial(row_wise, rowwise.nan_to_num),
    np.clip: METHODS["clip"],
    np.isin: METHODS["isin"],
    pd.isna: METHODS["isna"],
    pd.notna: METHODS["notna"],
    pd.cut: _cut,
    pd.to_numeric: partial(_converted, float),  # pandas would give a date's ticks
    rowwise.exp10: _operator(rowwise.apply_ufunc, rowwise.exp10),
    **{getattr(np, prefix + name): METHODS[name] for name in _SUMMARIES for prefix in ("", "nan")},
    **{getattr(np, p + name): partial(_of_group, name, ddof=0) for name in ("std", "var") for p in ("", "nan")},
    **dict.fromkeys((np.percentile, np.nanpercentile), partial(_of_group, "quantile", scale=100)),
    **{function: partial(_builtin_extreme, function.__name__) for function in (min, max)},
    sum: METHODS["sum"],
    len: partial(_of_group, "size"),
    np.cumsum: METHODS["cumsum"],
    np.cumprod: METHODS["cumprod"],
}

_RESERVED: dict[str, Any] = {
    "np": np,
    "I": rowwise.identity,
    "C": Special(_categorised, True),
    "lag": Special(partial(_shift_function, "lag")),
    "center": Special(partial(_standardised, learning.centre_settings), True),
    "scale": Special(partial(_standardised, learning.scale_settings), True),
    "standardize": Special(partial(_standardised, learning.standardize_settings), True),
    **{name: Special(partial(basis, name), True) for name in adapter.BASES},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "exp2", "sqrt", "abs")},
    "exp10": rowwise.exp10,
}


def _combine(*items: Any) -> list[Any]:
    """R's c(...)."""
    return list(items)


_YIELDING: dict[str, Any] = {
    "lead": Special(partial(_shift_function, "lead")),
    "diff": Special(partial(_shift_function, "diff")),
    "factor": _RESERVED["C"],
    "ln": np.log,
    "ifelse": np.where,
    "c": _combine,
}
_CONSTANTS = {"TRUE": True, "FALSE": False, "NA": np.nan}
OWN_NAMES = (*_RESERVED, *_YIELDING)
NAMES = (*OWN_NAMES, *adapter.CONTRASTS)

UNDEFINED = object()


def look_up(name: str, context: Any, is_called: bool) -> Any:
    """What a name that is not a column stands for, or `UNDEFINED`.

    The caller's own value comes before the formula's function of the same name. So does the caller's function, unless
    the name is reserved, as `log` and `scale` are.
    """
    own = context.get(name, UNDEFINED)
    if own is not UNDEFINED and not is_called and name not in ("np", "contr"):
        return own
    if name in adapter.CONTRASTS:
        return adapter.builtin(name)
    if name in _RESERVED:
        return _RESERVED[name]
    if callable(own) and own is not np.diff:  # that one shortens its column
        return own
    if name == "pd":
        return pd
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name in _YIELDING and (is_called or name != "c"):
        return _YIELDING[name]
    return getattr(builtins, name, UNDEFINED) if is_called or name in ("int", "float", "str", "bool") else UNDEFINED


def builder_of(function: Any) -> Builder | None:
    """Functions are known by what they are, whatever the caller has named them."""
    if isinstance(function, Special):
        return function.build
    if adapter.learns(function):
        return partial(basis, function)
    found = next((builder for other, builder in _FUNCTIONS.items() if other is function), None)
    if found is None and isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None:
        return partial(_ufunc, function)
    return found


def _ufunc(function: np.ufunc, call: Call) -> Node:
    if len(call.arguments) != function.nin or call.keywords:  # NumPy would write its result over a further one
        example = "for another base, divide: I(log(x) / log(2))" if function is np.log else "leave out the others"
        raise ValueError(f"{quoted(call.text)} in the formula must have {function.nin} of its arguments; {example}")
    return RowWise(call.text, partial(rowwise.apply_ufunc, function), inputs=tuple(map(operand, call.arguments)))
