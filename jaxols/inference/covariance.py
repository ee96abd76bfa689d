"""Robust covariances. Each is a sum of outer products of scores, w·e·q, on the orthonormal design.

The conventions are those of R's sandwich package; docs/inference.md gives the formulas.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol, TypeAlias

import jax.numpy as jnp
from jax import lax

from jaxols.inference import basis
from jaxols.inference.basis import Meat
from jaxols.messages import counted
from jaxols.runtime import safe
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial, is_traced
from jaxols.solver import passes, small
from jaxols.solver.blocks import Block
from jaxols.solver.driver import Layout, Terms
from jaxols.solver.state import Rows, Solution

_NAMES = ("classical", "HC0", "HC1", "HC2", "HC3")
_SHORT_RUN = 64

SPARE_LAGS = 1000
"""Lags up to this are allowed on any number of rows, so that one HAC can serve series of many lengths."""


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Cluster:
    """Errors that are correlated within clusters, one way or two.

    For a table, give column names. For arrays, give labels of shape (..., n).
    """

    by: tuple[Any, ...]

    def __init__(self, *by: Any) -> None:
        if len(by) not in (1, 2):
            raise ValueError(f"Cluster takes one or two columns, as in Cluster('firm', 'year'), not {len(by)}")
        object.__setattr__(self, "by", by)

    def __repr__(self) -> str:
        return f"Cluster({', '.join(map(_describe, self.by))})"


@dataclass(frozen=True, eq=False, repr=False)
class HAC:
    """Newey-West errors: Bartlett weights over `lags` of a fit's times, with gaps closed.

    `time` is a column name, or for arrays values of shape (..., n). Without it, each row is a time, in the order given.
    Rows that share a time, as in a pooled panel, have their scores summed first: those are Driscoll-Kraay errors.
    """

    lags: int
    time: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.lags, bool) or not isinstance(self.lags, Integral) or self.lags < 0:
            raise ValueError(f"HAC needs a whole number of lags, 0 or more, not {self.lags!r}")

    def __repr__(self) -> str:
        return f"HAC({self.lags}{'' if self.time is None else ', time=' + _describe(self.time)})"


def _describe(column: Any) -> str:
    return repr(column) if isinstance(column, str) else "<array>"


Covariance: TypeAlias = str | Cluster | HAC


def labels_of(cov: Covariance) -> tuple[Any, ...]:
    """What `cov` needs to know of each row: its clusters, or its time."""
    if isinstance(cov, HAC):
        return () if cov.time is None else (cov.time,)
    return cov.by if isinstance(cov, Cluster) else ()


def with_labels(cov: Covariance, labels: Sequence[Any]) -> Covariance:
    """The same kind of covariance, with its `labels_of` in another form."""
    if isinstance(cov, HAC):
        return HAC(cov.lags, *labels)
    return Cluster(*labels) if isinstance(cov, Cluster) else cov


def checked(cov: Covariance) -> Covariance:
    """`cov` in its standard spelling."""
    if isinstance(cov, Cluster | HAC):
        return cov
    for name in _NAMES:
        if isinstance(cov, str) and cov.lower() == name.lower():
            return name
    names = ", ".join(map(repr, _NAMES))
    raise ValueError(f"cov must be one of {names}, jaxols.Cluster(...) or jaxols.HAC(lags), not {cov!r}")


def check_lags(cov: Covariance, rows: int) -> None:
    """Refuse a HAC whose lags reach far beyond the `rows` of the longest fit. Each lag costs as much as a row."""
    if isinstance(cov, HAC) and cov.lags > max(rows, SPARE_LAGS):
        raise ValueError(
            f"HAC has {cov.lags:,} lags, but the longest fit has {counted(rows, 'row')}. Use fewer lags than rows; "
            f"Newey and West's rule gives {int(4 * (rows / 100) ** (2 / 9))}."
        )


class RowLayout(Layout, Protocol):
    """A layout that also knows how the rows of a fit relate to each other."""

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        """As `total`, with each fit's valid rows in order, without gaps, and `reach` invalid ones after them.

        The first `reach` rows of each tile are those before it, and must not be counted again.
        """

    def cluster_gram(
        self, scores: Callable[[Rows, Tree], Block], state: Tree, labels: Sequence[Any], lags: int = 0
    ) -> Tree:
        """Σ ssᵀ over the sums s of `scores` in each cluster, and the number of clusters with a valid row.

        A cluster is a fit's rows that agree on all of `labels`. With `lags`, clusters that are so near in the order
        of their labels are correlated too, with Bartlett's weights.
        """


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


def _scores(rows: Rows, solution: Solution) -> Block:
    Q, residual, weights = decompose(rows, solution)
    return Q.apply(jnp.multiply, Q.per_row(weights * residual))


def _white_terms(power: int, rows: Rows, solution: Solution) -> list[Any]:
    Q, residual, weights = decompose(rows, solution)
    if power == 0:
        return Q.gram((weights * residual) ** 2, None)
    h, unit_leverage = leverage(solution, Q, weights)
    return Q.gram(
        (weights * residual) ** 2 * safe.inverse(1 - h, ~unit_leverage) ** power, unit_leverage.astype(h.dtype)
    )


def _unit_leverage_terms(rows: Rows, solution: Solution) -> Array:
    Q, _, weights = decompose(rows, solution)
    return Q.gram(weights * leverage(solution, Q, weights)[1].astype(Q.column(0).dtype))[0]


def _moving_sum(scores: Array, length: int) -> Array:
    """The sum of each run of `length` rows. Long ones are sums of shorter ones, so each costs 2√length additions."""

    def added(values: Array, count: int, step: int = 1) -> Array:
        window, apart = (1, count, 1)[: values.ndim], (1, step, 1)[: values.ndim]
        return lax.reduce_window(values, 0.0, lax.add, window, (1,) * values.ndim, "VALID", window_dilation=apart)

    if length <= _SHORT_RUN:
        return added(scores, length)
    step = math.isqrt(length)
    count, rest = divmod(length, step)
    sums = added(added(scores[:, : scores.shape[1] - rest], step), count, step)
    return sums + added(scores[:, count * step :], rest) if rest else sums


def _bartlett_gram(lags: int, block: Block) -> Array:
    """Bartlett's weights are the overlaps of moving sums, so this is one Gram matrix for any number of lags."""

    def moving_sum(scores: Array) -> Array:
        if lags < small.NARROW:
            return sum((scores[:, i : i - lags or None] for i in range(1, lags + 1)), scores[:, : -lags or None])
        return _moving_sum(scores, lags + 1)

    return block.apply(moving_sum).gram(None)[0] / (lags + 1)


