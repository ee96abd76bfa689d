"""What kind of array a caller gets back.

With x64 off, arithmetic on a float64 JAX array silently drops to float32, so such results are NumPy arrays.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxols.runtime.context import Array, Tree, is_traced, on_device, precision_for, x64_enabled
from jaxols.runtime.exhaustion import raise_if_device_is_full
from jaxols.runtime.forks import check_not_forked


def _is_read_only(array: np.ndarray) -> bool:
    return not array.flags.writeable


def read_only(array: Array) -> np.ndarray:
    try:
        view = np.asarray(array).view()
    except (RuntimeError, ValueError) as error:  # a program fails only when its result is fetched
        raise_if_device_is_full(error)
        raise
    view.flags.writeable = False
    return view


class OutputFormat(NamedTuple):
    single: bool  # results are float32
    as_jax: bool

    @classmethod
    def for_inputs(cls, inputs: Tree, single: bool) -> "OutputFormat":
        if is_traced(inputs) and not x64_enabled():
            return cls(single=True, as_jax=True)
        return cls(single, as_jax=x64_enabled() or (single and on_device(inputs)))

    def for_p_values(self, values: Array) -> "OutputFormat":
        """float32 would round a p-value under 1e-38 to 0, so they are float64 unless they are traced."""
        if not self.single or is_traced(values):
            return self
        return OutputFormat(single=False, as_jax=self.as_jax and x64_enabled())

    def __call__(self, array: Array) -> Array:
        if not (self.single or self.as_jax) and type(array) is np.ndarray and _is_read_only(array):
            return array
        if self.single and array.dtype.itemsize == 8:
            with precision_for(array), np.errstate(over="ignore"):
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        if isinstance(array, jax.Array) and (self.as_jax or is_traced(array) or not array.is_fully_addressable):
            return array
        if self.as_jax:
            check_not_forked()
            with precision_for(array):
                return jax.device_put(array)
        return read_only(array)
