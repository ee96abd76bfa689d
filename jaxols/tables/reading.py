"""The values that a request needs from one table, and which of its rows are usable."""

import numpy as np

from jaxols.formulas import columns
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Learnt, Rows
from jaxols.formulas.values import Values, of_response, of_terms
from jaxols.messages import quoted
from jaxols.tables import times
from jaxols.tables.frames import Frame
from jaxols.tables.panels import Timeline


def read_weights(name: str, frame: Frame) -> np.ndarray:
    """A column of weights as floats. Negative ones are refused."""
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


def _without_time(timeline: Timeline) -> np.ndarray | None:
    request = timeline.request
    # As a key, any labels will do, until a lag orders them.
    if request.time is not None and request.time in request.by and columns.is_text(timeline.frame.column(request.time)):
        return times.as_ranks(request.time, timeline.frame).missing
    return None if timeline.times is None else timeline.times.missing


def read(timeline: Timeline, use: Use, learnt: Learnt) -> Values:
    """Of the timeline's table. What the formula learns from it is added to `learnt`."""
    request, frame = timeline.request, timeline.frame
    rows = Rows(frame, timeline.groups, timeline, use, learnt)
    wanted = request.formula.responses
    without_time = _without_time(timeline)
    responses: np.ndarray | list[columns.Numbers] | None = None
    if len(wanted) > 1 and all(factor.node is None for factor in wanted):
        responses = frame.floats([factor.name for factor in wanted])
    if responses is None:
        responses = [of_response(factor, rows) for factor in wanted]
    weights = None if request.weights is None else read_weights(request.weights, frame)
    labels = {name: columns.as_levels(name, frame.column(name)) for name in request.clusters}
    values = of_terms(request.formula, rows)
    masks = [values.absent, without_time, *(levels.absent() for levels in labels.values())]
    if len(wanted) == 1:
        masks.append(responses[0].absent())
    if weights is not None:
        masks.append(~((weights > 0) & (weights < np.inf)))
    return Values(values.factors, responses, weights, labels, values.effects, columns.any_absent(masks))
