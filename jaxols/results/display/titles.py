"""The lines that open a summary, and say what was fitted."""

import numpy as np

from jaxols.formulas.reach import Reach
from jaxols.inference import covariance
from jaxols.inference.errors import Needs
from jaxols.messages import counted
from jaxols.results.display.wording import number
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
    if request.weight_matrix:
        extent += "; weights: a matrix"
    kind = errors_of(fit)
    if request.clusters:
        kind += _clusters(fit)
    method = "Two-stage least squares" if request.formula.instruments else "Least squares"
    return [
        f"{method}: {fit.formula}",
        f"{extent}; standard errors: {kind}",
        *settings(fit, names_time),
        *_absorbed(fit),
    ]


def errors_of(fit: Labelled) -> str:
    """The name of the fit's kind of standard errors."""
    request = fit._labels.request
    if request.clusters:
        return f"clustered by {' and '.join(request.clusters)}"
    if request.errors.needs is Needs.ORDER:
        sums_by_time = fit._fitted.estimates.own_df is not None
        lags = covariance.lags_of(request.cov)
        extent = _automatic_lags(fit) if lags == "auto" else counted(lags, "lag")
        return f"{'Driscoll-Kraay' if sums_by_time else 'Newey-West'}, {extent}"
    if fit._fitted.prior is not None:
        return f"moderated (prior variance {number(fit.var_prior)} on {number(fit.df_prior)} df)"
    return request.errors.name


def settings(fit: Labelled, names_time: bool = True) -> list[str]:
    """A line for the unit, the time and `min_obs`, or no line if none of them needs saying."""
    request = fit._labels.request
    parts = []
    if request.unit and request.unit != request.by:
        parts.append(f"unit: {', '.join(request.unit)}")
    if request.time is None:
        if any(factor.reach & (Reach.EARLIER | Reach.LATER) for factor in request.of_columns.formula.all_factors):
            parts.append("time: none, so the rows are taken in input order")
    elif names_time and request.time not in request.by:
        parts.append(f"time: {request.time}")
    if fit.min_obs:
        parts.append(f"min_obs: {fit.min_obs}")
    return ["; ".join(parts)] if parts else []


def _automatic_lags(fit: Labelled) -> str:
    meat = fit._fitted.meat
    lags = np.zeros(0) if meat is None else fit.n_lags[fit.nobs > 0]
    return f"{_range(lags, 'lag')} (automatic)" if len(lags) else "automatic lags"


def _clusters(fit: Labelled) -> str:
    counts = fit.df_test[fit.rank > 0] + 1
    if not len(counts):
        return ""
    extent = _range(counts, "cluster")
    return f" ({extent} in the smaller way)" if len(fit._labels.request.clusters) > 1 else f" ({extent})"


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
