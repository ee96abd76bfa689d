"""Pictures of fits, as matplotlib figures."""

from jaxols.results.plots.canvas import draw_to_files_only, save
from jaxols.results.plots.groups import plot_fit
from jaxols.results.plots.paths import plot_rolling

__all__ = ["draw_to_files_only", "plot_fit", "plot_rolling", "save"]
