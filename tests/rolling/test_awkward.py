"""Windows that defeat plain running sums still equal a fresh fit, and cost work in proportion to the rows."""

import numpy as np
import pytest
from helpers import close, exact_fit
from limits import assert_refused, run_capped

import jaxols
from benchmarks.awkward import patterns
from jaxols.runtime import chunks

ROWS = 30_000
NAMES = [name for name, *_ in patterns(np.random.default_rng(0), 10)]


def by_long_doubles(X, y, weights):
    """Coefficients and errors by Gram-Schmidt, twice over. A column that the earlier ones explain is NaN."""
    used = np.isfinite(y)
    Z, root = np.column_stack([np.ones(len(y)), X, y])[used].astype(np.longdouble), np.sqrt(weights[used])
    origin = np.r_[0, np.median(Z[:, 1:], 0)]
    Q, upper, kept = (Z - origin) * root[:, None], np.eye(Z.shape[1], dtype=Z.dtype), []
    upper[0] -= origin
    for j in range(Z.shape[1]):
        for i in kept * 2:
            multiple = Q[:, i] @ Q[:, j] / (Q[:, i] @ Q[:, i])
            Q[:, j] -= multiple * Q[:, i]
            upper[:, j] -= multiple * upper[:, i]
        if j == 0 or (j < X.shape[1] + 1 and Q[:, j] @ Q[:, j] > 1e-20 * np.var(Z[:, j]) * (root @ root)):
            kept.append(j)
    norms = (Q * Q).sum(0)
    errors = np.sqrt(norms[-1] / (len(Q) - len(kept)) * (upper[:-1, kept] ** 2 / norms[kept]).sum(1))
    return np.where(np.isin(np.arange(len(errors)), kept), [-upper[:-1, -1], errors], np.nan).astype(float)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs long doubles")
@pytest.mark.parametrize("window", [None, 2000])
@pytest.mark.parametrize("name", NAMES)
def test_case_68_awkward_patterns(rng, rows_read_again, name, window):
    _, regressors, y, options = next(pattern for pattern in patterns(rng, ROWS) if pattern[0] == name)
    X, weights = np.column_stack(regressors), options.get("weights", np.ones(ROWS))
    fit = jaxols.rolling_ols(X, y, window, **options)
    assert sum(rows_read_again) < 12 * ROWS
    assert not (fit.status == jaxols.Status.UNSETTLED).any()
    for end in (2050, 4400, 8200, 10_500, 14_999, 15_010, 16_511, 16_512, 21_500, ROWS - 1):
        rows = slice(max(0, end + 1 - (window or ROWS)), end + 1)
        coef, errors = by_long_doubles(X[rows], y[rows], weights[rows])
        if name == "an exact fit":
            close(fit.coef[end], [0, 1, 2, 0], 0, 1e-15)
            close(fit.std_error[end], 0, 0, 1e-15)
        else:
            close(fit.std_error[end], errors, 1e-8)
            close(fit.coef[end] / (np.abs(coef) + errors), coef / (np.abs(coef) + errors), 0, 1e-7)


def test_case_68_a_kink_in_a_long_expanding_series():
    code = """
        t = np.arange(800_000.0)
        X = np.column_stack([t, np.maximum(t - len(t) // 2, 0), rng.normal(size=len(t))])
        y = X[:, 0] + X[:, 1] + rng.normal(size=len(t))
        want = np.linalg.lstsq(np.column_stack([np.ones(len(t)), X]), y)[0]
        assert np.allclose(jaxols.rolling_ols(X, y).coef[-1], want, atol=1e-7)
    """
    run_capped(code, gigabytes=2, cpu_seconds=60)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("window", "halflife"), [(None, None), (700, None), (None, 150), (700, 150)])
def test_ill_conditioned_windows_keep_their_digits(rng, monkeypatch, rows_read_again, window, halflife, intercept):
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**14)
    X, weights = rng.normal(size=(2, 1700, 2)), rng.uniform(0.5, 2, 1700)
    X[..., 1] = X[..., 0] + 1e-6 * X[..., 1]
    y = 5 * intercept + X.sum(-1) + 1e-9 * rng.normal(size=(2, 1700))
    fit = jaxols.rolling_ols(X, y, window, weights, intercept, halflife=halflife, min_obs=10)
    assert not rows_read_again
    for series, end in ((0, 9), (0, 512), (0, 1699), (1, 20), (1, 1100), (1, 1699)):
        rows = np.arange(max(0, end + 1 - (window or 1700)), end + 1)
        decayed = weights[rows] * 0.5 ** ((end - rows) / (halflife or np.inf))
        coef, errors = exact_fit(X[series, rows], y[series, rows], decayed, intercept)
        close(fit.coef[series, end], coef, 1e-13)
        if halflife is None:
            close(fit.std_error[series, end], errors, 1e-10)


