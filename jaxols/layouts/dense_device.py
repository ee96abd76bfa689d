"""A dense batch that is already on a device, or is being traced."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.layouts import dense, device_passes
from jaxols.layouts.dense import Batch
from jaxols.layouts.device_rows import DeviceRows
from jaxols.runtime.context import (
    Array,
    Tree,
    cached_partial,
    compiled,
    is_partitioned,
    is_traced,
    largest,
    on_device,
    precision_for,
    run_where_placed,
    usual_promotion,
)
from jaxols.runtime.unrolling import FEWEST_FITS, QUICK_COLUMNS
from jaxols.solver import derivative, small
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Layout, Result, Scores, Start, Step, Terms, Then
from jaxols.solver.state import FirstPass, Scaling, Solution, Todo

_Program: TypeAlias = Callable[[Layout, Tree, Tree], Tree]

_STATE_SHARE = 6  # the fits that are being solved may take one part in so many of the batch's memory


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceDense(DeviceRows):
    row_axes: tuple[Hashable, ...] = field(default=(), metadata={"static": True})
    """Inside `shard_map`, the mesh axes that rows are spread over."""
    in_one_program: bool = field(default=False, metadata={"static": True})
    host = None

    @property
    def name(self) -> str:
        return "traced" if self.in_one_program else "device"

    @property
    def weighted(self) -> bool:
        return self.batch.weights is not None

    def run(self, program: Callable[[Layout, Tree, Tree], Result], labels: Tree, per_fit: Tree) -> Result:
        if not self.in_one_program or self.fits_at_once() >= self.fits:
            return program(self, labels, per_fit)
        return _in_parts(program, self, jax.tree.map(_as_small_integers, labels), per_fit)

    def fits_at_once(self) -> int:
        """How many fits to solve together. The matrices of a short fit take more memory than its rows do."""
        if self.goes_whole:
            return self.fits
        matrices = 4 if self.spec.columns <= small.NARROW else 8
        return max(1, self.values_at_once(_STATE_SHARE) // (matrices * self.spec.columns**2))

    def solve_with(self, solver: Callable[[Layout], Solution]) -> Solution:
        if self.in_one_program and self.first is None:
            return compiled(cached_partial(_differentiable, solver))(self)
        return solver(self)

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        if self.spec.columns > small.NARROW and self.fits > 4 * self.fits_at_once():
            then = None  # solving all these short fits in the first pass's program would take too much memory
        return Start(self, *self._run(cached_partial(_start, then), per_fit))

    def anchor(self) -> Array:
        return self._run(_anchor)

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._pass(cached_partial(device_passes.total, terms), state)

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        return self._run(cached_partial(_map_rows, terms), state)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        return self._pass(cached_partial(device_passes.total_in_order, terms, reach), state)

    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[Array], lags: int = 0, own_lags: Sequence[Array] = ()
    ) -> Tree:
        size = self.piece(device_passes.RELATED_SHARE, lags)
        are_many = size.fits < self.fits and any(len(label) > 1 and on_device(label) for label in labels)
        if are_many or size.rows < self.length:  # sorting them all at once would take several times their size
            labels = [_as_small_integers(label) for label in labels]
            return self._pass(cached_partial(device_passes.cluster_gram, scores, lags), (state, *own_lags), labels)
        with precision_for(labels):
            codes, clusters = dense.cluster_codes(labels)
        sums = cached_partial(device_passes.coded_cluster_gram, scores, clusters, lags)
        return self._pass(sums, (state, codes, *own_lags))

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        if not is_traced(solution) and largest(solution.todo) < todo:
            return solution
        return self._run(cached_partial(_revisit, step, todo, rounds), solution)

    def over_devices(self, sums: Tree) -> Tree:
        return lax.psum(sums, self.row_axes) if self.row_axes else sums

    def _run(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        return run_where_placed(function, self, *arguments)

    def _pass(self, sums: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Run one of `device_passes`."""
        return self._run(cached_partial(_completed, sums), *arguments)


def _as_small_integers(labels: Array) -> Array:
    """Labels on the host become their ranks, as a program without x64 would cut large ones short."""
    return labels if on_device(labels) else dense.cluster_codes([labels])[0].T


def _over_fits(program: _Program, layout: DeviceDense, labels: Tree, per_fit: Tree) -> Tree:
    return layout.over_fits(program, layout.fits_at_once(), labels, per_fit)


_in_parts = jax.custom_jvp(_over_fits, nondiff_argnums=(0,))


@_in_parts.defjvp
@usual_promotion()
def _all_at_once(program: _Program, primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
    """A gradient keeps what each part computed, so parts would save it nothing."""
    return jax.jvp(program, primals, tangents)


def _differentiable(solver: Callable[[Layout], Solution], layout: DeviceDense) -> Solution:
    # The rule must close over no traced array, so the layout is rebuilt around the batch.
    empty = replace(layout, batch=Batch(None, None, None))
    solve = derivative.differentiable(
        layout.spec,
        lambda batch: solver(replace(empty, batch=batch)),
        partial(dense.rows_of, layout.spec),
        empty.over_devices,
    )
    return solve(layout.read())


def _start(then: Then | None, layout: DeviceDense, per_fit: Tree) -> tuple[Unfactored, Tree]:
    state = Unfactored(FirstPass(Scaling(), _completed(device_passes.raw_sums, layout)))
    return state, then and then(state, per_fit)


def _completed(sums: Callable[..., Tree], layout: DeviceDense, *arguments: Tree) -> Tree:
    return layout.over_devices(sums(layout, *arguments))


def _map_rows(terms: Terms, layout: DeviceDense, state: Tree) -> Tree:
    return terms(dense.rows_of(layout.spec, layout.read()), state)


def _anchor(layout: DeviceDense) -> Array:
    values, found = device_passes.anchor(layout)
    if not layout.row_axes:
        return values
    device = lax.axis_index(layout.row_axes)
    first = lax.pmin(jnp.where(found, device, jnp.iinfo(device.dtype).max), layout.row_axes)
    return lax.psum(jnp.where(device == first, values, 0), layout.row_axes)


def _for_each_fit(tree: Tree, fits: int) -> Tree:
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (*a.shape[:-1], fits)), tree)


def _revisit(step: Step, todo: Todo, rounds: int, layout: DeviceDense, solution: Solution) -> Solution:
    spec, fits = layout.spec, layout.fits
    values = layout.values_at_once(device_passes.REVISIT_SHARE)
    at_once = min(fits, max(1, values // (spec.columns * (layout.length + 4 * spec.columns))))
    if spec.platform == "cpu" and spec.columns > QUICK_COLUMNS:  # too few to unroll, which would take seconds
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
            before = jax.tree.map(
                lambda a: a if a.shape[-1] == 1 else a.at[..., index].get(mode="promise_in_bounds"), solution
            )
            after = step(layout.at(index), before)
            if todo == Todo.REFINE:
                after = after._replace(design=before.design)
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

    if is_partitioned(layout.batch):
        return lax.while_loop(more, sweep_all, (_for_each_fit(solution, fits), jnp.int32(0)))[0]
    # Refinement leaves the design alone, so responses that share one go on sharing it.
    design = solution.design if todo == Todo.REFINE else _for_each_fit(solution.design, fits)
    solution = Solution(design, *_for_each_fit((solution.response, solution.todo), fits))
    return lax.while_loop(more, sweep, (solution, jnp.int32(0)))[0]
