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
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, on_device, precision_for
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.alignment import LabelledAxes, check_aligned
from jaxols.runtime.outputs import OutputFormat

__all__ = ["f_log_p", "t_log_p", "t_quantile"]


def _elementwise(function: Callable[..., Array], **arguments: ArrayLike) -> Array:
    """The results have the precision of the first argument."""
    given = [meanings.numbers(name, value) for name, value in arguments.items()]
    try:
        shape = np.broadcast_shapes(*(argument.shape for argument in given))
    except ValueError:
        found = ", ".join(f"{argument.name} is {argument.shape}" for argument in given)
        raise ValueError(f"the arguments do not broadcast: {found}") from None
    check_aligned([LabelledAxes(argument.name, argument.axes, argument.shape) for argument in given], "values")
    arrays = [argument.whole().filled() for argument in given]
    on_jax = [value for value in arguments.values() if isinstance(value, jax.Array)]
    deliver = OutputFormat.for_inputs((on_jax, arrays), meanings.is_narrow_float(arrays[0].dtype))
    xp = jnp if on_device(arrays) else np
    with precision_for(arrays):
        dtype = jax.dtypes.canonicalize_dtype(np.float64)
        lines = (xp.broadcast_to(array.astype(dtype), shape).reshape(-1) for array in arrays)
        return deliver(map_fits(function, *lines).reshape(shape))


def t_log_p(t: ArrayLike, df: ArrayLike) -> Array:
    """The log of the two-sided p-value, log P(|T| > |t|)."""
    return _elementwise(student.log_p, t=t, df=df)


def f_log_p(f: ArrayLike, df_num: ArrayLike, df_den: ArrayLike) -> Array:
    """The log of the upper tail, log P(F > f)."""
    return _elementwise(fisher.log_p, f=f, df_num=df_num, df_den=df_den)


def t_quantile(level: ArrayLike, df: ArrayLike) -> Array:
    """The t with P(T ≤ t) = `level`."""
    return _elementwise(student.quantile, level=level, df=df)
