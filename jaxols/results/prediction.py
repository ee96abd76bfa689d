"""Predictions for the rows of a new table, each by the fit of its own group."""

import warnings

import numpy as np
import pyarrow as pa

from jaxols.formulas.columns import any_absent, holds_words
from jaxols.formulas.design import DesignSource
from jaxols.formulas.parsing import Formula
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Rows
from jaxols.formulas.values import Values, of_terms
from jaxols.inference.basis import Model
from jaxols.inference.intervals import prediction
from jaxols.layouts.sources import Labels
from jaxols.layouts.stacked import Stacking
from jaxols.messages import counted
from jaxols.results import new_rows
from jaxols.results.effects import NewCells
from jaxols.results.table_labels import TableLabels
from jaxols.tables import keys, new_data, reading
from jaxols.tables.frames import Frame
from jaxols.tables.history import Continuation
from jaxols.tables.request import check_column


def predict(
    fit: TableLabels, model: Model, sigma: np.ndarray, critical: np.ndarray, new: new_data.Source, interval: str | None
) -> tuple[Frame, dict[str, np.ndarray]]:
    """The keys of the new rows, and their results as (responses, rows). `sigma` and `critical` are for each fit."""
    request = fit.request
    formula = request.formula._replace(responses=(), instruments=())
    if formula.effects and interval is not None:
        raise ValueError(
            "an interval needs the errors of the absorbed effects, which are not computed; use C(...) terms"
        )
    if interval == "prediction" and request.weight_matrix:
        raise ValueError(
            "a prediction interval needs each new cell's weight, but the weights were a matrix; "
            "use interval='confidence'"
        )
    frame = _table_of(fit, formula, new, interval)
    groups = keys.find_groups(fit.keys.value, frame)
    values = _values_of(fit, formula, frame, Labels(groups, np.size(fit.sizes)))
    origins = {f: o._replace(values=np.r_[o.values, 0]) for f, o in fit.preparation.origins.items()}  # 0 for group −1
    design = DesignSource(fit.coding, values, origins, groups)

    fits = groups[None] if request.stacking.responses == 1 else request.stacking.fits_of(groups)
    usable = fits if design.absent is None else np.where(design.absent, -1, fits)
    unseen = {"a group": groups < 0, "a level": design.unknown_level}
    cells = None
    if fit.projection is not None and fit.projection.effects is not None:
        cells = NewCells(formula, fit.projection.effects.value, model, values, fits)
        is_unseen = cells.is_unseen.reshape(fits.shape) & (usable >= 0)
        is_unlinked = cells.is_undetermined.reshape(fits.shape) & (usable >= 0)
        unseen["a level"] = any_absent([design.unknown_level, is_unseen.any(0)])
        unseen["a link between their levels"] = is_unlinked.any(0)
        usable = np.where(is_unseen | is_unlinked, -1, usable)
    _warn_of_unseen(len(frame), unseen)

    source = _NewRows(design, request.stacking, cells)
    found = new_rows.fitted_and_errors(fit.spec, model, source, Labels(usable.reshape(-1), len(sigma)))
    fitted, error = (array.reshape(fits.shape) for array in found)
    if cells is not None and (usable >= 0).any():
        fitted = fitted + cells.of_response().reshape(fits.shape)
        error = np.full(fits.shape, np.nan)
    if interval is None:
        return frame.take(request.by, None), {"fitted": fitted, "std_error": error}

    weights = None
    if interval == "prediction" and request.weights is not None:
        check_column("a prediction interval of a weighted fit", request.weights, frame.names)
        weights = reading.read_weights(request.weights, frame)
    sigma, critical = (np.append(per_fit, np.nan)[fits] for per_fit in (sigma, critical))
    return frame.take(request.by, None), prediction(fitted, error, sigma, critical, weights, interval)._asdict()


def _table_of(fit: TableLabels, formula: Formula, new: new_data.Source, interval: str | None) -> Frame:
    request = fit.request
    factors = [*formula.factors, *formula.effect_factors]
    needed = [*request.by, *(name for factor in factors for name in factor.columns)]
    optional = [*request.unit, *filter(None, [request.time])] if formula.may_follow_units else []
    if interval == "prediction" and request.weights is not None:
        optional.append(request.weights)

    levels = dict(fit.coding.levels)
    if fit.projection is not None and fit.projection.effects is not None:
        for term, absorbed in zip(formula.effects, fit.projection.effects.value.factors, strict=True):
            levels |= {factor: found.labels for factor, found in zip(term, absorbed.levels, strict=True)}
    labels = {f.columns[0]: found for f, found in levels.items() if f.node is None or f.is_factor_of_column}
    frames = [(fit.keys.value, request.by)]
    if fit.preparation.history is not None:
        frames.append((fit.preparation.history.value.frame, request.unit))
    held = {name: frame.column(name) for frame, names in frames for name in names}
    held |= {name: pa.chunked_array([found]) for name, found in labels.items()}
    return new_data.frame_of(new, needed, optional, request.by, {name: holds_words(c) for name, c in held.items()})


def _values_of(fit: TableLabels, formula: Formula, frame: Frame, groups: Labels) -> Values:
    """The formula's right side in the new rows, with the meaning that it had in the fit."""
    _, learnt, history = fit.preparation
    timeline = Continuation(fit.request, frame, groups, None if history is None else history.value)
    use = Use.PREDICTION_WITHOUT_TIME if fit.request.time is None else Use.PREDICTION
    values = of_terms(formula, Rows(frame, groups, timeline, use, dict(learnt)), fit.coding.levels)
    if timeline.units_cut_off:
        warnings.warn(
            f"for {counted(timeline.units_cut_off, 'unit')}, the new rows lie among the fitted ones, of which a saved "
            "fit keeps only the last. A lag or lead that neither table has is missing, and its prediction is NaN",
            stacklevel=4,
        )
    return values


class _NewRows:
    """A `Source` of the new rows' design, once for each response."""

    weighted = False

    def __init__(self, design: DesignSource, stacking: Stacking, cells: NewCells | None) -> None:
        self._design = design
        self._stacking = stacking
        self._cells = cells

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        out[-2:] = 0  # the response, and the term that stands in for none
        if isinstance(rows, slice) and self._stacking.responses == 1 and self._cells is None:
            self._design.fill_regressors(rows, out)
            return
        stacked = np.arange(rows.start, rows.stop)[:, None] if isinstance(rows, slice) else rows
        self._design.fill_regressors(self._stacking.table_rows(stacked, self._design.rows), out)
        if self._cells is not None:
            self._cells.take_out(stacked, out)


def _warn_of_unseen(rows: int, unseen: dict[str, np.ndarray | None]) -> None:
    counts = {what: np.count_nonzero(mask) for what, mask in unseen.items() if mask is not None}
    found = [f"{count:,} with {what} that the fit has not seen" for what, count in counts.items() if count]
    if found:
        warnings.warn(f"of {rows:,} new rows, predictions are NaN for {' and '.join(found)}", stacklevel=4)
