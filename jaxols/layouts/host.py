"""What layouts of host arrays share: later passes visit only the fits that need them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.trees import replace_fits, take_fits
from jaxols.solver import passes, trial
from jaxols.solver.compensated import Pairing
from jaxols.solver.deferred import LazySolution, Unfactored, Unsolved
from jaxols.solver.layout import HostSide, Layout, Result, RowLabels, Scores, Start, Step, Terms, Then
from jaxols.solver.state import FirstPass, Scaling, Solution, Spec, Todo, Trial


class HostLayout(ABC):
    """The part of the `Layout` protocol that follows from the abstract methods."""

    spec: Spec
    fits: int
    weighted: bool
    name: str
    in_one_program = False

    @abstractmethod
    def first_pass(self) -> FirstPass: ...

    @abstractmethod
    def anchor(self) -> np.ndarray: ...

    @abstractmethod
    def total(self, terms: Terms, state: Tree) -> Tree: ...

    @abstractmethod
    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree: ...

    @abstractmethod
    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[RowLabels], lags: int = 0, own_lags: Sequence[Array] = ()
    ) -> list[Array]: ...

    @abstractmethod
    def map_rows(self, terms: Terms, state: Tree) -> Tree: ...

    @abstractmethod
    def select(self, index: np.ndarray) -> "HostLayout": ...

    @property
    def host(self) -> HostSide:
        return self

    def run(self, program: Callable[[Layout, Tree, Tree], Result], labels: Tree, per_fit: Tree) -> Result:
        return program(self, labels, per_fit)

    def solve_with(self, solver: Callable[[Layout], Solution]) -> Solution:
        return solver(self)

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        return self.start_from(self.first_pass(), then, per_fit)

    def start_from(self, first: FirstPass, then: Then | None, per_fit: Tree) -> Start:
        """As `start`, from a first pass that has been made."""
        state = Unfactored(first)
        return Start(self, state, then and map_fits(then, state, per_fit))

    def residual_products(self, state: tuple[Scaling, Pairing]) -> np.ndarray:
        """The sums of a trial. A layout may have a quicker way to them."""
        return self.total(passes.residual_products, state)

    def with_trial(self, state: LazySolution) -> Unsolved:
        first = cast(Unfactored, state).first
        coef, pairing = map_fits(cached_partial(trial.plan, self.spec), first)
        return Unfactored(first._replace(trial=Trial(coef, self.residual_products((first.scaling, pairing)))))

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        for _ in range(rounds):
            index = np.flatnonzero(solution.todo == int(todo))
            if len(index) == 0:
                break
            if len(index) == self.fits:
                solution = step(self, solution)
            else:
                before = take_fits(solution, index, len(index))
                solution = replace_fits(solution, index, before, step(self.select(index), before), self.fits)
        return solution
