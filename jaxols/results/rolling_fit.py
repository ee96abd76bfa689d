"""The result of `rolling`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxols.inference.fitted import Fitted
from jaxols.results import plots
from jaxols.results.choosing import Group
from jaxols.results.display import Summarised, Summary
from jaxols.results.display.windows import Span, summary_of_windows
from jaxols.results.labelled import Labelled
from jaxols.results.table_labels import TableLabels
from jaxols.tables.frames import DataFrame
from jaxols.tables.in_memory import InMemory

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RollingFit(Labelled, Summarised):
    """One fit for each input row, in input order. Its tables start with the `by` and `time` columns."""

    _rows: InMemory

    window: Span | None
    """The rows or duration that each window covers, as it was given. None is all the rows so far."""
    halflife: Span | None
    """The rows or duration over which a row's weight halves, or None if it does not."""
    lag: int
    """Each row reports the window that ended this many times earlier."""

    def __init__(
        self, labels: TableLabels, fitted: Fitted, rows: InMemory, window: Span | None, halflife: Span | None, lag: int
    ) -> None:
        super().__init__(labels, fitted)
        self.__dict__.update(_rows=rows, window=window, halflife=halflife, lag=lag)

    @property
    def time(self) -> str | None:
        """The column that orders the rows, or None if they were taken as given."""
        return self._labels.request.time

    def glance(self) -> DataFrame:
        """The statistics of each window, with the columns of `TableFit.glance` but for `n_dropped`."""
        return self._glance()

    def summary(self) -> Summary:
        """The last windows and the spread of all, which print as text and show as HTML in a notebook."""
        absent = self._rows.values.absent
        dropped = 0 if absent is None else int(absent.sum())
        return summary_of_windows(self, self.window, self.halflife, self.lag, dropped)

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        group: Group | None = None,
        response: str | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """Draw each coefficient's path with its band, or the quantiles of more than 8, and return the figure.

        The arguments are those of `TableFit.plot`.
        """
        return plots.plot_rolling(self, self.time, terms, group, response, level)
