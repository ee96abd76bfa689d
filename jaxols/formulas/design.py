"""A table's design, built a chunk of rows at a time and never as a whole."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxols.formulas import columns
from jaxols.formulas.coding import Coding, Part
from jaxols.formulas.columns import Numbers, any_absent
from jaxols.formulas.factors import Categorical, Factor, Numeric
from jaxols.formulas.parsing import Formula
from jaxols.formulas.values import Values
from jaxols.inference.basis import Units
from jaxols.layouts import integers
from jaxols.layouts.sources import Labels, gather
from jaxols.layouts.stacked import Stacking
from jaxols.messages import quoted
from jaxols.runtime.context import platform
from jaxols.solver.state import Spec


class Origin(NamedTuple):
    """How a column of large integers or times is measured: in ticks, from a value for each group."""

    values: np.ndarray
    ticks: float | None


Origins = dict[Factor, Origin]


def _plain_columns(formula: Formula, values: Values) -> dict[Factor, Numbers]:
    """The terms that are a numeric column by itself, and the responses."""
    alone = {term[0]: values.factors[term[0]] for term in formula.terms if len(term) == 1}
    found = {f: kind.parts[0] for f, kind in alone.items() if isinstance(kind, Numeric) and kind.fields is None}
    return found | (
        dict(zip(formula.responses, values.responses, strict=False)) if isinstance(values.responses, list) else {}
    )


def origins_of(formula: Formula, values: Values, groups: Labels) -> Origins:
    """An origin near a usable value of each group, or NaN, for the columns that need one."""
    origins = {}
    for factor, numbers in _plain_columns(formula, values).items():
        if numbers.ticks is not None or integers.is_large(numbers.values):
            absent = any_absent([values.absent, numbers.missing])
            rows = slice(None) if absent is None else ~absent
            origin = np.full(groups.count, np.nan)
            origin[groups.codes[rows]] = integers.origin_near(numbers.values[rows]) if formula.has_constant else 0
            origins[factor] = Origin(origin, numbers.ticks)
    return origins


def units_of(coding: Coding, origins: Origins, groups: int) -> Units | None:
    if not origins:
        return None
    terms = max(len(coding.terms), 1)
    responses = len(coding.formula.responses)
    origin = np.zeros((terms + 1, responses, groups))
    ticks = np.ones((terms + 1, responses, groups if responses > 1 else 1))
    places = [(product[0].factor, (i, slice(None))) for i, product in enumerate(coding.owners()) if len(product) == 1]
    if isinstance(coding.formula.responses, tuple):  # a matrix's have no origins, and may be very many
        places += [(factor, (-1, slice(r, r + 1))) for r, factor in enumerate(coding.formula.responses)]
    for factor, at in places:
        if factor in origins:
            origin[at] = np.nan_to_num(origins[factor].values)
            ticks[at] = origins[factor].ticks or 1
    stacking = Stacking(responses)
    return Units(stacking.as_fits(origin), stacking.as_fits(ticks))


def spec_of(coding: Coding, values: Values) -> Spec:
    def rounding(part: Part) -> float:
        found = values.factors[part.factor]
        return found.parts[0].rounding if isinstance(found, Numeric) else 0.0

    terms = [max(map(rounding, product), default=0.0) for product in coding.owners()]
    # The solver needs a term, so a formula of effects alone has a column of zeros.
    return Spec(coding.formula.intercept, (*(terms or [0.0]), 0.0), platform())


def _from_origin(numbers: Numbers, origin: Origin, groups: np.ndarray) -> np.ndarray:
    values = numbers.values
    start = np.nan_to_num(origin.values)[groups]
    ratio = 1 if origin.ticks is None or numbers.ticks is None else origin.ticks / numbers.ticks
    if ratio != 1:
        values = values * int(ratio) if ratio > 1 else values / round(1 / ratio)
    floats = integers.less_origin(values, start) if values.dtype.kind in "iu" else values - start
    return floats if numbers.missing is None else np.where(numbers.missing, np.nan, floats)


def _stacked_fits(
    groups: Labels, absent: np.ndarray | None, responses: Sequence[np.ndarray] | None, weights: np.ndarray | None
) -> Labels:
    """The `responses` are None if there is only one, whose gaps are among the rows that are `absent`."""
    codes = groups.codes if absent is None else np.where(absent, -1, groups.codes)
    if responses is None:
        return Labels(codes, groups.count)
    stacking = Stacking(len(responses))
    is_usable = np.isfinite(responses)
    if weights is not None and weights.ndim == 2:
        is_usable &= (weights > 0) & (weights < np.inf)
    return Labels(np.where(is_usable, stacking.fits_of(codes), -1).reshape(-1), stacking.fit_count(groups.count))


def _have_own_gaps(values: Values) -> bool:
    return isinstance(values.responses, np.ndarray) or len(values.responses) > 1


def stacked_fits(values: Values, groups: Labels) -> Labels:
    """As `DesignSource.fits`, before there is a design."""
    responses = values.responses if _have_own_gaps(values) else None
    floats = [numbers.floats() for numbers in responses] if isinstance(responses, list) else responses
    return _stacked_fits(groups, values.absent, floats, values.weights)


class _Reader(NamedTuple):
    """One part of a product: numeric columns, or codes and the table that they look up."""

    columns: Sequence[np.ndarray]
    table: np.ndarray | None = None

    @property
    def width(self) -> int:
        return len(self.columns if self.table is None else self.table)

    def fill(self, rows: np.ndarray | slice, out: np.ndarray) -> None:
        if self.table is None:
            for column, target in zip(self.columns, out, strict=True):
                gather(column, rows, target)
        else:
            codes = np.empty(out.shape[1:], np.intp)
            gather(self.columns[0], rows, codes)
            for line, target in zip(self.table, out, strict=True):
                line.take(codes, out=target, mode="clip")


class DesignSource:
    """A `Source` for the grouped layouts. Without responses, as for a prediction, the response is 0."""

    def __init__(self, coding: Coding, values: Values, origins: Origins, groups: np.ndarray) -> None:
        self.rows = len(groups)
        self.weights = values.weights  # (rows,), or a matrix like the responses
        self.weighted = values.weights is not None
        self._have_own_gaps = _have_own_gaps(values)
        plain = _plain_columns(coding.formula, values)
        for factor, numbers in plain.items() if not len(values.responses) else ():
            if (numbers.ticks is None) != (factor not in origins or origins[factor].ticks is None):
                raise TypeError(f"{quoted(factor.name)} must hold times if it did in the fit, and else numbers")
        exact = {f: _from_origin(plain[f], origin, groups) for f, origin in origins.items() if f in plain}

        codes = {}
        for factor, found in values.factors.items():
            if isinstance(found, Categorical) != (factor in coding.levels):
                kinds = ("numbers", "text") if factor in coding.levels else ("text", "numbers")
                raise TypeError(f"{quoted(factor.name)} holds {kinds[0]}, but it held {kinds[1]} in the fit")
            if isinstance(found, Categorical):
                codes[factor] = columns.recoded(factor.name, found.levels, coding.levels[factor], -2)
        unknown = any_absent([c == -2 for c in codes.values() if c.min(initial=0) == -2])
        self.unknown_level = unknown
        self.absent = any_absent([values.absent, unknown])

        def reader(part: Part) -> _Reader:
            found = values.factors[part.factor]
            if isinstance(found, Categorical):
                return _Reader([codes[part.factor]], part.table)
            return _Reader([n.values if n.ticks is None else n.floats() for n in found.parts[part.skip :]])

        self._products = []
        for product in coding.products:
            is_exact = len(product) == 1 and product[0].factor in exact
            readers = [_Reader([exact[product[0].factor]])] if is_exact else list(map(reader, product))
            self._products.append((readers, math.prod(part.width for part in readers)))

        if isinstance(values.responses, np.ndarray):
            self.responses = values.responses
        elif len(values.responses) > 1:
            named = zip(coding.formula.responses, values.responses, strict=True)
            self.responses = np.stack([exact[f] if f in exact else numbers.floats() for f, numbers in named])
        else:
            only = values.responses[0].values if values.responses else np.zeros(1)
            self.responses = exact.get(coding.formula.responses[0], only)[None]

    @property
    def stacking(self) -> Stacking:
        return Stacking(len(self.responses))

    def fits(self, groups: Labels) -> Labels:
        """The fit of each stacked row, or −1 for a row that is left out."""
        return _stacked_fits(groups, self.absent, self.responses if self._have_own_gaps else None, self.weights)

    def fill_regressors(self, rows: np.ndarray | slice, out: np.ndarray) -> None:
        start = 0
        for readers, width in self._products:
            target = out[start : start + width]
            done = readers[0].width
            readers[0].fill(rows, target[:done])
            for reader in readers[1:]:
                values = np.empty((reader.width, *out.shape[1:]))
                reader.fill(rows, values)
                with np.errstate(all="ignore"):
                    for i in reversed(range(reader.width)):
                        np.multiply(target[:done], values[i], out=target[i * done : (i + 1) * done])
                done *= reader.width
            start += width

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        gather(self.responses.reshape(-1), rows, out[-1 - self.weighted])
        if self.weights is not None and self.weights.ndim == 2:
            gather(self.weights.reshape(-1), rows, out[-1])
        if len(self.responses) > 1:
            stacked = np.arange(rows.start, rows.stop)[:, None] if isinstance(rows, slice) else rows
            rows = self.stacking.table_rows(stacked, self.rows)
        self.fill_regressors(rows, out)
        if self.weights is not None and self.weights.ndim == 1:
            gather(self.weights, rows, out[-1])
