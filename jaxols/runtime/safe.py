"""Operations whose derivatives stay finite where their values are undefined."""

import jax.numpy as jnp
from jax import Array, custom_jvp

from jaxols.runtime.context import usual_promotion


def inverse(x: Array, defined: Array) -> Array:
    """1 / x, and 0 where it is not `defined`."""
    return jnp.where(defined, 1 / jnp.where(defined, x, 1), 0)


def sqrt(x: Array) -> Array:
    positive = x > 0
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, x, 1)), 0)


@custom_jvp
def divide(a: Array, b: Array) -> Array:
    """a / b, with the infinities and NaNs of IEEE division."""
    return a / b


@divide.defjvp
@usual_promotion()
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Without b², which can underflow."""
    a, b = primals
    da, db = tangents
    quotient = divide(*primals)
    regular = jnp.isfinite(a) & jnp.isfinite(b) & (b != 0)
    change = (jnp.where(regular, da, 0) - jnp.where(regular, quotient, 0) * db) / jnp.where(regular, b, 1)
    return quotient, jnp.where(regular, change, 0)


def or_nan(defined: Array, x: Array | float) -> Array:
    return jnp.where(defined, x, jnp.nan)
