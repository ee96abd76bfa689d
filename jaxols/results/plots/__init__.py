"""Pictures of fits, as matplotlib figures."""

from jaxols.results.plots.canvas import draw_to_files_only, save
from jaxols.results.plots.groups import plot_coefficients
from jaxols.results.plots.paths import plot_rolling
from jaxols.results.plots.premia import plot_periods, plot_premia_of_groups
from jaxols.results.plots.residuals import plot_residuals

__all__ = [
    "draw_to_files_only",
    "plot_coefficients",
    "plot_periods",
    "plot_premia_of_groups",
    "plot_residuals",
    "plot_rolling",
    "save",
]
