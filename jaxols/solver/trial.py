"""The trial: a pass over the residuals of fits whose design is sound, but whose RSS lost digits.

It costs far less than refinement, and is all that a fit with R² near 1 needs.
"""

import jax.numpy as jnp

from jaxols.runtime.context import Array, cached_partial
from jaxols.runtime.unrolling import materialise, unrolled
from jaxols.solver import small, updates
from jaxols.solver.compensated import Pairing, pairing
from jaxols.solver.state import FirstPass, Spec, Todo, beside


def is_wanted(todo: Array) -> Array:
    """From each fit's verdict on its first pass, in float64. float32 needs more than a trial gives."""
    return todo == int(Todo.REFINE)


def _coefficients(spec: Spec, first: FirstPass) -> Array:
    solution = updates.solve_first_pass(spec, first)
    return jnp.where(is_wanted(solution.todo), solution.response.coef, 0)


def plan(spec: Spec, first: FirstPass) -> tuple[Array, Pairing]:
    """The coefficients to try, with zeros for a fit that wants no trial, and their pairing with Z's columns."""
    coef = materialise(unrolled(cached_partial(_coefficients, spec), spec.columns)(first))

    # A column's values are within its norm at a typical weight. A far lighter row may not be, and gains no bits.
    sums = first.sums
    weight_scale = first.scaling.weight_scale
    weight = 1 if sums.log_weight is None else jnp.exp(sums.log_weight / sums.nobs)
    if weight_scale is not None:
        weight = weight * weight_scale
    bounds = jnp.sqrt(small.diagonal(small.unpack(sums.gram)) / weight)
    return coef, pairing(bounds, beside(-coef, jnp.ones(1, coef.dtype)))