def _newey_west_terms(lags: int, rows: Rows, solution: Solution) -> Array:
    return _bartlett_gram(lags, _scores(rows, solution))


def cluster_terms(lags: int, clusters: Rows, _: None) -> list[Array]:
    """The terms of `RowLayout.cluster_gram`, from rows that are the clusters' sums, as `total_in_order` gives them."""
    count = passes.row_count(clusters)[:, lags:].sum(1)
    return [_bartlett_gram(lags, passes.masked(clusters.values, clusters.valid)), count]


def _normalised(solution: Solution, gram: Array) -> Array:
    inverse = basis.inverse_lengths(solution.design)
    return small.unpack(gram) * inverse[:, None] * inverse[None]


def _plain_meat(adjust: bool, solution: Solution, gram: Array, unit_leverage: Array | None) -> Meat:
    n, df = solution.design.nobs, solution.design.df_resid
    matrix = _normalised(solution, gram) * (n * safe.inverse(df, df > 0) if adjust else 1)
    return Meat(matrix, None if unit_leverage is None else lax.stop_gradient(_normalised(solution, unit_leverage)))


def _cluster_meat(solution: Solution, components: list[tuple[Array, Array]]) -> Meat:
    n, df = solution.design.nobs, solution.design.df_resid
    if solution.design.absorbed is not None:
        df += solution.design.absorbed.nested
    grams = [gram * (count * safe.inverse(count - 1, count > 1)) for gram, count in components]
    gram = grams[0] if len(grams) == 1 else grams[0] + grams[1] - grams[2]
    fewest = jnp.minimum(components[0][1], components[len(grams) > 1][1])
    return Meat(_normalised(solution, gram) * ((n - 1) * safe.inverse(df, df > 0)), df=jnp.maximum(fewest - 1, 0))


def _driscoll_kraay_meat(solution: Solution, gram: Array, times: Array) -> Meat:
    """The variance is estimated from one sum for each time, so the times limit the degrees of freedom."""
    df_resid = solution.design.df_resid
    return Meat(_normalised(solution, gram), df=jnp.minimum(jnp.maximum(times - 1, 0), df_resid))


def meat_of(cov: Covariance, layout: RowLayout, solution: Solution) -> Meat | None:
    """The robust covariance, or None for the classical one.

    Labels are in the layout's own form. A HAC has none if the layout's rows are in order, each at a time of its own.
    """
    if isinstance(cov, HAC) and cov.time is not None:
        gram, times = layout.cluster_gram(_scores, solution, [cov.time], int(cov.lags))
        return map_fits(_driscoll_kraay_meat, solution, gram, times, columns=layout.spec.columns)
    if isinstance(cov, Cluster):
        ways = [cov.by] if len(cov.by) == 1 else [cov.by[:1], cov.by[1:], cov.by]
        components = [layout.cluster_gram(_scores, solution, way) for way in ways]
        return map_fits(_cluster_meat, solution, components, columns=layout.spec.columns)
    if cov == "classical":
        return None
    unit_leverage = None
    if isinstance(cov, HAC):
        gram = layout.total_in_order(cached_partial(_newey_west_terms, int(cov.lags)), solution, int(cov.lags))
    else:
        gram, count = layout.total(cached_partial(_white_terms, {"HC2": 1, "HC3": 2}.get(cov, 0)), solution)
        if count is not None and (is_traced(count) or count.any()):
            unit_leverage = layout.total(_unit_leverage_terms, solution)
    return map_fits(
        cached_partial(_plain_meat, cov == "HC1"), solution, gram, unit_leverage, columns=layout.spec.columns
    )
