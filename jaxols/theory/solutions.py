"""Three routes to β̂, for independent columns. Those through XᵀX lose twice the digits that QR does."""

import jax.numpy as jnp
from jax.scipy.linalg import solve, solve_triangular

from jaxols.runtime.context import Array
from jaxols.theory.calculus import gradient, hessian
from jaxols.theory.geometry import qr
from jaxols.theory.notation import formula


@formula
def normal_equations(X: Array, y: Array) -> tuple[Array, Array]:
    """H (..., k, k) and g (..., k) of Hβ̂ = g, from autodiff alone.

    SSR is quadratic, so ∇SSR(β) = ∇SSR(0) + Hβ. That vanishes where Hβ = −∇SSR(0).
    """
    zero = jnp.zeros(X.shape[1], X.dtype)
    return hessian(zero, X, y), -gradient(zero, X, y)


@formula
def normal_solution(X: Array, y: Array) -> Array:
    """The solution of `normal_equations`, (..., k)."""
    H, g = normal_equations(X, y)
    return solve(H, g, assume_a="pos")


@formula
def gram_inverse(X: Array) -> Array:
    """(XᵀX)⁻¹, (..., k, k)."""
    return solve(X.T @ X, jnp.eye(X.shape[1], dtype=X.dtype), assume_a="pos")


@formula
def inverse_solution(X: Array, y: Array) -> Array:
    """(XᵀX)⁻¹Xᵀy, (..., k)."""
    return gram_inverse(X) @ (X.T @ y)


@formula
def qr_solution(X: Array, y: Array) -> Array:
    """The solution of Rβ = Qᵀy, (..., k)."""
    Q, R = qr(X)
    return solve_triangular(R, Q.T @ y)
