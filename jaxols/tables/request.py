"""What a call asks for, checked against the table's columns before any work."""

import re
import sys
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from jaxols.formulas import parsing
from jaxols.formulas.hints import MissingColumn
from jaxols.formulas.parsing import Context, Formula
from jaxols.inference import covariance
from jaxols.inference.covariance import Covariance
from jaxols.inference.errors import Errors, Needs
from jaxols.layouts.stacked import Stacking
from jaxols.messages import quoted


class Request(NamedTuple):
    formula: Formula
    by: tuple[str, ...]
    weights: str | None
    cov: Covariance
    time: str | None  # orders the rows
    unit: tuple[str, ...]  # whom lag and its kin follow
    names_unit: bool  # and does not leave it to `by`

    @property
    def errors(self) -> Errors:
        return covariance.errors_of(self.cov)

    @property
    def is_robust(self) -> bool:
        return self.errors.needs is not Needs.NOTHING

    @property
    def clusters(self) -> tuple[str, ...]:
        return covariance.labels_of(self.cov) if self.errors.needs is Needs.CLUSTERS else ()

    @property
    def stacking(self) -> Stacking:
        return Stacking(len(self.formula.responses))

    @property
    def columns(self) -> list[str]:
        single = filter(None, [self.weights, self.time])
        return list(dict.fromkeys([*self.by, *self.formula.columns, *single, *self.clusters, *self.unit]))


class Call(NamedTuple):
    """The arguments as the caller gave them."""

    formula: str
    context: Context
    by: Any = None
    weights: Any = None
    cov: Covariance = "classical"
    time: Any = None
    unit: Any = None
    responses: Any = None

    def named_columns(self) -> list[tuple[str, Any]]:
        """The role and name of each column that is named outside the formula."""
        roles = [("by", key) for key in _several(self.by)] + [("unit", key) for key in _several(self.unit)]
        roles += [(type(self.cov).__name__, name) for name in covariance.labels_of(self.cov)]
        roles += [(role, name) for role, name in (("weights", self.weights), ("time", self.time)) if name is not None]
        return [(role, _label(name)) for role, name in roles]


def context_or_callers(context: Context | None) -> Context:
    """By default, a formula can use the variables of whoever called the public function that calls this."""
    if context is None:
        frame = sys._getframe(2)
        return {**frame.f_globals, **frame.f_locals}
    if not isinstance(context, Mapping):
        raise TypeError(f"context must be a dict of the formula's variables, not {type(context).__name__}")
    return context


def _label(name: Any) -> Any:
    """pandas may label columns with integers, which count as their text."""
    return str(name) if isinstance(name, Integral) and not isinstance(name, bool) else name


def _several(names: Any) -> list[Any]:
    return [] if names is None else list(map(_label, names if isinstance(names, list | tuple) else [names]))


def check_column(role: str, name: Any, names: Sequence[str]) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{role} must be the name of a column, not {type(name).__name__}; add it to the table first")
    if name not in names:
        parts = re.split(r"\s*[:^#+]\s*", name)
        hint = (
            "Name each column apart; for their combinations as one, make a column." if set(parts) <= set(names) else ""
        )
        raise MissingColumn(name, role, names, hint)


def _time_of(time: str | None, cov: Covariance) -> str | None:
    """A fit and its HAC share one time, which either can name."""
    labels = covariance.labels_of(cov)
    if covariance.errors_of(cov).needs is not Needs.ORDER or not labels:
        return time
    if time not in (None, labels[0]):
        raise ValueError(f"time is {quoted(time)}, but HAC's is {quoted(labels[0])}; a fit has one time")
    return labels[0]


def request_for(call: Call, names: Sequence[str], not_in_dot: Sequence[str] = ()) -> Request:
    cov, named = covariance.checked(call.cov), call.named_columns()
    for role, name in named:
        check_column(role, name, names)
    cov = covariance.with_labels(cov, list(map(_label, covariance.labels_of(cov))))
    by = tuple(dict.fromkeys(_several(call.by)))
    unit = tuple(dict.fromkeys(_several(call.unit))) or by
    time = _time_of(_label(call.time), cov)
    reserved = [*(name for _, name in named), *not_in_dot]
    formula = parsing.parse(call.formula, names, reserved, call.context, call.responses)
    if covariance.errors_of(cov).needs is Needs.ORDER and time is None and (formula.effects or set(unit) != set(by)):
        raise ValueError("HAC needs a time to line up the rows of a panel")
    if formula.is_projected and cov in ("HC2", "HC3"):
        raise ValueError(f"{cov} needs leverages, which absorbed effects and instruments do not give; use HC1")
    return Request(formula, by, _label(call.weights), cov, time, unit, call.unit is not None)
