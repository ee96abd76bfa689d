"""What a fit needs in order to make the design of new rows, in a file. Of its own rows, that is each unit's last."""

import numpy as np
import pandas as pd

from jaxols.formulas.design import Origin
from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.sequences import InOrder
from jaxols.formulas.parsing import Formula
from jaxols.formulas.reach import Past, Reach
from jaxols.formulas.rows import Learnt
from jaxols.messages import quoted
from jaxols.results.deferred import Deferred
from jaxols.results.storage import formulas, frames, values
from jaxols.results.storage.archive import Json, Reader, Writer
from jaxols.results.table_labels import Preparation
from jaxols.tables.history import Ends, History, ends_of
from jaxols.tables.request import Request


def _cut_short(request: Request, preparation: Preparation) -> tuple[Learnt, History | None]:
    """What was learnt and the history, without the rows that no forecast looks back to."""
    learnt = preparation.learnt
    history = None if preparation.history is None else preparation.history.value
    if history is not None and history.ends is not None:  # the fit was loaded
        return learnt, history
    following = [
        node
        for factor in formulas.factors_of(request.formula)
        if factor.node is not None
        for node in factor.node.walk()
        if isinstance(node, InOrder)
    ]
    predicting = formulas.predicting_factors(request.formula, learnt)
    nodes = [node for factor in predicting if factor.node for node in factor.node.walk() if isinstance(node, InOrder)]
    of_rows = {node.text for node in following}
    kept = {text: value for text, value in learnt.items() if text not in of_rows}
    if history is None or not nodes:
        return kept, None
    past = max(node.past for node in nodes)
    count = max(node.rows_back for node in nodes)
    counts_periods = any(node.counts_periods for node in nodes)
    panel, rows, ends = ends_of(request, history.frame, count, past, counts_periods)
    with_values = np.where(np.arange(len(rows)) < ends.last_rows, rows, -1)
    for node in nodes:
        known = node.carried(learnt[node.text], panel, rows[: ends.last_rows])
        kept[node.text] = series.take(known, np.full(len(rows), -1) if node.past is Past.ALL_ROWS else with_values)
    return kept, History(history.frame.take(history.frame.names, rows), ends)


def _encode_learnt(text: str, value: object, writer: Writer) -> Json:
    try:
        if isinstance(value, pd.Series) and isinstance(value.index, pd.RangeIndex):
            return {"column": values.encode_column(value, writer)}
        return {"value": values.encode(value, writer)}
    except values.NotPlain as error:
        raise TypeError(f"cannot save what {quoted(text)} has learnt: {error}") from None


def encode(request: Request, preparation: Preparation, writer: Writer) -> Json:
    """The JSON for a fit's preparation."""
    learnt, history = _cut_short(request, preparation)
    position = {factor: i for i, factor in enumerate(formulas.factors_of(request.formula))}
    saved: dict[str, Json] = {
        "origins": [
            {"factor": position[factor], "values": writer.array(origin.values), "ticks": origin.ticks}
            for factor, origin in preparation.origins.items()
        ],
        # What was found of opaque code is in its factor's reach.
        "learnt": {
            text: _encode_learnt(text, value, writer) for text, value in learnt.items() if not isinstance(value, Reach)
        },
    }
    if history is not None and history.ends is not None:
        ends = history.ends._asdict() | {"past": history.ends.past.name}
        saved["history"] = {"rows": frames.encode(history.frame, writer), **ends}
    return saved


def decode(formula: Formula, saved: Json, reader: Reader) -> Preparation:
    """The preparation that `encode` was given, with its history cut short."""
    factors = formulas.factors_of(formula)
    origins = {factors[o["factor"]]: Origin(reader.array(o["values"]), o["ticks"]) for o in saved["origins"]}
    learnt = {
        text: values.decode_column(held["column"], reader) if "column" in held else values.decode(held["value"], reader)
        for text, held in saved["learnt"].items()
    }
    if (history := saved.get("history")) is None:
        return Preparation(origins, learnt, None)
    ends = Ends(int(history["last_rows"]), int(history["first_rows"]), Past[history["past"]])
    return Preparation(origins, learnt, Deferred.known(History(frames.decode(history["rows"], reader), ends)))
