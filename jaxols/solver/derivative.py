"""Derivatives of a solution, from its optimality condition and not from the solver's loops.

At the solution, UᵀZᵀWZU is a diagonal matrix D. If a change in the data alone changes it by E, then
D changes by diag(E) and U by −U·D⁻¹·triu(E, 1). That rule is itself differentiable, to any order.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import safe
from jaxols.runtime.context import Array, Tree, usual_promotion
from jaxols.solver import passes, small
from jaxols.solver.blocks import Block, Matrix, cross
from jaxols.solver.state import Rows, Solution, Spec


def differentiable(
    spec: Spec,
    solver: Callable[[Tree], Solution],
    rows_of: Callable[[Tree], Rows],
    over_devices: Callable[[Tree], Tree],
) -> Callable[[Tree], Solution]:
    """`solver`, a function of (X, y, weights), with a derivative rule.

    `rows_of` gives their rows, a tile for each fit. `over_devices` completes sums of rows that are spread out.
    """
    solve = jax.custom_jvp(solver)

    @solve.defjvp
    @usual_promotion()
    def rule(primals: tuple[Tree], tangents: tuple[Tree]) -> tuple[Solution, Solution]:
        solution = solve(*primals)
        rows = rows_of(*primals)
        settled = jax.tree.map(lambda a: jnp.where(solution.todo == 0, a, jnp.zeros_like(a)), solution)
        rows = rows._replace(valid=rows.valid & (solution.todo == 0)[:, None])
        sums = map(over_devices, _change_in_sums(spec, settled, rows, *tangents[0]))
        return solution, tangent_of(spec, settled, *sums)

    return solve


def _product(a: Array, b: Array) -> Array:
    """As `small.matmul`, whose written-out sums transpose into something slow."""
    return jnp.einsum("ijf,jlf->ilf", a, b, precision="highest")


def _cross(tangent: Array, block: Block) -> Array:
    """tangentᵀ·block. For narrow data its transpose, which a gradient runs, is one loop over the rows."""
    if isinstance(block, Matrix):
        return cross(tangent, block.matrix)
    return jnp.stack([(tangent * column[..., None]).sum(1).T for column in block.columns], 1)


def _change_in_sums(spec: Spec, solution: Solution, rows: Rows, dX: Array, dy: Array, dw: Array) -> list[Array]:
    """The change in ZᵀWZ and in Σ log w, and the sums of w and of w·y."""
    scaling = solution.scaling
    dtype = solution.response.rss.dtype
    Z = passes.values_in(scaling, rows)
    w = passes.weights_in(scaling, rows)
    weighted = Z if w is None else Z.apply(jnp.multiply, Z.per_row(w))

    def in_valid_rows(tangent: Array) -> Array:
        tangent = jnp.zeros(tangent.shape, dtype) if tangent.dtype == jax.dtypes.float0 else tangent.astype(dtype)
        return jnp.where(rows.valid[..., None], tangent, 0)

    half = jnp.concatenate([_cross(in_valid_rows(d), weighted) for d in (dX, dy[..., None])])
    half = jnp.pad(half, ((int(spec.intercept), 0), (0, 0), (0, 0))) * scaling.scale[:, None]
    gram = half + small.transpose(half)
    log_weight = jnp.zeros_like(solution.design.log_weight)
    if dw is not None:
        dw = in_valid_rows(dw[..., None])
        gram += _cross(dw * Z.as_matrix().matrix, Z) * scaling.weight_scale
        log_weight = jnp.sum(dw[..., 0] / jnp.where(rows.valid, rows.weights, 1), 1)
    return [gram, log_weight, weighted.column(0).sum(1), weighted.column(-1).sum(1)]


def tangent_of(spec: Spec, solution: Solution, d_gram: Array, d_log_weight: Array, weight: Array, y: Array) -> Solution:
    """The change in a solution, from those in ZᵀWZ and Σ log w and the sums of w and w·y, all in its scaling."""
    design = solution.design
    U = passes.full_upper(solution)
    E = _product(small.transpose(U), _product(d_gram, U))
    above = np.triu(np.ones(E.shape[:2], bool), 1)[:-1, :, None]
    multiples = jnp.where(above, E[:-1], 0) * safe.inverse(design.norms, design.kept)[:, None]
    dU = -_product(design.upper, multiples)
    d_coef = -dU[:, -1]
    mean = y * safe.inverse(weight, weight > 0) if spec.intercept else 0

    def zero(a: Array) -> Array:
        return jnp.zeros_like(a) if a.dtype.kind == "f" else np.zeros(a.shape, jax.dtypes.float0)

    none = jax.tree.map(zero, solution)
    d_norms = jnp.where(design.kept, small.diagonal(E)[:-1], 0)
    d_response = none.response._replace(
        coef=d_coef,
        intercept=d_coef[0] - small.total(design.shift * design.scale * d_coef),
        rss=jnp.where(design.rank < design.nobs, E[-1, -1], 0),
        tss=d_gram[-1, -1] - 2 * mean * d_gram[0, -1] + mean**2 * d_gram[0, 0],
    )
    return Solution(
        none.design._replace(upper=dU[:, :-1], norms=d_norms, log_weight=d_log_weight), d_response, none.todo
    )
