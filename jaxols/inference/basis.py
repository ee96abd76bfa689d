"""Between the user's coordinates and the solver's, where the design is orthonormal.

A linear function of the coefficients has *loadings* a there, and variance σ²·aᵀa or aᵀ·meat·a.
Working with loadings, and not with the covariance matrix, keeps the digits of ill-conditioned fits.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxols.runtime import safe
from jaxols.runtime.context import Array, OptionalArray
from jaxols.solver import small
from jaxols.solver.state import ALIASED, Factorisation, Solution, Spec


class Units(NamedTuple):
    """For integers that float64 cannot hold: the user's value is (origin + the solver's) / ticks."""

    origin: Array  # (k, fits)
    ticks: Array  # (k, 1)


class Meat(NamedTuple):
    """A robust covariance of the coefficients on the orthonormal design."""

    matrix: Array  # (p, p, fits)
    undefined_directions: OptionalArray = None  # (p, p, fits): projects on the directions whose variance is unknown
    df: OptionalArray = None  # for tests, if not the residual degrees of freedom; floats only if it can be fractional
    lags: OptionalArray = None  # if each fit chose its own


class Prior(NamedTuple):
    """What the whole batch says of each fit's variance. All fits share these, so each has length 1."""

    df: Array  # may be infinite
    sigma: Array  # in the user's units
    pooled_df: Array  # of all the fits that it was learnt from, which no test can exceed


class Model(NamedTuple):
    """All that inference needs to know about a batch of fits."""

    solution: Solution
    meat: Meat | None = None
    units: Units | None = None
    prior: Prior | None = None  # only without a `meat`

    @property
    def usable(self) -> Array:
        design = self.solution.design
        return (self.solution.todo == 0) & (design.nobs > 0) & ~jnp.isnan(design.log_weight)

    @property
    def df_resid(self) -> Array:
        return self.solution.design.df_resid

    @property
    def df_test(self) -> Array:
        """The degrees of freedom of tests: integers, unless they can be fractional."""
        return self.df_resid.astype(int) if self.own_df is None else self.own_df

    @property
    def own_df(self) -> OptionalArray:
        """`df_test`, or None where that is the residual degrees of freedom."""
        if self.prior is not None:
            df = jnp.maximum(self.df_resid, jnp.minimum(self.df_resid + self.prior.df, self.prior.pooled_df))
            return jnp.where(self.usable, df, 0)
        return None if self.meat is None else self.meat.df

    @property
    def has_variance(self) -> Array:
        """Whether there is anything to estimate the errors from."""
        has_df = self.usable & (self.df_test > 0)
        return has_df & (self.df_resid > 0) if self.prior is None else has_df

    @property
    def residual_variance(self) -> Array:
        """σ² from the fit's own residuals, in the solver's scaling."""
        return self.solution.response.rss * safe.inverse(self.df_resid, self.df_resid > 0)

    @property
    def variance(self) -> Array:
        """The σ² of tests and intervals, in the solver's scaling."""
        if self.prior is None:
            return self.residual_variance
        total = self.df_resid + self.prior.df
        own_share = self.df_resid * safe.inverse(total, total > 0)
        sigma = jnp.where(self.prior.df > 0, self.prior.sigma, 0) * self.response_scale
        return own_share * self.residual_variance + (1 - own_share) * sigma**2 * self.solution.design.weight_scale

    @property
    def term_scale(self) -> Array:
        """The solver's units in one of the user's, for each term."""
        scale = self.solution.design.scale
        return scale if self.units is None else scale * self.units.ticks[:-1]

    @property
    def response_scale(self) -> Array:
        scale = self.solution.response.scale
        return scale if self.units is None else scale * self.units.ticks[-1]

    @property
    def term_offset(self) -> Array:
        """How far the solver's zero is from the user's, in the solver's units."""
        design = self.solution.design
        return (design.shift if self.units is None else design.shift + self.units.origin[:-1]) * design.scale


def inverse_lengths(design: Factorisation) -> Array:
    """Not as 1 / sqrt: XLA makes that an rsqrt, which keeps a CPU from vectorising the unrolled algebra."""
    return safe.sqrt(safe.inverse(design.norms, design.kept))


def coefficients(spec: Spec, model: Model) -> Array:
    """In the solver's units, with the shifts undone; 0 for an aliased term."""
    design, response, _ = model.solution
    if not spec.intercept:
        return response.coef
    intercept = response.intercept
    if model.units is not None:
        origin = model.units.origin
        intercept += origin[-1] * response.scale - small.total(origin[:-1] * design.scale * response.coef)
    return small.with_first(intercept, response.coef)


def unshifted_upper(spec: Spec, model: Model) -> Array:
    """Uᵀ applied to each coefficient, a row for each."""
    upper = model.solution.design.upper
    if not spec.intercept:
        return upper
    first = upper[0] - small.total(model.term_offset[:, None] * upper)
    return small.with_first(first, upper)


def loadings(model: Model, directions: Array) -> Array:
    """From Uᵀc for some functions cᵀβ, as rows (functions, p, fits)."""
    return directions * inverse_lengths(model.solution.design)


def entangled(model: Model, directions: Array) -> Array:
    """(functions, p, fits): whether a function moves with the dependency of each aliased term."""
    design = model.solution.design
    # The margin is wide, except for a column so coarsely rounded that this would hide real differences.
    is_coarse = (design.spread > 0) & (design.noise > 1e-7 * design.spread)
    noise = small.matvec(small.transpose(design.upper**2), jnp.where(is_coarse, design.noise / 25**2, design.noise))
    slack = 100 * safe.sqrt(ALIASED**2 * jnp.abs(design.spread) + noise)
    length = safe.sqrt(small.total(loadings(model, directions) ** 2, 1))
    return ~design.kept & (jnp.abs(directions) > slack * length[:, None])


def quadratic(matrix: Array, a: Array) -> Array:
    """aᵀ·matrix·a for each row of `a`."""
    return small.total(small.matmul(a, matrix) * a, 1)


def standard_errors(model: Model, a: Array) -> tuple[Array, Array]:
    """For rows of loadings: the standard errors in the solver's scaling, and whether they are defined."""
    squares = small.total(a * a, 1)
    meat = model.meat
    defined = model.has_variance
    if meat is None:
        return safe.sqrt(squares) * safe.sqrt(model.variance), defined & (squares >= 0)
    variance = quadratic(meat.matrix, a)
    rounding = 64 * jnp.finfo(a.dtype).eps
    defined &= variance >= -rounding * quadratic(jnp.abs(meat.matrix), jnp.abs(a))
    if meat.undefined_directions is not None:
        defined &= quadratic(meat.undefined_directions, a) <= 64 * rounding * squares
    return safe.sqrt(variance), defined
