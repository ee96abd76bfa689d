"""Expressions that come from a file. They may use known functions and the caller's `context`, and nothing else.

An expression is checked whole before any part of it is evaluated. It can hold only operators, literals and calls, and
each of its names and attributes must be on a list of those that compute a value and do nothing besides.
"""

import ast
import sys
import types
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeGuard

import numpy as np
import pandas as pd

from jaxols.formulas import adapter
from jaxols.formulas import reach as reaches
from jaxols.formulas.expressions import known
from jaxols.formulas.expressions.compiling import compiled
from jaxols.formulas.expressions.nodes import Node
from jaxols.formulas.expressions.reading import Expression, Module
from jaxols.formulas.factors import Factor
from jaxols.formulas.reach import Reach, Refusal
from jaxols.formulas.rows import Rows
from jaxols.formulas.scanning import scan
from jaxols.messages import printable, quoted

_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.Starred, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.operator, ast.unaryop, ast.cmpop),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict),
)
_OF_NUMPY = """
    amax amin arange around array asarray average clip column_stack cumprod cumsum datetime64 digitize e euler_gamma
    float32 float64 full_like inf int32 int64 interp isclose isin linspace logspace max mean median min nan nan_to_num
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar ones ones_like percentile pi
    polyval prod quantile round searchsorted select sinc std sum timedelta64 var where zeros zeros_like
"""
_OF_PANDAS = """
    Categorical DateOffset NA NaT Period Timedelta Timestamp cut isna isnull notna notnull qcut to_datetime to_numeric
    to_timedelta
"""
_BUILT_IN = (abs, bool, dict, float, int, len, list, max, min, pow, range, round, set, sorted, str, sum, tuple)
_CONTRASTS = ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")
_OF_TEXT = ("split", "get", "zfill", "title", "lstrip", "rstrip", "fullmatch", "isdigit")
_OF_TIMES = """
    ceil date day day_name day_of_week day_of_year dayofweek dayofyear days days_in_month daysinmonth end_time floor
    hour is_leap_year is_month_end is_month_start is_quarter_end is_quarter_start is_year_end is_year_start isocalendar
    microsecond microseconds minute month month_name nanosecond nanoseconds normalize quarter qyear second seconds
    start_time strftime time to_period to_timestamp total_seconds tz_convert tz_localize week weekday weekofyear year
"""
# Not apply, agg, transform or pipe: given a text, pandas calls the method of that name.
_ATTRIBUTES = frozenset(
    [
        *(*known.METHODS, *known.WINDOWS, *known.WINDOW_METHODS, *known.TEXT_METHODS),
        *(*_CONTRASTS, *_OF_TEXT, *_OF_TIMES.split(), "dt", "str", "values", "tolist"),
    ]
)


