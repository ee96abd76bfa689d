import json

import jax
import mpmath
import numpy as np
import pytest
from helpers import close
from scipy import stats

from jaxols.distributions import f_log_p, t_log_p, t_quantile
from jaxols.distributions.gamma import polygamma


@pytest.mark.parametrize(
    ("name", "function", "arguments", "result"),
    [
        ("t", t_log_p, ["t", "df"], "logp"),
        ("f", f_log_p, ["f", "df_num", "df_den"], "logp"),
        ("t_quantile", t_quantile, ["level", "df"], "t"),
    ],
)
def test_reference_tails(reference, name, function, arguments, result):
    points = json.loads((reference / "tails.json").read_text())[name]
    got = function(*([point[argument] for point in points] for argument in arguments))
    want = np.array([point[result] for point in points])
    assert (np.abs(got - want) < 1e-11 * np.maximum(1, np.abs(want))).all()


def exact_log_tail(f, df_num, df_den):
    with mpmath.workdps(60):
        x = mpmath.mpf(df_den) / (df_den + df_num * mpmath.mpf(f))
        return float(mpmath.log(mpmath.betainc(df_den / 2, df_num / 2, 0, x, regularized=True)))


def test_t_tail_against_mpmath(rng):
    t, df = 10 ** rng.uniform(-4, 3, 200), 10 ** rng.uniform(-0.5, 3, 200)
    t[:3] = 1e100, 1e160, 1e300
    close(t_log_p(-t, df), [exact_log_tail(mpmath.mpf(a) ** 2, 1, b) for a, b in zip(t, df, strict=True)], 1e-12, 1e-13)


def test_f_tail_against_mpmath(rng):
    df_num, df_den = np.ceil(10 ** rng.uniform(0, 3.3, (2, 200)))
    f = np.exp(rng.normal(size=200) * np.where(np.arange(200) % 2, 2, np.sqrt(2 / df_num + 2 / df_den)))
    close(f_log_p(f, df_num, df_den), list(map(exact_log_tail, f, df_num, df_den)), 1e-11, 1e-11)


def test_quantiles_against_scipy(rng):
    level, df = rng.uniform(size=200), 10 ** rng.uniform(0, 6, 200)
    close(t_quantile(level, df), stats.t.ppf(level, df), 1e-9)


def test_case_12_a_tiny_p_value_is_not_zero():
    close(np.exp(t_log_p(16.236, 98)), 1.54e-29, 5e-3)


def test_edges():
    close(t_log_p([0, np.inf, np.nan, 1, 1], [5, 5, 5, 0, -1]), [0, -np.inf, np.nan, np.nan, np.nan])
    close(t_log_p([1.96, 40], np.inf), np.log(2) + stats.norm.logsf([1.96, 40]), 1e-12)
    close(f_log_p([0, np.inf, np.nan, 1, 1], [2, 2, 2, 0, 2], [5, 5, 5, 5, 0]), [0, -np.inf, np.nan, np.nan, np.nan])
    close(f_log_p([0.5, 30], 4, np.inf), stats.chi2.logsf([2, 120], 4), 1e-12)
    close(t_quantile([0, 0.5, 1, 1.5, 0.9], [3, 3, 3, 3, 0]), [-np.inf, 0, np.inf, np.nan, np.nan])


def test_float32_under_jit_and_grad():
    t, df = np.float32([0.1, 1.96, 8]), np.float32([3, 1e7, 40])
    close(jax.jit(t_log_p)(t, df), np.log(2 * stats.t.sf(t.astype(float), df.astype(float))), 2e-5)
    close(jax.vmap(jax.grad(t_log_p))(t, df), -stats.t.pdf(t, df) / stats.t.sf(t, df), 1e-4)
    close(jax.jit(t_quantile)(np.float32(0.975), df), stats.t.ppf(0.975, df), 1e-5)
    close(jax.jit(f_log_p)(t, 3, df), stats.f.logsf(t, 3, df), 1e-4)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_polygamma(order):
    x = np.geomspace(1e-3, 1e7, 41)
    close(polygamma(order, x), [float(mpmath.polygamma(order, value)) for value in x], 1e-13)
