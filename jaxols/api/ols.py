"""Least squares on arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxols.arrays import batching, inputs, sharded
from jaxols.arrays.on_device import attempt
from jaxols.arrays.units import as_ticks, exact_floats
from jaxols.inference import covariance
from jaxols.inference.basis import Units
from jaxols.inference.covariance import HAC, Cluster, Covariance
from jaxols.inference.fitted import Fitted, finish, fit_layout, shortcut, solution_of
from jaxols.layouts import dense, responses
from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.dense_host import HostDense
from jaxols.results.array_fit import Fit
from jaxols.results.description import Notes
from jaxols.runtime import memory
from jaxols.runtime.context import Array, Tree, cached_partial, compiled, is_traced, on_device, precision_for
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.given import Given
from jaxols.runtime.outputs import OutputFormat
from jaxols.solver import derivative, driver, householder
from jaxols.solver.state import FirstPass, Solution, Spec

_METHODS = ("auto", "householder")


def ols(
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    cov: Covariance = "classical",
    method: str = "auto",
) -> Fit:
    """Fit a batch of regressions, each minimising Σ wᵢ (yᵢ − xᵢᵀβ)².

    Args:
        X: regressors, (..., n, p). Leading axes broadcast, so X (n, p) with y (m, n) is one design
            and m responses.
        y: responses, (..., n).
        weights: (..., n), proportional to the inverse variances. A row of weight 0 is left out.
        intercept: whether to add a constant, as the first term.
        cov: "classical", "HC0" to "HC3", `Cluster(labels)`, `Cluster(labels, more)` or `HAC(lags, time)`.
        method: "auto", or "householder" for the textbook QR solve.

    A row that holds a NaN or an infinity is left out of its fit. A problem in one fit's data never raises:
    see `Fit.status`. It works under `jit`, `vmap` and `grad`.

    >>> fit = ols([[1.0], [2.0], [3.0], [4.0]], [2.1, 3.9, 6.2, 7.8])
    >>> fit.coef.round(2).tolist()
    [0.15, 1.94]
    """
    cov = covariance.checked(cov)
    if method not in _METHODS:
        raise ValueError(f"method must be 'auto' or 'householder', not {method!r}")
    labels = covariance.labels_of(cov)
    given = inputs.jax_arrays(X, y, weights, *labels)
    data = inputs.read(X, y, weights, _keys(cov, labels))
    spec = inputs.spec_for(data, intercept, is_traced(given))
    covariance.check_lags(cov, data.rows)
    _check_size(spec, data, cov, method)
    output_format, notes = OutputFormat.for_inputs(given, spec.single), Notes.of(data, isinstance(cov, Cluster))
    with precision_for(given):
        X, y, units = exact_floats(data, spec)
        X, y, weights, cov = _with_covariance_rows(X, y, data, cov)
        fitted = _fit(spec, X, y, weights, data.shape, cov, method, units)
    return Fit(spec, fitted, data.shape, output_format, notes)


def _keys(cov: Covariance, labels: tuple[Any, ...]) -> list[Given]:
    if isinstance(cov, HAC):
        return [meanings.times("time", time) for time in labels]
    return list(map(meanings.clusters, ("Cluster's labels", "Cluster's second labels"), labels))


def _check_size(spec: Spec, data: inputs.Data, cov: Covariance, method: str) -> None:
    if spec.platform != "cpu" and on_device([part.values for part in data.X.parts + data.y.parts]):
        memory.check_terms(spec.terms)  # an accelerator reports a lack of its own memory
        return
    fits, robust = math.prod(data.shape), cov != "classical"
    is_shared = math.prod(data.X.shape[:-2]) == 1 and (data.weights is None or data.weights.size == data.rows)
    # These hold all of a fit's rows at once, or all the batch's.
    copied = 0 if isinstance(cov, str) else 4 * data.rows * spec.columns
    if method == "householder":
        copied, is_shared = 4 * fits * (data.rows + spec.columns) * spec.columns, False
    memory.check_fits(spec.terms, fits, designs=1 if is_shared else fits, robust=robust, copied=copied)


def _fit(
    spec: Spec,
    X: Array,
    y: Array,
    weights: Array,
    shape: tuple[int, ...],
    cov: Covariance,
    method: str,
    units: Units | None,
) -> Fitted:
    labels = covariance.labels_of(cov)
    textbook = method == "householder"
    device = textbook or on_device((X, y, weights, labels))
    spread = sharded.spread_of(X, y, weights, len(shape)) if device else None
    flat = batching.flatten(spec, X, y, weights, shape, device)
    if spread is not None:
        if spread.rows and (textbook or not isinstance(cov, str)):
            what = "method='householder'" if textbook else type(cov).__name__
            raise ValueError(f"{what} needs a fit's rows on one device: shard the arrays over fits, not rows")
        spread = sharded.with_automatic_axes(spread)
        labels = jax.tree.map(batching.to_device, labels)
        batch, labels = jax.tree.map(partial(sharded.placed, spread), (flat.batch, labels))
        local = cached_partial(
            _fit_share, spec, spread.rows, None if isinstance(cov, Cluster) else getattr(cov, "lags", cov), textbook
        )
        return compiled(cached_partial(sharded.on_each_device, local, spread))(batch, labels, units)
    if isinstance(flat.layout, DeviceDense) and (textbook or is_traced((X, y, weights, labels))):
        return _fit_in_one_program(flat.layout, cov, textbook, units)
    return (_fit_on_device if device else fit_on_host)(flat, cov, units)


def _fit_in_one_program(layout: DeviceDense, cov: Covariance, textbook: bool, units: Units | None) -> Fitted:
    solution = compiled(cached_partial(_differentiable, _householder if textbook else _in_one_program))(layout)
    return finish(layout, solution, layout.batch.weights is not None, cov, units)


def _fit_share(
    spec: Spec,
    row_axes: tuple[Any, ...],
    name_or_lags: Any,
    textbook: bool,
    batch: Batch,
    labels: Tree,
    units: Units | None,
) -> Fitted:
    cov: Covariance = name_or_lags
    if not isinstance(name_or_lags, str):
        cov = Cluster(*labels) if name_or_lags is None else HAC(name_or_lags, *labels)
    return _fit_in_one_program(DeviceDense(batch, spec, row_axes), cov, textbook, units)


def fit_on_host(flat: batching.Flat, cov: Covariance, units: Units | None) -> Fitted:
    layout = cast(HostDense, flat.layout)
    if not flat.shares_design:
        first, found = layout.first_pass_and(shortcut(layout.spec, cov), units)
        return fit_layout(layout, first, cov, units, found)
    start = responses.start(*flat)
    return fit_layout(layout, start, cov, units) if isinstance(start, FirstPass) else _finish(flat, start, cov, units)


def _fit_on_device(flat: batching.Flat, cov: Covariance, units: Units | None) -> Fitted:
    layout, start = cast(DeviceDense, flat.layout), None
    if shortcut(layout.spec, cov):
        fitted, is_settled = attempt(layout, flat.shares_design, units)
        if is_settled:
            return fitted
        start = fitted.state if isinstance(fitted.state, FirstPass) else None
    return _finish(flat, solution_of(layout.spec, start or _start(flat)), cov, units)


def _finish(flat: batching.Flat, solution: Solution, cov: Covariance, units: Units | None) -> Fitted:
    return finish(flat.layout, driver.settle(flat.layout, solution), flat.batch.weights is not None, cov, units)


def _start(flat: batching.Flat) -> FirstPass | Solution:
    return responses.start(*flat) if flat.shares_design else flat.layout.first_pass()


def _in_one_program(layout: DeviceDense) -> Solution:
    return driver.settle(layout, solution_of(layout.spec, _start(batching.Flat(layout, layout.batch))))


def _householder(layout: DeviceDense) -> Solution:
    return householder.solve(layout.spec, dense.rows_of(layout.spec, layout.batch), layout.anchor())


def _differentiable(solver: Callable[[DeviceDense], Solution], layout: DeviceDense) -> Solution:
    spec, row_axes = layout.spec, layout.row_axes
    solve = derivative.differentiable(
        spec,
        lambda batch: solver(DeviceDense(batch, spec, row_axes)),
        partial(dense.rows_of, spec),
        layout.over_devices,
    )
    return solve(layout.batch)


def _may_repeat(times: Array) -> bool:
    if is_traced(times):
        return True
    xp: Any = jnp if on_device(times) else np
    ordered = xp.sort(times, axis=-1)
    return bool((ordered[..., 1:] == ordered[..., :-1]).any())


def _with_covariance_rows(
    X: Array, y: Array, data: inputs.Data, cov: Covariance
) -> tuple[Array, Array, Array | None, Covariance]:
    """Leave out the rows with no time or cluster. If each row has a time of its own, put them in its order."""
    weights, shape = data.weights, data.shape
    if not data.keys:
        return X, y, weights, cov
    for key in data.keys:
        if (missing := key.absent()) is not None:
            xp: Any = jnp if on_device((missing, weights)) else np
            weights = xp.where(missing, 0, np.float32(1) if weights is None else weights)
    keys = [as_ticks(key)[0] for key in data.keys]
    if np.broadcast_shapes(X.shape[:-2], y.shape[:-1]) != shape:  # the labels may have batch axes of their own
        y = (jnp if on_device(y) else np).broadcast_to(y, (*shape, y.shape[-1]))
    if not isinstance(cov, HAC) or _may_repeat(keys[0]):
        return X, y, weights, covariance.with_labels(cov, [batching.flat(key, 1, shape) for key in keys])

    order = keys[0].argsort(axis=-1, stable=True)

    def ordered(array: Array) -> Array:
        xp: Any = jnp if on_device((array, order)) else np
        ndim = max(array.ndim, order.ndim + 1)
        index = order.reshape((1,) * (ndim - order.ndim - 1) + order.shape + (1,))
        return xp.take_along_axis(array.reshape((1,) * (ndim - array.ndim) + array.shape), index, -2)

    weights = None if weights is None else ordered(weights[..., None])[..., 0]
    return ordered(X), ordered(y[..., None])[..., 0], weights, HAC(cov.lags)
