"""Absorbed effects, beside pyfixest."""

import warnings
from functools import partial

import numpy as np

import jaxols
from benchmarks import jobs
from benchmarks.measuring import SHAPES, Peer, compare, noted

_YEARS = 10
_ROWS_OF_A_FIRM = 230


def _firms(rng, graph, rows):
    """Each worker's firm in each year: at random, the next one round a ring, or seldom a nearby one."""
    count = rows // _ROWS_OF_A_FIRM
    if graph == "firms at random":
        return rng.integers(count, size=rows)
    if graph == "a ring":
        return np.arange(rows) % count
    moves = np.where(rng.random(rows) < 0.05, rng.integers(-30, 31, rows), 0).reshape(-1, _YEARS)
    return (rng.integers(count, size=(len(moves), 1)) + moves.cumsum(1)).reshape(-1) % count


def _table(rng, factors, **others):
    import pandas as pd

    effects = sum(rng.standard_normal(codes.max() + 1)[codes] for codes in factors.values())
    a, b, noise = rng.standard_normal((3, len(effects)))
    table = pd.DataFrame({**factors, **others, "a": a + effects / 2, "b": b + effects / 2})
    table["y"] = table.a + table.b / 2 + effects + noise
    return table.take(rng.permutation(len(table))).reset_index(drop=True)


def _pyfixest(formula, table, solver, **options):
    import pyfixest

    def run():
        with warnings.catch_warnings(action="ignore"):
            fits = pyfixest.feols(
                formula, table, demeaner=solver, lean=True, copy_data=False, store_data=False, **options
            )
        return [fit.tidy() for fit in (fits.to_list() if "split" in options else [fits])]

    return Peer(
        run, lambda tables: [np.stack([table[name] for table in tables]) for name in ("Estimate", "Std. Error")]
    )


def effects(rng):
    """From a shuffled pandas table to `tidy()`, for workers, years and firms, beside each of pyfixest's solvers.

    On the badly connected graphs, only its LSMR is timed.
    """
    import pyfixest

    formula, solvers = (
        "y ~ a + b | worker + year + firm",
        {"MAP": pyfixest.MapDemeaner(), "LSMR": pyfixest.LsmrDemeaner()},
    )
    for graph in ("firms at random", "a ring", "few movers"):
        smaller = None
        for rows in SHAPES["effects"]:
            worker, year = np.divmod(np.arange(rows), _YEARS)
            table = _table(rng, {"worker": worker, "year": year, "firm": _firms(rng, graph, rows)})
            usable = solvers if graph == "firms at random" else {"LSMR": solvers["LSMR"]}
            peers = {
                f"pyfixest {name}": _pyfixest(formula, table, solver, vcov="iid") for name, solver in usable.items()
            }
            job = jobs.tidy(formula, table)
            row = compare(f"{graph}, {rows:,} rows", job, peers, partial(table.sum), jobs.tidy_answer, 1e-4)
            noted(row, f"peak {(row.peak or np.nan) * 2**20 / table.memory_usage().sum():.1f}× the columns")
            yield noted(row, f"{row.seconds / smaller.seconds:.1f}× a tenth of the rows") if smaller else row
            smaller = row

    rows, formula = 2_000_000, "y ~ a + b | store + week"
    factors = {"store": rng.integers(80, size=rows), "week": rng.integers(120, size=rows)}
    table = _table(rng, factors, brand=rng.integers(200, size=rows))
    peer = {"pyfixest split": _pyfixest(formula, table, solvers["MAP"], vcov={"CRV1": "store"}, split="brand")}
    job = jobs.tidy(formula, table, "brand", cov=jaxols.Cluster("store"))
    yield compare(f"200 groups, {rows:,} rows, clustered", job, peer, partial(table.sum), jobs.tidy_answer, 1e-4)
