"""From a layout's first pass to its estimates."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from jaxols.inference.basis import Meat, Model, Units
from jaxols.inference.covariance import Covariance, RowLayout, meat_of
from jaxols.inference.estimates import ROUGH, Estimates, estimate, estimate_at_once, with_p_values
from jaxols.inference.status import Status
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, cached_partial
from jaxols.runtime.memory import ONE_MATRIX_COLUMNS
from jaxols.runtime.trees import replace_fits, take_fits
from jaxols.solver import driver
from jaxols.solver.state import FirstPass, Solution, Spec


class Amended(NamedTuple):
    """A first pass, and the state of the few fits for which it did not suffice."""

    first: FirstPass
    fits: np.ndarray
    state: "State"


State: TypeAlias = FirstPass | Amended | Solution
"""What a solution can be had from. A first pass is smaller than its factorisation."""


def solution_of(spec: Spec, state: State) -> Solution:
    if isinstance(state, Solution):
        return state
    if isinstance(state, FirstPass):
        return driver.solve(spec, state)
    whole, index = driver.solve(spec, state.first), state.fits
    return replace_fits(
        whole, index, take_fits(whole, index, len(index)), solution_of(spec, state.state), len(whole.todo)
    )


class Fitted(NamedTuple):
    """A batch of fits, with the fits on the last axis."""

    estimates: Estimates
    state: State | None
    meat: Meat | None = None
    units: Units | None = None
    ready: dict[str, Array] | None = None  # some estimates again, with the fits first

    def model(self, spec: Spec) -> Model:
        if self.state is None:
            raise AttributeError("rolling fits keep no covariance matrices; fit the window's rows to get one")
        return Model(solution_of(spec, self.state), self.meat, self.units)


def finish(layout: RowLayout, solution: Solution, weighted: bool, cov: Covariance, units: Units | None) -> Fitted:
    """Estimates from a solution that has had all its passes."""
    spec, model = layout.spec, Model(solution, meat_of(cov, layout, solution), units)
    return Fitted(
        map_fits(cached_partial(estimate, spec, weighted), model, columns=spec.columns), solution, model.meat, units
    )


def shortcut(spec: Spec, cov: Covariance) -> Callable[[FirstPass, Units | None], Estimates] | None:
    """The function from a first pass to estimates, if those may be all that a batch needs."""
    return cached_partial(estimate_at_once, spec) if cov == "classical" and spec.columns <= ONE_MATRIX_COLUMNS else None


def fit_layout(
    layout: RowLayout, first: FirstPass, cov: Covariance, units: Units | None, found: Estimates | None = None
) -> Fitted:
    """Fit data on the host, given its first pass, and what the `shortcut` `found` if the layout has applied it."""
    if (function := shortcut(layout.spec, cov)) is None:
        solution = driver.solve(layout.spec, first)
        if 4 * np.count_nonzero(rough := driver.wants_trial(solution)) > len(rough):
            solution = driver.solve(layout.spec, driver.with_trial(layout, first, solution.response.coef, rough))
        return finish(layout, driver.settle(layout, solution), first.sums.log_weight is not None, cov, units)
    found = map_fits(function, first, units) if found is None else found
    (index,) = (found.status >= int(Status.UNSETTLED)).nonzero()
    if not len(index):
        return Fitted(found, first, None, units)
    if len(index) <= len(found.status) // 2:
        return _amended(layout, first, units, found, index)
    return _further(layout, first, units, found)


def _further(layout: RowLayout, first: FirstPass, units: Units | None, found: Estimates) -> Fitted:
    if (rough := found.status == ROUGH).any():
        return fit_layout(layout, driver.with_trial(layout, first, found.coef, rough), "classical", units)
    solution = driver.settle(layout, driver.solve(layout.spec, first))
    return finish(layout, solution, first.sums.log_weight is not None, "classical", units)


def _amended(layout: Any, first: FirstPass, units: Units | None, found: Estimates, index: np.ndarray) -> Fitted:
    """On the host, only the fits at `index` pay for more."""
    some_first, some_units, before = take_fits((first, units, found), index, len(index))
    after, state, *_ = _further(layout.select(index), some_first, some_units, before)
    after = map_fits(with_p_values, after) if after.p_value is None else after
    found = replace_fits(found, index, before, after, len(found.status))
    return Fitted(found, Amended(first, index, cast(State, state)), None, units)
