"""An xarray's fits, in memory and in Dask's chunks, against a loop over its places."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit

import jaxols

xr = needs("xarray")
CHUNKS = {"time": 12, "lat": 2, "lon": 1}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    sst, wind, weight = rng.normal(size=(3, 24, 3, 2))
    sst = 15 + sst * [1, 3] + wind
    sst[rng.random(sst.shape) < 0.1] = np.nan
    sst[:, 2, 1] = np.nan  # land, which is all of one chunk
    dims = ("time", "lat", "lon")
    variables = {"sst": (dims, sst), "wind": (dims, wind), "w": (dims, np.exp(weight))}
    variables |= {"enso": ("time", rng.normal(size=24)), "zonal": (("lat", "time"), rng.normal(size=(3, 24)))}
    coords = {"time": pd.date_range("2000-01-01", periods=24, freq="MS"), "lat": [30.0, 0.0, -30.0], "lon": [10, 20]}
    coords |= {"half": ("time", ["wet", "dry"] * 12), "area": (("lat", "lon"), np.ones((3, 2)))}
    return xr.Dataset(variables, coords)


def places(data):
    for lat in data.lat.values:
        for lon in data.lon.values:
            if (one := data.sel(lat=lat, lon=lon)).sst.notnull().any():
                yield {"lat": lat, "lon": lon}, one.to_dataframe().reset_index()


def same(found, expected):
    xr.testing.assert_allclose(found.compute(), expected, rtol=1e-9, atol=1e-12)


def never_computed(*_, **__):
    raise AssertionError("the cube was computed")


def test_against_statsmodels(data):
    found = jaxols.fit("sst ~ time + enso", data, dim="time").to_xarray()
    assert found.coef.dims == ("lat", "lon", "term") and found.r2.dims == ("lat", "lon")
    assert found.term.values.tolist() == ["Intercept", "time", "enso"]
    xr.testing.assert_identical(found.area.drop_vars("area"), data.area.drop_vars("area"))
    days = (data.time.values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    for at, rows in places(data):
        peer, own = statsmodels_fit(np.c_[days, rows.enso], rows.sst.to_numpy()), found.sel(at)
        close(own.coef, peer.params)
        close(own.p_value, peer.pvalues)
        close(own.conf_low, peer.conf_int()[:, 0])
        close([own.r2, own.nobs, own.f_p_value], [peer.rsquared, peer.nobs, peer.f_pvalue])
    assert found.status.flag_meanings.split()[int(found.status[2, 1])] == "empty"


CALLS = [
    ("sst ~ time + lag(enso)", {"cov": jaxols.HAC(2)}),
    ("sst ~ half + scale(enso)", {"weights": "w"}),
    ("sst ~ wind + zonal", {"min_obs": 22}),
    ("log(sst) ~ poly(time, 1) + lag(wind)", {"weights": "w"}),
    ("sst ~ half + wind", {}),
    ("sst ~ wind + enso | half", {}),
]


@pytest.mark.parametrize(("formula", "options"), CALLS, ids=[formula for formula, _ in CALLS])
def test_each_place_is_its_own_fit(formula, options, data):
    fit = jaxols.fit(formula, data, dim="time", **options)
    found, rows = fit.to_xarray(), fit.augment()
    assert rows.resid.dims == data.sst.dims
    for at, table in places(data):
        alone = jaxols.fit(formula, table, time="time", **options)
        for name in ("coef", "std_error", "p_value", "r2", "nobs", "status"):
            close(found[name].sel(at), getattr(alone, name)[0])
        close(rows.resid.sel(at), alone.augment().resid, atol=1e-12)

    shuffled = data.transpose("lon", "time", "lat").copy(deep=True).isel(time=np.random.default_rng(0).permutation(24))
    same(jaxols.fit(formula, shuffled, dim="time", **options).to_xarray().transpose("lat", "lon", ...), found)

    with needs("dask").config.set(scheduler=never_computed):
        lazy = jaxols.fit(formula, data.assign(data[["sst", "w"]].chunk(CHUNKS).data_vars), dim="time", **options)
        statistics, resid = lazy.to_xarray(), lazy.resid
    assert statistics.coef.chunks and resid.chunks
    same(statistics, found)
    same(resid, rows.resid)


@pytest.mark.parametrize("formula", ["sst ~ time + enso", "sst ~ time + wind"])
def test_every_method_agrees_with_the_long_table_and_with_dask(formula, data):
    table = data.to_dataframe(["lat", "lon", "time"]).reset_index().assign(lat=lambda rows: -rows.lat)
    long = jaxols.fit(formula, table, by=["lat", "lon"], time="time").moderate()
    fit, lazy = (jaxols.fit(formula, d, dim="time").moderate() for d in (data, data.chunk(CHUNKS | {"time": -1})))
    close([fit.df_prior, lazy.df_prior, lazy.var_prior], [long.df_prior, long.df_prior, long.var_prior])
    for method, name in [
        (lambda fit: fit.test("time", adjust="bh"), "p_adjusted"),
        (lambda fit: fit.contrast("2 * time", "Intercept", adjust="holm"), "p_adjusted"),
        (lambda fit: fit.anova("sst ~ time"), "p_value"),
        (lambda fit: fit.diagnostics(), "durbin_watson"),
    ]:
        close(method(fit)[name].values.ravel(), method(long)[name])
        same(method(lazy), method(fit))
    close(fit.conf_int(0.9).values.reshape(6, 3, 2), long.conf_int(0.9))
    close(lazy.p_adjusted().values.reshape(6, 3), long.p_adjusted())
    close(fit.vif().values.ravel(), long.vif().vif)
    for ours, theirs in [(lazy.tidy(adjust="bh"), long.tidy(adjust="bh")), (fit.glance(), long.glance())]:
        pd.testing.assert_frame_equal(ours.assign(lat=-ours.lat), theirs, check_dtype=False)

    new = data.isel(time=slice(5)).assign_coords(time=pd.date_range("2010", periods=5))
    rows = new.to_dataframe(["lat", "lon", "time"]).reset_index().assign(lat=lambda rows: -rows.lat)
    found = fit.predict(new, "prediction")
    close(found.high.transpose("lat", "lon", "time").values.ravel(), long.predict(rows, "prediction").high)
    assert found.indexes["time"].equals(new.indexes["time"])
    same(lazy.predict(new, "prediction"), found)
    assert "6 fits by lat, lon" in str(fit.summary()) and "3 lat × 2 lon; 5 ok, 1 empty" in repr(fit)


def test_on_a_cluster(data):
    distributed = needs("distributed")
    with distributed.Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        for formula in ("sst ~ time + scale(enso)", "sst ~ half + wind"):
            lazy = jaxols.fit(formula, data.chunk({"lat": 2}), dim="time")
            same(lazy.coef, jaxols.fit(formula, data, dim="time").coef)


def test_detrending_keeps_the_cube_and_its_type(data):
    cube = data.sst.astype(np.float32).transpose("lon", "time", "lat")
    fit = pickle.loads(pickle.dumps(jaxols.fit("sst ~ time", cube, dim="time")))
    trend = xr.polyval(cube.time, cube.astype(float).polyfit("time", 1).polyfit_coefficients)
    assert fit.resid.dtype == np.float32 and fit.resid.dims == cube.dims
    xr.testing.assert_allclose(fit.resid, (cube - trend).astype(np.float32), atol=1e-5)
    xr.testing.assert_allclose(fit.resid + fit.fitted, cube)


def test_residuals_of_a_cube_that_was_edited_are_refused(data):
    cube = data.sst.copy(deep=True)
    fit = jaxols.fit("sst ~ time", cube, dim="time")
    cube[:, 0, 0] += 273.15
    with pytest.raises(ValueError, match="edited since it was fitted"):
        fit.augment()


def test_several_responses_a_regression_map_and_one_series(data):
    both = jaxols.fit("sst + wind ~ time + enso", data, dim="time")
    alone = jaxols.fit("wind ~ time + enso", data, dim="time")
    same(both.coef.sel(response="wind", drop=True), alone.coef)
    same(both.resid.sel(response="wind", drop=True), alone.resid)
    same(jaxols.fit("enso ~ wind + zonal", data, dim="time").nobs, xr.full_like(alone.nobs, 24))
    one = jaxols.fit("wind ~ time + enso", data.isel(lat=0, lon=0), dim="time")
    same(one.coef, alone.coef.isel(lat=0, lon=0))
    assert len(one.tidy()) == 3 and len(one.glance()) == 1 and "1 fit" in str(one.summary())


def test_packed_values_and_a_dimension_without_a_coordinate(data):
    packed = (data.sst * 100).round().fillna(-999).astype(np.int16).assign_attrs(scale_factor=0.01, _FillValue=-999)
    packed = packed.drop_vars("time")
    for cube in (packed, packed.chunk({"lat": 1})):
        expected = data.sst.round(2).drop_vars("time").polyfit("time", 1).polyfit_coefficients.sel(degree=1)
        close(jaxols.fit("sst ~ time", cube, dim="time").coef.sel(term="time"), expected, 1e-7)


def test_a_climate_models_calendar(data):
    needs("cftime")
    times = xr.date_range("2000", periods=24, freq="MS", calendar="360_day", use_cftime=True)
    found = jaxols.fit("sst ~ time", data.assign_coords(time=times), dim="time")
    expected = jaxols.fit("sst ~ time", data.assign_coords(time=30.0 * (360 + np.arange(24))), dim="time")
    same(found.coef, expected.coef)

    other = xr.date_range("2000", periods=24, freq="MS", calendar="noleap", use_cftime=True)
    for new in (data.assign_coords(time=other), data):
        with pytest.raises(ValueError, match="but it held dates of the calendar '360_day'"):
            found.predict(new)
    with pytest.raises(ValueError, match=r"as in I\(time.dt.year >= 1993\)"):
        jaxols.fit("sst ~ I(time > '2001-01-01')", data.assign_coords(time=times), dim="time")


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_parts_of_dates(calendar, data):
    needs("cftime")
    dated = data.assign_coords(time=xr.date_range("2000", periods=24, freq="MS", calendar=calendar))
    plain = data.assign(s=data.time.dt.season, y=data.time.dt.year, m=data.time.dt.month)
    for formula, by_hand in [
        ("time.dt.season", "s"),
        ("I(time.dt.year > 2000) + C(time.dt.month > 6)", "I(y > 2000) + C(m > 6)"),
    ]:
        fit, expected = (
            jaxols.fit(f"wind ~ {formula}", dated, dim="time"),
            jaxols.fit(f"wind ~ {by_hand}", plain, dim="time"),
        )
        close(fit.coef, expected.coef)
        close(fit.predict(dated).fitted, expected.fitted)


def test_a_map_has_latitude_upwards(data):
    pyplot = needs("matplotlib.pyplot")
    fit = jaxols.fit("sst ~ time + enso", data.transpose("lon", "lat", "time"), dim="time")
    axes = fit.plot("enso").axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_title()) == ("lon", "lat", "enso")
    close(axes.collections[-1].get_array().filled(np.nan), fit.coef.sel(term="enso").transpose("lat", "lon"))
    line = jaxols.fit("sst ~ time + enso", data.isel(lon=0), dim="time").plot().axes[1].lines[0]
    close(line.get_ydata(), fit.coef.sel(term="enso", lon=10))
    axes = jaxols.fit("wind + sst ~ time + enso", data, dim="time").plot("enso", response="sst").axes[0]
    close(axes.collections[-1].get_array().filled(np.nan), fit.coef.sel(term="enso").transpose("lat", "lon"))
    pyplot.close("all")


def test_what_cannot_be_meant_is_refused(data):
    lazy = data.chunk(CHUNKS)
    for formula, given, options, message in [
        ("sst ~ time", data, {"dim": "year"}, "among 'time', 'lat', 'lon', not 'year'"),
        ("sst ~ time", data, {"dim": "time", "by": "half"}, "takes no by"),
        ("area ~ time", data, {"dim": "time"}, "does not vary along 'time'"),
        ("sst ~ time", data.sst.rename(None), {"dim": "time"}, "has no name"),
        ("sst ~ time", data.isel(lat=[]), {"dim": "time"}, "'lat' is empty"),
        ("sst ~ time", data.assign(w=-data.w), {"dim": "time", "weights": "w"}, "must not be negative"),
        ("sst ~ center(wind)", lazy, {"dim": "time"}, "learnt from the whole cube"),
        ("sst ~ C(wind > 0)", lazy, {"dim": "time"}, "may differ from chunk to chunk"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxols.fit(formula, given, **options)
    with pytest.raises(TypeError, match="give dim"):
        jaxols.fit("sst ~ time", data)
    with pytest.raises(TypeError, match="data is a DataFrame"):
        jaxols.fit("sst ~ time", data.to_dataframe(), dim="time")
    for formula in ("sst ~ time + wind", "sst ~ time + enso"):
        with pytest.raises(ValueError, match="must have the fit's 'lat'"):
            jaxols.fit(formula, data, dim="time").predict(data.isel(lat=[2, 1, 0]))
