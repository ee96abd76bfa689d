"""What a floating-point type can hold on the present platform.

A TPU holds a float64 as a pair of float32s. So it has only float32's range, and its bits cannot be cut directly.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from jaxols.runtime.context import platform


class Range(NamedTuple):
    """The smallest and the largest normal number."""

    tiny: float
    max: float


def is_emulated(dtype: DTypeLike) -> bool:
    return dtype == np.float64 and platform() == "tpu"


def range_of(dtype: DTypeLike) -> Range:
    """In place of `finfo`, for a constant in a program."""
    info = jnp.finfo(np.float32 if is_emulated(dtype) else dtype)
    return Range(float(info.tiny), float(info.max))


def shortened(x: Array, bits: int) -> Array:
    """`x` rounded to so many `bits` after its leading one. Where it is emulated, to at most 22."""
    if is_emulated(x.dtype):
        return shortened(x.astype(np.float32), min(bits, 22)).astype(x.dtype)
    return lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, bits)
