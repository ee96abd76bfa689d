"""Keys, kinds of table, and groups of any shape."""

import datetime
import decimal
import pickle

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import GAPMINDER, KINDS, as_kind, close, needs, statsmodels_fit

import jaxols


def loop(table, by, **options):
    groups = table.groupby(by, dropna=False, observed=True)
    return [statsmodels_fit(rows[["x"]].to_numpy(), rows.y.to_numpy(), **options) for _, rows in groups]


@pytest.mark.parametrize("kind", KINDS)
def test_every_table_is_of_the_input_kind_with_fixed_columns(table, kind):
    data = as_kind(kind, table)
    tests = ["f_value", "df_num", "df_den", "p_value"]
    tidy = ["term", "coef", "std_error", "t_value", "p_value", "conf_low", "conf_high"]
    glance = "n_dropped nobs rank df_resid rss sigma r2 adj_r2 f_value f_p_value loglik aic bic status"
    checks = "durbin_watson breusch_pagan breusch_pagan_p jarque_bera jarque_bera_p condition_number"
    for by, fits in ((["g"], 3), ([], 1)):
        fit = jaxols.fit("y ~ x", data, by=by)
        for result, rows, columns in [
            (fit.tidy(), 2 * fits, tidy),
            (fit.tidy(adjust="holm"), 2 * fits, [*tidy, "p_adjusted"]),
            (fit.glance(), fits, glance.split()),
            (fit.augment(), 150, ["fitted", "resid", "leverage", "std_resid", "student_resid", "cooks_d"]),
            (fit.predict(data), 150, ["fitted", "std_error"]),
            (fit.predict(data, "prediction"), 150, ["fitted", "std_error", "low", "high"]),
            (fit.test("x = 1"), fits, tests),
            (fit.anova("y ~ 1"), fits, tests),
            (fit.contrast("2 * x"), fits, tidy),
            (fit.diagnostics(), fits, checks.split()),
            (fit.vif(), 2 * fits, ["term", "vif"]),
        ]:
            assert type(result) is type(data)
            assert (len(result), nw.from_native(result).columns) == (rows, [*by, *columns])
    result = nw.from_native(jaxols.fit("y ~ x", data, by="g").tidy())
    assert result["g"].to_list() == list("aabbcc") and result["term"].to_list() == ["Intercept", "x"] * 3
    close(result["p_value"].to_numpy(), np.concatenate([fit.pvalues for fit in loop(table, "g")]))


