"""Robust errors, tests and residuals of windows, against statsmodels on each window's own rows."""

import pickle

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, needs, statsmodels_fit
from routes import logged
from scipy import stats

import jaxols
from jaxols.runtime import chunks

ROWS, WINDOW = 1500, 200
ENDS = (30, 199, 200, 201, 399, 777, ROWS - 1)


@pytest.fixture
def table(rng):
    x, z = rng.normal(size=(2, ROWS))
    data = pd.DataFrame({"x": x, "z": z + 20, "w": rng.uniform(0.5, 2, ROWS), "firm": rng.integers(9, size=ROWS)})
    data["y"] = 1 + x - z + (1 + np.abs(x)) * rng.normal(size=ROWS)
    data.loc[[0, 25, 700], "y"], data.loc[710, "x"], data.loc[720, "w"] = np.nan, np.nan, 0
    return data


def rolled(table, formula="y ~ x + z", **options):
    return jaxols.rolling(formula, table, **{"window": WINDOW, "min_obs": 20, "weights": "w", **options})


def reference(table, end, cov="classical", window=WINDOW):
    rows = table[max(0, end + 1 - (window or ROWS)) : end + 1].dropna().query("w > 0")
    options = {"cov_type": "nonrobust" if cov == "classical" else cov}
    if cov == jaxols.HAC(3):
        options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 3, "use_correction": False}}
    elif cov == jaxols.Cluster("firm"):
        options = {"cov_type": "cluster", "cov_kwds": {"groups": rows.firm.to_numpy()}}
    return statsmodels_fit(rows[["x", "z"]].to_numpy(), rows.y.to_numpy(), rows.w, **options)


def refitted(messages):
    return sum(int(message.split()[1]) for message in messages if message.startswith("refit"))


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", jaxols.HAC(3), jaxols.Cluster("firm")], ids=str)
def test_robust_errors_equal_a_fresh_fit(table, cov):
    with logged() as messages:
        fit = rolled(table, cov=cov, lag=1)
    assert (refitted(messages) == 0) == (cov in ("HC0", "HC1"))
    assert fit.cov == cov and fit.nobs[:22].tolist() == [0, *range(21)]
    assert (fit.status[:21] == jaxols.Status.TOO_FEW_ROWS).all() and np.isnan(fit.std_error[:21]).all()
    for end in ENDS:
        want = reference(table, end - 1, cov)
        close([fit.coef[end], fit.std_error[end], fit.p_value[end]], [want.params, want.bse, want.pvalues], 1e-7)


@pytest.mark.parametrize("cov", ["HC1", "HC3"])
def test_the_overall_test_is_under_the_robust_covariance(table, cov):
    arrays = jaxols.rolling_ols(table[["x", "z"]], table.y, WINDOW, table.w, cov=cov, min_obs=20)
    for fit in (arrays, rolled(table, cov=cov)) if cov == "HC3" else (arrays,):
        for end in ENDS:
            want = reference(table, end, cov)
            close(
                [fit.f_value[end], fit.f_p_value[end], *fit.std_error[end]],
                [want.fvalue, want.f_pvalue, *want.bse],
                1e-7,
            )
    assert not hasattr(arrays, "vcov") and "vcov" not in dir(arrays)


@pytest.mark.parametrize("window", [WINDOW, None])
def test_hc1_keeps_its_digits_on_awkward_data_without_reading_each_window(table, rng, monkeypatch, window):
    monkeypatch.setattr(chunks, "chunk_bytes", lambda: 2**14)
    noise = 1e-6 * table.y
    table["y"] = table.x + table.z + noise
    with logged() as messages:
        fit = rolled(table, cov="HC1", window=window)
    assert refitted(messages) < ROWS / 3
    for end in ENDS:  # the errors are those of the noise alone
        close(fit.std_error[end], reference(table.assign(y=noise), end, "HC1", window).bse, 1e-7)


def test_hc1_after_an_outlier_and_with_a_dummy_of_one_row(table):
    table.loc[300, "y"], table["z"] = 1e100, 1.0 * (table.index % 700 == 590)
    fit = rolled(table, cov="HC1")
    close(fit.std_error[520, :2], statsmodels_fit(*table[["x", "y", "w"]][321:521].to_numpy().T, cov_type="HC1").bse)
    close(fit.std_error[777], reference(table, 777, "HC1").bse)
    assert fit.status[520] == jaxols.Status.COLLINEAR


