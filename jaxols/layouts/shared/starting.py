"""The first pass of many responses, wherever they are held."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from jaxols.layouts.dense import Batch
from jaxols.layouts.shared import kernels
from jaxols.runtime import switches
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial, is_traced, precision_for
from jaxols.solver import driver, updates
from jaxols.solver.layout import Layout
from jaxols.solver.state import FirstPass, Solution, Spec, Todo

_MAX_PRODUCTS = 2**26  # values: the most that the design's column products may take


def shares_design(batch: Batch) -> bool:
    """Whether a batch has several responses, but one design and one set of weights."""
    designs, responses, *weights = batch.items
    return designs == 1 and responses > 1 and weights in ([], [1]) and switches.ON["shared_design"]


def no_response(rows: int) -> np.ndarray:
    """What stands in for the responses while the design is factored."""
    return np.zeros((1, rows), np.float32)


class Responses(ABC):
    """Complete responses are projected on the orthogonal design. Those with gaps take masked sums."""

    def __init__(self, spec: Spec, X: Array, weights: Array | None) -> None:
        self.spec = spec
        self.design = Batch(X, no_response(X.shape[1]), weights)

    @abstractmethod
    def first_solve(self) -> tuple[Layout, Solution]:
        """The layout of the design alone, and its solution after one pass."""

    @abstractmethod
    def of_design(self, function: Callable[[Batch, Solution], Tree], shared: Solution) -> Tree:
        """The per-row results of a `function` of the design and of its solution."""

    @abstractmethod
    def total(self, kernel: Callable[..., Tree], per_response: Tree, per_row: Tree, *constants: Array) -> Tree:
        """Each response's sum of `kernel(*constants, Y, per_response, per_row)` over the rows."""

    @abstractmethod
    def shifts(self, weights: Array) -> Array:
        """What to subtract from each response before it is projected. Rows of weight 0 are not valid."""

    @property
    def can_mask(self) -> bool:
        return not is_traced(self.design) and self.design.X.size * self.spec.columns <= _MAX_PRODUCTS

    def factored(self) -> Solution:
        return driver.orthogonalise(*self.first_solve())

    def projected(self, shared: Solution) -> Solution:
        spec = self.spec
        orthogonal = self.of_design(cached_partial(kernels.design_rows, spec, True), shared)
        with precision_for(orthogonal):
            shift = self.shifts(orthogonal.weights)
        sums = self.total(cached_partial(kernels.projections, spec), shift, orthogonal)
        solved = map_fits(cached_partial(updates.project, spec), shared, shift, *sums, columns=spec.columns)
        return Solution(shared.design, *solved)

    def should_mask(self, projected: Solution) -> bool:
        """Whether so many responses must start again, as those with gaps do, that masks for all cost less."""
        if not self.can_mask or is_traced(projected):
            return False
        return bool((projected.todo == int(Todo.RECENTRE)).sum() > len(projected.todo) // 16)

    def masked(self, shared: Solution, shift: Array) -> FirstPass:
        kernel = cached_partial(kernels.masked_sums, self.spec, self.design.weights is not None)
        rows = self.of_design(cached_partial(kernels.design_rows, self.spec, False), shared)
        sums = self.total(kernel, shift, rows, shared.design.weight_scale)
        return FirstPass(map_fits(kernels.masked_scaling, shared, shift), sums)
