"""With a half-life, older rows are forgotten but are no noisier, and the errors allow for that."""

import numpy as np
import pandas as pd
import pytest
from helpers import close
from scipy import stats

import jaxols
from jaxols.runtime import chunks


def by_definition(X, y, decay, weights):
    """Coefficients, errors, p-values, sigma, df, RSS, adjusted R² and F, from the n × n operators."""
    X, w = np.column_stack([np.ones(len(y)), X]), decay * weights
    estimator = np.linalg.pinv(np.sqrt(w)[:, None] * X, 1e-14) * np.sqrt(w)
    coef = estimator @ y

    def unbiased(residual_maker):
        squares = w @ (residual_maker @ y) ** 2
        return squares, squares / (w @ residual_maker**2 @ (1 / weights))

    rss, variance = unbiased(np.eye(len(y)) - X @ estimator)
    total_variance = unbiased(np.eye(len(y)) - w / w.sum())[1]
    vcov, df = variance * (estimator / weights) @ estimator.T, decay.sum() ** 2 / (decay**2).sum() - X.shape[1]
    errors = np.sqrt(np.diag(vcov))
    f = coef[1:] @ np.linalg.solve(vcov[1:, 1:], coef[1:]) / (len(coef) - 1)
    p = 2 * stats.t.sf(np.abs(coef / errors), df)
    high = coef + stats.t.ppf(0.975, df) * errors
    tests = [f, stats.f.sf(f, len(coef) - 1, df)]
    return np.r_[coef, errors, p, high, np.sqrt(variance), df, rss, 1 - variance / total_variance, tests]


def reported(fit):
    per_term = fit.coef, fit.std_error, fit.p_value, fit.conf_int()[..., 1]
    return np.column_stack([*per_term, fit.sigma, fit.df_test, fit.rss, fit.adj_r2, fit.f_value, fit.f_p_value])


@pytest.mark.parametrize("window", [None, 170])
@pytest.mark.parametrize("data", ["plain", "wide", "nearly collinear", "an outlier"])
def test_every_statistic_equals_its_definition(rng, monkeypatch, data, window):
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**14)
    X, weights = rng.normal(size=(1300, 10 if data == "wide" else 2)), rng.uniform(0.5, 2, 1300)
    if data == "nearly collinear":
        X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    if data == "an outlier":
        X[[0, 680], 0] = 1e5
    y = 0.2 * X[:, 1] + rng.normal(size=1300) / np.sqrt(weights)
    y[::17] = np.nan
    y[0] = 1
    got = reported(jaxols.rolling_ols(X, y, window, weights, halflife=25, min_obs=20))
    for end in (40, 169, 170, 511, 512, 690, 1030, 1299):
        rows = np.arange(max(0, end + 1 - (window or 1300)), end + 1)
        rows = rows[np.isfinite(y[rows])]
        close(got[end], by_definition(X[rows], y[rows], 0.5 ** ((end - rows) / 25), weights[rows]), 1e-6)


def test_case_42_intervals_cover_at_every_age_and_sigma_is_the_noise(rng):
    X = rng.normal(size=(1500, 2000, 1))
    fit = jaxols.rolling_ols(X, 2 * X[..., 0] + 3 * rng.normal(size=(1500, 2000)), halflife=20)
    ages = [10, 30, 100, 500, 1999]
    critical = stats.t.ppf(0.975, fit.df_test[:, ages])
    covered = np.abs(fit.coef[:, ages, 1] - 2) < critical * fit.std_error[:, ages, 1]
    close(covered.mean(0), 0.95, 0, 0.02)
    close((fit.sigma[:, ages] ** 2).mean(0), 9, 0.04)
    assert np.isnan([fit.loglik[0], fit.aic[0], fit.bic[0]]).all()


@pytest.mark.parametrize("window", [None, 1400])
@pytest.mark.parametrize("later", [0.0, 1.0])
def test_case_51_a_dummy_that_has_faded_leaves_the_other_terms(rng, window, later):
    table = pd.DataFrame({"x": rng.normal(size=1500), "d": np.where(np.arange(1500) < 20, np.arange(1500) % 2, later)})
    table["y"] = 2 * table.x + table.d + rng.normal(size=1500)
    fit = jaxols.rolling("y ~ x + d", table, window=window, halflife=3, min_obs=10)
    assert np.isfinite([fit.coef[9:, :2], fit.std_error[9:, :2]]).all()
    for end in (400, 890, 1100, 1499):
        rows = table[end - 200 : end + 1]
        close(fit.coef[end, 1], np.polyfit(rows.x, rows.y, 1, w=0.5 ** (np.arange(200, -1, -1) / 6))[0], 1e-7)


def test_too_few_recent_rows_give_no_errors(rng):
    days = np.r_[np.arange(30), 90]
    table = pd.DataFrame({"t": np.datetime64("2020-01-01") + days.astype("m8[D]"), "x": rng.normal(size=31)})
    fit = jaxols.rolling("y ~ x", table.assign(y=rng.normal(size=31)), time="t", halflife="5d")
    assert np.isfinite([fit.std_error[29], fit.coef[30]]).all() and np.isnan(fit.std_error[30]).all()
    assert fit.status[30] == jaxols.Status.UNDEFINED_COVARIANCE
