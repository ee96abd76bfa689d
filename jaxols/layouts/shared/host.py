"""Many responses in host memory, which go to the device a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_host import HostDense
from jaxols.layouts.operands import Operand, Piece, Turned, padded_length
from jaxols.layouts.shared import kernels
from jaxols.layouts.shared.starting import Responses
from jaxols.runtime import chunks, threads, trees
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.solver.deferred import LazySolution, Unfactored, Unsolved
from jaxols.solver.layout import Layout, Start, Then
from jaxols.solver.state import Solution

_MAX_TILE_ROWS = 4096


def _turned_projections(Y: Array, shift: Array, shared: kernels.SharedRows) -> tuple[Array, Array]:
    """`kernels.projections` of Y (rows, responses). XLA would transpose it first, which takes over twice as long."""
    Q, weights = shared
    y = jnp.where(weights[:, None] != 0, Y.astype(Q.dtype) - shift, 0)
    return jnp.matmul((Q * weights[:, None]).T, y, precision="highest"), (y * y * weights[:, None]).sum(0)


def _on_piece(
    kernel: Callable[..., Tree], shape: tuple[int, int], packed: bool, constants: Tree, Y: Piece | Turned, *rest: Tree
) -> Tree:
    if isinstance(Y, Turned) and getattr(kernel, "func", None) is kernels.projections:
        return _turned_projections(Y.values, *rest)
    return kernel(*constants, Y.tiles(shape, packed), *rest)


class _OnHost(Responses):
    def __init__(self, layout: HostDense) -> None:
        super().__init__(layout.spec, layout.X.array, layout.weights and layout.weights.array)
        self._layout = layout

    def first_solve(self) -> tuple[Layout, Solution]:
        X, y, weights = self.design
        alone = HostDense(self.spec, 1, Operand(X), Operand(y), None if weights is None else Operand(weights))
        return alone, Unfactored(alone.first_pass()).solved(self.spec)

    def of_design(self, function: Callable[[Batch, Solution], Tree], shared: Solution) -> Tree:
        rows = self._layout.rows
        extend = ((0, 0), (0, padded_length(rows, self.design.X.size) - rows), (0, 0))
        padded = jax.tree.map(lambda a: np.pad(a.astype(float), extend[: a.ndim], constant_values=np.nan), self.design)
        return jax.tree.map(lambda a: a[:rows], chunks.run(function, padded, shared))

    def total(self, kernel: Callable[..., Tree], per_response: Tree, per_row: Tree, *constants: Array) -> Tree:
        fits, rows = self._layout.fits, self._layout.rows
        length = min(padded_length(rows, fits * rows), _MAX_TILE_ROWS)
        tiles = chunks.chunk_length(fits, 8 * max(length, kernels.sums_of_each(self.spec, kernel) // 2))
        per_row = jax.tree.map(lambda a: np.pad(a, ((0, -rows % length), (0, 0))[: a.ndim]), per_row)
        program = cached_partial(_on_piece, kernel, (tiles, length), rows == length)

        def work(job: tuple[slice, slice]) -> tuple[slice, Tree]:
            which, span = job
            part = jax.tree.map(lambda a: a[span.start : span.start + length], per_row)
            piece = self._layout.y.piece_as_it_lies("y", which, span, (tiles, length), rows == length)
            return which, chunks.run(program, constants, piece, trees.take_fits(per_response, which, tiles), part)

        jobs = [(which, span) for which in chunks.spans(fits, tiles) for span in chunks.spans(rows, length)]
        return trees.collect(threads.in_parallel(work, jobs), fits, add=length < rows)

    def shifts(self, weights: Array) -> Array:
        fits = self._layout.fits
        if not self.spec.intercept:
            return np.zeros(fits, weights.dtype)
        first = int((weights != 0).argmax())
        return self._layout.y.at(slice(0, fits), slice(first, first + 1))[:, 0].astype(weights.dtype)


@dataclass
class SharedOnHost(HostDense):
    """Its first pass and its trial are matrix products. The few fits that need more take the passes of dense data."""

    shared: Solution | None = None
    """The design's own solution, once the responses have been projected on it."""
    name = "shared design"

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        responses = _OnHost(self)
        shared = responses.factored()
        if not (responses.can_mask and self.y.seems_incomplete()):
            projected = responses.projected(shared)
            if not responses.should_mask(projected):
                return Start(SharedOnHost(self.spec, self.fits, self.X, self.y, self.weights, shared), projected)
        apart = HostDense(self.spec, self.fits, self.X, self.y, self.weights)
        return apart.start_from(responses.masked(shared, self.anchor()[-1]), then, per_fit)

    def with_trial(self, state: LazySolution) -> Unsolved:
        solution = cast(Solution, state)
        assert self.shared is not None
        if self.shared.todo[0] != 0:  # the design itself is not sound, so its responses need refinement
            return solution
        responses = _OnHost(self)
        rows = responses.of_design(cached_partial(kernels.exact_design_rows, self.spec), self.shared)
        sums = responses.total(kernels.residual_projections, (solution.response.shift, solution.response.coef), rows)
        return Solution(
            solution.design, *chunks.map_fits(kernels.corrected, solution, *sums, columns=self.spec.columns)
        )
