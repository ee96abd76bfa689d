"""Finds the terms that would change meaning in a fit that lacks a level of a factor.

Without its baseline, a factor's last dummy is aliased, and the solver measures the other levels against
that one. Those numbers answer another question than the same terms in other fits, so they become NaN.
"""

import numpy as np

from jaxols.inference import linear
from jaxols.inference.fitting import Fitted
from jaxols.inference.status import Status
from jaxols.runtime.chunks import cut, each
from jaxols.runtime.context import bind
from jaxols.solver.state import Spec
from jaxols.tables.coding import Coding, Part


def _margins(coding: Coding) -> np.ndarray:
    """[i, j]: whether term i is among those that the factors of term j are coded against, or beside."""

    def split(product: list[Part]) -> tuple[frozenset[str], frozenset[str]]:
        numeric = frozenset(part.factor.name for part in product if part.table is None)
        return numeric, frozenset(part.factor.name for part in product) - numeric

    def spans_constant(product: list[Part]) -> bool:
        return all(part.table is None or len(part.table) == part.table.shape[1] for part in product)

    owners = coding.owners()
    products = list({id(product): product for product in owners}.values())
    table = np.array([
        [bool(b[1]) and a[0] == b[0] and (a[1] <= b[1] or spans_constant(product)) for b in map(split, products)]
        for product, a in zip(products, map(split, products), strict=True)
    ])  # fmt: skip
    number = {id(product): i for i, product in enumerate(products)}
    index = [number[id(product)] for product in owners]
    return table[np.ix_(index, index)]


def hide_shifted_terms(spec: Spec, coding: Coding, fitted: Fitted) -> Fitted:
    found = fitted.estimates
    index = np.flatnonzero((found.rank < spec.terms) & (found.rank > 0)) if coding.levels else ()
    if not len(index):
        return fitted
    model = cut(fitted, np.asarray(index), len(index)).model(spec)
    involved = each(bind(linear.dependencies, spec), model)
    involved = np.broadcast_to(involved, (spec.terms, spec.terms, len(index)))
    structural = ~(involved & ~_margins(coding)[..., None]).any(0)
    hidden = (involved & structural).any(1) & ~np.isnan(found.coef[:, index])

    coef, std_error, status = (np.array(a) for a in (found.coef, found.std_error, found.status))
    for values in (coef, std_error):
        values[:, index] = np.where(hidden, np.nan, values[:, index])
    status[index] = np.where(hidden.any(0), np.maximum(status[index], Status.MISSING_LEVEL), status[index])
    return fitted._replace(estimates=found._replace(coef=coef, std_error=std_error, status=status))
