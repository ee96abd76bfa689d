"""What a call asks for, checked against the table's columns before any work."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxols.inference import covariance
from jaxols.inference.covariance import HAC, Cluster, Covariance
from jaxols.tables import formula as formulas
from jaxols.tables.formula import Formula
from jaxols.tables.frames import missing_column


class Request(NamedTuple):
    formula: Formula
    by: tuple[str, ...]
    weights: str | None
    cov: Covariance
    time: str | None  # orders the rows of a fit

    @property
    def clusters(self) -> tuple[str, ...]:
        return self.cov.by if isinstance(self.cov, Cluster) else ()

    @property
    def labelling(self) -> list[str]:
        """The columns that label or order rows, and are not keys of fits."""
        return [*self.clusters, *filter(None, [self.time])]

    @property
    def columns(self) -> list[str]:
        names = [*self.by, *self.formula.columns, *filter(None, [self.weights]), *self.labelling]
        return list(dict.fromkeys(names))


def callers_names() -> dict[str, Any]:
    """The variables of whoever called the public function that calls this. A formula can use them."""
    frame = sys._getframe(2)
    return {**frame.f_globals, **frame.f_locals}


def check_column(role: str, name: Any, names: Sequence[Any]) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{role} must be the name of a column, not {type(name).__name__}; add it to the table first")
    if name not in names:
        raise missing_column(name, role, names)


def request_for(
    names: Sequence[Any],
    formula: str,
    scope: dict[str, Any],
    by: Any = None,
    weights: Any = None,
    cov: Covariance = "classical",
    time: Any = None,
    responses: Any = None,
) -> Request:
    cov = covariance.checked(cov)
    keys = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
    time = cov.time if isinstance(cov, HAC) else time
    roles = [("by", key) for key in keys] + [("Cluster", name) for name in getattr(cov, "by", ())]
    roles += [(role, name) for role, name in (("weights", weights), ("time", time)) if name is not None]
    for role, name in roles:
        check_column(role, name, names)
    parsed = formulas.parse(formula, names, [name for _, name in roles], scope, responses)
    return Request(parsed, tuple(dict.fromkeys(keys)), weights, cov, time)
