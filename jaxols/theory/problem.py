"""One fit, made ready for the identities: of full rank, with yardsticks for its errors."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.runtime.context import Array
from jaxols.theory import geometry, solutions, tolerances
from jaxols.theory.tolerances import Rounding, Tolerances, nonzero


class Case(NamedTuple):
    """A fit's data, in units near 1, with zeros in the rows that are left out."""

    X: Array
    y: Array
    used: Array  # (n,): the other rows
    coef: Array  # under test
    reference: Array  # from `ols`: NaN for an aliased term. Tolerances never depend on `coef`


class Problem(NamedTuple):
    """One fit, with all that the identities share worked out."""

    X: Array
    y: Array
    coef: Array
    points: Array  # (3, k): other values of β, at which no term of Xβ swamps y
    probes: Array  # (2, n): unit vectors, partly in the span of X and partly not
    x: Array  # the last column that varies, for the closed forms
    used: Array
    columns: Array  # the columns' norms
    length: Array  # ‖y‖
    size: Array  # of the terms of y − Xβ̂
    rounding: Rounding
    tolerance: Tolerances


def _unit(vectors: Array) -> Array:
    return vectors / nonzero(jnp.linalg.norm(vectors, axis=-1, keepdims=True))


def _last_varying_column(X: Array, used: Array) -> Array:
    first_row = X[jnp.argmax(used)]
    varies = (used[:, None] & (first_row[None] != X)).any(0)
    last = jnp.max(jnp.where(varies, jnp.arange(len(varies)), 0))
    return jnp.where(varies.any(), X[:, last], 0)


def pose(case: Case, working_eps: Array, coef_eps: Array) -> Problem:
    """The problem for one fit, whose tolerances follow from the two precisions."""
    terms = len(case.coef)
    aliased = jnp.isnan(case.reference)
    # An aliased column moves to a row of its own, where it affects nothing and its coefficient is 0.
    X = jnp.concatenate([jnp.where(aliased[None], 0, case.X), jnp.diag(aliased).astype(case.X.dtype)])
    y, used = jnp.pad(case.y, (0, terms)), jnp.pad(case.used, (0, terms))
    # Other solvers share an effect among collinear columns. It is handed back to those that are kept.
    shared = case.X @ jnp.where(aliased & ~jnp.isnan(case.coef), case.coef, 0)
    coef = jnp.where(aliased, 0, case.coef) + solutions.qr_solution(X, jnp.pad(shared, (0, terms)))

    reference = jnp.where(aliased, 0, case.reference)
    columns = jnp.linalg.norm(X, axis=0)
    length = nonzero(jnp.linalg.norm(y))
    directions = np.random.default_rng(0).normal(size=(3, terms)) * np.array([[1], [1], [0]]) / terms
    points = jnp.asarray(directions, X.dtype) * (length / columns)[None]
    waves = jnp.cos(jnp.outer(jnp.array([1, 2.5], X.dtype), jnp.arange(len(y), dtype=X.dtype)))
    rounding = Rounding.of(used.sum(dtype=X.dtype), terms, working_eps, coef_eps)
    kappa = tolerances.condition(X, geometry.qr(X)[1])
    return Problem(
        X=X,
        y=y,
        coef=coef,
        points=points,
        probes=_unit(_unit(points[:2] @ X.T) + _unit(waves)),
        x=_last_varying_column(X, used),
        used=used,
        columns=columns,
        length=length,
        size=tolerances.magnitude(reference, X, y),
        rounding=rounding,
        tolerance=tolerances.for_fit(rounding, kappa, reference, X, y),
    )
