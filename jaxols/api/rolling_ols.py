"""Rolling windows on arrays."""

import math

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxols import pipeline
from jaxols.arrays import batching, inputs, related_rows
from jaxols.arrays.units import as_ticks, exact_floats
from jaxols.estimators.windows import reports
from jaxols.estimators.windows.host import Roller
from jaxols.estimators.windows.reports import Found
from jaxols.inference import covariance
from jaxols.inference.covariance import Covariance
from jaxols.inference.errors import Errors, Needs
from jaxols.layouts.dense import Batch, cluster_codes
from jaxols.layouts.rolling.device import DeviceWindows
from jaxols.layouts.rolling.windows import Rule, Span, Times, windows_of
from jaxols.layouts.sources import ArraySource, Labels
from jaxols.results.array_windows import RollingStatistics, Settings
from jaxols.results.description import Notes
from jaxols.runtime import memory
from jaxols.runtime.context import (
    Array,
    cached_partial,
    compiled,
    eager_x64,
    is_traced,
    on_device,
    platform,
    precision_for,
)
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.given import Part
from jaxols.runtime.outputs import OutputFormat
from jaxols.runtime.transfers import to_device
from jaxols.solver.state import Spec


def rolling_ols(
    X: ArrayLike,
    y: ArrayLike,
    window: Span | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    cov: Covariance = "classical",
    *,
    time: ArrayLike | None = None,
    min_obs: int | None = None,
    halflife: Span | None = None,
    lag: int = 0,
) -> RollingStatistics:
    """Fit a regression to the window that ends at each row, in each of a batch of series.

    Args:
        X: regressors, (..., n, p). Leading axes broadcast, as in `ols`.
        y: responses, (..., n).
        time: (..., n), which orders the rows of each series. It must hold dates for a duration.

    `weights`, `intercept` and `cov` are those of `ols`, and the other arguments those of `rolling`.

    Returns:
        A `RollingStatistics`, whose `coef`, `std_error` and `p_value` are (..., n, k), and whose `r2`, `nobs` and
        `status` are (..., n). Without `time` and `halflife` it works under `jit`, `vmap` and `grad`, and arrays on an
        accelerator stay there.

    >>> rolling_ols([[1], [2], [3], [4]], [1, 2, 4, 8], window=2).coef[:, 1].tolist()
    [nan, 1.0, 2.0, 4.0]
    """
    if traced := [name for name, value in (("window", window), ("min_obs", min_obs), ("lag", lag)) if is_traced(value)]:
        raise TypeError(f"{traced[0]} must be a Python number, so under jit it is a static argument")
    rule = Rule.of(window, min_obs, halflife, lag)
    cov = covariance.checked(cov)
    errors = covariance.errors_of(cov)
    reports.check_errors(errors, rule)
    time, clusters = _time_and_clusters(time, cov)
    given = inputs.jax_arrays(X, y, weights, time, *clusters)
    keys = related_rows.read_labels(errors, clusters) + ([] if time is None else [meanings.times("time", time)])
    counts_rows = time is None and rule.halflife is None and isinstance(rule.window, int | None)
    if is_traced(given) and not counts_rows:
        raise TypeError(
            "under jit, vmap or grad, rolling_ols takes windows of rows in the order given: "
            "it has no time, duration or halflife there"
        )
    data = inputs.read(X, y, weights, keys)
    spec = inputs.spec_for(data, intercept, is_traced(given))
    covariance.check_lags(errors, data.rows)
    output_format = OutputFormat.for_inputs(given, spec.single)
    shape = (*data.shape, data.rows)
    if math.prod(shape) and counts_rows and (is_traced(given) or _is_on_one_accelerator(spec, given)):
        with precision_for(given):
            found = _fit_on_device(spec, data, rule, errors)
    else:
        spec = spec._replace(platform=platform(), single=False)
        found = _fit_on_host(spec, data, rule, errors, has_time=time is not None)

    options = {"window": window, "halflife": halflife, "min_obs": rule.least_rows(spec.terms), "lag": lag}
    if halflife is None:
        del options["halflife"]
    text = ", ".join(f"{name}={value!r}" for name, value in options.items())
    settings = Settings(spec, Notes.of(data), text)
    return RollingStatistics(settings, found, shape, output_format)


