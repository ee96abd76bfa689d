"""The digamma function and its derivatives, for NumPy and JAX alike. JAX's own hold constants that a TPU cannot."""

import math

import numpy as np

from jaxols.runtime.context import Array, numpy_for

_STEPS = 12  # of the recurrence, after which the asymptotic series has float64's digits
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # numbers 2, 4, 6 and so on


def polygamma(order: int, x: Array) -> Array:
    """The derivative number `order` + 1 of log Γ, at x > 0. The order 0 is digamma."""
    xp = numpy_for(x)
    x = xp.asarray(x)
    steps = (1 / (x[..., None] + np.arange(_STEPS, dtype=x.dtype))) ** (order + 1)
    inverse = 1 / (x + _STEPS)
    series = 0.0
    for k, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        series = (series + bernoulli * math.factorial(2 * k + order - 1) / math.factorial(2 * k)) * inverse**2
    leading = xp.log(inverse) if order == 0 else math.factorial(order - 1)
    rest = (leading + math.factorial(order) * inverse / 2 + series) * inverse**order
    return (-1) ** (order + 1) * (math.factorial(order) * steps.sum(-1) + rest)