@pytest.mark.parametrize("what", ["x", "y", "weights"])
@pytest.mark.parametrize("size", [1e300, 1e-300])
def test_values_that_cannot_be_squared_from_some_row_on(rng, rows_read_again, what, size):
    plain = {"x": rng.normal(size=8000), "y": rng.normal(size=8000), "weights": rng.uniform(1, 2, 8000)}
    factor = np.where(np.arange(8000) >= 4000, max(size, 1), min(size, 1))
    x, y, weights = (plain | {what: plain[what] * factor}).values()
    fit = jaxols.rolling_ols(x[:, None], y, weights=weights)
    assert sum(rows_read_again) < 12 * 8000
    for end in (3000, 7999):
        # In these units, the rows before a jump of 1e300 are zeros.
        x, y, weights = (plain | {what: plain[what] * (np.arange(8000) >= 4000 * (end > 4000))}).values()
        rows = np.flatnonzero(weights[: end + 1])
        line, covariance = np.polyfit(x[rows], y[rows], 1, w=np.sqrt(weights[rows]), cov=True)
        df = len(rows) - 2
        close(fit.t_value[end, 1], line[0] / np.sqrt(covariance[0, 0] * df / (end - 1)), 1e-8)


def test_a_mean_after_an_outlier(rng, rows_read_again):
    y = np.r_[1e12, rng.normal(size=4999)]
    fit = jaxols.rolling_ols(np.zeros((5000, 0)), y, halflife=10)
    assert sum(rows_read_again) < 12 * 5000
    for end in (100, 700, 2500, 4999):
        close(fit.coef[end, 0], np.average(y[: end + 1], weights=0.5 ** (np.arange(end, -1, -1) / 10)))


@pytest.mark.parametrize("regressors", [0, 7, 11, 27])
def test_a_kink_at_any_width(rng, rows_read_again, regressors):
    t = np.arange(6000.0)
    X = np.column_stack([t, np.maximum(t - 3000, 0), rng.normal(size=(6000, regressors))])
    y = X[:, 0] + X[:, 1] + 1e-3 * rng.normal(size=6000)
    fit = jaxols.rolling_ols(X, y)
    assert sum(rows_read_again) < 20 * (regressors + 4) * 6000
    for end in (100, 2999, 3100, 5999):
        coef, errors = by_long_doubles(X[: end + 1], y[: end + 1], np.ones(end + 1))
        close(fit.std_error[end], errors, 1e-7)
        close(fit.coef[end], coef, 1e-7, 1e-10)


@pytest.mark.parametrize(("rows", "window"), [(200, 90), (1200, None)], ids=["from rows", "from sums"])
def test_wide_windows(rng, rows, window):
    X, y = rng.normal(size=(rows, 70)), rng.normal(size=rows)
    y[100] = np.nan
    fit = jaxols.rolling_ols(X, y, window, min_obs=80, lag=1)
    assert fit.nobs[:81].tolist() == list(range(81)) and np.isnan(fit.coef[:80]).all()
    assert (fit.status == np.where(np.arange(rows) < 80, jaxols.Status.TOO_FEW_ROWS, 0)).all()
    for end in (80, 150, rows - 1):
        some = slice(max(0, end - (window or rows)), end)
        close([fit.coef[end], fit.std_error[end]], by_long_doubles(X[some], y[some], np.ones(rows)[some]), 1e-8)
    assert np.isnan(jaxols.rolling_ols(X[:60], y[:60]).coef).all()


def test_case_70_a_wide_design_is_fitted_in_pieces():
    code = """
        X = rng.normal(size=(2000, 1500))
        fit = jaxols.rolling_ols(X, X.sum(1) + rng.normal(size=2000), min_obs=1990)
        assert (fit.status == 0).sum() == 11 and np.allclose(fit.coef[-11:, 1:], 1, atol=0.3)
    """
    run_capped(code, gigabytes=2, cpu_seconds=120)


def test_case_70_or_refused():
    setup = "X = np.broadcast_to(1.0, (30_000, 1500))"
    assert_refused("jaxols.rolling_ols(X, X[:, 0])", "30,000 windows of 1,501 terms needs about", setup)


def test_intervals_of_rows_without_a_window(rng):
    fit = jaxols.rolling_ols(rng.normal(size=(30, 1)), rng.normal(size=30), halflife=5, lag=1)
    assert np.isnan(fit.conf_int()[0]).all() and np.isfinite(fit.conf_int()[-1]).all()
