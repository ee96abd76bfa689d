"""The fitted values of new rows and their standard errors, by the quickest way that suits their number."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.inference import linear, predictor
from jaxols.inference.basis import Model
from jaxols.inference.predictor import Predictor
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.sources import Labels, Source
from jaxols.runtime import buffers, chunks, threads, trees
from jaxols.runtime.context import Array, cached_partial, eager_x64
from jaxols.solver.state import Spec

FEWEST_ROWS = 2**15  # fewer do not repay the making of predictors
_ROWS_PER_FIT = 8
_ROWS_PER_ROBUST_FIT = 64
_MOST_UNSORTED_TERMS = 14
_CHUNK_ROWS = 2**15


def fitted_and_errors(spec: Spec, model: Model, source: Source, fits: Labels) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the `source`, by its fit. A row whose fit is −1 has NaN."""
    rows_per_fit = _ROWS_PER_FIT if model.meat is None else _ROWS_PER_ROBUST_FIT
    if not fits.count or len(fits.codes) < max(FEWEST_ROWS, rows_per_fit * fits.count):
        return Grouped.of(spec, source, fits).map_rows(linear.predict, model)
    predictors = predictor.predictor_of(model, fits.count)
    if spec.terms <= _MOST_UNSORTED_TERMS:
        fitted, errors = _unsorted(spec, predictors, source, fits.codes)
    else:
        fitted, errors = Grouped.of(spec, source, fits).map_rows(predictor.predict, predictors)
    is_hard = ~(np.isfinite(fitted) & np.isfinite(errors)) & (fits.codes >= 0)
    if is_hard.any():
        layout = Grouped.of(spec, source, Labels(np.where(is_hard, fits.codes, -1), fits.count))
        for quick, careful in zip((fitted, errors), layout.map_rows(linear.predict, model), strict=True):
            np.copyto(quick, careful, where=is_hard)
    return fitted, errors


def _places(terms: int) -> list[tuple[str, *tuple[int, ...]]]:
    """The entries of a `Predictor` that are not always 0."""
    per_term = [(name, i) for name in ("shift", "slopes") for i in range(terms)]
    return [("level",), ("unit",), *per_term, *(("root", i, j) for j in range(terms) for i in range(j + 1))]


def _kernel(spec: Spec, values: Array, fits: Array, table: Array) -> tuple[Array, Array]:
    place = {entry: position for position, entry in enumerate(_places(spec.terms))}
    columns = [jnp.ones(()), *values[:-1, :, 0]] if spec.intercept else list(values[:-1, :, 0])
    return predictor.from_entries(columns, lambda *entry: table.at[fits, place[entry]].get(mode="promise_in_bounds"))


def _unsorted(spec: Spec, predictors: Predictor, source: Source, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row looks up its own fit's numbers, which costs less than sorting while those are few."""
    entries = np.stack([getattr(predictors, name)[tuple(at)] for name, *at in _places(spec.terms)])
    room = 1 << max(entries.shape[1].bit_length(), 6)
    table = chunks.transposed(trees.padded(entries, room))
    table[-1] = np.nan  # for the fit −1
    with eager_x64():
        table = jax.device_put(table)
    kernel = cached_partial(_kernel, spec._replace(rounding=(0.0,) * spec.columns))
    fitted, errors = buffers.allocate([(fits.shape, np.dtype(float))] * 2, False)

    def work(span: slice) -> None:
        size = span.stop - span.start
        values = buffers.staging("new rows", (spec.columns - spec.intercept, _CHUNK_ROWS, 1), float)
        owners = buffers.staging("new fits", (_CHUNK_ROWS,), np.int32)
        owners[:size] = fits[span]
        owners[size:] = -1
        source.fill(span, owners[:size], values[:, :size])
        for whole, part in zip((fitted, errors), chunks.run(kernel, values, owners, table), strict=True):
            whole[span] = part[:size]

    list(threads.in_parallel(work, chunks.spans(len(fits), _CHUNK_ROWS)))
    return fitted, errors
