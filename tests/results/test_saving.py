"""A saved fit gives what the fit gave, and holds no input rows."""

import datetime
import decimal
import math
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
import scipy.special
from helpers import GAPMINDER, KINDS, ROOT, as_kind, close, needs, statsmodels_fit

import jaxols

HERE = Path(__file__).parent


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(fit, **options):
        fit.save(tmp_path / "fit.jaxols")
        return jaxols.load(tmp_path / "fit.jaxols", **options)

    return save_and_load


def assert_same(got, want):
    assert type(got) is type(want)
    if not isinstance(got, pd.DataFrame):
        assert got.schema == want.schema
        got, want = (nw.from_native(table).to_pandas() for table in (got, want))
    pd.testing.assert_frame_equal(got, want, rtol=1e-11, atol=1e-13)


def assert_same_fit(got, want, new):
    assert repr(got) == repr(want)
    for table in (lambda f: f.tidy(), lambda f: f.glance(), lambda f: f.predict(new)):
        assert_same(table(got), table(want))


@pytest.mark.parametrize(
    "options",
    [
        {"by": "shop"},
        {"by": ["shop", "arm"], "weights": "w", "min_obs": 14},
        {"by": "shop", "cov": jaxols.Cluster("till")},
        {"by": "shop", "cov": jaxols.HAC(2, "week")},
        {"cov": "HC1"},
    ],
    ids=str,
)
def test_every_table_and_test(shops, reloaded, options):
    fit = jaxols.fit("y + v ~ x", shops, **options)
    loaded = reloaded(reloaded(fit))
    assert_same_fit(loaded, fit, shops)
    assert_same(loaded.test("x = 1"), fit.test("x = 1"))
    assert_same(loaded.contrast("Intercept + x"), fit.contrast("Intercept + x"))
    assert_same(loaded.predict(shops, "prediction"), fit.predict(shops, "prediction"))
    close(loaded.vcov, fit.vcov, 0)
    assert (loaded.cov, loaded.min_obs, loaded.by) == (fit.cov, fit.min_obs, fit.by)
    with pytest.raises(ValueError, match="a saved fit does not hold"):
        loaded.augment()


@pytest.mark.parametrize(
    "terms",
    [
        "log(x) + center(z)",
        "poly(x, 2)",
        "0 + bs(x, df=3)",
        "0 + cr(x, knots=[x.median()])",
        "C(till, Treatment(1))",
        "C(till, contr.sum)",
        "x:arm",
        "day + I(x > 2 & z < 3)",
        "day.dt.month + np.digitize(x, [2, 3])",
        "C(pd.cut(x, [0, 2, 3, 5]))",
        "arm.map(prices) + sin(x * k * math.pi)",
        "center(x - (k + 1)) + I(z - 2 * (shops.z.mean() + 1))",
        "I(day > start) + xp.maximum(x, edges[1])",
        ".",
    ],
)
def test_every_kind_of_term(shops, reloaded, terms):
    """The caller's constants are saved as they were, and new rows teach a transform nothing."""
    context = {"k": 2.5, "prices": {"a": 1, "b": 3.5}, "sin": np.sin, "xp": np, "math": math, "shops": shops}
    context |= {"start": datetime.date(2024, 3, 1), "edges": np.array([1.0, 2.0])}
    data = shops[["shop", "y", "x", "z"]] if terms == "." else shops
    fit = jaxols.fit(f"y ~ {terms}", data, by="shop", context=context)
    assert_same_fit(reloaded(fit, context={"k": 0}), fit, shops[3:40:2])


@pytest.mark.parametrize("formula", ["y ~ x | shop + till", "y ~ [x ~ z] | shop:arm", "y ~ 1 | shop"])
def test_effects_and_instruments(shops, reloaded, formula):
    fit = jaxols.fit(formula, shops)
    loaded = reloaded(reloaded(fit))
    assert_same_fit(loaded, fit, shops)
    assert_same(loaded.effects(), fit.effects())
    if "[" in formula:
        assert_same(loaded.first_stage(), fit.first_stage())


def test_levels_that_no_row_links_stay_undetermined(shops, reloaded):
    apart = shops.assign(till=shops.till + 10 * (shops.shop == "d"))
    loaded = reloaded(jaxols.fit("y ~ x | shop + till", apart))
    with pytest.warns(UserWarning, match="1 with a link"):
        found = loaded.predict({"shop": ["d", "d"], "till": [10, 0], "x": [1, 1]})
    assert found.fitted.isna().tolist() == [False, True]


