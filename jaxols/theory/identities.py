"""Each identity of the derivation, as the gap between its two sides on one fit."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxols.runtime.context import Array
from jaxols.theory import calculus, expansion, geometry, simple, solutions, tolerances
from jaxols.theory.problem import Problem


class Gap(NamedTuple):
    """How far apart an identity's two sides are in one fit, and how far rounding could put them."""

    error: Array
    tolerance: Array
    applies: Array = True


Identity = Callable[[Problem], Gap]
IDENTITIES: dict[str, Identity] = {}
TOPICS: dict[str, str] = {}

_DERIVATIVES = "Automatic derivatives agree with those worked by hand"
_MINIMUM = "The coefficients minimise the sum of squares"
_EXPANSION = "The sum of squares, multiplied out"
_PROJECTION = "The fit is a projection"
_QR = "The QR factorisation"
_LINE = "A straight line"


def _identity(topic: str, statement: str) -> Callable[[Identity], Identity]:
    TOPICS[statement] = topic
    return lambda measure: IDENTITIES.setdefault(statement, measure)


def _gap(left: Array, right: Array, unit: Array, tolerance: Array) -> Gap:
    """The largest difference between the sides, in `unit`s."""
    difference = jnp.abs(left - right)
    relative = difference / jnp.broadcast_to(unit, difference.shape)
    # A compiled maximum need not keep a NaN.
    return Gap(jnp.where(jnp.isnan(relative), jnp.inf, relative).max(), tolerance)


@_identity(_DERIVATIVES, "∇SSR(β) = Xᵀ(Xβ − y) at the fit")
def _gradient_at_fit(p: Problem) -> Gap:
    autodiff = calculus.gradient(p.coef, p.X, p.y)
    by_hand = calculus.analytic_gradient(p.coef, p.X, p.y)
    return _gap(autodiff, by_hand, p.columns * p.length, p.tolerance.algebra_at_fit)


@_identity(_DERIVATIVES, "∇SSR(β) = Xᵀ(Xβ − y) at other points")
def _gradient_elsewhere(p: Problem) -> Gap:
    autodiff = calculus.gradient(p.points, p.X, p.y)
    by_hand = calculus.analytic_gradient(p.points, p.X, p.y)
    return _gap(autodiff, by_hand, p.columns * p.length, p.tolerance.algebra)


@_identity(_DERIVATIVES, "row gradients = xᵢ(xᵢᵀβ − yᵢ)")
def _row_gradients(p: Problem) -> Gap:
    at = (p.points[0], p.X, p.y)
    autodiff = calculus.row_gradients(*at)
    by_hand = calculus.analytic_row_gradients(*at)
    return _gap(autodiff, by_hand, p.columns * p.length, p.tolerance.algebra)


@_identity(_DERIVATIVES, "row gradients add up to ∇SSR(β)")
def _row_gradients_add_up(p: Problem) -> Gap:
    at = (p.points[0], p.X, p.y)
    total = calculus.row_gradients(*at).sum(0)
    return _gap(total, calculus.gradient(*at), p.columns * p.length, p.tolerance.algebra)


@_identity(_DERIVATIVES, "∇²SSR(β) = XᵀX")
def _hessian(p: Problem) -> Gap:
    autodiff = calculus.hessian(p.points[0], p.X, p.y)
    by_hand = calculus.analytic_hessian(p.X)
    return _gap(autodiff, by_hand, jnp.outer(p.columns, p.columns), p.tolerance.algebra)


@_identity(_MINIMUM, "∇SSR(β) = 0 at the fit")
def _stationary(p: Problem) -> Gap:
    return _gap(calculus.gradient(p.coef, p.X, p.y), 0, p.columns * p.length, p.tolerance.stationary)


@_identity(_MINIMUM, "autodiff normal equations = QR solution")
def _normal_equations_against_qr(p: Problem) -> Gap:
    normal = solutions.normal_solution(p.X, p.y)
    by_qr = solutions.qr_solution(p.X, p.y)
    return _gap(normal, by_qr, p.size / p.columns, p.tolerance.gram)


@_identity(_MINIMUM, "autodiff normal equations = (XᵀX)⁻¹Xᵀy")
def _normal_equations_against_inverse(p: Problem) -> Gap:
    normal = solutions.normal_solution(p.X, p.y)
    by_inverse = solutions.inverse_solution(p.X, p.y)
    return _gap(normal, by_inverse, p.size / p.columns, p.tolerance.gram)


@_identity(_MINIMUM, "coefficients = QR solution")
def _coefficients(p: Problem) -> Gap:
    return _gap(p.coef, solutions.qr_solution(p.X, p.y), p.size / p.columns, p.tolerance.coef)


@_identity(_EXPANSION, "yᵀy − 2βᵀXᵀy + βᵀXᵀXβ = 2 SSR(β)")
def _expansion(p: Problem) -> Gap:
    expanded = expansion.rss(p.points, p.X, p.y)
    half = calculus.ssr(p.points, p.X, p.y)
    return _gap(expanded, 2 * half, p.length**2, 4 * p.tolerance.algebra)


@_identity(_EXPANSION, "∇RSS(β) = −2Xᵀy + 2XᵀXβ")
def _expanded_gradient(p: Problem) -> Gap:
    at = (p.points, p.X, p.y)
    autodiff = expansion.rss_gradient(*at)
    by_hand = expansion.analytic_rss_gradient(*at)
    return _gap(autodiff, by_hand, p.columns * p.length, 2 * p.tolerance.algebra)


