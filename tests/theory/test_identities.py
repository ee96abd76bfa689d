"""Every identity can fail: each one notices an error of one part in a million in a formula it covers."""

import jax
import numpy as np
import pytest

from jaxols.runtime.context import eager_x64
from jaxols.theory import calculus, expansion, geometry, simple, solutions
from jaxols.theory.identities import IDENTITIES
from jaxols.theory.problem import Case, pose

COVERED = {
    "∇SSR(β) = Xᵀ(Xβ − y) at the fit": (calculus, "analytic_gradient"),
    "∇SSR(β) = Xᵀ(Xβ − y) at other points": (calculus, "gradient"),
    "row gradients = xᵢ(xᵢᵀβ − yᵢ)": (calculus, "analytic_row_gradients"),
    "row gradients add up to ∇SSR(β)": (calculus, "row_gradients"),
    "∇²SSR(β) = XᵀX": (calculus, "hessian"),
    "∇SSR(β) = 0 at the fit": (calculus, "gradient"),
    "autodiff normal equations = QR solution": (solutions, "normal_solution"),
    "autodiff normal equations = (XᵀX)⁻¹Xᵀy": (solutions, "inverse_solution"),
    "coefficients = QR solution": (solutions, "qr_solution"),
    "yᵀy − 2βᵀXᵀy + βᵀXᵀXβ = 2 SSR(β)": (expansion, "rss"),
    "∇RSS(β) = −2Xᵀy + 2XᵀXβ": (expansion, "analytic_rss_gradient"),
    "∂(bᵀa)/∂b = a, for a = Xᵀy": (expansion, "linear_form_gradient"),
    "∂(bᵀAb)/∂b = 2Ab, for A = XᵀX": (expansion, "quadratic_form_gradient"),
    "P² = P": (geometry, "project"),
    "P = Pᵀ": (geometry, "project"),
    "ŷ = Py": (geometry, "fitted"),
    "Xᵀe = 0": (geometry, "residuals"),
    "‖y‖² = ‖ŷ‖² + ‖e‖²": (geometry, "pythagoras"),
    "X = QR": (geometry, "qr"),
    "QᵀQ = I": (geometry, "qr"),
    "Rβ = Qᵀy at the fit": (geometry, "qr"),
    "one regressor: slope = Σ(x − x̄)(y − ȳ) / Σ(x − x̄)²": (simple, "simple_slope"),
    "one regressor: intercept = ȳ − slope·x̄": (simple, "simple_intercept"),
    "one regressor: the 2 × 2 (XᵀX)⁻¹": (simple, "simple_gram_inverse"),
}


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    coef, eps = np.linalg.lstsq(X, y)[0], np.finfo(float).eps
    with eager_x64():
        return jax.jit(pose)(Case(X, y, np.ones(20, bool), coef, coef), eps, eps)


@pytest.mark.parametrize("name", IDENTITIES)
def test_identity_notices_a_wrong_formula(name, problem, monkeypatch):
    module, function = COVERED[name]
    formula = getattr(module, function)

    def gaps(problem):
        right = IDENTITIES[name](problem)
        monkeypatch.setattr(module, function, lambda *a: jax.tree.map(lambda r: r + 1e-6, formula(*a)))
        return right, IDENTITIES[name](problem)

    with eager_x64():
        right, wrong = jax.tree.map(float, jax.jit(gaps)(problem))
    assert right.error <= right.tolerance < 1e-12
    assert wrong.error > wrong.tolerance
