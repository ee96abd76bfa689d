"""Every window is compared with a fresh fit of its own rows."""

import datetime

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, exact_fit
from scipy import stats

import jaxols
from jaxols.layouts.rolling import attempts
from jaxols.runtime import chunks


def fresh(X, y, weights, least):
    """Coefficients, standard errors, R², rows and log-likelihood, by LAPACK's QR on centred columns."""
    keep = np.isfinite(X).all(1) & np.isfinite(y) & (weights > 0)
    X, y, w, terms = X[keep], y[keep], weights[keep], X.shape[1] + 1
    if len(y) < least:
        return np.r_[np.full(2 * terms + 1, np.nan), len(y), np.nan]
    mean, level, varies = w @ X / w.sum(), w @ y / w.sum(), np.ptp(X, axis=0) > 0
    A, b = np.sqrt(w)[:, None] * (X - mean)[:, varies], np.sqrt(w) * (y - level)
    Q, R = np.linalg.qr(A)
    root = np.linalg.inv(R)
    slopes = root @ (Q.T @ b)
    rss, df = np.sum((b - A @ slopes) ** 2), len(y) - 1 - varies.sum()
    coef, errors = np.full((2, terms), np.nan)
    coef[np.r_[True, varies]] = np.r_[level - mean[varies] @ slopes, slopes]
    errors[np.r_[True, varies]] = np.sqrt(
        rss / df * np.r_[1 / w.sum() + np.sum((mean[varies] @ root) ** 2), (root**2).sum(1)]
    )
    loglik = (np.log(w).sum() - len(y) * (np.log(2 * np.pi * rss / len(y)) + 1)) / 2
    return np.r_[coef, errors, 1 - rss / (b @ b), len(y), loglik]


def assert_all_windows(fit, table, weights_of, least, regressors=("x",), rtol=1e-8, decays=False):
    """`weights_of(i)` weighs every row of the table for the fit of row i: 0 outside its window.

    If the weights include a decay, the errors are not those of a weighted fit: test_halflife.py has them.
    """
    X, y = table[list(regressors)].to_numpy(), table.y.to_numpy()
    want = np.array([fresh(X, y, np.asarray(weights_of(i), float), least) for i in range(len(table))])
    terms = len(regressors) + 1
    if decays:
        close(np.c_[fit.coef, fit.r2, fit.nobs], np.c_[want[:, :terms], want[:, -3:-1]], rtol, 1e-11)
        return
    close(np.c_[fit.coef, fit.std_error, fit.r2, fit.nobs, fit.loglik], want, rtol, 1e-11)
    close(
        fit.p_value,
        2 * stats.t.sf(np.abs(want[:, :terms] / want[:, terms : 2 * terms]), fit.df_resid[:, None]),
        1e-4,
        1e-250,
    )


def series(rng, rows=300):
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=rows)})


def last(window, rows):
    return lambda i: (np.arange(rows) <= i) & (np.arange(rows) > i - window)


@pytest.mark.parametrize("row", [30, 40, 0])
@pytest.mark.parametrize("outlier", [1e9, 1e100])
def test_case_19_an_outlier_leaves_no_trace(rng, row, outlier):
    table = series(rng)
    table.loc[row, "x"] = outlier
    assert_all_windows(jaxols.rolling("y ~ x", table, window=20), table, last(20, 300), 20)


def test_case_20_a_missing_value_costs_its_windows_one_row(rng):
    table = series(rng, 30)
    table.loc[8, "y"] = np.nan
    fit = jaxols.rolling("y ~ x", table, window=5, min_obs=3)
    assert fit.nobs[7:14].tolist() == [5, 4, 4, 4, 4, 4, 5]
    assert_all_windows(fit, table, last(5, 30), 3)


def test_case_21_a_series_shorter_than_its_window(rng):
    table = series(rng, 26)
    fit = jaxols.rolling("y ~ x", table, window=60, min_obs=24)
    assert fit.glance().status.tolist() == ["too_few_rows"] * 23 + ["ok"] * 3
    assert_all_windows(fit, table, last(60, 26), 24)


@pytest.mark.parametrize("constant", [0.1, 0])
def test_case_22_a_constant_stretch(rng, constant):
    table = series(rng)
    table.loc[107:146, "x"] = constant
    fit = jaxols.rolling("y ~ x", table, window=20)
    assert np.flatnonzero(fit.status == jaxols.Status.COLLINEAR).tolist() == list(range(126, 147))
    assert_all_windows(fit, table, last(20, 300), 20)


@pytest.mark.parametrize("frequency", ["MS", "ME"])
def test_case_23_a_gap_in_a_monthly_series(rng, frequency):
    months = np.delete(np.arange(224), np.s_[80:104])
    table = series(rng, 200).assign(month=pd.date_range("2000", periods=224, freq=frequency)[months])
    fit = jaxols.rolling("y ~ x", table, time="month", window="60mo", min_obs=24)
    assert_all_windows(fit, table, lambda i: (months <= months[i]) & (months > months[i] - 60), 24)


