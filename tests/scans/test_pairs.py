"""Every pair of a scan is the fit of its own design."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, exact_fit, statsmodels_fit

import jaxols

STATISTICS = ("coef", "std_error", "t_value", "p_value", "log_p_value")


def assert_is_ols(G, Y, C, weights=None, rtol=1e-8):
    found = jaxols.scan(G, Y, C, weights=weights)
    X = np.concatenate([np.broadcast_to(C, (len(G), *C.shape)), np.asarray(G, float)[..., None]], -1)
    fit = jaxols.ols(np.repeat(X, len(Y), 0), np.tile(Y, (len(G), 1)), weights)
    for name in STATISTICS:
        close(getattr(found, name).reshape(-1), getattr(fit, name)[:, -1], rtol, atol=1e-300)
    assert (found.nobs.reshape(-1) == fit.nobs).all() and (found.df_resid.reshape(-1) == fit.df_resid).all()
    return found


def with_gaps(rng, values, share):
    return np.where(rng.random(values.shape) < share, np.nan, values)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize("responses", [1, 40])
def test_types(study, dtype, responses):
    G, Y, C = study
    assert_is_ols((G + 0.3).astype(dtype), Y[:responses], C)


def test_against_statsmodels_with_weights_and_gaps(study, rng):
    G, Y, C = study
    G, Y, C, weights = with_gaps(rng, G, 0.02), with_gaps(rng, Y, 0.02), with_gaps(rng, C, 0.02), rng.gamma(2, size=60)
    weights[:2] = 0, np.nan
    found = assert_is_ols(G, Y, C, weights)
    for i, j in rng.integers(40, size=(20, 2)):
        peer = statsmodels_fit(np.c_[C, G[i]], Y[j], weights)
        close([found.coef[i, j], found.p_value[i, j], found.nobs[i, j]], [peer.params[-1], peer.pvalues[-1], peer.nobs])


def test_whole_predictors_with_weights_or_dropped_rows(study, rng):
    G, Y, C = study
    assert_is_ols(G, Y, C, rng.gamma(2, size=60))
    C[3, 0] = Y[:, 7] = np.nan
    assert_is_ols(G, Y, C)


def test_one_response_against_predictors_with_gaps(study, rng):
    G, Y, C = study
    G = with_gaps(rng, G, 0.1)
    G[1] += Y[0] * 1e7
    G[2], G[3], G[4], G[5, 4:], G[6, 0] = G[2] * 0 + 1, G[3] * 0 + C[:, 0], np.nan, np.nan, np.inf
    found = assert_is_ols(G, Y[:1], C, rtol=1e-7)
    assert np.isnan(found.p_value[2:6]).all()


def test_awkward_lines_disturb_nothing(study, rng):
    G, Y, C = study
    clean, G = jaxols.scan(G, Y, C).t_value, G.astype(float)
    G[0], G[1], G[2] = 0.1, 2 * C[:, 0] - C[:, 1] + 3, C[:, 0] + 1e-5 * G[2]
    G[3], G[4], G[5] = G[3] + 1e12, G[4] * 1e160, G[5] * 1e-170
    Y[0], Y[1], Y[2] = 7, np.nan, 3 * G[9] + C[:, 1] + 1e-6 * Y[2]
    Y[3], Y[4], Y[5, 20:] = Y[3] + 1e9, 1e6 * C[:, 0] + Y[4], np.nan
    found = assert_is_ols(G, Y, C, rtol=1e-6)
    assert np.isnan(found.coef[:2]).all() and np.isnan(found.p_value[:, :2]).all()
    close(found.t_value[6:, 6:], clean[6:, 6:])


def test_digits_near_a_perfect_fit_and_far_from_zero(study, rng):
    G, _, C = study
    G, C = G + 1e9, C + np.array([1e7, 0])
    y = 3 * (G[0] - 1e9) + C[:, 1] + 1e-9 * rng.normal(size=60)
    found = jaxols.scan(G, y, C)
    for i in (0, 1):
        coef, error = exact_fit(np.c_[C, G[i]], y)
        close([found.coef[i], found.std_error[i]], [coef[-1], error[-1]])


@pytest.mark.parametrize("gap", [0, 1e-6])
def test_collinear_covariates(study, gap):
    G, Y, C = study
    C[:, 1] = 2 * C[:, 0] + gap * C[:, 1]
    assert_is_ols(G, Y, C)


def test_float32_rounding_is_not_a_signal(study):
    G, Y, C = study
    G = G.astype(np.float32)
    G[0] = C @ [0.3, 0.7] + 5
    assert np.isnan(jaxols.scan(G, Y, C).coef[0]).all()
    twice = np.c_[C[:, 0], C[:, 0] / 3].astype(np.float32)
    close(jaxols.scan(G[1:], Y, twice).t_value, jaxols.scan(G[1:], Y, twice[:, 0]).t_value)


@pytest.mark.parametrize("rows", [0, 2, 3, 4, 5])
def test_too_few_rows(study, rows):
    G, Y, C = study
    weights = (np.arange(60) < rows) * 1.0
    found = assert_is_ols(G + np.sin(np.arange(9000).reshape(150, 60)), Y, C, weights, rtol=1e-6)
    assert len(jaxols.scan(G, Y, C, weights=weights, p_max=0.5).tidy()) == 0 or rows == 5
    assert np.isnan(found.best()["p_value"]).all() == (rows < 5)


def test_imputing_is_an_option(study, rng):
    G, Y, C = study
    gaps = with_gaps(rng, G, 0.05)
    filled = np.where(np.isnan(gaps), np.nanmean(gaps, 1, keepdims=True), gaps)
    for given in (gaps, np.ma.array(G, mask=np.isnan(gaps))):
        close(jaxols.scan(given, Y, C, impute="mean").t_value, jaxols.scan(filled, Y, C).t_value)
        assert (jaxols.scan(given, Y, C).nobs[:, 0] == np.isfinite(gaps).sum(1)).all()


def test_integers_and_times_keep_their_differences(study):
    G, Y, C = study
    days = np.arange(60) ** 2
    want = jaxols.scan(G, Y, np.c_[C[:, 0], days]).coef
    dated = pd.DataFrame({"c": C[:, 0], "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "ns")})
    for same in (G.astype(np.int64) + 2**60, G.astype(np.uint8) + 200, G.astype(np.int16)):
        close(jaxols.scan(same, Y, dated).coef, want)


def test_shapes_and_the_table_of_all_pairs(study):
    G, Y, C = study
    one, every = jaxols.scan(G, Y[3], C), jaxols.scan(G, Y, covariates=C)
    assert one.shape == one.nobs.shape == (150,) and every.shape == (150, 40)
    close(one.p_value, every.p_value[:, 3])
    table = every.tidy()
    assert list(table) == ["predictor", "response", *STATISTICS, "nobs"]
    close(table["t_value"], every.t_value[table["predictor"], table["response"]])
    close(jaxols.scan(G, Y[0]).coef, [np.polyfit(g, Y[0], 1)[0] for g in G])
    for empty in (jaxols.scan(G[:0], Y, C), jaxols.scan(G, Y[:0], C), jaxols.scan(G[:0], Y, C, p_max=0.1)):
        assert empty.tidy().shape == (0, 8) and empty.best(5)["p_adjusted"].isna().all()


@pytest.mark.parametrize("rows", [2048, 2500])
def test_long_lines_of_floats(rng, by_numpy, rows):
    G, y, C = rng.normal(size=(10, rows)) + 100, rng.normal(size=(1, rows)), rng.normal(size=(rows, 2))
    close(jaxols.scan(G, y, C).t_value, by_numpy(G, y, C)[0], 1e-8)
