"""Reads a pandas, polars, pyarrow or Dask table, or files, as typed columns, keys and times, and lays it out."""
