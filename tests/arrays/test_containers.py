"""Every container and type gives the answer of the plain numbers, or an error that says what to do."""

import datetime
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import close, needs

import jaxols

ROWS = 12
STEPS = np.array([0, 1, 2, 4, 5, 7, 8, 9, 11, 14, 15, 17])
OTHER = np.cos(np.arange(ROWS))
NOISE = np.sin(3.0 * np.arange(ROWS))
GONE = np.arange(ROWS) == 3
DATES = np.datetime64("2024-01-01") + STEPS.astype("m8[D]")


def table_of(library, **columns):
    return {"pandas": pd.DataFrame, "arrow": pa.table}.get(library, lambda c: needs("polars").DataFrame(c))(columns)


def lazily(array):
    return needs("dask.array").from_array(array, chunks=5, asarray=False)


def labelled(array):
    return needs("xarray").DataArray(array, dims=("time", "term")[: array.ndim], coords={"time": np.arange(ROWS)})


# Each makes a line of values, and a design of it with or without a column of floats beside it.
def from_array(convert):
    def make(values):
        return convert(values), convert(values[:, None]), None

    return make


def from_column(library, column):
    return column, table_of(library, x=column), table_of(library, x=column, z=OTHER)


def masked(values):
    return np.ma.array(values, mask=GONE, fill_value=values[0])


def in_arrow(values, mask=None):
    whole = pa.array(values, mask=mask)
    return pa.chunked_array([whole[:5], whole[5:]])


def in_polars(values, mask=None):
    return needs("polars").from_arrow(in_arrow(values, mask))


def in_dask_frame(values):
    frame = needs("dask.dataframe").from_pandas(pd.DataFrame({"x": values, "z": OTHER}), npartitions=2)
    return frame.x, frame[["x"]], frame


def with_none(values):
    objects = values.astype(object)
    objects[GONE] = None
    return objects


COMPLETE = {
    "numpy": from_array(np.asarray),
    "strided": from_array(lambda a: np.repeat(a, 2, 0)[::2]),
    "swapped bytes": from_array(lambda a: a.astype(a.dtype.newbyteorder())),
    "list of scalars": from_array(lambda a: [list(row) if a.ndim > 1 else row for row in a]),
    "jax": from_array(jnp.asarray),
    "xarray": from_array(labelled),
    "xarray of dask": from_array(lambda a: labelled(lazily(a))),
    "dask": from_array(lazily),
    "dask frame": in_dask_frame,
    "pandas": lambda values: from_column("pandas", pd.Series(values)),
    "polars": lambda values: from_column("polars", in_polars(values)),
    "arrow": lambda values: from_column("arrow", in_arrow(values)),
}
INCOMPLETE = {
    "masked": lambda values: from_array(np.ma.asarray)(masked(values)),
    "masked dask": lambda values: from_array(lazily)(masked(values)),
    "list with None": lambda values: from_array(np.ndarray.tolist)(with_none(values)),
    "pandas objects": lambda values: from_column("pandas", pd.Series(with_none(values), dtype=object)),
    "pandas nullable": lambda values: from_column("pandas", pd.Series(pd.array(values)).mask(GONE)),
    "pandas on arrow": lambda values: from_column(
        "pandas", in_arrow(values, GONE).to_pandas(types_mapper=pd.ArrowDtype)
    ),
    "polars nulls": lambda values: from_column("polars", in_polars(values, GONE)),
    "arrow nulls": lambda values: from_column("arrow", in_arrow(values, GONE)),
}
VALUES = {
    **{name: STEPS.astype(name) for name in ("float64", "float32", "float16", "int8", "uint8", "int32", "int64")},
    "bool": STEPS % 2 == 1,
    "large int64": 1_700_000_000_000_000_000 + STEPS,
    "large uint64": np.uint64(2**63 + 5) + STEPS.astype(np.uint64),
    **{f"dates in {unit}": DATES.astype(f"M8[{unit}]") for unit in ("ms", "us", "ns")},
    "durations": STEPS.astype("m8[D]").astype("m8[us]"),
}
# What the libraries themselves cannot hold.
NO_SUCH_CELL = {
    "jax": ("large", "dates", "durations"),
    "list with None": ("dates in ns",),
    "pandas objects": ("dates in ns",),
    "pandas nullable": ("float16",),
}


