"""Influence of each row, residual tests and collinearity. Nothing here forms an n × n matrix."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.inference import basis, estimates
from jaxols.inference.basis import Model
from jaxols.inference.sandwich import decompose, leverage
from jaxols.runtime import safe
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, cached_partial, is_traced, numpy_for, precision_for
from jaxols.solver import passes, small
from jaxols.solver.elimination import Floors, eliminate
from jaxols.solver.layout import Layout
from jaxols.solver.state import Limits, Rows, Solution, Spec, Todo


class Influence(NamedTuple):
    """What a fit says of each of its rows. A row that it left out has NaN.

    Attributes:
        fitted: the fitted value.
        resid: the response less that.
        leverage: the row's entry on the diagonal of the hat matrix.
        std_resid: the residual over its standard error.
        student_resid: the same, with σ estimated without the row.
        cooks_d: Cook's distance.
    """

    fitted: Array
    resid: Array
    leverage: Array
    std_resid: Array
    student_resid: Array
    cooks_d: Array


def _without_the_row(standard: Array, h: Array, df: Array, rank: Array) -> tuple[Array, Array]:
    """The studentised residual and Cook's distance, from the standardised residual and the leverage."""
    student = safe.divide(standard, safe.sqrt((df - standard**2) / jnp.maximum(df - 1, 1)))
    return safe.or_nan(df > 1, student), standard**2 * h / ((1 - h) * rank)


def with_more_leverage(found: Influence, more: Array, df: Array, rank: Array) -> Influence:
    """For a design that also has absorbed effects. Every argument has a value for each row."""
    h = found.leverage + more
    is_free = 1 - h >= jnp.finfo(h.dtype).eps ** 0.5
    standard = safe.or_nan(is_free, found.std_resid * jnp.sqrt((1 - found.leverage) / (1 - h)))
    student, cooks_d = _without_the_row(standard, h, df, rank)
    return found._replace(leverage=jnp.minimum(h, 1), std_resid=standard, student_resid=student, cooks_d=cooks_d)


def influence(rows: Rows, model: Model) -> Influence:
    design, response, _ = model.solution
    Q, residual, weights = decompose(rows, model.solution)
    h, unit_leverage = leverage(model.solution, Q, weights)
    df = model.df_resid[:, None]
    variance = model.residual_variance[:, None]
    standard = safe.divide(residual * safe.sqrt(weights), safe.sqrt(variance * (1 - h)))
    standard = safe.or_nan(~unit_leverage & (variance > 0), standard)
    student, cooks_d = _without_the_row(standard, h, df, design.rank[:, None])
    level = response.shift if model.units is None else response.shift + model.units.origin[-1]
    shifted = passes.values_in(model.solution.scaling, rows).column(-1)
    result = Influence(
        fitted=(shifted - residual + (level * response.scale)[:, None]) / model.response_scale[:, None],
        resid=residual / model.response_scale[:, None],
        leverage=jnp.where(unit_leverage, 1, h),
        std_resid=standard,
        student_resid=student,
        cooks_d=cooks_d,
    )
    return Influence(*(safe.or_nan(rows.valid & model.usable[:, None], values) for values in result))


def _identifying_terms(rows: Rows, solution: Solution) -> list[Array]:
    Q, residual, weights = decompose(rows, solution)
    return Q.sums(passes.row_count(rows), leverage(solution, Q, weights)[0], weights * residual**2)


def _are_foreign(model: Model, sums: list[Array]) -> Array:
    """Whether rows differ from a fit's own in their count, total leverage or RSS, by more than any rounding."""
    design, response, _ = model.solution
    count, leverages, rss = sums
    rounding = jnp.finfo(design.norms.dtype).eps
    share = 1e-3 + 1e6 * rounding
    has_same_count = jnp.abs(count - design.nobs) <= 8 * rounding * design.nobs
    has_same_design = jnp.abs(leverages - design.rank) <= share * design.rank
    size = response.tss + small.total(response.coef**2 * design.spread)
    floor = rounding**0.5 * size + (1e3 * rounding * response.shift * response.scale) ** 2 * design.norms[0]
    has_same_rss = jnp.abs(rss - response.rss) <= share * response.rss + floor
    return model.usable & ~(has_same_count & has_same_design & has_same_rss)


def are_foreign(layout: Layout, model: Model) -> Array:
    """For each fit, whether the rows of `layout` are others than it was made on."""
    return map_fits(
        _are_foreign, model._replace(meat=None, prior=None), layout.total(_identifying_terms, model.solution)
    )


