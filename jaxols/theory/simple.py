"""One regressor x (..., n) and an intercept, in closed form."""

import jax.numpy as jnp

from jaxols.runtime.context import Array
from jaxols.theory.notation import formula


@formula
def simple_slope(x: Array, y: Array) -> Array:
    """Σ(x − x̄)(y − ȳ) / Σ(x − x̄)², (...)."""
    return jnp.sum((x - x.mean()) * (y - y.mean())) / jnp.sum((x - x.mean()) ** 2)


@formula
def simple_intercept(x: Array, y: Array) -> Array:
    """ȳ − slope·x̄, (...)."""
    return y.mean() - simple_slope(x, y) * x.mean()


@formula
def simple_gram_inverse(x: Array) -> Array:
    """(XᵀX)⁻¹ = [[Σx²/n, −x̄], [−x̄, 1]] / Σ(x − x̄)² for X = [1 x], (..., 2, 2)."""
    return jnp.array([[jnp.mean(x**2), -x.mean()], [-x.mean(), 1]]) / jnp.sum((x - x.mean()) ** 2)
