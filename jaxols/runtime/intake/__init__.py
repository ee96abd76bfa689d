"""The one way in for arrays, from NumPy, JAX, pandas, polars, Arrow, xarray, Dask or lists.

`containers` reads an argument as a `Given`, which keeps all that it carries: what is missing, labels, categories,
time units and precision. `meanings` takes that as numbers, clusters or times, and refuses by name what cannot be.
`alignment` checks that the labels of a call's arguments agree. No library is imported before its own objects arrive.
"""
