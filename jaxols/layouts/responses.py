"""One design against many responses. The design is factored once, and each response costs a matrix product."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.dense_host import HostDense, Operand, Window, padded_length
from jaxols.runtime import chunks, threads, trees
from jaxols.runtime.context import Array, Tree, cached_partial, compiled, is_traced, precision_for
from jaxols.solver import driver, passes, updates
from jaxols.solver.compensated import on_grid, pairing, two_sum
from jaxols.solver.state import FirstPass, Response, Scaling, Solution, Spec, Sums, Todo, beside

_MAX_PRODUCTS = 2**25  # values: the most that the design's column products may take
_MAX_TILE_ROWS = 4096


class _Shared(NamedTuple):
    """Per-row arrays that every response uses, with zeros in the rows that the design lacks."""

    columns: Array  # (rows, p)
    weights: Array  # (rows,)


def _design_rows(spec: Spec, orthogonal: bool, batch: Batch, shared: Solution) -> _Shared:
    rows, scaling = dense.rows_of(spec, batch), shared.scaling
    block, weights = passes.values_in(scaling, rows), passes.weights_in(scaling, rows)
    block = block.without_last()
    columns = (block.times(shared.design.upper) if orthogonal else block).as_matrix().matrix[0]
    return _Shared(columns, rows.valid[0].astype(columns.dtype) if weights is None else weights[0])


def _exact_design_rows(spec: Spec, batch: Batch, shared: Solution) -> tuple[_Shared, Array, Array]:
    """The orthogonal design, and the shifted one as a high and a low part."""
    pair = passes.exact_values(shared.scaling, dense.rows_of(spec, batch))
    high, low = (part.without_last().as_matrix().matrix[0] for part in pair)
    return _design_rows(spec, True, batch, shared), high, low


def _product(left: Array, right: Array) -> Array:
    """(responses, rows) by (rows, columns), with the responses last."""
    return jnp.matmul(left, right, precision="highest").T


def _reads_raw(spec: Spec) -> bool:
    """A GPU would copy Y to shift or mask it. A response that needs either fails the check and starts again."""
    return spec.platform == "gpu"


def _projections(spec: Spec, Y: Array, shift: Array, shared: _Shared) -> tuple[Array, Array]:
    Q, weights = shared
    y = Y.astype(Q.dtype)
    if not _reads_raw(spec):
        y = jnp.where(weights != 0, y - shift[:, None], 0)
    return _product(y, Q * weights[:, None]), (y * y * weights).sum(1)


def _residual_projections(
    Y: Array, trial: tuple[Array, Array], shared: tuple[_Shared, Array, Array]
) -> tuple[Array, Array]:
    """As `_projections`, of the residuals: `passes.residual_products` by matrix products."""
    (shift, coef), (Q, weights), high, low = trial, *shared
    grid, coef_high, coef_low = pairing(jnp.abs(high).max(0)[:, None], coef)
    coarse, rest = on_grid(high, low, grid.T)
    exact = _product(coarse, coef_high)
    remainder = _product(jnp.concatenate([coarse, rest], 1), jnp.concatenate([coef_low, coef]))
    y, y_low = two_sum(Y.astype(Q.dtype), -shift[:, None])
    residuals = jnp.where(weights != 0, (y - exact) + (y_low - remainder), 0)
    return _product(residuals, Q * weights[:, None]), (residuals * residuals * weights).sum(1)


def _masked_sums(spec: Spec, weighted: bool, weight_scale: Array, Y: Array, shift: Array, shared: _Shared) -> Sums:
    """A first pass in which each response has its own rows: its mask times the design's column products."""
    X, weights = shared
    valid = jnp.isfinite(Y) & (weights != 0)
    y, mask = jnp.where(valid, Y.astype(X.dtype) - shift[:, None], 0), valid.astype(X.dtype)
    size, (i, j) = spec.terms, np.triu_indices(spec.terms)
    log_weights = jnp.log(jnp.where(weights != 0, weights / weight_scale, 1))
    extras = jnp.stack([jnp.ones_like(weights), log_weights, weights], 1)
    by_mask = _product(mask, jnp.concatenate([X[:, i] * X[:, j] * weights[:, None], jnp.abs(X), extras], 1))
    by_y, norm = _product(y, X * weights[:, None]), (y * y * weights).sum(1)

    ends = np.cumsum(np.arange(size, 0, -1))
    lines = [part for t, end in enumerate(ends) for part in (by_mask[end - size + t : end], by_y[t : t + 1])]
    nobs, log_weight, weight = by_mask[-3:]
    magnitude = beside(by_mask[len(i) : -3], jnp.abs(y).sum(1))
    return Sums(jnp.concatenate([*lines, norm[None]]), nobs, log_weight if weighted else None, magnitude, weight)


def _on_window(
    kernel: Callable[..., Tree], shape: tuple[int, int], packed: bool, more: Tree, Y: Window, *rest: Tree
) -> Tree:
    return kernel(*more, Y.tiles(shape, packed), *rest)


