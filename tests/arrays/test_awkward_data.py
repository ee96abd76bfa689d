"""Faults that people hit with other tools, by every route. Most use one shape, so that it compiles once."""

import jax
import numpy as np
import pytest
from helpers import close, exact_fit, statsmodels_fit

import jaxols
from jaxols import Status


@pytest.fixture
def data(rng):
    X = rng.normal(size=(8, 100, 3))
    return X, 1 + X @ [0.5, -1, 2] + rng.normal(size=(8, 100))


def assert_fit_is(fit, i, X, y, terms=slice(None), weights=None, rtol=1e-9):
    want = statsmodels_fit(X, y, weights)
    close(fit.coef[i, terms], want.params, rtol)
    close(fit.std_error[i, terms], want.bse, rtol)
    close(fit.p_value[i, terms], want.pvalues, 100 * rtol, 1e-300)
    close([fit.r2[i], fit.f_value[i], fit.df_resid[i]], [want.rsquared, want.fvalue, want.df_resid], rtol)


def test_case_1_a_large_offset_changes_only_the_intercept(solve, data):
    X, y = data
    X[..., 0] = np.arange(100)
    y = 0.5 * X[..., 0] + 0.1 * y
    fit = solve(X + np.array([1.7e9, 0, 0]), y)
    want = statsmodels_fit(X[0], y[0])
    close(fit.coef[0, 1:], want.params[1:])
    close(fit.std_error[0, 1:], want.bse[1:])
    close(fit.coef[0, 0], want.params[0] - 1.7e9 * want.params[1])


def test_case_2_integers_beyond_float64(solve):
    step = np.tile(np.arange(200), (3, 1))
    start = np.array([[1_700_000_000_000_000_000], [-900_000_000_000_000_001], [0]])
    fit = solve((start + step)[..., None], 4.0 * step)
    close(fit.coef[:, 1], 4, 1e-13)
    close(fit.coef[:, 0], -4.0 * start[:, 0], 1e-13, 1e-9)
    close(fit.r2, 1, 1e-14)


@pytest.mark.parametrize("units", [1e-9, 1e200, 1e-200, 1e306])
def test_case_3_units_change_no_test(solve, data, units):
    X, y = data
    X[:, 0] = 0  # an underflow must not pass for a column of zeros
    want = statsmodels_fit(X[0], y[0])
    fit = solve(X * [units, 1, 1], y)
    close(fit.t_value[0], want.tvalues)
    close(fit.p_value[0], want.pvalues, 1e-7)
    close(fit.coef[0], want.params / [1, units, 1, 1])
    fit = solve(X, y * units)
    close(fit.t_value[0], want.tvalues)
    close([fit.sigma[0] / units, fit.r2[0]], [np.sqrt(want.scale), want.rsquared])


@pytest.mark.parametrize("constant", [2, 0.1, 0, 1e200])
def test_case_4_a_constant_regressor_is_nan_in_its_fit_alone(solve, data, constant):
    X, y = data
    X[0, :, 1] = constant
    fit = solve(X, y)
    assert fit.status.tolist() == [Status.COLLINEAR] + [Status.OK] * 7
    assert np.isnan([fit.coef[0, 2], fit.std_error[0, 2], fit.p_value[0, 2]]).all()
    assert_fit_is(fit, 0, X[0][:, [0, 2]], y[0], [0, 1, 3])
    assert_fit_is(fit, 1, X[1], y[1])


def test_cases_5_and_17_tiny_fits(solve, data):
    X, y = data[0][..., :1], data[1]
    for i, rows in enumerate([0, 1, 2, 12, 20]):
        y[i, : 100 - rows] = np.nan
    fit = solve(X, y)
    empty = Status.TOO_FEW_ROWS if isinstance(fit, jaxols.RollingStatistics) else Status.EMPTY  # under any min_obs
    assert fit.status[:4].tolist() == [empty, Status.TOO_FEW_ROWS, Status.SATURATED, Status.OK]
    assert fit.nobs[:5].tolist() == [0, 1, 2, 12, 20]
    close(fit.coef[:3], [[np.nan, np.nan], [y[1, -1], np.nan], np.polyfit(X[2, -2:, 0], y[2, -2:], 1)[::-1]])
    assert np.isnan([fit.std_error[:3], fit.p_value[:3]]).all()
    assert np.isnan([fit.sigma[:3], fit.f_value[:3], fit.aic[:3]]).all()
    close(fit.r2[:3], [np.nan, 0, 1])
    assert_fit_is(fit, 3, X[3], y[3])
    assert_fit_is(fit, 4, X[4], y[4])


