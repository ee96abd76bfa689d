"""What a call asks for, checked against the table's columns before any work."""

import fnmatch
import os
import re
import sys
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import NamedTuple, TypeAlias, cast

from jaxols.formulas import parsing
from jaxols.formulas.factors import Factor
from jaxols.formulas.hints import MissingColumn
from jaxols.formulas.parsing import Context, Formula
from jaxols.inference import covariance
from jaxols.inference.covariance import Covariance
from jaxols.inference.errors import Errors, Needs
from jaxols.layouts.stacked import Stacking
from jaxols.messages import quoted
from jaxols.tables.beside import MatrixResponses

Names: TypeAlias = str | int | Sequence[object] | None
"""One column or several, as a caller may name them."""

_MATRIX = "(the matrix)"
_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".feather", ".xlsx", ".dta"}


class Request(NamedTuple):
    """A call whose names have all been found among the table's columns."""

    formula: Formula
    by: tuple[str, ...]
    weights: str | None
    cov: Covariance
    time: str | None  # orders the rows
    unit: tuple[str, ...]  # whom lag and its kin follow
    names_unit: bool  # and does not leave it to `by`
    response_matrix: bool = False  # the responses are a matrix's, and not columns
    weight_matrix: bool = False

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
    def response_names(self) -> list[str]:
        responses: Sequence[Factor] = self.formula.responses
        return list(responses.names) if isinstance(responses, MatrixResponses) else [f.name for f in responses]

    @property
    def names_responses(self) -> bool:
        """Whether tables of results have a column for the response."""
        return self.response_matrix or len(self.formula.responses) > 1

    @property
    def of_columns(self) -> "Request":
        """The part that the table's columns supply."""
        return self._replace(formula=self.formula._replace(responses=())) if self.response_matrix else self

    def smaller(self, text: str, names: Sequence[str], context: Context) -> Formula:
        """Read a formula that is nested in this one, against a table with these column `names`."""
        own = self.of_columns.formula.columns
        reserved = [name for name in self.columns if name not in own]
        has_no_left = str(text).lstrip().startswith("~")
        if not self.response_matrix:
            responses = self.response_names if has_no_left else None
            return parsing.parse(text, names, reserved, context, responses, self.formula)
        larger = self.formula._replace(responses=(Factor.column(_MATRIX),))
        found = parsing.parse(re.sub(r"^\s*\.\s*~", "~", text), [*names, _MATRIX], reserved, context, [_MATRIX], larger)
        return found._replace(responses=self.formula.responses)

    @property
    def columns(self) -> list[str]:
        """Those of the table that the fit reads."""
        single = filter(None, [self.weights, self.time])
        return list(dict.fromkeys([*self.by, *self.of_columns.formula.columns, *single, *self.clusters, *self.unit]))


class Call(NamedTuple):
    """The arguments as the caller gave them."""

    formula: str
    context: Context
    by: Names = None
    weights: object = None  # a column's name, or a matrix
    cov: Covariance = "classical"
    time: Names = None
    unit: Names = None
    responses: object = None  # names, a pattern or a matrix, which becomes `MatrixResponses` once it is read

    def named_columns(self) -> list[tuple[str, str]]:
        """The role and name of each column that is named outside the formula."""
        roles: list[tuple[str, object]] = [("by", key) for key in _several(self.by)]
        roles += [("unit", key) for key in _several(self.unit)]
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


def _label(name: object) -> str:
    """pandas may label columns with integers, which count as their text. `check_column` refuses any other type."""
    return str(name) if isinstance(name, Integral) and not isinstance(name, bool) else cast(str, name)


def _several(names: Names) -> list[str]:
    return [] if names is None else list(map(_label, names if isinstance(names, list | tuple) else [names]))


def check_column(role: str, name: object, names: Sequence[str]) -> None:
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


def ends_as_file(text: str) -> bool:
    """Whether `text` has the suffix of a file that can hold a table."""
    return os.path.splitext(text)[1].lower() in _SUFFIXES


def _formula_of(call: Call, names: Sequence[str], reserved: Sequence[str]) -> Formula:
    if not isinstance(call.responses, MatrixResponses):
        return parsing.parse(call.formula, names, reserved, call.context, cast(str | None, call.responses))
    formula = parsing.parse(call.formula, [*names, _MATRIX], reserved, call.context, [_MATRIX])
    return formula._replace(responses=cast(tuple[Factor, ...], call.responses))


def request_for(call: Call, names: Sequence[str], not_in_dot: Sequence[str] = ()) -> Request:
    """Check the call against a table with these column `names`. A "." stands for none of those `not_in_dot`."""
    cov = covariance.checked(call.cov)
    named = call.named_columns()
    for role, value in (("responses", call.responses), ("weights", call.weights)):
        is_no_file = isinstance(value, str) and ends_as_file(value) and not os.path.isfile(value)
        if is_no_file and value not in names and not fnmatch.filter(names, str(value)):
            raise ValueError(f"{role} is {quoted(value)}, but there is no such file, and no such column")
    for role, name in named:
        check_column(role, name, names)
    cov = covariance.with_labels(cov, list(map(_label, covariance.labels_of(cov))))
    by = tuple(dict.fromkeys(_several(call.by)))
    unit = tuple(dict.fromkeys(_several(call.unit))) or by
    time = _time_of(_label(call.time), cov)
    reserved = [*(name for _, name in named), *not_in_dot]
    formula = _formula_of(call, names, reserved)
    if covariance.errors_of(cov).needs is Needs.ORDER and time is None and (formula.effects or set(unit) != set(by)):
        raise ValueError("HAC needs a time to line up the rows of a panel")
    if formula.is_projected and covariance.errors_of(cov).needs is Needs.LEVERAGES:
        raise ValueError(f"{cov} needs leverages, which absorbed effects and instruments do not give; use HC1")
    return Request(
        formula,
        by,
        _label(call.weights),
        cov,
        time,
        unit,
        call.unit is not None,
        isinstance(call.responses, MatrixResponses),
    )
