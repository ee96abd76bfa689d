"""Expressions of all the rows of a group, such as x.mean() and x.rank()."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.nodes import Node
from jaxols.formulas.rows import Rows

_ADDING = ("sum", "prod")  # integers could overflow in these


@dataclass(frozen=True, eq=False)
class OfGroup(Node):
    """A method of pandas, applied to each group. Missing values are passed over."""

    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def compute(self, rows: Rows) -> pd.Series:
        values = series.decoded(self.inputs[0].column(rows))
        if series.kind_of(values) == "b" or (series.kind_of(values) == "i" and self.method in _ADDING):
            values = pd.Series(series.floats(values), copy=False)
        found = values.groupby(rows.groups.codes).transform(self.method, *self.arguments, **self.keywords)
        return series.from_result(found, len(rows))

    @property
    def is_summary(self) -> bool:
        return self.method != "rank"