@pytest.fixture
def panel(rng):
    """Shuffled, with repeated and missing times, missing values and zero weights."""
    rows = 1500
    table = series(rng, rows).assign(z=rng.normal(size=rows) + 2000, g=rng.choice(3, rows, p=[0.9, 0.098, 0.002]))
    table["t"] = pd.Timestamp("2019-12-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D")
    table["w"] = rng.uniform(0.5, 2, rows) * (rng.uniform(size=rows) > 0.05)
    table.loc[rng.uniform(size=rows) < 0.05, "y"], table.loc[3, "t"] = np.nan, pd.NaT
    return table


@pytest.fixture(params=["one chunk", "many chunks", "many chunks in twice the precision"])
def chunking(request, monkeypatch):
    if "many" in request.param:
        monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**14)
    if "precision" in request.param:
        monkeypatch.setattr(attempts.Attempts, "mostly_fails", lambda *_: True)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize(
    ("window", "halflife", "lag"),
    [
        *[(30, None, 0), (700, None, 0), (None, None, 0), (30, None, 1), (600, 90, 0), (None, 2.5, 0)],
        *[("45d", None, 0), ("1y", None, 2), ("1mo", None, 0), (datetime.timedelta(500), "100d", 0), (None, "2w", 1)],
    ],
)
def test_a_shuffled_panel(panel, window, halflife, lag):
    fit = jaxols.rolling("y ~ x + z", panel, "g", "t", window, 8, "w", halflife=halflife, lag=lag)
    place = panel.groupby("g").t.rank(method="first").to_numpy()
    g, t, w = panel.g.to_numpy(), panel.t.to_numpy(), panel.w.to_numpy()
    span = {"45d": pd.Timedelta(days=45), "1y": pd.DateOffset(years=1), "1mo": pd.DateOffset(months=1)}.get(
        window, window
    )
    in_days = {"100d": 100, "2w": 14}.get(halflife)
    by_time = not isinstance(window, int | None) or (window is None and in_days)

    def weights_of(i):
        times = np.unique(t[(g == g[i]) & (t <= t[i])])
        if len(times) <= lag:
            return 0 * w
        now = times[-1 - lag]
        end = place[(g == g[i]) & (t == now)].max() if lag or by_time else place[i]
        inside = (g == g[i]) & (place <= end)
        if window is not None:
            inside &= (
                place > end - window if isinstance(window, int) else t > (pd.Timestamp(now) - span).to_datetime64()
            )
        if lag and isinstance(window, str):  # it counts back from the present, by one short step for each further lag
            present = times[-1] - (lag - 1) * np.diff(times[-1 - lag :]).min()
            inside &= t >= (pd.Timestamp(present) - span).to_datetime64()
        age = (now - t) / np.timedelta64(in_days, "D") if in_days else (end - place) / (halflife or np.inf)
        return np.where(inside, w * 0.5 ** np.where(inside, age, 0), 0)

    assert_all_windows(fit, panel, weights_of, 8, ("x", "z"), 1e-7, decays=halflife is not None)


@pytest.mark.usefixtures("chunking")
@pytest.mark.parametrize("window", [600, None])
def test_ill_conditioned_windows_are_not_each_refitted(rng, rows_read_again, window):
    table = series(rng, 2000)
    table["z"] = table.x + 1e-4 * rng.normal(size=2000)
    table["y"] = table.x + table.z + 1e-4 * table.y
    fit = jaxols.rolling("y ~ x + z + I(x - z)", table, window=window, min_obs=10)
    assert len(rows_read_again) < 50 and np.isnan(fit.coef[:, 3]).all()
    want = np.array(
        [
            fresh(table[["x", "z"]].to_numpy(), table.y.to_numpy(), last(window or 2000, 2000)(i) * 1.0, 10)
            for i in range(2000)
        ]
    )
    close(np.c_[fit.coef[:, :3], fit.std_error[:, :3]], want[:, :6], 1e-8)


def test_many_regressors_and_tiny_units(rng):
    names = [f"x{j}" for j in range(11)]
    table = pd.DataFrame(rng.normal(size=(120, 12)), columns=[*names, "y"])
    assert_all_windows(jaxols.rolling("y ~ .", table, window=30), table, last(30, 120), 30, names)
    table = series(rng, 100).assign(x=lambda t: t.x * (t.index % 20 > 0))
    close(
        jaxols.rolling("y ~ I(x * 1e-200)", table, window=20).t_value, jaxols.rolling("y ~ x", table, window=20).t_value
    )


