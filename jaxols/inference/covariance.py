"""The `cov` argument: how users ask for a covariance, and the model of the errors that each request stands for."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypeAlias

from jaxols.inference.errors import CLASSICAL, AutoNeweyWest, Clustered, Errors, NeweyWest, White
from jaxols.messages import counted
from jaxols.solver.layout import RowLabels

_BY_NAME: dict[str, Errors] = {
    "classical": CLASSICAL,
    "HC0": White("HC0"),
    "HC1": White("HC1", adjusts_for_rank=True),
    "HC2": White("HC2", leverage_power=1),
    "HC3": White("HC3", leverage_power=2),
}

SPARE_LAGS = 1000
"""Lags up to this are allowed on any number of rows, so that one HAC can serve series of many lengths."""


class _Labelled:
    """A request that may label the rows. Those that name the same columns are equal, so `jit` traces them once."""

    @property
    def errors(self) -> Errors:
        """The model of the errors that this asks for."""
        raise NotImplementedError

    @property
    def labels(self) -> tuple[RowLabels, ...]:
        """The columns or arrays that this was given."""
        raise NotImplementedError

    def _key(self) -> Hashable:
        # An array may be edited between two calls, so a request that holds one equals only itself.
        names_columns = all(isinstance(label, str | Integral) for label in self.labels)
        return (self.errors, self.labels) if names_columns else id(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labelled) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Cluster(_Labelled):
    """Errors that are correlated within clusters, one way or two. Pass it as the `cov` of a fit.

    For a table, give column names. For arrays, give labels of shape (..., n).

    Attributes:
        by: those names or labels, as a tuple.

    >>> Cluster("firm", "year")
    Cluster('firm', 'year')
    """

    by: tuple[RowLabels, ...]

    def __init__(self, *by: RowLabels) -> None:
        if len(by) not in (1, 2):
            raise ValueError(f"Cluster takes one or two columns, as in Cluster('firm', 'year'), not {len(by)}")
        object.__setattr__(self, "by", by)

    @property
    def errors(self) -> Errors:
        return Clustered()

    @property
    def labels(self) -> tuple[RowLabels, ...]:
        return self.by

    def __repr__(self) -> str:
        return f"Cluster({', '.join(map(_describe, self.by))})"


@dataclass(frozen=True, eq=False, repr=False)
class HAC(_Labelled):
    """Newey-West errors: Bartlett weights over `lags` of a fit's times, with gaps closed. Pass it as `cov`.

    Rows that share a time, as in a pooled panel, have their scores summed first: those are Driscoll-Kraay errors.

    Attributes:
        lags: how many times apart two rows can be correlated, or "auto" for each fit to choose from its own residuals,
            by the rule of Newey and West (1994).
        time: a column name, or for arrays values of shape (..., n). Without it, each row is a time, in the order given.

    >>> HAC(4, time="month")
    HAC(4, time='month')
    """

    lags: int | Literal["auto"]
    time: RowLabels = None

    def __post_init__(self) -> None:
        if isinstance(self.lags, str) and self.lags == "auto":
            return
        if isinstance(self.lags, bool) or not isinstance(self.lags, Integral) or self.lags < 0:
            raise ValueError(f"HAC needs a whole number of lags, 0 or more, or 'auto', not {self.lags!r}")

    @property
    def errors(self) -> Errors:
        return AutoNeweyWest() if self.lags == "auto" else NeweyWest(int(self.lags))

    @property
    def labels(self) -> tuple[RowLabels, ...]:
        return () if self.time is None else (self.time,)

    def __repr__(self) -> str:
        lags = repr(self.lags) if self.lags == "auto" else self.lags
        return f"HAC({lags}{'' if self.time is None else ', time=' + _describe(self.time)})"


def _describe(column: RowLabels) -> str:
    return repr(column) if isinstance(column, str) else "<array>"


Covariance: TypeAlias = str | Cluster | HAC


def errors_of(cov: Covariance) -> Errors:
    """The model of the errors that a `checked` request stands for."""
    return _BY_NAME[cov] if isinstance(cov, str) else cov.errors


def labels_of(cov: Covariance) -> tuple[RowLabels, ...]:
    """What `cov` was told of each row: its clusters, or its time."""
    return cov.labels if isinstance(cov, _Labelled) else ()


def lags_of(cov: Covariance) -> int | Literal["auto"]:
    """The lags that `cov` asks for, which are 0 unless it is a `HAC`."""
    return "auto" if isinstance(errors_of(cov), AutoNeweyWest) else errors_of(cov).lags


def with_labels(cov: Covariance, labels: Sequence[RowLabels]) -> Covariance:
    """The same request, with its `labels_of` spelt another way."""
    if isinstance(cov, HAC):
        return HAC(cov.lags, *labels)
    return Cluster(*labels) if isinstance(cov, Cluster) else cov


def checked(cov: Covariance) -> Covariance:
    """`cov` in its standard spelling."""
    if isinstance(cov, Cluster | HAC):
        return cov
    for name in _BY_NAME:
        if isinstance(cov, str) and cov.lower() == name.lower():
            return name
    names = ", ".join(map(repr, _BY_NAME))
    raise ValueError(f"cov must be one of {names}, jaxols.Cluster(...) or jaxols.HAC(lags), not {cov!r}")


def for_rows(errors: Errors, rows: int) -> Errors:
    """The model of the errors for fits of at most so many `rows`, which may be traced."""
    check_lags(errors, rows)
    return AutoNeweyWest(rows) if isinstance(errors, AutoNeweyWest) else errors


def check_lags(errors: Errors, rows: int) -> None:
    """Refuse lags that reach far beyond the `rows` of the longest fit. Each lag costs as much as a row."""
    if errors.lags > max(rows, SPARE_LAGS):
        raise ValueError(
            f"HAC has {errors.lags:,} lags, but the longest fit has {counted(rows, 'row')}. Use fewer lags than rows; "
            f"Newey and West's rule gives {int(4 * (rows / 100) ** (2 / 9))}."
        )
