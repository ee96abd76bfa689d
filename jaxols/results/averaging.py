"""The means of series over the periods of each group, with the errors and joint tests of Fama and MacBeth."""

from typing import NamedTuple

import numpy as np

from jaxols import pipeline
from jaxols.inference import covariance, estimates
from jaxols.inference.covariance import HAC
from jaxols.inference.linear import Test
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.sources import ArraySource, Labels
from jaxols.layouts.stacked import Stacking
from jaxols.results.statistics import Statistics
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import platform
from jaxols.runtime.outputs import OutputFormat
from jaxols.solver.state import Spec

_SINGULAR = 1e-10  # an eigenvalue of a correlation matrix


class Averaging(NamedTuple):
    """Says how to average series that have a value, or NaN, for each period. The periods are in the order of time."""

    groups: Labels  # of each period
    lags: int

    def means(self, series: np.ndarray) -> Statistics:
        """The fit of each of the `series`, (count, periods), on a constant in each group. It is (groups, count)."""
        stacking = Stacking(len(series))
        fits = np.where(np.isfinite(series), stacking.fits_of(self.groups.codes), -1).reshape(-1)
        spec = Spec(intercept=True, rounding=(0.0, 0.0), platform=platform())
        source = ArraySource([np.ascontiguousarray(series).reshape(-1)])
        layout = Grouped.in_order(spec, source, Labels(fits, stacking.fit_count(self.groups.count)))
        fitted = pipeline.fit(layout, covariance.errors_of(HAC(self.lags) if self.lags else "classical"), (), None)
        return Statistics(spec, fitted, (self.groups.count, len(series)), OutputFormat(single=False, as_jax=False))

    def test(self, series: np.ndarray) -> Test:
        """For each group, the Wald test that all the `series` have mean 0, on the periods that have them all."""
        count = len(series)
        series = np.where(np.isfinite(series).all(0), series, np.nan)
        means = self.means(series)
        errors = means.std_error[..., 0]
        errors = np.where(errors > 0, errors, np.nan)
        t_values = means.coef[..., 0] / errors

        # Two means with a variance of 1 each and a correlation of ρ have a sum of variance 2 + 2ρ.
        correlation = np.tile(np.eye(count), (self.groups.count, 1, 1))
        i, j = np.triu_indices(count, 1)
        if count > 1:
            standard = series / errors.T[:, self.groups.codes]
            found = self.means(standard[i] + standard[j]).std_error[..., 0] ** 2 / 2 - 1
            correlation[:, i, j] = correlation[:, j, i] = np.nan_to_num(found)
        variances, directions = np.linalg.eigh(correlation)
        variances = np.where(variances > _SINGULAR, variances, np.nan)
        f_value = (np.einsum("gi,gij->gj", t_values, directions) ** 2 / variances).sum(1) / count
        df_num = np.full(len(f_value), count)
        df_den = np.maximum(means.nobs[:, 0] - 1, 0)
        return Test(f_value, df_num, df_den, map_fits(estimates.f_p_value, f_value, df_num, df_den))
