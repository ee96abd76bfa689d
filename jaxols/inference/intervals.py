"""Critical values, and the intervals that they give."""

from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.distributions import student
from jaxols.runtime import safe
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, alike_in_width, numpy_for, on_device, precision_for


class Prediction(NamedTuple):
    """Predictions with their intervals.

    Attributes:
        fitted: the predicted value.
        std_error: that of the fitted value, without the noise of a new observation.
        low: the lower limit of the interval.
        high: the upper limit.
    """

    fitted: Array
    std_error: Array
    low: Array
    high: Array


def check_level(level: float) -> None:
    if not isinstance(level, jax.core.Tracer) and not (isinstance(level, Real | jax.Array) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")


def _quantile(level: Array, df: Array) -> Array:
    return -student.quantile(*jnp.broadcast_arrays((1 - level) / 2, df.astype(level.dtype)))


def critical_value(level: float, df: Array, dtype: np.dtype) -> Array:
    """The t quantile for a two-sided interval. On the host, it is computed once for each distinct df."""
    check_level(level)
    if on_device((level, df)):
        with precision_for((level, df)):
            return map_fits(_quantile, jnp.asarray(level, dtype).reshape(1), df)
    whole = df.astype(np.intp)
    if whole.max(initial=0) <= len(whole) and (df.dtype.kind != "f" or (whole == df).all()):
        distinct = np.flatnonzero(np.bincount(whole))
        table = np.zeros(whole.max(initial=0) + 1)
        table[distinct] = map_fits(_quantile, np.array([level]), distinct)
        return table[whole]
    distinct, position = np.unique(df, return_inverse=True)
    return map_fits(_quantile, np.array([level]), distinct)[position]


def t_value(coef: Array, error: Array) -> Array:
    with np.errstate(all="ignore"):
        return map_fits(safe.divide, coef, error) if on_device(coef) else coef / error


def interval(centre: Array, error: Array, critical: Array) -> tuple[Array, Array]:
    centre, error, critical = alike_in_width((centre, error, critical))
    with precision_for((centre, error, critical)), np.errstate(invalid="ignore"):
        return centre - critical * error, centre + critical * error


def prediction(fitted: Array, error: Array, sigma: Array, critical: Array, weights: Array, kind: str) -> Prediction:
    """Intervals for the mean, or for a new observation, whose variance is σ² / weight."""
    if kind not in ("confidence", "prediction"):
        raise ValueError(f"interval must be 'confidence', 'prediction' or None, not {kind!r}")
    fitted, error, sigma, weights = alike_in_width((fitted, error, sigma, weights))
    xp = numpy_for((fitted, weights))
    with precision_for((fitted, weights)), np.errstate(divide="ignore", invalid="ignore"):
        noise = sigma if weights is None else sigma / xp.sqrt(weights)
        width = error if kind == "confidence" else xp.hypot(error, noise)
    return Prediction(fitted, error, *interval(fitted, width, critical))
