"""Every predictor against every response."""

import math
from numbers import Real
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxols.api.ols import ols
from jaxols.arrays.inputs import check_weights, jax_arrays
from jaxols.results.scan import Scan, ScanLabels
from jaxols.runtime import memory
from jaxols.runtime.context import is_traced
from jaxols.runtime.intake import containers, meanings
from jaxols.runtime.intake.alignment import LabelledAxes, check_aligned
from jaxols.runtime.intake.given import Given
from jaxols.scans import conversion
from jaxols.scans.basis import basis_of, usable_weights
from jaxols.scans.predictors import Predictors
from jaxols.scans.responses import Model
from jaxols.scans.tiles import Missing


def scan(
    predictors: Any,
    responses: ArrayLike,
    covariates: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    p_max: float | None = None,
    missing: float | None = None,
    impute: str | None = None,
    progress: bool = True,
) -> Scan:
    """Fit each response on an intercept, the covariates and one predictor, for every pair.

    Args:
        predictors: (m, n), a line for each predictor. Besides arrays and DataFrames, it may be anything that can be
            sliced by lines, such as a memory map or an HDF5 or zarr array, or a Dask array, which runs on its cluster.
        responses: (q, n), or (n,) for one.
        covariates: (n, c), or (n,) for one. They are in every fit.
        weights: (n,), proportional to the inverse variances. A row of weight 0 is left out.
        p_max: keep only the pairs whose p-value is at most this. That is faster, and needs memory only for those.
        missing: a number that marks missing values among the predictors, such as -9 for genotypes.
        impute: "mean" to replace a predictor's missing values by the mean of its others. By default, each pair
            leaves out the rows that it lacks, as `ols` does.
        progress: whether long work shows a bar, in a terminal or a notebook.

    Returns:
        A `Scan`. `tidy()` has a row for each pair that is kept, and `best()` for each response. `coef`, `p_value` and
        their kin are (m, q), or (m,). The hits of `p_max` are found now, and all else when it is asked for.

    >>> G = [[0, 1, 2, 1, 0, 2], [1, 1, 0, 2, 2, 0]]
    >>> scan(G, [0.1, 1.2, 1.9, 1.1, -0.1, 2.1], p_max=0.001).tidy()[["predictor", "coef"]].round(2)
       predictor  coef
    0          0   1.0
    """
    _check_options(p_max, missing, impute, progress)
    if is_traced(jax_arrays(predictors, responses, covariates, weights)):
        raise TypeError("a scan cannot run under jit, vmap or grad; there, use ols")
    source = Predictors(predictors, Missing(missing, impute is not None))
    if len(source.shape) != 2:
        hint = "; for one predictor, pass [predictors]" if len(source.shape) == 1 else ""
        raise ValueError(f"predictors must be (predictors, rows), not {source.shape}{hint}")
    Y = meanings.numbers("responses", responses)
    C = conversion.no_columns(source.shape[1]) if covariates is None else _read_covariates(covariates)
    w = None if weights is None else meanings.numbers("weights", weights)
    rows = _checked_rows(source, Y, C, w)

    if len(C.shape) == 1:
        C = Given(C.name, (C.whole().map(lambda array: array[:, None]),))
    memory.check_terms(C.shape[1] + 2, "Use fewer covariates.")
    memory.require(17 * math.prod(Y.shape), "holding the responses", "Scan some of them at a time.")
    columns, lines = conversion.as_floats(C, Y)
    labels = ScanLabels(
        predictors=source.axes[0].labels if source.axes else None,
        responses=_response_labels(Y, responses),
        rows=rows,
        is_one=len(Y.shape) == 1,
    )
    lines = np.array(lines, np.float32 if lines.dtype == np.float32 else float, order="C", ndmin=2)
    return Scan(
        source, _model(C, covariates, columns, w), lines, labels, None if p_max is None else float(p_max), progress
    )


def _check_options(p_max: float | None, missing: object, impute: object, progress: object) -> None:
    if missing is not None and (isinstance(missing, bool) or not isinstance(missing, Real)):
        raise TypeError(f"missing must be one number, such as -9, not {missing!r}")
    if p_max is not None and (isinstance(p_max, bool) or not isinstance(p_max, Real)):
        raise TypeError(f"p_max must be a number, such as 5e-8, not {p_max!r}")
    if p_max is not None and not 0 < float(p_max) <= 1:
        raise ValueError(f"p_max must be above 0 and at most 1, not {p_max}")
    if not (impute is None or (isinstance(impute, str) and impute == "mean")):
        raise ValueError(f"impute must be 'mean' or None, not {impute!r}")
    if not isinstance(progress, bool):
        raise TypeError(f"progress must be True or False, not {progress!r}")


def _read_covariates(covariates: ArrayLike) -> Given:
    for part in containers.read("covariates", covariates).parts:
        is_text = part.kind == "labels" and any(isinstance(value, str) for value in np.ravel(part.values))
        if part.is_categorical or is_text:
            raise TypeError(
                "covariates must be numbers, but some are text or categories. "
                "Make their dummies with pandas.get_dummies(covariates, drop_first=True)"
            )
    return meanings.measurements("covariates", covariates)


def _checked_rows(predictors: Predictors, Y: Given, C: Given, weights: Given | None) -> list[LabelledAxes]:
    """The axis of rows of each argument, once their lengths and labels agree."""
    count = predictors.shape[1]
    if not count:
        raise ValueError(f"there are no rows to fit: predictors is {predictors.shape}")
    axes = [LabelledAxes("predictors", predictors.axes[1:], (count,))]
    forms = [(Y, 2, -1, f"(responses, {count}) or ({count},)"), (C, 2, 0, f"({count}, covariates) or ({count},)")]
    for given, most, axis, form in forms if weights is None else [*forms, (weights, 1, 0, f"({count},)")]:
        shape = given.shape
        if not 1 <= len(shape) <= most or shape[axis] != count:
            hint = ""
            if len(shape) == most == 2 and shape[-1 - axis] == count:
                hint = f" If it is the wrong way round, pass {given.name}.T."
            elif predictors.shape[0] in shape:
                hint = " If predictors has a column for each predictor, pass predictors.T."
            raise ValueError(
                f"predictors {predictors.shape} has {count:,} rows on its last axis, so {given.name} must be {form}, "
                f"not {shape}.{hint}"
            )
        axes.append(LabelledAxes(given.name, (given.axes[axis],) if given.axes else (), (count,)))
    check_aligned(axes)
    return axes


def _response_labels(Y: Given, responses: Any) -> Any:
    if len(Y.shape) == 2:
        return Y.axes[0].labels if Y.axes else None
    name = getattr(responses, "name", None)
    return [name] if isinstance(name, str) and name else None


def _model(C: Given, covariates: Any, columns: np.ndarray, given_weights: Given | None) -> Model:
    weights = None if given_weights is None else np.array(given_weights.whole().filled(), float)
    if weights is not None:
        check_weights(weights)
    rounding = max(meanings.rounding_of(part.values.dtype) for part in C.parts)
    usable = usable_weights(columns, weights)
    if rounding > 2.0**-52 and columns.shape[1] > 1 and not basis_of(columns, usable, True)[1]:
        # Once they are float64, a covariate that differs from the others by its rounding would seem to add something.
        kept = ~np.isnan(np.asarray(ols(covariates, np.zeros(len(usable)), usable).coef)[1:])
        columns = columns[:, kept]
        weights = usable
    return Model(columns, weights, rounding, ols)
