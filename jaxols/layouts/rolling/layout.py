"""Windows over rows on the host, as a layout. Its start is running sums, and any other pass reads their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np

from jaxols.inference.discounting import DecaySums
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.host import HostLayout
from jaxols.layouts.rolling import attempts
from jaxols.layouts.rolling.choice import Chosen
from jaxols.layouts.rolling.chunked import Chunked
from jaxols.layouts.sources import Labels
from jaxols.runtime import memory
from jaxols.runtime.context import Array, Tree
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Scores, Start, Terms, Then
from jaxols.solver.state import FirstPass, Solution, Spec, Todo

_SPAN_VALUES = 2**22  # in the matrices of the windows that are refitted together, or in copies of their rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unstored:
    """The state after `start`, which keeps no sums. If they are wanted after all, the rows are read again."""

    ends: np.ndarray
    todo: np.ndarray  # not 0 for a window that is wanted, and that running sums did not settle
    rows: Chunked = field(metadata={"static": True})

    @property
    def first(self) -> FirstPass:
        return self.rows.ending_at(self.ends).first_pass()

    def solved(self, spec: Spec) -> Solution:
        return Unfactored(self.first).solved(spec)

    def judged(self, spec: Spec) -> Solution:
        return self.solved(spec)


class Rolling(HostLayout):
    """A fit for each of the `chosen` windows.

    Args:
        may_sum: whether running sums could give all that is wanted of a window.
        has_moments: whether that includes the sum of its squared scores.
    """

    name = "windows"

    def __init__(self, chosen: Chosen, may_sum: bool = True, has_moments: bool = False) -> None:
        self.rows = chosen.rows
        self.spec = self.rows.spec
        self.weighted = self.rows.source.weighted
        self.has_moments = has_moments
        self.is_summed = may_sum and attempts.pays(chosen, has_moments)
        if not self.is_summed and chosen.ends is None:
            wanted = chosen.wanted_among(np.arange(chosen.count))
            chosen = chosen._replace(ends=wanted if len(wanted) else np.zeros(1, int))  # one shows the results' form
        self.chosen = chosen
        self.fits = chosen.count

    @property
    def ends(self) -> np.ndarray:
        """The last position of each fit's window."""
        return self.chosen.ends_of(np.arange(self.fits))

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        """Apply `then` to each window's `kernels.Summed`, unless running sums would not pay."""
        if self.is_summed and then is not None:
            verdicts, found = attempts.Attempts(self.chosen, self.has_moments, then, per_fit).run()
            todo = np.zeros(self.fits, np.int8)
            todo[self.chosen.wanted_among(np.flatnonzero(verdicts))] = Todo.RECENTRE
        else:
            memory.check_windows(self.spec.terms, self.rows.count, matrices=12)
            todo = np.full(self.fits, Todo.RECENTRE, np.int8)
            found = None
        return Start(self, Unstored(self.ends, todo, self.rows), found)

    def select(self, index: np.ndarray) -> Grouped:
        return self.rows.ending_at(self.chosen.ends_of(index))

    def spans(self, index: np.ndarray, copies_rows: bool) -> list[np.ndarray]:
        """The fits at `index`, in parts of a bounded size. That counts their rows only if those are copied."""
        values = self.spec.columns**2
        if copies_rows:
            ends = self.chosen.ends_of(index)
            values += self.spec.columns * int((ends + 1 - self.rows.windows.start[ends]).max(initial=0))
        length = max(1, _SPAN_VALUES // values)
        return [index[start : start + length] for start in range(0, len(index), length)]

    def completed(self, index: np.ndarray, solution: Solution) -> tuple[Solution, DecaySums | None]:
        """A solution of `select(index)` with the windows' own counts, and the sums that a half-life needs."""
        ends = self.chosen.ends_of(index)
        return self.rows.counts(ends).put_into(solution), self.rows.decay_sums(ends, solution)

    @cached_property
    def _from_rows(self) -> Grouped:
        return self.select(np.arange(self.fits))

    def first_pass(self) -> FirstPass:
        return self._from_rows.first_pass()

    def anchor(self) -> np.ndarray:
        return self._from_rows.anchor()

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._from_rows.total(terms, state)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        return self._from_rows.total_in_order(terms, state, reach)

    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[Labels], lags: int = 0, own_lags: Sequence[Array] = ()
    ) -> list[Array]:
        return self._from_rows.cluster_gram(scores, state, labels, lags, own_lags)

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        """The results of `terms` for the usable rows of each window, one window after another."""
        return self._from_rows.map_rows(terms, state)
