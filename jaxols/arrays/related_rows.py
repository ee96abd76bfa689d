"""The clusters and times of the rows, as a robust covariance needs them."""

from collections.abc import Sequence

import numpy as np

from jaxols.arrays import batching
from jaxols.arrays.inputs import Data
from jaxols.arrays.units import as_ticks
from jaxols.inference.errors import Errors, Needs
from jaxols.layouts.dense import Batch
from jaxols.runtime.context import Array, is_traced, numpy_for, on_device, platform_of
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.given import Given


def read_labels(errors: Errors, labels: Sequence[object]) -> list[Given]:
    if errors.needs is Needs.ORDER:
        return [meanings.times("time", time) for time in labels]
    return list(map(meanings.clusters, ("Cluster's labels", "Cluster's second labels"), labels))


def _may_repeat(times: Array) -> bool:
    if is_traced(times):
        return True
    ordered = numpy_for(times).sort(times, axis=-1)
    return bool((ordered[..., 1:] == ordered[..., :-1]).any())


def _in_order(batch: Batch, order: Array) -> Batch:
    def ordered(array: Array) -> Array:
        ndim = max(array.ndim, order.ndim + 1)
        index = order.reshape((1,) * (ndim - order.ndim - 1) + order.shape + (1,))
        return numpy_for((array, order)).take_along_axis(
            array.reshape((1,) * (ndim - array.ndim) + array.shape), index, -2
        )

    X, y, weights = batch
    return Batch(
        ordered(X), ordered(y[..., None])[..., 0], None if weights is None else ordered(weights[..., None])[..., 0]
    )


def labelled_batch(X: Array, y: Array, data: Data, errors: Errors) -> tuple[Batch, list[Array]]:
    """The batch without the rows that have no time or cluster, and its labels.

    If each row has a time of its own, the rows are put in that order, and need no labels.
    """
    weights = data.weights
    if not data.keys:
        return Batch(X, y, weights), []
    for key in data.keys:
        if (missing := key.absent()) is not None:
            weights = numpy_for((missing, weights)).where(missing, 0, np.float32(1) if weights is None else weights)
    if np.broadcast_shapes(X.shape[:-2], y.shape[:-1]) != data.shape:  # the labels may have batch axes of their own
        y = numpy_for(y).broadcast_to(y, (*data.shape, y.shape[-1]))
    keys = [as_ticks(key)[0] for key in data.keys]
    if errors.needs is Needs.ORDER and not is_traced(keys) and (keys[0][..., 1:] > keys[0][..., :-1]).all():
        return Batch(X, y, weights), []
    can_be_copied = platform_of(X, y) == "cpu" or not on_device((X, y))  # an accelerator has no room for that
    if errors.needs is Needs.ORDER and can_be_copied and not _may_repeat(keys[0]):
        return _in_order(Batch(X, y, weights), keys[0].argsort(axis=-1, stable=True)), []
    return Batch(X, y, weights), [batching.flat(key, 1, data.shape) for key in keys]
