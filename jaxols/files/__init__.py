"""Reading tables from files, and writing results to them."""

from jaxols.files.reading import Files

__all__ = ["Files"]
