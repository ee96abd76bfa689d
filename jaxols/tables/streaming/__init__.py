"""Tables that are read a part at a time, and again for each pass: large files and Dask DataFrames."""
