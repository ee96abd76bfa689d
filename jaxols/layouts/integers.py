"""Integers and times that float64 cannot hold. An origin is subtracted from them before they are converted."""

from typing import Any

import numpy as np

from jaxols.runtime.context import Array

LARGE = 2**40
"""Beyond this, the rounding that the solver allows for in a float could hide a difference of 1."""

_GRAIN = 2**11  # a 64-bit multiple of this is exact in float64


def origin_near(values: Array) -> Array:
    """An origin for each of `values`, which is exact as a float too."""
    return values // _GRAIN * _GRAIN


def less_origin(values: Array, origin: Array) -> Array:
    """values − origin as floats, rounded once, without overflow."""
    near = origin_near(values)
    return (near.astype(float) - origin.astype(float)) + (values - near).astype(float)


def is_large(values: np.ndarray) -> bool:
    is_wide = values.dtype.kind in "iu" and values.itemsize == 8 and values.size > 0
    return is_wide and max(int(values.max()), -int(values.min())) > LARGE


def ticks_per_day(dtype: Any) -> float:
    """Times count in days, whatever their resolution."""
    tick = np.ones((), np.dtype(dtype).str.replace("M8", "m8"))
    return float(np.timedelta64(1, "D") / tick)
