"""Which rows a window of calendar time holds."""

import numpy as np
import pandas as pd
import pytest
from helpers import close

import jaxols


def rows_in_windows(times, window, **options):
    """The count and the mean number of the rows in each window."""
    fit = jaxols.rolling(
        "y ~ 1", {"t": times, "y": np.arange(len(times))}, time="t", window=window, min_obs=1, **options
    )
    return fit.nobs, fit.coef[:, 0]


MONTHLY = {
    "last trading day": pd.date_range("1975", periods=574, freq="BME"),
    "first trading day": pd.date_range("1975", periods=574, freq="BMS"),
    "third Friday": pd.date_range("1975", periods=574, freq="WOM-3FRI"),
    "closing times": pd.date_range("1975-01-31 16:00", periods=574, freq="BME", tz="America/New_York"),
}


@pytest.mark.parametrize("lag", [0, 1, 3])
@pytest.mark.parametrize("dated", MONTHLY)
def test_case_44_month_windows_of_monthly_data_hold_that_many_months(dated, lag):
    count, mean = rows_in_windows(MONTHLY[dated], "36mo", lag=lag)
    want = pd.Series(np.arange(574.0)).rolling(36, min_periods=1)
    close(count, want.count().shift(lag, fill_value=0), 0)
    close(mean, want.mean().shift(lag), 1e-12, 1e-12)


def test_quarters_and_years_dated_by_trading_days():
    assert rows_in_windows(pd.date_range("1980", periods=150, freq="BQE"), "5y")[0][19:].tolist() == [20] * 131
    assert rows_in_windows(pd.date_range("1980", periods=40, freq="BYE"), "10y", lag=1)[0][10:].tolist() == [10] * 30


@pytest.mark.parametrize("frequency", ["B", "W", "2W"])
def test_finer_data_steps_back_to_the_same_day(frequency):
    times = pd.date_range("2019-01-28", periods=300, freq=frequency)
    want = [((times > t - pd.DateOffset(months=2)) & (times <= t)).sum() for t in times]
    assert rows_in_windows(times, "2mo")[0].tolist() == want


@pytest.mark.parametrize("lag", [0, 1])
def test_case_44_a_later_row_changes_no_window(lag):
    times = pd.date_range("2000", periods=60, freq="ME")
    later = times.append(pd.date_range("2005-01-03", periods=40))
    close(np.array(rows_in_windows(later, "12mo", lag=lag))[:, :60], rows_in_windows(times, "12mo", lag=lag))


@pytest.mark.parametrize("lag", [1, 2])
@pytest.mark.parametrize("gap", [24, 120])
def test_case_45_a_lagged_window_counts_back_from_the_present(gap, lag):
    months = np.delete(np.arange(300), np.s_[80 : 80 + gap])
    count, mean = rows_in_windows(pd.date_range("1990", periods=300, freq="BME")[months], "60mo", lag=lag)
    for row, now in enumerate(months):
        held = np.flatnonzero(months[: max(row + 1 - lag, 0)] > now - 60 - lag)
        close([count[row], mean[row]], [len(held), held.mean() if len(held) else np.nan], 1e-12, 1e-12)


def test_a_lag_of_1_is_pandas_window_closed_on_the_left(rng):
    times = pd.Timestamp("2020") + pd.to_timedelta(np.cumsum(rng.geometric(0.2, 900)), "D")
    want = pd.Series(np.arange(900.0), times).rolling("12D", closed="left").mean()
    close(rows_in_windows(times, "12d", lag=1)[1], want, 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (np.timedelta64(90, "D"), "90d"),
        (np.timedelta64(2, "W"), "14d"),
        (np.timedelta64(3, "M"), "3mo"),
        (np.timedelta64(3000, "m"), "50h"),
        (pd.Timedelta(days=90), "90d"),
    ],
)
def test_case_50_numpy_durations(given, text):
    times = pd.date_range("2020", periods=200)
    close(rows_in_windows(times, given), rows_in_windows(times, text), 0)
    close(rows_in_windows(times, None, halflife=given), rows_in_windows(times, None, halflife=text), 0)
