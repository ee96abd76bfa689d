"""From an expression's tree to a factor's values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas import columns
from jaxols.formulas.columns import Numbers
from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.learning import Categorised
from jaxols.formulas.expressions.nodes import Column, Node
from jaxols.formulas.expressions.series import Matrix
from jaxols.formulas.factors import Categorical, Factor, Numeric, typed
from jaxols.formulas.reach import Refusal
from jaxols.formulas.rows import Rows
from jaxols.messages import printable, quoted


def failure(text: str, error: Exception) -> ValueError:
    """The error for an expression whose evaluation raised another."""
    reason = printable(f"{type(error).__name__}: {error}")
    return ValueError(f"cannot evaluate {quoted(text)} in the formula: {reason}")


@contextmanager
def evaluating(factor: Factor, rows: Rows) -> Iterator[None]:
    """Undefined arithmetic gives NaN quietly, and any error names the factor."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        for name in factor.columns:
            if columns.is_text(column := rows.table.column(name)):
                columns.refuse_mistyped_numbers(name, columns.as_levels(name, column))
        raise failure(factor.name, error) from error


def _coding(contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> tuple[Any, Any, bool]:
    """The arguments of C(...), after the first."""
    return contrasts, None if levels is None else list(levels), spans_intercept


def _categorical(factor: Factor, node: Categorised, rows: Rows) -> Categorical:
    with evaluating(factor, rows):
        arguments, options = node.settings(rows)
        data = node.inputs[0]
        coding = _coding(*arguments, **options)
        column = rows.table.column(data.name) if isinstance(data, Column) else columns.from_pandas(data.column(rows))
    return Categorical(columns.as_levels(factor.name, column), *coding)


def evaluate_factor(factor: Factor, node: Node, rows: Rows, was_categorical: bool | None) -> Numeric | Categorical:
    """The values of a factor that is an expression, whose tree is `node`."""
    node = node.prepared(rows)
    if isinstance(node, Categorised):
        return _categorical(factor, node, rows)
    with evaluating(factor, rows):
        value = node.value(rows)
        if not isinstance(value, Matrix | pd.Series):
            value = series.from_result(value, len(rows))
    rounding = max((columns.rounding_of(rows.table.column(name)) for name in factor.columns), default=2.0**-52)

    def as_precise_as_its_columns(parts: list[Numbers]) -> list[Numbers]:
        return [part._replace(rounding=rounding) for part in parts]

    if isinstance(value, Matrix):
        parts = [columns.as_numbers(factor.name, columns.from_pandas(v), "a term") for v in value.fields.values()]
        return Numeric(as_precise_as_its_columns(parts), list(value.fields), value.spans_intercept)
    found = typed(factor.name, columns.from_pandas(value), was_categorical)
    return Numeric(as_precise_as_its_columns(list(found.parts))) if isinstance(found, Numeric) else found
