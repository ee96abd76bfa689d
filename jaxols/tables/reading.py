"""The values that a request needs from one table, and which of its rows are usable."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxols.layouts.rolling.windows import Times
from jaxols.messages import quoted
from jaxols.tables import columns, expressions
from jaxols.tables.columns import Levels, Numbers
from jaxols.tables.expressions import Categorical, Factor, Numeric, any_absent
from jaxols.tables.formula import Formula
from jaxols.tables.frames import Frame
from jaxols.tables.request import Request
from jaxols.tables.times import as_times


class Values(NamedTuple):
    factors: dict[Factor, Numeric | Categorical]
    responses: list[Numbers] | np.ndarray  # many float responses are one array, (responses, rows)
    weights: np.ndarray | None
    labels: dict[str, Levels]  # of clusters
    times: Times | None
    absent: np.ndarray | None  # rows that no response can use; several responses each lack their own too


def read_factors(formula: Formula, frame: Frame, state: dict[str, Any], groups: np.ndarray) -> Values:
    """The right-hand side alone."""
    factors = {factor: expressions.evaluate(factor, frame, state, groups) for factor in formula.factors}
    masks = []
    for factor, found in factors.items():
        if isinstance(found, Numeric):
            masks += [part.absent() for part in found.parts]
        elif found.given is None:
            masks.append(found.levels.absent())
        else:
            masks.append(columns.recoded(factor.name, found.levels, pa.array(found.given)) < 0)
    return Values(factors, [], None, {}, None, any_absent(masks))


def _response(factor: Factor, frame: Frame, state: dict[str, Any], groups: np.ndarray) -> Numbers:
    if factor.code is None:
        return columns.as_numbers(factor.name, frame.column(factor.name), "a response")
    found = expressions.evaluate(factor, frame, state, groups)
    if isinstance(found, Categorical) or len(found.parts) != 1:
        raise TypeError(f"the response {quoted(factor.name)} must be one column of numbers")
    return found.parts[0]


def read_weights(name: str, frame: Frame) -> np.ndarray:
    numbers = columns.as_numbers(name, frame.column(name), "weights")
    if numbers.ticks is not None:
        raise TypeError(f"column {quoted(name)} holds times, but weights must be numbers")
    weights = numbers.floats()
    if (weights < 0).any():
        value = weights[(weights < 0).argmax()]
        raise ValueError(
            f"weights must not be negative, but column {quoted(name)} has {value}; use 0 to leave a row out"
        )
    return weights


def read(request: Request, frame: Frame, state: dict[str, Any], groups: np.ndarray) -> Values:
    """`state` is what the formula's transforms have learnt, and `groups` the group of each row."""
    wanted = request.formula.responses
    responses: Any = None
    if len(wanted) > 1 and all(factor.code is None for factor in wanted):
        responses = frame.floats([factor.name for factor in wanted])
    if responses is None:
        responses = [_response(factor, frame, state, groups) for factor in wanted]
    weights = None if request.weights is None else read_weights(request.weights, frame)
    labels = {name: columns.as_levels(name, frame.column(name)) for name in request.clusters}
    times = None if request.time is None else as_times(request.time, frame.column(request.time))
    values = read_factors(request.formula, frame, state, groups)
    masks = [values.absent, times and times.missing, *(levels.absent() for levels in labels.values())]
    if len(wanted) == 1:
        masks.append(responses[0].absent())
    if weights is not None:
        masks.append(~((weights > 0) & (weights < np.inf)))
    return Values(values.factors, responses, weights, labels, times, any_absent(masks))
