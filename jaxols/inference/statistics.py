"""The named statistics that every kind of result has."""

import math
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.distributions import student
from jaxols.inference import estimates, linear
from jaxols.inference.basis import Model
from jaxols.inference.fitting import Fitted
from jaxols.inference.multiple import adjusted
from jaxols.messages import counted
from jaxols.runtime import memory, safe
from jaxols.runtime.chunks import each
from jaxols.runtime.context import Array, Tree, bind, computing, is_traced, on_device
from jaxols.runtime.outputs import Delivery
from jaxols.solver.state import Spec

PER_TERM = ("coef", "std_error", "t_value", "p_value", "log_p_value")
PER_FIT = (
    *("nobs", "rank", "df_resid", "rss", "sigma", "r2", "adj_r2"),
    *("f_value", "f_p_value", "loglik", "aic", "bic", "status"),
)


class Contrast(NamedTuple):
    coef: Array
    std_error: Array
    t_value: Array
    p_value: Array
    conf_low: Array
    conf_high: Array


class Prediction(NamedTuple):
    fitted: Array
    std_error: Array  # of the fitted value
    low: Array
    high: Array


class lazy:
    """A property that is computed once, unless the fit is traced."""

    def __init__(self, compute: Any) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self.compute(instance)
        # A tracer from a transform inside the one that made the fit must not outlive it.
        if not instance._traced:
            instance.__dict__[self.name] = value
        return value


