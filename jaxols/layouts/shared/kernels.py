"""The passes of many responses, Y (responses, rows), as matrix products with the design that they share."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.runtime.context import Array, Tree
from jaxols.solver import passes, trial, updates
from jaxols.solver.compensated import on_grid, pairing, two_sum
from jaxols.solver.state import Response, Scaling, Solution, Spec, Sums, Todo, beside


class SharedRows(NamedTuple):
    """Per-row arrays that every response uses, with zeros in the rows that the design lacks."""

    columns: Array  # (rows, p)
    weights: Array  # (rows,)


def design_rows(spec: Spec, orthogonal: bool, batch: Batch, shared: Solution) -> SharedRows:
    """The design in the solver's scaling, times its U if `orthogonal`."""
    rows = dense.rows_of(spec, batch)
    scaling = shared.scaling
    block = passes.values_in(scaling, rows)
    weights = passes.weights_in(scaling, rows)
    block = block.without_last()
    columns = (block.times(shared.design.upper) if orthogonal else block).as_matrix().matrix[0]
    return SharedRows(columns, rows.valid[0].astype(columns.dtype) if weights is None else weights[0])


def exact_design_rows(spec: Spec, batch: Batch, shared: Solution) -> tuple[SharedRows, Array, Array]:
    """The orthogonal design, and the shifted one as a high and a low part."""
    pair = passes.exact_values(shared.scaling, dense.rows_of(spec, batch))
    high, low = (part.without_last().as_matrix().matrix[0] for part in pair)
    return design_rows(spec, True, batch, shared), high, low


def _product(left: Array, right: Array) -> Array:
    """(responses, rows) by (rows, columns), with the responses last."""
    return jnp.matmul(left, right, precision="highest").T


def projections(spec: Spec, Y: Array, shift: Array | None, shared: SharedRows) -> tuple[Array, Array]:
    """QᵀW(y − shift) for the orthogonal design Q, and the squared norm of y − shift.

    Without a shift, Y is not masked either, so that a GPU need not copy it.
    """
    Q, weights = shared
    y = Y.astype(Q.dtype)
    if shift is not None:
        y = jnp.where(weights != 0, y - shift[:, None], 0)
    return _product(y, Q * weights[:, None]), (y * y * weights).sum(1)


def residual_projections(
    Y: Array, tried: tuple[Array, Array], shared: tuple[SharedRows, Array, Array]
) -> tuple[Array, Array]:
    """As `projections`, of the residuals: `passes.residual_products` by matrix products."""
    shift, coef = tried
    (Q, weights), high, low = shared
    grid, coef_high, coef_low = pairing(jnp.abs(high).max(0)[:, None], coef)
    coarse, rest = on_grid(high, low, grid.T)
    exact = _product(coarse, coef_high)
    remainder = _product(jnp.concatenate([coarse, rest], 1), jnp.concatenate([coef_low, coef]))
    y, y_low = two_sum(Y.astype(Q.dtype), -shift[:, None])
    residuals = jnp.where(weights != 0, (y - exact) + (y_low - remainder), 0)
    return _product(residuals, Q * weights[:, None]), (residuals * residuals * weights).sum(1)


def masked_sums(spec: Spec, weighted: bool, weight_scale: Array, Y: Array, shift: Array, shared: SharedRows) -> Sums:
    """A first pass in which each response has its own rows: its mask times the design's column products."""
    X, weights = shared
    valid = jnp.isfinite(Y) & (weights != 0)
    y = jnp.where(valid, Y.astype(X.dtype) - shift[:, None], 0)
    mask = valid.astype(X.dtype)
    size = spec.terms
    i, j = np.triu_indices(spec.terms)
    log_weights = jnp.log(jnp.where(weights != 0, weights / weight_scale, 1))
    extras = jnp.stack([jnp.ones_like(weights), log_weights, weights], 1)
    by_mask = _product(mask, jnp.concatenate([X[:, i] * X[:, j] * weights[:, None], jnp.abs(X), extras], 1))
    by_y = _product(y, X * weights[:, None])
    norm = (y * y * weights).sum(1)

    ends = np.cumsum(np.arange(size, 0, -1))
    lines = [part for t, end in enumerate(ends) for part in (by_mask[end - size + t : end], by_y[t : t + 1])]
    nobs, log_weight, weight = by_mask[-3:]
    magnitude = beside(by_mask[len(i) : -3], jnp.abs(y).sum(1))
    return Sums(jnp.concatenate([*lines, norm[None]]), nobs, log_weight if weighted else None, magnitude, weight)


def sums_of_each(spec: Spec, kernel: Callable[..., Tree]) -> int:
    """About how many sums one of these kernels gives for a response, and computes for a row of the design."""
    return spec.columns**2 if getattr(kernel, "func", None) is masked_sums else 2 * spec.columns


def masked_scaling(shared: Solution, shift: Array) -> Scaling:
    design = shared.design
    return Scaling(
        beside(design.shift, shift), beside(design.scale, jnp.ones_like(shift)), design.weight_scale + 0 * shift
    )


def corrected(solution: Solution, effects: Array, squares: Array) -> tuple[Response, Array]:
    """The responses and their verdicts after a trial, from its `residual_projections`."""
    wanted = trial.is_wanted(solution.todo)
    response = jax.tree.map(partial(jnp.where, wanted), updates.correct(solution, effects, squares), solution.response)
    return response, jnp.where(wanted, jnp.int8(Todo.NOTHING), solution.todo)