def _time_and_clusters(time: ArrayLike | None, cov: Covariance) -> tuple[ArrayLike | None, tuple[ArrayLike, ...]]:
    """The windows and their HAC share one time, which either can be given."""
    labels = covariance.labels_of(cov)
    if covariance.errors_of(cov).needs is not Needs.ORDER or not labels:
        return time, labels
    if time is not None and time is not labels[0]:
        raise ValueError("both time and HAC have a time, but windows have one; give it only as time")
    return labels[0], ()


def _is_on_one_accelerator(spec: Spec, given: list[jax.Array]) -> bool:
    return spec.platform != "cpu" and len({device for array in given for device in array.devices()}) == 1


def _fit_on_device(spec: Spec, data: inputs.Data, rule: Rule, errors: Errors) -> Found:
    memory.check_terms(spec.terms)
    assert isinstance(rule.window, int | None)
    X, y, units = exact_floats(data, spec)
    if any(is_traced(array) and jax.typeof(array).sharding.mesh.explicit_axes for array in (X, y, data.weights)):
        raise ValueError("under a transform, rolling_ols cannot follow explicit mesh axes; call it in jax.shard_map")
    (X, y, weights), labels = related_rows.labelled_batch(X, y, data, errors)
    # Labels on the host become their ranks, as a program without x64 would cut large ones short.
    labels = [own if on_device(own) else cluster_codes([own])[0].T for own in labels]
    X, y, weights, labels = jax.tree.map(to_device, (X, y, weights, labels))
    weights = None if weights is None else batching.flat(weights, 1, data.shape)
    batch = Batch(batching.flat(X, 2, data.shape), batching.flat(y, 1, data.shape), weights)
    window = min(rule.window or data.rows, data.rows)
    layout = DeviceWindows(batch, spec, math.prod(data.shape), window, min(rule.lag, data.rows))
    report = cached_partial(reports.everything, spec, layout.weighted)
    extras = reports.Extras(units, np.array([rule.least_rows(spec.terms)], spec.dtype))
    program = cached_partial(pipeline.fit_windows_on_device, report, covariance.for_rows(errors, window))
    return compiled(program)(layout, extras, labels)


def _fit_on_host(spec: Spec, data: inputs.Data, rule: Rule, errors: Errors, has_time: bool) -> Found:
    count = math.prod(data.shape)
    memory.check_windows(spec.terms, count * data.rows, copied=count * data.rows * spec.columns)

    def flat(array: Array) -> np.ndarray:
        """The series end to end. A traced array comes here only if there are no windows."""
        if is_traced(array):
            return np.zeros(0, array.dtype)
        return np.ascontiguousarray(
            np.broadcast_to(np.asarray(array)[..., : data.rows], (*data.shape, data.rows))
        ).ravel()

    with eager_x64():
        X, y, units = exact_floats(data, spec)
    regressors = [X[..., j] for j in range(X.shape[-1])] if is_traced(X) else np.moveaxis(np.asarray(X), -1, 0)
    weights = [] if data.weights is None else [data.weights]
    columns = [flat(column).astype(float, copy=False) for column in (*regressors, y, *weights)]
    complete = np.logical_and.reduce([np.isfinite(column) for column in columns])
    if weights:
        complete &= columns[-1] > 0
    keys = [key.map(flat) for key in data.keys]
    times = _as_times(keys.pop()) if has_time else None
    for key in keys:
        if (absent := key.absent()) is not None:
            complete &= ~absent
    series = np.repeat(np.arange(count, dtype=np.int32), data.rows)
    windows = windows_of(rule, Labels(series, count), times)
    labels = [_as_labels(as_ticks(key)[0]) for key in keys]
    if errors.needs is Needs.ORDER and times is not None:
        rows = windows.rows(np.arange(len(windows.start)))
        if ((np.diff(series[rows]) == 0) & (times.values[rows[1:]] == times.values[rows[:-1]])).any():
            labels = [_as_labels(times.values)]  # rows that share a time have their scores summed first
    if units is not None:
        units = units._replace(origin=np.asarray(units.origin)[:, series])
    source = ArraySource(columns, bool(weights))
    least = rule.least_rows(spec.terms)
    roller = Roller.of(spec, source, windows, None if complete.all() else complete, least, errors, labels, units)
    return roller.everything()


def _as_times(part: Part) -> Times:
    values, _, per_day = as_ticks(part)
    wall_clock = None if part.wall_clock is None else part.wall_clock.view(np.int64)
    return Times(values, part.absent(), per_day if part.values.dtype.kind in "mM" else None, wall_clock)


def _as_labels(values: np.ndarray) -> Labels:
    distinct, codes = np.unique(values, return_inverse=True)
    return Labels(codes, len(distinct))
