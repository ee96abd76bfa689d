"""Tails of the t and F distributions in logs, and t quantiles.

Arguments broadcast. Each value costs the same, whatever the degrees of freedom, and logs survive where
probabilities underflow. The functions work under `jit`, `vmap` and `grad`.

    >>> round(float(t_quantile(0.975, 10)), 6)
    2.228139
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxols.distributions import fisher, student
from jaxols.runtime.chunks import each
from jaxols.runtime.context import Array, computing, on_device
from jaxols.runtime.outputs import Delivery

__all__ = ["f_log_p", "t_log_p", "t_quantile"]


def _elementwise(function: Callable[..., Array], *arguments: ArrayLike) -> Array:
    single = getattr(arguments[0], "dtype", None) == np.float32
    deliver = Delivery.for_inputs(arguments, single)
    xp = jnp if on_device(arguments) else np
    with computing(arguments):
        dtype = jax.dtypes.canonicalize_dtype(np.float64)
        arrays = xp.broadcast_arrays(*(xp.asarray(argument, dtype) for argument in arguments))
        return deliver(each(function, *(array.reshape(-1) for array in arrays)).reshape(arrays[0].shape))


def t_log_p(t: ArrayLike, df: ArrayLike) -> Array:
    """The log of the two-sided p-value, log P(|T| > |t|)."""
    return _elementwise(student.log_p, t, df)


def f_log_p(f: ArrayLike, df_num: ArrayLike, df_den: ArrayLike) -> Array:
    """The log of the upper tail, log P(F > f)."""
    return _elementwise(fisher.log_p, f, df_num, df_den)


def t_quantile(level: ArrayLike, df: ArrayLike) -> Array:
    """The t with P(T ≤ t) = `level`."""
    return _elementwise(student.quantile, level, df)
