"""A dense batch that is already on a device, or is being traced."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.runtime.context import (
    Array,
    Tree,
    cached_partial,
    compiled,
    is_partitioned,
    is_traced,
    largest,
    precision_for,
)
from jaxols.runtime.unrolling import FEWEST_FITS, QUICK_COLUMNS
from jaxols.solver import derivative, passes, small
from jaxols.solver.blocks import cross
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Layout, Result, Scores, Start, Step, Terms, Then
from jaxols.solver.state import FirstPass, Rows, Scaling, Solution, Spec, Sums, Todo

_PIECES = 32  # later passes copy what they read, so they take this share of a large batch at a time
_SMALL = 2**19  # values: a piece need not be smaller than this


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceDense:
    batch: Batch
    spec: Spec = field(metadata={"static": True})
    row_axes: tuple[Hashable, ...] = field(default=(), metadata={"static": True})
    """Inside `shard_map`, the mesh axes that rows are spread over."""
    index: Array | None = None
    """The fits of `batch` that this layout stands for, if not all."""
    in_one_program: bool = field(default=False, metadata={"static": True})
    host = None

    @property
    def name(self) -> str:
        return "traced" if self.in_one_program else "device"

    @property
    def weighted(self) -> bool:
        return self.batch.weights is not None

    @property
    def fits(self) -> int:
        sizes = {len(array) for array in jax.tree.leaves(self.batch)} - {1}
        return sizes.pop() if sizes else 1

    def run(self, program: Callable[[Layout, Tree, Tree], Result], labels: Tree, per_fit: Tree) -> Result:
        return program(self, labels, per_fit)

    def solve_with(self, solver: Callable[[Layout], Solution]) -> Solution:
        return compiled(cached_partial(_differentiable, solver))(self) if self.in_one_program else solver(self)

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        return Start(self, *self._run(cached_partial(_start, then), per_fit))

    def anchor(self) -> Array:
        return self._run(_anchor)

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._run(cached_partial(_total, terms), state)

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        return self._run(cached_partial(_apply, terms), state)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        return self.map_rows(cached_partial(dense.in_order, terms, reach), state)

    def cluster_gram(self, scores: Scores, state: Tree, labels: Sequence[Array], lags: int = 0) -> Tree:
        with precision_for(labels):
            codes, clusters = dense.cluster_codes(labels)
        return self.map_rows(cached_partial(dense.by_cluster, scores, clusters, lags), (state, codes))

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        if not is_traced(solution) and largest(solution.todo) < todo:
            return solution
        return self._run(cached_partial(_revisit, step, todo, rounds), solution)

    def _run(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        with precision_for((self, arguments)):
            return compiled(function)(self, *arguments)

    def _piece(self) -> int:
        """How many values a later pass reads at a time."""
        smallest = _SMALL if self.spec.platform == "cpu" else 8 * _SMALL
        return max(smallest, sum(array.size for array in jax.tree.leaves(self.batch)) // _PIECES)

    def _fold(self, visit: Callable[[Rows], Tree], combine: Callable[[Tree, Tree], Tree]) -> Tree:
        """Combine `visit` over pieces of the rows."""
        length = self.batch.y.shape[1]
        if self.index is None:
            return visit(dense.rows_of(self.spec, self.batch))
        index = self.index
        piece = min(length, max(1, self._piece() // (len(index) * (self.spec.columns))))

        def at(start: Array) -> Tree:
            first = jnp.minimum(start, length - piece)  # the last piece overlaps the one before

            def take(array: Array) -> Array:
                return jax.vmap(
                    lambda fit: lax.dynamic_slice(
                        array, (fit, first, 0 * fit)[: array.ndim], (1, piece, *array.shape[2:])
                    )[0]
                )(index[:1] * 0 if len(array) == 1 else index)

            present = None if piece == length else (first + jnp.arange(piece) >= start)[None]
            batch = jax.tree.map(take, self.batch)
            batch = batch._replace(y=jnp.broadcast_to(batch.y, (len(index), piece)))
            return visit(dense.rows_of(self.spec, batch, present))

        if piece == length:
            return at(jnp.int32(0))
        zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(at, jnp.int32(0)))
        starts = jnp.arange(0, length, piece, dtype=jnp.int32)
        return lax.scan(lambda sofar, start: (combine(sofar, at(start)), None), zeros, starts)[0]

    def over_devices(self, sums: Tree) -> Tree:
        return lax.psum(sums, self.row_axes) if self.row_axes else sums


def _differentiable(solver: Callable[[Layout], Solution], layout: DeviceDense) -> Solution:
    # The rule must close over no traced array, so the layout is rebuilt around the batch.
    empty = replace(layout, batch=Batch(None, None, None))
    solve = derivative.differentiable(
        layout.spec,
        lambda batch: solver(replace(empty, batch=batch)),
        partial(dense.rows_of, layout.spec),
        empty.over_devices,
    )
    return solve(layout.batch)


def _start(then: Then | None, layout: DeviceDense, per_fit: Tree) -> tuple[Unfactored, Tree]:
    state = Unfactored(_first_pass(layout))
    return state, then and then(state, per_fit)


def _apply(terms: Terms, layout: DeviceDense, state: Tree) -> Tree:
    return terms(dense.rows_of(layout.spec, layout.batch), state)


def _total(terms: Terms, layout: DeviceDense, state: Tree) -> Tree:
    sums = layout._fold(lambda rows: terms(rows, state), lambda a, b: jax.tree.map(jnp.add, a, b))
    return layout.over_devices(sums)


def _anchor(layout: DeviceDense) -> Array:
    values, found = layout._fold(
        lambda rows: dense.first_valid(layout.spec, rows), lambda a, b: (jnp.where(a[1], a[0], b[0]), a[1] | b[1])
    )
    if not layout.row_axes:
        return values
    device = lax.axis_index(layout.row_axes)
    first = lax.pmin(jnp.where(found, device, jnp.iinfo(device.dtype).max), layout.row_axes)
    return lax.psum(jnp.where(device == first, values, 0), layout.row_axes)


def _first_pass(layout: DeviceDense) -> FirstPass:
    """The raw columns, unshifted and unmasked: only so does XLA read them without making a copy.

    A fit with a missing value or a large offset fails the check and starts again.
    """
    spec = layout.spec
    if spec.columns <= small.NARROW:
        sums = passes.gram_pass(spec, False, dense.rows_of(spec, layout.batch, check=False), Scaling())
    else:
        sums = _wide_sums(spec, layout.batch, layout.fits)
    return FirstPass(Scaling(), layout.over_devices(sums))


def _wide_sums(spec: Spec, batch: Batch, fits: int) -> Sums:
    """The Gram matrix from blocks, so that X is never copied to sit beside y."""
    X, y, weights = jax.tree.map(lambda a: jnp.broadcast_to(a.astype(spec.dtype), (fits, *a.shape[1:])), batch)
    edges = [*[jnp.ones_like(y)] * spec.intercept, y]
    corner = passes.gram_pass(spec, False, Rows(dense.block_of(*edges), weights), Scaling())
    left = X if weights is None else weights[..., None] * X
    sides = [(left * edge[..., None]).sum(1).T for edge in edges]
    corners, inner = small.unpack(corner.gram), cross(left, X)

    def line(edge_entries: Array, middle: Array) -> Array:
        return jnp.concatenate([edge_entries[:, :-1], middle, edge_entries[:, -1:]], 1)

    edge_lines = line(corners, jnp.stack(sides))
    gram = jnp.concatenate([edge_lines[:-1], line(jnp.stack(sides, 1), inner), edge_lines[-1:]])
    return corner._replace(gram=gram)


def _revisit(step: Step, todo: Todo, rounds: int, layout: DeviceDense, solution: Solution) -> Solution:
    fits, size = layout.fits, layout.spec.columns
    at_once = min(fits, max(1, layout._piece() // (size * (layout.batch.y.shape[1] + 4 * size))))
    if layout.spec.platform == "cpu" and size > QUICK_COLUMNS:  # too few to unroll, which would take seconds
        at_once = min(at_once, FEWEST_FITS - 1)

    def sweep(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
        solution, done = state
        wanted = solution.todo == int(todo)
        place = jnp.cumsum(wanted, dtype=jnp.int32)
        queue = jnp.full(fits + at_once, fits, jnp.int32)
        queue = queue.at[jnp.where(wanted, place - 1, fits + at_once)].set(
            jnp.arange(fits, dtype=jnp.int32), mode="drop"
        )

        def visit(i: Array, solution: Solution) -> Solution:
            target = lax.dynamic_slice(queue, (i * at_once,), (at_once,))
            index = jnp.minimum(target, fits - 1)
            before = jax.tree.map(lambda a: a.at[..., index].get(mode="promise_in_bounds"), solution)
            after = step(replace(layout, index=index), before)
            return jax.tree.map(
                lambda whole, old, new: whole if new is old else whole.at[..., target].set(new, mode="drop"),
                solution,
                before,
                after,
            )

        return lax.fori_loop(jnp.int32(0), (place[-1] + at_once - 1) // at_once, visit, solution), done + 1

    def sweep_all(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
        """Choosing fits would move their rows between devices, so all take the step."""
        wanted = state[0].todo == int(todo)
        return jax.tree.map(partial(jnp.where, wanted), step(layout, state[0]), state[0]), state[1] + 1

    def more(state: tuple[Solution, Array]) -> Array:
        return (state[0].todo == int(todo)).any() & (state[1] < rounds)

    solution = jax.tree.map(lambda a: jnp.broadcast_to(a, (*a.shape[:-1], fits)), solution)
    return lax.while_loop(more, sweep_all if is_partitioned(layout.batch) else sweep, (solution, jnp.int32(0)))[0]