def by_lstsq(columns, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0][1:]


@pytest.mark.parametrize(
    ("container", "dtype"),
    [(c, d) for c in COMPLETE | INCOMPLETE for d in VALUES if not d.startswith(NO_SUCH_CELL.get(c, ()))],
)
def test_numbers_and_times(container, dtype):
    line, design, mixed = (COMPLETE | INCOMPLETE)[container](VALUES[dtype])
    x, used = STEPS % 2 if dtype == "bool" else STEPS, ~GONE if container in INCOMPLETE else np.ones(ROWS, bool)
    y = 3 * x + OTHER + NOISE
    fit = jaxols.ols(design, y)
    assert fit.nobs == used.sum() and fit.status == 0
    close(fit.coef[1:], by_lstsq([x[used]], y[used]))
    close(fit.predict(design), np.where(used, np.polyval(np.polyfit(x[used], y[used], 1), x), np.nan), 1e-8)
    close(jaxols.ols(OTHER[:, None], line).coef[1:], by_lstsq([OTHER[used]], x[used]))
    close(jaxols.rolling_ols(design, y).coef[-1, 1:], by_lstsq([x[used]], y[used]))
    if mixed is not None:
        fit = jaxols.ols(mixed, y)
        close(fit.coef[1:], by_lstsq([x[used], OTHER[used]], y[used]))
        close(fit.augment(mixed, y).fitted, fit.predict(mixed), 1e-8)


@pytest.mark.parametrize("container", COMPLETE | INCOMPLETE)
@pytest.mark.parametrize("dtype", ["float64", "int32", "large int64", "dates in us", "text"])
def test_clusters_times_and_weights(container, dtype):
    if dtype.startswith(NO_SUCH_CELL.get(container, ())) or (container, dtype) == ("jax", "text"):
        return
    import statsmodels.api as sm

    make, used = (COMPLETE | INCOMPLETE)[container], ~GONE if container in INCOMPLETE else np.ones(ROWS, bool)
    values = np.datetime_as_string(DATES) if dtype == "text" else VALUES[dtype]
    model, X = sm.OLS(NOISE[used], sm.add_constant(OTHER[used])), OTHER[:, None]
    group = np.arange(ROWS) % 4
    want = model.fit(cov_type="cluster", cov_kwds={"groups": group[used]}).bse
    close(jaxols.ols(X, NOISE, cov=jaxols.Cluster(make(values[group])[0])).std_error, want)

    place = np.arange(ROWS) * 5 % ROWS
    order = np.argsort(place[used])
    in_order = sm.OLS(model.endog[order], model.exog[order]).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    close(jaxols.ols(X, NOISE, cov=jaxols.HAC(2, make(values[place])[0])).std_error, in_order.bse)
    nobs = jaxols.rolling_ols(X, NOISE, time=make(values[place])[0]).nobs
    assert nobs[used].tolist() == (np.argsort(order) + 1).tolist() and not nobs[~used].any()
    if dtype in ("float64", "int32"):
        want = sm.WLS(model.endog, model.exog, STEPS[used] + 1).fit().bse
        close(jaxols.ols(X, NOISE, make(values + 1)[0]).std_error, want)


def polars_series(values, dtype):
    pl = needs("polars")
    return pl.Series(values).cast(dtype(pl))


