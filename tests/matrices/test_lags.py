"""HAC("auto"), against the rule written out and statsmodels' errors at the lags that it gives."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit

import jaxols

AUTO = jaxols.HAC("auto")
ROWS = 60


def newey_west_1994(series):
    n = len(series)
    lags = np.arange(1, int(4 * (n / 100) ** (2 / 9)) + 1)
    covariances = np.array([series[j:] @ series[:-j] for j in lags])
    ratio = 2 * lags @ covariances / (series @ series + 2 * covariances.sum())
    return min(int(1.1447 * (ratio**2 * n) ** (1 / 3)), n - 1)


def summed_scores(X, y):
    X, residuals = X[np.isfinite(y)], statsmodels_fit(X, y).resid
    return residuals * ((X - X.mean(0)) / X.std(0)).sum(1)


def expected(X, Y):
    lags = [newey_west_1994(summed_scores(X, y)) for y in Y]
    fits = [statsmodels_fit(X, y, cov_type="HAC", cov_kwds={"maxlags": n}) for y, n in zip(Y, lags, strict=True)]
    return lags, [fit.bse for fit in fits]


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(3)
    X, Y = np.c_[np.arange(ROWS) + 1990.0, rng.normal(size=ROWS)], rng.normal(size=(12, ROWS))
    for row in range(1, ROWS):
        Y[:, row] += np.linspace(-0.8, 0.9, 12) * Y[:, row - 1]
    Y[3, 10:20] = Y[5, 40:] = np.nan
    return X, Y


def test_each_fit_chooses_its_own_lags(series):
    fit, (lags, errors) = jaxols.ols(*series, cov=AUTO), expected(*series)
    assert fit.n_lags.tolist() == lags and len(set(lags)) > 3
    close(fit.std_error, errors)


def test_under_jit_the_lags_are_the_same(series, x64):
    fit, (lags, errors) = jax.jit(lambda X, Y: jaxols.ols(X, Y, cov=AUTO))(*series), expected(*series)
    assert fit.n_lags.tolist() == lags
    close(fit.std_error, errors)


def test_a_shuffled_table_with_dates_has_the_same_lags(series):
    (X, Y), (lags, errors) = series, expected(*series)
    days = pd.date_range("2001-01-01", periods=ROWS)
    table = pd.concat(pd.DataFrame({"g": g, "day": days, "x": X[:, 1], "y": y}) for g, y in enumerate(Y))
    fit = jaxols.fit("y ~ day + x", table.sample(frac=1, random_state=0), by="g", time="day", cov=AUTO)
    assert fit.n_lags.tolist() == lags
    close(fit.std_error[:, 1:], np.array(errors)[:, 1:])


def test_a_flat_or_empty_series_changes_no_other(series):
    X, Y = series[0], series[1].copy()
    Y[0], Y[1] = 4.0, np.nan
    fit = jaxols.ols(X, Y, cov=AUTO)
    assert fit.n_lags[:2].tolist() == [0, 0]
    close(fit.std_error[2:], expected(X, Y[2:])[1])


def test_other_words_are_refused():
    with pytest.raises(ValueError, match="or 'auto', not 'automatic'"):
        jaxols.HAC("automatic")
    assert repr(jaxols.HAC("auto", "day")) == "HAC('auto', time='day')"


def test_rows_that_share_a_time_are_summed_first(series):
    X, Y = series[0], series[1][6:]
    time = np.arange(ROWS) // 2
    lags = [newey_west_1994(np.bincount(time, summed_scores(X, y))) for y in Y]
    options = [{"maxlags": n, "time": time, "use_correction": False} for n in lags]
    errors = [statsmodels_fit(X, y, cov_type="hac-groupsum", cov_kwds=o).bse for y, o in zip(Y, options, strict=True)]
    table = pd.concat(pd.DataFrame({"g": g, "t": time, "a": X[:, 0], "b": X[:, 1], "y": y}) for g, y in enumerate(Y))
    for fit in (
        jaxols.ols(X, Y, cov=jaxols.HAC("auto", time)),
        jaxols.fit("y ~ a + b", table, by="g", cov=jaxols.HAC("auto", "t")),
    ):
        assert fit.n_lags.tolist() == lags
        close(fit.std_error, errors)
