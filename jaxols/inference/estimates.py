"""The statistics that every fit reports."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.distributions import fisher, student
from jaxols.inference import basis
from jaxols.inference.basis import Model
from jaxols.inference.status import Status
from jaxols.runtime import safe
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, OptionalArray, cached_partial
from jaxols.runtime.unrolling import materialise
from jaxols.solver import small
from jaxols.solver.state import Spec


class Discounted(NamedTuple):
    """The statistics that do not follow from σ and the counts, in a fit whose older rows are being forgotten."""

    rss: Array
    adj_r2: Array
    f_value: Array


class Estimates(NamedTuple):
    """What is computed at once. The rest follows from these when it is asked for."""

    coef: Array  # (p, fits)
    std_error: Array  # (p, fits)
    sigma: Array
    r2: Array
    ess_over_rss: Array  # explained over residual sum of squares, which keeps the digits of F when R² is near 1
    nobs: Array
    rank: Array
    status: Array
    log_weight: OptionalArray
    own_df: OptionalArray  # see Model.own_df
    p_value: OptionalArray = None  # (p, fits), if it was cheaper to compute at once
    discounted: Discounted | None = None
    own_sigma: OptionalArray = None  # the σ of tests and intervals, if it is not `sigma`

    @property
    def df_resid(self) -> Array:
        return self.nobs - self.rank

    @property
    def df_test(self) -> Array:
        return self.df_resid if self.own_df is None else self.own_df

    @property
    def sigma_test(self) -> Array:
        return self.sigma if self.own_sigma is None else self.own_sigma


def _sigma_for_user(model: Model, variance: Array) -> Array:
    return safe.sqrt(variance) / model.response_scale * jnp.sqrt(1 / model.solution.design.weight_scale)


def estimate(spec: Spec, weighted: bool, model: Model) -> Estimates:
    """The estimates in the user's units, with NaN and a status for what a fit cannot tell."""
    design, response, todo = model.solution
    usable = model.usable
    df = model.df_resid
    rank = design.rank
    to_user = model.term_scale / model.response_scale
    errors, has_error = basis.standard_errors(model, basis.loadings(model, basis.unshifted_upper(spec, model)))
    sigma = _sigma_for_user(model, model.residual_variance)
    explained = jnp.where(response.tss > response.rss, response.tss - response.rss, 0)
    ess_over_rss = jnp.where(rank == spec.intercept, 0, safe.divide(explained, response.rss))

    status = jnp.int8(Status.OK)
    for code, applies in (
        (Status.UNDEFINED_COVARIANCE, model.meat is not None and small.any_of(design.kept & ~has_error)),
        (Status.CONSTANT_RESPONSE, response.tss == 0),
        (Status.SATURATED, df == 0),
        (Status.COLLINEAR, rank < spec.terms),
        (Status.TOO_FEW_ROWS, design.room < spec.terms),
        (Status.EMPTY, design.nobs == 0),
        (Status.UNSETTLED, todo != 0),
        (Status.NEGATIVE_WEIGHT, weighted and jnp.isnan(design.log_weight)),
    ):
        status = jnp.where(applies, jnp.int8(code), status)

    def for_all(values: Array) -> Array:
        return jnp.broadcast_to(values, sigma.shape)

    return Estimates(
        coef=safe.or_nan(usable & design.kept, basis.coefficients(spec, model) * to_user),
        std_error=safe.or_nan(has_error & design.kept, errors * to_user),
        sigma=safe.or_nan(usable & (df > 0), sigma),
        r2=safe.or_nan(usable, jnp.where(jnp.isinf(ess_over_rss), 1, safe.divide(ess_over_rss, 1 + ess_over_rss))),
        ess_over_rss=safe.or_nan(usable, ess_over_rss),
        nobs=for_all(design.nobs.astype(int)),
        rank=for_all(
            jnp.where(usable, rank if design.absorbed is None else rank + design.absorbed.rank, 0).astype(jnp.int32)
        ),
        status=status,
        log_weight=for_all(design.log_weight) if weighted else None,
        own_df=model.own_df,
        own_sigma=None
        if model.prior is None
        else safe.or_nan(model.has_variance, _sigma_for_user(model, model.variance)),
    )


def with_p_values(found: Estimates) -> Estimates:
    coef, std_error, df = materialise((found.coef, found.std_error, found.df_test))
    return found._replace(p_value=p_value(coef, std_error, df))


class Goodness(NamedTuple):
    df_resid: Array
    rss: Array
    adj_r2: Array
    f_value: Array  # classical
    loglik: Array
    aic: Array
    bic: Array


def _goodness(intercept: bool, found: Estimates) -> Goodness:
    """As R has them: σ counts as a parameter, and R² is uncentred without an intercept."""
    sigma, ess_over_rss, rank, log_weight = found.sigma, found.ess_over_rss, found.rank, found.log_weight
    n, df, slopes = (count.astype(sigma.dtype) for count in (found.nobs, found.df_resid, rank - intercept))
    regular = sigma > 0
    log_variance = 2 * jnp.log(jnp.where(regular, sigma, 1)) + jnp.log(df / n)
    loglik = ((0 if log_weight is None else log_weight) - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2
    loglik = jnp.where(regular, loglik, safe.or_nan(sigma == 0, jnp.inf))
    adj_r2 = safe.or_nan(df > 0, 1 - safe.divide(n - intercept, df * (1 + ess_over_rss)))
    return Goodness(
        df_resid=found.df_resid,
        rss=jnp.where((df == 0) & (n > 0), 0, sigma * sigma * df),
        adj_r2=jnp.where((slopes == 0) & (ess_over_rss == 0), 0, adj_r2),
        f_value=safe.or_nan((df > 0) & (slopes > 0), ess_over_rss * df * safe.inverse(slopes, slopes > 0)),
        loglik=loglik,
        aic=-2 * loglik + 2 * (rank + 1),
        bic=-2 * loglik + jnp.log(n) * (rank + 1),
    )


def goodness_of(intercept: bool, found: Estimates) -> Goodness:
    """The statistics of each fit that follow from its σ, its R² and its counts."""
    if found.discounted is not None:
        return _discounted_goodness(found)
    per_fit = found._replace(coef=None, std_error=None, p_value=None, own_df=None, own_sigma=None)
    return map_fits(cached_partial(_goodness, intercept), per_fit)


def _discounted_goodness(found: Estimates) -> Goodness:
    """Weights that only forget say nothing of the rows' variances, so such a fit has no likelihood."""
    assert found.discounted is not None
    undefined = np.broadcast_to(np.nan, found.sigma.shape)
    return Goodness(found.df_resid, *found.discounted, loglik=undefined, aic=undefined, bic=undefined)


def log_p_value(coef: Array, std_error: Array, df: Array) -> Array:
    t = safe.divide(coef, std_error)
    return student.log_p(t, jnp.broadcast_to(df.astype(t.dtype), t.shape))


def p_value(coef: Array, std_error: Array, df: Array) -> Array:
    return jnp.exp(log_p_value(coef, std_error, df))


def f_p_value(f: Array, df_num: Array, df_den: Array) -> Array:
    return jnp.exp(fisher.log_p(*jnp.broadcast_arrays(f, df_num.astype(f.dtype), df_den.astype(f.dtype))))
