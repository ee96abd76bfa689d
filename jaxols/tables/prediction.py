"""Predictions for the rows of a new table, each by the fit of its own group."""

import warnings
from typing import Any

import numpy as np

from jaxols.inference import linear
from jaxols.inference.basis import Model
from jaxols.inference.statistics import prediction
from jaxols.layouts.grouped import Grouped, Labels
from jaxols.messages import quoted
from jaxols.tables import expressions, frames, keys, reading
from jaxols.tables.design import Design
from jaxols.tables.frames import Frame
from jaxols.tables.request import check_column


def predict(
    table: Any, model: Model, sigma: np.ndarray, critical: np.ndarray, new: Any, interval: str | None
) -> tuple[Frame, dict[str, np.ndarray]]:
    """The keys of the new rows, and their results as (responses, rows)."""
    request, formula = table.request, table.request.formula
    frame = Frame(frames.as_table(new))
    for name in (*request.by, *(name for factor in formula.factors for name in factor.columns)):
        check_column("the fit", name, frame.names)
    for factor in formula.factors:
        if (
            factor.code
            and "lag" not in factor.calls
            and expressions.depends_on_other_rows(factor, table.sample, table.state)
        ):
            raise ValueError(
                f"{quoted(factor.name)} depends on the other rows of the table, so it would mean something else "
                "for new ones. Use center(...) or scale(...), or compute it as a column."
            )
    groups = keys.find_groups(table.keys, frame)
    values = reading.read_factors(formula, frame, table.state, groups)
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
