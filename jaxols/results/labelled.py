"""What all results of a table share: their labels, and the way from arrays to tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxols.inference.fitted import Fitted
from jaxols.inference.multiple import adjust_p
from jaxols.inference.status import Status
from jaxols.results.lazy import lazy
from jaxols.results.statistics import Statistics
from jaxols.runtime.chunks import transposed
from jaxols.runtime.outputs import OutputFormat
from jaxols.tables.frames import Frame, Picked


class Summarised:
    """A result that shows as its summary."""

    def summary(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Labelled(Statistics, Summarised):
    """Statistics of the fits of a table, as NumPy arrays (fits, ...) and as tables."""

    _table: Any
    min_obs: int | None

    def __init__(self, table: Any, fitted: Fitted, min_obs: int | None) -> None:
        super().__init__(table.spec, fitted, fitted.estimates.sigma.shape, OutputFormat(single=False, as_jax=False))
        self.__dict__.update(_table=table, min_obs=min_obs)

    @property
    def formula(self) -> str:
        return self._table.request.formula.text

    @property
    def terms(self) -> list[str]:
        """The name of each column of `coef`."""
        return list(self._table.coding.terms)

    @property
    def responses(self) -> list[str]:
        return [factor.name for factor in self._table.request.formula.responses]

    @property
    def by(self) -> list[str]:
        return list(self._table.request.by)

    @property
    def cov(self) -> Any:
        return self._table.request.cov

    @property
    def _key_frame(self) -> Frame:
        """The keys that label the fits, before they are repeated for each response."""
        raise NotImplementedError

    @property
    def keys(self) -> Any:
        """A table with a row for each fit: its keys, and its response if there are several."""
        return self._tabulate({})

    @lazy
    def _keys(self) -> Any:
        """As `keys`, made once for the summaries. No caller gets it, so none can edit it."""
        return self.keys

    def _tabulate(self, columns: Mapping[str, Any], each_fit: int = 1, keys: Frame | None = None) -> Any:
        """A table of `columns`, which have `each_fit` rows for each key and response."""
        keys, count = self._key_frame if keys is None else keys, len(self.responses)
        rows = next((len(c) for c in columns.values() if isinstance(c, np.ndarray)), self._shape[0])
        if count > 1:
            index = np.resize(np.repeat(np.arange(count), each_fit), rows)
            columns = {"response": Picked(self.responses, index), **columns}
        if count * each_fit != 1 or not keys.names:
            keys = keys.repeated(count * each_fit, rows)
        return keys.with_results(columns)

    def _long(self, names: Sequence[str], columns: Mapping[str, np.ndarray]) -> Any:
        """A row for each fit and name, from arrays (names, fits)."""
        flat = {name: transposed(values).reshape(-1) for name, values in columns.items()}
        term = Picked(names, np.tile(np.arange(len(names), dtype=np.int32), self._shape[0]))
        return self._tabulate({"term": term, **flat}, len(names))

    def _estimates_table(self, names: Sequence[str], columns: dict[str, np.ndarray], adjust: str | None) -> Any:
        if adjust is not None:
            columns["p_adjusted"] = np.asarray(adjust_p(columns["p_value"], adjust, axis=1))
        return self._long(names, columns)

    def tidy(self, level: float = 0.95, adjust: str | None = None) -> Any:
        """A row for each fit and term. `adjust` is "bh", "holm" or "bonferroni", for each term across fits."""
        found, (low, high), t, p = self._fitted.estimates, self._interval(level), self.t_value.T, self._p_value
        columns = {"coef": found.coef, "std_error": found.std_error, "t_value": t, "p_value": p}
        return self._estimates_table(self.terms, {**columns, "conf_low": low, "conf_high": high}, adjust)

    def _per_fit_column(self, name: str) -> Any:
        return Picked([status.label for status in Status], self.status) if name == "status" else getattr(self, name)

    def summary(self) -> Any:
        """The fits, for reading: it prints as text, and shows as HTML in a notebook."""
        from jaxols.results import display

        return display.summary(self)
