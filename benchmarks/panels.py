"""Formulas that follow a unit through time, and a caller's own functions."""

import numpy as np

from benchmarks import data, jobs
from benchmarks.measuring import SHAPES, Peer, compare, noted


def hinge(values):
    return np.maximum(values - 0.5, 0)


def panels(rng):
    """A shuffled panel. The peer makes the column in polars, and then gives it to jaxols."""
    import polars as pl

    for units, periods in SHAPES["panels"]:
        rows = units * periods
        firm, day = np.divmod(rng.permutation(rows), periods)
        table = pl.DataFrame(
            {"g": firm, "day": day.astype("M8[D]"), **dict(zip("xy", rng.random((2, rows)), strict=True))}
        )
        size, read = f"{rows:,} rows, {units:,} units", table.select("x", "y").sum

        def shifted(table=table):
            ordered = table.sort("g", "day").with_columns(x=pl.col("x").shift().over("g"))
            return jobs.tidy("y ~ x", ordered, "g")()

        peer = {"polars sort and shift": Peer(shifted, jobs.tidy_answer)}
        yield compare(f"lag, {size}", jobs.tidy("y ~ lag(x)", table, "g", time="day"), peer, read, jobs.tidy_answer)

    columns, _ = data.columns(rng, 4_000_000, 4000, 1)
    table = pl.DataFrame(columns)
    yield (
        known := compare("np.maximum(x - 0.5, 0), 4,000,000 rows", jobs.tidy("y ~ np.maximum(x0 - 0.5, 0)", table, "g"))
    )
    row = compare("the same, in a function of the caller's", jobs.tidy("y ~ hinge(x0)", table, "g", context=globals()))
    yield noted(row, f"{row.seconds / known.seconds:.1f}× the first")
