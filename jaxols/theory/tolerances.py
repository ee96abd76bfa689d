"""How far rounding can move each kind of result: first-order bounds for a backward stable solver.

They are relative to ‖y‖ and to the columns' norms, so units do not matter.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxols.runtime.context import Array

# `ols` accepts one pass over XᵀX where that amplifies rounding by less than this.
_ONE_PASS_GROWTH = 1e3


class Rounding(NamedTuple):
    """The relative errors that a fit's arithmetic is allowed."""

    arithmetic: Array  # relative error of a sum over the rows, in the working precision
    coef: Array  # relative error allowed to the solver that gave β̂, in its own precision

    @classmethod
    def of(cls, rows: Array, terms: int, working_eps: Array, coef_eps: Array) -> "Rounding":
        """The allowances for a fit of this size."""
        # Not √rows: repeated values, as in a constant or a dummy, all round the same way.
        arithmetic = working_eps * (rows + 16 * (terms + 1))
        return cls(arithmetic, arithmetic + 8 * coef_eps)


class Tolerances(NamedTuple):
    """The largest relative gap that rounding could leave in each kind of result."""

    algebra: Array  # two ways to compute a product
    algebra_at_fit: Array  # the same, with the cancellation in Xβ̂
    stationary: Array  # Xᵀe
    fitted: Array  # Xβ̂
    coef: Array  # β̂
    gram: Array  # anything solved through XᵀX


def nonzero(size: Array) -> Array:
    """The size, or 1 in place of 0, to divide by."""
    return jnp.where(size == 0, 1, size)


def inverse_factor(R: Array) -> Array:
    """The inverse of a triangular R."""
    return solve_triangular(R, jnp.eye(len(R), dtype=R.dtype))


def condition(X: Array, R: Array) -> Array:
    """κ: the norm of the pseudo-inverse of X = QR, with its columns scaled to length 1."""
    return jnp.linalg.norm(jnp.linalg.norm(X, axis=0)[:, None] * inverse_factor(R))


def magnitude(beta: Array, X: Array, y: Array) -> Array:
    """The size of the terms of y − Xβ, before they cancel."""
    return nonzero(jnp.linalg.norm(y) + jnp.linalg.norm(X, axis=0) @ jnp.abs(beta))


def for_fit(rounding: Rounding, kappa: Array, beta: Array, X: Array, y: Array) -> Tolerances:
    """The tolerances for one fit, whose design has the condition number `kappa`."""
    size = magnitude(beta, X, y)
    cancellation = size / nonzero(jnp.linalg.norm(y))
    sensitivity = 1 + kappa * jnp.linalg.norm(y - X @ beta) / size
    one_pass = jnp.minimum(kappa**2, _ONE_PASS_GROWTH)
    return Tolerances(
        algebra=rounding.arithmetic,
        algebra_at_fit=rounding.arithmetic * cancellation,
        stationary=rounding.coef * cancellation,
        fitted=(rounding.coef * sensitivity + rounding.arithmetic * jnp.sqrt(one_pass)) * cancellation,
        coef=rounding.coef * kappa * sensitivity + rounding.arithmetic * one_pass,
        gram=rounding.arithmetic * kappa**2,
    )
