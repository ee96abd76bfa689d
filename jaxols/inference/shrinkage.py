"""Normal empirical Bayes: noisy estimates, each drawn towards the mean of its pool by as much as its noise warrants.

An estimate is its fit's true value plus an error of known variance s², and the true values of a pool are normal with
mean μ and variance τ². That is the random-effects model of meta-analysis.
"""

from typing import NamedTuple

import numpy as np

_MOST_STEPS = 200


class Shrunk(NamedTuple):
    """Each array has a value for each fit."""

    coef: np.ndarray  # weight × its own estimate + (1 − weight) × pooled
    std_error: np.ndarray  # of that as an estimate of the true value, allowing for the error in `pooled`
    pooled: np.ndarray  # μ
    weight: np.ndarray  # τ² / (τ² + s²)


def _between_variance(values: np.ndarray, variances: np.ndarray, pool: np.ndarray, pools: int) -> np.ndarray:
    """Paule and Mandel's τ² for each pool: at which the weighted squares about the mean add up as expected."""
    df = np.bincount(pool, minlength=pools) - 1
    between = np.zeros(pools)
    for _ in range(_MOST_STEPS):
        weights = 1 / (variances + between[pool])
        mean = np.bincount(pool, weights * values, pools) / np.bincount(pool, weights, pools)
        squares = weights * (values - mean[pool]) ** 2
        total = np.bincount(pool, squares, pools)
        # Newton's step for 1 / total, which is nearly linear in τ².
        step = (total - df) / np.bincount(pool, weights * squares, pools) * total / df
        before = between
        between = np.where((df > 0) & np.isfinite(step), np.maximum(between + step, 0), between)
        if np.allclose(between, before, rtol=1e-12, atol=0):
            break
    return between


def shrunk(coef: np.ndarray, std_error: np.ndarray, pool: np.ndarray, pools: int) -> Shrunk:
    """Shrink each estimate within its `pool`, which is a number below `pools`.

    An estimate without a standard error is NaN. One whose error is 0, or that is alone in its pool, stays as it is.
    None of those bears on any other.
    """
    is_known = np.isfinite(coef) & np.isfinite(std_error)
    is_pooled = is_known & (std_error > 0)
    members = pool[is_pooled]
    counts = np.bincount(members, minlength=pools)
    with np.errstate(all="ignore"):
        # In units of a pool's typical error, so that no square overflows.
        unit = np.exp(np.bincount(members, np.log(std_error[is_pooled]), pools) / counts)[pool]
        values = coef / unit
        variances = (std_error / unit) ** 2
        between = _between_variance(values[is_pooled], variances[is_pooled], members, pools)[pool]
        precisions = 1 / (variances + between)
        precision = np.bincount(members, precisions[is_pooled], pools)[pool]
        pooled = np.bincount(members, (precisions * coef)[is_pooled], pools)[pool] / precision
        weight = between * precisions
        error = unit * np.sqrt(weight * variances + (1 - weight) ** 2 / precision)
        moved = weight * coef + (1 - weight) * pooled
    moves = is_pooled & (counts[pool] > 1)

    def chosen(if_moved: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
        return np.select([moves, is_known], [if_moved, otherwise], np.nan)

    return Shrunk(chosen(moved, coef), chosen(error, std_error), pooled, chosen(weight, 1.0))