def test_every_kind_of_key(shops, reloaded):
    number = shops.week % 5
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(number, "D")
    keys = {
        "text with a null": shops.shop.where(shops.shop != "b"),
        "objects": shops.shop.astype(object),
        "string": shops.shop.astype("string").where(shops.shop != "b"),
        "mixed": shops.shop.astype(object).where(shops.shop != "b", 1),
        "large with a null": (number.astype("Int64") + 2**60).where(number > 0),
        "small": number.astype("uint8"),
        "floats": (number / 2).where(number > 0),
        "booleans": number > 1,
        "categorical": pd.Categorical(shops.shop, ["d", "unused", "c", "b", "7", "007"], ordered=True),
        "intervals": pd.cut(number, [-1, 1, 2, 9]),
        "zoned": days.dt.tz_localize("Europe/Oslo"),
        "seconds": days.astype("M8[s]"),
        "dates": days.dt.date,
        "periods": days.dt.to_period("D"),
        "durations": pd.to_timedelta(number, "h"),
        "decimals": number.map(decimal.Decimal),
        "arrow": number.astype("int32[pyarrow]"),
    }
    for name, key in keys.items():
        data = shops.assign(**{name: key})
        fit = jaxols.fit("y ~ x", data, by=name)
        assert_same_fit(reloaded(fit), fit, data)


@pytest.mark.parametrize("kind", [*KINDS[1:], "files"])
@pytest.mark.parametrize("by", [None, ["shop", "arm"]])
def test_tables_come_back_of_their_own_kind(shops, reloaded, tmp_path, kind, by):
    shops.to_csv(tmp_path / "shops.csv", index=False)
    data = tmp_path / "shops.csv" if kind == "files" else as_kind(kind, shops.astype({"arm": "category"}))
    fit = jaxols.fit("y ~ x", data, by=by)
    assert_same_fit(reloaded(fit), fit, data)


def test_keys_of_polars_own_types(shops, reloaded):
    pl = needs("polars")
    data = as_kind("polars", shops).with_columns(pl.col("arm").cast(pl.Enum("bca")), pl.col("till").cast(pl.Int128))
    fit = jaxols.fit("y ~ x", data, by=["arm", "till"])
    loaded = reloaded(fit)
    assert loaded.keys.schema == fit.keys.schema and loaded.predict(data).equals(fit.predict(data))


@pytest.mark.parametrize("rows", [0, 3])
def test_fits_without_results(shops, reloaded, rows):
    fit = jaxols.fit("y ~ x", shops[:rows], by="shop")
    assert_same_fit(reloaded(fit), fit, shops[:rows])


@pytest.mark.parametrize(
    "term", ["lag(x, 2)", "diff(lag(x))", "lag(x, rows=1)", "x.rolling(3).mean()", "x.cumsum()", "lag(arm)", "lead(x)"]
)
def test_a_forecast_finds_its_lags_in_the_last_rows(shops, reloaded, tmp_path, term):
    data = shops.assign(x=shops.x.where(shops.index != 127))  # the last fitted row of one shop
    past, future = data[data.week < 26], data[data.week >= 26]
    fit = jaxols.fit(f"y ~ {term}", past, by="shop", time="day")
    loaded = reloaded(reloaded(fit))
    for new in (future, data):
        assert_same(loaded.predict(new), fit.predict(new))
    assert loaded.predict(future).fitted.notna().sum() >= 12
    with zipfile.ZipFile(tmp_path / "fit.jaxols") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(value.tobytes() in content for value in past.x.to_numpy()[10:110])


def test_new_rows_among_the_fitted_ones_are_never_quietly_different(shops, reloaded):
    middle = shops[shops.week.between(10, 14)]
    fit = jaxols.fit("y ~ lag(x)", shops, by="shop", time="week")
    with pytest.warns(UserWarning, match="for 5 units, the new rows lie among the fitted ones"):
        found = reloaded(fit).predict(middle).fitted
    close(found, fit.predict(middle).fitted.where(middle.week > 10))
    for term, new in (("x.cumsum()", middle), ("x.expanding().mean()", shops[-5:].assign(week=30))):
        fit = jaxols.fit(f"y ~ {term}", shops, by="shop", time="week")
        with pytest.raises(ValueError, match="Give each unit's rows from its first on"):
            reloaded(fit).predict(new)
        assert_same(reloaded(fit).predict(shops), fit.predict(shops))


def hinge(values):
    return np.maximum(values - 2, 0)


def test_a_callers_functions_come_through_context(shops, reloaded):
    context = {"hinge": hinge, "special": scipy.special}
    fit = jaxols.fit("y ~ x.apply(hinge) + special.expit(z)", shops, by="shop", context=context)
    assert_same(reloaded(fit).tidy(), fit.tidy())
    with pytest.raises(ValueError, match=r"uses 'hinge', which is not in the saved fit.*context="):
        reloaded(fit).predict(shops)
    assert_same_fit(reloaded(fit, context=context), fit, shops)
    assert_same(pickle.loads(pickle.dumps(fit)).predict(shops), fit.predict(shops))