ZONED = pd.Series(DATES).dt.tz_localize("Asia/Tokyo")
SPECIAL = {
    "decimals": lambda: pd.Series([Decimal(int(step)) + Decimal("0.5") for step in STEPS]),
    "arrow decimals": lambda: pa.array([Decimal(int(step)) + Decimal("0.5") for step in STEPS]),
    "polars Int128": lambda: polars_series(VALUES["large int64"], lambda pl: pl.Int128),
    "polars dates": lambda: polars_series(VALUES["dates in us"], lambda pl: pl.Date),
    "arrow dates": lambda: pa.array(DATES),
    "python dates": lambda: pd.Series([datetime.date(2024, 1, 1 + int(step)) for step in STEPS]),
    "a time zone": lambda: ZONED,
    "arrow's time zone": lambda: pa.array(ZONED),
    "periods": lambda: pd.Series(DATES).dt.to_period("D"),
    "pandas sparse": lambda: pd.Series(pd.arrays.SparseArray(STEPS)),
    "run ends": lambda: pa.compute.run_end_encode(pa.array(STEPS)),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_types_of_one_library(name):
    column = SPECIAL[name]()
    library = {"pyarrow": "arrow"}.get(top := type(column).__module__.split(".")[0], top)
    y = 3 * STEPS + OTHER + NOISE
    close(jaxols.ols(from_column(library, column)[2], y).coef[1:], by_lstsq([STEPS, OTHER], y))
    close(jaxols.ols(OTHER[:, None], column).coef[1:], by_lstsq([OTHER], STEPS))


TEXT = np.array(list("abc") * 4)
NOT_NUMBERS = {
    **{
        f"text in {name}": (lambda make=make: make(TEXT), "not text such as 'a'")
        for name, make in (COMPLETE | INCOMPLETE).items()
        if name != "jax"
    },
    **{
        f"complex in {name}": (lambda name=name: COMPLETE[name](STEPS * 1j), "real numbers")
        for name in ("numpy", "jax", "xarray", "dask", "pandas", "list of scalars")
    },
    "pandas categories": (lambda: from_column("pandas", pd.Series(pd.Categorical(STEPS))), "categories.*jaxols.fit"),
    "arrow categories": (lambda: from_column("arrow", in_arrow(STEPS).dictionary_encode()), "categories.*jaxols.fit"),
    "polars categories": (lambda: from_column("polars", polars_series(TEXT, lambda pl: pl.Categorical)), "categories"),
    "polars enum": (lambda: from_column("polars", polars_series(TEXT, lambda pl: pl.Enum(list("abc")))), "categories"),
    "arrow lists": (lambda: from_column("arrow", pa.array([[1, 2]] * ROWS)), "real numbers"),
    "arrow structs": (lambda: from_column("arrow", pa.array([{"a": 1}] * ROWS)), "real numbers"),
    "intervals": (lambda: from_column("pandas", pd.Series(pd.interval_range(0, ROWS))), "real numbers"),
    "records": (lambda: from_array(np.asarray)(np.zeros(ROWS, "f8,f8")), "real numbers"),
    "huge integers": (lambda: from_array(np.asarray)(STEPS.astype(object) + 2**80), "more than 64 bits"),
    "sparse": (lambda: from_array(needs("scipy.sparse").coo_array)(STEPS), r"toarray\(\)"),
    "a lazy frame": (lambda: [table_of("polars", x=STEPS).lazy()] * 3, r"collect\(\)"),
    "a dataset": (lambda: [labelled(STEPS).to_dataset(name="x")] * 3, "is a Dataset"),
    "a dict": (lambda: [{"x": STEPS}] * 3, "real numbers"),
}


@pytest.mark.parametrize("name", NOT_NUMBERS)
def test_what_is_not_a_number_is_refused_by_name(name):
    make, message = NOT_NUMBERS[name]
    line, *designs = make()
    for argument, call in [
        *[("X", lambda design=design: jaxols.ols(design, NOISE)) for design in designs if design is not None],
        ("y", lambda: jaxols.ols(OTHER[:, None], line)),
        ("weights", lambda: jaxols.rolling_ols(OTHER[:, None], NOISE, weights=line)),
        ("p", lambda: jaxols.adjust_p(line)),
    ]:
        with pytest.raises(TypeError, match=rf"\b{argument} .*{message}"):
            call()
