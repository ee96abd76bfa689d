"""How a formula's factors become the columns of a design. It is learnt once, so a term means the same in every fit."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxols.formulas import adapter
from jaxols.formulas.factors import Categorical, Factor, Numeric
from jaxols.formulas.parsing import Formula, Term
from jaxols.formulas.values import Values
from jaxols.messages import counted, quoted


class Part(NamedTuple):
    """A factor as one product uses it."""

    factor: Factor
    names: Sequence[str]
    table: np.ndarray | None  # (columns, levels) for a categorical
    skip: int = 0  # leading columns of a numeric factor that the intercept already spans


class Coding(NamedTuple):
    """The columns of a formula's design, as products of its factors' own, and their names."""

    formula: Formula
    products: list[list[Part]]  # the first part's columns vary fastest
    levels: dict[Factor, pa.Array]
    terms: list[str]
    instrumented: int  # so many of the terms, the last ones
    instruments: list[list[Part]]

    def owners(self) -> list[list[Part]]:
        """The product that each term belongs to. The intercept's is empty."""
        widths = [math.prod(len(part.names) for part in product) for product in self.products]
        owners = [product for product, width in zip(self.products, widths, strict=True) for _ in range(width)]
        return [[], *owners] if self.formula.intercept else owners

    def margins(self) -> np.ndarray | None:
        """For `hide_shifted_terms`; None if there are no factors."""
        if not self.levels or not self.terms:
            return None
        owners = self.owners()
        products = list({id(product): product for product in owners}.values())
        number = {id(product): i for i, product in enumerate(products)}
        index = [number[id(product)] for product in owners]
        return np.array([[_is_margin(a, b) for b in products] for a in products])[np.ix_(index, index)][..., None]


def _is_margin(a: list[Part], b: list[Part]) -> bool:
    """Whether `b` has dummies, and `a` is the same product less some factors, or else stands in for that."""

    def factors(product: list[Part], categorical: bool) -> set[Factor]:
        return {part.factor for part in product if (part.table is not None) == categorical}

    has_every_level = all(part.table is None or len(part.table) == part.table.shape[1] for part in a)
    within = factors(a, True) <= factors(b, True) or has_every_level
    return bool(factors(b, True)) and factors(a, False) == factors(b, False) and within


def levels_of(values: Values) -> dict[Factor, pa.Array]:
    """For each categorical, the levels that the formula lists, or else those of the usable rows."""
    found = {}
    for factor, kind in values.factors.items():
        if isinstance(kind, Categorical) and kind.given is not None:
            found[factor] = pa.array(kind.given)
        elif isinstance(kind, Categorical):
            codes, labels, _ = kind.levels
            used = np.zeros(len(labels), bool)
            used[codes if values.absent is None else codes[~values.absent]] = True
            found[factor] = labels.filter(pa.array(used))
    return found


_Product = list[tuple[Factor, bool]]
"""Factors, each with whether it leaves out a level."""


def _structure(
    terms: Sequence[Term], has_constant: bool, spans: Mapping[Factor, bool], spanned: Sequence[Term]
) -> list[list[_Product]]:
    """For each term, the products that keep the design of full rank, by formulaic's rule.

    The `spanned` terms get no columns, but count as present.
    """
    if not any(spans.values()):
        return [[[(factor, False) for factor in term]] for term in terms]
    factors = list(spans)
    written = set(map(frozenset, terms))
    every: dict[frozenset[Factor], Term] = {}
    for term in terms:
        every |= {frozenset(m): m for m in spanned if set(m) < set(term) and frozenset(m) not in written}
        every[frozenset(term)] = term
    number = {factor: i for i, factor in enumerate(factors)}
    numbered = [[number[factor] for factor in term] for term in every.values()]
    found = dict(zip(every, adapter.full_rank_products(numbered, has_constant, list(spans.values())), strict=True))
    return [[[(factors[i], reduced) for i, reduced in product] for product in found[frozenset(t)]] for t in terms]


def _part(factor: Factor, values: Numeric | Categorical, levels: pa.Array | None, reduced: bool) -> Part:
    if isinstance(values, Numeric):
        names = [factor.name] if values.fields is None else [f"{factor.name}[{field}]" for field in values.fields]
        return Part(factor, names[reduced:], None, int(reduced))
    assert levels is not None
    try:
        return Part(factor, *adapter.contrast_table(factor.name, levels.to_pylist(), values.contrasts, reduced))
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot code {quoted(factor.name)}: {error}") from error


def _advice_on_size(widths: Mapping[str, int]) -> str:
    widest = max(widths, key=widths.__getitem__, default="")
    if widths.get(widest, 0) < 2:
        return "Use fewer terms, or fit some of the groups at a time."
    return f"{quoted(widest)} makes {widths[widest]:,} of the terms. To fit each level apart, make it a key with by."


def learn(
    formula: Formula,
    values: Mapping[Factor, Numeric | Categorical],
    levels: dict[Factor, pa.Array],
    check_size: Callable[..., None],
    spanned: Sequence[Term] = (),
) -> Coding:
    """`check_size` is one of the checks in `runtime.memory`, lacking only the number of terms and the advice.

    The `spanned` terms are margins of interactions that absorbed effects stand in for.
    """
    spans = {factor: values[factor].spans_intercept for factor in formula.factors}
    exogenous = len(formula.terms) - formula.instrumented
    by_term = _structure(formula.terms, formula.has_constant, spans, spanned)
    structure = list(itertools.chain(*by_term))
    instruments = []
    if formula.instruments:
        first_stage = (*formula.terms[:exogenous], *formula.instruments)
        instruments = list(itertools.chain(*_structure(first_stage, formula.has_constant, spans, spanned)[exogenous:]))

    def width(factor: Factor, reduced: bool) -> int:
        found = values[factor]
        return max(0, (len(found.parts) if isinstance(found, Numeric) else len(levels[factor])) - reduced)

    def widths_of(products: Iterable[_Product]) -> dict[str, int]:
        return {":".join(f.name for f, _ in product): math.prod(width(*p) for p in product) for product in products}

    def coded(products: Sequence[_Product]) -> list[list[Part]]:
        return [
            [_part(factor, values[factor], levels.get(factor), reduced) for factor, reduced in product]
            for product in products
            if all(width(*part) for part in product)
        ]

    widths = widths_of(structure)
    given = sum(widths_of(instruments).values())
    check_size(
        sum(widths.values()) + given + formula.intercept, advice=_advice_on_size(widths | widths_of(instruments))
    )
    instrumented = sum(widths_of(itertools.chain(*by_term[exogenous:])).values())
    if given < instrumented or (formula.instrumented and not instrumented):
        raise ValueError(
            f"the formula has {counted(instrumented, 'instrumented term')} and {counted(given, 'instrument')} besides "
            "its other terms, but each such term needs an instrument"
        )
    products = coded(structure)
    terms = ["Intercept"] if formula.intercept else []
    for product in products:
        combinations = itertools.product(*(part.names for part in reversed(product)))
        terms += [":".join(reversed(names)) for names in combinations]
    if not terms and not formula.effects:
        raise ValueError(f"the formula {quoted(formula.text)} gives no terms, as no row is complete")
    if len(set(terms)) < len(terms):
        twice = next(term for term in terms if terms.count(term) > 1)
        raise ValueError(f"two terms would be named {quoted(twice)}; rename the column")
    return Coding(formula, products, levels, terms, instrumented, coded(instruments))
