"""What the solver, the inference and the pipeline may ask of the data, however it is held."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from jaxols.runtime.context import Array, Tree
from jaxols.solver.blocks import Block
from jaxols.solver.deferred import LazySolution, Unsolved
from jaxols.solver.state import Rows, Solution, Spec, Todo

Result = TypeVar("Result")

Terms: TypeAlias = Callable[[Rows, Tree], Tree]
"""A function of tiles of rows and of their fits' state. Its results have the tiles on their last axis."""

Scores: TypeAlias = Callable[[Rows, Tree], Block]
"""As `Terms`, with a vector for each row."""

Step: TypeAlias = Callable[["Layout", Solution], Solution]
"""One further pass over all the fits of a layout, and the solution that it leads to."""

Then: TypeAlias = Callable[[Unsolved, Tree], Tree]
"""A function of a first pass and of some per-fit arguments, which can run inside the first pass's kernel."""

RowLabels: TypeAlias = Tree
"""The rows' clusters or times: an array (fits or 1, rows) if dense, `Labels` for groups, a name for a stream."""


class Start(NamedTuple):
    """What a layout's first pass gave."""

    layout: "Layout"  # for the further passes
    state: Unsolved
    result: Tree = None  # of `then`, unless the layout found that it would not pay


class Layout(Protocol):
    """A way to supply passes over the rows of a batch of fits. Per-fit arrays have the fits on their last axis."""

    @property
    def spec(self) -> Spec: ...

    @property
    def fits(self) -> int: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def name(self) -> str:
        """What the debug log calls this layout."""

    @property
    def in_one_program(self) -> bool:
        """Whether all passes must be compiled together, as under `jit`, so that no result can be looked at first."""

    @property
    def host(self) -> "HostSide | None":
        """What more the layout can do if its rows are on the host."""

    def run(self, program: Callable[["Layout", Tree, Tree], Result], labels: Tree, per_fit: Tree) -> Result:
        """`program(layout, labels, per_fit)` where the rows are. A sharded layout gives each device its own share."""

    def solve_with(self, solver: Callable[["Layout"], Solution]) -> Solution:
        """`solver(layout)`. In one program, this adds the rule for its derivatives."""

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        """Make the first pass, and apply `then` to it and to `per_fit`."""

    def anchor(self) -> Array:
        """(k, fits): a valid row of each fit to subtract. Zeros for the intercept, and if there is none."""

    def total(self, terms: Terms, state: Tree) -> Tree:
        """Each fit's sum of `terms` over its valid rows."""

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        """As `total`, with each fit's valid rows in order, without gaps, and `reach` invalid ones after them.

        The first `reach` rows of each tile are those before it, and must not be counted again. The sum must be one
        over pairs of rows that are at most `reach` apart, so that it can be found in pieces.
        """

    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[RowLabels], lags: int = 0, own_lags: Sequence[Array] = ()
    ) -> list[Array]:
        """Σ ssᵀ over the sums s of `scores` in each cluster, and the number of clusters with a valid row.

        A cluster is a fit's rows that agree on all of `labels`. With `lags`, clusters that are so near in the order
        of their labels are correlated too, with Bartlett's weights. `own_lags` are some arrays of each fit's own
        lags, at most `lags`, and then there is a Σ ssᵀ for each array.
        """

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        """The results of `terms` for each row, arranged as the rows were: (fits, rows) if dense, and else (rows,)."""

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        """Apply `step` to those fits alone that have `todo` to do, until none has or `rounds` are spent."""


class HostSide(Protocol):
    """With the rows on the host, the number of fits that take a pass need not be known when it is compiled."""

    def select(self, index: np.ndarray) -> Layout:
        """The layout of the fits at `index`, which increases."""

    def with_trial(self, state: LazySolution) -> Unsolved:
        """The `state` of the first pass, after a trial of the fits that want one."""
