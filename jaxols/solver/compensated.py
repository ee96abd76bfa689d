"""Sums and products to twice the working precision, as (high, low) pairs.

Every product here is exact or only feeds a low part, so fused multiply-adds cannot spoil a result.
"""

import jax.numpy as jnp
from jax import Array, lax


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def _halves(a: Array) -> tuple[Array, Array]:
    info = jnp.finfo(a.dtype)
    high = lax.reduce_precision(a, info.nexp, (info.nmant - 1) // 2)
    return high, a - high


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    leading, middle = a_high * b_high, a_high * b_low + a_low * b_high
    high = leading + middle
    return high, (middle - (high - leading)) + a_low * b_low


def summable_product(a: Array, a_low: Array, b: Array, b_low: Array, bound: Array) -> tuple[Array, Array]:
    """The product of two pairs, split so that high parts add up without rounding, in any order.

    `bound` is at least the sum of the products' magnitudes. High parts lie on a grid that is as coarse as
    that sum needs, so an ordinary sum, over any layout, is enough to compensate.
    """
    high, low = two_product(a, b)
    grid = 4 * bound
    coarse = (high + grid) - grid
    return coarse, (high - coarse) + (low + (a * b_low + a_low * b))


def power_of_two(x: Array) -> Array:
    """The power of two nearest to `x`, within the range where it and its inverse are normal numbers."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(jnp.clip(x, 2 * info.tiny, 0.5 / info.tiny), info.nexp, 0)
