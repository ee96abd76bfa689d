"""The rows that a formula is evaluated on, and how they relate to each other."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxols.formulas.columns import Raw
from jaxols.formulas.reach import Use
from jaxols.layouts.grouped import Labels


class Table(Protocol):
    def __len__(self) -> int: ...

    def column(self, name: str) -> Raw: ...

    @property
    def index(self) -> Any:
        """The labels of the rows if they have any, as in pandas, and else None."""


class Panel(NamedTuple):
    """The rows in the order of unit and time. Those that lack either are not in it."""

    order: np.ndarray  # the row at each position
    keys: np.ndarray  # unit × periods + period, at each position
    periods: int  # 1 without a time
    has_time: bool
    fitted_rows: int = 0  # in a prediction, rows are numbered after so many of the fit's own

    @property
    def units(self) -> np.ndarray:
        return self.keys // self.periods


class Timeline(Protocol):
    """The units and times of the rows. They are put in order only if an expression asks."""

    @property
    def is_declared(self) -> bool:
        """Whether the caller named a unit or a time."""

    @property
    def units_are_groups(self) -> bool: ...

    def panel(self, asker: str) -> Panel:
        """Refuses rows that have no one order, naming the expression that asked."""


Learnt = dict[str, Any]
"""What each expression has learnt from the fit's table, by its text. Evaluating one adds to it."""


@dataclass(frozen=True)
class Rows:
    table: Table
    groups: Labels
    timeline: Timeline
    use: Use = Use.FIT
    learnt: Learnt = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)
