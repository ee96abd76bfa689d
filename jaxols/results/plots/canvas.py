"""Figures in one style. matplotlib is an extra, so it is imported on first use."""

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from jaxols.messages import printable
from jaxols.runtime.counting import ceil_div

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, GREY, RED = "#1f5fa8", "#8a8f98", "#c8442f"


def _pyplot() -> ModuleType:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError("plots need matplotlib, the extra named plot: pip install matplotlib") from None
    return pyplot


def draw_to_files_only() -> None:
    """Keep matplotlib from looking for a screen."""
    _pyplot().switch_backend("agg")


def save(figure: "Figure", path: Path) -> None:
    """Write a figure to a file, and close it."""
    try:
        figure.savefig(path, dpi=130)
    finally:
        _pyplot().close(figure)


def literal(text: str) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    return printable(text).replace("$", r"\$")


def panels(
    count: int, across: int, size: tuple[float, float], title: str, **sharing: bool
) -> tuple["Figure", list["Axes"]]:
    """A figure with `count` panels of `size` inches, at most `across` in a row."""
    pyplot = _pyplot()
    across = min(count, across)
    down = ceil_div(count, across)
    inches = (max(size[0] * across, 7.5), size[1] * down + 0.5)
    figure, grid = pyplot.subplots(down, across, figsize=inches, squeeze=False, layout="constrained", **sharing)
    if "inline" in pyplot.get_backend():  # a notebook would show the figure twice
        pyplot.close(figure)
    figure.suptitle(literal(title if len(title) < 90 else title[:87] + "..."), fontsize=11)
    for unused in grid.flat[count:]:
        unused.remove()
    for axes in grid.flat[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, list(grid.flat[:count])


def mark_zero(axes: "Axes", horizontal: bool) -> None:
    """A line at 0, which does not widen the view to reach it."""
    low, high = axes.get_ylim() if horizontal else axes.get_xlim()
    if low < 0 < high:
        (axes.axhline if horizontal else axes.axvline)(0, color=GREY, linewidth=0.8, zorder=0)
