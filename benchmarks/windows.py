"""What rolling fits give besides their coefficients: residuals, contrasts and robust errors; and windows under jit."""

import jax
import numpy as np

import jaxols
from benchmarks import data, jobs
from benchmarks.measuring import Peer, compare, noted
from jaxols.runtime.context import eager_x64

ROWS, WINDOW = 1_000_000, 252
PEER_ROWS = 5_000


def statsmodels_white(X, y):
    """`RollingOLS` on the first rows. Its only robust errors are HC0, so they are scaled to HC1."""
    from statsmodels.regression.rolling import RollingOLS

    design = np.column_stack([np.ones(PEER_ROWS), X[:PEER_ROWS]])

    def run():
        fit = RollingOLS(y[:PEER_ROWS], design, WINDOW).fit(cov_type="HC0")
        return fit.params, fit.bse * np.sqrt(WINDOW / (WINDOW - design.shape[1]))

    return Peer(run, share=PEER_ROWS / len(y))


def windows(rng):
    """Windows of 252 rows. The targets: `augment` adds at most 30% to the fit, and HC1 is 50× statsmodels."""
    import polars as pl

    for regressors in (1, 3):
        columns, formula = data.columns(rng, ROWS, 1, regressors)
        table = pl.DataFrame(columns)
        X, y = table.select(list(columns)[2:]).to_numpy(), columns["y"]
        plain = compare(
            f"{ROWS:,} windows, {regressors} regressors, lag 1", jobs.rolling(formula, table, window=WINDOW, lag=1)
        )
        yield plain

        fit = jaxols.rolling(formula, table, window=WINDOW, lag=1)
        for name, job in {"augment": fit.augment, "contrast": lambda fit=fit: fit.contrast("Intercept + x0")}.items():
            row = compare(f"its {name}", job)
            yield noted(row, f"adds {row.seconds / plain.seconds:.0%} to the fit")

        peer = {"statsmodels RollingOLS": statsmodels_white(X, y)}
        yield compare("the same with HC1, no lag", jobs.rolling(formula, table, window=WINDOW, cov="HC1"), peer)
        for cov in ("HC3", jaxols.HAC(5)):
            yield compare(
                f"a tenth of them with {cov}", jobs.rolling(formula, table[: ROWS // 10], window=WINDOW, cov=cov)
            )

        traced = jax.jit(lambda X, y: jaxols.rolling_ols(X, y, WINDOW).coef)
        with eager_x64():
            arrays = jax.device_put((X, y))
            row = compare("the coefficients of all, under jit", lambda arrays=arrays, traced=traced: traced(*arrays))
        yield row