def test_hac_in_pooled_windows_is_driscoll_kraay(table, rng):
    table = table.assign(day=pd.Timestamp("2020") + pd.to_timedelta(table.index // 5, "D")).sample(
        frac=1, random_state=0
    )
    fit = rolled(table, window="30d", cov=jaxols.HAC(2, time="day"))
    arrays = jaxols.rolling_ols(table[["x", "z"]], table.y, "30d", table.w, cov=jaxols.HAC(2, table.day), min_obs=20)
    close(arrays.p_value, fit.p_value, 1e-7)
    at = table.index.get_loc(1002)
    rows = table.sort_index()[855:1005]
    options = {"time": np.arange(150) // 5, "maxlags": 2, "use_correction": False}
    want = statsmodels_fit(rows[["x", "z"]], rows.y, rows.w, cov_type="hac-groupsum", cov_kwds=options)
    close(fit.std_error[at], want.bse)
    assert fit.df_test[at] == 29
    with pytest.raises(ValueError, match="both time and HAC"):
        jaxols.rolling_ols(table[["x"]], table.y, time=table.w, cov=jaxols.HAC(2, table.day))


def test_each_window_chooses_its_own_lags(table):
    table, cov = table[:300], jaxols.HAC("auto")
    arrays = jaxols.rolling_ols(table[["x", "z"]], table.y, WINDOW, table.w, cov=cov, min_obs=20)
    fit = rolled(table, cov=cov)
    for end in (150, 299):
        want = jaxols.fit("y ~ x + z", table[max(0, end + 1 - WINDOW) : end + 1], weights="w", cov=cov)
        close([fit.std_error[end], arrays.std_error[end]], [want.std_error[0]] * 2)
        assert fit.n_lags[end] == arrays.n_lags[end] == want.n_lags[0]


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_contrasts_tests_and_covariances(table, cov):
    fit = rolled(table, cov=cov)
    contrasts, tests = fit.contrast("x + 2 * z - 1", level=0.9), fit.test("x = 1", "z = -1", adjust="holm")
    assert contrasts.coef[:20].isna().all() and tests.p_adjusted[:20].isna().all() and np.isnan(fit.vcov[:20]).all()
    for end in ENDS:
        want = reference(table, end, cov)
        one, both = want.t_test(([0, 1, 2], 1)), want.f_test(([[0, 1, 0], [0, 0, 1]], [1, -1]))
        got = contrasts.loc[end, ["coef", "std_error", "p_value", "conf_low", "conf_high"]]
        close(got, np.hstack([one.effect - 1, one.sd[0], one.pvalue, one.conf_int(0.1)[0] - 1]), 1e-7)
        close(tests.loc[end, ["f_value", "df_num", "df_den", "p_value"]], [both.fvalue, 2, want.df_resid, both.pvalue])
        close(fit.vcov[end], want.cov_params(), 1e-7)


def test_a_contrast_with_a_halflife_has_its_errors(table):
    fit = rolled(table, halflife=30)
    got = fit.contrast("x + z").loc[399]
    rows, decay = table[200:400], 0.5 ** (np.arange(199, -1, -1) / 30)
    X, weights = np.c_[np.ones(200), rows.x, rows.z], decay * rows.w.to_numpy()
    A, M = np.linalg.inv(X.T * weights @ X), X.T * (weights * decay) @ X
    coef = A @ (X.T * weights) @ rows.y.to_numpy()
    variance = weights @ (rows.y - X @ coef) ** 2 / (decay.sum() - np.trace(A @ M))
    error, df = np.sqrt(variance * (A @ M @ A)[1:, 1:].sum()), decay.sum() ** 2 / (decay**2).sum() - 3
    want = [coef[1:].sum(), error, 2 * stats.t.sf(abs(coef[1:].sum()) / error, df)]
    close(got[["coef", "std_error", "p_value"]], want, 1e-7)


@pytest.mark.parametrize("lag", [0, 1])
def test_augment_is_by_each_rows_own_window(table, lag):
    rows = rolled(table.assign(t=table.index)[::-1], time="t", lag=lag).augment()[::-1]
    assert list(rows) == ["t", "fitted", "resid"] and rows.t.tolist() == list(range(ROWS))
    for end in (*ENDS, 700, 710, 720):
        fitted = reference(table, end - lag).params @ [1, table.x[end], table.z[end]]
        close(rows.iloc[end, 1:], [fitted, table.y[end] - fitted])
    assert rows.fitted[:20].isna().all() and np.isfinite(rows.fitted.iloc[700]) and np.isnan(rows.fitted.iloc[710])


def test_augment_predicts_only_what_a_window_can_tell(rng):
    arm = np.array(list("ABC" * 10 + "BC" * 15 + "A" + "BC" * 5), object)
    table = pd.DataFrame({"arm": arm, "y": pd.array(rng.integers(100, size=len(arm)), "Int64")})
    table.loc[45, "y"], table.loc[50, "arm"] = None, None
    table.loc[55] = ["only without a response", None]
    rows = jaxols.rolling("y ~ arm", table, window=9, min_obs=5, lag=1).augment()
    y = table.y.to_numpy(float, na_value=np.nan)
    earlier = [table[max(0, i - 9) : i].dropna() for i in range(len(y))]
    means = [own.y[own.arm == table.arm[i]].astype(float).mean() for i, own in enumerate(earlier)]
    want = np.where(np.arange(len(y)) < 5, np.nan, means)
    assert np.isnan(want[[50, 55, 60]]).all() and np.isfinite(want[[44, 45]]).all()
    close(rows.fitted, want)
    close(rows.resid, y - want, atol=1e-11)


@pytest.mark.parametrize("offset", [2.0**45, 1_700_000_000_000_000_000])
def test_augment_keeps_its_digits_beside_a_large_offset(rng, offset):
    step, noise = np.arange(60), rng.normal(size=60)
    rows = jaxols.rolling("y ~ x", pd.DataFrame({"x": offset + step, "y": 4 * step + noise}), window=9, lag=1).augment()
    want = [noise[i] - np.polyval(np.polyfit(np.arange(-9, 0), noise[i - 9 : i], 1), 0) for i in range(9, 60)]
    close(rows.resid[9:], want, atol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_many_responses_equal_each_alone(table, kind):
    table = table.assign(g=table.index % 2, y2=table.y[::-1].to_numpy(), t=-table.index)
    options = {"by": "g", "time": "t", "lag": 1, "cov": jaxols.Cluster("firm")}
    both = rolled(as_kind(kind, table), "~ x + z", responses="y*", **options)
    rows = nw.from_native(both.augment()).to_pandas()
    assert list(rows) == ["g", "t", "response", "fitted", "resid"] and both.responses == ["y", "y2"]
    for r, response in enumerate(both.responses):
        alone = rolled(table, f"{response} ~ x + z", **options)
        close(both.std_error[r::2], alone.std_error)
        close(rows[rows.response == response][["fitted", "resid"]], alone.augment()[["fitted", "resid"]])


def test_wide_joins_back_onto_the_data(table):
    table = table.assign(t=table.index)[::-1]
    fit = rolled(table, time="t")
    joined = table.merge(fit.wide("r2", suffix="_beta"), on="t", validate="1:1")
    assert list(joined) == [*table, "Intercept_beta", "x_beta", "z_beta", "r2_beta"]
    close(joined.x_beta, fit.coef[:, 1], 0)


def test_later_results_survive_pickling_and_edits_to_the_data(table):
    fit = rolled(table)
    want = fit.contrast("x + 2 * z - 1").std_error, fit.augment().resid
    table.loc[:, ["x", "y"]] = 0.0
    for kept in (fit, pickle.loads(pickle.dumps(fit))):
        close([kept.contrast("x + 2 * z - 1").std_error, kept.augment().resid], want, 0)


@pytest.mark.parametrize("cov", ["classical", "HC1", jaxols.HAC(1), jaxols.Cluster("firm")], ids=str)
@pytest.mark.parametrize("rows", [0, 5])
def test_tables_with_no_window_to_fit(table, cov, rows):
    fit = rolled(table[:rows], cov=cov)
    assert len(fit.augment()) == len(fit.glance()) == rows and "window" in str(fit.summary())
    assert np.isnan(fit.coef).all() and (fit.status == jaxols.Status.TOO_FEW_ROWS).all()


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("groups", [1, 9])
def test_a_plot_breaks_its_line_at_a_gap_and_not_at_weekends(rng, as_text, groups):
    needs("matplotlib")
    days = pd.bdate_range("2020", periods=130).delete(np.s_[60:80])
    table = pd.DataFrame({"day": np.tile(days.strftime("%Y-%m-%d") if as_text else days, groups)})
    table = table.assign(g=table.index // 110, x=rng.normal(size=len(table)), y=rng.normal(size=len(table)))
    fit = jaxols.rolling("y ~ x", table, "g", "day", 9)
    (axes,) = fit.plot().axes
    close(axes.lines[0].get_ydata(), np.insert(np.median(fit.coef[:, 1].reshape(groups, -1), 0), 60, np.nan))
    assert len(axes.collections[0].get_paths()) == 2


def test_a_matrix_of_responses_is_refused(table):
    with pytest.raises(TypeError, match="not a matrix"):
        rolled(table, "~ x", responses=2 * table[["y", "z"]])
