"""Empirical Bayes variances (Smyth 2004, limma's eBayes): each fit's variance is shrunk towards that of the batch."""

from collections.abc import Callable

import numpy as np

from jaxols import pipeline
from jaxols.distributions.gamma import polygamma
from jaxols.inference.basis import Prior
from jaxols.inference.estimates import Estimates
from jaxols.inference.fitted import Fitted
from jaxols.runtime.context import Array, numpy_for, on_device, precision_for
from jaxols.solver.state import Spec

_FLOOR = 1e-5  # of the median variance, as in limma: the logarithm of a smaller one would dominate their spread
_NEWTON_STEPS = 8


def _for_each_df(function: Callable[[Array], Array], df: Array) -> Array:
    """`function` of whole numbers. On the host it is computed once for each distinct one."""
    if on_device(df):
        return function(df)
    distinct, position = np.unique(df, return_inverse=True)
    return function(distinct)[position]


def _inverse_trigamma(x: Array) -> Array:
    """By Newton's method on 1 / trigamma, which is nearly a straight line."""
    y = numpy_for(x).where(x > 1e2, x**-0.5, 0.5 + 1 / x)
    for _ in range(_NEWTON_STEPS):
        trigamma = polygamma(1, y)
        y = y + trigamma * (1 - trigamma / x) / polygamma(2, y)
    return y


def prior_of(spec: Spec, found: Estimates) -> Prior:
    """The scaled inverse χ² that has the mean and variance of the fits' log variances.

    A fit that is saturated, flat or exact to rounding has no variance to tell, and is not counted.
    """
    xp = numpy_for(found.sigma)
    with precision_for(found.sigma), np.errstate(all="ignore"):
        is_exact = found.ess_over_rss > (1e12 if spec.single else 1e24)
        counts = (found.sigma > 0) & xp.isfinite(found.sigma) & ~is_exact
        count = counts.sum()

        def mean(values: Array) -> Array:
            return xp.where(counts, values, 0).sum() / xp.maximum(count, 1)

        # Variances are measured in that of the typical fit, so that their squares stay in range.
        sigma = xp.where(counts, found.sigma, 1)
        unit = xp.exp(mean(xp.log(sigma)))
        variance = (sigma / unit) ** 2
        ordered = xp.sort(xp.append(xp.where(counts, variance, xp.inf), xp.inf))
        variance = xp.maximum(variance, _FLOOR * (ordered[(count - 1) // 2] + ordered[count // 2]) / 2)

        df = xp.where(counts, found.df_resid, 1).astype(sigma.dtype)
        logs = xp.log(variance) - _for_each_df(lambda df: polygamma(0, df / 2) - xp.log(df / 2), df)
        centre = mean(logs)
        spread = mean((logs - centre) ** 2) * count / xp.maximum(count - 1, 1)
        excess = spread - mean(_for_each_df(lambda df: polygamma(1, df / 2), df))

        half = _inverse_trigamma(xp.where(excess > 0, excess, 1))
        scale = xp.where(excess > 0, xp.exp(centre + polygamma(0, half) - xp.log(half)), mean(variance))
        return Prior(
            df=xp.where(count > 1, xp.where(excess > 0, 2 * half, xp.inf), 0).reshape(1),
            sigma=xp.where(count > 0, unit * xp.sqrt(scale), xp.nan).reshape(1),
            pooled_df=xp.where(counts, df, 0).sum().reshape(1),
        )


def moderated(spec: Spec, fitted: Fitted, prior: Prior | None = None) -> Fitted:
    """The same fits, whose tests use the posterior variances. By default the `prior` is learnt from these fits."""
    if fitted.meat is not None:
        raise ValueError("moderate shrinks each fit's residual variance, which robust errors do not use; leave out cov")
    found = fitted.estimates
    model = fitted.model(spec)._replace(prior=prior_of(spec, found) if prior is None else prior)
    again = pipeline.estimates_of(spec, found.log_weight is not None, model)
    xp = numpy_for(again.std_error)
    with precision_for(again.std_error):  # what the first estimates hid stays hidden
        std_error = xp.where(xp.isnan(found.coef), xp.nan, again.std_error[: len(found.coef)])
    found = found._replace(std_error=std_error, own_df=again.own_df, own_sigma=again.own_sigma, p_value=None)
    return Fitted(found, model.solution, None, model.units, prior=model.prior)
