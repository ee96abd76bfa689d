"""The F distribution, at a fixed cost for each value."""

import math

import jax.numpy as jnp
from jax import Array, lax

_DEPTH = 96
_SERIES_FROM = 10
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _stirling_remainder(z: Array) -> Array:
    """log Γ(z) less Stirling's formula. Not by JAX's `gammaln`, whose constants are beyond a TPU's range."""
    is_low = z < _SERIES_FROM
    low = jnp.where(is_low, z, 1)
    inverse = 1 / jnp.where(is_low, z + _SERIES_FROM, z)
    series = inverse * jnp.polyval(jnp.asarray(_STIRLING[::-1], z.dtype), inverse * inverse)
    # Γ(z + 1) = z Γ(z) raises a low z to where the series holds.
    step = 1 / (low + _SERIES_FROM)
    rising = math.prod((low + i) * step for i in range(_SERIES_FROM))
    return series - jnp.where(is_low, (low - 0.5) * jnp.log(low * step) + _SERIES_FROM + jnp.log(rising), 0)


def _log_near_one(value: Array, excess: Array) -> Array:
    """log(value), where `excess` is value − 1 without cancellation."""
    return jnp.where(excess > -0.5, jnp.log1p(jnp.maximum(excess, -0.5)), jnp.log(value))


def log_p(f: Array, df_num: Array, df_den: Array) -> Array:
    """log P(F > f), for floating-point arrays of one shape and type.

    The tail is the incomplete beta function I_x(a, b), with a = df_den/2, b = df_num/2 and
    x = a / (a + bf). It comes from DiDonato and Morris's continued fraction, evaluated from the bottom.
    """
    defined = (df_num > 0) & jnp.isfinite(df_num) & (df_den > 0) & ~jnp.isnan(f)
    regular = defined & (f > 0) & jnp.isfinite(f)
    normal_limit = float(jnp.finfo(f.dtype).eps) ** -1.5
    a = jnp.where(defined, jnp.minimum(df_den, normal_limit), 2) / 2
    b = jnp.where(defined, df_num, 2) / 2
    ratio = jnp.where(regular, f, 1)

    # Everything is divided by max(f, 1), so that b·f cannot overflow.
    one, ratio = jnp.where(ratio > 1, 1 / ratio, 1), jnp.where(ratio > 1, 1, ratio)
    whole = a * one + b * ratio
    x = a * one / whole
    y = b * ratio / whole
    gap = (ratio - one) / whole
    remainders = _stirling_remainder(jnp.stack([a + b, a, b]))
    log_front = (
        a * _log_near_one((a + b) * one / whole, -b * gap)
        + b * _log_near_one((a + b) * ratio / whole, a * gap)
        + jnp.log(a / (a + b) * b) / 2
        - _HALF_LOG_TWO_PI
        + (remainders[0] - remainders[1] - remainders[2])
    )

    # Near and below the mode, the other tail converges faster.
    distance = a * b * gap
    flip = distance < 1.5 * jnp.minimum(1, a / 8) * x
    a, b, x, y = (jnp.where(flip, v, u) for u, v in ((a, b), (b, a), (x, y), (y, x)))
    offset = 1 + jnp.where(flip, -distance, distance)

    def deeper(i: Array, below: Array) -> Array:
        n = (_DEPTH - i).astype(f.dtype)
        inverse = 1 / (a + 2 * n - 1)
        w = n * (b - n) * x * inverse
        numerator = (a + n - 1) * inverse * (a + b + n - 1) * x * w
        return numerator / (n + w + (a + n) / (a + 2 * n + 1) * (offset + n * (1 + y)) + below)

    fraction = lax.fori_loop(0, _DEPTH, deeper, jnp.zeros_like(x), unroll=2)
    log_tail = log_front - jnp.log(a / (a + 1) * offset + fraction)
    value = jnp.where(flip, jnp.log1p(-jnp.exp(jnp.where(flip, log_tail, -1))), log_tail)
    return jnp.where(regular, value, jnp.where(defined, jnp.where(f > 0, -jnp.inf, 0), jnp.nan))
