"""Robust errors, tests, predictions and diagnostics on arrays, against statsmodels."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from helpers import close, statsmodels_fit
from scipy import stats
from statsmodels.stats import diagnostic, multitest, outliers_influence, stattools

import jaxols


@pytest.fixture(params=[3, 12], ids=["narrow", "wide"])
def data(rng, request):
    X = rng.normal(size=(4, 90, request.param))
    y = X[..., 0] + rng.normal(size=(4, 90)) * (1 + X[..., 1] ** 2)
    y[1, [0, 40, 41]] = np.nan
    return X, y, rng.uniform(0.5, 2, y.shape)


@pytest.fixture(params=["concrete", "jit"])
def run(request, x64):
    return lambda function, *arguments: (jax.jit(function) if request.param == "jit" else function)(*arguments)


@pytest.mark.parametrize("name", ["HC0", "HC1", "HC2", "HC3", "HAC", "cluster", "two-way"])
def test_robust_covariances(data, rng, name):
    X, y, w = data
    firm, year, keep = rng.integers(20, size=90), np.arange(90) % 18, np.isfinite(y[1])
    cov, options = {
        "HAC": (jaxols.HAC(11), {"cov_type": "HAC", "cov_kwds": {"maxlags": 11}}),
        "cluster": (jaxols.Cluster(firm.astype(str)), {"cov_type": "cluster", "cov_kwds": {"groups": firm[keep]}}),
        "two-way": (
            jaxols.Cluster(firm, year),
            {"cov_type": "cluster", "cov_kwds": {"groups": np.c_[firm, year][keep]}},
        ),
    }.get(name, (name, {"cov_type": name}))
    fit = jaxols.ols(X, y, w, cov=cov)
    # statsmodels leaves the weights out of leverages, so it is given the weighted rows.
    root = np.sqrt(w[1])
    want = statsmodels_fit(np.c_[root, X[1] * root[:, None]], y[1] * root, intercept=False, **options)
    close(fit.vcov[1], want.cov_params(), 1e-8, 1e-14)
    close(fit.p_value[1], want.pvalues, 1e-8)
    R = np.eye(X.shape[-1] + 1)[1:]
    close(fit.test(R[:2], [1, 0]).p_value[1], want.f_test((R[:2], [1, 0])).pvalue, 1e-8)
    if name != "two-way":
        close(fit.f_value[1], want.f_test(R).fvalue, 1e-8)


def test_labels_and_times_may_be_traced_and_missing(data, run, rng):
    X, y, _ = data
    time, firm = rng.permuted(np.tile(np.arange(90.0), (4, 1)), axis=1), rng.integers(9, size=(4, 90)) * 1.0
    time[1, 7] = firm[1, 7] = np.nan
    errors = run(
        lambda time, firm: [jaxols.ols(X, y, cov=c).std_error for c in (jaxols.HAC(3, time), jaxols.Cluster(firm))],
        time,
        firm,
    )
    rows = [i for i in np.argsort(time[1])[:-1] if np.isfinite(y[1, i])]
    close(errors[0][1], statsmodels_fit(X[1, rows], y[1, rows], cov_type="HAC", cov_kwds={"maxlags": 3}).bse)
    clustered = statsmodels_fit(
        X[1, rows], y[1, rows], cov_type="cluster", cov_kwds={"groups": firm[1, rows].astype(int)}
    )
    close(errors[1][1], clustered.bse)


def test_case_43_rows_that_share_a_time_get_driscoll_kraay_errors(data, run, rng):
    X, y, _ = data
    time, keep = rng.permutation(90) % 15, np.isfinite(y[1])

    def errors(X, y, time):
        fit = jaxols.ols(X, y, cov=jaxols.HAC(3, time))
        return fit.std_error, fit.df_test

    options = {"time": time[keep], "maxlags": 3, "use_correction": False}
    std_error, df = run(errors, X, y, time)
    close(std_error[1], statsmodels_fit(X[1], y[1], cov_type="hac-groupsum", cov_kwds=options).bse)
    assert df.tolist() == [14] * 4


def test_case_49_anova_of_a_robust_fit_points_to_the_wald_test(data):
    X, y, _ = data
    fit, terms = jaxols.ols(X, y, cov="HC1"), X.shape[-1] + 1
    with pytest.raises(ValueError, match="Wald") as refusal:
        fit.anova(jaxols.ols(X[..., :1], y))
    advised = eval(str(refusal.value).split("call ")[1], {"fit": fit, "np": np})
    close(advised.f_value[0], statsmodels_fit(X[0], y[0], cov_type="HC1").f_test(np.eye(terms)[2:]).fvalue)


def test_too_few_clusters(data):
    X, y, _ = data
    one, two = (jaxols.ols(X, y, cov=jaxols.Cluster(np.arange(90) % count)) for count in (1, 2))
    assert np.isnan(one.std_error).all() and (one.status == jaxols.Status.UNDEFINED_COVARIANCE).all()
    assert np.isfinite(two.std_error).all() and np.isnan(two.f_value).all()


def test_predictions_contrasts_and_anova(data, run, rng):
    X, y, w = data
    new, R = rng.normal(size=(5, X.shape[-1])), rng.normal(size=(2, X.shape[-1] + 1))

    def everything(X, y, w):
        fit = jaxols.ols(X, y, w)
        intervals = fit.predict(new, "confidence"), fit.predict(new, "prediction", 0.8, np.full(5, 2.0))
        return fit.predict(new), *intervals, fit.contrast(R, [1, 2]), fit.anova(jaxols.ols(X[..., :1], y, w))

    fitted, mean, single, contrast, anova = run(everything, X, y, w)
    want = statsmodels_fit(X[1], y[1], w[1])
    predicted = want.get_prediction(np.c_[np.ones(5), new], weights=2)
    close(fitted[1], predicted.predicted_mean)
    close(mean.std_error[1], predicted.se_mean)
    close(np.c_[mean.low[1], mean.high[1]], predicted.conf_int())
    close(np.c_[single.low[1], single.high[1]], predicted.conf_int(obs=True, alpha=0.2))
    close(contrast.p_value[1], want.t_test((R, [1, 2])).pvalue)
    close(
        [anova.f_value[1], anova.p_value[1], anova.df_num[1]],
        want.compare_f_test(statsmodels_fit(X[1, :, :1], y[1], w[1])),
    )


def test_influence_and_diagnostics(data, run):
    X, y, _ = data

    def everything(X, y):
        fit = jaxols.ols(X, y)
        return fit.augment(X, y), fit.diagnostics(X, y), fit.vif()

    rows, found, vif = run(everything, X, y)
    want, keep = statsmodels_fit(X[1], y[1]), np.isfinite(y[1])
    influence, design = (outliers_influence.OLSInfluence(sm.OLS(y[1, keep], want.model.exog).fit()), want.model.exog)
    expected = [want.fittedvalues, want.resid, influence.hat_matrix_diag, influence.resid_studentized_internal]
    close(
        np.array(rows)[:, 1, keep], [*expected, influence.resid_studentized_external, influence.cooks_distance[0]], 1e-8
    )
    assert np.isnan(np.array(rows)[:, 1, ~keep]).all()
    tests = [stattools.durbin_watson(want.resid), *diagnostic.het_breuschpagan(want.resid, design)[:2]]
    close(np.array(found)[:, 1], [*tests, *stats.jarque_bera(want.resid), np.linalg.cond(design)], 1e-8)
    close(
        vif[1], [np.nan, *(outliers_influence.variance_inflation_factor(design, j) for j in range(1, design.shape[1]))]
    )


def test_what_cannot_be_estimated_is_nan(rng):
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    X[:, 2] = X[:, 0] + X[:, 1]
    fit, want = jaxols.ols(X, y), statsmodels_fit(X[:, :2], y)
    contrast = fit.contrast([[0, 1, 0, 0], [0, 1, 0, 1], [1, 0, 0, 0]])
    close(contrast.coef, [np.nan, want.params[1], want.params[0]])
    close(contrast.std_error, [np.nan, want.bse[1], want.bse[0]])
    close(fit.predict([[1, 2, 3], [1, 2, 3.001], [np.nan, 2, 3]]), [want.params @ [1, 1, 2], np.nan, np.nan])
    close([fit.test([0, 1, 0, 1]).p_value, fit.test([0, 0, 0, 1]).p_value], [want.pvalues[1], np.nan])


def test_tests_and_predictions_keep_their_digits_far_from_zero(rng):
    x, y = np.arange(100.0)[:, None], rng.normal(size=100)
    fit, want = jaxols.ols(x + 1.7e9, y), statsmodels_fit(x, y)
    close(fit.test(np.eye(2)).f_value, want.f_test(np.eye(2)).fvalue, 1e-7)
    close(fit.predict(x + 1.7e9, "confidence").std_error, want.get_prediction().se_mean, 1e-12)


def test_a_repeated_restriction_is_refused(rng):
    fit = jaxols.ols(rng.normal(size=(40, 3)), rng.normal(size=40))
    with pytest.raises(ValueError, match="follows from the others"):
        fit.test([[0, 1, 0, 0], [0, 2, 0, 0]])
    with pytest.raises(ValueError, match="4 terms, the intercept first"):
        fit.test([1, 0, 0])
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.conf_int(95)


def test_case_13_nan_is_not_counted_as_a_test():
    close(jaxols.adjust_p([0.001, 0.02, np.nan, 0.5], "bh"), [0.003, 0.03, np.nan, 0.5])


@pytest.mark.parametrize(("method", "theirs"), [("bh", "fdr_bh"), ("holm", "holm"), ("bonferroni", "bonferroni")])
def test_adjusted_p_values(run, rng, method, theirs):
    p = rng.uniform(size=(50, 2)).round(2) ** 3
    p[:5, 1] = np.nan
    adjusted = run(lambda p: jaxols.adjust_p(p, method), p)
    close(adjusted[:, 0], multitest.multipletests(p[:, 0], method=theirs)[1])
    close(adjusted[:, 1], [*[np.nan] * 5, *multitest.multipletests(p[5:, 1], method=theirs)[1]])
