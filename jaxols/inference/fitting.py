"""From a layout's first pass to its estimates."""

from typing import NamedTuple

from jaxols.inference.basis import Meat, Model, Units
from jaxols.inference.covariance import Covariance, RowLayout, meat_of
from jaxols.inference.estimates import Estimates, estimate, estimate_at_once
from jaxols.inference.status import Status
from jaxols.runtime.chunks import each
from jaxols.runtime.context import bind
from jaxols.solver import driver, small
from jaxols.solver.state import FirstPass, Solution, Spec


class Fitted(NamedTuple):
    """A batch of fits, with the fits on the last axis."""

    estimates: Estimates
    state: FirstPass | Solution | None  # a first pass that sufficed is smaller than its factorisation
    meat: Meat | None = None
    units: Units | None = None

    def model(self, spec: Spec) -> Model:
        if self.state is None:
            raise AttributeError("rolling fits keep no covariance matrices; fit the window's rows to get one")
        solution = driver.solve(spec, self.state) if isinstance(self.state, FirstPass) else self.state
        return Model(solution, self.meat, self.units)


def finish(
    layout: RowLayout, solution: Solution, weighted: bool, cov: Covariance, units: Units | None
) -> Fitted:
    """Estimates from a solution that has had all its passes."""
    spec, model = layout.spec, Model(solution, meat_of(cov, layout, solution), units)
    return Fitted(each(bind(estimate, spec, weighted), model), solution, model.meat, units)


def fit_layout(layout: RowLayout, first: FirstPass, cov: Covariance, units: Units | None = None) -> Fitted:
    """Fit concrete data, given its first pass."""
    spec, size = layout.spec, layout.spec.terms + 1
    if cov == "classical" and size <= small.NARROW:
        estimates = each(bind(estimate_at_once, spec), first, units, workspace=size**2)
        if estimates.status.max(initial=0).item() < Status.UNSETTLED:
            return Fitted(estimates, first, None, units)
    solution = driver.settle(layout, driver.solve(spec, first))
    return finish(layout, solution, first.sums.log_weight is not None, cov, units)
