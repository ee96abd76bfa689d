"""Fits, for reading: as text, and as HTML in a notebook."""

from jaxols.tables.display.document import Summary
from jaxols.tables.display.summaries import premia_summary, summary

__all__ = ["Summary", "premia_summary", "summary"]
