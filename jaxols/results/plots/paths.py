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
    clock: np.ndarray | None,
    terms: str | Sequence[str] | None,
    group: choosing.Group | None,
    response: str | None,
    level: float,
) -> "Figure":
    """A figure with a path for each of up to 8 groups, or with the quantiles of more.

    `clock` has each fit's time as a number, which shows the gaps even if the time is text.
    """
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
    points = pd.DataFrame({"fit": fits, "path": path, "time": time, "clock": time if clock is None else clock[fits]})
    points = points.dropna().sort_values("clock", kind="stable")
    count = path.max() + 1
    limits = fit.conf_int(level)

    figure, grid = panels(
        len(chosen), 1, (9, 3.6 if len(chosen) == 1 else 2.4), choosing.title_of(fit, chosen), sharex=True
    )
    for axes, j in zip(grid, chosen, strict=True):
        if count > _MOST_PATHS:
            drawn = _quantiles(axes, points, fit.coef[points["fit"], j])
            names = ["median", "25% to 75%", "5% to 95%"]
        else:
            drawn, names = [], []
            for _, own in points.groupby("path"):
                drawn.append(_path(axes, own, fit.coef[own["fit"], j], limits[own["fit"], j]))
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


def _thinned(times: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fewer of the times and of the `lines` (times, lines), with the ends of every stretch that has values."""
    is_kept = np.zeros(len(times), bool)
    is_kept[:: max(1, len(times) // _MOST_POINTS)] = True
    edges = np.flatnonzero(np.diff(np.isnan(lines[:, 0])))
    is_kept[edges] = is_kept[edges + 1] = True
    return times[is_kept], lines[is_kept]


def _gaps(clock: np.ndarray) -> np.ndarray:
    """The places in increasing times that follow a gap: a step far longer than nine in ten, so not a weekend."""
    steps = np.diff(clock.astype(float))
    if not (steps > 0).any():
        return np.zeros(0, int)
    usual, long = np.quantile(steps[steps > 0], [0.5, 0.9], method="lower")
    return np.flatnonzero(steps > max(1.5 * long, long + 3 * (long - usual))) + 1


def _broken(points: "pd.DataFrame", lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times of the `points` and their `lines` (points, lines), with NaN in each gap, where nothing is drawn."""
    gaps = _gaps(points["clock"].to_numpy())
    times = points["time"].to_numpy()
    return np.insert(times, gaps, times[gaps - 1]), np.insert(lines, gaps, np.nan, axis=0)


def _path(axes: "Axes", points: "pd.DataFrame", coef: np.ndarray, limits: np.ndarray) -> "Artist":
    times, lines = _broken(points, np.column_stack([coef, limits]))
    (line,) = axes.plot(times, lines[:, 0], linewidth=1.3)
    times, band = _thinned(times, lines[:, 1:])
    axes.fill_between(times, *band.T, color=line.get_color(), alpha=0.16, linewidth=0)
    return line


def _quantiles(axes: "Axes", points: "pd.DataFrame", coef: np.ndarray) -> list["Artist"]:
    table = points.assign(coef=coef).groupby("clock")["coef"].quantile([0.05, 0.25, 0.5, 0.75, 0.95]).unstack()
    times, lines = _thinned(*_broken(points.drop_duplicates("clock"), table.to_numpy()))
    lowest, low, median, high, highest = lines.T
    outer = axes.fill_between(times, lowest, highest, color=BLUE, alpha=0.14, linewidth=0)
    inner = axes.fill_between(times, low, high, color=BLUE, alpha=0.3, linewidth=0)
    return [*axes.plot(times, median, color=BLUE, linewidth=1.5), inner, outer]
