"""The named statistics that every kind of result has."""

import math
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxols.estimators.moderation import moderated
from jaxols.inference import estimates, linear
from jaxols.inference.basis import Model, Prior
from jaxols.inference.fitted import Fitted
from jaxols.inference.intervals import critical_value, interval, t_value
from jaxols.inference.multiple import adjusted
from jaxols.messages import counted
from jaxols.results.lazy import lazy
from jaxols.runtime import memory
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, alike_in_width, cached_partial, is_traced, numpy_for, precision_for
from jaxols.runtime.outputs import OutputFormat
from jaxols.solver.state import Spec

PER_TERM = ("coef", "std_error", "t_value", "p_value", "log_p_value")
PER_FIT = (
    *("nobs", "rank", "df_resid", "rss", "sigma", "r2", "adj_r2"),
    *("f_value", "f_p_value", "loglik", "aic", "bic", "status"),
)


class Contrast(NamedTuple):
    """Estimates of linear functions of the coefficients.

    Attributes:
        coef: the estimate.
        std_error: its standard error.
        t_value: their ratio.
        p_value: the two-sided p-value of the hypothesis that the function is 0.
        conf_low: the lower confidence limit.
        conf_high: the upper one.
    """

    coef: Array
    std_error: Array
    t_value: Array
    p_value: Array
    conf_low: Array
    conf_high: Array


def check_restrictions(weights: Array) -> None:
    """Refuse a joint hypothesis, (restrictions, p, fits), that says something twice or contradicts itself."""
    if is_traced(weights) or weights.shape[-1] != 1:
        return
    matrix = np.asarray(weights)[..., 0]
    for axis in (0, 1):
        matrix = matrix / np.abs(matrix).max(axis, keepdims=True, initial=np.finfo(float).tiny)
    if not np.isfinite(matrix).all() or not len(matrix) or np.linalg.matrix_rank(matrix) < len(matrix):
        raise ValueError("a restriction is empty, not finite, or follows from the others: leave it out")


def _widened(values: Array) -> Array:
    """A statistic as float64 unless it is traced, so that its p-value does not underflow."""
    if values.dtype != np.float32 or is_traced(values):
        return values
    with precision_for(values):
        return values.astype(np.float64)


def _with_wide_p_value(test: linear.Test) -> linear.Test:
    if test.p_value.dtype != np.float32 or is_traced(test):
        return test
    return test._replace(p_value=map_fits(estimates.f_p_value, _widened(test.f_value), test.df_num, test.df_den))


def _fits_first(shape: tuple[int, ...], array: Array) -> Array:
    if not shape:
        return array[..., 0]
    array = array.T if array.ndim <= 2 else array.transpose(-1, *range(array.ndim - 1))
    if len(array) != math.prod(shape):
        array = numpy_for(array).broadcast_to(array, (math.prod(shape), *array.shape[1:]))
    return array if len(shape) == 1 else array.reshape(shape + array.shape[1:])


