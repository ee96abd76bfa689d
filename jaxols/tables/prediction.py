"""Predictions for the rows of a new table, each by the fit of its own group."""

import warnings
from typing import Any

import numpy as np

from jaxols.formulas.design import Design
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Rows
from jaxols.formulas.values import of_terms
from jaxols.inference import linear
from jaxols.inference.basis import Model
from jaxols.inference.statistics import prediction
from jaxols.layouts.grouped import Grouped, Labels
from jaxols.tables import intake, keys, panels, reading
from jaxols.tables.frames import Frame
from jaxols.tables.request import check_column


def predict(
    table: Any, model: Model, sigma: np.ndarray, critical: np.ndarray, new: Any, interval: str | None
) -> tuple[Frame, dict[str, np.ndarray]]:
    """The keys of the new rows, and their results as (responses, rows)."""
    request, formula = table.request, table.request.formula
    frame = intake.frame_of(new).including(request.columns)
    for name in (*request.by, *(name for factor in formula.factors for name in factor.columns)):
        check_column("the fit", name, frame.names)
    groups = keys.find_groups(table.keys, frame)
    labels = Labels(groups, table.group_count)
    timeline = panels.Continuation(request, frame, labels, getattr(table, "frame", None))
    use = Use.PREDICTION_WITHOUT_TIME if request.time is None else Use.PREDICTION
    values = of_terms(formula, Rows(frame, labels, timeline, use, dict(table.learnt)), table.coding.levels)
    count = len(formula.responses)
    origins = {f: o._replace(values=np.r_[o.values, 0]) for f, o in table.origins.items()}  # 0 for an unknown group
    design = Design(table.coding, values, origins, groups)
    _warn_of_unknown(len(frame), int((groups < 0).sum()), design.unknown_level)

    fits = np.where(groups[None] >= 0, groups.astype(np.int64) * count + np.arange(count)[:, None], -1)
    usable = fits if design.absent is None else np.where(design.absent, -1, fits)
    layout = Grouped.of(table.spec, _Stacked(design), Labels(usable.reshape(-1), len(sigma)))
    fitted, error = (a.reshape(fits.shape) for a in layout.map(linear.predict, model, fits.size))
    results = {"fitted": fitted, "std_error": error}
    if interval is not None:
        weights = None
        if interval == "prediction" and request.weights is not None:
            check_column("a prediction interval of a weighted fit", request.weights, frame.names)
            weights = reading.read_weights(request.weights, frame)
        sigma, critical = (np.append(a, np.nan)[fits] for a in (sigma, critical))
        results = prediction(fitted, error, sigma, critical, weights, interval)._asdict()
    return frame.take(request.by, None), results


class _Stacked:
    """The new rows, once for each response."""

    weighted = False

    def __init__(self, design: Design) -> None:
        self._design = design

    def fill(self, rows: Any, fits: np.ndarray, out: np.ndarray) -> None:
        self._design.fill_regressors(rows % self._design.rows, out)
        out[-1] = 0


def _warn_of_unknown(rows: int, groups: int, levels: np.ndarray | None) -> None:
    counts = {"a group": groups, "a level": 0 if levels is None else int(levels.sum())}
    found = [f"{count:,} with {what} that the fit has not seen" for what, count in counts.items() if count]
    if found:
        warnings.warn(f"of {rows:,} new rows, predictions are NaN for {' and '.join(found)}", stacklevel=4)
