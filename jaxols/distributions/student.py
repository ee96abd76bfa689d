"""Student's t distribution, at a fixed cost for each value."""

import math
from collections.abc import Sequence
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxols.runtime import floats
from jaxols.runtime.context import usual_promotion

_SERIES_TERMS = 12
_EXPANSION_TERMS = 7
_NEWTON_STEPS = 6
_ERFCX_SCALE = 4.0


def _polynomial(coefficients: Sequence[Array | float], x: Array) -> Array:
    """By Estrin's scheme, whose steps do not wait for each other as Horner's do."""
    while len(coefficients) > 1:
        paired = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
        coefficients = [*paired, *coefficients[2 * len(paired) :]]
        x = x * x
    return jnp.asarray(coefficients[0])


@cache
def _erfcx_polynomial() -> list[float]:
    """(z + K)·exp(z²)·erfc(z), interpolated as a polynomial in (z − K) / (z + K)."""

    def scaled(node: float) -> float:
        z = _ERFCX_SCALE * (1 + node) / (1 - node)
        if z < 2:
            return (z + _ERFCX_SCALE) * math.exp(z * z) * math.erfc(z)
        fraction = z
        for depth in range(200, 0, -1):  # Laplace's continued fraction
            fraction = z + depth / 2 / fraction
        return (z + _ERFCX_SCALE) / (fraction * math.sqrt(math.pi))

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(scaled), 20)).tolist()


@cache
def _expansion() -> tuple[list[float], list[float]]:
    """Taylor coefficients in w² of (sinh(w/2) / (w/2))^(−1/2), and their integrals against e^(−w)/√(πw)."""
    sinh = [0.25**i / math.factorial(2 * i + 1) for i in range(_EXPANSION_TERMS)]
    taylor = [1.0]
    for i in range(1, _EXPANSION_TERMS):
        taylor.append(sum((m / 2 - i) * sinh[m] * taylor[i - m] for m in range(1, i + 1)) / i)
    return taylor, [c * math.gamma(2 * i + 0.5) / math.sqrt(math.pi) for i, c in enumerate(taylor)]


def _log_tail_and_slope(t: Array, df: Array) -> tuple[Array, Array]:
    """log P(|T| > t) and minus its derivative, for finite t ≥ 0.

    The tail is the incomplete beta function I_x(a, 1/2), with a = df/2 and x = df / (df + t²). A series
    raises a far enough for DiDonato and Morris's expansion in incomplete gamma functions to give the
    rest. Both parts are divided by x^a, so that neither underflows.
    """
    a = df / 2
    ratio = t * lax.rsqrt(df)
    cap = math.sqrt(floats.range_of(t.dtype).max) / 4
    capped = jnp.minimum(ratio, cap)
    x = 1 / (1 + capped * capped)
    is_capped = ratio > cap
    w = jnp.where(is_capped, 2, 1) * jnp.log1p(jnp.where(is_capped, ratio, capped * capped))
    root_x = jnp.sqrt(x)

    big = a + (_SERIES_TERMS - 0.25)
    step = 1 / big
    series = jnp.zeros_like(x)
    numerator = jnp.ones_like(a)
    denominator = jnp.ones_like(a)
    for i in reversed(range(_SERIES_TERMS)):  # Horner's rule over a common denominator
        above = (a + (i + 1)) * step
        below = (a + (i + 0.5)) * step
        numerator = numerator * above
        denominator = denominator * below
        series = series * (x * below) + numerator
    normaliser = jnp.sqrt(big / math.pi) / ((a + _SERIES_TERMS) * denominator)
    head = normaliser * series * capped * root_x

    root_u = jnp.sqrt(big * w)
    shrink = 1 / (root_u + _ERFCX_SCALE)
    erfcx = _polynomial(_erfcx_polynomial(), (root_u - _ERFCX_SCALE) * shrink) * shrink
    taylor, integrals = _expansion()
    whole = _polynomial(integrals, step * step)
    small_w = jnp.minimum(w, 8)  # beyond this the factor x^big has made the rest negligible
    gamma = jnp.zeros_like(w)
    extra = jnp.zeros_like(w)  # what each incomplete gamma function adds to its share of erfcx
    power = step
    for i, coefficient in enumerate(taylor[1:]):
        order = 2 * i + 0.5
        gamma = order * (order + 1) * (step * step) * gamma + (small_w + (order + 1) * step) * power
        extra = extra + coefficient * gamma
        power = power * (small_w * small_w)
    rest = whole * erfcx + root_u * (extra * math.pi**-0.5)
    scaled = head + rest * (x ** (_SERIES_TERMS - 1) * root_x * jnp.sqrt(root_x))

    log_p = jnp.log(scaled * (1 / whole)) - a * w
    slope = normaliser * numerator * jnp.sqrt(df) * root_x / scaled
    return jnp.where(t == 0, 0, jnp.minimum(log_p, 0)), jnp.where(is_capped, df / t, slope)


