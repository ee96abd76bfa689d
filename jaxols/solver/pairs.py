"""Arithmetic in twice the working precision, on numbers that are held as a high and a low part."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxols.runtime import floats
from jaxols.runtime.context import Array
from jaxols.solver.compensated import two_product, two_sum


class Pair(NamedTuple):
    high: Array
    low: Array

    @classmethod
    def of(cls, exact: Array) -> "Pair":
        return cls(exact, jnp.zeros_like(exact))

    def map(self, function: Callable[[Array], Array]) -> "Pair":
        """With a `function` that moves or picks values, or scales them exactly."""
        return Pair(function(self.high), function(self.low))


ZERO, ONE = Pair(0.0, 0.0), Pair(1.0, 0.0)


def where(condition: Array, a: Pair, b: Pair) -> Pair:
    return Pair(jnp.where(condition, a.high, b.high), jnp.where(condition, a.low, b.low))


def plus(a: Pair, b: Pair) -> Pair:
    """The low parts pile up, so a long sum or a difference needs to be `tidied`."""
    high, lost = two_sum(a.high, b.high)
    return Pair(high, lost + (a.low + b.low))


def tidied(a: Pair) -> Pair:
    """With all that it can hold in the high part."""
    high = a.high + a.low
    return Pair(high, a.low - (high - a.high))


def times(a: Pair, b: Pair) -> Pair:
    high, low = two_product(a.high, b.high)
    return Pair(high, low + (a.high * b.low + a.low * b.high))


def scaled(a: Pair, factor: Array) -> Pair:
    high, low = two_product(a.high, factor)
    return Pair(high, low + a.low * factor)


def over(a: Pair, b: Pair, inverse: Array) -> Pair:
    """a / b, given about 1 / b. It is 0 where that `inverse` is."""
    # Rounding it to fewer bits keeps this product out of any fused multiply-add, which would use all of its bits.
    quotient = floats.shortened(a.high * inverse, jnp.finfo(inverse.dtype).nmant - 1)
    back = scaled(b, quotient)
    return Pair(quotient, ((a.high - back.high) + (a.low - back.low)) * inverse)
