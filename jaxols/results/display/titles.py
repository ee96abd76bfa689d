"""The lines that open a summary, and say what was fitted."""

import numpy as np

from jaxols.formulas.reach import Reach
from jaxols.inference.covariance import HAC, Cluster, Covariance
from jaxols.messages import counted
from jaxols.results.effects import factor_names
from jaxols.results.labelled import Labelled


def title(fit: Labelled, extent: str, names_time: bool = True) -> list[str]:
    """The method, formula and settings. `extent` counts the fits, as in "3 fits"."""
    request = fit._labels.request
    if fit.by:
        extent += f" by {', '.join(fit.by)}"
    if len(fit.responses) > 1:
        extent += f", {len(fit.responses):,} responses"
    if request.weights:
        extent += f"; weights: {request.weights}"
    kind = errors(fit.cov, sums_by_time=fit._fitted.estimates.df_test is not None)
    if isinstance(fit.cov, Cluster):
        kind += _clusters(fit, fit.cov)
    method = "Two-stage least squares" if request.formula.instruments else "Least squares"
    return [
        f"{method}: {fit.formula}",
        f"{extent}; standard errors: {kind}",
        *settings(fit, names_time),
        *_absorbed(fit),
    ]


def errors(cov: Covariance, sums_by_time: bool = False) -> str:
    """The name of a kind of standard errors."""
    if isinstance(cov, Cluster):
        return f"clustered by {' and '.join(cov.by)}"
    if isinstance(cov, HAC):
        return f"{'Driscoll-Kraay' if sums_by_time else 'Newey-West'}, {counted(cov.lags, 'lag')}"
    return cov


def settings(fit: Labelled, names_time: bool = True) -> list[str]:
    """A line for the unit, the time and `min_obs`, or no line if none of them needs saying."""
    request, parts = fit._labels.request, []
    if request.unit and request.unit != request.by:
        parts.append(f"unit: {', '.join(request.unit)}")
    if request.time is None:
        if any(factor.reach & (Reach.EARLIER | Reach.LATER) for factor in request.formula.all_factors):
            parts.append("time: none, so the rows are taken in input order")
    elif names_time and request.time not in request.by:
        parts.append(f"time: {request.time}")
    if fit.min_obs:
        parts.append(f"min_obs: {fit.min_obs}")
    return ["; ".join(parts)] if parts else []


def _clusters(fit: Labelled, cov: Cluster) -> str:
    counts = fit.df_test[fit.nobs > 0] + 1
    if not len(counts):
        return ""
    extent = _range(counts, "cluster")
    return f" ({extent} in the smaller way)" if len(cov.by) > 1 else f" ({extent})"


def _absorbed(fit: Labelled) -> list[str]:
    projection = fit._labels.projection
    if projection is None or projection.effects is None:
        return []
    named = [
        f"{name} ({_range(counts[counts > 0] if counts.any() else counts[:1], 'level')})"
        for name, counts in zip(factor_names(fit._labels.request.formula), projection.level_counts, strict=True)
    ]
    return [f"Absorbed: {', '.join(named)}"]


def _range(counts: np.ndarray, noun: str) -> str:
    most = counted(counts.max(), noun)
    return f"{counts.min():,} to {most}" if counts.min() < counts.max() else most
