"""Solutions that are computed when they are needed. A first pass is smaller than its factorisation."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.runtime.trees import replace_fits, take_fits
from jaxols.solver import updates
from jaxols.solver.state import FirstPass, Solution, Spec


class LazySolution(Protocol):
    """A per-fit tree from which the fits' `Solution` can be had. A `Solution` is one itself."""

    def solved(self, spec: Spec) -> Solution: ...


class Unsolved(LazySolution, Protocol):
    """The state after a first pass, when some fits may need more."""

    def judged(self, spec: Spec) -> Solution:
        """As `solved`, for use inside a kernel. It says which fits need more, but does not prepare for that."""


class Unfactored(NamedTuple):
    first: FirstPass

    def solved(self, spec: Spec) -> Solution:
        return map_fits(cached_partial(updates.solve_and_plan_recentring, spec), self.first, columns=spec.columns)

    def judged(self, spec: Spec) -> Solution:
        return updates.solve_first_pass(spec, self.first)


class Amended(NamedTuple):
    """The state of a batch, and the later state of its fits at `index`."""

    whole: LazySolution
    index: np.ndarray  # type: ignore[assignment]
    part: LazySolution

    def solved(self, spec: Spec) -> Solution:
        whole = self.whole.solved(spec)
        before = take_fits(whole, self.index, len(self.index))
        return replace_fits(whole, self.index, before, self.part.solved(spec), len(whole.todo))
