"""Brings the arrays of a call to one batch axis, and chooses their layout."""

import math

import jax
import numpy as np

from jaxols.inference.errors import Errors
from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_host import HostDense
from jaxols.layouts.on_device import device_layout
from jaxols.layouts.operands import Operand, in_one_axis
from jaxols.layouts.sharded import Sharded, spread_of
from jaxols.layouts.shared.host import SharedOnHost
from jaxols.layouts.shared.starting import shares_design
from jaxols.runtime.context import Array, Tree, is_traced, numpy_for, on_device
from jaxols.runtime.transfers import to_device
from jaxols.solver.layout import Layout
from jaxols.solver.state import Spec


def flat(array: Array, core: int, shape: tuple[int, ...]) -> Array:
    """`array` with one batch axis, of length 1 if all fits share it."""
    lead, rest = array.shape[: array.ndim - core], array.shape[array.ndim - core :]
    if math.prod(lead) not in (1, math.prod(shape)):
        array = numpy_for(array).broadcast_to(array, shape + rest)
        lead = shape
    return array if len(lead) == 1 else array.reshape(math.prod(lead), *rest)


def _operand(array: np.ndarray, core: int, shape: tuple[int, ...]) -> Operand:
    lead = array.shape[: array.ndim - core]
    items, item = in_one_axis(array, len(lead))
    if item is None and len(items) not in (1, math.prod(shape)):
        item = np.arange(len(items)).reshape(lead)
    return Operand(items, None if item is None else np.broadcast_to(item, shape).reshape(-1))


def _for_all_fits(array: Array, core: int, shape: tuple[int, ...]) -> Array:
    """As `flat`, but a reshape is left to the layout's programs: outside one it would copy the array."""
    items = math.prod(array.shape[: array.ndim - core])
    return array if items in (1, math.prod(shape)) else flat(array, core, shape)


def _device_batch(batch: Batch, shape: tuple[int, ...]) -> Batch:
    X, y, weights = jax.tree.map(to_device, batch)
    weights = None if weights is None else _for_all_fits(weights, 1, shape)
    return Batch(_for_all_fits(X, 2, shape), _for_all_fits(y, 1, shape), weights)


def host_layout(spec: Spec, batch: Batch, shape: tuple[int, ...]) -> HostDense:
    """The layout of NumPy arrays, whose leading axes broadcast to `shape`."""
    X, y = _operand(batch.X, 2, shape), _operand(batch.y, 1, shape)
    weights = None if batch.weights is None else _operand(batch.weights, 1, shape)
    kind = SharedOnHost if shares_design(Batch(X.array, y.array, weights and weights.array)) else HostDense
    return kind(spec, math.prod(shape), X, y, weights)


def layout_beside(spec: Spec, batch: Batch, shape: tuple[int, ...], others: Tree) -> Layout:
    """The layout of arrays that will meet `others`: on a device if any of them is."""
    if not on_device((batch, others)):
        return host_layout(spec, batch, shape)
    return device_layout(spec, _device_batch(batch, shape), is_traced((batch, others)), textbook=False)


def layout_to_fit(
    spec: Spec, batch: Batch, shape: tuple[int, ...], errors: Errors, labels: Tree, textbook: bool
) -> Layout:
    """As `layout_beside`, but sharded arrays are fitted where they are, and the `textbook` method runs on a device."""
    if not textbook and not on_device((batch, labels)):
        return host_layout(spec, batch, shape)
    spread = spread_of(*batch, len(shape))
    if spread is None:
        return device_layout(spec, _device_batch(batch, shape), is_traced((batch, labels)), textbook)
    if spread.rows and (textbook or errors.needs.relates_rows):
        what = "method='householder'" if textbook else errors.name
        raise ValueError(f"{what} needs a fit's rows on one device: shard the arrays over fits, not rows")
    return Sharded(_device_batch(batch, shape).flat(), spec, spread=spread, textbook=textbook)
