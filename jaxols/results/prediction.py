"""Predictions for the rows of a new table, each by the fit of its own group."""

import warnings

import numpy as np

from jaxols.formulas.columns import any_absent
from jaxols.formulas.design import DesignSource
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Rows
from jaxols.formulas.values import of_terms
from jaxols.inference import linear
from jaxols.inference.basis import Model
from jaxols.inference.intervals import prediction
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.sources import Labels
from jaxols.results.effects import NewCells
from jaxols.results.table_labels import TableLabels
from jaxols.tables import intake, keys, panels, reading
from jaxols.tables.frames import Data, Frame
from jaxols.tables.request import check_column


def predict(
    fit: TableLabels, model: Model, sigma: np.ndarray, critical: np.ndarray, new: Data, interval: str | None
) -> tuple[Frame, dict[str, np.ndarray]]:
    """The keys of the new rows, and their results as (responses, rows)."""
    request, formula = fit.request, fit.request.formula._replace(instruments=())
    if formula.effects and interval is not None:
        raise ValueError(
            "an interval needs the errors of the absorbed effects, which are not computed; use C(...) terms"
        )
    fitted_origins, learnt, history = fit.preparation
    frame = intake.frame_of(new).including(request.columns)
    for name in (*request.by, *(name for f in (*formula.factors, *formula.effect_factors) for name in f.columns)):
        check_column("the fit", name, frame.names)
    groups = keys.find_groups(fit.keys.value, frame)
    labels = Labels(groups, len(sigma) // len(formula.responses))
    timeline = panels.Continuation(request, frame, labels, None if history is None else history.value)
    use = Use.PREDICTION_WITHOUT_TIME if request.time is None else Use.PREDICTION
    values = of_terms(formula, Rows(frame, labels, timeline, use, dict(learnt)), fit.coding.levels)
    count = len(formula.responses)
    origins = {f: o._replace(values=np.r_[o.values, 0]) for f, o in fitted_origins.items()}  # 0 for an unknown group
    design = DesignSource(fit.coding, values, origins, groups)
    fits = np.where(groups[None] >= 0, groups.astype(np.int64) * count + np.arange(count)[:, None], -1)
    usable = fits if design.absent is None else np.where(design.absent, -1, fits)
    unseen = {"a group": groups < 0, "a level": design.unknown_level}
    cells = None
    if fit.projection is not None and fit.projection.effects is not None:
        cells = NewCells(formula, fit.projection.effects.value, model, values, fits)
        lost = [(mask.reshape(fits.shape) & (usable >= 0)) for mask in (cells.is_unseen, cells.is_undetermined)]
        unseen["a level"] = any_absent([design.unknown_level, lost[0].any(0)])
        unseen["a link between their levels"] = lost[1].any(0)
        usable = np.where(lost[0] | lost[1], -1, usable)
    _warn_of_unseen(len(frame), unseen)

    layout = Grouped.of(fit.spec, _Stacked(design, cells), Labels(usable.reshape(-1), len(sigma)))
    fitted, error = (a.reshape(fits.shape) for a in layout.map(linear.predict, model, fits.size))
    if cells is not None and (usable >= 0).any():
        fitted, error = fitted + cells.of_response().reshape(fits.shape), np.full(fits.shape, np.nan)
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

    def __init__(self, design: DesignSource, cells: NewCells | None) -> None:
        self._design, self._cells = design, cells

    def fill(self, rows: np.ndarray, fits: np.ndarray, out: np.ndarray) -> None:
        out[-2:] = 0  # the response, and the term that stands in for none
        self._design.fill_regressors(rows % self._design.rows, out)
        if self._cells is not None:
            self._cells.take_out(rows, out)


def _warn_of_unseen(rows: int, unseen: dict[str, np.ndarray | None]) -> None:
    counts = {what: np.count_nonzero(mask) for what, mask in unseen.items() if mask is not None}
    found = [f"{count:,} with {what} that the fit has not seen" for what, count in counts.items() if count]
    if found:
        warnings.warn(f"of {rows:,} new rows, predictions are NaN for {' and '.join(found)}", stacklevel=4)