def _bounded(df: Array) -> Array:
    """Degrees of freedom at which the formulas hold. At the upper bound, t is normal to rounding."""
    return jnp.where(df > 0, jnp.minimum(df, float(jnp.finfo(df.dtype).eps) ** -2), 1)


def _log_p(t: Array, df: Array) -> Array:
    log_p, _ = _log_tail_and_slope(jnp.where(jnp.isfinite(t), jnp.abs(t), 1), _bounded(df))
    return jnp.where(jnp.isnan(t) | ~(df > 0), jnp.nan, jnp.where(jnp.isinf(t), -jnp.inf, log_p))


@usual_promotion()
def _along_t(tangent: Array, _: Array, t: Array, df: Array) -> Array:
    t = jnp.where(jnp.isfinite(t) & (df > 0), t, 0)
    return -jnp.sign(t) * _log_tail_and_slope(jnp.where(t == 0, 1, jnp.abs(t)), _bounded(df))[1] * tangent


@usual_promotion()
def _along_df(tangent: Array, _: Array, t: Array, df: Array) -> Array:
    slope = jax.jvp(lambda df: _log_p(t, df), (df,), (jnp.ones_like(df),))[1]
    return jnp.where(jnp.isfinite(slope), slope, 0) * tangent


log_p = jax.custom_jvp(_log_p)
"""log P(|T| > |t|), for floating-point arrays of one shape and type."""
log_p.defjvps(_along_t, _along_df)


def quantile(level: Array, df: Array) -> Array:
    """The t with P(T ≤ t) = level, by Newton's method on log p as a function of log t, which is concave."""
    tail = jnp.minimum(level, 1 - level)
    inside = (tail > 0) & (tail < 0.5)
    bounded = _bounded(df)
    safe_tail = jnp.where(inside, tail, 0.25)
    target = jnp.log(2 * safe_tail)
    largest = floats.range_of(df.dtype).max / 4
    exponent = ndtri(safe_tail) ** 2 / jnp.maximum(bounded - 0.5, bounded / 2)
    guess = jnp.sqrt(bounded * jnp.expm1(jnp.minimum(exponent, jnp.log(largest) / 2)))

    def improve(_: Array, t: Array) -> Array:
        # Else XLA moves dozens of terms out of the loop, and compiles a kernel for each.
        value, slope = _log_tail_and_slope(*lax.optimization_barrier((t, bounded)))
        change = (value - target) / (slope * t)
        return jnp.minimum(t * jnp.exp(jnp.where(t < 1e-3, jnp.clip(change, -1, 1), change)), largest)

    t = lax.fori_loop(0, _NEWTON_STEPS, improve, guess)
    t = jnp.where(inside & (t < largest), t, jnp.where(tail == 0.5, 0, jnp.inf))
    return jnp.where((df > 0) & (tail >= 0), jnp.where(level < 0.5, -t, t), jnp.nan)
