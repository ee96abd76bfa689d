"""The objective and its derivatives, by autodiff and by hand."""

import jax
import jax.numpy as jnp

from jaxols.runtime.context import Array
from jaxols.theory.notation import formula


@formula
def ssr(beta: Array, X: Array, y: Array) -> Array:
    """SSR(β) = ½ Σ (yᵢ − xᵢᵀβ)², (...)."""
    return jnp.sum((y - X @ beta) ** 2) / 2


@formula
def gradient(beta: Array, X: Array, y: Array) -> Array:
    """∇SSR(β) by autodiff, (..., k)."""
    return jax.grad(ssr)(beta, X, y)


@formula
def analytic_gradient(beta: Array, X: Array, y: Array) -> Array:
    """Xᵀ(Xβ − y), (..., k)."""
    return X.T @ (X @ beta - y)


@formula
def row_gradients(beta: Array, X: Array, y: Array) -> Array:
    """The gradient of each row's ½ (yᵢ − xᵢᵀβ)² by autodiff, (..., n, k). They add up to ∇SSR(β)."""
    return gradient(beta, X[:, None], y[:, None])


@formula
def analytic_row_gradients(beta: Array, X: Array, y: Array) -> Array:
    """xᵢ(xᵢᵀβ − yᵢ), (..., n, k)."""
    return X * (X @ beta - y)[:, None]


@formula
def hessian(beta: Array, X: Array, y: Array) -> Array:
    """∇²SSR(β) by autodiff, (..., k, k)."""
    return jax.hessian(ssr)(beta, X, y)


@formula
def analytic_hessian(X: Array) -> Array:
    """XᵀX, (..., k, k): the same at every β, and for every y."""
    return X.T @ X