KEYS = {
    "small integers": [-100, 0, 100],
    "huge integers": [-(2**63), 2**62, 2**62 + 1],
    "unsigned": np.array([1, 2**64 - 2, 2**64 - 1], "u8"),
    "int8": np.array([-128, 0, 127], "i1"),
    "floats": [-0.5, 0.0, np.inf],
    "text": ["", "007", "7"],
    "dates": [datetime.date(1900, 1, 1), datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
    "zoned times": pd.date_range("2020", periods=3, tz="Asia/Tokyo"),
    "decimals": [decimal.Decimal("1.10"), decimal.Decimal("2.00"), decimal.Decimal("10.00")],
    "categories": pd.Categorical(["low", "mid", "high"], ["unused", "low", "mid", "high"], ordered=True),
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("kind", KINDS)
def test_keys_of_any_type_come_back_sorted_and_as_given(table, kind, name):
    keys = pd.Series(KEYS[name])
    data = as_kind(kind, table.assign(key=keys.array[table.g.map({"a": 0, "b": 1, "c": 2}).to_numpy()]))
    if kind == "polars" and name == "categories":
        data = data.cast({"key": needs("polars").String}).cast({"key": needs("polars").Enum(keys.cat.categories)})
    fit = jaxols.fit("y ~ x", data, by="key")
    found = nw.from_native(fit.keys)["key"]
    assert found.to_list() == keys.tolist() and found.dtype == nw.from_native(data)["key"].dtype
    close(fit.coef, [one.params for one in loop(table, "g")])
    close(nw.from_native(fit.predict(data))["fitted"].to_numpy(), nw.from_native(fit.augment())["fitted"].to_numpy())


@pytest.mark.parametrize("dtype", ["object", "category", "Int64", "float64"])
@pytest.mark.parametrize("kind", KINDS)
def test_case_16_null_keys_are_a_group_sorted_last(table, kind, dtype):
    labels = {"a": "a", "c": "c"} if dtype in ("object", "category") else {"a": 0, "c": 5}
    table["key"] = table.g.map(labels).astype(dtype)
    fit = jaxols.fit("y ~ x", as_kind(kind, table), by="key")
    close(fit.coef, np.array([one.params for one in loop(table, "g")])[[0, 2, 1]])
    assert nw.from_native(fit.keys)["key"].is_null().to_list() == [False, False, True]


def test_nan_and_null_are_one_key_and_so_are_both_zeros():
    data = pa.table({"k": [0.0, -0.0, None, float("nan")], "y": [1.0, 3, 10, 20]})
    close(jaxols.fit("y ~ 1", data, by="k").coef, [[2], [15]])


def test_several_keys(table):
    table.loc[:40, "arm"] = None
    fit = jaxols.fit("y ~ x", table, by=["g", "arm"])
    close(fit.coef, [one.params for one in loop(table, ["g", "arm"])])
    assert fit.keys.fillna("null").arm.tolist() == ["A", "B", "C", "null"] * 3


def test_dropped_rows_are_counted_and_an_empty_group_keeps_its_row(table):
    table.loc[table.g == "a", "y"] = np.nan
    table.loc[table.index[table.g == "b"][:3], ["z", "w", "x"]] = [[0, 1, 1], [1, 0, 1], [1, 1, np.inf]]
    glance = jaxols.fit("y ~ x + log(z)", table, by="g", weights="w").glance()
    assert glance.n_dropped.tolist() == [(table.g == "a").sum(), 3, 0]
    assert glance.status.tolist() == ["empty", "ok", "ok"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_without_rows(table, kind):
    data = as_kind(kind, table[:0])
    assert len(jaxols.fit("y ~ x", data, by="g").tidy()) == 0
    assert jaxols.fit("y ~ x", data).status.tolist() == [jaxols.Status.EMPTY]


@pytest.mark.parametrize("shuffled", [False, True])
def test_one_huge_group_among_many_tiny_ones(rng, shuffled):
    groups = np.r_[np.zeros(400_000, int), np.repeat(np.arange(1, 100_001), 3)]
    table = pd.DataFrame({"g": groups, "x": rng.normal(size=len(groups)), "y": rng.normal(size=len(groups))})
    table = table.sample(frac=1, random_state=0) if shuffled else table
    fit = jaxols.fit("y ~ x", table, by="g")
    dx, dy = (table[name] - table.groupby("g")[name].transform("mean") for name in "xy")
    close(fit.coef[:, 1], (dx * dy).groupby(table.g).sum() / (dx * dx).groupby(table.g).sum(), 1e-7)
    huge = table[table.g == 0]
    firm = np.arange(len(table)) % 5000
    for cov, options in [
        (jaxols.HAC(4), {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}),
        (jaxols.Cluster("firm"), {"cov_type": "cluster", "cov_kwds": {"groups": firm[table.g == 0]}}),
    ]:
        close(
            jaxols.fit("y ~ x", table.assign(firm=firm), by="g", cov=cov).std_error[0],
            loop(huge, "g", **options)[0].bse,
        )


def test_hac_follows_time_within_each_group(table):
    fit = jaxols.fit("y ~ x", table, by="g", cov=jaxols.HAC(40, time="t"))
    ordered = table.sort_values("t")
    close(fit.std_error[1], loop(ordered, "g", cov_type="HAC", cov_kwds={"maxlags": 40})[1].bse)
    with pytest.raises(TypeError, match="order in time"):
        jaxols.fit("y ~ x", table.assign(t="1/2/2020"), cov=jaxols.HAC(1, "t"))


def test_a_key_named_like_a_result_is_kept(table):
    glance = jaxols.fit("y ~ x", table.rename(columns={"g": "status"}), by="status").glance()
    assert glance.status_key.tolist() == ["a", "b", "c"] and glance.status.tolist() == ["ok"] * 3


def test_pandas_rows_keep_their_index_and_results_can_be_edited(table):
    table.index = [f"row{i % 100}" for i in range(150)]
    fit = jaxols.fit("y ~ x", table, by="g")
    assert fit.augment().index.equals(table.index)
    close(fit.augment().fitted + fit.augment().resid, table.y)
    tidy, glance, before = fit.tidy(), fit.glance(), fit.coef.copy()
    tidy.loc[0, "coef"] = glance.loc[0, "r2"] = 99
    close(fit.coef, before, 0)


def test_paths_lazy_frames_and_pickles():
    data = pd.read_csv(GAPMINDER)
    want = [np.polyfit(rows.year, rows.lifeExp, 1)[::-1] for _, rows in data.groupby("country")]
    close(pickle.loads(pickle.dumps(jaxols.fit("lifeExp ~ year", data, by="country"))).coef, want)
    close(jaxols.fit("lifeExp ~ year", needs("polars").scan_csv(GAPMINDER), by="country").coef, want)
    tidy = jaxols.fit("lifeexp ~ Year", GAPMINDER, by="Country").tidy()
    assert isinstance(tidy, pd.DataFrame) and tidy.Country[0] == "Afghanistan"
    close(tidy.coef, np.ravel(want))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"formula": "y ~ X"}, ValueError, "'X'.*Did you mean 'x'"),
        ({"formula": "y ~ log(nope)"}, ValueError, "'nope'.*The columns are"),
        ({"formula": "y ~ nope(x)"}, ValueError, "calls 'nope'"),
        ({"formula": "y x"}, ValueError, "y ~ x1"),
        ({"formula": "y ~ x +"}, ValueError, "cannot read"),
        ({"formula": "y ~ x + (1 | g)"}, ValueError, "use by"),
        ({"formula": "y ~ 0"}, ValueError, "no terms"),
        ({"formula": "arm ~ x"}, TypeError, "'arm' holds text, such as 'A'"),
        ({"by": "group"}, ValueError, "by names 'group'"),
        ({"weights": "x"}, ValueError, "negative.*'x'"),
        ({"weights": np.ones(150)}, TypeError, "name of a column"),
        ({"cov": jaxols.Cluster("nope")}, ValueError, "Cluster names 'nope'"),
        ({"data": np.ones((3, 2))}, TypeError, "jaxols.ols"),
        ({"data": pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"])}, ValueError, "several columns named 'x'"),
    ],
)
def test_a_wrong_call_names_its_cause(table, arguments, error, message):
    with pytest.raises(error, match=message):
        jaxols.fit(**{"formula": "y ~ x", "data": table, **arguments})
