"""The result of `rolling`."""

from typing import Any

from jaxols.inference.fitted import Fitted
from jaxols.messages import some
from jaxols.results.labelled import Labelled
from jaxols.results.lazy import lazy
from jaxols.results.statistics import PER_FIT, PER_TERM
from jaxols.tables.frames import Frame
from jaxols.tables.in_memory import InMemory

_STATISTICS = (*PER_TERM, *PER_FIT, "df_test")


class RollingFit(Labelled):
    """One fit for each input row, in input order. Tables start with the `by` and `time` columns."""

    window: Any
    halflife: Any
    lag: int

    def __init__(self, table: InMemory, fitted: Fitted, min_obs: int, **windows: Any) -> None:
        super().__init__(table, fitted, min_obs)
        self.__dict__.update(windows)

    @property
    def time(self) -> str | None:
        return self._table.request.time

    @lazy
    def _key_frame(self) -> Frame:  # type: ignore[override]
        return self._table.frame.take(list(dict.fromkeys([*self.by, *filter(None, [self.time])])), None)

    def wide(self, *statistics: str) -> Any:
        """The coefficients, a column for each term, and any other `statistics`, such as "std_error" or "r2".

        A statistic of each term makes columns such as "x_std_error".
        """
        columns = dict(zip(self.terms, self.coef.T, strict=True))
        for name in dict.fromkeys(statistics):
            if name not in _STATISTICS:
                raise ValueError(f"{name!r} is not a statistic; choose from {some(_STATISTICS, 20)}")
            if name not in PER_TERM:
                added = {name: self._per_fit_column(name)}
            else:
                added = {f"{term}_{name}": v for term, v in zip(self.terms, getattr(self, name).T, strict=True)}
            if clash := [column for column in added if column in columns]:
                raise ValueError(f"a term and a statistic would both be named {some(clash)}; use tidy() or glance()")
            columns |= {} if name == "coef" else added
        return self._tabulate(columns)

    def glance(self) -> Any:
        """The statistics of each window."""
        return self._tabulate({name: self._per_fit_column(name) for name in PER_FIT})

    def plot(self, *arguments: Any, **options: Any) -> Any:
        """Draw each coefficient's path, with its band. See `jaxols.results.plots.plot_rolling`."""
        from jaxols.results import plots

        return plots.plot_rolling(self, *arguments, **options)
