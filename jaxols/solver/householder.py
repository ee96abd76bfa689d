"""The textbook solve, written for one regression and mapped over many: X = QR, v = Qᵀy, Rβ = v."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxols.runtime import floats
from jaxols.solver import passes, small, updates
from jaxols.solver.compensated import power_of_two
from jaxols.solver.state import ALIASED, FirstPass, Rows, Scaling, Solution, Spec, Todo


def least_squares(X: Array, y: Array) -> tuple[Array, Array]:
    """β and R, for one design of full rank."""
    Q, R = jnp.linalg.qr(X)
    v = Q.T @ y
    return solve_triangular(R, v), R


def _without(X: Array, aliased: Array) -> Array:
    """X with each aliased column moved to a row of its own, where it affects nothing."""
    return jnp.concatenate([jnp.where(aliased, 0, X), jnp.diag(aliased).astype(X.dtype)])


def _unit_inverse(R: Array) -> Array:
    pivots = jnp.where(jnp.abs(jnp.diag(R)) > floats.range_of(R.dtype).tiny ** 0.25, jnp.diag(R), jnp.inf)
    return solve_triangular(R / pivots[:, None], jnp.eye(len(R), dtype=R.dtype), unit_diagonal=True)


def _find_aliased(X: Array, least: Array, noise: Array) -> Array:
    """Drop the first column that adds nothing to the earlier ones, until there is none."""

    def drop_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        aliased, _ = state
        R = jnp.linalg.qr(_without(X, aliased), mode="r")
        lost = ~aliased & ~(jnp.diag(R) ** 2 > least + noise @ _unit_inverse(R) ** 2)
        return aliased | (lost & (jnp.cumsum(lost) == 1)), lost.any()

    return lax.while_loop(lambda state: state[1], drop_next, (jnp.zeros(least.shape, bool), jnp.bool_(True)))[0]


def _fit_one(Z: Array, least: Array, noise: Array) -> tuple[Array, ...]:
    X, y = Z[:, :-1], Z[:, -1]
    aliased = _find_aliased(X, least, noise)
    design = _without(X, aliased)
    extend = ((0, len(aliased)),)
    coef, R = least_squares(design, jnp.pad(y, extend))
    coef = jnp.where(aliased, 0, coef)
    dependencies = jnp.eye(len(R), dtype=R.dtype) - least_squares(design, jnp.pad(X, (*extend, (0, 0))))[0]
    upper = jnp.where(aliased, jnp.triu(dependencies, 1) + jnp.diag(aliased), _unit_inverse(R))
    return coef, upper, jnp.where(aliased, 0, jnp.diag(R) ** 2), jnp.sum((y - X @ coef) ** 2)


def solve(spec: Spec, rows: Rows, shift: Array) -> Solution:
    """Solve each tile of `rows`, which holds a whole fit, with its columns shifted and brought near 1."""

    def unit(values: Array) -> Array:
        largest = jnp.abs(values).max(0, initial=0)
        return jnp.where(largest > 0, 1 / power_of_two(largest), 1)

    weights = passes.weights_in(Scaling(), rows)
    scale = unit(passes.values_in(Scaling(shift), rows).stacked())
    scaling = Scaling(shift, scale, None if weights is None else unit(weights.T))
    Z = passes.values_in(scaling, rows).stacked()
    weights = passes.weights_in(scaling, rows)
    if weights is not None:
        Z = Z * jnp.sqrt(weights).T[:, None]

    # Only counts and column norms are taken from this pass, not its factorisation.
    design, response = updates.measure(spec, FirstPass(scaling, passes.gram_pass(spec, False, rows, scaling)))
    with jax.default_matmul_precision("highest"):
        least = ALIASED**2 * design.spread
        coef, upper, norms, rss = jax.vmap(_fit_one, -1, -1)(Z, least, design.noise)
    design = design._replace(upper=upper, norms=norms)
    tss = jnp.sum(Z[:, -1] ** 2, 0)
    if spec.intercept:
        mean = jnp.sum(Z[:, 0] * Z[:, -1], 0) / jnp.where(design.nobs > 0, jnp.sum(Z[:, 0] ** 2, 0), 1)
        tss = jnp.sum((Z[:, -1] - mean * Z[:, 0]) ** 2, 0)
    solved = updates.with_coefficients(design, response._replace(tss=tss), coef, rss)
    finite = jnp.isfinite(small.total(coef))
    return Solution(design, solved, jnp.where(finite, jnp.int8(Todo.NOTHING), jnp.int8(Todo.REPEAT)))
