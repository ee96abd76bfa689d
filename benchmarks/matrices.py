"""A cube beside xarray's polyfit, and a labelled matrix beside the same numbers as bare arrays."""

import numpy as np

import jaxols
from benchmarks.measuring import Peer, compare, noted

_CUBE = (480, 180, 360)
_GENES, _SAMPLES = 20_000, 60


def _cube(rng, missing):
    import pandas as pd
    import xarray as xr

    times, lats, lons = _CUBE
    values = rng.standard_normal(_CUBE, np.float32)
    values += 15 + np.linspace(0, 1, times, dtype=np.float32)[:, None, None]
    for month in values if missing else ():
        month[rng.random(month.shape) < missing] = np.nan
    coords = {
        "time": pd.date_range("1980-01-01", periods=times, freq="MS"),
        "lat": np.linspace(-89.5, 89.5, lats),
        "lon": np.arange(lons) + 0.5,
    }
    return xr.Dataset({"sst": (("time", "lat", "lon"), values)}, coords)


def _trends(rng, missing):
    data = _cube(rng, missing)
    cube = data.sst

    def slopes_per_day(found):
        return [found.polyfit_coefficients.sel(degree=1).values * 86_400e9]

    row = compare(
        f"{' × '.join(map(str, _CUBE))} float32, {missing:.0%} missing",
        lambda: jaxols.fit("sst ~ time", data, dim="time").to_xarray(),
        {"xarray polyfit": Peer(lambda: cube.polyfit("time", 1, skipna=bool(missing)), slopes_per_day)},
        cube.values.max,
        lambda found: [found.coef.sel(term="time").values],
        1e-4,
    )
    return noted(row, f"peak {(row.peak or np.nan) * 2**20 / cube.nbytes:.2f}× the cube")


def _genes(rng):
    import pandas as pd

    samples = pd.DataFrame(
        {"group": list("abc") * (_SAMPLES // 3), "age": rng.uniform(20, 70, _SAMPLES)},
        [f"S{i}" for i in range(_SAMPLES)],
    )
    X = np.c_[samples.group == "b", samples.group == "c", samples.age]
    Y = 8 + rng.standard_normal((_GENES, _SAMPLES)) * np.sqrt(5 / rng.chisquare(5, (_GENES, 1)))
    W = np.exp(rng.standard_normal(Y.shape) / 2)
    expression, precision = (pd.DataFrame(values, [f"g{i}" for i in range(_GENES)], samples.index) for values in (Y, W))

    def bare():
        fit = jaxols.ols(X, Y, W)
        return fit.coef, fit.std_error, fit.p_value

    row = compare(
        f"{_GENES:,} × {_SAMPLES} with weights, moderated and tidied",
        lambda: jaxols.fit("~ group + age", samples, responses=expression, weights=precision).moderate().tidy(),
        {"ols on the bare arrays": Peer(bare, lambda found: found[:1])},
        lambda: (Y.max(), W.max()),
        lambda table: [table.coef.to_numpy().reshape(_GENES, -1)],
    )
    return noted(row, f"{1 / row.speed_up:.1f}× the time of ols")


def matrices(rng):
    """From an xarray to `to_xarray()`, with every statistic, beside `polyfit`'s coefficients alone, told whether to
    skip NaN; and from pandas to a moderated `tidy()`, beside `ols` with errors and p-values."""
    yield _trends(rng, 0)
    yield _trends(rng, 0.03)
    yield _genes(rng)
