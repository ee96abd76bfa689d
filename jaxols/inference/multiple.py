"""p-values adjusted for many tests."""

import math
from collections.abc import Hashable
from numbers import Integral
from types import ModuleType
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxols.runtime.context import Array, is_traced, numpy_for, precision_for
from jaxols.runtime.intake.meanings import as_numbers, is_narrow_float
from jaxols.runtime.outputs import OutputFormat

METHODS = ("bh", "holm", "bonferroni")
_BH_ELSEWHERE = ("fdr", "fdr_bh")  # in R and statsmodels

_Axis: TypeAlias = Hashable | list[Hashable]


def adjust_p(p: ArrayLike, method: str = "bh", axis: int | tuple[int, ...] | Literal["fits"] | None = "fits") -> Array:
    """Adjust p-values for many tests. Missing ones stay NaN, and are not counted as tests.

    Args:
        p: values from 0 to 1. Any other is refused, or under a transform is NaN.
        method: "bh" (Benjamini-Hochberg), "holm" or "bonferroni".
        axis: the axis or axes that make one family of tests, or None for all. By default `p` is (..., terms), as
            `fit.p_value` is, and each term is adjusted across all the fits. A `p` with one axis is one family,
            and so are the named dimensions of an xarray, but for one named "term".

    Returns:
        The adjusted p-values, as an array of the shape of `p`.

    >>> adjust_p([0.001, 0.02, np.nan, 0.5]).round(3).tolist()
    [0.003, 0.03, nan, 0.5]
    """
    values = as_numbers("p", p)
    output_format = OutputFormat.for_inputs(p if isinstance(p, jax.Array) else values, is_narrow_float(values.dtype))
    axes = _axes(_by_position(axis, getattr(p, "dims", ())), values.ndim)
    xp = numpy_for(values)
    with precision_for(values):
        values = values.astype(float)
        is_outside = (values < 0) | (values > 1)
        if is_traced(values):
            values = jnp.where(is_outside, jnp.nan, values)
        elif is_outside.any():
            least = xp.nanmin(values)
            most = xp.nanmax(values)
            hint = " For log p-values, pass their np.exp." if most <= 0 else ""
            raise ValueError(f"p-values must be in [0, 1], but one is {least if least < 0 else most:g}.{hint}")
    return output_format(adjusted(values, method, axes))


def _by_position(axis: _Axis, dimensions: tuple[Hashable, ...]) -> _Axis:
    """An xarray's dimensions may be named. By default, all but one named "term" make a family."""
    if dimensions and isinstance(axis, str) and axis == "fits" and not str(dimensions[-1]).startswith("dim_"):
        return tuple(i for i, name in enumerate(dimensions) if name != "term") or None
    given = axis if isinstance(axis, tuple | list) else [axis]
    is_named = any(isinstance(one, str) and one in dimensions for one in given)
    return tuple(dimensions.index(one) if one in dimensions else one for one in given) if is_named else axis


def _axes(axis: _Axis, ndim: int) -> tuple[int, ...]:
    if axis is None or (isinstance(axis, str) and axis == "fits"):
        return tuple(range(ndim if axis is None or ndim == 1 else ndim - 1))
    given = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    axes = {int(one) % ndim for one in given if isinstance(one, Integral) and -ndim <= int(one) < ndim}
    if not given or len(axes) < len(given):
        raise ValueError(f"axis must be None, or one or more different axes of p, which has {ndim}, not {axis!r}")
    return tuple(sorted(axes))


def adjusted(p: Array, method: str, axes: tuple[int, ...], tests: int | None = None) -> Array:
    """Floating-point p-values, adjusted in families that each span `axes`.

    With a number of `tests`, these are only the smallest p-values of families of that size.
    """
    if isinstance(method, str) and method.lower() in _BH_ELSEWHERE:
        method = "bh"
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise ValueError(f"the adjustment must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    xp = numpy_for(p)  # NumPy sorts host arrays many times faster than XLA
    others = p.ndim - len(axes)
    last = tuple(range(others, p.ndim))
    with precision_for(p):
        moved = xp.moveaxis(p, axes, last)
        families = moved.reshape(*moved.shape[:others], math.prod(moved.shape[others:]))
        found = xp.minimum(_adjust(xp, families, method.lower(), tests), 1)
        return xp.moveaxis(found.reshape(moved.shape), last, axes)


def _adjust(xp: ModuleType, p: Array, method: str, count: int | None) -> Array:
    missing = xp.isnan(p)
    tests = (~missing).sum(-1, keepdims=True) if count is None else count
    if method == "bonferroni":
        return p * tests
    order = xp.argsort(p, axis=-1)  # NaN goes last
    ranked = xp.take_along_axis(p, order, -1)
    rank = xp.arange(1, p.shape[-1] + 1)
    running_max = np.maximum.accumulate if xp is np else lax.cummax
    if method == "holm":
        adjusted = running_max(ranked * (tests - rank + 1), p.ndim - 1)
    else:
        from_largest = xp.where(rank <= tests, -ranked * tests / rank, -1)[..., ::-1]
        adjusted = -running_max(from_largest, p.ndim - 1)[..., ::-1]
    return xp.where(missing, xp.nan, xp.take_along_axis(adjusted, xp.argsort(order, axis=-1), -1))
