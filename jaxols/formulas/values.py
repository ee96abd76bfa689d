"""A formula's factors, evaluated on the rows of one table."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxols.formulas import columns
from jaxols.formulas.columns import Levels, Numbers, any_absent
from jaxols.formulas.factors import Categorical, Factor, Numeric, typed
from jaxols.formulas.parsing import Formula
from jaxols.formulas.rows import Rows
from jaxols.messages import quoted


class Values(NamedTuple):
    """All that a fit reads from its table, with a value for each row."""

    factors: dict[Factor, Numeric | Categorical]
    responses: list[Numbers] | np.ndarray  # many float responses are one array, (responses, rows)
    weights: np.ndarray | None
    labels: dict[str, Levels]  # of clusters
    effects: dict[Factor, Levels]
    absent: np.ndarray | None  # rows that no response can use; several responses each lack their own too


def evaluate(factor: Factor, rows: Rows, was_categorical: bool | None = None) -> Numeric | Categorical:
    """A factor's values. For new rows, `was_categorical` says what it was in the fit."""
    if factor.node is not None:
        from jaxols.formulas.expressions.evaluating import evaluate_factor  # and with it pandas

        return evaluate_factor(factor, factor.node, rows, was_categorical)
    column = rows.table.column(factor.name)
    found = typed(factor.name, column, was_categorical)
    if isinstance(found, Categorical) and was_categorical is None and not pa.types.is_dictionary(column.type):
        columns.refuse_mistyped_numbers(factor.name, found.levels)
    return found


def of_response(factor: Factor, rows: Rows) -> Numbers:
    """A response's values, which must be one column of numbers."""
    if factor.node is None:
        return columns.as_numbers(factor.name, rows.table.column(factor.name), "a response")
    found = evaluate(factor, rows)
    if isinstance(found, Categorical) or len(found.parts) != 1:
        raise TypeError(f"the response {quoted(factor.name)} must be one column of numbers")
    return found.parts[0]


def _of_effect(factor: Factor, rows: Rows) -> Levels:
    found = evaluate(factor, rows, was_categorical=True)
    if isinstance(found, Numeric) or found.contrasts is not None or found.given is not None:
        raise TypeError(f"{quoted(factor.name)} cannot be absorbed: an effect is one column of labels, with no coding")
    labels = found.levels.labels
    if factor.node is None and pa.types.is_floating(labels.type) and (np.modf(labels.to_numpy())[0] != 0).any():
        raise TypeError(
            f"column {quoted(factor.name)} holds fractions, but what follows | are factors to absorb. If it is one, "
            "put it in C(...). For instruments, write y ~ x + [price ~ cost]."
        )
    return found.levels


def of_terms(formula: Formula, rows: Rows, categorical: Collection[Factor] | None = None) -> Values:
    """The right side alone. For new rows, `categorical` are the factors that had levels in the fit."""
    factors = {}
    masks = []
    for factor in formula.factors:
        factors[factor] = found = evaluate(factor, rows, None if categorical is None else factor in categorical)
        if isinstance(found, Numeric):
            masks += [part.absent() for part in found.parts]
        elif found.given is None:
            masks.append(found.levels.absent())
        else:
            masks.append(columns.recoded(factor.name, found.levels, pa.array(found.given)) < 0)
    effects = {factor: _of_effect(factor, rows) for factor in formula.effect_factors}
    masks += [levels.absent() for levels in effects.values()]
    return Values(factors, [], None, {}, effects, any_absent(masks))
