"""Every interface, on shapes drawn from the seed and on the untidy data that people really have."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxols
from benchmarks import data, jobs, peers, processes
from benchmarks.cpu import in_float64
from benchmarks.measuring import compare, noted


def _draw(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _relative(row, clean, what="its clean twin"):
    return noted(row, f"{row.seconds / clean.seconds:.1f}× {what}")


def arrays(rng):
    """NumPy and JAX arrays, beside NumPy and SciPy giving the same statistics."""
    shapes = [(1, 50, 3), (1, 10**7, _draw(rng, 2, 6)), (_draw(rng, 100, 3000), _draw(rng, 20, 200), 1)]
    for low, high in ((2, 4), (5, 9), (10, 30), (31, 100), (100, 100)):
        terms = _draw(rng, low, high)
        rows = _draw(rng, 4 * terms, 5000)
        shapes.append((max(1, _draw(rng, 10**6, 3 * 10**7) // (rows * terms)), rows, terms))
    for i, shape in enumerate(shapes):
        for dtype, kind in [("float64", "NumPy"), ("float32", "NumPy") if i % 2 else ("float64", "JAX")]:
            X, y = data.batch(rng, *shape, dtype)
            peer = {"NumPy and SciPy": partial(peers.numpy_inference, peers.with_ones(X), y)}
            job = (
                partial(in_float64, jobs.ols(*in_float64(jax.device_put, (X, y)))) if kind == "JAX" else jobs.ols(X, y)
            )
            name = "{} {} {:,} × {:,} × {}".format(kind, dtype, *shape)
            yield compare(name, job, peer, data.read_once(X, y), tolerance=1e-6 if dtype == "float64" else 2e-2)


def tables(rng):
    """Each kind of table, files and the command line, beside polars-ds with any conversion that it needs."""
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    sizes = [(50, 1, 2), (_draw(rng, 10**3, 10**5), _draw(rng, 10, 100), _draw(rng, 1, 5))]
    sizes += [
        (10**7, _draw(rng, 10, 10**5), _draw(rng, 1, 5)),
        (_draw(rng, 10**5, 10**6), _draw(rng, 10, 300), _draw(rng, 12, 99)),
    ]
    for rows, count, regressors in sizes:
        columns, formula = data.columns(rng, rows, count, regressors)
        names, read = list(columns)[2:], data.read_once(*columns.values())
        for kind, make in (("pandas", pd.DataFrame), ("polars", pl.DataFrame), ("pyarrow", pa.table)):
            table = make(columns)
            peer = {"polars-ds": peers.polars_ds(partial(pl.DataFrame, table), names)}
            job = f"{kind} {rows:,} rows, {count:,} groups, {regressors + 1} terms"
            yield compare(job, jobs.tidy(formula, table, "g"), peer, read, jobs.tidy_answer)

    rows, count = _draw(rng, 10**6, 4 * 10**6), _draw(rng, 10**3, 5 * 10**4)
    columns, formula = data.columns(rng, rows, count, 3)
    size, names = f"{rows:,} rows, {count:,} groups, 4 terms", list(columns)[2:]
    with tempfile.TemporaryDirectory() as folder:
        for suffix, scan in (("parquet", pl.scan_parquet), ("csv", pl.scan_csv)):
            path = Path(folder) / f"data.{suffix}"
            getattr(pl.DataFrame(columns), f"write_{suffix}")(path)
            peer = {"polars-ds": peers.polars_ds(partial(scan, path), names)}
            yield compare(
                f"{suffix} {size}",
                jobs.tidy(formula, path, "g"),
                peer,
                lambda s=scan, p=path: s(p).collect(),
                jobs.tidy_answer,
            )
        yield processes.command_line(f"command line, csv {size}", path, formula, names)


def _determined(job, result, groups=None):
    """Coefficients and errors, masked in the groups that were made collinear, where a peer has some other answer."""
    groups = np.arange(len(result[0])) if groups is None else np.asarray(groups)
    is_collinear = (groups % 100 == 0) if "collinear" in job else np.zeros(len(groups), bool)
    return [np.ma.array(array, mask=np.broadcast_to(is_collinear[:, None], array.shape)) for array in result[:2]]


def _twins(layout, clean, twins, row):
    """A `row` for the `clean` data, and for each of its twins."""
    yield (first := row(layout, clean))
    for name, twin in twins.items():
        yield _relative(row(f"the same, {name}", twin), first)


def untidy(rng):
    """Each layout on untidy data, beside its own time on the clean twin. Answers are compared to 4 digits."""
    import polars as pl

    def dense(job, arrays):
        peer = {"NumPy": partial(peers.numpy_untidy, peers.with_ones(arrays[0]), arrays[1])}
        return compare(job, jobs.ols(*arrays), peer, data.read_once(*arrays), partial(_determined, job), 1e-4)

    rows, terms = _draw(rng, 30, 300), _draw(rng, 3, 7)
    X, y = data.batch(rng, 2_000_000 // rows, rows, terms)
    values = data.untidy_values(rng, list(np.moveaxis(X, -1, 0)), y, np.arange(len(y))[:, None] % 100 == 0)
    twins = {name: (np.stack(x, -1), response) for name, x, response in values}
    yield from _twins(f"dense {len(y):,} × {rows} × {terms}", (X, y), twins, dense)

    rows, count, window = _draw(rng, 10**6, 4 * 10**6), _draw(rng, 10**3, 2 * 10**4), _draw(rng, 30, 200)
    columns, formula = data.columns(rng, rows, count, terms - 1)
    table, names, g = pl.DataFrame(columns), list(columns)[2:], columns["g"]
    values = data.untidy_values(rng, [columns[name] for name in names], columns["y"], g % 100 == 0)
    twins = {
        name: pl.DataFrame({"g": g, "y": response, **dict(zip(names, x, strict=True))}, nan_to_null=True)
        for name, x, response in values
    }
    twins["string keys"] = table.with_columns(g=pl.format("customer-{}", "g"))
    skewed = np.r_[np.arange(20 * count) % count, (count * rng.uniform(size=rows - 20 * count) ** 6).astype(int)]
    twins["skewed groups"] = table.with_columns(g=rng.permutation(skewed))

    def groups(job, table, formula=formula, design=lambda table: table):
        regressors = [name for name in design(table[:1000]).columns if name not in ("g", "y")]
        peer = {"polars-ds": peers.polars_ds(lambda: design(table).drop_nulls(), regressors)}
        read = table.select(pl.selectors.numeric()).sum
        return compare(
            job, jobs.tidy(formula, table, "g"), peer, read, lambda r: _determined(job, jobs.tidy_answer(r)), 1e-4
        )

    def windows(job, table):
        options = {"min_periods": 20, "null_policy": "drop_window"}
        peer = {"polars-ols": peers.polars_rolling(table, names, window, "g", **options)}
        ours = jobs.rolling(formula, table, by="g", window=window, min_obs=20)
        return compare(
            job,
            ours,
            peer,
            table.select(pl.selectors.numeric()).sum,
            partial(_determined, job, groups=table["g"]),
            1e-4,
        )

    size = f"{rows:,} rows, {count:,} groups, {terms} terms"
    yield from _twins(f"groups: {size}", table, twins, groups)
    yield from _twins(f"windows of {window}: {size}", table, twins, windows)

    def with_dummies(table):
        return table.with_columns(**{f"m{i}": (pl.col("month") == i) * 1.0 for i in range(1, 12)}).drop("month")

    table = table.with_columns(g=g % (rows // 1000), month=rng.integers(12, size=rows))
    yield (clean := groups("groups of 1,000 rows, with 11 more numeric terms", with_dummies(table), "y ~ ."))
    yield _relative(groups("the same, as a factor", table, formula + " + C(month)", with_dummies), clean)


def features(rng):
    """What can be asked of a fit. The peer is a statsmodels loop over some ready designs, scaled up."""
    import pandas as pd

    rows, count = _draw(rng, 10**6, 2 * 10**6), _draw(rng, 10**3, 10**4)
    columns, formula = data.columns(rng, rows, count, 3)
    table = pd.DataFrame(columns).assign(day=pd.Timestamp("2000") + pd.to_timedelta(rng.integers(2000, size=rows), "D"))
    fit, read, some = jaxols.fit(formula, table, "g"), data.read_once(*columns.values()), table.g < 50
    ours = {
        "test": (partial(fit.test, "x0 = x1", "x2 = 0"), "f_value"),
        "contrast": (partial(fit.contrast, "x0 - x1"), "std_error"),
        "anova": (partial(fit.anova, "y ~ x0"), "f_value"),
        "predict": (partial(fit.predict, table, "prediction"), "low"),
        "augment": (fit.augment, "cooks_d"),
        "diagnostics": (fit.diagnostics, "durbin_watson"),
        "vif": (fit.vif, "vif"),
        "fit and glance": (lambda: jaxols.fit(formula, table, "g").glance(), "loglik"),
    }
    loops = peers.statsmodels_features(table[some], 50 / count)
    yield (plain := compare(f"{rows:,} rows, {count:,} groups", jobs.tidy(formula, table, "g"), None, read))
    for name, (job, column) in ours.items():
        row = compare(name, job, {"statsmodels": loops[name]}, read, partial(_by_group, column))
        yield _relative(row, plain, "the fit")
    for name, job in {
        "adjusted p-values": partial(fit.tidy, adjust="bh"),
        "summary": lambda: str(fit.summary()),
        "Fama-MacBeth": lambda: jaxols.fama_macbeth(formula, table, "day", 6).tidy(),
        "calendar windows": jobs.rolling(formula, table, "g", "day", "2y"),
        "exponential weights": jobs.rolling(formula, table, "g", "day", halflife="180d"),
    }.items():
        yield _relative(compare(name, job, None, read), plain, "the fit")


def _by_group(column, table):
    return [table.sort_values("g", kind="stable")[column]]


def scaling(rng):
    """Ten times the rows, for each layout; and memory when one group holds half of them."""
    import polars as pl

    def grouped(rows):
        columns, formula = data.columns(rng, rows, rows // 100, 3)
        return formula, pl.DataFrame(columns)

    for layout, job in {
        "dense": lambda rows: jobs.ols(*data.batch(rng, rows // 100, 100, 4)),
        "groups": lambda rows: jobs.tidy(*grouped(rows), "g"),
        "windows": lambda rows: jobs.rolling(*grouped(rows), window=100),
        "responses": lambda rows: jobs.ols(rng.standard_normal((100, 3)), rng.standard_normal((rows // 100, 100))),
    }.items():
        small, large = (compare(f"{layout}, {rows:,} rows", job(rows)) for rows in (10**6, 10**7))
        yield from (small, _relative(large, small, "a tenth of the rows"))

    columns, formula = data.columns(rng, 20_000_000, 1_000_000, 3)
    columns["g"][::2] = 0
    table, size = pl.DataFrame(columns), sum(column.nbytes for column in columns.values())
    for job, run in {
        "20,000,000 rows: half in one group, half in a million": lambda: jobs.statistics(
            jaxols.fit(formula, table, "g")
        ),
        "the same, with its 4,000,000-row tidy table": jobs.tidy(formula, table, "g"),
    }.items():
        row = compare(job, run)
        yield noted(row, f"peak {(row.peak or np.nan) * 2**20 / size:.2f}× the input")