def check_level(level: float) -> None:
    if not isinstance(level, jax.core.Tracer) and not (isinstance(level, Real | jax.Array) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")


def _quantile(level: Array, df: Array) -> Array:
    return -student.quantile(*jnp.broadcast_arrays((1 - level) / 2, df.astype(level.dtype)))


def critical_value(level: float, df: Array, dtype: np.dtype) -> Array:
    """The t quantile for a two-sided interval. On the host, it is computed once for each distinct df."""
    check_level(level)
    if on_device((level, df)):
        with computing((level, df)):
            return each(_quantile, jnp.asarray(level, dtype).reshape(1), df)
    whole = df.astype(np.intp)
    if whole.max(initial=0) <= len(whole) and (df.dtype.kind != "f" or (whole == df).all()):
        distinct = np.flatnonzero(np.bincount(whole))
        table = np.zeros(whole.max(initial=0) + 1)
        table[distinct] = each(_quantile, np.array([level]), distinct)
        return table[whole]
    distinct, position = np.unique(df, return_inverse=True)
    return each(_quantile, np.array([level]), distinct)[position]


def t_value(coef: Array, error: Array) -> Array:
    with np.errstate(all="ignore"):
        return each(safe.divide, coef, error) if on_device(coef) else coef / error


def interval(centre: Array, error: Array, critical: Array) -> tuple[Array, Array]:
    with computing(centre), np.errstate(invalid="ignore"):
        return centre - critical * error, centre + critical * error


def prediction(fitted: Array, error: Array, sigma: Array, critical: Array, weights: Array, kind: str) -> Prediction:
    """Intervals for the mean, or for a new observation, whose variance is σ² / weight."""
    if kind not in ("confidence", "prediction"):
        raise ValueError(f"interval must be 'confidence', 'prediction' or None, not {kind!r}")
    xp: Any = jnp if on_device(fitted) else np
    with computing(fitted), np.errstate(divide="ignore", invalid="ignore"):
        noise = sigma if weights is None else sigma / xp.sqrt(weights)
        width = error if kind == "confidence" else xp.hypot(error, noise)
    return Prediction(fitted, error, *interval(fitted, width, critical))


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
    with computing(values):
        return values.astype(np.float64)


def _with_wide_p_value(test: linear.Test) -> linear.Test:
    if test.p_value.dtype != np.float32 or is_traced(test):
        return test
    return test._replace(p_value=each(estimates.f_p_value, _widened(test.f_value), test.df_num, test.df_den))


def _fits_first(shape: tuple[int, ...], array: Array) -> Array:
    if not shape:
        return array[..., 0]
    array = array.T if array.ndim <= 2 else array.transpose(-1, *range(array.ndim - 1))
    if len(array) != math.prod(shape):
        xp: Any = jnp if isinstance(array, jax.Array) else np
        array = xp.broadcast_to(array, (math.prod(shape), *array.shape[1:]))
    return array if len(shape) == 1 else array.reshape(shape + array.shape[1:])


class Statistics:
    """Per-term statistics have shape (..., k), and per-fit ones (...). The costlier are computed on first use."""

    _spec: Spec
    _fitted: Fitted
    _shape: tuple[int, ...]
    _deliver: Delivery
    _traced = False

    def __init__(self, spec: Spec, fitted: Fitted, shape: tuple[int, ...], deliver: Delivery) -> None:
        traced = isinstance(fitted.estimates.sigma, jax.core.Tracer)
        self.__dict__.update(_spec=spec, _fitted=fitted, _shape=shape, _deliver=deliver, _traced=traced)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a fit is immutable, so {name!r} cannot be set")

    def _public(self, tree: Tree, deliver: Delivery | None = None) -> Tree:
        """Results as callers see them: the batch's axes first, and of the promised type."""
        deliver = deliver or self._deliver  # which depends on the caller's x64 flag, so it comes before `computing`
        if isinstance(tree, np.ndarray):
            return deliver(_fits_first(self._shape, tree))
        with computing(tree):
            return jax.tree.map(lambda array: deliver(_fits_first(self._shape, array)), tree)

    def _public_p(self, values: Array) -> Array:
        """As `_public`, for p-values."""
        return self._public(values, self._deliver.for_p_values(values))

    def _public_tests(self, tests: Any) -> Any:
        """As `_public`, for a named tuple of statistics and their p-values."""
        return tests._make(
            self._public_p(values) if name.endswith(("p_value", "_p")) else self._public(values)
            for name, values in tests._asdict().items()
        )

    def _per_term(self, name: str, values: Array, deliver: Delivery) -> Array:
        ready = self._fitted.ready
        if ready is None or ready[name].dtype != values.dtype:
            return self._public(values, deliver)
        with computing(values):
            return deliver(ready[name].reshape(*self._shape, len(values)))

    @lazy
    def _model(self) -> Model:
        return self._fitted.model(self._spec)

    @lazy
    def _df_test(self) -> Array:
        found = self._fitted.estimates
        with computing(found.nobs):
            return found.nobs - found.rank if found.df_test is None else found.df_test

    @lazy
    def _p_value(self) -> Array:
        found = self._fitted.estimates
        if found.p_value is not None and found.p_value.dtype == np.float64:
            return found.p_value
        return each(estimates.p_value, _widened(found.coef), _widened(found.std_error), self._df_test)

    @lazy
    def _goodness(self) -> estimates.Goodness:
        found, function = self._fitted.estimates, bind(estimates.goodness, self._spec.intercept)
        if found.discounted is not None:
            return estimates.discounted_goodness(found)
        return each(function, found.sigma, found.odds, found.nobs, found.rank, found.log_weight)

    @lazy
    def _overall(self) -> tuple[Array, Array]:
        if self._fitted.meat is not None:
            test = each(bind(linear.test_terms_from, self._spec, int(self._spec.intercept)), self._model)
            return test.f_value, _with_wide_p_value(test).p_value
        f, slopes = self._goodness.f_value, self._fitted.estimates.rank - int(self._spec.intercept)
        return f, each(estimates.f_p_value, _widened(f), slopes, self._df_test)

    def _critical(self, level: float) -> Array:
        return critical_value(level, self._df_test, self._fitted.estimates.sigma.dtype)

    def _interval(self, level: float) -> tuple[Array, Array]:
        found = self._fitted.estimates
        return interval(found.coef, found.std_error, self._critical(level))

    def _contrast(self, weights: Array, offsets: Array, level: float) -> Contrast:
        """weights·β − offsets, with (functions, p, fits) and (functions, fits) for their shapes."""
        critical = self._critical(level)
        value, error = each(bind(linear.contrast, self._spec), self._model, weights)
        with computing(value):
            value = value - offsets
        p = each(estimates.p_value, _widened(value), _widened(error), self._df_test)
        return Contrast(value, error, t_value(value, error), p, *interval(value, error, critical))

    def _test(self, weights: Array, targets: Array) -> linear.Test:
        return _with_wide_p_value(each(bind(linear.test, self._spec), self._model, weights, targets))

    def _compared_with(self, smaller: estimates.Estimates) -> linear.Test:
        return _with_wide_p_value(each(linear.compare, self._fitted.estimates, smaller))

    def p_adjusted(self, method: str = "bh") -> Array:
        """`p_value`, adjusted for testing each term in all the fits. A NaN is not counted as a test.

        `method` is "bh" (Benjamini-Hochberg), "holm" or "bonferroni".
        """
        return self._public_p(adjusted(self._p_value, method, axes=(1,)))

    def conf_int(self, level: float = 0.95) -> Array:
        """The lower and upper confidence limits of each term, (..., k, 2)."""
        low, high = self._interval(level)
        with computing(low):
            limits = (jnp if on_device(low) else np).stack([low, high], 1)
        return self._public(limits)

    @lazy
    def coef(self) -> Array:
        """The coefficients; NaN for a term that cannot be estimated."""
        return self._per_term("coef", self._fitted.estimates.coef, self._deliver)

    @lazy
    def std_error(self) -> Array:
        return self._per_term("std_error", self._fitted.estimates.std_error, self._deliver)

    @lazy
    def t_value(self) -> Array:
        return self._public(t_value(self._fitted.estimates.coef, self._fitted.estimates.std_error))

    @lazy
    def p_value(self) -> Array:
        """Two-sided, from the t distribution."""
        return self._per_term("p_value", self._p_value, self._deliver.for_p_values(self._p_value))

    @lazy
    def log_p_value(self) -> Array:
        """The natural log of `p_value`, exact where that underflows."""
        found = self._fitted.estimates
        return self._public(each(estimates.log_p_value, found.coef, found.std_error, self._df_test))

    @lazy
    def nobs(self) -> Array:
        """The rows used: complete, and with a positive weight."""
        return self._public(self._fitted.estimates.nobs)

    @lazy
    def rank(self) -> Array:
        return self._public(self._fitted.estimates.rank)

    @lazy
    def df_resid(self) -> Array:
        return self._public(self._goodness.df_resid)

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of tests and intervals: `df_resid`, or the fewest clusters or times − 1.

        With a `halflife` they are the effective rows − `rank`, which is seldom a whole number.
        """
        if self._fitted.estimates.discounted is not None:
            return self._public(self._df_test)
        with computing(self._df_test):
            whole = self._df_test.astype(int)
        return self._public(whole)

    @lazy
    def rss(self) -> Array:
        """The weighted sum of squared residuals."""
        return self._public(self._goodness.rss)

    @lazy
    def sigma(self) -> Array:
        return self._public(self._fitted.estimates.sigma)

    @lazy
    def r2(self) -> Array:
        """About the weighted mean, or about 0 without an intercept."""
        return self._public(self._fitted.estimates.r2)

    @lazy
    def adj_r2(self) -> Array:
        return self._public(self._goodness.adj_r2)

    @lazy
    def f_value(self) -> Array:
        """The Wald test, under the fit's covariance, that all terms but the intercept are 0."""
        return self._public(self._overall[0])

    @lazy
    def f_p_value(self) -> Array:
        return self._public_p(self._overall[1])

    @lazy
    def loglik(self) -> Array:
        return self._public(self._goodness.loglik)

    @lazy
    def aic(self) -> Array:
        return self._public(self._goodness.aic)

    @lazy
    def bic(self) -> Array:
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
        return self._public(each(bind(linear.covariance, self._spec), self._model, errors))
