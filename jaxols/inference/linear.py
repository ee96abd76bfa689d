"""Linear functions of the coefficients: contrasts, predictions, joint tests and the covariance matrix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.inference import basis, estimates
from jaxols.inference.basis import Model
from jaxols.runtime import safe, unrolling
from jaxols.runtime.context import Array
from jaxols.solver import passes, small
from jaxols.solver.blocks import Columns
from jaxols.solver.compensated import power_of_two
from jaxols.solver.elimination import Floors, eliminate
from jaxols.solver.state import Limits, Rows, Spec


class Test(NamedTuple):
    """An F test for each fit.

    Attributes:
        f_value: Wald's statistic, over `df_num`.
        df_num: the number of restrictions.
        df_den: the fit's `df_test`.
        p_value: the chance of a larger F if the restrictions hold.
    """

    f_value: Array
    df_num: Array
    df_den: Array
    p_value: Array


class _Functions(NamedTuple):
    """Linear functions in the solver's scaling, each divided by a `size` that keeps its squares in range."""

    value: Array
    directions: Array
    size: Array


def _functions(model: Model, shifted: Array, value: Array) -> _Functions:
    directions = small.matmul(shifted, model.solution.design.upper)
    size = lax.stop_gradient(power_of_two(small.total(jnp.abs(basis.loadings(model, directions)), 1)))
    return _Functions(value / size, directions / size[:, None], size)


def _from_weights(spec: Spec, model: Model, weights: Array) -> _Functions:
    """cᵀβ for each row c of `weights`, (functions, p, fits)."""
    scaled = weights * model.term_scale
    shifted = scaled - scaled[:, :1] * model.term_offset
    return _functions(model, shifted, small.matvec(scaled, basis.coefficients(spec, model)))


def _estimable(model: Model, functions: _Functions) -> Array:
    return model.usable & ~small.any_of(small.transpose(basis.entangled(model, functions.directions)))


def _evaluate(model: Model, functions: _Functions) -> tuple[Array, Array]:
    errors, has_error = basis.standard_errors(model, basis.loadings(model, functions.directions))
    estimable = _estimable(model, functions)
    to_user = functions.size / model.response_scale
    return safe.or_nan(estimable, functions.value * to_user), safe.or_nan(estimable & has_error, errors * to_user)


def contrast(spec: Spec, model: Model, weights: Array) -> tuple[Array, Array]:
    """Values and standard errors, (functions, fits). NaN where the data cannot tell."""
    return _evaluate(model, _from_weights(spec, model, weights.astype(model.variance.dtype)))


def predict(rows: Rows, model: Model) -> tuple[Array, Array]:
    """Fitted values and their standard errors, (tiles, rows). The rows' response is ignored."""
    block = passes.values_in(model.solution.scaling, rows).without_last()
    if isinstance(block, Columns):  # as one function for each of (tiles, rows), which needs no transposing
        by_row = jax.tree.map(lambda leaf: leaf[..., None], model)
        fitted, error = (a[0] for a in _predict(by_row, jnp.stack(jnp.broadcast_arrays(*block.columns))[None]))
    else:
        fitted, error = (a.T for a in _predict(model, block.stacked()))
    return safe.or_nan(rows.valid, fitted), safe.or_nan(rows.valid, error)


def _predict(model: Model, shifted: Array) -> tuple[Array, Array]:
    response = model.solution.response
    level = response.shift if model.units is None else response.shift + model.units.origin[-1]
    value = small.matvec(shifted, response.coef) + level * response.scale
    return _evaluate(model, _functions(model, shifted, value))


def fitted_values(rows: Rows, model: Model) -> Array:
    return predict(rows, model)[0]


