"""Brings the arrays of a call to one batch axis, and chooses their layout."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.dense_host import HostDense, Operand
from jaxols.runtime.context import Array, is_partitioned, is_traced, on_device, platform
from jaxols.solver.state import Spec


class Flat(NamedTuple):
    layout: HostDense | DeviceDense
    batch: Batch

    @property
    def shares_design(self) -> bool:
        X, y, weights = self.batch
        is_shared = len(X) == 1 and len(y) > 1 and (weights is None or len(weights) == 1)
        return is_shared and not getattr(self.layout, "row_axes", ()) and not is_partitioned(self.batch)


def flat(array: Array, core: int, shape: tuple[int, ...]) -> Array:
    """`array` with one batch axis, of length 1 if all fits share it."""
    lead, rest = array.shape[: array.ndim - core], array.shape[array.ndim - core :]
    if math.prod(lead) not in (1, math.prod(shape)):
        array, lead = (jnp if on_device(array) else np).broadcast_to(array, shape + rest), shape
    return array if len(lead) == 1 else array.reshape(math.prod(lead), *rest)


def _operand(array: np.ndarray, core: int, shape: tuple[int, ...]) -> Operand:
    lead = array.shape[: array.ndim - core]
    items, item = math.prod(lead), None
    if items not in (1, math.prod(shape)):
        item = np.broadcast_to(np.arange(items).reshape(lead), shape).reshape(-1)
    return Operand(array.reshape(items, *array.shape[array.ndim - core :]), item)


def to_device(array: Array) -> Array:
    """JAX may read a NumPy array after the call has returned, when its owner is free to edit it."""
    if not isinstance(array, np.ndarray):
        return array
    if platform() == "cpu":
        return jnp.asarray(array.copy("K"))
    sent = jnp.asarray(array)
    return sent if is_traced(sent) else sent.block_until_ready()


def flatten(spec: Spec, X: Array, y: Array, weights: Array | None, shape: tuple[int, ...], device: bool) -> Flat:
    if device:
        X, y, weights = jax.tree.map(to_device, (X, y, weights))
        batch = Batch(flat(X, 2, shape), flat(y, 1, shape), None if weights is None else flat(weights, 1, shape))
        return Flat(DeviceDense(batch, spec), batch)
    operands = (_operand(X, 2, shape), _operand(y, 1, shape), None if weights is None else _operand(weights, 1, shape))
    return Flat(HostDense(spec, math.prod(shape), *operands), Batch(*(o and o.array for o in operands)))
