"""Fama-MacBeth's premia: among the periods that they average, or across groups."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxols.results.display import wording
from jaxols.results.plots.canvas import BLUE, RED, literal, mark_zero, panels
from jaxols.results.plots.groups import MOST_NAMED, caption, forest
from jaxols.tables.keys import key_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def plot_periods(
    title: str,
    terms: Sequence[str],
    drawn: Sequence[int],
    times: "pd.Series",
    series: np.ndarray,
    premia: np.ndarray,
    limits: np.ndarray,
    level: float,
) -> "Figure":
    """A panel for each term that is `drawn`, with its `series` over the `times`, its premium and its limits."""
    import pandas as pd

    figure, grid = panels(len(drawn), 1, (9, 3.6 if len(drawn) == 1 else 2.4), title, sharex=True)
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.to_timestamp()
    is_text = times.dtype.kind not in "iufM"
    places = [literal(key_text(time)) for time in times] if is_text else times.to_numpy()
    for axes, j in zip(grid, drawn, strict=True):
        axes.plot(places, series[j], color=BLUE, linewidth=0.8, marker=".", markersize=4)
        if np.isfinite(premia[j]):
            axes.axhline(premia[j], color=RED, linewidth=1.3)
        if np.isfinite(limits[j]).all():
            axes.axhspan(limits[j, 0], limits[j, 1], color=RED, alpha=0.15, linewidth=0)
        axes.set_ylabel(literal(wording.shortened(terms[j])))
        mark_zero(axes, horizontal=True)
    grid[0].set_title(f"Each period's coefficient, and their mean with its {100 * level:g}% interval", fontsize=9)
    grid[-1].set_xlabel(literal(str(times.name)))
    if is_text:
        from matplotlib.ticker import MaxNLocator

        grid[-1].xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return figure


def plot_premia_of_groups(
    title: str,
    terms: Sequence[str],
    drawn: Sequence[int],
    names: Sequence[str],
    premia: np.ndarray,
    limits: np.ndarray,
    level: float,
) -> "Figure":
    """A panel for each term that is `drawn`, with each group's premium and limits. Many groups go unnamed."""
    figure, grid = panels(len(drawn), 3, (3.8, 1.4 + 0.2 * min(len(names), MOST_NAMED)), title, sharey=True)
    for axes, j in zip(grid, drawn, strict=True):
        forest(axes, names, premia[:, j], limits[:, j])
        axes.set_xlabel(literal(terms[j]))
    figure.supxlabel(f"Premium, {caption(level)}", fontsize=9)
    return figure
