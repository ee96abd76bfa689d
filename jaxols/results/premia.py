"""The result of `fama_macbeth`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxols.inference.covariance import HAC
from jaxols.inference.status import lacks_terms
from jaxols.results.array_fit import Fit
from jaxols.results.display import Summarised, Summary, coefficients
from jaxols.results.display.premia import summary_of_premia
from jaxols.results.table_fit import TableFit
from jaxols.tables import times
from jaxols.tables.frames import Picked


def _determined(periods: TableFit) -> np.ndarray:
    """The coefficients that each period's rows determine, and NaN for the others.

    Where z is 10 throughout a period, its fit drops z and adds 10 times z's effect to the intercept. So neither counts.
    """
    count, found = len(periods.terms), periods.coef
    if lacks_terms(periods.status).any():
        found = periods._contrast(np.eye(count)[..., None], np.zeros((count, 1)), 0.95).coef.T
    return np.where(np.isnan(periods.coef), np.nan, found)


class FamaMacBeth(Summarised):
    """The premia. Arrays have a value for each term; `periods` is the fit of every period.

    `n_left_out` counts the periods that had too few rows to be averaged.
    """

    def __init__(self, periods: TableFit, lags: int, ols: Callable[..., Fit]) -> None:
        self.periods, self.lags, self.terms = periods, lags, periods.terms
        if not self.terms:
            raise ValueError("fama_macbeth needs a term to average, besides the absorbed effects")
        if len(periods.responses) > 1:
            raise ValueError("fama_macbeth takes one response at a time")
        (time,), keys = periods.by, periods._key_frame
        order = times.order_of(times.as_times(time, keys) if lags else times.as_ranks(time, keys))
        # A line through as many points as it has terms can have any slope, and would swamp the mean.
        counts = (periods.df_resid > 0) & (periods.rank > 0)
        self.n_left_out = int(np.count_nonzero(~counts[order]))
        series = np.where(counts[:, None], _determined(periods), np.nan)[order].T
        self._means = ols(np.zeros((*series.shape, 0)), series, cov=HAC(lags) if lags else "classical")
        self.n_periods = np.asarray(self._means.nobs)
        self.coef, self.std_error, self.t_value, self.p_value = (
            np.asarray(getattr(self._means, name))[:, 0] for name in ("coef", "std_error", "t_value", "p_value")
        )

    def tidy(self, level: float = 0.95) -> Any:
        """A row for each term, as `fit(...).tidy()` has, with the number of periods that estimated it."""
        low, high = np.asarray(self._means.conf_int(level))[:, 0].T
        columns = {name: getattr(self, name) for name in ("coef", "std_error", "t_value", "p_value")}
        columns |= {"conf_low": low, "conf_high": high, "n_periods": self.n_periods}
        count = len(self.terms)
        no_keys = self.periods._key_frame.take([], None).repeated(1, count)
        return no_keys.with_results({"term": Picked(self.terms, np.arange(count)), **columns})

    def summary(self) -> Summary:
        """R's table of the premia, which prints as text and shows as HTML in a notebook."""
        table = coefficients.estimates(self.terms, self.coef, self.std_error, self.t_value, self.p_value)
        return summary_of_premia(
            self.periods, self.periods.n_dropped, self.lags, table, self.n_periods, self.n_left_out
        )
