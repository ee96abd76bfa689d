"""Sums and products to twice the working precision, as (high, low) pairs.

Every product here is exact or only feeds a low part, so fused multiply-adds cannot spoil a result.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxols.runtime import floats


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def _halves(a: Array) -> tuple[Array, Array]:
    high = floats.shortened(a, (jnp.finfo(a.dtype).nmant - 1) // 2)
    return high, a - high


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    leading = a_high * b_high
    middle = a_high * b_low + a_low * b_high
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


class Pairing(NamedTuple):
    """A grid for each column, and the factor that it is multiplied by, as a pair. All are (columns, fits)."""

    grid: Array
    high: Array
    low: Array


def pairing(bounds: Array, factors: Array) -> Pairing:
    """A value within its bound keeps half its bits on the grid, and its factor as many as leave their sum exact."""
    half = 2.0 ** (jnp.finfo(bounds.dtype).nmant // 2)
    bounds = 2 * power_of_two(jnp.where(bounds > 0, bounds, 1))
    factor_grid = 6 * half * power_of_two((jnp.abs(factors) * bounds).sum(0)) / bounds
    high = (factors + factor_grid) - factor_grid
    return Pairing(1.5 * half * bounds, high, factors - high)


def on_grid(a: Array, a_low: Array, grid: Array) -> tuple[Array, Array]:
    coarse = (a + grid) - grid
    return coarse, (a - coarse) + a_low


def paired_product(a: Array, a_low: Array, grid: Array, b: Array, b_low: Array) -> tuple[Array, Array]:
    """As `summable_product`, but cheaper, to about one and a half times the working precision."""
    coarse, rest = on_grid(a, a_low, grid)
    return coarse * b, coarse * b_low + rest * (b + b_low)


def power_of_two(x: Array) -> Array:
    """The power of two nearest to `x`, within the range where it and its inverse are normal numbers."""
    tiny = floats.range_of(x.dtype).tiny
    return floats.shortened(jnp.clip(x, 2 * tiny, 0.5 / tiny), 0)
