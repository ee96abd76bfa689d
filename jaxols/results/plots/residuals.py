"""The four classical pictures of one fit's residuals."""

from typing import TYPE_CHECKING

import numpy as np

from jaxols.results.display import wording
from jaxols.results.labelled import Labelled
from jaxols.results.plots.canvas import BLUE, GREY, RED, mark_zero, panels

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_POINTS = 20_000
_EXTREMES = 200


def _drawn(*columns: np.ndarray) -> np.ndarray:
    """Every row; or of very many, an even sample and the most extreme of each column."""
    count = len(columns[0])
    if count <= _MOST_POINTS:
        return np.arange(count)
    extremes = [np.argsort(-np.abs(column))[:_EXTREMES] for column in columns]
    return np.unique(np.concatenate([np.linspace(0, count - 1, _MOST_POINTS).astype(int), *extremes]))


def plot_residuals(fit: Labelled, index: int, table: "pd.DataFrame") -> "Figure":
    """A figure of fit number `index`, whose rows of `augment()` are in `table`."""
    from scipy.special import ndtri

    table = table[np.isfinite(table["resid"])]
    fitted, resid, standard, leverage, cooks = (
        table[name].to_numpy() for name in ("fitted", "resid", "std_resid", "leverage", "cooks_d")
    )
    has_leverage = bool(np.isfinite(leverage).any())
    if not has_leverage:  # as with several absorbed factors, or instruments
        standard = resid / (np.sqrt(np.mean(resid**2)) or 1) if len(resid) else resid
    known = max(np.isfinite(standard).sum(), 1)
    normal = ndtri((standard.argsort().argsort() + 0.5) / known)
    rows = _drawn(standard, leverage)
    sampled = f" ({len(rows):,} of {len(table):,} rows)" if len(rows) < len(table) else ""
    figure, grid = panels(
        4, 2, (4.2, 3.2), ": ".join(filter(None, [fit.formula, *wording.names_of(fit, [index])])) + sampled
    )
    pictures = [
        ("Residuals against fit", "Fitted value", fitted, "Residual", resid),
        ("Normal Q-Q", "Normal quantile", normal, "Standardised residual", standard),
        ("Scale and location", "Fitted value", fitted, "√|standardised residual|", np.sqrt(np.abs(standard))),
        ("Influence (red: Cook's distance over 0.5)", "Leverage", leverage, "Standardised residual", standard),
    ]
    colours = np.where(cooks[rows] > 0.5, RED, BLUE)
    size, opacity = (18, 0.85) if len(rows) < 500 else (5, 0.35)
    for axes, (title, x_name, x, y_name, y) in zip(grid, pictures, strict=True):
        axes.scatter(x[rows], y[rows], c=colours, s=size, alpha=opacity, linewidths=0)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel=x_name, ylabel=y_name)
    grid[1].axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
    mark_zero(grid[0], horizontal=True)
    mark_zero(grid[3], horizontal=True)
    grid[3].set_visible(has_leverage)
    return figure
