"""Converts large integers and times to floats without losing their differences."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxols.inference.basis import Units
from jaxols.layouts import integers
from jaxols.runtime.context import Array, is_traced, on_device


def as_ticks(array: Array) -> tuple[Array, Array | None, float]:
    """Times as integers, where they are missing, and the ticks in a day."""
    if array.dtype.kind not in "mM":
        return array, None, 1.0
    if np.datetime_data(array.dtype)[0] in ("Y", "M"):
        array = array.astype(f"{array.dtype.kind}8[D]")
    return array.view(np.int64), np.isnat(array), integers.ticks_per_day(array.dtype)


def _needs_origin(array: Array) -> bool:
    if array.dtype.kind not in "mM" and not (array.dtype.kind in "iu" and array.dtype.itemsize == 8):
        return False
    return array.dtype.kind in "mM" or on_device(array) or integers.is_large(array)


def _from_origin(array: Array, axis: int, shift: bool, origin: Array | None) -> tuple[Array, Array, float]:
    """`array` as floats, less an origin for each fit and column. That is its median if none is given."""
    xp: Any = jnp if on_device(array) else np
    values, missing, ticks = as_ticks(array)
    if origin is None:
        shape = list(values.shape)
        shape[axis] = 1
        origin = xp.zeros(shape)
        if shift and values.size and _needs_origin(array):
            present = values if missing is None else xp.where(missing, values.max(axis, keepdims=True), values)
            sample = xp.sort(xp.take(present, np.linspace(0, values.shape[axis] - 1, 9).astype(int), axis), axis)
            middle = integers.origin_near(xp.take(sample, np.array([4]), axis)).astype(float)
            origin = xp.where(xp.abs(middle) > integers.LARGE, middle, 0)
    floats = integers.less_origin(values, origin) if values.dtype.kind in "iu" else values - origin
    return floats if missing is None else xp.where(missing, xp.nan, floats), origin, ticks


def exact_floats(X: Array, y: Array, shape: tuple[int, ...], intercept: bool) -> tuple[Array, Array, Units | None]:
    """X and y with large integers and times converted without loss, and the Units that undo it."""
    if not (_needs_origin(X) or _needs_origin(y)):
        return X, y, None
    xp: Any = jnp if on_device((X, y)) else np
    origins, ticks, arrays = [xp.zeros((*shape, int(intercept)))], [1.0] * intercept, []
    for array in (X, y[..., None]):
        origin, per_day = xp.zeros((1, array.shape[-1])), 1.0
        if _needs_origin(array):
            array, origin, per_day = _from_origin(array, -2, intercept, None)
        arrays.append(array)
        origins.append(xp.broadcast_to(origin[..., 0, :], (*shape, array.shape[-1])))
        ticks += [per_day] * array.shape[-1]
    origin = xp.concatenate(origins, -1).reshape(-1, len(ticks)).T
    return arrays[0], arrays[1][..., 0], Units(origin, np.array(ticks)[:, None])


def in_units(array: Array, origin: Array, ticks: Array) -> Array:
    """New rows (..., rows, columns) measured as a fit's were: from `origin` (..., 1, columns), in `ticks`."""
    if array.dtype.kind not in "mM":
        return _from_origin(array if is_traced(ticks) or (ticks == 1).all() else array * ticks, -2, True, origin)[0]
    ratio = ticks / as_ticks(array)[2]
    if (ratio == 1).all():
        return _from_origin(array, -2, True, origin)[0]
    return _from_origin(array, -2, False, None)[0] * ratio - origin
