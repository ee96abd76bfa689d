"""What layouts of host arrays share: later passes visit only the fits that need them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from jaxols.runtime.trees import replace_fits, take_fits
from jaxols.solver.driver import Step
from jaxols.solver.state import Solution, Spec, Todo


class HostLayout(ABC):
    spec: Spec
    fits: int

    @abstractmethod
    def select(self, index: np.ndarray) -> Any:
        """The layout of the fits at `index`, which increases."""

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        for _ in range(rounds):
            index = np.flatnonzero(solution.todo == int(todo))
            if len(index) == 0:
                break
            if len(index) == self.fits:
                solution = step(self, solution)  # type: ignore[arg-type]
            else:
                before = take_fits(solution, index, len(index))
                solution = replace_fits(solution, index, before, step(self.select(index), before), self.fits)
        return solution
