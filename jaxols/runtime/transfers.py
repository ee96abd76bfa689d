"""Moves host arrays to a device."""

import jax.numpy as jnp
import numpy as np

from jaxols.runtime.context import Array, is_traced, real_platform


def to_device(array: Array) -> Array:
    """JAX may read a NumPy array after the call has returned, when its owner is free to edit it."""
    if not isinstance(array, np.ndarray):
        return array
    if real_platform() == "cpu":
        return jnp.asarray(array.copy("K"))
    sent = jnp.asarray(array)
    return sent if is_traced(sent) else sent.block_until_ready()