def _wald(spec: Spec, model: Model, a: Array, gaps: Array, wanted: Array, estimable: Array) -> Test:
    """Test that `gaps`, with loadings `a`, are all 0. Rows that are not `wanted` are zero."""
    limits = Limits.of(spec, a.dtype)
    count = wanted.sum(0, dtype=a.dtype)
    zeros = jnp.zeros(gaps.shape, a.dtype)

    def decorrelate(a: Array, gaps: Array, middle: Array | None) -> tuple[Array, Array, Array, Array]:
        gram = small.matmul(a if middle is None else small.matmul(a, middle), small.transpose(a))
        gram = jnp.broadcast_to(gram, (*gram.shape[:2], gaps.shape[-1]))
        found, _ = eliminate(limits, gram, Floors(zeros, zeros, count))
        lower = small.transpose(found.upper)
        return small.matmul(lower, a), small.matvec(lower, gaps), found.norms, found.growth

    # The same hypothesis with orthogonal loadings, so that only the covariance's own conditioning matters.
    a = jnp.broadcast_to(a, (*a.shape[:2], gaps.shape[-1]))
    a, gaps = unrolling.loop(2, lambda _, state: decorrelate(state[0], state[1], None)[:2], (a, gaps))
    a, gaps, variances, growth = decorrelate(a, gaps, None if model.meat is None else model.meat.matrix)
    f = small.total(gaps**2 * safe.inverse(variances, variances > 0)) * safe.inverse(count, count > 0)
    if model.meat is None:
        f = safe.divide(f, model.variance)
    has_error = (basis.standard_errors(model, a)[1] | ~wanted).all(0)
    full_rank = (growth < limits.usable) & ((variances > 0).sum(0) == count) & (count > 0)
    f = safe.or_nan(estimable & has_error & full_rank, f)
    df_num, df_den = (jnp.broadcast_to(df, f.shape) for df in (count, model.df_test))
    return Test(f, df_num.astype(int), df_den, estimates.f_p_value(f, df_num, df_den))


def test(spec: Spec, model: Model, weights: Array, targets: Array) -> Test:
    """The Wald test of weights·β = targets."""
    dtype = model.variance.dtype
    functions = _from_weights(spec, model, weights.astype(dtype))
    gaps = functions.value - targets.astype(dtype) * model.response_scale / functions.size
    a = basis.loadings(model, functions.directions)
    return _wald(spec, model, a, gaps, jnp.ones(gaps.shape, bool), _estimable(model, functions).all(0))


def test_terms_from(spec: Spec, first: int, model: Model) -> Test:
    """The Wald test that every estimated term from number `first` on is 0. An intercept must come before it."""
    design, response, _ = model.solution
    wanted = design.kept & (jnp.arange(spec.terms) >= first)[:, None]
    a = jnp.where(wanted[:, None], basis.loadings(model, design.upper), 0)
    return _wald(spec, model, a, jnp.where(wanted, response.coef, 0), wanted, model.usable)


def covariance(spec: Spec, model: Model, std_error: Array) -> Array:
    """The covariance of the coefficients, NaN for terms that have no standard error."""
    a = basis.loadings(model, basis.unshifted_upper(spec, model))
    left = a * model.variance if model.meat is None else small.matmul(a, model.meat.matrix)
    to_user = model.term_scale / model.response_scale
    defined = ~jnp.isnan(std_error)
    matrix = small.matmul(left, small.transpose(a)) * to_user[:, None] * to_user[None]
    return safe.or_nan(defined[:, None] & defined[None], (matrix + small.transpose(matrix)) / 2)


def compare(larger: estimates.Estimates, smaller: estimates.Estimates) -> Test:
    """The classical F test between nested models of the same rows."""

    def rss_over_variance(found: estimates.Estimates) -> Array:
        return jnp.where(found.df_resid > 0, safe.divide(found.sigma, larger.sigma_test) ** 2 * found.df_resid, 0)

    df_num = (larger.rank - smaller.rank).astype(int)
    df_den = larger.df_test
    own = larger.df_resid if larger.own_sigma is None else rss_over_variance(larger)
    gain = jnp.maximum(rss_over_variance(smaller) - own, 0)
    f = safe.or_nan((df_num > 0) & (larger.nobs == smaller.nobs), gain / jnp.maximum(df_num, 1))
    return Test(f, df_num, df_den, estimates.f_p_value(f, df_num, df_den))
