"""Windows under jit, vmap and grad, and on an accelerator. Each program takes seconds to compile, so there are few."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, exact_fit, statsmodels_fit
from routes import taking

import jaxols
from jaxols.layouts.rolling import device
from jaxols.runtime.context import x64_enabled

ROWS = 300


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    """So that sums are carried between pieces, whose edges are not those of the windows or the series."""
    monkeypatch.setattr(device, "_FEWEST_VALUES", 700)


@pytest.fixture
def awkward(rng):
    """Three series: far off centre with R² near 1; with outliers and missing rows; with values too large to square."""
    x, noise = rng.normal(size=(2, 3, ROWS))
    x[0] += 2**30
    y = 2 * x + noise * [[1e-5], [1], [1]]
    x[1, 100], y[1, 195:215], x[1, 215], x[2, 10], y[2, 20] = 1e9, np.nan, 1e30, 1e200, np.inf
    return x[..., None], y, rng.uniform(0.5, 2, ROWS) * (np.arange(ROWS) % 37 > 0)


def rows_of(y, weights, end, window):
    rows = np.arange(max(0, end + 1 - (window or ROWS)), end + 1)
    return rows[np.isfinite(y[rows]) & (weights[rows] > 0)]


def assert_windows(fit, X, y, weights, window, lag, ends, rtol):
    for series, end in ends:
        rows = rows_of(y[series], weights, end - lag, window)
        want = exact_fit(X[series, rows], y[series, rows], weights[rows])
        close([fit.coef[series, end], fit.std_error[series, end]], want, rtol)
        assert fit.nobs[series, end] == len(rows)


def test_fixed_windows_under_jit(awkward, x64):
    X, y, weights = awkward
    weights = np.where(np.arange(ROWS) == 5, -1, weights)
    with taking("windows on a device"):
        fit = jax.jit(lambda X, y, weights: jaxols.rolling_ols(X, y, 100, weights, min_obs=10, lag=2))(X, y, weights)
    assert isinstance(fit, jaxols.RollingStatistics) and fit.coef.shape == (3, ROWS, 2)
    fit = jax.tree.map(np.asarray, fit)
    ends = [(series, end) for series in range(3) for end in (113, 201, 202, 210, 216, 250, ROWS - 1)]
    assert_windows(fit, X, y, weights, 100, 2, ends, 1e-9)
    rows = rows_of(y[2], weights, 248, 100)
    close(fit.loglik[2, 250], statsmodels_fit(X[2, rows], y[2, rows], weights[rows]).llf)
    want = [jaxols.Status.TOO_FEW_ROWS] * 12 + [jaxols.Status.NEGATIVE_WEIGHT] * 95 + [jaxols.Status.OK] * 193
    assert fit.status[0].tolist() == want and np.isnan(fit.coef[:, :107]).all()


def test_expanding_windows_stay_on_an_accelerator(awkward, x64, pretend):
    pretend("gpu")
    X, y, weights = awkward
    arrays = jax.device_put((X, y, weights))
    with taking("windows on a device"):
        fit = jaxols.rolling_ols(*arrays[:2], None, arrays[2])
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fit._fitted)) and isinstance(
        fit.p_value, jax.Array
    )
    fit = pickle.loads(pickle.dumps(fit))
    assert_windows(fit, X, y, weights, None, 0, [(0, 3), (0, 299), (1, 99), (1, 150), (1, 299), (2, 9)], 1e-9)
    close(
        fit.coef[2, 50],
        exact_fit(*(a[rows_of(y[2], weights, 50, None)] for a in (X[2] / 2**500, y[2], weights)))[0] / [1, 2**500],
    )
    assert repr(fit).startswith("<jaxols rolling fits: batch (3, 300), 2 terms; window=None, min_obs=3, lag=0; 891 ok")


@pytest.mark.filterwarnings("error")
def test_float32_under_vmap_without_x64(rng):
    assert not x64_enabled()
    x, noise = rng.normal(size=(2, 3, ROWS))
    x[0] += 2000
    x[1, 100], x[2, 130:200] = 1e7, 0.1
    X, y = x[..., None].astype(np.float32), (2 * x + noise * [[1e-2], [1], [1]]).astype(np.float32)
    fit = jax.jit(jax.vmap(lambda X, y: jaxols.rolling_ols(X, y, 40)))(X, y)
    assert fit.coef.dtype == np.float32 and fit.r2.shape == (3, ROWS)
    ends = [(0, 39), (0, 299), (1, 99), (1, 120), (1, 140), (1, 299), (2, 160), (2, 200)]
    assert_windows(fit, X, y, np.ones(ROWS), 40, 0, ends, 1e-4)
    assert np.flatnonzero(fit.status[2] == jaxols.Status.COLLINEAR).tolist() == list(range(169, 200))


def test_gradients_are_those_of_the_windows_own_rows(awkward, x64):
    X, y, weights = awkward

    def by_windows(X, y, weights, at):
        fit = jaxols.rolling_ols(X, y, 100, weights, min_obs=10, lag=2)
        return (fit.coef[..., 1] + fit.std_error[..., 1] + fit.r2 + fit.loglik)[at]

    def in_closed_form(x, y, w):
        x, y = x - w @ x / w.sum(), y - w @ y / w.sum()
        slope = (w * x) @ y / (w @ x**2)
        rss, n = w @ (y - slope * x) ** 2, len(y)
        loglik = (jnp.log(w).sum() - n * jnp.log(rss)) / 2
        return slope + jnp.sqrt(rss / (n - 2) / (w @ x**2)) + 1 - rss / (w @ y**2) + loglik

    gradient, reference = jax.jit(jax.grad(by_windows, (0, 1, 2))), jax.jit(jax.grad(in_closed_form, (0, 1, 2)))
    for series, end in ((1, 210), (2, 250), (2, 113)):  # before the outlier that anchors its block, and after others
        rows = rows_of(y[series], weights, end - 2, 100)
        want = jax.tree.map(np.zeros_like, awkward)
        own = reference(X[series, rows, 0], y[series, rows], weights[rows])
        want[0][series, rows, 0], want[1][series, rows], want[2][rows] = own
        for ours, theirs in zip(gradient(X, y, weights, (series, end)), want, strict=True):
            close(ours, theirs, 1e-9, 1e-11)


def test_robust_errors_under_jit(rng, x64):
    X, y = rng.normal(size=(ROWS, 1)) + 1e4, rng.normal(size=(2, ROWS))
    y[1, 150] = np.nan
    fit = jax.jit(lambda X, y: jaxols.rolling_ols(X, y, 40, cov=jaxols.HAC(2), min_obs=10))(X, y)
    for end in (9, 39, 170, ROWS - 1):
        rows, options = slice(max(0, end - 39), end + 1), {"maxlags": 2, "use_correction": False}
        want = statsmodels_fit(X[rows] - 1e4, y[1, rows], cov_type="HAC", cov_kwds=options)
        close([fit.std_error[1, end, 1], fit.f_value[1, end]], [want.bse[1], want.fvalue])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"halflife": 5}, "halflife"), ({"time": np.arange(9)}, "time"), ({"window": "5d"}, "duration")],
)
def test_what_a_trace_cannot_have_is_refused(options, message):
    with pytest.raises(TypeError, match=message):
        jax.jit(lambda x: jaxols.rolling_ols(x[:, None], x, **options))(jnp.arange(9.0))


def test_explicit_mesh_axes_are_refused_outside_shard_map():
    mesh = jax.make_mesh((2,), ("series",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")[:2])
    y = jax.device_put(np.ones((2, 9), np.float32), jax.NamedSharding(mesh, jax.P("series")))
    with pytest.raises(ValueError, match="shard_map"):
        jax.jit(lambda y: jaxols.rolling_ols(y[..., None], y))(y)


def test_a_traced_window_is_refused_and_no_rows_are_not():
    with pytest.raises(TypeError, match="window must be a Python number"):
        jax.jit(jaxols.rolling_ols)(jnp.ones((9, 1)), jnp.ones(9), 5)
    assert jax.jit(jaxols.rolling_ols)(jnp.ones((2, 0, 1)), jnp.ones((2, 0))).coef.shape == (2, 0, 2)


@pytest.mark.parametrize("card", ["t4"])
def test_scratch_does_not_grow_with_the_window(scratch_share, monkeypatch, x64):
    monkeypatch.undo()
    X, y = jax.ShapeDtypeStruct((2000, 5000, 3), float), jax.ShapeDtypeStruct((2000, 5000), float)
    assert scratch_share(lambda X, y: jaxols.rolling_ols(X, y, 1000).coef, X, y) < 2
