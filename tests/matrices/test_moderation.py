"""`moderate`, against limma's results, and against statsmodels with the posterior variances put in."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close, statsmodels_fit
from scipy import stats

import jaxols

FORMULA = "~ group + age"


@pytest.mark.parametrize("number", range(4))
def test_limma(number, reference):
    folder = reference / "limma"
    case = json.loads((folder / "cases.json").read_text())[number]
    weights = folder / "weights.csv" if case["weighted"] else None
    fit = jaxols.fit(FORMULA, folder / "samples.csv", responses=folder / f"{case['data']}.csv", weights=weights)
    fit = fit.moderate()
    close(fit.df_prior, case["df_prior"] or np.inf)
    for found, name in [(fit.var_prior, "var_prior"), (fit.df_test, "df"), (fit.coef, "coef"), (fit.t_value, "t")]:
        close(found, case[name], 1e-7)
    close(fit.p_value, case["p"], 1e-7)
    if "group_f" in case:
        close(fit.test("group").f_value, case["group_f"], 1e-7)


@pytest.fixture(scope="module")
def fit(samples, genes, precision):
    return jaxols.fit(FORMULA, samples, responses=genes, weights=precision).moderate()


@pytest.fixture(scope="module")
def posterior(fit, genes, precision, design):
    """Each gene's coefficients, their covariance, the variance and its degrees of freedom."""
    peers = [statsmodels_fit(design, y, w) for y, w in zip(genes.to_numpy(), precision.to_numpy(), strict=True)]
    df = np.array([peer.df_resid for peer in peers]) + fit.df_prior
    variance = (np.array([peer.ssr for peer in peers]) + fit.df_prior * fit.var_prior) / df
    unscaled = np.array([peer.normalized_cov_params for peer in peers])
    return np.array([peer.params for peer in peers]), unscaled * variance[:, None, None], variance, df


def wald(coef, vcov, terms):
    part = coef[:, terms]
    return np.einsum("gi,gij,gj->g", part, np.linalg.inv(vcov[:, terms][:, :, terms]), part) / len(terms)


def test_intervals_and_contrasts_use_the_posterior(fit, posterior):
    coef, vcov, variance, df = posterior
    close(fit.var_post, variance)
    close(fit.vcov, vcov, atol=1e-14)
    close(fit.conf_int(0.9)[:, 3, 1], coef[:, 3] + stats.t.ppf(0.95, df) * vcov[:, 3, 3] ** 0.5)
    weights, found = np.array([0, -1, 1, 0]), fit.contrast("group[T.c] - group[T.b]")
    error = np.sqrt(weights @ vcov @ weights)
    close(found.p_value, 2 * stats.t.sf(np.abs(coef @ weights) / error, df))
    close(found.conf_low, coef @ weights - stats.t.ppf(0.975, df) * error)


def test_f_tests_use_the_posterior(fit, posterior):
    coef, vcov, _, df = posterior
    close(fit.f_p_value, stats.f.sf(wald(coef, vcov, [1, 2, 3]), 3, df))
    for found in (fit.test("group"), fit.anova("~ age")):
        close(found.df_den, df)
        close(found.p_value, stats.f.sf(wald(coef, vcov, [1, 2]), 2, df))


def test_each_fit_keeps_its_own_residuals(fit, samples, genes, precision):
    plain = jaxols.fit(FORMULA, samples, responses=genes, weights=precision)
    for name in ("coef", "sigma", "r2", "aic", "df_resid"):
        close(getattr(fit, name), getattr(plain, name))
    close(fit.augment().student_resid, plain.augment().student_resid)
    close(fit.moderate().p_value, fit.p_value)
    with pytest.raises(AttributeError, match="call moderate"):
        _ = plain.df_prior


def test_arrays_and_groups_give_the_same(fit, posterior, samples, genes, precision, design):
    long = pd.concat(samples.assign(g=i, y=genes.iloc[i], w=precision.iloc[i]) for i in range(40))
    groups = jaxols.fit(f"y {FORMULA}", long, "g", "w").moderate()
    arrays = jaxols.ols(design, genes.to_numpy(), precision.to_numpy()).moderate()
    close(groups.p_value, fit.p_value)
    close(arrays.p_value, fit.p_value)
    _, vcov, variance, df = posterior
    width = stats.t.ppf(0.975, df) * np.sqrt(variance + np.r_[1, design[0]] @ vcov @ np.r_[1, design[0]])
    found = arrays.predict(design[:1], "prediction")
    close(found.high[:, 0] - found.fitted[:, 0], width)
    found = groups.predict(long[long.index == "S0"].assign(w=1.0), "prediction")
    close(found.high - found.fitted, width)


def test_under_jit(fit, genes, precision, design, x64):
    found = jax.jit(lambda *data: jaxols.ols(*data).moderate())(design, genes.to_numpy(), precision.to_numpy())
    close(found.df_prior, fit.df_prior)
    close(found.p_value, fit.p_value)


def test_flat_exact_saturated_and_empty_fits_do_not_spoil_the_prior(fit, genes, precision, design):
    odd = np.array([np.full(12, 3.0), 0.1 + design @ [0.3, 0.7, 0.01], np.r_[1, 4, 2, 8, [np.nan] * 8], [np.nan] * 12])
    found = jaxols.ols(design, np.r_[genes, odd], np.r_[precision, np.ones((4, 12))]).moderate()
    close(found.p_value[:40], fit.p_value)
    close(found.df_test[40:], [8 + fit.df_prior, 8 + fit.df_prior, fit.df_prior, 0])
    unscaled = np.linalg.inv(np.c_[np.ones(4), design[:4]])
    close(found.std_error[42], np.sqrt(fit.var_prior * (unscaled**2).sum(1)))
    assert np.isnan(found.std_error[43]).all()


def test_one_fit_has_nothing_to_borrow(genes, design):
    plain = jaxols.ols(design, genes.to_numpy()[0])
    assert plain.moderate().df_prior == 0
    close(plain.moderate().p_value, plain.p_value)


def test_what_was_withheld_stays_so(samples, genes):
    gaps = genes.copy()
    gaps.loc["g0", samples.group == "a"] = np.nan
    gaps.iloc[1, 6:] = np.nan
    fit = jaxols.fit(FORMULA, samples, responses=gaps, min_obs=7).moderate()
    assert np.isnan(fit.std_error[:2]).tolist() == [[True, True, True, False], [True] * 4]


def test_robust_fits_are_refused(genes, design):
    with pytest.raises(ValueError, match="leave out cov"):
        jaxols.ols(design, genes.to_numpy(), cov="HC1").moderate()
