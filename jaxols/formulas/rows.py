"""The rows that a formula is evaluated on, and how they relate to each other."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxols.formulas.columns import Raw
from jaxols.formulas.reach import Use
from jaxols.layouts.sources import Labels


class Table(Protocol):
    """What an expression needs of a table."""

    def __len__(self) -> int: ...

    def column(self, name: str) -> Raw: ...

    @property
    def index(self) -> Any:
        """The labels of the rows if they have any, as in pandas, and else None."""

    def period_type(self, name: str) -> str | None:
        """pandas' type, such as "period[M]", if the column's dates stand for whole periods."""


class Panel(NamedTuple):
    """The rows in the order of unit and time. Those that lack either are not in it."""

    order: np.ndarray  # the row at each position
    keys: np.ndarray  # unit × periods + period, at each position
    periods: int  # 1 without a time
    has_time: bool
    fitted_rows: int = 0  # in a prediction, rows are numbered after so many of the fit's own

    @property
    def units(self) -> np.ndarray:
        """The unit at each position."""
        return self.keys // self.periods


class Timeline(Protocol):
    """The units and times of the rows. They are put in order only if an expression asks."""

    @property
    def units_are_groups(self) -> bool: ...

    def panel(self, asker: str) -> Panel:
        """Refuses rows that have no one order, naming the expression that asked."""

    def check_calendar(self, asker: str, by_rows: str) -> None:
        """Refuse to count periods if one of them seems to be dated in two ways, and advise `by_rows`."""

    def by_unit_and_time(self) -> Panel:
        """Each group's rows together, in an order that shuffling the table does not change."""

    def has_one_row_in_a_fit(self, names: Collection[str]) -> bool:
        """Whether the fits are periods, and these columns identify a unit."""


Learnt = dict[str, Any]
"""What each expression has learnt from the fit's table, by its text. Evaluating one adds to it."""


@dataclass(frozen=True)
class Rows:
    """The rows that an expression is evaluated on, what that is for, and what has been learnt so far."""

    table: Table
    groups: Labels
    timeline: Timeline
    use: Use = Use.FIT
    learnt: Learnt = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)
