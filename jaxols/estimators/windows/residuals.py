"""The fitted value and the residual of each row, by the window that the row reports.

Most rows need only the window's coefficients. Where some are NaN, or their sum would cancel its digits, the window is
solved again, and the row is predicted in the solver's own coordinates.
"""

import jax.numpy as jnp
import numpy as np

from jaxols.estimators.windows.host import Roller
from jaxols.inference import linear, sandwich
from jaxols.inference.basis import Model
from jaxols.inference.estimates import Estimates
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.overlapping import Repeated
from jaxols.layouts.sources import Labels
from jaxols.runtime import buffers, chunks, threads
from jaxols.runtime.context import Array
from jaxols.solver.state import Rows

_CHUNK_VALUES = 2**17
_MODEL_VALUES = 2**22  # in the matrices of the windows that are solved again together
_TRUSTED = 1e4  # the terms of a fitted value may add up to so many times its size, or σ


def fitted_and_resid(roller: Roller, found: Estimates, is_known: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Both for each of the estimates. A row has NaN unless its regressors are known, which by default all are."""
    fitted, resid = buffers.allocate([(found.sigma.shape, np.dtype(float))] * 2, zeroed=False)
    spec, source = roller.rows.spec, roller.rows.source
    first = int(spec.intercept)

    def from_coefficients(span: slice) -> np.ndarray:
        """Fill in these rows, and return those for which that was not good enough."""
        values = np.empty((spec.columns - first + source.weighted, span.stop - span.start, 1))
        source.fill(span if roller.source_rows is None else roller.source_rows[span, None], np.zeros(0, int), values)
        terms, y = values[: spec.terms - first, :, 0], values[spec.terms - first, :, 0]
        with np.errstate(all="ignore"):
            terms *= found.coef[first:, span]
            total = np.add(terms.sum(0), found.coef[0, span] if first else 0, out=fitted[span])
            np.subtract(y, total, out=resid[span])
            size = np.abs(terms, out=terms).sum(0)
            is_sound = size <= _TRUSTED * np.fmax(np.abs(total), found.sigma[span])
        is_sound &= np.isfinite(total) & (roller.units is None)
        return span.start + np.flatnonzero(~is_sound & (found.rank[span] > 0))

    spans = chunks.spans(len(fitted), max(1, _CHUNK_VALUES // spec.columns))
    doubtful = np.concatenate(list(threads.in_parallel(from_coefficients, spans)))
    if is_known is not None:
        doubtful = doubtful[is_known[doubtful]]
        fitted[~is_known] = resid[~is_known] = np.nan
    ends = doubtful if roller.shown is None else roller.shown[doubtful]
    order = np.argsort(ends, kind="stable")
    for span in chunks.spans(len(order), max(1, _MODEL_VALUES // spec.columns**2)) if len(order) else ():
        at = doubtful[order[span]]
        fitted[at], resid[at] = _from_models(roller, at, ends[order[span]])
    return fitted, resid


def _from_models(roller: Roller, results: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, fit = np.unique(ends, return_inverse=True)
    rows = Repeated(roller.rows.source, results if roller.source_rows is None else roller.source_rows[results])
    layout = Grouped.of(roller.rows.spec, rows, Labels(fit, len(distinct)))
    return layout.map_rows(_predicted, roller.models_at(distinct))


def _predicted(rows: Rows, model: Model) -> tuple[Array, Array]:
    fitted = linear.fitted_values(rows, model)
    _, resid, _ = sandwich.decompose(rows, model.solution)
    return fitted, jnp.where(jnp.isnan(fitted), jnp.nan, resid / model.response_scale[:, None])