def _over_responses(kernel: Callable[..., Tree], Y: Array, shift: Tree, shared: Tree, *more: Array) -> Tree:
    """The sums of `kernel(*more, Y, shift, shared)`, in chunks if Y is on the host."""
    if not isinstance(Y, np.ndarray):
        with precision_for((Y, shared)):
            return compiled(kernel)(*more, Y, shift, shared)
    fits, rows = Y.shape
    length = min(padded_length(rows, Y.size), _MAX_TILE_ROWS)
    tiles = chunks.chunk_length(fits, 8 * length)
    shared = jax.tree.map(lambda a: np.pad(a, ((0, -rows % length), (0, 0))[: a.ndim]), shared)

    on_window = cached_partial(_on_window, kernel, (tiles, length), rows == length)

    def work(job: tuple[slice, slice]) -> tuple[slice, Tree]:
        which, span = job
        part = jax.tree.map(lambda a: a[span.start : span.start + length], shared)
        staged = Operand(Y).window("y", which, span, (tiles, length), rows == length)
        return which, chunks.run(on_window, more, staged, trees.take_fits(shift, which, tiles), part)

    jobs = [(which, span) for which in chunks.spans(fits, tiles) for span in chunks.spans(rows, length)]
    return trees.collect(threads.in_parallel(work, jobs), fits, add=length < rows)


def _shifts(spec: Spec, Y: Array, weights: Array) -> Array:
    """Each response's value in the design's first valid row, or zeros."""
    if _reads_raw(spec) or not spec.intercept:
        return (np if isinstance(Y, np.ndarray) else jnp).zeros(len(Y), weights.dtype)
    return Y[:, (weights != 0).argmax()].astype(weights.dtype)


def _masked_scaling(shared: Solution, shift: Array) -> Scaling:
    design = shared.design
    return Scaling(
        beside(design.shift, shift), beside(design.scale, jnp.ones_like(shift)), design.weight_scale + 0 * shift
    )


def _without_responses(batch: Batch) -> Batch:
    return batch._replace(y=np.zeros((1, batch.y.shape[1]), np.float32))


def _first_design_solve(layout: HostDense | DeviceDense, alone: Batch) -> tuple[driver.Layout, Solution]:
    spec = layout.spec
    if isinstance(layout, HostDense):
        on_host = replace(layout, fits=1, y=Operand(alone.y))
        return on_host, driver.solve(spec, on_host.first_pass())
    layout = replace(layout, batch=alone)
    scaling = Scaling(layout.anchor())
    return layout, driver.solve(
        spec, FirstPass(scaling, layout.total(cached_partial(passes.gram_pass, spec, True), scaling))
    )


def _shared_rows(function: Callable[[Batch, Solution], Tree], batch: Batch, shared: Solution) -> Tree:
    alone = _without_responses(batch)
    if not isinstance(batch.y, np.ndarray):
        with precision_for(batch):
            return compiled(function)(alone, shared)
    rows = batch.y.shape[1]
    extend = ((0, 0), (0, padded_length(rows, batch.X.size) - rows), (0, 0))
    padded = jax.tree.map(lambda a: np.pad(a.astype(float), extend[: a.ndim], constant_values=np.nan), alone)
    return jax.tree.map(lambda a: a[:rows], chunks.run(function, padded, shared))


def _projected(spec: Spec, batch: Batch, shared: Solution) -> Solution:
    orthogonal = _shared_rows(cached_partial(_design_rows, spec, True), batch, shared)
    with precision_for(batch):
        shift = _shifts(spec, batch.y, orthogonal.weights)
    sums = _over_responses(cached_partial(_projections, spec), batch.y, shift, orthogonal)
    solved = chunks.map_fits(cached_partial(updates.project, spec), shared, shift, *sums, columns=spec.columns)
    return Solution(shared.design, *solved)


def _corrected(solution: Solution, effects: Array, squares: Array) -> tuple[Response, Array]:
    wanted = driver.wants_trial(solution)
    response = jax.tree.map(partial(jnp.where, wanted), updates.correct(solution, effects, squares), solution.response)
    return response, jnp.where(wanted, jnp.int8(Todo.NOTHING), solution.todo)


def _tried(spec: Spec, batch: Batch, shared: Solution, solution: Solution) -> Solution:
    """If many responses have an R² near 1, all take a trial. Refining one costs as much as trying ten."""
    if not isinstance(batch.y, np.ndarray):  # on a device, the residuals of all at once might not fit
        return solution
    if shared.todo[0] != 0 or 10 * driver.wants_trial(solution).sum() <= len(batch.y):
        return solution
    rows = _shared_rows(cached_partial(_exact_design_rows, spec), batch, shared)
    sums = _over_responses(_residual_projections, batch.y, (solution.response.shift, solution.response.coef), rows)
    return Solution(solution.design, *chunks.map_fits(_corrected, solution, *sums, columns=spec.columns))


def start_at_once(layout: DeviceDense) -> Solution:
    """As `start`, without any loop: if the design needs a second pass, no response is settled."""
    return _projected(layout.spec, layout.batch, _first_design_solve(layout, _without_responses(layout.batch))[1])


def start(layout: HostDense | DeviceDense, batch: Batch) -> Solution | FirstPass:
    """The first step for `layout`, whose `batch` has one design and one set of weights."""
    spec, (X, Y, weights) = layout.spec, batch
    shared = driver.orthogonalise(*_first_design_solve(layout, _without_responses(batch)))
    can_mask = not is_traced(batch) and X.size * spec.columns <= 2 * _MAX_PRODUCTS
    if not (can_mask and isinstance(layout, HostDense) and layout.y.seems_incomplete()):
        solution = _projected(spec, batch, shared)
        if not can_mask or (solution.todo == int(Todo.RECENTRE)).sum() <= len(Y) // 16:
            return _tried(spec, batch, shared, solution)

    shift, kernel = layout.anchor()[-1], cached_partial(_masked_sums, spec, weights is not None)
    rows = _shared_rows(cached_partial(_design_rows, spec, False), batch, shared)
    sums = _over_responses(kernel, Y, shift, rows, shared.design.weight_scale)
    return FirstPass(chunks.map_fits(_masked_scaling, shared, shift), sums)
