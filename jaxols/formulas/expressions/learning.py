"""Expressions that are learnt once from the whole table, so that they mean the same in every fit and prediction."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxols.formulas import adapter
from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.nodes import Constant, Node, as_value
from jaxols.formulas.expressions.opaque import Opaque, as_argument
from jaxols.formulas.expressions.series import Matrix, Value
from jaxols.formulas.reach import Refusal, Use
from jaxols.formulas.rows import Rows
from jaxols.layouts.sources import Labels
from jaxols.messages import quoted
from jaxols.runtime import memory

_BYTES_PER_VALUE = 24  # a basis, and two copies while it is made


@dataclass(frozen=True, eq=False)
class Setting(Node):
    """An argument of a transform that is computed from the table, such as the knots [x.median()]."""

    code: Opaque

    def compute(self, rows: Rows) -> Any:
        if self.text not in rows.learnt:
            whole = dataclasses.replace(rows, groups=Labels(np.zeros(len(rows), np.int32), 1), use=Use.FIT)
            rows.learnt[self.text] = self.code.call([as_argument(n.value(whole), True) for n in self.code.inputs])
        return rows.learnt[self.text]


@dataclass(frozen=True, eq=False)
class WithSettings(Node):
    """A function of its first input. The others are its settings, of which the last are passed by `keywords`."""

    keywords: tuple[str, ...]

    def settings(self, rows: Rows) -> tuple[list[Any], dict[str, Any]]:
        values = [node.constant if isinstance(node, Constant) else node.value(rows) for node in self.inputs[1:]]
        positional = len(values) - len(self.keywords)
        return values[:positional], dict(zip(self.keywords, values[positional:], strict=True))


@dataclass(frozen=True, eq=False)
class Categorised(WithSettings):
    """C(...). It is a whole factor, so only `evaluating` gives it a value."""

    def compute(self, rows: Rows) -> Value:
        raise Refusal(f"{quoted(self.text)} makes a factor, which cannot be computed with. Put C(...) outermost.")


@dataclass(frozen=True, eq=False)
class Learner(WithSettings):
    """A transform that learns from the finite values of its input. Dates count in days."""

    def study(self, rows: Rows) -> Any:
        """What one part of a table has to teach."""
        raise NotImplementedError

    def learn(self, studied: Sequence[Any]) -> Any:
        """What the node keeps in `Rows.learnt`, from what all the parts had to teach."""
        raise NotImplementedError

    def numbers(self, rows: Rows) -> np.ndarray:
        """Its input as floats."""
        return series.floats(self.inputs[0].column(rows))


class Moments(NamedTuple):
    """What `center` and `scale` learn of a column's finite values."""

    count: int  # type: ignore[assignment]
    mean: float
    squares: float  # about the mean

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """The moments of the finite ones among some values."""
        finite = np.isfinite(values)
        values = values if finite.all() else values[finite]
        mean = values.mean() if len(values) else 0.0
        return cls(len(values), mean, np.square(values - mean).sum())


def centre_settings() -> tuple[Any, Any, float]:
    """The centre, scale and ddof that center(x) stands for."""
    return True, False, 1


def scale_settings(center: Any = True, scale: Any = True, ddof: float = 1) -> tuple[Any, Any, float]:
    """The centre, scale and ddof that the arguments of scale(x, ...) stand for."""
    return center, scale, ddof


def standardize_settings(center: Any = True, rescale: Any = True, ddof: float = 0) -> tuple[Any, Any, float]:
    """The centre, scale and ddof that the arguments of standardize(x, ...) stand for."""
    return center, rescale, ddof


@dataclass(frozen=True, eq=False)
class Standardised(Learner):
    """Less a centre, and over a scale. Each of those is a number, True to learn it, or False to do without."""

    read_settings: Callable[..., tuple[Any, Any, float]]

    def study(self, rows: Rows) -> Moments:
        return Moments.of(self.numbers(rows))

    def learn(self, studied: Sequence[Moments]) -> Moments:
        counts, means, squares = np.array(studied).T
        mean = counts @ means / max(counts.sum(), 1)
        return Moments(int(counts.sum()), mean, squares.sum() + counts @ (means - mean) ** 2)

    def compute(self, rows: Rows) -> pd.Series:
        values = self.numbers(rows)
        arguments, options = self.settings(rows)
        centre, scale, ddof = self.read_settings(*arguments, **options)
        if self.text not in rows.learnt:
            rows.learnt[self.text] = Moments.of(values)
        count, mean, squares = rows.learnt[self.text]
        centre = mean if centre is True else series.floats(series.scalar(centre))
        if scale is True:
            scale = np.sqrt(np.float64(squares + count * (mean - centre) ** 2) / (count - ddof))
        return pd.Series(values - centre if scale is False else (values - centre) / scale, copy=False)


@dataclass(frozen=True, eq=False)
class Basis(Learner):
    """One of formulaic's polynomials and splines, by name, or a caller's own stateful transform."""

    function: str | Callable[..., Any]

    def study(self, rows: Rows) -> tuple[np.ndarray, list[Any], dict[str, Any]]:
        values = self.numbers(rows)
        return values[np.isfinite(values)], *self.settings(rows)

    def learn(self, studied: Sequence[tuple[np.ndarray, list[Any], dict[str, Any]]]) -> dict[str, Any]:
        state: dict[str, Any] = {}
        adapter.transform(self.function, np.concatenate([part[0] for part in studied]), *studied[0][1:], state)
        return state

    def settings(self, rows: Rows) -> tuple[list[Any], dict[str, Any]]:
        arguments, options = super().settings(rows)
        counts = [*arguments[:1], options.get("df"), options.get("degree")] if isinstance(self.function, str) else []
        width = max((count for count in counts if isinstance(count, Integral)), default=1)
        memory.check_terms(int(width), "Use fewer degrees of freedom.")
        memory.require(_BYTES_PER_VALUE * int(width) * len(rows), "making its columns", "Use fewer degrees of freedom.")
        return arguments, {name: _in_days(value) if name in _PLACES else value for name, value in options.items()}

    def compute(self, rows: Rows) -> Value:
        values = self.numbers(rows)
        finite = np.flatnonzero(np.isfinite(values))
        state = rows.learnt.setdefault(self.text, {})
        basis = adapter.transform(self.function, values[finite], *self.settings(rows), state)
        found = as_value(basis.values, len(finite), basis.fields, basis.spans_intercept)
        if len(finite) == len(values):
            return found
        if isinstance(found, Matrix):
            return found._replace(fields={k: series.placed(v, finite, len(values)) for k, v in found.fields.items()})
        return series.placed(found, finite, len(values))


_PLACES = ("knots", "lower_bound", "upper_bound")


def _in_days(places: Any) -> Any:
    """A spline's knots or bounds, which may be dates."""
    if np.ndim(places):
        return list(map(_in_days, places))
    return places if places is None else float(series.floats(series.scalar(places)))
