"""Pictures of a scan's p-values."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxols.results.plots.canvas import BLUE, GREY, RED, literal, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELLS = 1000  # along each axis: a picture cannot show two points in one
_NAMED = 5
_HEIGHT = r"$-\log_{10}\,p$"


def _heights(log_p: np.ndarray) -> np.ndarray:
    """−log₁₀ p. An exact fit is drawn a little above all the others."""
    heights = -log_p / np.log(10)
    is_exact = np.isinf(heights)
    return np.where(is_exact, 1.05 * heights.max(where=~is_exact, initial=10), heights)


def _visible(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The positions of one point in each cell that has any. Both coordinates are at least 0."""
    across, up = ((values * (_CELLS / max(values.max(initial=0), 1e-300))).astype(int) for values in (x, y))
    chosen = np.full((_CELLS + 1, _CELLS + 1), -1)
    chosen[across, up] = np.arange(len(x))
    return chosen[chosen >= 0]


def plot_hits(
    predictor: np.ndarray, log_p: np.ndarray, counts: tuple[int, int], p_max: float | None, labels: Any, title: str
) -> "Figure":
    """Each pair's p-value against its predictor's position, among `counts` of predictors and responses."""
    figure, (axes,) = panels(1, 1, (9, 3.6), title)
    predictor = predictor[~np.isnan(log_p)]
    heights = _heights(log_p[~np.isnan(log_p)])
    shown = _visible(predictor, heights)
    axes.scatter(predictor[shown], heights[shown], s=7, color=BLUE, linewidths=0, rasterized=True)
    if p_max is not None:
        axes.axhline(-np.log10(p_max), color=GREY, linewidth=0.8, label=f"p = {p_max:g}")
    bonferroni = -np.log10(0.05 / max(1, counts[0] * counts[1]))
    axes.axhline(bonferroni, color=RED, linewidth=0.8, linestyle="--", label="5% by Bonferroni")
    named: list[int] = []
    for point in shown[np.argsort(-heights[shown])]:
        if len(named) == _NAMED or heights[point] < bonferroni:
            break
        position = predictor[point]
        if all(abs(position - other) > counts[0] / 15 for other in named):
            named.append(position)
            text = literal(str(position if labels is None else labels[position])[:30])
            axes.annotate(text, (position, heights[point]), (3, 3), textcoords="offset points", fontsize=8)
    axes.set(xlabel="predictor", ylabel=_HEIGHT, xlim=(-0.01 * counts[0] - 0.5, 1.01 * counts[0]))
    figure.legend(frameon=False, fontsize=8, loc="outside lower right", ncols=2)
    return figure


def plot_quantiles(log_p: np.ndarray, title: str) -> "Figure":
    """The sorted p-values against those of the uniform distribution."""
    figure, (axes,) = panels(1, 1, (5, 5), title)
    found = _heights(np.sort(log_p[~np.isnan(log_p)]))
    expected = -np.log10((np.arange(len(found)) + 0.5) / max(1, len(found)))
    shown = _visible(expected, found)
    axes.scatter(expected[shown], found[shown], s=9, color=BLUE, linewidths=0, rasterized=True)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
    axes.set(xlabel=f"expected {_HEIGHT}", ylabel=f"observed {_HEIGHT}")
    return figure
