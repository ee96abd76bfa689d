"""What is done with a fit afterwards: predicting, saving, loading and shrinking."""

import tempfile
from pathlib import Path

import numpy as np

import jaxols
from benchmarks.measuring import Peer, compare, noted

_ROWS = 4_000_000
_SHAPES = [(4000, 1, False), (4000, 3, False), (4000, 3, True), (1, 3, True), (4000, 12, True)]


def _table(rng, groups, regressors, is_sorted=False, rows=_ROWS):
    import polars as pl

    keys = rng.integers(groups, size=rows)
    columns = {f"x{j}": rng.normal(size=rows) for j in range(regressors)}
    y = sum(columns.values()) + rng.normal(size=rows)
    return pl.DataFrame({"g": np.sort(keys) if is_sorted else keys, "y": y, **columns})


def _joined(fit, table):
    """The usual way by hand, which gives no standard errors: join the coefficients, and multiply."""
    import polars as pl

    slopes = (pl.col(term) * pl.col(f"{term}_coef") for term in fit.terms[1:])
    rows = table.join(fit.wide(suffix="_coef"), on="g", how="left", maintain_order="left")
    return rows.select("g", fitted=sum(slopes, pl.col("Intercept_coef")))


def _fitted(table):
    return (table["fitted"].to_numpy(),)


def results(rng):
    """`predict`, with standard errors, on the rows that were fitted; it should take at most 2× the fit. Then files."""
    for groups, regressors, is_sorted in _SHAPES:
        table = _table(rng, groups, regressors, is_sorted)
        size = f"{_ROWS:,} {'sorted' if is_sorted else 'shuffled'} rows, {groups:,} groups, {regressors} regressors"
        fit = jaxols.fit("y ~ .", table, by="g")
        fitting = compare("fit", lambda table=table: jaxols.fit("y ~ .", table, by="g").coef)
        peers = {"polars join, without errors": Peer(lambda fit=fit, table=table: _joined(fit, table), _fitted)}
        row = compare(f"predict, {size}", lambda fit=fit, table=table: fit.predict(table), peers, table.sum, _fitted)
        yield noted(row, f"{row.seconds / fitting.seconds:.1f}× the fit")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.jaxols")
        for rows in (_ROWS // 100, _ROWS):
            fit = jaxols.fit("y ~ .", _table(rng, 1000, 3, rows=rows), by="g")
            row = compare(f"save 1,000 fits of {rows:,} rows", lambda fit=fit: fit.save(path))
            yield noted(row, f"{path.stat().st_size / 1e6:.2f} MB")
        yield compare("load them", lambda: jaxols.load(path).coef)

    fit = jaxols.fit("y ~ .", _table(rng, 100_000, 1), by="g")
    yield compare("shrink 100,000 fits", lambda: fit.shrink("x0"))
