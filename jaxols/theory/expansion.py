"""The other convention: RSS = 2·SSR multiplied out, and the two rules that differentiate it."""

import jax

from jaxols.runtime.context import Array
from jaxols.theory.notation import formula


@formula
def rss(beta: Array, X: Array, y: Array) -> Array:
    """RSS(β) = yᵀy − 2βᵀXᵀy + βᵀXᵀXβ, (...). Near a close fit, `ssr` keeps more digits."""
    return y @ y - 2 * beta @ (X.T @ y) + beta @ (X.T @ X) @ beta


@formula
def rss_gradient(beta: Array, X: Array, y: Array) -> Array:
    """∇RSS(β) by autodiff, (..., k)."""
    return jax.grad(rss)(beta, X, y)


@formula
def analytic_rss_gradient(beta: Array, X: Array, y: Array) -> Array:
    """−2Xᵀy + 2XᵀXβ, (..., k)."""
    return -2 * (X.T @ y) + 2 * (X.T @ X) @ beta


@formula
def linear_form_gradient(b: Array, a: Array) -> Array:
    """∂(bᵀa)/∂b by autodiff, (..., k). It is a."""
    return jax.grad(lambda b: b @ a)(b)


@formula
def quadratic_form_gradient(b: Array, A: Array) -> Array:
    """∂(bᵀAb)/∂b by autodiff, (..., k). It is (A + Aᵀ)b, so 2Ab for a symmetric A."""
    return jax.grad(lambda b: b @ A @ b)(b)
