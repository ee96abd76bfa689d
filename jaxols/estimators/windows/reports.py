"""What is kept of each window's model. These run in the kernel that solves the window, so that no model is stored."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxols.inference import linear
from jaxols.inference.baselines import hide_shifted_terms
from jaxols.inference.basis import Model, Units
from jaxols.inference.discounting import DecaySums, discounted_model, estimate_discounted
from jaxols.inference.errors import Errors, Needs
from jaxols.inference.estimates import Estimates, estimate
from jaxols.inference.status import Status
from jaxols.layouts.rolling.windows import Rule
from jaxols.runtime.context import Array, Tree
from jaxols.solver.state import Solution, Spec, Todo


class Extras(NamedTuple):
    """What a report needs besides the model, with the windows last."""

    units: Units | None
    least: Array  # min_obs
    margins: Array | None = None  # see `hide_shifted_terms`
    arguments: Tree = ()  # of a function of the model


class Found(NamedTuple):
    """Each window's estimates, and the statistics of a robust covariance that do not follow from them."""

    estimates: Estimates
    f_value: Array | None = None
    lags: Array | None = None


def check_errors(errors: Errors, rule: Rule) -> None:
    """Refuse robust errors beside a half-life."""
    if rule.halflife is not None and errors.needs is not Needs.NOTHING:
        raise ValueError(
            f"{errors.name} errors cannot be combined with a halflife, whose errors have a formula of their own; "
            "leave out one of cov and halflife"
        )


def _has_enough(model: Model, extras: Extras) -> Array:
    return model.solution.design.nobs >= extras.least


def _own(model: Model, extras: Extras) -> Model:
    """The model in its user's units. A solution with work to do is not usable, so too few rows give NaN."""
    todo = jnp.where(_has_enough(model, extras), model.solution.todo, jnp.int8(Todo.REFINE))
    return Model(model.solution._replace(todo=todo), model.meat, extras.units)


def estimates(spec: Spec, weighted: bool, model: Model, decayed: DecaySums | None, extras: Extras) -> Estimates:
    """The window's estimates."""
    model = _own(model, extras)
    found = estimate(spec, weighted, model) if decayed is None else estimate_discounted(spec, model, decayed)
    if extras.margins is not None:
        found = hide_shifted_terms(spec, model, found, extras.margins)
    return found._replace(status=jnp.where(_has_enough(model, extras), found.status, jnp.int8(Status.TOO_FEW_ROWS)))


def everything(spec: Spec, weighted: bool, model: Model, decayed: DecaySums | None, extras: Extras) -> Found:
    """All that a result needs if it cannot fit the window again."""
    found = estimates(spec, weighted, model, decayed, extras)
    if model.meat is None:
        return Found(found)
    return Found(found, f_value(spec, _own(model, extras)), chosen_lags(spec, _own(model, extras)))


def chosen_lags(spec: Spec, model: Model) -> Array | None:
    """The lags that the window chose for its errors, or None if it had no choice."""
    if model.meat is None or model.meat.lags is None:
        return None
    return jnp.where(model.usable, model.meat.lags, 0)


def f_value(spec: Spec, model: Model) -> Array:
    """Wald's statistic for all the terms but the intercept."""
    return linear.test_terms_from(spec, int(spec.intercept), model).f_value


def covariance(spec: Spec, model: Model) -> Array:
    """The covariance of the coefficients, (p, p, windows)."""
    return linear.covariance(spec, model, estimate(spec, False, model).std_error)


def of_model(
    function: Callable[..., Tree], spec: Spec, model: Model, decayed: DecaySums | None, extras: Extras
) -> Tree:
    """`function(spec, model, *extras.arguments)`, for the window's model with its covariance."""
    model = _own(model, extras)
    return function(spec, model if decayed is None else discounted_model(model, decayed), *extras.arguments)


def solution(model: Model, decayed: DecaySums | None, extras: Extras) -> Solution:
    """The window's whole solution, which takes much room."""
    return _own(model, extras).solution
