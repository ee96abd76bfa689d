"""The test of a fit against a smaller model that is nested in it."""

import numpy as np

from jaxols.formulas import parsing
from jaxols.formulas.parsing import Formula
from jaxols.inference import linear
from jaxols.inference.estimates import Estimates
from jaxols.messages import quoted
from jaxols.runtime.chunks import each
from jaxols.runtime.context import bind
from jaxols.tables.sources import Table


def _further_terms(formula: Formula, known: Formula) -> tuple[parsing.Term, ...]:
    have = set(map(frozenset, known.terms))
    return tuple(term for term in formula.terms if frozenset(term) not in have)


def _joint(smaller: Formula, larger: Formula) -> Formula:
    """The terms of `smaller`, and after them what `larger` adds. An intercept that it adds is a column of ones."""
    ones = parsing.parse("y ~ I(1)", ["y"], [], {}).terms if larger.intercept > smaller.intercept else ()
    return smaller._replace(terms=(*smaller.terms, *_further_terms(larger, smaller), *ones))


def compare(table: Table, found: Estimates, smaller: Formula) -> linear.Test:
    """Under the fit's covariance, so with a robust one this is the Wald test of the terms that `smaller` lacks."""
    larger, cov = table.request.formula, table.request.cov
    if smaller.responses != larger.responses:
        raise ValueError(f"{quoted(smaller.text)} must have the response of {quoted(larger.text)}")
    is_fitted = found.rank > 0
    if cov != "classical" or _further_terms(smaller, larger) or smaller.intercept > larger.intercept:
        joint_table = table.on_same_rows(_joint(smaller, larger), cov)
        joint = joint_table.fit()
        if (is_fitted & ((joint.estimates.rank > found.rank) | (joint.estimates.nobs < found.nobs))).any():
            raise ValueError(f"{quoted(smaller.text)} is not nested in {quoted(larger.text)}")
    reduced = table.on_same_rows(smaller, "classical")
    if cov == "classical":
        test = each(linear.compare, found, reduced.fit().estimates)
    else:
        spec = joint_table.spec
        test = each(bind(linear.test_terms_from, spec, len(reduced.coding.terms)), joint.model(spec))
    f_value, p_value = (np.where(is_fitted, values, np.nan) for values in (test.f_value, test.p_value))
    return linear.Test(f_value, np.where(is_fitted, test.df_num, 0), test.df_den, p_value)