def model_of_own_rows(layout: Layout, model: Model) -> Model:
    """`model`, with NaN results for a fit that was not made on these rows. If none was, they are refused."""
    model = model._replace(meat=None)
    foreign = are_foreign(layout, model)
    xp = numpy_for(foreign)
    with precision_for(foreign):
        if not is_traced(foreign) and foreign.any() and (foreign | ~model.usable).all():
            raise ValueError(
                "these are not the X, y and weights that were fitted. For new rows use predict. If the fit left out "
                "rows that have no cluster or time, give those a weight of 0."
            )
        todo = xp.where(foreign, np.int8(Todo.REPEAT), model.solution.todo)
    return model._replace(solution=model.solution._replace(todo=todo))


class Diagnostics(NamedTuple):
    """Tests of each fit's residuals, √w·e.

    Attributes:
        durbin_watson: about 2 without serial correlation, and less with positive correlation.
        breusch_pagan: Koenker's statistic for a variance that changes with the regressors.
        breusch_pagan_p: its p-value.
        jarque_bera: the statistic for skewness and kurtosis unlike the normal's.
        jarque_bera_p: its p-value.
        condition_number: that of the weighted design, as it was given.
    """

    durbin_watson: Array
    breusch_pagan: Array
    breusch_pagan_p: Array
    jarque_bera: Array
    jarque_bera_p: Array
    condition_number: Array


def _residual_terms(rows: Rows, model: Model) -> list[Array]:
    Q, residual, weights = decompose(rows, model.solution)
    r = (
        residual
        * safe.sqrt(weights)
        * safe.sqrt(safe.inverse(model.residual_variance, model.residual_variance > 0))[:, None]
    )
    step = jnp.where(rows.valid[:, 1:] & rows.valid[:, :-1], r[:, 1:] - r[:, :-1], 0)
    r, ones = r[:, 1:], rows.valid[:, 1:].astype(r.dtype)
    auxiliary = Q.apply(lambda q: q[:, 1:]).between(ones, r * r)
    return auxiliary.gram(None, step * step, r, r**3)


def _diagnose(spec: Spec, model: Model, sums: list[Array]) -> Diagnostics:
    design = model.solution.design
    gram, steps, first, third = small.unpack(sums[0]), *sums[1:]
    n, second, fourth = gram[0, 0], gram[0, -1], gram[-1, -1]

    # Koenker's form: n·R² of the squared residuals on the design and a constant.
    limits = Limits.of(spec, gram.dtype)
    norms = small.diagonal(gram)[:-1]
    absent = jnp.concatenate([jnp.zeros_like(design.kept[:1]), ~design.kept])
    floors = Floors(jnp.where(absent, jnp.inf, 100 * norms / limits.usable), 0 * norms, n)
    found, unexplained = eliminate(limits, gram, floors)
    df = (found.norms > 0).sum(0) - 1
    variation = fourth - second**2 / n
    varies = (df > 0) & (variation > fourth / limits.usable)
    breusch_pagan = safe.or_nan(varies, n * jnp.maximum(1 - unexplained / variation, 0))

    mean = first / n
    m2 = second / n - mean**2
    m3 = third / n - 3 * mean * second / n + 2 * mean**3
    m4 = fourth / n - 4 * mean * third / n + 6 * mean**2 * second / n - 3 * mean**4
    jarque_bera = n / 6 * (m3**2 / m2**3 + (m4 / m2**2 - 3) ** 2 / 4)

    chi_squared_p = estimates.f_p_value(breusch_pagan / df, df, jnp.full_like(n, jnp.inf))
    tests = (steps / second, breusch_pagan, chi_squared_p, jarque_bera, jnp.exp(-jarque_bera / 2))
    has_residuals = model.usable & (model.residual_variance > 0)
    return Diagnostics._make([*(safe.or_nan(has_residuals, test) for test in tests), _condition_number(spec, model)])


def _condition_number(spec: Spec, model: Model) -> Array:
    """Of √W·X as the user gave it, from the singular values of its inverse triangular factor."""
    design = model.solution.design
    root = basis.loadings(model, basis.unshifted_upper(spec, model)) * model.term_scale[:, None]
    full = design.rank == spec.terms
    root = jnp.where(full & jnp.isfinite(root).all((0, 1)), root, small.identity(spec.terms, root.dtype))
    values = jnp.linalg.svd(jnp.moveaxis(root, -1, 0), compute_uv=False)
    return safe.or_nan(model.usable, jnp.where(full, values[:, 0] / values[:, -1], jnp.inf))


def diagnose(layout: Layout, model: Model) -> Diagnostics:
    model = model._replace(meat=None)
    return map_fits(cached_partial(_diagnose, layout.spec), model, layout.total_in_order(_residual_terms, model, 1))


def variance_inflation(spec: Spec, model: Model) -> Array:
    """(p, fits): 1 / (1 − R²) of each term on the others that were estimated. NaN for the intercept."""
    design = model.solution.design
    factors = design.spread * small.total(basis.loadings(model, design.upper) ** 2, 1)
    is_slope = (jnp.arange(spec.terms) >= spec.intercept)[:, None]
    return safe.or_nan(model.usable & design.kept & is_slope, factors)
