"""Inference for a fit whose older rows are being forgotten, though they are no noisier than recent ones.

With decay λ, the user's weights v and W = ΛV, let A = (XᵀWX)⁻¹ and M = XᵀΛ²VX. The covariance of the coefficients
is σ²·AMA, an unbiased σ² is the RSS over Σλ − tr AM, and the rows are worth (Σλ)² / Σλ² of equal weight.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxols.inference import basis
from jaxols.inference.basis import Meat, Model
from jaxols.inference.estimates import Discounted, Estimates, estimate
from jaxols.runtime import safe, unrolling
from jaxols.solver import small
from jaxols.solver.elimination import Floors, eliminate
from jaxols.solver.state import Limits, Solution, Spec

_LEAST_FREEDOM = 1e-8  # as a share of Σλ: less is the rounding of tr AM


class DecaySums(NamedTuple):
    """What inference needs besides the solution, with the fits last."""

    gram: Array  # (p, p, fits): M for the orthogonal design XU
    decay: Array  # Σλ
    squared_decay: Array  # Σλ²


def _orthonormal_coefficients(solution: Solution) -> Array:
    """√D·U⁻¹β, by back substitution. All but the first are 0 exactly when all but the first of β are."""
    design = solution.design
    terms = len(design.norms)
    above_diagonal = design.upper - small.identity(terms, design.upper.dtype)

    def substitute(step: Array, coef: Array) -> Array:
        column = lax.dynamic_index_in_dim(above_diagonal, terms - 1 - step, 1, keepdims=False)
        return coef - column * lax.dynamic_index_in_dim(coef, terms - 1 - step)

    return unrolling.loop(terms, substitute, solution.response.coef) * safe.sqrt(design.norms)


def _f_value(spec: Spec, solution: Solution, shape: Array, variance: Array) -> Array:
    """The Wald test of all slopes, whose covariance on the orthonormal design is `variance` times `shape`."""
    first = int(spec.intercept)
    if spec.terms == first:
        return jnp.full_like(variance, jnp.nan)
    slopes = _orthonormal_coefficients(solution)[first:]
    count = solution.design.rank - first
    zeros = jnp.zeros_like(slopes)
    # Eliminating S from [[S, g], [gᵀ, 0]] leaves −gᵀS⁻¹g.
    top = jnp.concatenate([shape[first:, first:], slopes[:, None]], 1)
    bordered = jnp.concatenate([top, jnp.concatenate([slopes, zeros[:1]])[None]])
    _, left = eliminate(Limits.of(spec, shape.dtype), bordered, Floors(zeros, zeros, count))
    return safe.or_nan(count > 0, safe.divide(-left, count * variance))


class _Spread(NamedTuple):
    shape: Array  # AM, on the orthonormal design
    freedom: Array  # Σλ − tr AM
    has_sigma: Array
    variance: Array
    df: Array


def _spread(model: Model, sums: DecaySums) -> _Spread:
    design, response, _ = model.solution
    inverse = basis.inverse_lengths(design)
    shape = sums.gram * inverse[:, None] * inverse[None]
    freedom = sums.decay - small.total(small.diagonal(shape))
    has_sigma = model.usable & (model.df_resid > 0) & (freedom > _LEAST_FREEDOM * sums.decay)
    variance = response.rss * safe.inverse(freedom, has_sigma)
    effective_rows = sums.decay**2 * safe.inverse(sums.squared_decay, sums.squared_decay > 0)
    df = jnp.where(has_sigma, jnp.maximum(effective_rows - design.rank, 0), 0)
    return _Spread(shape, freedom, has_sigma, variance, df)


def discounted_model(model: Model, sums: DecaySums) -> Model:
    """The model with the covariance and degrees of freedom of a fit whose weights include the decay."""
    spread = _spread(model, sums)
    return model._replace(meat=Meat(spread.shape * spread.variance, df=spread.df))


def estimate_discounted(spec: Spec, model: Model, sums: DecaySums) -> Estimates:
    """As `estimate`, where the solution's weights include the decay."""
    design, response, _ = model.solution
    shape, freedom, has_sigma, variance, df = _spread(model, sums)
    found = estimate(spec, False, discounted_model(model, sums))
    to_user = jnp.sqrt(1 / design.weight_scale) / model.response_scale
    total_freedom = sums.decay - shape[0, 0] if spec.intercept else sums.decay
    discounted = Discounted(
        rss=safe.or_nan(model.usable, response.rss * to_user * to_user),
        adj_r2=safe.or_nan(has_sigma, 1 - safe.divide(total_freedom, freedom * (1 + found.ess_over_rss))),
        f_value=safe.or_nan(df > 0, _f_value(spec, model.solution, shape, variance)),
    )
    return found._replace(sigma=safe.or_nan(has_sigma, safe.sqrt(variance) * to_user), discounted=discounted)
