"""Arithmetic on single entries of small matrices, recorded as a graph. Constants fold, and nothing is held twice."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from jax.extend.core import Primitive

from jaxols.runtime.context import Array

_FOLDABLE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")
    },
    **{"div": operator.truediv, "and": operator.and_, "or": operator.or_, "not": operator.invert},
    **{"max": np.maximum, "min": np.minimum, "sqrt": np.sqrt, "square": np.square, "is_finite": np.isfinite},
    **{"convert_element_type": lambda x: x, "stop_gradient": lambda x: x},
}
ELEMENTWISE = {*_FOLDABLE, "select_n", "integer_pow", "rsqrt", "reduce_precision"}
_NEUTRAL = {"add": 0, "mul": 1, "or": False, "and": True}
_ABSORBING = {"mul": 0, "or": True, "and": False}


@dataclass(eq=False, slots=True)
class Node:
    """A value that is computed from `operands`, or else is `stored` as a line of an array."""

    per_fit: bool  # or one scalar for all fits
    stored: tuple[Array, int] | None = None
    compute: Callable[..., Array] | None = None
    operands: tuple["Entry", ...] = ()


Entry: TypeAlias = Any
"""A Node, or a NumPy scalar for a constant."""


def is_constant(entry: Entry) -> bool:
    return isinstance(entry, np.generic)


def _folded(name: str, parameters: dict[str, Any], dtype: np.dtype, entries: tuple[Entry, ...]) -> Entry | None:
    if name == "select_n":
        which, no, yes = entries
        if is_constant(which):
            return yes if which else no
        return no if no is yes or (is_constant(no) and is_constant(yes) and no == yes) else None
    if all(map(is_constant, entries)):
        with np.errstate(all="ignore"):
            if name in _FOLDABLE:
                return dtype.type(_FOLDABLE[name](*entries))
            if name == "integer_pow":
                return dtype.type(entries[0] ** parameters["y"])
    for entry, other in zip(entries, entries[::-1], strict=True):
        if is_constant(entry) and name in _NEUTRAL and entry in (_NEUTRAL[name], _ABSORBING.get(name)):
            return other if entry == _NEUTRAL[name] else entry
    if name in ("sub", "div") and is_constant(entries[1]) and entries[1] == (name == "div"):
        return entries[0]
    return None


class Graph:
    def __init__(self) -> None:
        self._known: dict[tuple[Hashable, ...], Node] = {}

    def apply(self, primitive: Primitive, parameters: dict[str, Any], dtype: np.dtype, *entries: Entry) -> Entry:
        if (folded := _folded(primitive.name, parameters, dtype, entries)) is not None:
            return folded
        key = primitive, *parameters.values(), *((e.dtype, e.tobytes()) if is_constant(e) else e for e in entries)
        if key not in self._known:
            per_fit = any(not is_constant(entry) and entry.per_fit for entry in entries)
            self._known[key] = Node(per_fit, None, lambda *values: primitive.bind(*values, **parameters), entries)
        return self._known[key]
