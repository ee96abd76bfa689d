"""Every kind of table and column gives the clean answer, or an error of jaxols' own that names the cause."""

import datetime
import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import as_kind, close, needs, statsmodels_fit

import jaxols

X = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8])
Y = np.array([2, 7, 1, 8, 2, 8, 1, 8, 2, 8, 4, 5.0])
HOLE = np.arange(12) == 4
KEY = np.arange(12) % 2


def in_pieces(array):
    """Dictionary chunks each list only their own values."""
    if not pa.types.is_dictionary(array.type):
        return pa.chunked_array([array[:5], array[5:5], array[5:]])
    return pa.chunked_array([part.dictionary_decode().dictionary_encode() for part in (array[:5], array[5:])])


def as_arrow(values):
    return pa.table({"c": values, "y": Y, "x": X})


def from_polars(values):
    return needs("polars").from_arrow(as_arrow(values))


def in_dask(values):
    with needs("dask").config.set({"dataframe.convert-string": False}):  # or it makes text of dates and decimals
        return needs("dask.dataframe").from_pandas(as_arrow(values).to_pandas(), npartitions=3)


TABLES = {
    "pyarrow": as_arrow,
    "chunked": lambda values: as_arrow(in_pieces(values)),
    "batch": lambda values: as_arrow(values).to_batches()[0],
    "pandas": lambda values: as_arrow(values).to_pandas(),
    "pandas on Arrow": lambda values: as_arrow(values).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, nullable": lambda values: as_arrow(values).to_pandas().convert_dtypes(),
    "polars": from_polars,
    "lazy polars": lambda values: from_polars(values).lazy(),
    "Arrow from polars": lambda values: pa.table(from_polars(values)),
    "dask": in_dask,
    "dict": lambda values: {"c": values, "y": Y, "x": X},
}
NUMBERS = [pa.int8(), pa.uint8(), pa.int32(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(22, 2)]
TIMES = [pa.date32(), pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ms")]
TEXTS = [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())]


def typed(values, kind, mask=None):
    """Whole numbers as that type: so many days, for times."""
    if kind in TEXTS:
        return pa.array([f"k{value}" for value in values], mask=mask).cast(kind)
    if kind in TIMES:
        return pa.array(
            values.astype("m8[D]" if kind == TIMES[-1] else "M8[D]").astype("m8[s]" if kind == TIMES[-1] else "M8[s]"),
            mask=mask,
        ).cast(kind)
    return pa.array(values, mask=mask).cast(kind)


@pytest.mark.parametrize("kind", [*NUMBERS, *TIMES], ids=str)
@pytest.mark.parametrize("container", TABLES)
def test_as_a_term(container, kind):
    want = statsmodels_fit(X[~HOLE], Y[~HOLE]).params
    for formula in ("y ~ c", "y ~ I(c * 1)"):
        close(jaxols.fit(formula, TABLES[container](typed(X, kind, HOLE))).coef[0], want)


@pytest.mark.parametrize("kind", [*NUMBERS, *TIMES, *TEXTS], ids=str)
@pytest.mark.parametrize("container", TABLES)
def test_case_65_as_a_key_a_factor_or_a_cluster(container, kind):
    table, groups = TABLES[container](typed(KEY, kind, HOLE)), [(KEY == 0) & ~HOLE, KEY == 1]
    fit = jaxols.fit("y ~ x", table, by="c")
    close(fit.coef[:2], [statsmodels_fit(X[rows], Y[rows]).params for rows in groups])
    assert (len(fit.tidy()), len(fit.augment()), "3 fits by c" in str(fit.summary())) == (6, 12, True)
    if container != "dask":
        close(np.asarray(fit.predict(table)["fitted"])[~HOLE], np.asarray(fit.augment()["fitted"])[~HOLE])
        assert len(jaxols.rolling("y ~ x", table, by="c", window=3).wide()) == 12
    close(jaxols.fit("y ~ C(c)", table).coef[0], statsmodels_fit(KEY[~HOLE], Y[~HOLE]).params)
    assert jaxols.fit("y ~ x", table, cov=jaxols.Cluster("c")).df_test.tolist() == [1]


def labelled(values):
    return needs("xarray").DataArray(values, dims="row")


COLUMNS = {
    "masked": lambda: np.ma.array(np.where(HOLE, -999, X), mask=HOLE),
    "masked dates": lambda: np.ma.array(X.astype("M8[D]"), mask=HOLE),
    "list": lambda: [None if hole else int(x) for x, hole in zip(X, HOLE, strict=True)],
    "objects": lambda: pd.Series(X, dtype=object).mask(HOLE, pd.NA),
    "decimals": lambda: pd.Series(list(map(decimal.Decimal, X.tolist()))).mask(HOLE),
    "dates": lambda: pd.Series([datetime.date(1970, 1, 1 + x) for x in X]).mask(HOLE),
    "periods": lambda: pd.Series(X.astype("M8[D]")).mask(HOLE).dt.to_period("D"),
    "sparse": lambda: pd.arrays.SparseArray(np.where(HOLE, np.nan, X)),
    "big-endian": lambda: np.where(HOLE, np.nan, X).astype(">f8"),
    "half": lambda: np.where(HOLE, np.nan, X).astype(np.float16),
    "long double": lambda: np.where(HOLE, np.nan, X).astype(np.longdouble),
    "jax": lambda: jnp.where(HOLE, np.nan, X),
    "shuffled xarray": lambda: labelled(np.where(HOLE, np.nan, X)).assign_coords(row=range(12))[::-1],
    "xarray": lambda: labelled(np.where(HOLE, np.nan, X)),
    "dask": lambda: needs("dask.array").ma.masked_array(np.where(HOLE, -999, X), HOLE),
    "polars": lambda: needs("polars").Series(typed(X, pa.int16(), HOLE)),
    "shuffled series": lambda: pd.Series(X).mask(HOLE)[::-1],
}


@pytest.mark.parametrize("column", COLUMNS)
def test_in_a_dict(column):
    fit = jaxols.fit("y ~ c", {"y": pd.Series(Y), "c": COLUMNS[column]()})
    close(fit.coef[0], statsmodels_fit(X[~HOLE], Y[~HOLE]).params)


def test_case_65_integers_of_128_bits():
    pl = needs("polars")
    table = pl.DataFrame({"y": Y, "x": X, "g": KEY}).cast({"x": pl.Int128, "g": pl.Int128})
    close(jaxols.fit("y ~ x", table, by="g").coef[1], statsmodels_fit(X[1::2], Y[1::2]).params)
    wide = table.with_columns(g=pl.col("g") + pl.Series([2**100], dtype=pl.Int128))
    assert jaxols.fit("y ~ x", wide, by="g").tidy()["g"].to_list() == [2**100] * 2 + [2**100 + 1] * 2


def test_case_65_levels_of_a_pandas_index():
    table = pd.DataFrame({"y": Y, "x": X, "g": KEY, "t": np.arange(12)[::-1] // 2}).set_index(["g", "t"])
    fit = jaxols.fit("y ~ lag(x)", table, by="g", time="t")
    close(fit.coef[1], statsmodels_fit(X[3::2], Y[1:-2:2]).params)
    close(fit.predict(table).fitted, fit.augment().fitted)
    assert jaxols.fit("y ~ .", table).terms == ["Intercept", "x"]
    assert jaxols.rolling("y ~ x", table, by="g", time="t", window=3).wide().index.equals(table.index)


def test_case_60_a_sum_that_was_rounded_to_half_precision_is_collinear(rng):
    a, b = rng.normal(size=(2, 50)).astype(np.float16)
    fit = jaxols.fit("y ~ a + b + c", {"a": a, "b": b, "c": a + b, "y": rng.normal(size=50)})
    assert np.isnan(fit.coef[0]).tolist() == [False, False, False, True]


@pytest.mark.parametrize("kind", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}], ids=["list", "struct"])
@pytest.mark.parametrize("options", [{"formula": "y ~ c"}, {"formula": "c ~ y"}, {"formula": "y ~ 1", "by": "c"}])
def test_nested_columns_are_refused_by_name(kind, cell, options):
    with pytest.raises(TypeError, match="column 'c' holds"):
        jaxols.fit(data=as_kind(kind, pd.DataFrame({"y": Y, "c": [cell] * 12})), **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: {"y": Y, "x": X[1:]}, "'x' has 11 values, but 'y' has 12"),
        (lambda: {"y": Y, "x": np.c_[X, X]}, "'x' has shape"),
        (lambda: {"y": Y, "x": X * 1j}, "complex"),
        (lambda: {"y": Y, "x": jnp.asarray(X, jnp.bfloat16)}, "'x' holds bfloat16"),
        (lambda: {"y": Y, "x": X.astype("M8[D]").astype(str)}, "dates as text"),
        (lambda: needs("xarray").Dataset({"y": labelled(Y), "x": labelled(X)}), "to_dataframe"),
        (lambda: np.c_[Y, X], "for arrays use jaxols.ols"),
        (lambda: pd.DataFrame({"y": Y, "x": X}).groupby("x"), "name its keys with by"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxols.fit("y ~ x", data())


def test_a_dict_whose_series_disagree_cannot_place_a_plain_array():
    with pytest.raises(ValueError, match="column 'x', which has none"):
        jaxols.fit("y ~ x", {"y": pd.Series(Y).sort_values(), "x": X, "w": pd.Series(X)})


def test_years_in_single_precision_are_exact():
    years = np.arange(2000, 2012)
    fit = jaxols.fit("y ~ t + I(t ** 2) + I(t ** 3)", {"y": Y, "t": years.astype(np.float32)})
    close(fit.coef[0, 3], np.polyfit(years - 2005, Y, 3)[0], 1e-6)


def test_a_column_without_values_is_named():
    assert "Missing in every row: b" in str(jaxols.fit("y ~ x + b", {"y": Y, "x": X, "b": X * np.nan}).summary())
