"""The factors of a formula, each a column or an expression of columns, and their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from jaxols.formulas import columns
from jaxols.formulas.columns import Levels, Numbers, Raw
from jaxols.formulas.reach import Reach

if TYPE_CHECKING:
    from jaxols.formulas.expressions.nodes import Node


@dataclass(frozen=True)
class Factor:
    """A column, or an expression of columns, of which terms are the products."""

    name: str
    columns: tuple[str, ...]
    node: "Node | None" = field(default=None, compare=False)  # None for a bare column
    is_factor_of_column: bool = False  # C(column, ...), which needs the column's labels and no arithmetic
    source: str = field(default="", compare=False)  # an expression as it was written, with R's operators
    variables: Mapping[str, object] = field(default_factory=dict, compare=False)  # the caller's that it uses

    @classmethod
    def column(cls, name: str) -> "Factor":
        """The factor that is a bare column."""
        return cls(name, (name,))

    @property
    def reach(self) -> Reach:
        """As far as it is known before the data is seen."""
        return Reach.OWN_ROW if self.node is None else self.node.whole_reach


class Numeric(NamedTuple):
    """A factor's values: one column, or several with the names of their `fields`."""

    parts: Sequence[Numbers]
    fields: Sequence[str] | None = None
    spans_intercept: bool = False


class Categorical(NamedTuple):
    """A factor's values as levels, with any coding that C(...) asked for."""

    levels: Levels
    contrasts: Any = None
    given: Sequence[Any] | None = None  # the levels that the formula lists
    spans_intercept: bool = True


def typed(name: str, column: Raw, was_categorical: bool | None) -> Numeric | Categorical:
    """Text and categoricals are levels, and the rest numbers. New rows are whichever the fit's were."""
    if was_categorical is False and isinstance(column, pa.ChunkedArray) and pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if was_categorical or columns.is_text(column):
        return Categorical(columns.as_levels(name, column))
    return Numeric([columns.as_numbers(name, column, "a term")])
