"""Masks, labels, units and precision have their effect, or are refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit
from scipy import stats

import jaxols
from jaxols import distributions, theory
from jaxols.runtime.context import eager_x64

x = np.arange(8.0)


def test_case_52_masked_is_missing():
    y = np.ma.array(np.where(x == 7, 9999, 2 * x), mask=x == 7)
    lazy = needs("dask.array").from_array(y, chunks=3, asarray=False)
    for given in ([y, y], (y, 2 * x), [[y], [y]], lazy, list(y), y.astype(int)):
        close(jaxols.ols(x[:, None], given).coef[..., 1], 2)
    close(jaxols.ols([y[:, None]], x).coef[0, 1], 0.5)
    close(theory.fitted([1.0], y[:, None]), y.filled(np.nan))
    close(distributions.t_log_p(y, 5), np.log(2 * stats.t.sf(y.filled(np.nan), 5)), atol=1e-15)
    p = np.ma.array([0.001, 0.02, 0.0, 0.5], mask=[0, 0, 1, 0])
    close(jaxols.adjust_p(p), [0.003, 0.03, np.nan, 0.5])


def test_a_fill_value_that_was_not_decoded_is_missing():
    y = needs("xarray").DataArray(np.where(x == 7, -9999, 2 * x).astype("int16"), attrs={"_FillValue": -9999})
    close(jaxols.ols(x[:, None], y).coef[1], 2)


@pytest.fixture
def sheet(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 2)), [f"s{i}" for i in range(30)], ["dose", "age"])
    return frame, 5 * frame.dose + rng.normal(size=30)


def test_case_53_rows_with_other_labels_are_refused(sheet):
    X, y = sheet
    other, fit = y[::-1], jaxols.ols(X, y)
    close(fit.coef, statsmodels_fit(X.to_numpy(), y.to_numpy()).params)
    for call in (
        lambda: jaxols.ols(X, other),
        lambda: jaxols.ols(X, pd.DataFrame([other, other])),
        lambda: jaxols.ols(X, [y, other]),
        lambda: jaxols.ols(X, y, other**2),
        lambda: jaxols.ols(X.to_numpy(), y, other**2),
        lambda: jaxols.ols(X, y, cov=jaxols.Cluster(other > 0)),
        lambda: jaxols.ols(X, y, cov=jaxols.HAC(1, other)),
        lambda: jaxols.rolling_ols(X, other, 10),
        lambda: jaxols.rolling_ols(X, y, 10, time=other),
        lambda: fit.augment(X, other),
        lambda: fit.predict(X, "prediction", weights=other**2),
        lambda: theory.check(X, other),
        lambda: theory.project(X, other),
    ):
        with pytest.raises(ValueError, match=r"label their rows differently: at position 0, \w+ has 's0' and .* 's29'"):
            call()
    with pytest.raises(ValueError, match=r"give y as \.reindex\(index=X\.index\)"):
        jaxols.ols(X, other)
    close(jaxols.ols(X, other.reindex(index=X.index)).coef, fit.coef, 0)
    close(jaxols.ols(X, y.to_numpy()).coef, fit.coef, 0)


def test_case_53_in_xarray(rng):
    array = needs("xarray").DataArray
    X = array(rng.normal(size=(6, 1)), dims=("time", "term"), coords={"time": np.arange(2000, 2006)})
    y = array(rng.normal(size=(6, 6)), dims=("site", "time"), coords={"time": X.time, "site": list("abcdef")})
    close(jaxols.ols(X, y).coef[2], statsmodels_fit(X.values, y.values[2]).params)
    with pytest.raises(ValueError, match="X has 2000 and y has 2005"):
        jaxols.ols(X, y[:, ::-1])
    with pytest.raises(ValueError, match="dimension 'site' of y would be matched with 'time' of X"):
        jaxols.ols(X, y.T)
    with pytest.raises(ValueError, match="label their fits differently"):
        jaxols.ols(X, y, y[::-1] ** 2)


def test_lists_of_groups_keep_their_own_labels(sheet):
    X, y = sheet
    designs, responses = [X[:15], X[15:]], [y[:15], y[15:]]
    close(jaxols.ols(designs, responses).coef[1], statsmodels_fit(X[15:].to_numpy(), y[15:].to_numpy()).params)
    with pytest.raises(ValueError, match="X has 's0' and y has 's15'"):
        jaxols.ols(designs, responses[::-1])


def test_columns_in_another_order_than_the_fit_are_refused(sheet):
    fit = jaxols.ols(*sheet)
    with pytest.raises(ValueError, match="X has 'age' at position 0, but the fit has it at 1"):
        fit.predict(sheet[0][["age", "dose"]])
    with pytest.raises(ValueError, match="R has 'age' at position 1"):
        fit.contrast(pd.Series({"Intercept": 0, "age": 1, "dose": 0}))
    numbered = sheet[0].set_axis([0, 1], axis=1)
    with pytest.raises(ValueError, match="X has 1 at position 0"):
        jaxols.ols(numbered, sheet[1]).predict(numbered[[1, 0]])


def test_a_multi_index_labels_rows_and_clusters(sheet):
    index = pd.MultiIndex.from_arrays([np.arange(30) % 2, np.arange(30) % 3])
    X, y = (part.set_axis(index) for part in sheet)
    want = statsmodels_fit(X.to_numpy(), y.to_numpy(), cov_type="cluster", cov_kwds={"groups": np.arange(30) % 6})
    close(jaxols.ols(X, y, cov=jaxols.Cluster(index)).std_error, want.bse)
    with pytest.raises(ValueError, match=r"X has \(0, 0\) and y has \(1, 2\)"):
        jaxols.ols(X, y[::-1])


def test_case_54_each_term_is_adjusted_across_all_fits(rng):
    fit = jaxols.ols(rng.normal(size=(20, 1)), rng.normal(size=(90, 180, 20)))
    p = fit.p_value
    want = stats.false_discovery_control(p.reshape(-1, 2)).reshape(p.shape)
    for got in (
        jaxols.adjust_p(p),
        fit.p_adjusted(),
        jaxols.adjust_p(p, axis=(0, 1)),
        jaxols.adjust_p(p, axis=(-2, 0)),
    ):
        close(got, want)
    close(fit.p_adjusted("bonferroni"), np.minimum(p * 90 * 180, 1))
    close(jaxols.adjust_p(p, axis=0), stats.false_discovery_control(p, axis=0))
    close(jaxols.adjust_p(p, axis=None).ravel(), stats.false_discovery_control(p.ravel()))
    close(jax.jit(jaxols.adjust_p)(p.astype("float32")), want, 1e-5)
    single = jaxols.ols(x[:, None], np.sin(x))
    close(single.p_adjusted("holm"), single.p_value)
    windows = jaxols.rolling_ols(x[:, None], np.sin([x, x * x]), 4)
    close(windows.p_adjusted("bonferroni"), np.minimum(10 * windows.p_value, 1))
    for axis in (3, (0, 0), "rows"):
        with pytest.raises(ValueError, match="axis must be"):
            jaxols.adjust_p(p, axis=axis)


def test_case_55_what_is_not_a_p_value_is_refused():
    with pytest.raises(ValueError, match=r"in \[0, 1\], but one is -349.7. For log p-values"):
        jaxols.adjust_p([-349.7, -2.0])
    with pytest.raises(ValueError, match=r"but one is 5\.$"):
        jaxols.adjust_p([0.1, 5])


@pytest.mark.parametrize("made", ["NumPy", "JAX", "under jit"])
def test_case_56_float32_does_not_round_a_p_value_to_0(rng, made):
    X = rng.integers(3, size=(500, 2)).astype("int8")
    y = (1.2 * X[:, 0] + rng.normal(size=500)).astype("float32")
    want = statsmodels_fit(X.astype(float), y.astype(float))
    ols = jax.jit(jaxols.ols) if made == "under jit" else jaxols.ols
    given = np.asarray if made == "NumPy" else jnp.asarray
    fit, smaller = ols(given(X), given(y)), ols(given(X[:, 1:]), given(y))
    assert 0 < want.pvalues[1] < 1e-60 and fit.coef.dtype == np.float32
    found = fit.p_value[1], fit.p_adjusted()[1], jaxols.adjust_p(fit.p_value[None])[0, 1]
    tests = fit.contrast([0, 1, 0]), fit.test([0, 1, 0]), fit.anova(smaller)
    close([*found, *(test.p_value for test in tests)], want.pvalues[1], 1e-2)
    assert all(type(p) is np.ndarray for p in (fit.p_value, fit.f_p_value, *(test.p_value for test in tests)))
    close(fit.f_p_value, want.f_pvalue, 1e-2)
    if made != "under jit":
        close(jaxols.rolling_ols(given(X), given(y)).p_value[-1], want.pvalues, 1e-6)


@pytest.mark.parametrize("made", ["NumPy", "under jit"])
def test_float32_does_not_round_the_p_value_of_a_diagnostic_to_0(rng, made):
    X = rng.uniform(size=(4000, 1)).astype("float32")
    y = (X[:, 0] ** 2 * rng.normal(size=4000)).astype("float32")
    found = (jax.jit(jaxols.ols) if made == "under jit" else jaxols.ols)(X, y).diagnostics(X, y)
    assert 0 < found.breusch_pagan_p < 1e-60
    close(found.breusch_pagan_p, stats.chi2.sf(float(found.breusch_pagan), 1), 1e-3)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_case_57_large_int32_under_jit(dtype):
    steps = np.arange(2000)
    seconds, y = (1_700_000_000 + steps).astype(dtype), steps.astype("float32")
    fit = jax.jit(jaxols.ols)(seconds[:, None], y)
    close(fit.coef, [-1.7e9, 1], 1e-6)
    close(fit.predict(seconds[:, None]), steps, 0, 1e-3)
    close(jax.jit(lambda fit, X: fit.predict(X))(fit, seconds[:, None]), steps, 0, 1e-3)
    close(jax.jit(jaxols.ols)(y[:, None], seconds).coef, [1.7e9, 1], 1e-6)
    for X, slope in ((seconds.astype("int64") * 10, 0.1), (seconds.astype("M8[s]"), 86_400)):
        close(jax.jit(lambda y, X=X: jaxols.ols(X[:, None], y).coef[1])(y), slope, 1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_case_58_a_date_beside_a_float_counts_days(library):
    def frame(unit):
        days = (np.datetime64("2024-01-01") + np.arange(8).astype("m8[D]")).astype(f"M8[{unit}]")
        return needs(library).DataFrame({"day": days, "z": np.cos(x)})

    fit = jaxols.ols(frame("us"), 3 * x + 2 * np.cos(x))
    close(fit.coef[1:], [3, 2])
    close(fit.predict(frame("ns")), 3 * x + 2 * np.cos(x), 1e-8)
    with pytest.raises(TypeError, match="'z' holds times, but the fit was made on numbers"):
        fit.predict(needs(library).DataFrame({"day": frame("us")["day"], "z": frame("us")["day"]}))


def test_days_follow_the_wall_clock_of_an_array_of_times(rng):
    time = pd.date_range("2021-03-01 16:00", periods=60, tz="America/New_York")
    assert jaxols.rolling_ols(rng.normal(size=(60, 1)), rng.normal(size=60), "7d", time=time).nobs.max() == 7


def test_times_as_text_or_categories_are_not_sorted_by_the_alphabet():
    months = [f"{month} 2020" for month in ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug")]
    for time in (months, pd.Categorical(months)):
        with pytest.raises(TypeError, match="'Jan 2020', whose order in time is not known"):
            jaxols.rolling_ols(x[:, None], x, time=time)
    ordered = pd.Categorical(months, months, ordered=True)
    assert jaxols.rolling_ols(x[:, None], x, time=ordered).nobs.tolist() == list(range(1, 9))


def test_case_59_categories_are_refused():
    with pytest.raises(TypeError, match=r"column 'arm' of X holds categories.*jaxols\.fit"):
        jaxols.ols(pd.DataFrame({"x": x, "arm": pd.Categorical([1, 2, 3, 4] * 2)}), 3 * x)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
@pytest.mark.parametrize("ols", [jaxols.ols, jax.jit(jaxols.ols)], ids=["eager", "jit"])
def test_case_60_a_sum_in_half_precision_is_collinear(rng, dtype, ols):
    X, y = rng.normal(size=(200, 50, 3)).astype(dtype), rng.normal(size=(200, 50)).astype("float32")
    assert (ols(X, y).status == 0).all()
    X[..., 2] = X[..., 0] + X[..., 1]
    fit = ols(X, y)
    assert (fit.status == jaxols.Status.COLLINEAR).all() and np.isnan(fit.coef[:, 3]).all()
    close(fit.coef[0, :3], statsmodels_fit(X[0, :, :2].astype(float), y[0].astype(float)).params, 1e-4)
    assert np.isfinite(fit.predict(X)).all() and np.isnan(fit.contrast([0, 1, 0, 0]).coef).all()


def test_years_in_half_precision_are_not_aliased(rng):
    X, y = np.c_[2000 + np.arange(25), rng.normal(size=25)].astype("float16"), rng.normal(size=25)
    close(jaxols.ols(X, y).coef, statsmodels_fit(X.astype(float), y).params)


def test_each_column_of_a_frame_keeps_its_own_precision(rng):
    X = pd.DataFrame(rng.normal(size=(50, 3)), columns=list("abc"))
    X["sum"] = (X.a + X.b).astype("float32")
    assert np.isnan(jaxols.ols(X, rng.normal(size=50)).coef).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("method", ["augment", "diagnostics"])
def test_case_61_data_that_was_not_fitted_is_refused(rng, method):
    X, y, w = rng.normal(size=(3, 40, 2)), rng.normal(size=(3, 40)), rng.uniform(100, 900, 40)
    weighted, plain = getattr(jaxols.ols(X, y, w), method), getattr(jaxols.ols(X, y), method)
    with pytest.raises(ValueError, match="the weights are missing"):
        weighted(X, y)
    for call in (
        lambda: weighted(X, y, w[::-1]),
        lambda: plain(X, y, w),
        lambda: plain(X[:, :30], y[:, :30]),
        lambda: plain(X, y + 1),
        lambda: plain(X[..., ::-1], y),
    ):
        with pytest.raises(ValueError, match="not the X, y and weights that were fitted"):
            call()
    found = np.array(plain(X, y * [[1], [2], [1]])[0])
    assert np.isnan(found[1]).all() and np.isfinite(found[::2]).all()
    close(jaxols.ols(X, y, w).augment(X, y, w).leverage.sum(1), 3)


def test_a_fits_own_data_is_never_taken_for_other_data(rng):
    t = np.linspace(-8, -3, 80)
    powers, X = t[:, None] ** np.arange(1, 11), rng.normal(size=(80, 2))
    for design, y in (
        (powers, np.sin(t)),
        (powers, powers.sum(1)),
        (X + 1e9, X @ [1.0, 2.0] + 1e12),
        (np.c_[X, X.sum(1)], np.full(80, 0.1)),
        (X * 1e-200, 1e150 * t),
    ):
        assert np.isfinite(jaxols.ols(design, y).augment(design, y).resid).all()
    design, y = powers[:, :3].astype("float32"), powers[:, :3].sum(1).astype("float32")
    assert np.isfinite(jax.jit(lambda X, y: jaxols.ols(X, y).augment(X, y))(design, y).resid).all()
    assert np.isfinite(jax.jit(jaxols.ols)(design, y).augment(design, y).resid).all()


def test_case_64_a_repr_shows_what_went_wrong(rng):
    X, y = rng.normal(size=(4, 600, 500)), rng.normal(size=(4, 600))
    X[:2, :, 317], y[3] = X[:2, :, 0], np.nan
    want = "<jaxols.Fit: batch (4,), 501 terms; 1 ok, 2 collinear, 1 empty; aliased: X[..., 317] in 2 fits>"
    assert repr(jaxols.ols(X, y)) == want
    frame = pd.DataFrame({"dose": x, "twice": 2 * x})
    fit = jaxols.ols(frame, np.sin(x), cov=jaxols.Cluster(x % 4))
    assert repr(fit) == "<jaxols.Fit: batch (), 3 terms; 4 clusters; 1 collinear; aliased: 'twice' in 1 fit>"
    assert repr(jax.tree.map(np.asarray, fit)) == repr(fit)
    assert repr(jaxols.rolling_ols(frame, np.sin(x), 5, min_obs=4, lag=1)) == (
        "<jaxols rolling fits: batch (8,), 3 terms; window=5, min_obs=4, lag=1; 4 collinear, 4 too_few_rows; "
        "aliased: 'twice' in 4 fits>"
    )
    abstract = jax.eval_shape(jaxols.ols, x[:, None].astype("float32"), x.astype("float32"))
    assert repr(abstract) == "<jaxols.Fit: batch (), 2 terms>"


def _everything(X, y, w, labels):
    results = []
    for cov in ("classical", "HC3", jaxols.Cluster(labels), jaxols.HAC(2, labels)):
        fit = jaxols.ols(X, y, w, cov=cov)
        results += [
            fit.coef,
            fit.p_adjusted(),
            fit.conf_int(),
            fit.vcov,
            fit.aic,
            fit.f_p_value,
            fit.adj_r2,
            fit.df_test,
        ]
    results += [fit.predict(X, "prediction", weights=w), fit.augment(X, y, w), fit.diagnostics(X, y, w), fit.vif()]
    return [*results, fit.test([0, 1, 0], 1), fit.contrast([0, 1, 1]), jaxols.adjust_p(fit.p_value)]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_case_66_strict_promotion(rng, transform):
    X, y, w = (rng.uniform(1, 2, shape).astype("float32") for shape in ((3, 30, 2), (3, 30), 30))
    given = jax.device_put((X, y, w, np.arange(30) % 5))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = transform(_everything)(*given)
        slope = jax.grad(lambda y: jaxols.ols(given[0][0], y, given[2]).log_p_value[1])(given[1][0])
    close(found[0][1], statsmodels_fit(*(a.astype(float) for a in (X[1], y[1], w))).params, 1e-4)
    assert all(np.isfinite(a).any() for a in jax.tree.leaves((found, slope)))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_case_66_labels_with_a_batch_axis_of_their_own(rng, transform):
    X, y, labels = rng.normal(size=(40, 2)), rng.normal(size=40), rng.integers(6, size=(3, 40))
    with eager_x64():
        got = transform(lambda X, y, g: jaxols.ols(X, y, cov=jaxols.Cluster(g)).std_error)(X, y, labels)
    close(got, [statsmodels_fit(X, y, cov_type="cluster", cov_kwds={"groups": g}).bse for g in labels])


def test_case_67_the_cpu_of_a_gpu_machine_gets_the_cpus_program(monkeypatch):
    X = jax.device_put(np.resize(np.float32([0, 1, 2, 3]), (20_000_000, 1)), jax.devices("cpu")[0])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    fit = jax.jit(lambda X: jaxols.ols(X, 1 + 3 * X[:, 0]))(X)
    assert fit.nobs == 20_000_000
    close(fit.coef, [1, 3], 1e-5)
