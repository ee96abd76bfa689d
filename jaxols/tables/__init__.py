"""Tables and formulas: the interface for pandas, polars, pyarrow, files and Dask."""