def test_days_follow_the_wall_clock(rng):
    table = series(rng, 60).assign(t=pd.date_range("2021-03-01 16:00", periods=60, tz="America/New_York"))
    assert jaxols.rolling("y ~ x", table, time="t", window="7d").nobs.max() == 7


def test_arrays_and_several_responses_give_the_same(panel):
    options = {"window": "45d", "halflife": 10, "lag": 1}
    table = jaxols.rolling("y + z ~ x", panel, time="t", weights="w", **options)
    arrays = jaxols.rolling_ols(panel[["x"]], panel[["y", "z"]].T, weights=panel.w, time=panel.t, **options)
    single = jaxols.rolling("z ~ x", panel, time="t", weights="w", **options)
    assert arrays.coef.shape == (2, 1500, 2) and table.keys.response[:2].tolist() == ["y", "z"]
    close(arrays.p_value[1], single.p_value, 1e-7)
    close(table.coef, arrays.coef.swapaxes(0, 1).reshape(-1, 2))


def test_large_integers_and_absent_baselines(rng):
    step = np.arange(60)
    table = pd.DataFrame({"ns": 1_700_000_000_000_000_000 + step, "y": 4.0 * step, "arm": list("ABC" * 10 + "BC" * 15)})
    close(jaxols.rolling("y ~ ns", table, window=9).coef[8:, 1], 4)
    fit = jaxols.rolling("y ~ arm", table, window=9)
    assert np.isfinite(fit.coef[8:36]).all() and np.isnan(fit.coef[36:]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_tables(panel, kind):
    data = as_kind(kind, panel)
    fit = jaxols.rolling("y ~ x", data, by="g", time="t", window=20, min_obs=5)
    wide = nw.from_native(fit.wide("std_error", "r2"))
    assert type(fit.wide()) is type(data) and len(fit.tidy()) == 3000
    assert wide.columns == ["g", "t", "Intercept", "x", "Intercept_std_error", "x_std_error", "r2"]
    close(wide["x"].to_numpy(), fit.coef[:, 1], 0)
    assert wide["g"].to_list() == panel.g.tolist()
    assert len(jaxols.rolling("y ~ x", as_kind(kind, panel[:0]), time="t", window="3d").wide()) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC4"}, "not 'HC4'"),
        ({"cov": "HC1", "halflife": 5}, "HC1 errors cannot be combined with a halflife"),
        ({"cov": jaxols.HAC(2, "z"), "time": "t"}, "one time"),
        ({"window": 0}, "positive"),
        ({"window": "5m"}, "min, h"),
        ({"window": "5d"}, "no time was given"),
        ({"window": "5d", "time": "z"}, "not of a date type"),
        ({"window": 5, "min_obs": 6}, "only 5 rows"),
        ({"lag": -1}, "lag"),
        ({"halflife": 0}, "halflife"),
    ],
)
def test_a_wrong_call_names_its_cause(panel, options, message):
    with pytest.raises(ValueError, match=message):
        jaxols.rolling("y ~ x", panel, **options)


def test_case_24_fama_macbeth_averages_each_term_over_its_own_periods(rng):
    table = series(rng).assign(period=np.arange(300) % 10, d=rng.integers(2, size=300) * (np.arange(300) % 10 >= 4))
    slopes = np.full((10, 3), np.nan)
    for period, rows in table.groupby("period"):
        X = np.c_[np.ones(30), rows.x, rows.d][:, : 2 + (period >= 4)]
        slopes[period, : X.shape[1]] = np.linalg.lstsq(X, rows.y)[0]
    table.loc[300] = [0, 100, np.nan, 1]  # a row without a period is not one
    tidy = jaxols.fama_macbeth("y ~ x + d", table, time="period").tidy()
    assert tidy.n_periods.tolist() == [10, 10, 6] and tidy.term.tolist() == ["Intercept", "x", "d"]
    close(tidy.coef, np.nanmean(slopes, 0))
    close(tidy.p_value, stats.ttest_1samp(slopes, 0, nan_policy="omit").pvalue)


def test_a_long_series_whose_windows_all_have_an_r2_near_1(rng, monkeypatch):
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**15)  # so that it has many chunks
    X = rng.normal(size=(30_000, 2))
    y = X @ [0.3, -0.7] + 1e-7 * rng.normal(size=len(X))
    y[5000:5400], y[20_000:20_500] = np.nan, rng.normal(size=500)
    fit = jaxols.rolling_ols(X, y, 300, min_obs=10)
    for end in (9, 299, 300, 5100, 5410, 12_345, 20_100, 20_499, 20_799, 29_999):
        rows = np.arange(max(0, end - 299), end + 1)
        coef, errors = exact_fit(X[rows[np.isfinite(y[rows])]], y[rows[np.isfinite(y[rows])]])
        close(fit.coef[end], coef, 1e-10, 1e-14)
        close(fit.std_error[end], errors, 1e-7)
