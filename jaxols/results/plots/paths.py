"""Rolling coefficients over time, with their confidence bands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxols.results import choosing
from jaxols.results.display import wording
from jaxols.results.labelled import Labelled
from jaxols.results.plots.canvas import BLUE, literal, mark_zero, panels

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PATHS = 8
_MOST_POINTS = 5_000


def plot_rolling(
    fit: Labelled,
    time_name: str | None,
    terms: str | Sequence[str] | None,
    group: choosing.Group | None,
    response: str | None,
    level: float,
) -> "Figure":
    """A figure with a path for each of up to 8 groups, or with the quantiles of more."""
    import pandas as pd

    chosen = choosing.terms_of(fit.terms, terms)
    fits = choosing.fits_to_plot(fit, group, response)
    keys = choosing.as_pandas(fit.keys).iloc[fits]
    timed = list(dict.fromkeys([*fit.by, time_name])).index(time_name) if time_name else None
    naming = [position for position in range(keys.shape[1]) if position != timed]
    path = pd.Series(np.zeros(len(fits), int))
    if naming:
        grouped = keys.groupby(list(keys.columns[naming]), dropna=False, observed=True)
        path = pd.Series(grouped.ngroup().to_numpy())
    time = path.groupby(path).cumcount() + 1 if timed is None else keys.iloc[:, timed].reset_index(drop=True)
    if isinstance(time.dtype, pd.PeriodDtype):
        time = time.dt.to_timestamp()
    points = pd.DataFrame({"fit": fits, "path": path, "time": time}).dropna().sort_values("time", kind="stable")
    count, limits = path.max() + 1, fit.conf_int(level)

    figure, grid = panels(
        len(chosen), 1, (9, 3.6 if len(chosen) == 1 else 2.4), choosing.title_of(fit, chosen), sharex=True
    )
    for axes, j in zip(grid, chosen, strict=True):
        if count > _MOST_PATHS:
            drawn, names = (
                _quantiles(axes, points["time"], fit.coef[points["fit"], j]),
                ["median", "25% to 75%", "5% to 95%"],
            )
        else:
            drawn, names = [], []
            for _, own in points.groupby("path"):
                drawn.append(_path(axes, own["time"], fit.coef[own["fit"], j], limits[own["fit"], j]))
                (first,) = wording.keys_of(fit, own["fit"].to_numpy()[:1])
                names.append(literal(" / ".join(first[position] for position in naming)))
        axes.set_ylabel(literal(wording.shortened(fit.terms[j])))
        mark_zero(axes, horizontal=True)
    if naming:
        figure.legend(drawn, names, loc="outside right center", frameon=False, fontsize=9)
    bands = f"Across {count:,} paths" if count > _MOST_PATHS else f"With {100 * level:g}% confidence bands"
    grid[0].set_title(bands, fontsize=9)
    grid[-1].set_xlabel(literal(time_name or "Row"))
    if not pd.api.types.is_numeric_dtype(time) and isinstance(next(iter(points["time"]), None), str):
        from matplotlib.ticker import MaxNLocator

        grid[-1].xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return figure


def _thinned(count: int) -> slice:
    return slice(None, None, max(1, count // _MOST_POINTS))


def _path(axes: "Axes", time: "pd.Series", coef: np.ndarray, limits: np.ndarray) -> "Artist":
    time, band = time.to_numpy(), _thinned(len(coef))
    (line,) = axes.plot(time, coef, linewidth=1.3)
    axes.fill_between(time[band], *limits[band].T, color=line.get_color(), alpha=0.16, linewidth=0)
    return line


def _quantiles(axes: "Axes", time: "pd.Series", coef: np.ndarray) -> list["Artist"]:
    by_time = time.to_frame().assign(coef=coef).groupby("time", observed=True)["coef"]
    table = by_time.quantile([0.05, 0.25, 0.5, 0.75, 0.95]).unstack()
    table = table.iloc[_thinned(len(table))]
    times, (lowest, low, median, high, highest) = table.index.to_numpy(), table.to_numpy().T
    outer = axes.fill_between(times, lowest, highest, color=BLUE, alpha=0.14, linewidth=0)
    inner = axes.fill_between(times, low, high, color=BLUE, alpha=0.3, linewidth=0)
    return [*axes.plot(times, median, color=BLUE, linewidth=1.5), inner, outer]
