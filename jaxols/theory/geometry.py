"""Least squares as a projection onto the columns of X, which must be independent."""

import jax.numpy as jnp

from jaxols.runtime.context import Array
from jaxols.theory.notation import formula

_MAX_PROJECTOR_ROWS = 4096


@formula
def qr(X: Array) -> tuple[Array, Array]:
    """X = QR, with Q (..., n, k) orthonormal and R (..., k, k) upper triangular."""
    if X.shape[0] < X.shape[1]:
        raise ValueError(f"X has {X.shape[0]} rows, so its {X.shape[1]} columns cannot be independent")
    Q, R = jnp.linalg.qr(X)
    return Q, R


@formula
def projector(X: Array) -> Array:
    """P = X(XᵀX)⁻¹Xᵀ = QQᵀ, (..., n, n), for up to 4,096 rows."""
    if len(X) > _MAX_PROJECTOR_ROWS:
        raise ValueError(
            f"P would be {len(X):,} × {len(X):,}: use project(X, v) for Pv, or leverage(X) for its diagonal"
        )
    Q, _ = qr(X)
    return Q @ Q.T


@formula
def project(X: Array, v: Array) -> Array:
    """Pv = Q(Qᵀv), (..., n), without forming P."""
    Q, _ = qr(X)
    return Q @ (Q.T @ v)


@formula
def leverage(X: Array) -> Array:
    """The diagonal of P, (..., n), without forming P."""
    Q, _ = qr(X)
    return jnp.sum(Q**2, axis=1)


@formula
def fitted(beta: Array, X: Array) -> Array:
    """ŷ = Xβ, (..., n)."""
    return X @ beta


@formula
def residuals(beta: Array, X: Array, y: Array) -> Array:
    """e = y − Xβ, (..., n)."""
    return y - X @ beta


@formula
def pythagoras(beta: Array, X: Array, y: Array) -> tuple[Array, Array, Array]:
    """‖y‖², ‖ŷ‖² and ‖e‖², each (...). At β̂ the first is the sum of the others."""
    y_hat = fitted(beta, X)
    e = residuals(beta, X, y)
    return y @ y, y_hat @ y_hat, e @ e
