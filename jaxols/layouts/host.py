"""What layouts of host arrays share: later passes visit only the fits that need them."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import numpy as np

from jaxols.runtime.chunks import cut
from jaxols.runtime.context import Tree
from jaxols.solver.driver import Step
from jaxols.solver.state import Solution, Spec, Todo


def replace_fits(whole: Tree, index: np.ndarray, before: Tree, after: Tree, fits: int) -> Tree:
    """`whole`, whose fits at `index` were `before`, with those now `after`. It may be changed in place."""

    def one(leaf: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new is old:
            return leaf
        if leaf.shape[-1] != fits or not leaf.flags.writeable:
            leaf = np.broadcast_to(leaf, (*leaf.shape[:-1], fits)).copy()
        leaf[..., index] = new
        return leaf

    return jax.tree.map(one, whole, before, after)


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
                before = cut(solution, index, len(index))
                solution = replace_fits(solution, index, before, step(self.select(index), before), self.fits)
        return solution
