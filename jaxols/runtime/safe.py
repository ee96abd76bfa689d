"""Operations whose derivatives stay finite where their values are undefined."""

import jax.numpy as jnp
from jax import Array, lax


def inverse(x: Array, defined: Array) -> Array:
    """1 / x, and 0 where it is not `defined`."""
    return jnp.where(defined, 1 / jnp.where(defined, x, 1), 0)


def sqrt(x: Array) -> Array:
    positive = x > 0
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, x, 1)), 0)


def divide(a: Array, b: Array) -> Array:
    """a / b, with the infinities and NaNs of IEEE division."""
    regular = jnp.isfinite(a) & jnp.isfinite(b) & (b != 0)
    return jnp.where(regular, jnp.where(regular, a, 0) / jnp.where(regular, b, 1), lax.stop_gradient(a / b))


def or_nan(defined: Array, x: Array | float) -> Array:
    return jnp.where(defined, x, jnp.nan)