def test_case_6_a_constant_response(solve, data):
    X, y = data
    y[0], y[1] = 0, 0.1
    fit = solve(X, y)
    close(fit.coef[:2], [[0, 0, 0, 0], [0.1, 0, 0, 0]], 0)
    assert np.isnan([fit.t_value[0], fit.p_value[0]]).all()
    assert np.isnan(fit.r2[:2]).all()
    assert fit.status[:3].tolist() == [Status.CONSTANT_RESPONSE] * 2 + [Status.OK]


def test_case_7_complementary_dummies(solve, data):
    X, y = data
    X[..., 0] = X[..., 0] > 0
    X[..., 1] = 1 - X[..., 0]
    fit = solve(X, y)
    assert np.isnan(fit.coef[:, 2]).all() and (fit.rank == 3).all()
    assert_fit_is(fit, 0, X[0][:, [0, 2]], y[0], [0, 1, 3])


def test_case_9_a_weight_of_zero_is_a_dropped_row(solve, data):
    X, y = data
    weights = np.tile(np.arange(100) >= 90, (8, 1)) * 1.0
    X[:, 0], y[:, 1] = 1e300, np.inf
    fit = solve(X, y, weights)
    assert_fit_is(fit, 0, X[0, 90:], y[0, 90:])
    close(fit.loglik[0], statsmodels_fit(X[0, 90:], y[0, 90:]).llf)
    assert (fit.df_resid == 6).all()


@pytest.mark.parametrize("units", [1, 1e250, 1e-250])
def test_case_10_r2_is_about_the_weighted_mean(solve, data, rng, units):
    X, y = data
    weights = 10 ** rng.uniform(-6, 6, y.shape)
    fit, want = solve(X, y + 1e6, weights * units), statsmodels_fit(X[0], y[0] + 1e6 - 1e6, weights[0])
    close([fit.r2[0], fit.adj_r2[0], fit.loglik[0]], [want.rsquared, want.rsquared_adj, want.llf])
    close(fit.std_error[0], want.bse)


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_case_11_a_row_of_leverage_one(solve, data, cov):
    X, y = data
    X[0, :, 2] = np.arange(100) == 7
    fit = solve(X, y, cov=cov)
    want = statsmodels_fit(np.delete(X[0, :, :2], 7, 0), np.delete(y[0], 7), cov_type=cov)
    close(fit.std_error[0], [*want.bse, np.nan])
    close(fit.std_error[1], statsmodels_fit(X[1], y[1], cov_type=cov).bse)
    assert fit.status[:2].tolist() == [Status.UNDEFINED_COVARIANCE, Status.OK]


def test_case_15_only_the_fit_with_a_duplicate_is_flagged(solve, data):
    X, y = data
    clean = solve(X, y)
    X[3, :, 2] = X[3, :, 0]
    fit = solve(X, y)
    assert np.flatnonzero(fit.status).tolist() == [3]
    assert_fit_is(fit, 3, X[3, :, :2], y[3], [0, 1, 2])
    close(np.delete(fit.coef, 3, 0), np.delete(clean.coef, 3, 0), 1e-14)


def test_dependence_is_judged_by_the_rounding_of_all_the_columns_in_it(solve, data):
    X, y = data
    X[..., 0] = 1.7e9 + 1000 * X[..., 0]
    X[..., 1] = X[..., 0] + X[..., 2]  # an end time, rounded, from a start and a duration
    assert np.isnan(solve(X, y).coef).tolist() == [[False, False, False, True]] * 8


