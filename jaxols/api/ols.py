"""Least squares on arrays."""

import math

from jax.typing import ArrayLike

from jaxols import pipeline
from jaxols.arrays import batching, inputs, related_rows
from jaxols.arrays.units import exact_floats
from jaxols.inference import covariance
from jaxols.inference.covariance import Covariance
from jaxols.inference.errors import Errors, Needs
from jaxols.results.array_fit import Fit
from jaxols.results.description import Notes
from jaxols.runtime import memory
from jaxols.runtime.context import is_traced, on_device, precision_for
from jaxols.runtime.outputs import OutputFormat
from jaxols.solver.state import Spec

_METHODS = ("auto", "householder")


def ols(
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    cov: Covariance = "classical",
    method: str = "auto",
    *,
    axis: int | str = -1,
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
        axis: the axis of y that holds the rows, or an xarray's name for it; y is not copied. Any other argument then
            has the rows alone, as X (n, p), or else the axes of y, as X (*y.shape, p).

    Returns:
        A `Fit`, whose `coef`, `std_error` and `p_value` are (..., k), and whose `r2`, `nobs` and `status` are (...).
        A row that holds a NaN or an infinity is left out of its fit. A problem in one fit's data never raises: that
        fit has NaN and a `status`. It works under `jit`, `vmap` and `grad`.

    >>> fit = ols([[1.0], [2.0], [3.0], [4.0]], [2.1, 3.9, 6.2, 7.8])
    >>> fit.coef.round(2).tolist()
    [0.15, 1.94]
    """
    cov = covariance.checked(cov)
    if method not in _METHODS:
        raise ValueError(f"method must be 'auto' or 'householder', not {method!r}")
    errors = covariance.errors_of(cov)
    labels = covariance.labels_of(cov)
    textbook = method == "householder"
    given = inputs.jax_arrays(X, y, weights, *labels)
    data = inputs.read(X, y, weights, related_rows.read_labels(errors, labels), axis)
    spec = inputs.spec_for(data, intercept, is_traced(given))
    errors = covariance.for_rows(errors, data.rows)
    _check_size(spec, data, errors, textbook)
    output_format = OutputFormat.for_inputs(given, spec.single)
    with precision_for(given):
        X, y, units = exact_floats(data, spec)
        batch, row_labels = related_rows.labelled_batch(X, y, data, errors)
        layout = batching.layout_to_fit(spec, batch, data.shape, errors, row_labels, textbook)
        fitted = pipeline.fit(layout, errors, row_labels, units)
    return Fit(spec, fitted, data.shape, output_format, Notes.of(data, errors.needs is Needs.CLUSTERS))


def _check_size(spec: Spec, data: inputs.Data, errors: Errors, textbook: bool) -> None:
    if spec.platform != "cpu" and on_device([part.values for part in data.X.parts + data.y.parts]):
        memory.check_terms(spec.terms)  # an accelerator reports a lack of its own memory
        return
    fits = math.prod(data.shape)
    has_one_design = math.prod(data.X.shape[:-2]) == 1 and (data.weights is None or data.weights.size == data.rows)
    designs = 1 if has_one_design and not textbook else fits
    copied = 0
    if textbook:  # it holds all the batch's rows at once
        copied = 4 * fits * (data.rows + spec.columns) * spec.columns
    elif errors.needs.relates_rows:  # and these all of a fit's
        copied = 4 * data.rows * spec.columns
    memory.check_fits(spec.terms, fits, designs=designs, robust=errors.needs is not Needs.NOTHING, copied=copied)
