"""From a layout's first pass to its estimates."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from jaxols.inference.basis import Meat, Model, Units
from jaxols.inference.covariance import Covariance, RowLayout, meat_of
from jaxols.inference.estimates import Estimates, estimate, estimate_at_once, with_p_values
from jaxols.inference.status import Status
from jaxols.runtime.chunks import cut, each, replace_fits
from jaxols.runtime.context import Array, bind
from jaxols.solver import driver
from jaxols.solver.state import FirstPass, Solution, Spec

_CHEAP_COLUMNS = 40  # up to here, a factorisation costs less to repeat than to store


class Amended(NamedTuple):
    """A first pass, and the solutions of the few fits for which it did not suffice."""

    first: FirstPass
    fits: np.ndarray
    solution: Solution


class Fitted(NamedTuple):
    """A batch of fits, with the fits on the last axis."""

    estimates: Estimates
    state: FirstPass | Amended | Solution | None  # a first pass that sufficed is smaller than its factorisation
    meat: Meat | None = None
    units: Units | None = None
    ready: dict[str, Array] | None = None  # some estimates again, with the fits first

    def model(self, spec: Spec) -> Model:
        if self.state is None:
            raise AttributeError("rolling fits keep no covariance matrices; fit the window's rows to get one")
        solution = self.state.first if isinstance(self.state, Amended) else self.state
        solution = driver.solve(spec, solution) if isinstance(solution, FirstPass) else solution
        if isinstance(self.state, Amended):
            _, index, better = self.state
            solution = replace_fits(solution, index, cut(solution, index, len(index)), better, len(solution.todo))
        return Model(solution, self.meat, self.units)


def finish(layout: RowLayout, solution: Solution, weighted: bool, cov: Covariance, units: Units | None) -> Fitted:
    """Estimates from a solution that has had all its passes."""
    spec, model = layout.spec, Model(solution, meat_of(cov, layout, solution), units)
    return Fitted(each(bind(estimate, spec, weighted), model, columns=spec.columns), solution, model.meat, units)


def shortcut(spec: Spec, cov: Covariance) -> Callable[[FirstPass, Units | None], Estimates] | None:
    """The function from a first pass to estimates, if those may be all that a batch needs."""
    return bind(estimate_at_once, spec) if cov == "classical" and spec.columns <= _CHEAP_COLUMNS else None


def fit_layout(
    layout: RowLayout, first: FirstPass, cov: Covariance, units: Units | None, found: Estimates | None = None
) -> Fitted:
    """Fit data on the host, given its first pass, and what the `shortcut` `found` if the layout has applied it."""
    if found is None and (function := shortcut(layout.spec, cov)):
        found = each(function, first, units)
    if found is not None and found.status.max(initial=0) < Status.UNSETTLED:
        return Fitted(found, first, None, units)
    if found is not None:
        index = np.flatnonzero(found.status >= int(Status.UNSETTLED))
        if len(index) <= len(found.status) // 2:
            return _amended(layout, first, units, found, index)
    return settled(layout, first, cov, units)


def settled(layout: RowLayout, first: FirstPass, cov: Covariance, units: Units | None) -> Fitted:
    solution = driver.settle(layout, driver.solve(layout.spec, first))
    return finish(layout, solution, first.sums.log_weight is not None, cov, units)


def _amended(layout: Any, first: FirstPass, units: Units | None, found: Estimates, index: np.ndarray) -> Fitted:
    """On the host, only the fits at `index` pay for more."""
    some_first, some_units, before = cut((first, units, found), index, len(index))
    after, solution, *_ = settled(layout.select(index), some_first, "classical", some_units)
    after = each(with_p_values, after)
    found = replace_fits(found, index, before, after, len(found.status))
    return Fitted(found, Amended(first, index, cast(Solution, solution)), None, units)
