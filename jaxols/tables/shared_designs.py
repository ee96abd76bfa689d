"""A table of many responses, as one design for each group against all of them."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxols import pipeline
from jaxols.arrays.batching import host_layout
from jaxols.formulas.design import DesignSource
from jaxols.inference.basis import Units
from jaxols.inference.errors import Errors
from jaxols.inference.fitted import Fitted
from jaxols.layouts.dense import Batch
from jaxols.layouts.runs import is_sorted, runs_of
from jaxols.layouts.sources import Labels
from jaxols.runtime.trees import take_fits
from jaxols.solver.layout import Layout
from jaxols.solver.state import Spec


def rows_of_groups(design: DesignSource, groups: Labels, order: np.ndarray | None) -> Iterator[np.ndarray]:
    """The usable rows of each group."""
    codes = groups.codes if design.absent is None else np.where(design.absent, -1, groups.codes)
    runs = runs_of(codes if order is None else codes[order], groups.count)
    spans = dict(zip(runs.fit, zip(runs.start, runs.size, strict=True), strict=True))
    for group in range(groups.count):
        start, size = spans.get(group, (0, 0))
        rows = runs.rows(np.arange(start, start + size))
        yield rows if order is None else order[rows]


def _batch(spec: Spec, design: DesignSource, rows: np.ndarray | None) -> Batch:
    """Some of the table's `rows`, or else all of them. Then nothing is copied, and a row that is left out has NaN."""
    regressors = spec.terms - spec.intercept
    if rows is not None and not len(rows):  # one row with no responses stands in
        missing = np.full((len(design.responses), 1), np.nan)
        return Batch(np.zeros((1, regressors)), missing, np.ones(1) if design.weighted else None)
    columns = np.empty((regressors, design.rows if rows is None else len(rows)))
    design.fill_regressors(np.arange(design.rows) if rows is None else rows, columns)
    if design.weights is not None and design.weights.ndim == 2:  # each fit will get a copy, by rows
        columns = np.asfortranarray(columns)
    if rows is not None:
        weights = None if design.weights is None else design.weights[..., rows]
        return Batch(columns.T, design.responses[:, rows], weights)
    if design.absent is not None:
        columns[:, design.absent] = np.nan
    return Batch(columns.T, design.responses, design.weights)


def _unless_whole(spec: Spec, design: DesignSource, rows: np.ndarray) -> np.ndarray | None:
    """The usable `rows` of a fit, or None if they are all of the table's, as given, and the others can be marked."""
    usable = design.rows if design.absent is None else np.count_nonzero(~design.absent)
    can_mark = usable == design.rows or spec.terms > spec.intercept
    return None if 0 < len(rows) == usable and can_mark and is_sorted(rows) else rows


def one_design(spec: Spec, design: DesignSource, order: np.ndarray | None) -> Layout:
    """The layout of a table of one group: with its usable rows in `order`, or else with all its rows as given."""
    if order is not None:
        order = _unless_whole(spec, design, order if design.absent is None else order[~design.absent[order]])
    batch = _batch(spec, design, order)
    if order is None and design.absent is not None and not batch.X.size:  # there is no regressor to mark them in
        batch = batch._replace(y=np.where(design.absent, np.nan, batch.y))
    return host_layout(spec, batch, (design.stacking.responses,))


def _joined(parts: Sequence[Fitted], spec: Spec, fits_in_each: int) -> Fitted:
    """The parts have taken different passes, so each is first brought to the same form."""
    has_undefined = any(part.meat is not None and part.meat.undefined_directions is not None for part in parts)

    def in_full(part: Fitted) -> Fitted:
        meat = part.meat
        if has_undefined and meat is not None and meat.undefined_directions is None:
            meat = meat._replace(undefined_directions=np.zeros_like(meat.matrix))
        return Fitted(part.estimates._replace(p_value=None), part.model(spec).solution, meat, part.units)

    def join(*leaves: np.ndarray) -> np.ndarray:
        return np.concatenate([np.broadcast_to(leaf, (*leaf.shape[:-1], fits_in_each)) for leaf in leaves], -1)

    return jax.tree.map(join, *map(in_full, parts))


def fit_each_group(
    spec: Spec,
    design: DesignSource,
    groups: Labels,
    errors: Errors,
    labels: Sequence[Labels],
    order: np.ndarray | None,
    units: Units | None,
) -> Fitted:
    """Each group's rows are taken in `order`, or else as given."""
    count = design.stacking.responses
    parts = []
    for group, rows in enumerate(rows_of_groups(design, groups, order)):
        picked = _unless_whole(spec, design, rows)
        batch = _batch(spec, design, picked)
        at = slice(None) if picked is None else picked
        own_labels = [label.codes[at][None] if len(rows) else np.zeros((1, 1), int) for label in labels]
        first = design.stacking.fit_of(group, 0)
        own_units = take_fits(units, slice(first, first + count), count)
        parts.append(pipeline.fit(host_layout(spec, batch, (count,)), errors, own_labels, own_units))
    return parts[0] if len(parts) == 1 else _joined(parts, spec, count)
