"""Rolling windows on arrays."""

import math
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxols.arrays import inputs
from jaxols.arrays.units import as_ticks, exact_floats
from jaxols.inference.fitted import Fitted
from jaxols.layouts.rolling.attempts import fit_windows
from jaxols.layouts.rolling.windows import Rule, Times, windows_of
from jaxols.layouts.sources import ArraySource, Labels
from jaxols.results.array_windows import RollingStatistics
from jaxols.results.description import Notes
from jaxols.runtime import memory
from jaxols.runtime.context import eager_x64, is_traced, platform
from jaxols.runtime.intake import meanings
from jaxols.runtime.outputs import OutputFormat


def rolling_ols(
    X: ArrayLike,
    y: ArrayLike,
    window: Any = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    cov: str = "classical",
    *,
    time: Any = None,
    min_obs: int | None = None,
    halflife: Any = None,
    lag: int = 0,
) -> RollingStatistics:
    """A regression for the window that ends at each row of X (..., n, p) and y (..., n).

    The result has the statistics of `ols`, with the batch shape (..., n). `time` is (..., n), and must hold
    dates for a duration. The other arguments are those of `jaxols.rolling`.

    >>> rolling_ols([[1], [2], [3], [4]], [1, 2, 4, 8], window=2).coef[:, 1].tolist()
    [nan, 1.0, 2.0, 4.0]
    """
    rule, given = Rule.of(window, min_obs, halflife, lag, cov), inputs.jax_arrays(X, y, weights, time)
    if is_traced(given):
        raise TypeError("rolling_ols does not work under jit, vmap or grad, as its windows depend on the data")
    data = inputs.read(X, y, weights, [] if time is None else [meanings.times("time", time)])
    shape, rows, spec = data.shape, data.rows, inputs.spec_for(data, intercept, False)
    output_format, spec = OutputFormat.for_inputs(given, spec.single), spec._replace(platform=platform(), single=False)
    fits = math.prod(shape) * rows
    memory.check_windows(spec.terms, fits, copied=fits * spec.columns)
    with eager_x64():
        X, y, units = exact_floats(data, spec)

    def flat(array: Any, dtype: Any = None) -> np.ndarray:
        return np.ascontiguousarray(np.broadcast_to(np.asarray(array)[..., :rows], (*shape, rows)), dtype).reshape(-1)

    weighted = data.weights is not None
    columns = [flat(column, float) for column in (*np.moveaxis(np.asarray(X), -1, 0), y, *[data.weights] * weighted)]
    complete = np.logical_and.reduce([np.isfinite(column) for column in columns])
    if weighted:
        complete &= columns[-1] > 0
    times = None
    if time is not None:
        part = data.keys[0].map(flat)
        values, _, per_day = as_ticks(part)
        wall_clock = None if part.wall_clock is None else part.wall_clock.view(np.int64)
        times = Times(values, part.absent(), per_day if part.values.dtype.kind in "mM" else None, wall_clock)
    series = np.repeat(np.arange(math.prod(shape), dtype=np.int32), rows)
    units = units and units._replace(origin=np.asarray(units.origin)[:, series])
    windows = windows_of(rule, Labels(series, math.prod(shape)), times)
    source, least = ArraySource(columns, weighted), rule.least_rows(spec.terms)
    found = fit_windows(spec, source, windows, None if complete.all() else complete, least, units)

    result = RollingStatistics(spec, Fitted(found, None), (*shape, rows), output_format)
    decay = {} if halflife is None else {"halflife": halflife}
    result.__dict__.update(_notes=Notes.of(data), _options={"window": window, **decay, "min_obs": least, "lag": lag})
    return result
