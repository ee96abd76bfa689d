"""How a formula's factors become the columns of a design. It is learnt once, so a term means the same in every fit."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxols.formulas import adapter
from jaxols.formulas.factors import Categorical, Factor, Numeric
from jaxols.formulas.parsing import Formula
from jaxols.formulas.values import Values
from jaxols.messages import quoted


class Part(NamedTuple):
    """A factor as one product uses it."""

    factor: Factor
    names: Sequence[str]
    table: np.ndarray | None  # (columns, levels) for a categorical
    skip: int = 0  # leading columns of a numeric factor that the intercept already spans


class Coding(NamedTuple):
    formula: Formula
    products: list[list[Part]]  # the first part's columns vary fastest
    levels: dict[Factor, pa.Array]
    terms: list[str]

    def owners(self) -> list[list[Part]]:
        """The product that each term belongs to. The intercept's is empty."""
        widths = [math.prod(len(part.names) for part in product) for product in self.products]
        return [[]] * self.formula.intercept + [p for p, w in zip(self.products, widths, strict=True) for _ in range(w)]

    def margins(self) -> np.ndarray | None:
        """For `hide_shifted_terms`; None if there are no factors."""
        if not self.levels:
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


def _structure(formula: Formula, spans: Mapping[Factor, bool]) -> list[list[tuple[Factor, bool]]]:
    """Products of (factor, whether it leaves out a level) that keep the design of full rank, by formulaic's rule."""
    if not any(spans.values()):
        return [[(factor, False) for factor in term] for term in formula.terms]
    factors = list(spans)
    number = {factor: i for i, factor in enumerate(factors)}
    terms = [[number[factor] for factor in term] for term in formula.terms]
    products = adapter.full_rank_products(terms, formula.intercept, list(spans.values()))
    return [[(factors[i], reduced) for i, reduced in product] for product in products]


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
) -> Coding:
    """`check_size` is one of the checks in `runtime.memory`, lacking only the number of terms and the advice."""
    structure = _structure(formula, {factor: values[factor].spans_intercept for factor in formula.factors})

    def width(factor: Factor, reduced: bool) -> int:
        found = values[factor]
        return max(0, (len(found.parts) if isinstance(found, Numeric) else len(levels[factor])) - reduced)

    widths = {":".join(f.name for f, _ in product): math.prod(width(*p) for p in product) for product in structure}
    check_size(sum(widths.values()) + formula.intercept, advice=_advice_on_size(widths))
    products = [
        [_part(factor, values[factor], levels.get(factor), reduced) for factor, reduced in product]
        for product in structure
        if all(width(*part) for part in product)
    ]
    terms = ["Intercept"] * formula.intercept
    for product in products:
        combinations = itertools.product(*(part.names for part in reversed(product)))
        terms += [":".join(reversed(names)) for names in combinations]
    if not terms:
        raise ValueError(f"the formula {quoted(formula.text)} gives no terms, as no row is complete")
    if len(set(terms)) < len(terms):
        twice = next(term for term in terms if terms.count(term) > 1)
        raise ValueError(f"two terms would be named {quoted(twice)}; rename the column")
    return Coding(formula, products, levels, terms)
