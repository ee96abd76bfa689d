"""A dense batch that is solved by Householder's QR, as a cross-check of the solver."""

from dataclasses import dataclass

import jax

from jaxols.layouts import dense
from jaxols.layouts.dense_device import DeviceDense
from jaxols.runtime.context import Tree
from jaxols.solver import householder
from jaxols.solver.layout import Start, Step, Then
from jaxols.solver.state import Solution, Todo


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Textbook(DeviceDense):
    @property
    def name(self) -> str:
        return "householder"

    def fits_at_once(self) -> int:
        return self.fits

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        return Start(self, householder.solve(self.spec, dense.rows_of(self.spec, self.read()), self.anchor()))

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        """The cross-check takes no help from the solver, so a fit that it fails stays unsettled."""
        return solution
