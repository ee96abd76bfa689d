"""What the pipeline promises, whatever the layout."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import close, exact_fit
from routes import logged
from scipy import stats

import jaxols
from jaxols.inference import intervals, linear
from jaxols.inference.basis import Meat, Model
from jaxols.inference.estimates import estimate
from jaxols.runtime import switches
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.runtime.unrolling import unrolled
from jaxols.solver import updates
from jaxols.solver.state import FirstPass, Scaling, Spec, Sums


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_fits_passes_and_digits_do_not_depend_on_its_neighbours(rng, cov, shared):
    X = rng.normal(size=(100, 3) if shared else (40, 100, 3))
    signal, noise = 1 + X @ [0.5, -1, 2], rng.normal(size=(40, 100))
    fits = []
    for near_1 in (1, 15, 40):
        y = signal + np.where(np.arange(40) < near_1, 1e-12, 1)[:, None] * noise
        with logged() as messages:
            fits.append(jaxols.ols(X, y, cov=cov))
        assert f"trial: {near_1} fits" in messages
    for fit in fits[1:]:
        close(fit.coef[0], fits[0].coef[0], 4e-16)
        close(fit.sigma[0], fits[0].sigma[0], 1e-11 if shared else 1e-14)  # a product's order depends on its shape
    close(fits[0].coef[0], exact_fit(X if shared else X[0], y[0])[0], 1e-15)


def test_fractional_degrees_of_freedom_are_kept(rng):
    fit, df = jaxols.ols(rng.normal(size=(100, 3)), rng.normal(size=100)), np.array([4.6])
    model = fit._model._replace(meat=Meat(np.eye(4)[..., None], df=df))
    test = map_fits(cached_partial(linear.test_terms_from, fit._spec, 1), model)
    close(test.df_den, df, 0)
    close(test.p_value, stats.f.sf(test.f_value, 3, df))
    close(intervals.critical_value(0.95, df, np.dtype(float)), stats.t.ppf(0.975, df))


def test_an_equal_covariance_is_not_traced_again():
    traces = []
    function = jax.jit(lambda cov: traces.append(cov), static_argnums=0)
    labels = np.arange(3)
    for cov in (jaxols.HAC(2), jaxols.HAC(2), jaxols.HAC(3), jaxols.Cluster(labels), jaxols.Cluster(labels)):
        function(cov)
    assert list(map(repr, traces)) == ["HAC(2)", "HAC(3)", "Cluster(<array>)", "Cluster(<array>)"]


def _solved_and_estimated(spec, first):
    solution = updates.solve_and_plan_recentring(spec, first)
    return solution.todo, estimate(spec, False, Model(solution))


@pytest.mark.parametrize(("fits", "columns"), [(7, 4), (600, 8)])
def test_the_unroller_changes_no_result(rng, x64, fits, columns):
    Z = rng.normal(size=(fits, 30, columns))
    Z[..., 0] = 1
    Z[1, :, 2], Z[2, :, 1], Z[3, 0, 1], Z[4, :, -1], Z[5], Z[6, 0, -1] = Z[1, :, 1], 0, np.nan, 0, 0, np.inf
    with np.errstate(invalid="ignore"):
        gram = np.einsum("fni,fnj->ijf", Z, Z)[np.triu_indices(columns)]
    first = FirstPass(Scaling(np.zeros((columns, fits))), Sums(gram, None, None, np.abs(Z).sum(1).T, None))
    plain = cached_partial(_solved_and_estimated, Spec(True, (0.0,) * columns, "cpu"))
    fast = unrolled(plain, columns)
    assert len(jax.make_jaxpr(fast)(first).pretty_print()) != len(jax.make_jaxpr(plain)(first).pretty_print())
    got, want = jax.jit(fast)(first), jax.jit(plain)(first)
    assert len(set(want[1].status.tolist())) >= 4
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        close(ours, theirs, 1e-10)


_FIT = """
import numpy as np, jaxols
from jaxols.runtime.unrolling import unrolled
assert unrolled(len, 2) is len
X, Y = np.load(r"{0}/X.npy"), np.load(r"{0}/Y.npy")
np.save(r"{0}/found.npy", jaxols.ols(X, Y).std_error)
"""


def _run(script, off):
    return subprocess.run([sys.executable, "-c", script], env={**os.environ, "JAXOLS_OFF": off}, capture_output=True)


def test_with_every_speed_device_off_the_answers_are_the_same(rng, tmp_path):
    X = rng.normal(size=(30, 1))
    Y = 2 * X.T + np.array([[1], [1e-9]]) * rng.normal(size=(2, 30))
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "Y.npy", Y)
    assert _run(_FIT.format(tmp_path), ",".join(switches.DEVICES)).returncode == 0
    close(np.load(tmp_path / "found.npy"), [exact_fit(X, y)[1] for y in Y], 1e-12)


def test_an_unknown_switch_is_refused():
    assert b"JAXOLS_OFF names unroler; it can name unroller" in _run("import jaxols.runtime.switches", "unroler").stderr