@_identity(_EXPANSION, "∂(bᵀa)/∂b = a, for a = Xᵀy")
def _linear_rule(p: Problem) -> Gap:
    b = p.points[0]
    a = p.X.T @ p.y
    return _gap(expansion.linear_form_gradient(b, a), a, p.columns * p.length, p.tolerance.algebra)


@_identity(_EXPANSION, "∂(bᵀAb)/∂b = 2Ab, for A = XᵀX")
def _quadratic_rule(p: Problem) -> Gap:
    b = p.points[0]
    A = p.X.T @ p.X
    return _gap(expansion.quadratic_form_gradient(b, A), 2 * A @ b, p.columns * p.length, p.tolerance.algebra)


@_identity(_PROJECTION, "P² = P")
def _idempotent(p: Problem) -> Gap:
    once = geometry.project(p.X, p.probes)
    return _gap(geometry.project(p.X, once), once, 1, p.tolerance.algebra)


@_identity(_PROJECTION, "P = Pᵀ")
def _symmetric(p: Problem) -> Gap:
    u, v = p.probes
    Pu, Pv = geometry.project(p.X, p.probes)
    return _gap(u @ Pv, Pu @ v, 1, p.tolerance.algebra)


@_identity(_PROJECTION, "ŷ = Py")
def _fitted_values(p: Problem) -> Gap:
    distance = jnp.linalg.norm(geometry.fitted(p.coef, p.X) - geometry.project(p.X, p.y))
    return _gap(distance, 0, p.length, p.tolerance.fitted)


@_identity(_PROJECTION, "Xᵀe = 0")
def _orthogonal_residuals(p: Problem) -> Gap:
    return _gap(p.X.T @ geometry.residuals(p.coef, p.X, p.y), 0, p.columns * p.length, p.tolerance.stationary)


@_identity(_PROJECTION, "‖y‖² = ‖ŷ‖² + ‖e‖²")
def _pythagoras(p: Problem) -> Gap:
    total, explained, unexplained = geometry.pythagoras(p.coef, p.X, p.y)
    return _gap(total, explained + unexplained, p.length**2, 2 * p.tolerance.fitted)


@_identity(_QR, "X = QR")
def _factorisation(p: Problem) -> Gap:
    Q, R = geometry.qr(p.X)
    return _gap(Q @ R, p.X, p.columns, p.tolerance.algebra)


@_identity(_QR, "QᵀQ = I")
def _orthonormal(p: Problem) -> Gap:
    Q, R = geometry.qr(p.X)
    return _gap(Q.T @ Q, jnp.eye(len(R), dtype=R.dtype), 1, p.tolerance.algebra)


@_identity(_QR, "Rβ = Qᵀy at the fit")
def _triangular_system(p: Problem) -> Gap:
    Q, R = geometry.qr(p.X)
    return _gap(R @ p.coef, Q.T @ p.y, p.length, p.tolerance.fitted)


class _Line(NamedTuple):
    """y on a constant and one column, solved by QR."""

    x: Array
    y: Array
    coef: Array
    gram_inverse: Array
    unit: Array  # of the coefficients
    coef_tolerance: Array
    inverse_tolerance: Array
    varies: Array


def _line(p: Problem) -> _Line:
    # A row that is left out moves to the centre of the others, through which the line passes anyway.
    x, y = (jnp.where(p.used, values, values.sum() / p.used.sum(dtype=values.dtype)) for values in (p.x, p.y))
    X = jnp.stack([jnp.ones_like(x), x], axis=1)
    coef = solutions.qr_solution(X, y)
    R = geometry.qr(X)[1]
    kappa = tolerances.condition(X, R)
    inverse = tolerances.inverse_factor(R)
    rounding = p.rounding._replace(coef=p.rounding.arithmetic)
    return _Line(
        x=x,
        y=y,
        coef=coef,
        gram_inverse=inverse @ inverse.T,
        unit=tolerances.magnitude(coef, X, y) / jnp.linalg.norm(X, axis=0),
        coef_tolerance=tolerances.for_fit(rounding, kappa, coef, X, y).coef,
        inverse_tolerance=2 * kappa * rounding.arithmetic,
        varies=(p.x != 0).any(),
    )


@_identity(_LINE, "one regressor: slope = Σ(x − x̄)(y − ȳ) / Σ(x − x̄)²")
def _slope(p: Problem) -> Gap:
    line = _line(p)
    gap = _gap(simple.simple_slope(line.x, line.y), line.coef[1], line.unit[1], line.coef_tolerance)
    return gap._replace(applies=line.varies)


@_identity(_LINE, "one regressor: intercept = ȳ − slope·x̄")
def _intercept(p: Problem) -> Gap:
    line = _line(p)
    gap = _gap(simple.simple_intercept(line.x, line.y), line.coef[0], line.unit[0], line.coef_tolerance)
    return gap._replace(applies=line.varies)


@_identity(_LINE, "one regressor: the 2 × 2 (XᵀX)⁻¹")
def _two_by_two_inverse(p: Problem) -> Gap:
    line = _line(p)
    spread = jnp.sqrt(jnp.diag(line.gram_inverse))
    closed_form = simple.simple_gram_inverse(line.x)
    gap = _gap(closed_form, line.gram_inverse, jnp.outer(spread, spread), line.inverse_tolerance)
    return gap._replace(applies=line.varies)
