"""Rolling windows on arrays."""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxols.arrays import inputs
from jaxols.arrays.units import as_ticks, exact_floats
from jaxols.inference.fitting import Fitted
from jaxols.inference.statistics import Statistics
from jaxols.layouts.grouped import ArraySource, Labels
from jaxols.layouts.rolling.fitting import fit_windows
from jaxols.layouts.rolling.windows import Rule, Times, windows_of
from jaxols.runtime.context import is_traced, platform
from jaxols.runtime.outputs import Delivery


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
) -> Statistics:
    """A regression for the window that ends at each row of X (..., n, p) and y (..., n).

    The result has the statistics of `ols`, with the batch shape (..., n). `time` is (..., n), and must be
    `datetime64` for a duration. The other arguments are those of `jaxols.rolling`.

    >>> rolling_ols([[1], [2], [3], [4]], [1, 2, 4, 8], window=2).coef[:, 1].tolist()
    [nan, 1.0, 2.0, 4.0]
    """
    rule, given = Rule.of(window, min_obs, halflife, lag, cov), inputs.jax_arrays(X, y, weights, time)
    if is_traced(given):
        raise TypeError("rolling_ols does not work under jit, vmap or grad, as its windows depend on the data")
    rows = np.shape(y)[-1] if np.ndim(y) else 0
    X, y, weights, shape = inputs.checked(X, y, weights)
    X, y, weights = jax.tree.map(np.asarray, (X, y, weights))
    if time is not None:
        time, absent = inputs.as_labels("time", time)
        inputs.check_rows("time", time, X[..., :rows, :])
        shape = inputs.batch_shape(**{"the data": shape, "time": time.shape[:-1]})
    spec = inputs.spec_for(X, y, intercept, platform(), False)
    X, y, units = exact_floats(X, y, shape, spec.intercept)

    def flat(array: Any, dtype: Any = None) -> np.ndarray:
        return np.ascontiguousarray(np.broadcast_to(np.asarray(array)[..., :rows], (*shape, rows)), dtype).reshape(-1)

    columns = [flat(column, float) for column in (*np.moveaxis(X, -1, 0), y, *[weights] * (weights is not None))]
    complete = np.logical_and.reduce([np.isfinite(column) for column in columns])
    if weights is not None:
        complete &= columns[-1] > 0
    times = None
    if time is not None:
        values, _, per_day = as_ticks(flat(time))
        times = Times(values, None if absent is None else flat(absent), per_day if time.dtype.kind in "mM" else None)
    series = np.repeat(np.arange(math.prod(shape), dtype=np.int32), rows)
    units = units and units._replace(origin=units.origin[:, series])
    windows = windows_of(rule, Labels(series, math.prod(shape)), times)
    source, least = ArraySource(columns, weights is not None), rule.least_rows(spec.terms)
    found = fit_windows(
        spec._replace(single=False), source, windows, None if complete.all() else complete, least, units
    )
    return Statistics(spec, Fitted(found, None), (*shape, rows), Delivery.for_inputs(given, spec.single))
