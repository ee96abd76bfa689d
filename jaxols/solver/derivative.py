"""Derivatives of a solution, from its optimality condition and not from the solver's loops.

At the solution, UᵀZᵀWZU is a diagonal matrix D. If a change in the data alone changes it by E, then
D changes by diag(E) and U by −U·D⁻¹·triu(E, 1). That rule is itself differentiable, to any order.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import safe
from jaxols.runtime.context import Array, Tree
from jaxols.solver import passes, small
from jaxols.solver.blocks import Matrix, cross
from jaxols.solver.state import Rows, Solution, Spec


def differentiable(
    spec: Spec,
    solver: Callable[[Tree], Solution],
    rows_of: Callable[[Tree], Rows],
    over_devices: Callable[[Tree], Tree],
) -> Callable[[Tree], Solution]:
    """`solver` with a derivative rule. `rows_of` gives the data's rows, a tile for each fit.

    `over_devices` completes a sum over rows that are spread over devices.
    """
    solve = jax.custom_jvp(solver)

    @solve.defjvp
    def rule(primals: tuple[Tree], tangents: tuple[Tree]) -> tuple[Solution, Solution]:
        solution = solve(*primals)
        settled = jax.tree.map(lambda a: jnp.where(solution.todo == 0, a, jnp.zeros_like(a)), solution)
        valid = rows_of(*primals).valid & (solution.todo == 0)[:, None]

        def in_frame(data: Tree) -> tuple[Array, Array, Array]:
            rows = rows_of(data)._replace(valid=valid)
            Z = passes.values_in(settled.frame, rows._replace(values=rows.values.as_matrix())).as_matrix()
            if rows.weights is None:
                return Z.matrix, None, jnp.zeros_like(settled.design.log_weight)
            log_weight = jnp.log(jnp.where(valid, rows.weights, 1)).sum(1)
            return Z.matrix, passes.weights_in(settled.frame, rows), log_weight

        (Z, w, _), (dZ, dw, d_log_weight) = jax.jvp(in_frame, primals, tangents)
        return solution, _tangent(spec, over_devices, settled, Z, w, dZ, dw, d_log_weight)

    return solve


def _tangent(
    spec: Spec,
    over_devices: Callable[[Tree], Tree],
    solution: Solution,
    Z: Array,
    w: Array | None,
    dZ: Array,
    dw: Array | None,
    d_log_weight: Array,
) -> Solution:
    design = solution.design
    U = passes.full_upper(solution)
    Q = Matrix(Z).times(U).matrix
    half = small.matmul(small.transpose(U), cross(dZ, Q if w is None else w[..., None] * Q))
    E = half + small.transpose(half)
    if dw is not None:
        E += cross(dw[..., None] * Q, Q)
    E = over_devices(E)

    above = np.triu(np.ones(E.shape[:2], bool), 1)[:-1, :, None]
    multiples = jnp.where(above, E[:-1], 0) * safe.inverse(design.norms, design.kept)[:, None]
    dU = -small.matmul(design.upper, multiples)
    d_coef = -dU[:, -1]

    y, weights = Z[..., -1], Z[..., 0] if spec.intercept else 1
    weights = weights if w is None else w
    if spec.intercept:
        total, moment = over_devices((jnp.sum(weights * Z[..., 0], 1), jnp.sum(weights * y, 1)))
        y = y - Z[..., 0] * (moment * safe.inverse(total, total > 0))[:, None]
    d_tss = jnp.sum(2 * weights * y * dZ[..., -1] + (0 if dw is None else dw * y * y), 1)
    d_tss, d_log_weight = over_devices((d_tss, d_log_weight))

    def zero(a: Array) -> Array:
        return jnp.zeros_like(a) if a.dtype.kind == "f" else np.zeros(a.shape, jax.dtypes.float0)

    none = jax.tree.map(zero, solution)
    d_norms = jnp.where(design.kept, small.diagonal(E)[:-1], 0)
    d_intercept = d_coef[0] - small.total(design.shift * design.scale * d_coef)
    d_rss = jnp.where(design.rank < design.nobs, E[-1, -1], 0)
    return Solution(
        none.design._replace(upper=dU[:, :-1], norms=d_norms, log_weight=d_log_weight),
        none.response._replace(coef=d_coef, intercept=d_intercept, rss=d_rss, tss=d_tss),
        none.todo,
    )
