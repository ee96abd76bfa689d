"""Fits, for reading: as text, and as HTML in a notebook."""

from jaxols.results.display.document import Summarised, Summary
from jaxols.results.display.groups import summary_of_groups

__all__ = ["Summarised", "Summary", "summary_of_groups"]
