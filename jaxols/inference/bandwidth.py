"""Each fit's own number of lags, by the rule of Newey and West (1994) for Bartlett's weights, without prewhitening.

The rule reads the autocorrelation of one weighted sum of the scores. Here that is the residual times the sum of the
standardised regressors, so that neither their units nor their order matters.
"""

import jax.numpy as jnp

from jaxols.inference.sandwich import decompose
from jaxols.runtime import safe
from jaxols.runtime.context import Array
from jaxols.solver import passes
from jaxols.solver.blocks import Block, Columns
from jaxols.solver.state import Rows, Solution

_BARTLETT_CONSTANT = 1.1447


def _sum_of_regressors(rows: Rows, solution: Solution) -> Array:
    design = solution.design
    scales = safe.sqrt(safe.inverse(design.spread, design.kept & (design.spread > 0)))
    block = passes.values_in(solution.scaling, rows).without_last()
    return block.apply(jnp.multiply, block.per_column(scales)).across()


def centring_terms(rows: Rows, solution: Solution) -> list[Array]:
    """The weighted total of the regressors' sum, and that of the weights."""
    weights = decompose(rows, solution)[2] * passes.row_count(rows)
    return Columns((weights,)).sums(weights * _sum_of_regressors(rows, solution), weights)


def summed_scores(intercept: bool, rows: Rows, state: tuple[Solution, list[Array]]) -> Block:
    """The one series that the rule reads, given the `centring_terms`. With only an intercept, it is the residual."""
    solution, (total, weight) = state
    _, residual, weights = decompose(rows, solution)
    summed = _sum_of_regressors(rows, solution)
    if intercept:
        centred = summed - (total * safe.inverse(weight, weight > 0))[:, None]
        summed = jnp.where(solution.design.rank[:, None] > 1, centred, 1)
    return Columns((weights * residual * summed,))


def pilot_lags(times: Array) -> tuple[Array, Array]:
    """The lags at which the rule reads the series of so many `times`, and one fewer."""
    lags = jnp.maximum(jnp.floor(4 * (times / 100) ** (2 / 9)), 1).astype(jnp.int32)
    return lags, lags - 1


def chosen_lags(times: Array, pilot: Array, grams: list[Array]) -> Array:
    """From the Bartlett sums at the `pilot_lags`, whose differences give Σ σⱼ and Σ |j| σⱼ over the autocovariances."""
    longer, shorter = (gram.reshape(-1) for gram in grams)
    s0 = (pilot + 1) * longer - pilot * shorter
    s1 = (pilot + 1) * (s0 - longer)
    lags = jnp.floor(_BARTLETT_CONSTANT * jnp.cbrt((s1 / s0) ** 2 * times))
    return jnp.where(lags > 0, jnp.minimum(lags, jnp.maximum(times - 1, 0)), 0).astype(jnp.int32)
