"""A fit as a file, which holds no input rows and no code. docs/results.md describes the format."""

from jaxols.results.storage.archive import FilePath
from jaxols.results.storage.fits import Stored, read, write

__all__ = ["FilePath", "Stored", "read", "write"]
