"""What all results of a table share: their labels, and the way from arrays to tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxols.inference.covariance import Covariance
from jaxols.inference.fitted import Fitted
from jaxols.inference.intervals import check_level
from jaxols.inference.linear import Test
from jaxols.inference.multiple import adjust_p
from jaxols.inference.status import Status
from jaxols.messages import some
from jaxols.results.lazy import lazy
from jaxols.results.statistics import PER_FIT, PER_TERM, Statistics
from jaxols.results.table_labels import TableLabels
from jaxols.runtime.chunks import transposed
from jaxols.runtime.outputs import OutputFormat
from jaxols.tables.frames import Column, DataFrame, Frame, Picked

_LIMITS = ("conf_low", "conf_high")


class Labelled(Statistics):
    """The statistics of a table's fits, as NumPy arrays of shape (fits, ...) and as tables. It holds no input rows."""

    _labels: TableLabels

    def __init__(self, labels: TableLabels, fitted: Fitted) -> None:
        super().__init__(labels.spec, fitted, fitted.estimates.sigma.shape, OutputFormat(single=False, as_jax=False))
        self.__dict__.update(_labels=labels)

    @property
    def formula(self) -> str:
        """The formula, as it was written."""
        return self._labels.request.formula.text

    @property
    def terms(self) -> list[str]:
        """The name of each column of `coef`."""
        return list(self._labels.coding.terms)

    @property
    def responses(self) -> list[str]:
        """The name of each response. Every key has a fit for each of them, in this order."""
        return self._labels.request.response_names

    @property
    def by(self) -> list[str]:
        """The columns whose values name the groups. The list is empty if there are no groups."""
        return list(self._labels.request.by)

    @property
    def cov(self) -> Covariance:
        """The kind of standard errors: a name such as "HC1", a `Cluster` or a `HAC`."""
        return self._labels.request.cov

    @property
    def min_obs(self) -> int | None:
        """The fewest usable rows that a fit needed in order to have results, or None if there was no such limit."""
        return self._labels.min_obs

    @property
    def keys(self) -> DataFrame:
        """A table with a row for each fit: its keys, and its `response` if there are several."""
        return self._tabulate({})

    def tidy(self, level: float = 0.95, adjust: str | None = None) -> DataFrame:
        """The coefficients as a long table.

        Args:
            level: that of the confidence intervals.
            adjust: "bh", "holm" or "bonferroni", to adjust each term's p-values for testing all the fits.

        Returns:
            A row for each fit and term: the keys, `term`, `coef`, `std_error`, `t_value`, `p_value`, `conf_low`,
            `conf_high`, and with `adjust`, `p_adjusted`.
        """
        found = self._fitted.estimates
        low, high = self._interval(level)
        columns = {
            "coef": found.coef,
            "std_error": found.std_error,
            "t_value": self.t_value.T,
            "p_value": self._p_value,
            "conf_low": low,
            "conf_high": high,
        }
        return self._estimates_table(self.terms, columns, adjust)

    def wide(self, *statistics: str | Sequence[str], suffix: str = "", level: float = 0.95) -> DataFrame:
        """The coefficients as a wide table.

        Args:
            statistics: further ones, singly or as a list. One of `tidy`'s, such as "std_error" or "conf_low", makes a
                column like "x_std_error" for each term, and one of `glance`'s, such as "r2", makes one column.
            suffix: appended to the name of every column but the keys, so that the table can join the data.
            level: that of the confidence limits.

        Returns:
            A row for each fit: the keys, a column for each term, and then the `statistics`.
        """
        known = list(dict.fromkeys([*PER_TERM, *_LIMITS, *self._glanced, "df_test"]))
        columns: dict[str, Column] = dict(zip(self.terms, self.coef.T, strict=True))
        check_level(level)
        lists = [given if isinstance(given, list | tuple) else [given] for given in statistics]
        for name in dict.fromkeys(name for names in lists for name in names):
            if name not in known:
                raise ValueError(f"{name!r} is not a statistic; choose from {some(known, len(known))}")
            if name == "coef":
                continue
            if name in (*PER_TERM, *_LIMITS):
                values = self._interval(level)[_LIMITS.index(name)] if name in _LIMITS else getattr(self, name).T
                added = {f"{term}_{name}": column for term, column in zip(self.terms, values, strict=True)}
            else:
                added = {name: self._per_fit_column(name)}
            if clash := [column for column in added if column in columns]:
                raise ValueError(f"a term and a statistic would both be named {some(clash)}; use tidy() or glance()")
            columns |= added
        if not isinstance(suffix, str):
            raise TypeError(f"suffix must be text, such as '_beta', not {type(suffix).__name__}")
        columns = {name + suffix: values for name, values in columns.items()}
        if "response" in columns and self._labels.request.names_responses:
            raise ValueError("a term would be named 'response', as the column of responses is; give a suffix")
        return self._tabulate(columns)

    @property
    def _glanced(self) -> tuple[str, ...]:
        """The names of the statistics that have one value for each fit."""
        return PER_FIT

    @property
    def _key_frame(self) -> Frame:
        """The keys that label the fits, before they are repeated for each response."""
        return self._labels.keys.value

    @lazy
    def _keys(self) -> DataFrame:
        """As `keys`, made once for the summaries. No caller gets it, so none can edit it."""
        return self.keys

    def _per_fit_column(self, name: str) -> Column:
        return Picked([status.label for status in Status], self.status) if name == "status" else getattr(self, name)

    def _glance(self) -> DataFrame:
        return self._tabulate({name: self._per_fit_column(name) for name in self._glanced})

    def _tabulate(self, columns: Mapping[str, Column], each_fit: int = 1, keys: Frame | None = None) -> DataFrame:
        """A table of `columns`, which have `each_fit` rows for each key and response.

        The `keys` are those of some input rows, or by default those of the fits.
        """
        is_by_row = keys is not None and each_fit == 1
        if keys is None:
            keys = self._key_frame
        count = self._labels.request.stacking.responses
        rows = next((len(column) for column in columns.values() if isinstance(column, np.ndarray)), self._shape[0])
        if self._labels.request.names_responses:
            index = np.resize(np.repeat(np.arange(count), each_fit), rows)
            columns = {"response": Picked(self.responses, index), **columns}
        if is_by_row and count > 1:
            keys = keys.repeated_with_index(count)
        elif count * each_fit != 1 or not keys.names:
            keys = keys.repeated(count * each_fit, rows)
        return keys.with_results(columns)

    def _per_row(self, keys: Frame, results: Mapping[str, np.ndarray]) -> DataFrame:
        """A row for each row of `keys` and each response, from arrays (responses, rows)."""
        return self._tabulate({name: values.T.reshape(-1) for name, values in results.items()}, keys=keys)

    def _long(self, names: Sequence[str], columns: Mapping[str, np.ndarray]) -> DataFrame:
        """A row for each fit and name, from arrays (names, fits)."""
        flat = {name: transposed(values).reshape(-1) for name, values in columns.items()}
        term = Picked(names, np.tile(np.arange(len(names), dtype=np.int32), self._shape[0]))
        return self._tabulate({"term": term, **flat}, len(names))

    def _estimates_table(self, names: Sequence[str], columns: dict[str, np.ndarray], adjust: str | None) -> DataFrame:
        if adjust is not None:
            columns["p_adjusted"] = np.asarray(adjust_p(columns["p_value"], adjust, axis=1))
        return self._long(names, columns)

    def _tests_table(self, test: Test, adjust: str | None) -> DataFrame:
        columns = test._asdict()
        if adjust is not None:
            columns["p_adjusted"] = np.asarray(adjust_p(test.p_value, adjust, axis=None))
        return self._tabulate(columns)
