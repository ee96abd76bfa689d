"""Text files, from the path to the table of results."""

import tempfile
from functools import partial
from pathlib import Path

import jaxols
from benchmarks import data
from benchmarks.measuring import Peer, compare, noted


def _answer(table):
    return [table[name].to_numpy() for name in ("coef", "std_error", "p_value")]


def _row(job, path, target, formula, **options):
    import polars as pl

    def tidy(source):
        return jaxols.fit(formula, source, **options).tidy()

    read = partial(pl.read_csv, path)
    peer = {"polars, then fit": Peer(lambda: tidy(read()), _answer)}
    row = compare(job, partial(tidy, path), peer, read, _answer)
    return noted(row, f"{1 / row.speed_up:.2f}× its time; the target is {target}×")


def files(rng):
    """CSV files from the path to `tidy()`, beside polars reading the same files and jaxols fitting its table."""
    import polars as pl

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        columns, formula = data.columns(rng, 2_000_000, 5000, 3)
        pl.DataFrame(columns).write_csv(folder / "long.csv")
        yield _row("one file of 2,000,000 rows, 5,000 groups, 4 terms", folder / "long.csv", 1.5, formula, by="g")

        columns, formula = data.columns(rng, 100_000, 1000, 2)
        for number, part in enumerate(pl.DataFrame(columns).iter_slices(1000)):
            part.write_csv(folder / f"part{number}.csv")
        yield _row("100 files of 1,000 rows, 1,000 groups, 3 terms", str(folder / "part*.csv"), 2, formula, by="g")

        pl.DataFrame(rng.standard_normal((200, 5001))).rename({"column_0": "x"}).write_csv(folder / "wide.csv")
        yield _row("one file of 200 rows, 5,000 responses", folder / "wide.csv", 2, "~ x", responses="column_*")
