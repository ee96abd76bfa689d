"""The fixed shapes on a CPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxols
from benchmarks import data, jobs, peers
from benchmarks.measuring import SHAPES, Peer, compare, noted
from jaxols.runtime.context import eager_x64


@jax.jit
@jax.vmap
def by_qr(X, y):
    Q, R = jnp.linalg.qr(X)
    return (jax.scipy.linalg.solve_triangular(R, Q.T @ y),)


def in_float64(function, *arguments):
    with eager_x64():
        return jax.block_until_ready(function(*arguments))


def dense(rng):
    """NumPy arrays in and out. The peers give coefficients only."""
    for shape in SHAPES["dense"]:
        X, y = data.batch(rng, *shape)
        design = peers.with_ones(X)
        others = {
            "NumPy normal equations": partial(peers.normal_equations, design, y),
            "vmap(qr)": partial(in_float64, by_qr, design, y),
        }
        yield compare("dense {:,} × {:,} × {}".format(*shape), jobs.ols(X, y), others, data.read_once(X, y))


def groups(rng):
    """`fit(...).tidy()` on a shuffled polars table."""
    import polars as pl

    for rows, count, regressors in SHAPES["groups"]:
        columns, formula = data.columns(rng, rows, count, regressors)
        table = pl.DataFrame(columns)
        others = {"polars-ds": peers.polars_ds(lambda table=table: table, list(columns)[2:])}
        if regressors == 1:
            others = {"DuckDB": peers.duckdb_slope(table, False), "DuckDB's own copy": peers.duckdb_slope(table, True)}
        job = f"{rows:,} rows, {count:,} groups, {regressors} regressors"
        yield compare(job, jobs.tidy(formula, table, "g"), others, data.read_once(*columns.values()), jobs.tidy_answer)


def robust(rng):
    """Each covariance on a panel, beside statsmodels loops over some of its groups, scaled up.

    One loop takes the same table and formula. The other is given a ready NumPy design for each group.
    """
    import pandas as pd

    for rows, count, regressors in SHAPES["robust"]:
        columns, formula = data.columns(rng, rows, count, regressors, shuffled=False)
        table = pd.DataFrame(columns).assign(firm=rng.integers(10, size=rows))
        some = [part for _, part in table[table.g < count // 20].groupby("g")]
        designs, responses = (
            [peers.with_ones(p[list(columns)[2:]].to_numpy()) for p in some],
            [p.y.to_numpy() for p in some],
        )
        firms, classical = [p.firm.to_numpy() for p in some], None
        for cov, options in (
            ("classical", lambda i: {}),
            ("HC1", lambda i: {"cov_type": "HC1"}),
            ("HC3", lambda i: {"cov_type": "HC3"}),
            (jaxols.Cluster("firm"), lambda i, firms=firms: {"cov_type": "cluster", "cov_kwds": {"groups": firms[i]}}),
            (jaxols.HAC(5), lambda i: {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
        ):
            loop = {
                "statsmodels on arrays": peers.statsmodels_loop(designs, responses, options, 1 / 20),
                "statsmodels on the table": peers.statsmodels_groups(
                    formula, table[table.g < count // 100], options, 1 / 100
                ),
            }
            row = compare(
                f"{rows:,} rows, {count:,} groups, {cov}",
                jobs.tidy(formula, table, "g", cov=cov),
                loop,
                None,
                jobs.tidy_answer,
            )
            classical = classical or row.seconds
            yield noted(row, f"{row.seconds / classical:.1f}× the classical fit")


def gradient(rng):
    """The gradient of a loss on the coefficients, in X and y, beside the same fit under jit."""
    for shape in SHAPES["gradient"]:
        arrays = in_float64(jax.device_put, data.batch(rng, *shape))
        fit = jax.jit(lambda X, y: jobs.statistics(jaxols.ols(X, y)))
        grad = jax.jit(jax.grad(lambda X, y: jnp.sum(jaxols.ols(X, y).coef ** 2), (0, 1)))
        alone = compare("jit(ols) {:,} × {:,} × {}".format(*shape), partial(in_float64, fit, *arrays))
        row = compare("its gradient", partial(in_float64, grad, *arrays))
        copy = compare("only writing arrays of its size", partial(in_float64, jax.jit(lambda X, y: (-X, -y)), *arrays))
        yield from (alone, noted(row, f"{row.seconds / alone.seconds:.1f} fits"), copy)


def rolling(rng):
    """With standard errors. The peer gives coefficients only."""
    import polars as pl

    for rows, regressors, window in SHAPES["rolling"]:
        columns, formula = data.columns(rng, rows, 1, regressors)
        table = pl.DataFrame(columns)
        peer = {"polars-ols": peers.polars_rolling(table, list(columns)[2:], window)}
        job = f"{rows:,} windows of {window:,}, {regressors} regressors"
        yield compare(
            job, jobs.rolling(formula, table, window=window), peer, data.read_once(*list(columns.values())[1:])
        )


def responses(rng):
    """One design against many responses."""
    for count, rows, terms in SHAPES["responses"]:
        X, Y = rng.standard_normal((rows, terms - 1)), rng.standard_normal((count, rows))
        peer = {"NumPy and SciPy": Peer(partial(peers.numpy_inference, peers.with_ones(X), Y))}
        clean = compare(f"{count:,} responses × {rows} × {terms}", jobs.ols(X, Y), peer, data.read_once(Y))
        yield clean
        close = rng.standard_normal((count, terms - 1)) @ X.T + 1e-4 * Y
        peer = {"NumPy and SciPy": Peer(partial(peers.numpy_inference, peers.with_ones(X), close), lambda r: r[:2])}
        row = compare("the same, R² near 1", jobs.ols(X, close), peer, data.read_once(close), tolerance=1e-4)
        yield noted(row, f"{row.seconds / clean.seconds:.1f}× the first")
        Y[rng.uniform(size=Y.shape) < 0.05] = np.nan
        peer = {"NumPy": Peer(partial(peers.numpy_untidy, peers.with_ones(X), Y[: count // 20]), share=1 / 20)}
        row = compare("the same, 5% missing", jobs.ols(X, Y), peer, data.read_once(Y))
        yield noted(row, f"{row.seconds / clean.seconds:.1f}× the first")