@cache
def _known_values() -> dict[str, object]:
    """Each module, function and constant that an expression may use, by a name that a file can hold."""
    found: dict[str, object] = {"np": np, "pd": pd}
    found |= {f"np.{name}": value for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    found |= {f"np.{name}": getattr(np, name) for name in _OF_NUMPY.split()}
    found |= {f"pd.{name}": getattr(pd, name) for name in _OF_PANDAS.split()}
    found |= {function.__name__: function for function in _BUILT_IN}  # type: ignore[attr-defined]
    return found | {name: known.look_up(name, {}, True) for name in known.OWN_NAMES}


def _imported(value: object) -> object:
    return sys.modules.get(value.name) if isinstance(value, Module) else value


def known_name(value: object) -> str | None:
    """The name by which a file refers to a known function or module, or None for any other value."""
    value = _imported(value)
    return next((name for name, other in _known_values().items() if other is value), None)


def known_value(name: str) -> object:
    """The value whose `known_name` this is."""
    value = _known_values()[name]
    return Module(value.__name__) if isinstance(value, types.ModuleType) else value


class _Restricted(Expression):
    """An expression that refuses, while its names are resolved, whatever is neither known nor the caller's."""

    def __init__(self, text: str, source: str, columns: tuple[str, ...], saved: Mapping[str, object]) -> None:
        super().__init__(scan(source), columns)
        self._local = set()  # only a lambda or a loop has names of its own, and those are refused
        self._text = text
        self._saved = saved
        self._callers: set[str] = set()  # the aliases of the caller's objects, whose public attributes may be used
        self._given: Mapping[str, object] = {}

    def restrict(self, context: Mapping[str, object]) -> None:
        """Resolve the names, or raise a `Refusal`. The values that the fit used come before those in `context`."""
        self._use_saved_parts(self.tree)
        for node in ast.walk(self.tree):
            if not isinstance(node, _SYNTAX):
                raise self._refusal("a lambda, a loop or other code of its own")
            if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                raise self._refusal(quoted(node.attr))
        self._given = {name: value for name, value in context.items() if name not in self._saved}
        self.resolve({**self._given, **self._saved})
        applications = {node.func for node in ast.walk(self.tree) if self._applies_function(node)}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Name) and node.id not in self.columns and node.id not in self.variables:
                raise self._refusal(quoted(node.id))
            if isinstance(node, ast.Attribute) and not (
                node.attr in _ATTRIBUTES or node in applications or self._is_callers(node)
            ):
                raise self._refusal(quoted(f".{node.attr}"))

    def _applies_function(self, node: ast.AST) -> TypeGuard[ast.Call]:
        """Whether it is x.apply(f) and no more, for a function f whose name has passed."""
        match node:
            case ast.Call(func=ast.Attribute(attr="apply"), args=[ast.Name(id=alias)], keywords=[]):
                return callable(self.variables.get(alias))
        return False

    def _use_saved_parts(self, parent: ast.AST) -> None:
        """Replace each part such as data.x.mean() by the value that it had in the fit, and leave the text as it is."""
        for field, children in ast.iter_fields(parent):
            for i, child in enumerate(children if isinstance(children, list) else [children]):
                if not isinstance(child, ast.AST) or isinstance(child, ast.Name):
                    continue
                if (text := self.text_of(child)) not in self._saved or not isinstance(child, ast.expr):
                    self._use_saved_parts(child)
                    continue
                whole = self.text_of(self.tree)
                alias = self._variable(self._saved[text], text)
                setattr(parent, field, alias if child is children else [*children[:i], alias, *children[i + 1 :]])
                children = getattr(parent, field)
                if self.text_of(self.tree) != whole:
                    self._spelt[alias.id] = f"({text})"

    def _refusal(self, what: str) -> Refusal:
        return Refusal(
            f"{quoted(self._text)} uses {what}, and a saved fit runs only known functions and those given as "
            "context. Put that code in a function of your own, or compute it as a column, and fit again"
        )

    def _is_callers(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self._callers

    def _name(self, node: ast.Name, whole: str, call: ast.Call | None = None) -> ast.Name:
        name = node.id
        is_column = name in self._spelt or (name in self._names and call is None)
        if not is_column and known.look_up(name, self._context, call is not None) is known.UNDEFINED:
            raise Refusal(
                f"{quoted(self._text)} uses {quoted(name)}, which is not in the saved fit. If it is yours, and "
                "you trust the file, give it as context in Python: "
                + printable(f"jaxols.load(path, context={{{name!r}: {name}}})")
            )
        return super()._name(node, whole, call)

    def _variable(self, value: object, spelt: str) -> ast.Name:
        alias = super()._variable(value, spelt)
        root, *attributes = spelt.split(".")
        given = self._given.get(root, known.UNDEFINED)
        if attributes and isinstance(given, types.ModuleType) and known_name(given) is None:
            # A module's imports are not part of what the caller offered.
            is_callers = not isinstance(value, types.ModuleType) or value.__name__.startswith(f"{given.__name__}.")
        else:
            is_callers = value is given and known_name(value) is None
        is_data = value is self._saved.get(spelt, known.UNDEFINED) or isinstance(value, bool | int | float)
        if is_callers:
            self._callers.add(alias.id)
        elif not is_data and known_name(value) is None and not _is_contrast(spelt, value):
            raise self._refusal(quoted(spelt))
        return alias


def _is_contrast(name: str, value: object) -> bool:
    return name in adapter.CONTRASTS and value is adapter.builtin(name)


@dataclass(frozen=True, eq=False)
class Saved(Node):
    """An expression from a file, which is checked and compiled only when a prediction needs it."""

    source: str
    columns: tuple[str, ...]
    variables: Mapping[str, object]  # the plain data that it used in the fit
    context: Mapping[str, object]

    @cached_property
    def _compiled(self) -> Node:
        saved = {name: _imported(value) for name, value in self.variables.items()}
        expression = _Restricted(self.text, self.source, self.columns, saved)
        expression.restrict(self.context)
        return compiled(expression)[0]

    def prepared(self, rows: Rows) -> Node:
        reaches.check(rows.use, self.text, self.reach)
        for node in self._compiled.walk():
            if node.reach & (Reach.LEARNT | Reach.TABLE) and node.text not in rows.learnt:  # it would learn anew
                raise Refusal(f"the saved fit is damaged: it lacks what {quoted(node.text)} learnt")
        return self._compiled

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}


def obstacle(factor: Factor, saved: Collection[str]) -> str | None:
    """Why a fit's factor could not be evaluated with its `saved` variables and the rest as context, or None."""
    if isinstance(factor.node, Saved):
        return None
    context = {name: _imported(value) for name, value in factor.variables.items()}
    try:
        _Restricted(factor.name, factor.source, factor.columns, {name: context[name] for name in saved}).restrict(
            context
        )
    except Refusal as refusal:
        return str(refusal)
    return None
