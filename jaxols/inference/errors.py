"""The models of the errors that a fit can assume. Each says what it needs of the rows, and computes its meat.

They hold no data and compare by value, so they can be static arguments. The rows' labels travel beside them.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from jaxols.inference import bandwidth, sandwich
from jaxols.inference.basis import Meat
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial, is_traced, largest, precision_for
from jaxols.solver.layout import Layout, RowLabels, Scores
from jaxols.solver.state import Solution


class Needs(Enum):
    """What a covariance needs beyond the solution."""

    NOTHING = auto()
    SQUARED_SCORES = auto()
    LEVERAGES = auto()
    ORDER = auto()  # the rows' times as labels, or else a layout whose rows are in order
    CLUSTERS = auto()

    @property
    def relates_rows(self) -> bool:
        return self in (Needs.ORDER, Needs.CLUSTERS)


class Errors(Hashable, Protocol):
    @property
    def name(self) -> str:
        """As the user writes it, without any arguments."""

    @property
    def needs(self) -> Needs: ...

    @property
    def lags(self) -> int:
        """How many times apart two rows can be correlated."""

    def meat(self, layout: Layout, solution: Solution, labels: Sequence[RowLabels]) -> Meat | None:
        """The robust covariance on the orthonormal design, or None for the classical one."""


@dataclass(frozen=True)
class Classical:
    name = "classical"
    needs = Needs.NOTHING
    lags = 0

    def meat(self, layout: Layout, solution: Solution, labels: Sequence[RowLabels]) -> None:
        return None


CLASSICAL = Classical()


@dataclass(frozen=True)
class White:
    """HC0 to HC3."""

    name: str
    leverage_power: int = 0  # each squared residual is divided by (1 − h) to this power
    adjusts_for_rank: bool = False
    lags = 0

    @property
    def needs(self) -> Needs:
        return Needs.LEVERAGES if self.leverage_power else Needs.SQUARED_SCORES

    def meat(self, layout: Layout, solution: Solution, labels: Sequence[RowLabels]) -> Meat:
        gram, count = layout.total(cached_partial(sandwich.white_terms, self.leverage_power), solution)
        unit_leverage = None
        if count is not None and (is_traced(count) or count.any()):
            unit_leverage = layout.total(sandwich.unit_leverage_terms, solution)
        finish = cached_partial(sandwich.plain_meat, self.adjusts_for_rank)
        return map_fits(finish, solution, gram, unit_leverage, columns=layout.spec.columns)


@dataclass(frozen=True)
class Clustered:
    """One way or two, as there are labels."""

    name = "Cluster"
    needs = Needs.CLUSTERS
    lags = 0

    def meat(self, layout: Layout, solution: Solution, labels: Sequence[RowLabels]) -> Meat:
        ways = [labels] if len(labels) == 1 else [labels[:1], labels[1:], labels]
        components = [layout.cluster_gram(sandwich.scores, solution, way) for way in ways]
        return map_fits(sandwich.cluster_meat, solution, components, columns=layout.spec.columns)


@dataclass(frozen=True)
class NeweyWest:
    """With times as labels, rows may share a time, and the errors are Driscoll and Kraay's."""

    lags: int
    name = "HAC"
    needs = Needs.ORDER

    def meat(self, layout: Layout, solution: Solution, labels: Sequence[RowLabels]) -> Meat:
        columns = layout.spec.columns
        if labels:
            gram, times = layout.cluster_gram(sandwich.scores, solution, labels, self.lags)
            return map_fits(sandwich.driscoll_kraay_meat, solution, gram, times, columns=columns)
        gram = layout.total_in_order(cached_partial(sandwich.newey_west_terms, self.lags), solution, self.lags)
        return map_fits(cached_partial(sandwich.plain_meat, False), solution, gram, None, columns=columns)


@dataclass(frozen=True)
class AutoNeweyWest:
    """As `NeweyWest`, with the lags that each fit's own residuals call for."""

    rows: int = 0  # of the longest fit. Under a transform, the lags cannot be looked at, and this bounds them
    name = "HAC"
    needs = Needs.ORDER
    lags = 0

    def meat(self, layout: Layout, solution: Solution, labels: Sequence[RowLabels]) -> Meat:
        columns = layout.spec.columns
        series = cached_partial(bandwidth.summed_scores, layout.spec.intercept)
        state = solution, layout.total(bandwidth.centring_terms, solution)
        times = layout.cluster_gram(series, state, labels)[1] if labels else solution.design.nobs
        pilot = map_fits(bandwidth.pilot_lags, times)
        grams = self._bartlett_sums(layout, series, state, labels, pilot)
        lags = map_fits(bandwidth.chosen_lags, times, pilot[0], grams)
        (gram,) = self._bartlett_sums(layout, sandwich.scores, solution, labels, (lags,))
        if labels:
            meat = map_fits(sandwich.driscoll_kraay_meat, solution, gram, times, columns=columns)
        else:
            meat = map_fits(cached_partial(sandwich.plain_meat, False), solution, gram, None, columns=columns)
        return meat._replace(lags=lags)

    def _bartlett_sums(
        self, layout: Layout, scores: Scores, state: Tree, labels: Sequence[RowLabels], lags: Sequence[Array]
    ) -> list[Array]:
        """One for each of the arrays of `lags`, of which the first is the longest."""
        with precision_for(lags):
            longest = self.rows if is_traced(lags) else largest(lags[0])
        reach = max(7, 2 ** longest.bit_length() - 1)  # one of a few, as each is compiled
        if labels:
            return layout.cluster_gram(scores, state, labels, reach, lags)[:-1]
        return layout.total_in_order(cached_partial(sandwich.own_lags_terms, scores, reach), (state, lags), reach)
