"""Fits, for reading: as text, and as HTML in a notebook."""

from jaxols.results.display.document import Summary
from jaxols.results.display.summaries import premia_summary, summary

__all__ = ["Summary", "premia_summary", "summary"]
