"""Fits the windows of rows on the host, as often as a result is asked for something new."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxols import pipeline
from jaxols.estimators.windows import reports
from jaxols.estimators.windows.reports import Extras, Found
from jaxols.inference.basis import Model, Units
from jaxols.inference.errors import CLASSICAL, Errors
from jaxols.inference.estimates import Estimates
from jaxols.inference.status import Status
from jaxols.layouts.rolling.choice import Chosen
from jaxols.layouts.rolling.chunked import Chunked
from jaxols.layouts.rolling.layout import Rolling
from jaxols.layouts.rolling.windows import Windows
from jaxols.layouts.sources import Labels, Source
from jaxols.layouts.stacked import Stacking
from jaxols.runtime import buffers, chunks, threads, trees
from jaxols.runtime.context import Tree, cached_partial
from jaxols.solver.state import Spec


@dataclass(frozen=True)
class Roller:
    """The windows of a source, and how they are fitted. Results have one entry for each row, the responses fastest."""

    rows: Chunked
    least: int  # min_obs
    errors: Errors
    labels: Sequence[Labels]  # of the source's rows, for the errors
    units: Units | None  # of the source's rows
    margins: np.ndarray | None
    source_rows: np.ndarray | None  # the source's row for each result, if they differ
    shown: np.ndarray | None  # the last position of each result's window or −1, if they differ

    @staticmethod
    def of(
        spec: Spec,
        source: Source,
        windows: Windows,
        complete: np.ndarray | None,
        least: int,
        errors: Errors,
        labels: Sequence[Labels],
        units: Units | None,
        margins: np.ndarray | None = None,
        responses: int = 1,
    ) -> "Roller":
        """`complete` says which of the source's rows are usable, unless all are."""
        if not len(windows.start):  # no row has a time: one position that is not usable stands in
            nowhere = np.zeros(1, int)
            shown = np.full(0 if windows.shown is None else len(windows.shown), -1)
            windows = Windows(None, nowhere, nowhere, np.arange(2), None, shown)
            rows = Chunked(spec, _NoRows(), windows, np.zeros(1, bool))
            return Roller(rows, least, errors, [Labels(nowhere, 1) for _ in labels], None, margins, None, shown)
        source_rows = None
        shown = windows.shown
        if responses > 1:
            stacking = Stacking(responses)
            source_rows = stacking.as_fits(
                stacking.unstacked(np.arange(len(windows.start if shown is None else shown)))
            )
            shown = source_rows if shown is None else shown[source_rows]
        rows = Chunked(spec, source, windows, complete)
        return Roller(rows, least, errors, labels, units, margins, source_rows, shown)

    def estimates(self) -> Estimates:
        """The estimates that each row reports."""
        return self._with_counts(self._report(cached_partial(reports.estimates, *self._static)))

    def everything(self) -> Found:
        """As `estimates`, with all else that a result needs if it cannot fit the windows again."""
        found = self._report(cached_partial(reports.everything, *self._static))
        return found._replace(estimates=self._with_counts(found.estimates))

    def map_models(self, function: Callable[..., Tree], *arguments: np.ndarray) -> Tree:
        """`function(spec, model, *arguments)` for the model of each row's window. All rows share the `arguments`."""
        return self._report(cached_partial(reports.of_model, function, self.rows.spec), arguments)

    def models_at(self, ends: np.ndarray) -> Model:
        """The models of the windows with these increasing last positions, without their covariances."""
        layout = pipeline.layout_of_windows(Chosen(self.rows, self.least, ends), CLASSICAL)
        extras = self._extras(layout, ())
        return Model(pipeline.fit_windows(layout, reports.solution, extras), None, extras.units)

    @property
    def _static(self) -> tuple[Spec, bool]:
        return self.rows.spec, self.rows.source.weighted

    def _extras(self, layout: Rolling, arguments: Tree) -> Extras:
        units = self.units
        if units is not None:
            units = trees.take_fits(units, self.rows.windows.rows(layout.ends), layout.fits)
        return Extras(units, np.array([float(self.least)]), self.margins, arguments)

    def _report(self, report: pipeline.Report, arguments: Tree = ()) -> Tree:
        """The result of `report` for each row's window. A row whose window was not fitted has NaN, or 0 for a count."""
        layout = pipeline.layout_of_windows(Chosen(self.rows, self.least), self.errors)
        found = pipeline.fit_windows(layout, report, self._extras(layout, arguments), self.errors, self.labels)
        fit = self.shown
        if layout.chosen.ends is not None:
            fit_at = np.full(self.rows.count + 1, -1)
            fit_at[layout.chosen.ends] = np.arange(layout.fits)
            fit = fit_at[:-1] if fit is None else fit_at[fit]
        if fit is None:
            return found
        unfitted = np.flatnonzero(fit < 0)
        return jax.tree.map(lambda values: _by_row(values, fit, unfitted), found)

    def _with_counts(self, found: Estimates) -> Estimates:
        """Complete the estimates of the windows that had too few rows to be fitted at all."""
        unfitted = np.flatnonzero(found.nobs == 0)
        found.status[unfitted] = Status.TOO_FEW_ROWS
        if found.own_df is not None:
            found.own_df[unfitted] = 0
        ends = unfitted if self.shown is None else self.shown[unfitted]
        found.nobs[unfitted[ends >= 0]] = self.rows.counts(ends[ends >= 0]).nobs
        return found


def _by_row(values: np.ndarray, fit: np.ndarray, unfitted: np.ndarray) -> np.ndarray:
    (result,) = buffers.allocate([((*values.shape[:-1], len(fit)), values.dtype)], zeroed=False)
    jobs = [(line, span) for line in np.ndindex(values.shape[:-1]) for span in chunks.spans(len(fit), 2**20)]

    def take(job: tuple[tuple[int, ...], slice]) -> None:
        line, span = job
        values[line].take(fit[span], out=result[line][span], mode="wrap")

    list((threads.in_parallel if len(fit) > 2**16 else map)(take, jobs))
    result[..., unfitted] = np.nan if values.dtype.kind == "f" else 0
    return result


class _NoRows:
    weighted = False

    def fill(self, rows: np.ndarray | slice, fits: np.ndarray, out: np.ndarray) -> None:
        out[...] = 0
