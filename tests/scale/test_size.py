"""A job that is too large is refused before it hurts."""

import numpy as np
import pytest
from helpers import close, statsmodels_fit
from limits import assert_refused, run_capped

import jaxols
from jaxols.runtime import free_memory

GB = 10**9


def test_case_69_a_wide_design_is_refused():
    assert_refused("jaxols.ols(np.ones((100, 20_000)), np.ones(100))", "20,001 terms, and the limit is 10,000")


def test_every_entry_point_refuses_what_the_memory_cannot_hold():
    code = """
        import dask.array, jax
        from jaxols import theory

        def many(*shape):
            return np.broadcast_to(1.0, shape)

        wide, y = many(100, 9000), many(100)
        fit = jaxols.ols(rng.normal(size=(9, 1)), rng.normal(size=(10_000, 9)))
        for call in (
            lambda: jaxols.ols(wide, y),
            lambda: jax.jit(jaxols.ols)(wide.astype("float32"), y.astype("float32")),
            lambda: jaxols.ols(many(10**5, 100, 60), y),
            lambda: jaxols.ols(many(100, 3), many(10**9, 100)),
            lambda: jaxols.ols(many(100, 60), many(10**5, 100), cov="HC1"),
            lambda: jaxols.ols(many(10**6, 100, 3), y, method="householder"),
            lambda: jaxols.ols(many(100, 3), dask.array.ones((10**8, 100))),
            lambda: jaxols.ols(np.broadcast_to(np.datetime64("2020-01-01"), (10**5, 10**4, 1)), many(10**4)),
            lambda: jaxols.rolling_ols(many(10**4, 1), many(10**5, 10**4)),
            lambda: fit.predict(many(10**6, 1)),
            lambda: theory.check(wide, y),
            lambda: theory.projector(many(100, 4000, 1)),
            lambda: theory.simulate(rng.normal(size=(9, 2)), [1, 2], draws=10**9),
        ):
            with pytest.raises(ValueError, match=r"needs about [\\d,.]+ GB of memory, and [12]\\.\\d GB is available"):
                call()
    """
    run_capped(code, gigabytes=3, cpu_seconds=10)


def test_a_later_statistic_that_is_too_large_is_refused():
    setup = "fit = jaxols.ols(rng.normal(size=(120, 100)), rng.normal(size=(50_000, 120)))"
    assert_refused("fit.vcov", "covariance matrices of 50,000 fits", setup, cpu_seconds=30)


def test_a_wide_design_that_fits_is_fitted():
    code = """
        X = rng.normal(size=(2500, 2000))
        assert np.allclose(jaxols.ols(X, X.sum(1)).coef[1:], 1)
    """
    run_capped(code, gigabytes=1.5, cpu_seconds=90)


def test_case_71_lags_and_half_lives_beyond_all_reason():
    code = """
        X, y, days = rng.normal(size=(60, 1)), rng.normal(size=60), np.arange(60).astype("M8[D]")
        for cov in (jaxols.HAC(10**5), jaxols.HAC(10**30, np.arange(60) // 2)):
            with pytest.raises(ValueError, match="lags, but the longest fit has 60 rows"):
                jaxols.ols(X, y, cov=cov)
        for name in ("halflife", "window", "lag", "min_obs"):
            for value in (1e308, 10**400):
                with pytest.raises(ValueError, match=name):
                    jaxols.rolling_ols(X, y, **{name: value})
        for name in ("halflife", "window"):
            for value in (f"{10**30}d", f"{10**30}y"):
                with pytest.raises(ValueError, match=name):
                    jaxols.rolling_ols(X, y, time=days, **{name: value})
        assert not jaxols.rolling_ols(X, y, "5d", time=days, lag=2**63 - 1).nobs.any()
        assert jaxols.rolling_ols(X, y, 2**63 - 1, min_obs=3).nobs[-1] == 60
    """
    run_capped(code, cpu_seconds=20)


@pytest.mark.parametrize("lags", [64, 99, 150, 1000])
def test_long_lags_within_the_limit(rng, lags):
    X, y = rng.normal(size=(300, 2)), rng.normal(size=300)
    want = statsmodels_fit(X, y, cov_type="HAC", cov_kwds={"maxlags": lags}).bse
    close(jaxols.ols(X, y, cov=jaxols.HAC(lags)).std_error, want)


@pytest.mark.parametrize(
    ("kind", "membership", "root", "files"),
    [
        ("cgroup2", "0::/", "/", {"memory.max": 2 * GB, "memory.current": GB}),
        ("cgroup2", "0::/job/step", "/", {"job/step/memory.max": "max", "job/memory.max": GB}),
        (
            "cgroup2",
            "0::/",
            "/",
            {"memory.max": 2 * GB, "memory.current": 2 * GB, "memory.stat": f"anon {GB}\ninactive_file {GB}"},
        ),
        ("cgroup", "4:memory:/box/1", "/box/1", {"memory.limit_in_bytes": 3 * GB, "memory.usage_in_bytes": 2 * GB}),
    ],
    ids=["a container", "a limit on the parent", "a full file cache", "version 1"],
)
def test_case_72_a_container_has_less_than_its_host(tmp_path, monkeypatch, kind, membership, root, files):
    system = {
        "proc/meminfo": "MemTotal: 900000000 kB\nMemAvailable: 800000000 kB\nSwapFree: 0 kB",
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": f"30 25 0:26 {root} {tmp_path}/groups rw,nosuid shared:4 - {kind} {kind} rw",
    }
    for name, text in (system | {f"groups/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(free_memory, "_PROC", tmp_path / "proc")
    with pytest.raises(ValueError, match=r"1\.0 GB is available"):
        jaxols.ols(np.ones((10, 6000)), np.ones(10))
