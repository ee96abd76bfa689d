"""The effects of a formula, as cells of the rows that each fit uses."""

import datetime
import itertools
from collections.abc import Sequence
from enum import Enum
from numbers import Number
from typing import NamedTuple

import numpy as np

from jaxols.estimators.absorbing.cells import Cells, is_constant_within, one_of_each, singletons
from jaxols.formulas.columns import Levels
from jaxols.formulas.factors import Categorical, Factor, Numeric
from jaxols.formulas.parsing import Formula, Term
from jaxols.formulas.values import Values
from jaxols.layouts.runs import index_type, is_sorted, stable_sort
from jaxols.layouts.sources import Labels
from jaxols.runtime import threads
from jaxols.tables import keys

_MOST_CROSSED = 5  # factors in a term whose margins are looked for among the effects


class Used(NamedTuple):
    """The stacked rows that the fits use. With effects, they are in the order of the largest factor's cells."""

    rows: np.ndarray
    fit: np.ndarray
    factors: list[Cells]  # in the formula's order
    singletons: np.ndarray  # how many each fit dropped

    @property
    def by_size(self) -> list[int]:
        return sorted(range(len(self.factors)), key=lambda j: -len(self.factors[j].fit))


def _cells_of(fits: Labels, parts: Sequence[Labels]) -> Cells:
    (codes, _), sizes, examples = keys.compacted(keys.combined([fits, *parts] if fits.count > 1 else parts))
    return Cells(codes, fits.codes[examples], sizes)


def used_rows(fits: Labels, effects: Sequence[Sequence[Levels]]) -> Used:
    """`fits` has the fit of each stacked row, or −1. Each effect is a product of factors, with a code for each row."""
    rows = np.flatnonzero(fits.codes >= 0) if fits.codes.min(initial=0) < 0 else slice(None)
    fit = fits.codes[rows]
    dropped = np.zeros(fits.count, np.intp)

    def of_used(levels: Levels) -> Labels:
        repeats = len(fits.codes) // max(len(levels.codes), 1)
        return Labels((np.tile(levels.codes, repeats) if repeats > 1 else levels.codes)[rows], len(levels.labels))

    def of_effect(parts: Sequence[Levels]) -> Cells:
        return _cells_of(Labels(fit, fits.count), list(map(of_used, parts)))

    factors = list(threads.in_parallel(of_effect, effects))
    if factors and (alone := singletons(factors)) is not None:
        dropped = np.bincount(fit[alone], minlength=fits.count)
        rows = np.arange(len(fits.codes))[rows][~alone]
        fit = fit[~alone]
        factors = [_cells_of(Labels(fit, fits.count), [Labels(c.codes[~alone], len(c.fit))]) for c in factors]
    largest = max(factors, key=lambda cells: len(cells.fit), default=None)
    if largest is None or is_sorted(largest.codes):
        return Used(np.arange(len(fits.codes), dtype=index_type(len(fits.codes)))[rows], fit, factors, dropped)

    order, in_order = stable_sort(largest.codes, len(largest.fit))

    def reordered(cells: Cells) -> Cells:
        return cells._replace(codes=in_order.astype(cells.codes.dtype) if cells is largest else cells.codes.take(order))

    fit = np.repeat(largest.fit, largest.sizes) if fits.count > 1 else fit
    return Used(
        order if isinstance(rows, slice) else rows[order], fit, list(threads.in_parallel(reordered, factors)), dropped
    )


def example_rows(used: Used, effect: int, table_rows: int) -> np.ndarray:
    """A row of the table for each cell of an effect."""
    return one_of_each(used.factors[effect], used.rows) % max(table_rows, 1)


def _has_baseline(values: Values, factor: Factor) -> bool:
    base = getattr(getattr(values.factors[factor], "contrasts", None), "base", None)
    return isinstance(base, str | Number | datetime.date) and not isinstance(base, Enum)


def absorbed_margins(formula: Formula, values: Values, used: Used, table_rows: int) -> list[Term]:
    """The margins of interactions that the effects stand in for, as `id` does for `treated` in C(period):treated.

    As in fixest, an interaction whose factor states its baseline leaves that out in any case.
    """

    def arrays_of(found: Numeric | Categorical) -> list[np.ndarray]:
        return [found.levels.codes] if isinstance(found, Categorical) else [part.values for part in found.parts]

    def holding(factor: Factor) -> set[int]:
        """The effects within whose cells it is constant."""
        arrays = [a[used.rows % table_rows] for a in arrays_of(values.factors[factor])]
        fits = len(used.singletons)
        return {j for j, c in enumerate(used.factors) if all(is_constant_within(c, a, fits).all() for a in arrays)}

    terms = [
        term
        for term in (*formula.terms, *formula.instruments)
        if 1 < len(term) <= _MOST_CROSSED and any(values.factors[factor].spans_intercept for factor in term)
    ]
    holders = {factor: holding(factor) for factor in {factor for term in terms for factor in term}}
    margins = (m for term in terms for size in range(1, len(term)) for m in itertools.combinations(term, size))
    absorbed = [margin for margin in margins if set.intersection(*(holders[factor] for factor in margin))]
    stated = [
        tuple(f for f in term if f != factor) for term in terms for factor in term if _has_baseline(values, factor)
    ]
    return [*absorbed, *stated]
