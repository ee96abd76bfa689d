"""Reading and writing CSV and Parquet files."""

from jaxols.files.reading import Files

__all__ = ["Files"]
