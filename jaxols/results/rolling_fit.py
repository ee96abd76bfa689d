"""The result of `rolling`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxols.estimators.windows import reports
from jaxols.estimators.windows.host import Roller
from jaxols.estimators.windows.residuals import fitted_and_resid
from jaxols.formulas.columns import any_absent
from jaxols.formulas.factors import Numeric
from jaxols.inference import linear
from jaxols.inference.covariance import lags_of
from jaxols.inference.fitted import Fitted
from jaxols.layouts.rolling.windows import Span
from jaxols.messages import counted
from jaxols.results import choosing, plots
from jaxols.results.choosing import Group
from jaxols.results.display import Summarised, Summary
from jaxols.results.display.windows import summary_of_windows
from jaxols.results.lazy import lazy
from jaxols.results.statistics import Contrast
from jaxols.results.table_labels import TableLabels
from jaxols.results.testable import Testable
from jaxols.runtime import memory
from jaxols.tables.frames import Column, DataFrame, Frame, without_copies_of_index
from jaxols.tables.in_memory import InMemory

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RollingFit(Testable, Summarised):
    """One fit for each input row and response, in input order. Its tables start with the `by` and `time` columns.

    It keeps no covariance matrices, so `test`, `contrast` and `vcov` each pass over the rows again.
    """

    _rows: InMemory
    _roller: Roller

    window: Span | None
    """The rows or duration that each window covers, as it was given. None is all the rows so far."""
    halflife: Span | None
    """The rows or duration over which a row's weight halves, or None if it does not."""
    lag: int
    """Each row reports the window that ended this many times earlier."""

    def __init__(
        self, labels: TableLabels, rows: InMemory, roller: Roller, window: Span | None, halflife: Span | None, lag: int
    ) -> None:
        super().__init__(labels, Fitted(roller.estimates(), None))
        self.__dict__.update(_rows=rows, _roller=roller, window=window, halflife=halflife, lag=lag)

    @property
    def time(self) -> str | None:
        """The column that orders the rows, or None if they were taken as given."""
        return self._labels.request.time

    @lazy
    def vcov(self) -> np.ndarray:
        """The covariance of each window's coefficients, (fits, k, k)."""
        has_error = ~np.isnan(self._fitted.estimates.std_error)
        job = f"holding the covariance matrices of {counted(has_error.shape[1], 'window')}"
        memory.require(16 * len(has_error) * has_error.size, job, "Use std_error or contrast instead.")
        matrices = self._roller.map_models(reports.covariance)
        np.copyto(matrices, np.nan, where=~(has_error[:, None] & has_error[None]))
        return self._public(matrices)

    @lazy
    def n_lags(self) -> np.ndarray:
        """The number of lags that each window chose under `HAC("auto")`."""
        if lags_of(self.cov) != "auto":
            raise AttributeError('only a fit with cov=HAC("auto") has n_lags')
        return self._public(self._roller.map_models(reports.chosen_lags))

    def glance(self) -> DataFrame:
        """The statistics of each window, with the columns of `TableFit.glance` but for `n_dropped`."""
        return self._glance()

    def augment(self) -> DataFrame:
        """Each row's fitted value and residual by its own window. With a `lag`, those are out of sample.

        Returns:
            A row for each input row and response, in input order: the keys, `fitted` and `resid`. Both are NaN where
            the window has no fit or cannot tell, or a regressor is missing. A row that lacks only its response has
            a `fitted` value, which is a forecast.
        """
        values = self._rows.values
        stacking = self._labels.request.stacking
        masks = [self._rows.design.unknown_level]
        for found in values.factors.values():
            masks += [part.absent() for part in found.parts] if isinstance(found, Numeric) else [found.levels.absent()]
        unknown = any_absent(masks)
        is_known = None if unknown is None else stacking.per_fit(~unknown)
        fitted, resid = fitted_and_resid(self._roller, self._fitted.estimates, is_known)
        if stacking.responses > 1:
            resid[np.isinf(resid)] = np.nan
        elif values.absent is not None and (no_response := values.responses[0].absent()) is not None:
            resid[no_response] = np.nan
        return self._tabulate({"fitted": fitted, "resid": resid})

    def summary(self, group: Group | None = None, *, response: str | None = None) -> Summary:
        """The last windows and the spread of all, which print as text and show as HTML in a notebook.

        Args:
            group: the key of one group to show, a tuple or dict if there are several `by` columns, or a list of groups.
            response: the name of one response to show.
        """
        chosen = None if group is None and response is None else choosing.fits_of(self, group, response)
        absent = self._rows.values.absent
        if absent is not None and chosen is not None:
            rows, _ = self._labels.request.stacking.group_and_response(chosen)
            absent = absent[np.unique(rows)]
        dropped = 0 if absent is None else int(absent.sum())
        return summary_of_windows(self, self.window, self.halflife, self.lag, dropped, chosen)

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        group: Group | None = None,
        response: str | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """Draw each coefficient's path with its band, or the quantiles of more than 8, and return the figure.

        A line breaks at a gap in the times. The arguments are those of `TableFit.plot`.
        """
        times = self._rows.timeline.times
        clock = None if times is None else self._labels.request.stacking.per_fit(times.values)
        return plots.plot_rolling(self, self.time, clock, terms, group, response, level)

    def _tabulate(self, columns: Mapping[str, Column], each_fit: int = 1, keys: Frame | None = None) -> DataFrame:
        """The fits' keys are those of the input rows, so a table with a row for each has the data's index."""
        keys = self._key_frame if keys is None else keys
        table = super()._tabulate(columns, each_fit, keys)
        return (
            without_copies_of_index(table, [name for name in keys.names if name not in columns]) if columns else table
        )

    @lazy
    def _overall(self) -> tuple[np.ndarray, np.ndarray]:
        is_robust = self._labels.request.is_robust
        return self._overall_from(self._roller.map_models(reports.f_value) if is_robust else self._goodness.f_value)

    def _contrast(self, weights: np.ndarray, offsets: np.ndarray, level: float) -> Contrast:
        critical = self._critical(level)
        value, error = self._roller.map_models(linear.contrast, weights)
        return self._contrast_from(value, error, offsets, critical)

    def _test(self, weights: np.ndarray, targets: np.ndarray) -> linear.Test:
        found = self._roller.map_models(linear.test, weights, targets)
        return found._replace(df_num=np.full_like(found.df_num, len(weights)), df_den=np.array(self._df_test))
