"""Coefficients across groups: each by name, ranked, or as a distribution."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxols.results import choosing
from jaxols.results.display import wording
from jaxols.results.labelled import Labelled
from jaxols.results.plots.canvas import BLUE, GREY, RED, literal, mark_zero, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NAMED = 40
_MOST_RANKED = 400
_ENDS_NAMED = 3


def plot_coefficients(
    fit: Labelled, fits: np.ndarray, terms: str | Sequence[str] | None, level: float, kind: str | None
) -> "Figure":
    """A figure of the coefficients of some `fits`. The other arguments are those of `TableFit.plot`."""
    if kind not in (None, "coefficients", "distribution"):
        raise ValueError(f"kind must be 'coefficients', 'distribution' or 'residuals', not {kind!r}")
    if kind == "distribution" or (kind is None and len(fits) > _MOST_RANKED):
        return _distributions(fit, fits, choosing.terms_of(fit.terms, terms))
    if len(fits) == 1:
        return _terms_of_one(fit, int(fits[0]), choosing.terms_of(fit.terms, terms, MOST_NAMED), level)
    draw = _named if len(fits) <= MOST_NAMED else _ranked
    return draw(fit, fits, choosing.terms_of(fit.terms, terms), level)


def _title(fit: Labelled, terms: list[int]) -> str:
    title = choosing.title_of(fit, terms)
    return f"{title}, by {', '.join(fit.by)}" if fit.by else title


def caption(level: float) -> str:
    """What the bars and their colours mean."""
    return f"with {100 * level:g}% interval (grey if it covers 0)"


def _colours(limits: np.ndarray) -> np.ndarray:
    return np.where((limits[:, 0] > 0) | (limits[:, 1] < 0), BLUE, GREY)


def forest(axes: "Axes", names: Sequence[str], coef: np.ndarray, limits: np.ndarray) -> None:
    """Draw each coefficient with its limits, one below another, and with their names if there is room."""
    places = np.arange(len(names))
    colours = _colours(limits)
    axes.hlines(places, limits[:, 0], limits[:, 1], colors=colours, linewidth=1.4)
    axes.scatter(coef, places, c=colours, s=18, zorder=3)
    named = len(names) if len(names) <= MOST_NAMED else 0
    axes.set_yticks(places[:named], list(map(literal, names[:named])))
    axes.set_ylim(len(names) - 0.5, -0.5)
    mark_zero(axes, horizontal=False)


def _terms_of_one(fit: Labelled, index: int, terms: list[int], level: float) -> "Figure":
    limits = fit.conf_int(level)[index, terms]
    title = ": ".join(filter(None, [choosing.title_of(fit, terms), *wording.names_of(fit, [index])]))
    figure, (axes,) = panels(1, 1, (7, 1.2 + 0.25 * len(terms)), title)
    forest(axes, [wording.shortened(fit.terms[j]) for j in terms], fit.coef[index, terms], limits)
    axes.set_xlabel(f"Coefficient, {caption(level)}")
    return figure


def _named(fit: Labelled, fits: np.ndarray, terms: list[int], level: float) -> "Figure":
    fits = fits[np.argsort(-fit.coef[fits, terms[0]], kind="stable")]
    limits = fit.conf_int(level)[fits]
    names = wording.names_of(fit, fits)
    figure, grid = panels(len(terms), 3, (3.8, 1.4 + 0.2 * len(fits)), _title(fit, terms), sharey=True)
    for axes, j in zip(grid, terms, strict=True):
        forest(axes, names, fit.coef[fits, j], limits[:, j])
        axes.set_xlabel(literal(fit.terms[j]))
    figure.supxlabel(f"Coefficient, {caption(level)}", fontsize=9)
    return figure


def _ranked(fit: Labelled, fits: np.ndarray, terms: list[int], level: float) -> "Figure":
    limits = fit.conf_int(level)
    figure, grid = panels(len(terms), 2, (6, 3.8), _title(fit, terms))
    for axes, j in zip(grid, terms, strict=True):
        known = fits[np.isfinite(fit.coef[fits, j])]
        known = known[np.argsort(fit.coef[known, j], kind="stable")]
        places = np.arange(1, len(known) + 1)
        colours = _colours(limits[known, j])
        axes.vlines(places, limits[known, j, 0], limits[known, j, 1], colors=colours, linewidth=1, alpha=0.55)
        axes.scatter(places, fit.coef[known, j], c=colours, s=7, zorder=3)
        axes.set_ylabel(literal(f"Coefficient of {fit.terms[j]}"))
        axes.set_xlabel(f"{len(known):,} fits in order, each {caption(level)}", fontsize=9)
        mark_zero(axes, horizontal=True)
        _list_end(axes, "Highest", fit, known[::-1][:_ENDS_NAMED], j, (0.03, 0.97), "left", "top")
        _list_end(axes, "Lowest", fit, known[:_ENDS_NAMED], j, (0.97, 0.03), "right", "bottom")
    return figure


def _list_end(
    axes: "Axes",
    heading: str,
    fit: Labelled,
    fits: np.ndarray,
    term: int,
    corner: tuple[float, float],
    ha: str,
    va: str,
) -> None:
    named = zip(wording.names_of(fit, fits), fit.coef[fits, term], strict=True)
    lines = [f"{heading}:", *(literal(f"{name}  {value:.3g}") for name, value in named)]
    axes.text(*corner, "\n".join(lines), transform=axes.transAxes, ha=ha, va=va, fontsize=8.5)


def _distributions(fit: Labelled, fits: np.ndarray, terms: list[int]) -> "Figure":
    figure, grid = panels(len(terms), 3, (4.2, 3.4), _title(fit, terms))
    for axes, j in zip(grid, terms, strict=True):
        values = fit.coef[fits, j]
        values = values[np.isfinite(values)]
        axes.set(xlabel=literal(f"Coefficient of {fit.terms[j]}"), ylabel="Fits")
        if not len(values):
            axes.set_title("No fit estimates this term", fontsize=9)
            continue
        # A few wild fits must not squeeze all others into one bar.
        low, median, high = np.percentile(values, [5, 50, 95])
        reach = max(high - low, 1e-6 * abs(median)) or 1.0
        shown = values[(values >= low - reach) & (values <= high + reach)]
        span = min(shown.min(), median - reach / 4), max(shown.max(), median + reach / 4)
        axes.hist(shown, bins=int(np.clip(np.sqrt(len(shown)), 10, 80)), range=span, color=BLUE)
        axes.axvline(median, color=RED, linewidth=1.2)
        outside = f"; {len(values) - len(shown):,} out of view" if len(shown) < len(values) else ""
        axes.set_title(f"{len(values):,} fits, median {median:.3g}{outside}", fontsize=9)
    return figure