def test_a_column_hidden_behind_a_nearly_collinear_one(solve, data):
    X, y = data
    X[..., 1] = X[..., 0] + 2.0**-27 * X[..., 1]
    X[..., 2] = (X[..., 1] - X[..., 0]) * 2.0**27
    fit = solve(X, y)
    assert np.isnan(fit.coef).tolist() == [[False, False, False, True]] * 8
    close(fit.coef[0, :3], exact_fit(X[0, :, :2], y[0])[0], 1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_r2_near_1_keeps_its_digits_beside_other_faults(request, solve, data, rng, weighted):
    X, noise = data[0], 10.0 ** np.array([-3, -6, -9, -11, -9, -9, -9, 0])[:, None] * data[1]
    X[2] *= [1e-30, 1, 1e30]
    X[4, :, 2], X[6, 0] = 0, 30 * X[6, 0]
    y = 0.1 + (X / X.std(1, keepdims=True).clip(1e-40)) @ [0.3, -0.7, 1.1]
    y += noise * rng.normal(size=y.shape)
    y[5, ::7] = np.nan
    weights = 10 ** rng.uniform(-9, -7, y.shape) if weighted else None
    fit = solve(X, y, weights)
    plain_qr = request.node.callspec.params["solve"] == "householder"  # its residuals carry the response's rounding
    for i in range(8):
        rows, terms = np.isfinite(y[i]), 3 if i == 4 else 4
        coef, errors = exact_fit(X[i, rows, : terms - 1], y[i, rows], None if weights is None else weights[i, rows])
        close(fit.coef[i, :terms], coef, 1e-12 if plain_qr or i == 7 else 1e-15)
        close(fit.std_error[i, :terms], errors, 1e-3 if plain_qr else 1e-11)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("regressors", [8, 12])
def test_r2_near_1_in_wide_and_robust_fits(rng, regressors, cov):
    X = rng.normal(size=(600, 60, regressors)) + 100
    y = X @ rng.normal(size=regressors) + 1e-8 * rng.normal(size=(600, 60))
    fit, (coef, errors) = jaxols.ols(X, y, cov=cov), exact_fit(X[-1], y[-1])
    close(fit.coef[-1, 1:], coef[1:], 1e-15)
    close(fit.sigma[-1], errors[1] / np.linalg.norm(np.linalg.pinv(X[-1] - X[-1].mean(0))[0]), 1e-10)
    close(np.sqrt(np.diag(fit.vcov[-1])), fit.std_error[-1], 1e-12)


def test_missing_and_infinite_values_cost_their_rows(solve, data, rng):
    X, y = data
    X[rng.uniform(size=X.shape) < 0.05], y[:, 0], X[:, 1, 0] = np.nan, np.inf, -np.inf
    fit = solve(X, y)
    for i in range(8):
        assert_fit_is(fit, i, X[i], y[i])


@pytest.mark.parametrize("traced", [False, True])
def test_case_14_float32_gives_the_float64_answer(rng, traced):
    rows = 1_000_000
    X = np.stack([rng.normal(size=rows), 100 * rng.normal(size=rows), rng.integers(2000, 2025, rows)], 1).astype("f4")
    y = (X @ [1, 0.01, 0.3] + rng.normal(size=rows)).astype("f4")
    fit = (jax.jit(jaxols.ols) if traced else jaxols.ols)(X, y)
    want = statsmodels_fit(X.astype(float) - [0, 0, 2012], y.astype(float))
    assert fit.coef.dtype == fit.r2.dtype == np.float32 and fit.p_value.dtype == np.float64
    close(fit.coef[1:], want.params[1:], 3e-7)
    close(fit.coef[0], want.params[0] - 2012 * want.params[3], 3e-7, 1e-6)
    close(fit.std_error[1:], want.bse[1:], 2e-5 if traced else 3e-7)


def test_float32_rounding_is_not_mistaken_for_information(data):
    X, y = (array.astype("f4") for array in data)
    X[..., 2] = np.float32(0.3) * X[..., 0] + np.float32(0.7) * X[..., 1]
    assert np.isnan(jaxols.ols(X, y).coef).tolist() == [[False, False, False, True]] * 8


def test_dates_count_in_days():
    days = np.datetime64("2024-01-01T00:00:00.000000001") + np.arange(10) * np.timedelta64(6, "h")
    y = np.arange(10.0)
    days[3] = np.datetime64("NaT", "ns")
    fit = jaxols.ols(days[:, None], y)
    close(fit.coef, [-4 * 19723, 4])
    assert fit.nobs == 9
    close(fit.predict(np.array([["2024-01-11"]], "M8[D]")), [40])
