"""The result of `fama_macbeth`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxols.inference.multiple import adjust_p
from jaxols.inference.status import lacks_terms
from jaxols.layouts.sources import Labels
from jaxols.results import choosing, plots, publishing
from jaxols.results.averaging import Averaging
from jaxols.results.choosing import Group
from jaxols.results.display import Summarised, Summary, coefficients, wording
from jaxols.results.display.premia import Premia, errors_of, summary_of_premia
from jaxols.results.effects import factor_names
from jaxols.results.publishing import Publishable, TableColumn
from jaxols.results.restrictions import Hypothesis, restrictions_of
from jaxols.results.statistics import Statistics, check_restrictions
from jaxols.results.table_fit import TableFit
from jaxols.tables import keys, times
from jaxols.tables.frames import Column, DataFrame, Picked

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxols.results.storage import FilePath

_PER_TERM = ("coef", "std_error", "t_value", "p_value")


class FamaMacBeth(Summarised, Publishable):
    """The premia: each coefficient's mean over the periods, in each group if there is a `by`.

    The arrays have a value for each term. With a `by`, they have a first axis for the groups, which `keys` labels.

    Attributes:
        periods: the `TableFit` of every period, whose keys are the `by` columns and then the time.
        by: the columns whose values name the groups; empty if there are none.
        time: the column that names the periods.
        lags: those of the Newey-West errors, or 0 for errors from the spread over the periods.
        terms: the name of each term.
        coef: the mean of each coefficient, over the periods that determine it.
        std_error: the standard error of that mean.
        t_value: the mean over its standard error.
        p_value: two-sided, from the t distribution with one degree of freedom fewer than there are periods.
        n_periods: the number of periods in each mean.
        n_left_out: the number of periods that had too few rows to be averaged; with a `by`, one for each group.
    """

    def __init__(self, periods: TableFit, lags: int) -> None:
        if not periods.terms:
            raise ValueError("fama_macbeth needs a term to average, besides the absorbed effects")
        if len(periods.responses) > 1:
            raise ValueError("fama_macbeth takes one response at a time")
        self.periods = periods
        self.lags = lags
        self.terms = periods.terms
        *self.by, self.time = periods.by

        period_keys = periods._key_frame
        read_times = times.as_times if lags else times.as_ranks
        self._order = times.order_of(read_times(self.time, period_keys))
        groups = keys.groups_of(period_keys, self.by)
        self._keys = period_keys.take(self.by, groups.examples if self.by else None)
        self._averaging = Averaging(Labels(groups.labels.codes[self._order], groups.labels.count), lags)
        # A line through as many points as it has terms can have any slope, and would swamp the mean.
        self._is_averaged = ((periods.df_resid > 0) & (periods.rank > 0))[self._order]

        self._coefficients = self._series(np.eye(len(self.terms))[..., None])
        self._means = self._averaging.means(self._coefficients)
        self.coef = self._shaped(self._means.coef[..., 0])
        self.std_error = self._shaped(self._means.std_error[..., 0])
        self.t_value = self._shaped(self._means.t_value[..., 0])
        self.p_value = self._shaped(self._means.p_value[..., 0])
        self.n_periods = self._shaped(self._means.nobs)
        left_out = self._total(~self._is_averaged).astype(int)
        self.n_left_out = left_out if self.by else int(left_out[0])

    def _shaped(self, per_group: np.ndarray) -> np.ndarray:
        return per_group if self.by else per_group[0]

    def _total(self, per_period: np.ndarray) -> np.ndarray:
        groups = self._averaging.groups
        return np.bincount(groups.codes, per_period, groups.count)

    def _series(self, weights: np.ndarray) -> np.ndarray:
        """Linear functions of each period's coefficients, (functions, periods). NaN where its rows do not tell.

        Where z is 10 throughout a period, its fit drops z and adds 10 times z's effect to the intercept. So that period
        counts for neither.
        """
        if lacks_terms(self.periods.status).any():
            found = self.periods._contrast(weights, np.zeros((len(weights), 1)), 0.95).coef
        else:
            found = weights[..., 0] @ self.periods.coef.T
        return np.where(self._is_averaged, found[:, self._order], np.nan)

    def _tabulate(self, columns: Mapping[str, Column], each_group: int = 1) -> DataFrame:
        return self._keys.repeated(each_group, each_group * self._averaging.groups.count).with_results(columns)

    def _estimates_table(self, names: Sequence[str], means: Statistics, level: float, adjust: str | None) -> DataFrame:
        columns = {name: getattr(means, name)[..., 0] for name in _PER_TERM}
        columns["conf_low"], columns["conf_high"] = np.moveaxis(means.conf_int(level)[..., 0, :], -1, 0)
        columns["n_periods"] = means.nobs
        if adjust is not None:
            columns["p_adjusted"] = adjust_p(columns["p_value"], adjust, axis=0)
        term = Picked(names, np.tile(np.arange(len(names)), self._averaging.groups.count))
        return self._tabulate({"term": term, **{name: np.ravel(a) for name, a in columns.items()}}, len(names))

    @property
    def formula(self) -> str:
        """The formula, as it was written."""
        return self.periods.formula

    @property
    def keys(self) -> DataFrame:
        """A table of the `by` columns, with a row for each group."""
        return self._tabulate({})

    def tidy(self, level: float = 0.95, adjust: str | None = None) -> DataFrame:
        """The premia as a long table. `adjust` is "bh", "holm" or "bonferroni", for each term across the groups.

        Returns:
            A row for each group and term: the keys, `term`, `coef`, `std_error`, `t_value`, `p_value`, `conf_low`,
            `conf_high`, `n_periods`, and with `adjust`, `p_adjusted`.
        """
        return self._estimates_table(self.terms, self._means, level, adjust)

    def _glanced(self) -> dict[str, np.ndarray]:
        def mean(per_period: np.ndarray) -> np.ndarray:
            values = per_period[self._order]
            counts = self._is_averaged & np.isfinite(values)
            with np.errstate(invalid="ignore"):
                return self._total(np.where(counts, values, 0)) / self._total(counts)

        return {
            "n_periods": self._total(self._is_averaged).astype(int),
            "n_left_out": np.atleast_1d(self.n_left_out),
            "nobs": self._total(np.where(self._is_averaged, self.periods.nobs[self._order], 0)).astype(int),
            "mean_nobs": mean(self.periods.nobs),
            "mean_r2": mean(self.periods.r2),
            "mean_adj_r2": mean(self.periods.adj_r2),
        }

    def glance(self) -> DataFrame:
        """The statistics of the periods that were averaged.

        Returns:
            A row for each group: its keys, `n_periods`, `n_left_out`, the total rows as `nobs`, and the means over the
            periods as `mean_nobs`, `mean_r2` and `mean_adj_r2`.
        """
        return self._tabulate(self._glanced())

    def test(self, *hypotheses: Hypothesis, adjust: str | None = None) -> DataFrame:
        """Test several restrictions on the premia jointly, by Wald's F, on the periods that determine them all.

        The arguments are those of `TableFit.test`.

        Returns:
            A row for each group: its keys, `f_value`, `df_num`, `df_den`, `p_value`, and with `adjust`, `p_adjusted`.
        """
        _, weights, targets = restrictions_of(hypotheses, self.periods._labels.coding)
        check_restrictions(weights)
        columns = self._averaging.test(self._series(weights) - targets)._asdict()
        if adjust is not None:
            columns["p_adjusted"] = adjust_p(columns["p_value"], adjust, axis=None)
        return self._tabulate(columns)

    def contrast(self, *contrasts: Hypothesis, level: float = 0.95, adjust: str | None = None) -> DataFrame:
        """Average linear combinations of the terms, such as "x1 - x2", over the periods that determine them.

        Returns:
            A row for each group and contrast, with the columns of `tidy`.
        """
        names, weights, offsets = restrictions_of(contrasts, self.periods._labels.coding)
        return self._estimates_table(names, self._averaging.means(self._series(weights) - offsets), level, adjust)

    def _chosen(self, group: Group | None) -> np.ndarray:
        if group is None:
            return np.arange(self._averaging.groups.count)
        return np.flatnonzero(choosing.has_key(choosing.as_pandas(self.keys), self.by, group))

    def summary(self, group: Group | None = None) -> Summary:
        """R's table of the premia, for one `group` or the first few, which prints as text and shows as HTML."""
        chosen = self._chosen(group)
        glanced = self._glanced()
        listed = chosen[: Premia.MOST_LISTED]
        premia = [
            Premia(
                keys=key,
                table=coefficients.estimates(self.terms, *(getattr(self._means, name)[i, :, 0] for name in _PER_TERM)),
                n_periods=self._means.nobs[i],
                mean_nobs=glanced["mean_nobs"][i],
                mean_r2=glanced["mean_r2"][i],
            )
            for i, key in zip(listed, wording.key_texts(self.keys, listed), strict=True)
        ]
        fits = None if group is None else np.sort(self._order[np.isin(self._averaging.groups.codes, chosen)])
        left_out = int(glanced["n_left_out"][chosen].sum())
        return summary_of_premia(self.periods, self.periods.n_dropped, fits, self.lags, premia, len(chosen), left_out)

    def plot(
        self, terms: str | Sequence[str] | None = None, *, group: Group | None = None, level: float = 0.95
    ) -> "Figure":
        """Draw each period's coefficients around their mean, or the premia of several groups, and return the figure.

        The arguments are those of `TableFit.plot`.
        """
        chosen = self._chosen(group)
        drawn = choosing.terms_of(self.terms, terms)
        if not len(self._order):
            raise ValueError("there are no fits to plot: the data has no rows")
        names = [" / ".join(key) for key in wording.key_texts(self.keys, chosen)]
        premia = self._means.coef[chosen, :, 0]
        limits = self._means.conf_int(level)[chosen, :, 0]
        title = f"Fama-MacBeth: {choosing.title_of(self.periods, drawn)}"
        if len(chosen) > 1:
            return plots.plot_premia_of_groups(title, self.terms, drawn, names, premia, limits, level)
        is_own = self._averaging.groups.codes == chosen[0]
        moments = choosing.as_pandas(self.periods.keys).iloc[self._order[is_own], len(self.by)]
        title = ": ".join(filter(None, [title, *names]))
        series = self._coefficients[:, is_own]
        return plots.plot_periods(title, self.terms, drawn, moments, series, premia[0], limits[0], level)

    def _table_columns(self, group: Group | None) -> list[TableColumn]:
        chosen = self._chosen(group)
        glanced = self._glanced()
        means = self._means
        arrays = [getattr(means, name)[..., 0] for name in _PER_TERM]
        estimates = publishing.estimates_of(arrays, lambda level: means.conf_int(level)[:, :, 0])
        statistics = {"N": glanced["nobs"], "n_periods": glanced["n_periods"], "r2": glanced["mean_r2"]}
        return [
            TableColumn(
                heading=publishing.heading_of(self.periods.responses[0], key),
                terms=self.terms,
                estimates={name: values[i] for name, values in estimates.items()},
                statistics={name: values[i].item() for name, values in statistics.items()},
                shown=list(statistics),
                effects=factor_names(self.periods._labels.request.formula),
                errors=f"Fama-MacBeth, {errors_of(self.lags)}" if self.lags else "Fama-MacBeth",
                clusters=(),
            )
            for i, key in zip(chosen, wording.key_texts(self.keys, chosen), strict=True)
        ]

    def save(self, path: "FilePath") -> None:
        """Write the premia and each period's fit to a file, which `jaxols.load` reads. See `TableFit.save`."""
        from jaxols.results import storage  # and with it pandas

        storage.write(path, storage.Stored(self.periods._labels, self.periods._fitted, self.lags))
