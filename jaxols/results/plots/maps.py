"""The coefficients of a cube: a map over two dimensions, or a line along one."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from jaxols.results.plots.canvas import BLUE, literal, mark_zero, panels

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ACROSS = ("lon", "longitude", "x", "rlon")
_UP = ("lat", "latitude", "y", "rlat")
_MOST_TICKS = 12
_PALE = 0.3


def _positions(found: "xr.Dataset", dim: Hashable, axes: "Axes", which: str) -> np.ndarray:
    """Where a dimension's cells go. Labels that are not numbers or dates in order are spaced evenly."""
    axis = getattr(axes, f"{which}axis")
    labels = found[dim].values
    axis.set_label_text(literal(str(dim)))
    index = found[dim].to_index()
    is_in_order = index.is_monotonic_increasing or index.is_monotonic_decreasing
    if labels.dtype.kind in "fiuM" and is_in_order and index.is_unique:
        return labels
    shown = np.arange(0, len(labels), -(-len(labels) // _MOST_TICKS))
    axis.set_ticks(shown, [literal(str(label)) for label in labels[shown]])
    return np.arange(len(labels))


def _draw_map(axes: "Axes", found: "xr.Dataset") -> None:
    up, across = found["coef"].dims
    if str(up).lower() in _ACROSS or str(across).lower() in _UP:
        up, across = across, up
    coef, low, high = (found[name].transpose(up, across).values for name in ("coef", "conf_low", "conf_high"))
    known = coef[np.isfinite(coef)]
    least, most = np.percentile(known, [2, 98]) if len(known) else (-1, 1)  # a few wild fits must not set the scale
    colours = "viridis"
    if least <= 0 <= most:
        most = max(-least, most) or 1
        least = -most
        colours = "RdBu_r"
    x, y = _positions(found, across, axes, "x"), _positions(found, up, axes, "y")
    alpha = np.where((low > 0) | (high < 0), 1, _PALE)
    axes.set_facecolor("#d9dbde")
    axes.pcolormesh(x, y, np.where(np.isfinite(coef), 0, np.nan), cmap="binary", shading="nearest", rasterized=True)
    mesh = axes.pcolormesh(
        x, y, coef, alpha=alpha, cmap=colours, vmin=least, vmax=most, shading="nearest", rasterized=True
    )
    axes.figure.colorbar(mesh, ax=axes, extend="both")


def _draw_line(axes: "Axes", found: "xr.Dataset") -> None:
    x = _positions(found, found["coef"].dims[0], axes, "x")
    axes.fill_between(x, found["conf_low"].values, found["conf_high"].values, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(x, found["coef"].values, color=BLUE, marker="." if len(x) < 50 else "")
    mark_zero(axes, horizontal=True)


def plot_grid(found: "xr.Dataset", title: str, level: float) -> "Figure":
    """A panel for each term of a dataset that has `coef` and its confidence limits."""
    is_map = found["coef"].ndim == 3
    figure, grid = panels(found.sizes["term"], 2, (5.5, 3.6), title)
    for position, axes in enumerate(grid):
        (_draw_map if is_map else _draw_line)(axes, found.isel(term=position))
        axes.set_title(literal(str(found["term"].values[position])), fontsize=10)
    if is_map:
        figure.supxlabel(f"Pale: the {100 * level:g}% interval includes 0. Grey: no estimate.", fontsize=9)
    return figure
