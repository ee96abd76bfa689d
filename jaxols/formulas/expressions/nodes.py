"""The tree that an expression is compiled to, and its simplest nodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from jaxols.formulas import reach as reaches
from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.series import Matrix, Value
from jaxols.formulas.reach import Reach, Refusal
from jaxols.formulas.rows import Rows
from jaxols.messages import quoted


@dataclass(frozen=True, eq=False)
class Node:
    """An expression, or a part of one."""

    text: str  # for messages, and as the key of what the node learns
    inputs: tuple["Node", ...] = field(default=(), kw_only=True)
    reach: Reach = field(default=Reach.OWN_ROW, kw_only=True)  # its own, beyond that of its inputs

    is_opaque: ClassVar[bool] = False

    def compute(self, rows: Rows) -> Value:
        raise NotImplementedError

    def prepared(self, rows: Rows) -> "Node":
        """The tree to evaluate on these rows. That is this one, unless it comes from a file."""
        return self

    def value(self, rows: Rows) -> Value:
        """Its value in each row, or a refusal if the rows' use rules out its reach."""
        reaches.check(rows.use, self.text, self.reach)
        return self.compute(rows)

    def column(self, rows: Rows) -> pd.Series:
        """The value, for a node that needs one column of it."""
        found = self.value(rows)
        if isinstance(found, Matrix):
            raise Refusal(f"{quoted(self.text)} gives several columns, where one is needed")
        return found if isinstance(found, pd.Series) else series.from_result(found, len(rows))

    def walk(self) -> Iterator["Node"]:
        """This node and all below it."""
        yield self
        for node in self.inputs:
            yield from node.walk()

    @property
    def whole_reach(self) -> Reach:
        """Its reach together with that of all its inputs."""
        return reduce(or_, (node.reach for node in self.walk()))

    @property
    def is_summary(self) -> bool:
        """Whether it has one value for each group, which a caller's code expects as a scalar."""
        return False


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """A part that reads no column, and so was evaluated at once."""

    constant: Any

    def compute(self, rows: Rows) -> Value:
        return series.scalar(self.constant)


@dataclass(frozen=True, eq=False)
class Column(Node):
    """A column of the table."""

    name: str

    def compute(self, rows: Rows) -> Value:
        found = series.from_column(self.name, rows.table.column(self.name))
        period_type = rows.table.period_type(self.name)
        return found if period_type is None else found.astype(period_type)


@dataclass(frozen=True, eq=False)
class CallersArray(Node):
    """An array of the caller's, with a value for each row of the table."""

    values: Any

    def compute(self, rows: Rows) -> Value:
        index = rows.table.index
        own = getattr(self.values, "index", None)
        if np.shape(self.values)[:1] != (len(rows),):
            raise Refusal(
                f"{quoted(self.text)} in the formula has {len(self.values):,} values, but the table has "
                f"{len(rows):,} rows"
            )
        if index is not None and isinstance(own, pd.Index) and not own.equals(index):
            raise Refusal(f"{quoted(self.text)} in the formula is not labelled as the table's rows; make it a column")
        values = self.values.reset_index(drop=True) if isinstance(own, pd.Index) else self.values
        return as_value(values, len(rows))


def as_value(result: Any, rows: int, fields: Any = (), spans_intercept: bool = False) -> Value:
    """One column, or a `Matrix` if `result` has several. `fields` name those of a plain matrix."""
    if not isinstance(result, Mapping | pd.DataFrame):
        if np.ndim(result) != 2:
            return series.from_result(result, rows)
        result = dict(zip(fields or range(np.shape(result)[1]), np.asarray(result).T, strict=True))
    return Matrix({str(name): series.from_result(values, rows) for name, values in result.items()}, spans_intercept)


def operand(node: Node) -> Node:
    """`node` where it stands for values of rows: a constant array is then matched to them."""
    if isinstance(node, Constant) and np.ndim(node.constant) > 0:
        return CallersArray(node.text, node.constant, reach=Reach.POSITION)
    return node


@dataclass(frozen=True, eq=False)
class RowWise(Node):
    """One of the functions in `rowwise`. The last inputs are passed by their `keywords`."""

    function: Callable[..., pd.Series]
    keywords: tuple[str, ...] = ()

    def compute(self, rows: Rows) -> Value:
        values = [node.value(rows) for node in self.inputs]
        matrix = next((value for value in values if isinstance(value, Matrix)), None)
        if matrix is None:
            return self._apply(values)
        return Matrix(
            {
                name: self._apply([value.fields[name] if isinstance(value, Matrix) else value for value in values])
                for name in matrix.fields
            }
        )

    def _apply(self, values: list[Value]) -> pd.Series:
        positional = len(values) - len(self.keywords)
        return self.function(*values[:positional], **dict(zip(self.keywords, values[positional:], strict=True)))

    @property
    def is_summary(self) -> bool:
        return all(node.is_summary or isinstance(node, Constant) for node in self.inputs)


class Call(NamedTuple):
    """A call whose arguments are compiled. A method's object is the first."""

    text: str
    arguments: list[Node]
    keywords: dict[str, Node]

    def constants(self) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The values of all arguments but the first, or None if any of them depends on the table."""
        rest = [*self.arguments[1:], *self.keywords.values()]
        values = [node.constant for node in rest if isinstance(node, Constant)]
        if not self.arguments or len(values) < len(rest):
            return None
        count = len(self.arguments) - 1
        return tuple(values[:count]), dict(zip(self.keywords, values[count:], strict=True))
