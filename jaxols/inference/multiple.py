"""p-values adjusted for many tests."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxols.runtime.context import Array, computing, on_device
from jaxols.runtime.outputs import Delivery

METHODS = ("bh", "holm", "bonferroni")


def adjust_p(p: ArrayLike, method: str = "bh", axis: int | None = 0) -> Array:
    """Adjust p-values along `axis` (all of them, if None). NaN stays NaN and is not counted as a test.

    `method` is "bh" (Benjamini-Hochberg), "holm" or "bonferroni". For `fit.p_value` of shape (fits, terms),
    the default axis adjusts each term across the fits.

    >>> adjust_p([0.001, 0.02, np.nan, 0.5]).round(3).tolist()
    [0.003, 0.03, nan, 0.5]
    """
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise ValueError(f"the adjustment must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    deliver = Delivery.for_inputs(p, getattr(p, "dtype", None) == np.float32)
    xp: Any = jnp if on_device(p) else np  # NumPy sorts host arrays many times faster than XLA
    with computing(p):
        values = xp.asarray(p, float)
        lined_up = values.reshape(-1) if axis is None else xp.moveaxis(values, axis, -1)
        adjusted = xp.minimum(_adjust(xp, lined_up, method.lower()), 1)
        return deliver(adjusted.reshape(values.shape) if axis is None else xp.moveaxis(adjusted, -1, axis))


def _adjust(xp: Any, p: Array, method: str) -> Array:
    missing = xp.isnan(p)
    tests = (~missing).sum(-1, keepdims=True)
    if method == "bonferroni":
        return p * tests
    order = xp.argsort(p, axis=-1)  # NaN goes last
    ranked, rank = xp.take_along_axis(p, order, -1), xp.arange(1, p.shape[-1] + 1)
    running_max: Any = np.maximum.accumulate if xp is np else lax.cummax
    if method == "holm":
        adjusted = running_max(ranked * (tests - rank + 1), p.ndim - 1)
    else:
        from_largest = xp.where(rank <= tests, -ranked * tests / rank, -1)[..., ::-1]
        adjusted = -running_max(from_largest, p.ndim - 1)[..., ::-1]
    return xp.where(missing, xp.nan, xp.take_along_axis(adjusted, xp.argsort(order, axis=-1), -1))
