"""Many responses that are already on a device, or are being traced."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.shared import kernels
from jaxols.layouts.shared.starting import Responses
from jaxols.runtime.context import Array, Tree, cached_partial, compiled, precision_for
from jaxols.solver import passes
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Layout, Start, Then
from jaxols.solver.state import FirstPass, Scaling, Solution


class _OnDevice(Responses):
    def __init__(self, layout: DeviceDense) -> None:
        super().__init__(layout.spec, layout.batch.X, layout.batch.weights)
        self._Y = layout.batch.y

    def first_solve(self) -> tuple[Layout, Solution]:
        alone = DeviceDense(self.design, self.spec)
        scaling = Scaling(alone.anchor())
        sums = alone.total(cached_partial(passes.gram_pass, self.spec, True), scaling)
        return alone, Unfactored(FirstPass(scaling, sums)).solved(self.spec)

    def of_design(self, function: Callable[[Batch, Solution], Tree], shared: Solution) -> Tree:
        with precision_for((self.design, self._Y)):
            return compiled(function)(self.design, shared)

    def total(self, kernel: Callable[..., Tree], per_response: Tree, per_row: Tree, *constants: Array) -> Tree:
        with precision_for((self._Y, per_row)):
            return compiled(kernel)(*constants, self._Y, per_response, per_row)

    def shifts(self, weights: Array) -> Array:
        if kernels.reads_raw(self.spec) or not self.spec.intercept:
            return jnp.zeros(len(self._Y), weights.dtype)
        return self._Y[:, (weights != 0).argmax()].astype(weights.dtype)


def _start_at_once(then: Then, layout: DeviceDense, per_fit: Tree) -> tuple[Solution, Tree, Array]:
    """Without any loop, so if the design needs a second pass, no response is settled. Also whether all are."""
    responses = _OnDevice(layout)
    projected = responses.projected(responses.first_solve()[1])
    return projected, then(projected, per_fit), ~projected.todo.any()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedOnDevice(DeviceDense):
    """Its first pass is a matrix product. The few fits that need more take the passes of dense data."""

    @property
    def name(self) -> str:
        return f"{super().name}, shared design"

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        if then is not None:
            projected, result, is_settled = self._run(cached_partial(_start_at_once, then), per_fit)
            if is_settled:
                return Start(self, projected, result)
        responses = _OnDevice(self)
        shared = responses.factored()
        projected = responses.projected(shared)
        if not responses.should_mask(projected):
            return Start(self, projected)
        return Start(self, Unfactored(responses.masked(shared, self.anchor()[-1])))