class Statistics:
    """Per-term statistics have shape (..., k), and per-fit ones (...). The costlier are computed on first use."""

    _spec: Spec
    _fitted: Fitted
    _shape: tuple[int, ...]
    _format: OutputFormat
    _traced = False

    def __init__(self, spec: Spec, fitted: Fitted, shape: tuple[int, ...], output_format: OutputFormat) -> None:
        traced = isinstance(fitted.estimates.sigma, jax.core.Tracer)
        self.__dict__.update(_spec=spec, _fitted=fitted, _shape=shape, _format=output_format, _traced=traced)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be set")

    def _public(self, tree: Tree, output_format: OutputFormat | None = None) -> Tree:
        """Results as callers see them: the batch's axes first, and of the promised type."""
        # The format depends on the caller's x64 flag, so it is read before `precision_for`.
        output_format = output_format or self._format
        if isinstance(tree, np.ndarray):
            return output_format(_fits_first(self._shape, tree))
        with precision_for(tree):
            return jax.tree.map(lambda array: output_format(_fits_first(self._shape, array)), tree)

    def _public_p(self, values: Array) -> Array:
        """As `_public`, for p-values."""
        return self._public(values, self._format.for_p_values(values))

    def _public_tests(self, tests: Tree) -> Tree:
        """As `_public`, for a named tuple of statistics and their p-values."""
        return tests._make(
            self._public_p(values) if name.endswith(("p_value", "_p")) else self._public(values)
            for name, values in tests._asdict().items()
        )

    def _per_term(self, name: str, values: Array, output_format: OutputFormat) -> Array:
        ready = self._fitted.ready
        if ready is None or ready[name].dtype != values.dtype:
            return self._public(values, output_format)
        with precision_for(values):
            return output_format(ready[name].reshape(*self._shape, len(values)))

    @lazy
    def _model(self) -> Model:
        return self._fitted.model(self._spec)

    @lazy
    def _df_test(self) -> Array:
        found = self._fitted.estimates
        with precision_for(found.nobs):
            return found.df_test

    @lazy
    def _p_value(self) -> Array:
        found = self._fitted.estimates
        if found.p_value is not None and found.p_value.dtype == np.float64:
            return found.p_value
        return map_fits(estimates.p_value, _widened(found.coef), _widened(found.std_error), self._df_test)

    @lazy
    def _goodness(self) -> estimates.Goodness:
        return estimates.goodness_of(self._spec.intercept, self._fitted.estimates)

    @lazy
    def _overall(self) -> tuple[Array, Array]:
        if self._fitted.meat is not None or self._fitted.prior is not None:
            test = map_fits(cached_partial(linear.test_terms_from, self._spec, int(self._spec.intercept)), self._model)
            return test.f_value, _with_wide_p_value(test).p_value
        return self._overall_from(self._goodness.f_value)

    def _overall_from(self, f: Array) -> tuple[Array, Array]:
        """The statistic `f` for all terms but the intercept, and its p-value."""
        with precision_for(f):
            slopes = self._fitted.estimates.rank - int(self._spec.intercept)
        return f, map_fits(estimates.f_p_value, _widened(f), slopes, self._df_test)

    def _critical(self, level: float) -> Array:
        return critical_value(level, self._df_test, self._fitted.estimates.sigma.dtype)

    def _interval(self, level: float) -> tuple[Array, Array]:
        found = self._fitted.estimates
        return interval(found.coef, found.std_error, self._critical(level))

    def _contrast(self, weights: Array, offsets: Array, level: float) -> Contrast:
        """weights·β − offsets, with (functions, p, fits) and (functions, fits) for their shapes."""
        critical = self._critical(level)
        value, error = map_fits(cached_partial(linear.contrast, self._spec), self._model, weights)
        return self._contrast_from(value, error, offsets, critical)

    def _contrast_from(self, value: Array, error: Array, offsets: Array, critical: Array) -> Contrast:
        value, offsets = alike_in_width((value, offsets))
        with precision_for((value, offsets)):
            value = value - offsets
        p = map_fits(estimates.p_value, _widened(value), _widened(error), self._df_test)
        return Contrast(value, error, t_value(value, error), p, *interval(value, error, critical))

    def _test(self, weights: Array, targets: Array) -> linear.Test:
        return _with_wide_p_value(map_fits(cached_partial(linear.test, self._spec), self._model, weights, targets))

    def _compared_with(self, smaller: estimates.Estimates) -> linear.Test:
        return _with_wide_p_value(map_fits(linear.compare, self._fitted.estimates, smaller))

    def _with_fitted(self, fitted: Fitted) -> Self:
        """The same kind of result, with other estimates."""
        raise NotImplementedError

    def moderate(self) -> Self:
        """Shrink each fit's variance towards that of all the fits, by empirical Bayes, as limma's `eBayes` does.

        Returns:
            The same fits, in which every standard error, test, contrast and interval uses `var_post` on `df_test`
            degrees of freedom. `sigma`, `r2` and the residuals stay each fit's own.
        """
        if self._fitted.state is None or self._fitted.estimates.discounted is not None:
            raise ValueError("moderate needs fits of separate data, but windows share their rows")
        return self._with_fitted(moderated(self._spec, self._fitted))

    def _prior(self, name: str) -> Prior:
        if self._fitted.prior is None:
            raise AttributeError(f"only a moderated fit has {name}; call moderate() first")
        return self._fitted.prior

    def _of_batch(self, values: Array) -> Array:
        """One number, unless batches that were moderated apart have been stacked, as `vmap` does."""
        with precision_for(values):
            if len(values) != 1 and (is_traced(values) or len(np.unique(values)) != 1):
                return self._public(values)
            return self._format(values[:1].reshape(()))[()]

    @lazy
    def df_prior(self) -> Array:
        """The degrees of freedom that `moderate` gave its prior: infinite if the variances differ only by chance."""
        return self._of_batch(self._prior("df_prior").df)

    @lazy
    def var_prior(self) -> Array:
        """The variance that `moderate` shrank each fit's towards."""
        sigma = self._prior("var_prior").sigma
        with precision_for(sigma):
            return self._of_batch(sigma * sigma)

    @lazy
    def var_post(self) -> Array:
        """Each fit's variance after `moderate`: the mean of its own and the prior's, weighted by their df."""
        self._prior("var_post")
        sigma = self._fitted.estimates.sigma_test
        with precision_for(sigma):
            variance = sigma * sigma
        return self._public(variance)

    @lazy
    def n_lags(self) -> Array:
        """The number of lags that each fit chose under `HAC("auto")`."""
        meat = self._fitted.meat
        if meat is None or meat.lags is None:
            raise AttributeError('only a fit with cov=HAC("auto") has n_lags')
        return self._public(meat.lags)

    def p_adjusted(self, method: str = "bh") -> Array:
        """The p-values, (..., k), adjusted for testing each term in all the fits. A NaN is not counted as a test.

        `method` is "bh" (Benjamini-Hochberg), "holm" or "bonferroni".
        """
        return self._public_p(adjusted(self._p_value, method, axes=(1,)))

    def conf_int(self, level: float = 0.95) -> Array:
        """The lower and upper confidence limits of each term, (..., k, 2)."""
        low, high = self._interval(level)
        with precision_for(low):
            limits = numpy_for(low).stack([low, high], 1)
        return self._public(limits)

    @lazy
    def coef(self) -> Array:
        """The coefficients; NaN for a term that cannot be estimated."""
        return self._per_term("coef", self._fitted.estimates.coef, self._format)

    @lazy
    def std_error(self) -> Array:
        """The standard errors of the coefficients, under the fit's covariance."""
        return self._per_term("std_error", self._fitted.estimates.std_error, self._format)

    @lazy
    def t_value(self) -> Array:
        """Each coefficient over its standard error."""
        return self._public(t_value(self._fitted.estimates.coef, self._fitted.estimates.std_error))

    @lazy
    def p_value(self) -> Array:
        """The two-sided p-value of each coefficient, from the t distribution on `df_test` degrees of freedom."""
        return self._per_term("p_value", self._p_value, self._format.for_p_values(self._p_value))

    @lazy
    def log_p_value(self) -> Array:
        """The natural log of `p_value`, exact where that underflows."""
        found = self._fitted.estimates
        return self._public(map_fits(estimates.log_p_value, found.coef, found.std_error, self._df_test))

    @lazy
    def nobs(self) -> Array:
        """The number of rows that each fit used: those that are complete and have a positive weight."""
        return self._public(self._fitted.estimates.nobs)

    @lazy
    def rank(self) -> Array:
        """The number of terms that each fit estimated, with any absorbed effects."""
        return self._public(self._fitted.estimates.rank)

    @lazy
    def df_resid(self) -> Array:
        """The residual degrees of freedom, `nobs` − `rank`."""
        return self._public(self._goodness.df_resid)

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals: `df_resid`, or the fewest clusters or times − 1.

        With a `halflife` they are the effective rows − `rank`, and after `moderate` they include the prior's.
        """
        return self._public(self._df_test)

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        return self._public(self._goodness.rss)

    @lazy
    def sigma(self) -> Array:
        """The residual standard error, √(`rss` / `df_resid`)."""
        return self._public(self._fitted.estimates.sigma)

    @lazy
    def r2(self) -> Array:
        """The share of the variation that is explained: about the weighted mean, or about 0 without an intercept."""
        return self._public(self._fitted.estimates.r2)

    @lazy
    def adj_r2(self) -> Array:
        """R², adjusted for the number of terms."""
        return self._public(self._goodness.adj_r2)

    @lazy
    def f_value(self) -> Array:
        """The Wald test, under the fit's covariance, that all terms but the intercept are 0."""
        return self._public(self._overall[0])

    @lazy
    def f_p_value(self) -> Array:
        """The p-value of `f_value`."""
        return self._public_p(self._overall[1])

    @lazy
    def loglik(self) -> Array:
        """The maximised log-likelihood under normal errors."""
        return self._public(self._goodness.loglik)

    @lazy
    def aic(self) -> Array:
        """Akaike's information criterion. As in R, σ counts as a parameter."""
        return self._public(self._goodness.aic)

    @lazy
    def bic(self) -> Array:
        """The Bayesian information criterion. As in R, σ counts as a parameter."""
        return self._public(self._goodness.bic)

    @lazy
    def status(self) -> Array:
        """A `jaxols.Status` code for each fit; 0 when nothing is wrong."""
        return self._public(self._fitted.estimates.status)

    @lazy
    def vcov(self) -> Array:
        """The covariance of the coefficients, (..., k, k)."""
        errors = self._fitted.estimates.std_error
        if isinstance(errors, np.ndarray) and self._fitted.state is not None:
            job = f"the covariance matrices of {counted(errors.shape[1], 'fit')}"
            memory.require(8 * len(errors) * errors.size, f"holding {job}", "Use std_error or contrast instead.")
        return self._public(map_fits(cached_partial(linear.covariance, self._spec), self._model, errors))
