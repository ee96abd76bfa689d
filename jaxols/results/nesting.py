"""The test of a fit against a smaller model that is nested in it."""

import numpy as np

from jaxols.formulas import parsing
from jaxols.formulas.parsing import Formula
from jaxols.inference import linear
from jaxols.inference.estimates import Estimates
from jaxols.messages import quoted
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.tables.sources import Table


def _further_terms(formula: Formula, known: Formula) -> tuple[parsing.Term, ...]:
    have = set(map(frozenset, known.terms))
    return tuple(term for term in formula.terms if frozenset(term) not in have)


def _joint(smaller: Formula, larger: Formula) -> Formula:
    """The terms of `smaller`, and after them what `larger` adds. An intercept that it adds is a column of ones."""
    ones = parsing.parse("y ~ I(1)", ["y"], [], {}).terms if larger.intercept > smaller.has_constant else ()
    effects = tuple(dict.fromkeys((*larger.effects, *smaller.effects)))
    terms = (*smaller.terms, *_further_terms(larger, smaller), *ones)
    return smaller._replace(intercept=smaller.intercept and not effects, terms=terms, effects=effects)


def _check_comparable(larger: Formula, smaller: Formula, is_robust: bool) -> None:
    if smaller.responses != larger.responses:
        raise ValueError(f"{quoted(smaller.text)} must have the response of {quoted(larger.text)}")
    if larger.instruments or smaller.instruments:
        raise ValueError("anova compares sums of squares, which instruments do not minimise; use test")
    if set(smaller.effects) != set(larger.effects) and (is_robust or not larger.effects):
        raise ValueError(f"{quoted(smaller.text)} must absorb the same effects as {quoted(larger.text)}")


def compare(table: Table, found: Estimates, smaller: Formula) -> linear.Test:
    """The F test of each fit against `smaller`. Under a robust covariance, it is Wald's, of the other terms."""
    request = table.request
    larger = request.formula
    _check_comparable(larger, smaller, request.is_robust)
    is_fitted = found.rank > 0
    adds_nothing = not _further_terms(smaller, larger) and set(smaller.effects) <= set(larger.effects)
    if request.is_robust or not adds_nothing or smaller.intercept > larger.has_constant:
        joint_table = table.on_same_rows(_joint(smaller, larger), request.cov)
        joint = joint_table.fit()
        if (is_fitted & ((joint.estimates.rank > found.rank) | (joint.estimates.nobs < found.nobs))).any():
            raise ValueError(f"{quoted(smaller.text)} is not nested in {quoted(larger.text)}")
    reduced = table.on_same_rows(smaller, "classical")
    if not request.is_robust:
        test = map_fits(linear.compare, found, reduced.fit().estimates)
    else:
        spec = joint_table.spec
        test = map_fits(cached_partial(linear.test_terms_from, spec, len(reduced.coding.terms)), joint.model(spec))
    f_value, p_value = (np.where(is_fitted, values, np.nan) for values in (test.f_value, test.p_value))
    return linear.Test(f_value, np.where(is_fitted, test.df_num, 0), test.df_den, p_value)