def test_what_cannot_predict_says_so(shops, reloaded):
    fit = jaxols.fit("y ~ x.map(lambda v: 2 * v)", shops, by="shop")
    with pytest.warns(UserWarning, match="will not predict.*lambda"):
        loaded = reloaded(fit)
    assert_same(loaded.tidy(), fit.tidy())
    with pytest.raises(ValueError, match="runs only known functions"):
        loaded.predict(shops)
    with pytest.raises(ValueError, match="depends on the other rows"):
        reloaded(jaxols.fit("y ~ I(x - x.mean())", shops, by="shop")).predict(shops)


def test_a_thousand_groups_take_under_a_megabyte_whatever_the_rows(rng, tmp_path):
    sizes = []
    for rows in (20_000, 200_000):
        data = {"g": np.arange(rows) % 1000, **dict(zip("xzy", rng.normal(size=(3, rows)), strict=True))}
        jaxols.fit("y ~ x + z", data, by="g").save(tmp_path / "fit.jaxols")
        sizes.append((tmp_path / "fit.jaxols").stat().st_size)
    assert max(sizes) < 400_000 and max(sizes) < 1.05 * min(sizes)


def test_a_pickle_holds_only_the_columns_that_were_used(shops):
    fit = jaxols.fit("y ~ lag(x) | till", shops, unit="shop", time="week")
    pickled = pickle.dumps(fit)
    assert b"never used" not in pickled and shops.z.to_numpy().tobytes() not in pickled
    assert_same(pickle.loads(pickled).augment(), fit.augment())
    assert_same_fit(pickle.loads(pickled), fit, shops)


def test_a_new_process(shops, tmp_path):
    fit = jaxols.fit("y ~ scale(x)", shops.assign(month=shops.day.dt.to_period("M")), by="month")
    fit.save(tmp_path / "fit.jaxols")
    code = "import jaxols, pandas as pd; new = {'month': pd.PeriodIndex(['2024-02'], freq='M'), 'x': [2.0]}; "
    code += "print(jaxols.load('fit.jaxols').predict(new).fitted[0])"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, check=True)
    february = shops[shops.day.dt.month == 2]
    close(float(done.stdout), np.polyval(np.polyfit(february.x, february.y, 1), 2))


def test_the_kept_file_of_version_1_opens_whole():
    """It must never be written again. It is this fit, of the three countries before 2007:

    fit("lifeExp ~ center(log(gdpPercap)) + lag(lifeExp) | era", by="country", time="year", weights="pop", cov="HC1")
    """
    data = pd.read_csv(GAPMINDER).query("country in ['Chile', 'Kenya', 'Norway']")
    data = data.assign(era=np.where(data.year < 1980, "early", "late"), last=data.groupby("country").lifeExp.shift())
    fit = jaxols.load(HERE / "version_1.jaxols")
    assert fit.keys.country.tolist() == ["Chile", "Kenya", "Norway"]
    assert fit.terms == ["center(log(gdpPercap))", "lag(lifeExp)"]
    forecast, effects = fit.predict(data[data.year == 2007]), fit.effects()
    centre = np.log(data[data.year < 2007].gdpPercap).mean()
    for i, (country, rows) in enumerate(data.groupby("country")):
        X = np.c_[np.log(rows.gdpPercap) - centre, rows["last"], rows.era == "early", rows.era == "late"]
        want = statsmodels_fit(X[:-1], rows.lifeExp.to_numpy()[:-1], rows["pop"][:-1], False, cov_type="HC1")
        close(fit.coef[i], want.params[:2], 1e-8)
        close(fit.tidy().p_value[2 * i : 2 * i + 2], want.pvalues[:2], 1e-7)
        close(fit.test("lag(lifeExp) = 1").f_value[i], want.f_test(([0, 1, 0, 0], 1)).fvalue, 1e-7)
        close(fit.glance().sigma[i], np.sqrt(want.scale), 1e-8)
        close(effects[effects.country == country].effect, want.params[2:], 1e-8)
        close(forecast.fitted.iloc[i], want.predict(X[-1])[0], 1e-8)
    assert "Absorbed: era (2 levels)" in repr(fit)


@pytest.mark.parametrize("options", [{}, {"weights": True}, {"cov": jaxols.HAC("auto")}], ids=str)
def test_a_matrix_of_responses_moderated_or_with_automatic_lags(shops, reloaded, rng, options):
    matrix = pd.DataFrame(rng.normal(size=(6, 150)) * np.arange(1, 7)[:, None], ["x", "a", "a", "b", "c", "d"])
    options = {"weights": abs(matrix)} if "weights" in options else options
    fit = jaxols.fit("~ x", shops, responses=matrix, **options)
    fit = fit if "cov" in options else fit.moderate()
    loaded = reloaded(reloaded(fit))
    assert_same_fit(loaded, fit, shops[:4])
    assert_same(loaded.test("x = 1", adjust="bh"), fit.test("x = 1", adjust="bh"))
    assert list(loaded.glance())[-1] == ("n_lags" if "cov" in options else "df_test")
    assert ("(automatic)" if "cov" in options else "moderated (prior variance") in repr(loaded)
