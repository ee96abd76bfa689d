"""Each formula against NumPy, and under JAX's transforms and both precisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxols import theory
from jaxols.runtime.context import eager_x64, x64_enabled

RNG = np.random.default_rng(1)
X, Y, BETA = RNG.normal(size=(2, 9, 3)), RNG.normal(size=(2, 9)), RNG.normal(size=(2, 3))
SINGLE = [array.astype(np.float32) for array in (BETA, X, Y)]
needs_x64_off = pytest.mark.skipif(x64_enabled(), reason="x64 mode is on")


def lstsq(X, y):
    return np.linalg.lstsq(X, y)[0]


def hat(X):
    return X @ np.linalg.pinv(X)


def line_inverse(x):
    design = np.column_stack([np.ones_like(x), x])
    return np.linalg.inv(design.T @ design)


FORMULAS = {
    "ssr": ((BETA, X, Y), lambda b, X, y: sum((y - X @ b) ** 2) / 2),
    "gradient": ((BETA, X, Y), lambda b, X, y: X.T @ X @ b - X.T @ y),
    "analytic_gradient": ((BETA, X, Y), lambda b, X, y: X.T @ X @ b - X.T @ y),
    "row_gradients": ((BETA, X, Y), lambda b, X, y: np.diag(X @ b - y) @ X),
    "analytic_row_gradients": ((BETA, X, Y), lambda b, X, y: np.diag(X @ b - y) @ X),
    "hessian": ((BETA, X, Y), lambda b, X, y: X.T @ X),
    "analytic_hessian": ((X,), lambda X: X.T @ X),
    "rss": ((BETA, X, Y), lambda b, X, y: sum((y - X @ b) ** 2)),
    "rss_gradient": ((BETA, X, Y), lambda b, X, y: 2 * X.T @ (X @ b - y)),
    "analytic_rss_gradient": ((BETA, X, Y), lambda b, X, y: 2 * X.T @ (X @ b - y)),
    "linear_form_gradient": ((BETA, Y[:, :3]), lambda b, a: a),
    "quadratic_form_gradient": ((BETA, X[:, :3]), lambda b, A: (A + A.T) @ b),
    "normal_solution": ((X, Y), lstsq),
    "inverse_solution": ((X, Y), lstsq),
    "qr_solution": ((X, Y), lstsq),
    "gram_inverse": ((X,), lambda X: np.linalg.inv(X.T @ X)),
    "projector": ((X,), hat),
    "project": ((X, Y), lambda X, v: hat(X) @ v),
    "leverage": ((X,), lambda X: np.diag(hat(X))),
    "fitted": ((BETA, X), lambda b, X: X @ b),
    "residuals": ((BETA, X, Y), lambda b, X, y: y - X @ b),
    "simple_slope": ((X[..., 0], Y), lambda x, y: np.polyfit(x, y, 1)[0]),
    "simple_intercept": ((X[..., 0], Y), lambda x, y: np.polyfit(x, y, 1)[1]),
    "simple_gram_inverse": ((X[..., 0],), line_inverse),
    "coef_covariance": ((X, [2.0, 3.0]), lambda X, s: s**2 * np.linalg.inv(X.T @ X)),
    "fitted_covariance": ((X, [2.0, 3.0]), lambda X, s: s**2 * hat(X)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_matches_numpy_in_float64(name):
    arguments, expected = FORMULAS[name]
    found = getattr(theory, name)(*arguments)
    assert_allclose(found, [expected(*fit) for fit in zip(*arguments, strict=True)], rtol=1e-11, atol=1e-13)


def test_formulas_with_several_results():
    H, g = theory.normal_equations(X[0], Y[0])
    assert_allclose(H, X[0].T @ X[0])
    assert_allclose(g, X[0].T @ Y[0])
    for found, expected in zip(theory.qr(X), np.linalg.qr(X), strict=True):
        assert_allclose(np.abs(found), np.abs(expected), atol=1e-13)
    assert theory.pythagoras([3], [[1], [0]], [3, 4]) == (25, 9, 16)


def test_leading_axes_broadcast():
    betas = RNG.normal(size=(4, 1, 3))
    expected = ((Y[0] - np.einsum("bnk,ak->abn", X, betas[:, 0])) ** 2).sum(-1) / 2
    assert_allclose(theory.ssr(betas, X, y=Y[0]), expected)
    assert theory.ssr(betas[:1], X[0], Y[0]).shape == (1, 1)
    assert theory.ssr(BETA[:0], X[:1], Y[0]).shape == (0,)


@needs_x64_off
def test_results_keep_their_precision_and_the_flag_is_untouched():
    assert type(theory.gradient(BETA, X, Y)) is np.ndarray
    assert theory.ssr([1], [[2**30 + 1]], [2**30]) == 0.5
    on_device = theory.gradient(*map(jnp.asarray, SINGLE))
    assert isinstance(on_device, jax.Array) and on_device.dtype == np.float32
    assert theory.gradient([0, 0, 0.0], *SINGLE[1:]).dtype == np.float32
    assert not x64_enabled()


def test_transforms_in_float32():
    found = jax.jit(jax.vmap(jax.grad(theory.ssr)))(*SINGLE)
    assert found.dtype == np.float32
    assert_allclose(found, np.einsum("bnk,bn->bk", X, np.einsum("bnk,bk->bn", X, BETA) - Y), rtol=1e-4)


def test_transforms_in_float64():
    with eager_x64():
        found = jax.jit(jax.jacrev(theory.qr_solution, 1))(X[0], Y[0])
    assert_allclose(found, np.linalg.pinv(X[0]), rtol=1e-11)


@needs_x64_off
def test_float64_is_not_rounded_quietly_under_a_transform():
    with pytest.raises(TypeError, match="x64"):
        jax.grad(theory.ssr)(BETA[0], X[0], Y[0])


@pytest.mark.parametrize("name", ["gradient", "hessian", "rss_gradient"])
def test_every_product_asks_for_full_precision(name):
    program = jax.jit(getattr(theory, name)).lower(*SINGLE).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: theory.ssr(np.ones(4), X, Y), ValueError, "no intercept is added"),
        (lambda: theory.ssr(BETA, X, Y.T), ValueError, "has n = 9"),
        (lambda: theory.project(Y[0], Y[0]), ValueError, r"X must be \(..., n, k\)"),
        (lambda: theory.ssr(np.ones((5, 3)), X, Y), ValueError, "do not broadcast"),
        (lambda: theory.simple_slope(["a"], [1]), TypeError, "real numbers"),
        (lambda: theory.simple_slope(np.zeros(1, "M8[D]"), [1]), TypeError, "not times"),
        (lambda: theory.qr_solution(X[0, :2], Y[0, :2]), ValueError, "cannot be independent"),
        (lambda: theory.projector(np.ones((10_000, 1))), ValueError, "use project"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
