"""Robust covariances. Each is a sum of outer products of scores, w·e·q, on the orthonormal design.

The conventions are those of R's sandwich package; docs/inference.md gives the formulas.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.inference import basis
from jaxols.inference.basis import Meat
from jaxols.runtime import safe
from jaxols.runtime.context import Array, OptionalArray, Tree
from jaxols.solver import passes, small
from jaxols.solver.blocks import Block, sum_rows
from jaxols.solver.layout import Scores
from jaxols.solver.state import Rows, Solution

_SHORT_RUN = 64
_FEW_LAGS = 16


def decompose(rows: Rows, solution: Solution) -> tuple[Block, Array, Array]:
    """The orthogonal design XU, the residuals and the weights, in the solver's scaling."""
    scaling = solution.scaling
    block = passes.values_in(scaling, rows).times(passes.full_upper(solution))
    weights = passes.weights_in(scaling, rows)
    return block.without_last(), block.column(-1), 1.0 if weights is None else weights


def leverage(solution: Solution, Q: Block, weights: Array) -> tuple[Array, Array]:
    """Each row's leverage, and whether it is 1, so that its residual says nothing."""
    inverse = safe.inverse(solution.design.norms, solution.design.kept)
    h = weights * Q.apply(lambda q, i: q * q * i, Q.per_column(inverse)).across()
    return h, 1 - h < jnp.finfo(h.dtype).eps ** 0.5


def scores(rows: Rows, solution: Solution) -> Block:
    """w·e·q for each row."""
    Q, residual, weights = decompose(rows, solution)
    return Q.apply(jnp.multiply, Q.per_row(weights * residual))


def white_terms(power: int, rows: Rows, solution: Solution) -> list[OptionalArray]:
    """Σ ssᵀ / (1 − h)^power over the scores s, and with a power the count of rows whose leverage h is 1."""
    Q, residual, weights = decompose(rows, solution)
    if power == 0:
        return Q.gram((weights * residual) ** 2, None)
    h, unit_leverage = leverage(solution, Q, weights)
    return Q.gram(
        (weights * residual) ** 2 * safe.inverse(1 - h, ~unit_leverage) ** power, unit_leverage.astype(h.dtype)
    )


def unit_leverage_terms(rows: Rows, solution: Solution) -> Array:
    """The Gram matrix of the rows whose leverage is 1. It spans the directions that have no robust variance."""
    Q, _, weights = decompose(rows, solution)
    return Q.gram(weights * leverage(solution, Q, weights)[1].astype(Q.column(0).dtype))[0]


def _moving_sum(terms: Array, length: int) -> Array:
    """The sum of each run of `length` rows. Long ones are sums of shorter ones, so each costs 2√length additions."""

    def added(values: Array, count: int, step: int = 1) -> Array:
        window = (1, count, 1)[: values.ndim]
        apart = (1, step, 1)[: values.ndim]
        return lax.reduce_window(values, 0.0, lax.add, window, (1,) * values.ndim, "VALID", window_dilation=apart)

    if length <= _SHORT_RUN:
        return added(terms, length)
    step = math.isqrt(length)
    count, rest = divmod(length, step)
    sums = added(added(terms[:, : terms.shape[1] - rest], step), count, step)
    return sums + added(terms[:, count * step :], rest) if rest else sums


def _bartlett_gram(lags: int, block: Block) -> Array:
    """Bartlett's weights are the overlaps of moving sums, so this is one Gram matrix for any number of lags."""

    def moving_sum(terms: Array) -> Array:
        if lags < small.NARROW:
            return sum((terms[:, i : i - lags or None] for i in range(1, lags + 1)), terms[:, : -lags or None])
        return _moving_sum(terms, lags + 1)

    return block.apply(moving_sum).gram(None)[0] / (lags + 1)


def _own_bartlett_gram(reach: int, lags: Array, block: Block) -> Array:
    """As `_bartlett_gram`, with each fit's own `lags`, up to `reach`."""
    if block.width == 1 and reach < _FEW_LAGS:  # its autocovariances cost less than a running total
        series = block.column(0)
        stop = series.shape[1]
        products = [series[:, reach:] * series[:, reach - lag : stop - lag] for lag in range(reach + 1)]
        first, *others = sum_rows(products)
        weighted = (jnp.maximum(lags + 1 - lag, 0) * value for lag, value in enumerate(others, 1))
        return (first + 2 * sum(weighted) / (lags + 1).astype(first.dtype))[None]

    def moving_sum(terms: Array) -> Array:
        length = terms.shape[1] - reach
        own = jnp.broadcast_to(lags, terms.shape[:1])
        totals = jnp.pad(jnp.cumsum(terms, 1), ((0, 0), (1, 0), (0, 0))[: terms.ndim])
        before = jax.vmap(lambda line, start: lax.dynamic_slice_in_dim(line, start, length))(totals, reach - own)
        return totals[:, reach + 1 :] - before

    return block.apply(moving_sum).gram(None)[0] / (lags + 1)


def own_lags_terms(scores: Scores, reach: int, rows: Rows, state: tuple[Tree, Sequence[Array]]) -> list[Array]:
    """A Bartlett sum of `scores` for each of some arrays of lags, which follow the scores' own state."""
    block = scores(rows, state[0])
    return [_own_bartlett_gram(reach, lags, block) for lags in state[1]]


def newey_west_terms(lags: int, rows: Rows, solution: Solution) -> Array:
    return _bartlett_gram(lags, scores(rows, solution))


def cluster_terms(lags: int, clusters: Rows, own_lags: Sequence[Array] | None) -> list[Array]:
    """The terms of `Layout.cluster_gram`, from rows that are the clusters' sums, as `total_in_order` gives them."""
    count = passes.row_count(clusters)[:, lags:].sum(1)
    block = passes.masked(clusters.values, clusters.valid)
    if not own_lags:
        return [_bartlett_gram(lags, block), count]
    return [*(_own_bartlett_gram(lags, own, block) for own in own_lags), count]


def _normalised(solution: Solution, gram: Array) -> Array:
    inverse = basis.inverse_lengths(solution.design)
    return small.unpack(gram) * inverse[:, None] * inverse[None]


def plain_meat(adjust: bool, solution: Solution, gram: Array, unit_leverage: Array | None) -> Meat:
    n, df = solution.design.nobs, solution.design.df_resid
    matrix = _normalised(solution, gram) * (n * safe.inverse(df, df > 0) if adjust else 1)
    return Meat(matrix, None if unit_leverage is None else lax.stop_gradient(_normalised(solution, unit_leverage)))


def cluster_meat(solution: Solution, components: list[tuple[Array, Array]]) -> Meat:
    n, df = solution.design.nobs, solution.design.df_resid
    if solution.design.absorbed is not None:
        df += solution.design.absorbed.nested
    grams = [gram * (count * safe.inverse(count - 1, count > 1)) for gram, count in components]
    gram = grams[0] if len(grams) == 1 else grams[0] + grams[1] - grams[2]
    fewest = jnp.minimum(components[0][1], components[len(grams) > 1][1])
    return Meat(
        _normalised(solution, gram) * ((n - 1) * safe.inverse(df, df > 0)), df=jnp.maximum(fewest - 1, 0).astype(int)
    )


def driscoll_kraay_meat(solution: Solution, gram: Array, times: Array) -> Meat:
    """The variance is estimated from one sum for each time, so the times limit the degrees of freedom."""
    df_resid = solution.design.df_resid
    return Meat(_normalised(solution, gram), df=jnp.minimum(jnp.maximum(times - 1, 0), df_resid).astype(int))
