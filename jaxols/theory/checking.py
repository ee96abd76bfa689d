"""The identities on a user's own data: a batch, or groups of rows."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxols.arrays import inputs
from jaxols.runtime.chunks import spans
from jaxols.runtime.context import Array, is_traced
from jaxols.theory.examination import Examination, padded_rows
from jaxols.theory.notation import batch_shape, numbers
from jaxols.theory.report import Report


def on_host(**arrays: ArrayLike | None) -> dict[str, np.ndarray]:
    """The arrays that are not None, as NumPy's. Traced ones are refused."""
    if is_traced(arrays):
        raise TypeError("a check reads the values of its data, so it cannot run under jit, vmap or grad")
    found = numbers({name: value for name, value in arrays.items() if value is not None})
    return {name: np.asarray(array) for name, array in found.items()}


def on_device_of(X: ArrayLike) -> AbstractContextManager[object]:
    """A context in which work runs on the device that holds `X`, if one does."""
    if isinstance(X, jax.Array) and not is_traced(X):
        return jax.default_device(X.addressable_shards[0].device)
    return nullcontext()


def check(X: Array, y: Array, coef: Array | None = None) -> Report:
    """Run every identity of the derivation on a batch of regressions.

    Args:
        X: the whole design, (..., n, k). No intercept is added.
        y: responses, (..., n).
        coef: the coefficients to put to the test, (..., k). By default, those of `jaxols.ols`.

    Rows that hold a NaN or an infinity are left out, and so are aliased columns. A fit with no coefficient
    to estimate is skipped.

    >>> X, y = [[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 3.0, 5.0]
    >>> check(X, y, coef=[1.0, 2.0]).passed, check(X, y, coef=[1.0, 2.002]).passed
    (True, False)
    """
    arrays = on_host(X=X, y=y, coef=coef)
    shape = batch_shape(arrays)
    examination = Examination(**arrays)
    count = math.prod(shape)
    rows = int(padded_rows(arrays["y"].shape[-1]))
    length = examination.chunk_length(count, rows)
    batch = shape or (1,)
    views = {
        name: np.broadcast_to(array, batch + array.shape[-2 if name == "X" else -1 :]) for name, array in arrays.items()
    }
    with on_device_of(X):
        for span in spans(count, length) if count else ():
            fits = np.arange(span.start, span.stop)
            index = np.unravel_index(fits, batch)
            examination.add(fits, (length, rows), **{name: view[index] for name, view in views.items()})
    return examination.report(lambda fit: str(list(map(int, np.unravel_index(fit, shape)))) if shape else "")


def check_groups(
    X: Array, y: Array, groups: Array, weights: Array | None = None, labels: Callable[[int], str] | None = None
) -> Report:
    """Run every identity on one regression for each group of rows, as `check` does on a batch.

    Args:
        X: the whole design, (N, k).
        y: responses, (N,).
        groups: integer codes, (N,), in any order. Rows with -1 are ignored.
        weights: (N,). The identities are then those of the rows times √w.
        labels: the text to show for a group's code.
    """
    arrays = on_host(X=X, y=y, groups=groups, weights=weights)
    _check_columns(arrays)
    codes = arrays.pop("groups")
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    present, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    buckets = padded_rows(sizes)
    examination = Examination(arrays["X"], arrays["y"])
    with on_device_of(X):
        for rows in np.unique(buckets).tolist():
            members = np.flatnonzero(buckets == rows)
            length = examination.chunk_length(len(members), rows)
            for span in spans(len(members), length):
                which = members[span]
                offsets = np.arange(sizes[which].max())
                inside = offsets < sizes[which, None]
                taken = order[starts[which, None] + offsets * inside]
                chunk = {name: array[taken] for name, array in arrays.items()}
                chunk["y"] = np.where(inside, chunk["y"], np.nan)
                examination.add(present[which], (length, rows), **chunk)
    return examination.report(lambda code: str(labels(code)) if labels else f"group {code}")


def _check_columns(arrays: dict[str, np.ndarray]) -> None:
    X, groups = arrays["X"], arrays["groups"]
    if X.ndim != 2:
        raise ValueError(f"X must be (rows, terms), not {X.shape}")
    for name, array in arrays.items():
        if name != "X" and array.shape != (len(X),):
            raise ValueError(f"X has {len(X)} rows, so {name} must be ({len(X)},), not {array.shape}")
    if groups.dtype.kind not in "iu":
        raise TypeError(f"groups must hold integer codes, not {groups.dtype}")
    if groups.size and groups.min() < -1:
        raise ValueError(f"groups must be codes from 0 up, or -1 for a row to ignore, but one is {groups.min()}")
    if "weights" in arrays:
        inputs.check_weights(arrays["weights"])
