"""White's sum of squared scores for each window, from running sums of products of four columns.

A row's residual is e = zᵀu, so Σ w²e²·xxᵀ is Σ w²·xᵢxⱼzₐzᵦ, which knows nothing of the window's fit, contracted twice
with u. That cancels digits twice over, so each window checks what it has left.
"""

from functools import cache
from itertools import combinations_with_replacement

import jax.numpy as jnp
import numpy as np

from jaxols.runtime import safe
from jaxols.runtime.context import Array
from jaxols.solver import small
from jaxols.solver.elimination import Floors, eliminate
from jaxols.solver.state import Factorisation, Limits, Spec, beside

_TRUSTED = 1e6  # a variance may lose six digits


@cache
def monomials(columns: int) -> list[tuple[int, ...]]:
    """The four columns of each product, in increasing order. The response is at most two of them."""
    return [four for four in combinations_with_replacement(range(columns), 4) if four[1] < columns - 1]


def products(z: Array, weights: Array) -> Array:
    """The `monomials` of each row of z (columns, ...), times its squared weight."""
    i, j, a, b = np.array(monomials(len(z))).T
    return (weights * z[i] * z[j]) * (weights * z[a] * z[b])


def squared_scores(spec: Spec, design: Factorisation, factor: Array, gram: Array, sums: Array) -> tuple[Array, Array]:
    """Σ ssᵀ over the scores s on the orthogonal design, (p, p, windows), and whether each window can trust it.

    `gram` and the `sums` of the `products` are of the same columns, which `factor` makes orthogonal.
    """
    effects = small.matvec(small.transpose(factor), small.unpack(gram)[:-1, -1])
    slopes = small.matvec(factor, effects * safe.inverse(design.norms, design.kept))
    u = list(beside(-slopes, jnp.ones(1, slopes.dtype)))
    moment = dict(zip(monomials(spec.columns), sums, strict=True))
    multipliers = {(a, b): u[a] * u[b] * (1 if a == b else 2) for a, b in small.pairs(spec.columns)}

    def contracted(i: int, j: int, pairs: list[tuple[int, int]]) -> Array:
        return sum(multipliers[pair] * moment[tuple(sorted((i, j, *pair)))] for pair in pairs)

    scores = small.unpack(jnp.stack([contracted(i, j, list(multipliers)) for i, j in small.pairs(spec.terms)]))
    scores = small.matmul(small.transpose(factor), small.matmul(scores, factor))
    squares = [(a, a) for a in range(spec.columns)]
    size = small.matvec(small.transpose(factor**2), jnp.stack([contracted(i, i, squares) for i in range(spec.terms)]))
    return scores, _exceeds(spec, scores, size / _TRUSTED, design.kept)


def _exceeds(spec: Spec, matrix: Array, diagonal: Array, kept: Array) -> Array:
    """Whether `matrix` less a `diagonal` one is positive definite in the terms that are `kept`."""
    identity = small.identity(spec.terms, matrix.dtype)
    left = jnp.where(kept[:, None] & kept[None], matrix - identity * diagonal, identity)
    zeros = jnp.zeros_like(diagonal)
    found, _ = eliminate(Limits.of(spec, matrix.dtype), left, Floors(zeros, zeros, zeros[0] + spec.terms))
    return ~small.any_of(~(found.norms > 0)) & (found.growth < jnp.inf)
