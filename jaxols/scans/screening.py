"""Upper bounds on correlations, from products in few bits. A pair that the bound rules out is no hit.

Let v be a response's unit residuals, and x a predictor, scaled so that its own residuals have length 1. As v is
orthogonal to the shared columns, their partial correlation is r = x·v. Write each as its narrow copy plus what that
lost, x = x̂ + e and v = v̂ + f. Then x·v − x̂·v̂ = x·f + e·v̂, and by Cauchy and Schwarz

    |r| ≤ |x̂·v̂| + ‖x‖‖f‖ + ‖e‖(1 + ‖f‖).                                                                  (1)

‖e‖ and ‖f‖ are measured, so this holds for any distribution. A sum of int8 products is exact; the worst rounding of a
float32 sum, and of the float32 arithmetic here, is added to ‖e‖.

With missing values, x and v have length 1, are 0 in the rows that they lack, and differ from the data by a combination
of the basis Q on the others. The pair's fit leaves out the rows S that either lacks. Let a be the length of x in the
rows that v lacks, and b that of v in those that x lacks. Let hₓ and hᵥ bound the squared spectral norm of Q in the rows
that each lacks, so that on the rows K that are left, Q_KᵀQ_K ⪰ γ = 1 − hₓ − hᵥ. There ‖Q_Kᵀx‖ ≤ α = ‖Qᵀx‖ + a√hᵥ and
‖Q_Kᵀv‖ ≤ β = ‖Qᵀv‖ + b√hₓ. Projecting Q_K out changes x·v by at most αβ/γ, so

    |r| ≤ (|x·v| + αβ/γ) / √((1 − a² − α²/γ)(1 − b² − β²/γ)),                                             (2)

and if γ or a factor under the root is not positive, the pair is kept. a² and b² are two more products, rounded up.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.runtime.context import Array, OptionalArray
from jaxols.scans.devices import PIECE, by_lines, inner_products

_LARGEST = 127
_ROUNDING = 2.0**-24  # of float32
_LOOSE_TRACE = 0.2


class Coarse(NamedTuple):
    """Lines in a narrow type, with a float32 for each line in the other fields."""

    values: Array
    step: Array  # a line's narrow copy is step · (values − offset)
    offset: Array  # a predictor's; a response has none, and holds the sum of int8 `values` here
    length: Array  # ‖x‖
    lost: Array  # ‖e‖: NaN to rule out all of a line's pairs, and infinite to keep them all


class Gaps(NamedTuple):
    """What bound (2) needs to know of one side."""

    lacks: OptionalArray  # (lines, rows): 1 in the rows that a line lacks; None if all are complete
    squares: Array  # (lines, rows): times `step`, no less than the squares of a line
    step: Array
    leverage: Array  # h
    leftover: Array  # ‖Qᵀx‖


def arithmetic_slack(dtype: type, rows: int, length: Array) -> Array:
    """A bound on what rounding adds to x̂·v̂, per unit of ‖v̂‖, for a line of this `length` before any offset."""
    roundings = 16 if dtype is np.int8 else 16 + 2.02 * min(rows, PIECE)  # a sum may truncate
    return roundings * _ROUNDING * length


def coarsened(dtype: type, lines: Array) -> Coarse:
    """`lines` of float64, of a length near 1, rounded to one of the narrow types."""
    return by_lines(partial(_coarsened, dtype), lines)


def _coarsened(dtype: type, lines: Array) -> Coarse:
    single = lines.astype(np.float32)
    widening = 1 + (lines.shape[1] + 8) * _ROUNDING  # of a norm that is computed in float32
    length = jnp.sqrt((single * single).sum(1)) * widening
    lost = _ROUNDING * length + 1e-30
    values = single
    step = jnp.ones(len(lines), np.float32)
    if dtype is np.int8:
        step = jnp.maximum(jnp.abs(single).max(1), 1e-30) / _LARGEST
        values = jnp.rint(single * (1 / step)[:, None])
    elif dtype is not np.float32:  # XLA may skip a conversion there and back, but not this
        values = lax.reduce_precision(single, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)
    if dtype is not np.float32:
        error = jnp.sqrt(((single - values * step[:, None]) ** 2).sum(1))
        lost += error * widening + 2 * _ROUNDING * length
    total = values.astype(np.int32).sum(1, dtype=np.int32) if dtype is np.int8 else jnp.zeros(len(lines))
    lost += arithmetic_slack(dtype, lines.shape[1], length + lost)
    return Coarse(values.astype(dtype), *(array.astype(np.float32) for array in (step, total, length, lost)))


def squares_of(dtype: type, unit: Array) -> tuple[Array, Array]:
    """`Gaps.squares` and `Gaps.step`. The extra hundredth covers all rounding."""
    return by_lines(partial(_squares, dtype), unit)


def _squares(dtype: type, unit: Array) -> tuple[Array, Array]:
    squares = unit * unit
    step = jnp.maximum(squares.max(1), 1e-30) / (_LARGEST - 1)
    scaled = squares / step[:, None]
    return (jnp.ceil(scaled) if dtype is np.int8 else scaled).astype(dtype), (1.01 * step).astype(np.float32)


def leverages(lacks: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each line, no less than the squared spectral norm of the basis in the rows that it `lacks`."""
    bound = 1.01 * (lacks.astype(np.float32) @ (columns * columns).sum(1).astype(np.float32))  # the trace
    bound *= 1 + lacks.shape[1] * _ROUNDING
    (loose,) = np.nonzero(bound > _LOOSE_TRACE)
    if len(loose):
        grams = [part.T @ part for part in (columns[lacks[line]] for line in loose)]
        bound[loose] = 1.01 * np.linalg.eigvalsh(np.stack(grams))[:, -1]
    return bound


def _estimates(x: Coarse, v: Coarse) -> Array:
    """|x̂·v̂|."""
    products = inner_products(x.values, v.values, np.float32)
    return jnp.abs(products - x.offset[:, None] * v.offset) * (x.step[:, None] * v.step)


def _upper_bounds(x: Coarse, v: Coarse) -> Array:
    return _estimates(x, v) + x.length[:, None] * v.lost + x.lost[:, None] * (1 + v.lost)


def may_reach(x: Coarse, v: Coarse, least: Array) -> Array:
    """(predictors, responses): whether |r| may be `least` or more, by bound (1). It cannot be if that is NaN."""
    return _upper_bounds(x, v) >= least


def may_reach_with_gaps(x: Coarse, v: Coarse, least: Array, of_x: Gaps, of_v: Gaps) -> Array:
    """As `may_reach`, by bound (2)."""
    a2 = b2 = jnp.zeros((1, 1), np.float32)
    if of_v.lacks is not None:
        a2 = inner_products(of_x.squares, of_v.lacks, np.float32) * of_x.step[:, None]
    if of_x.lacks is not None:
        b2 = inner_products(of_x.lacks, of_v.squares, np.float32) * of_v.step
    alpha = of_x.leftover[:, None] + jnp.sqrt(a2 * of_v.leverage)
    beta = of_v.leftover + jnp.sqrt(b2 * of_x.leverage[:, None])
    gamma = 1 - of_x.leverage[:, None] - of_v.leverage
    inverse = 1.001 / jnp.maximum(gamma, 1e-3)
    # The margins in 1.001 and 0.9999 cover the float32 arithmetic.
    left_of_x = jnp.maximum(0.9999 - a2 - alpha * alpha * inverse, 0)
    left_of_v = jnp.maximum(0.9999 - b2 - beta * beta * inverse, 0)
    left = jnp.where(gamma > 1e-3, jnp.sqrt(left_of_x * left_of_v), 0)
    return _upper_bounds(x, v) + alpha * beta * inverse >= least * left


def leaders(x: Coarse, v: Coarse) -> Array:
    """For each response, the predictor that seems the strongest."""
    estimates = jnp.where(jnp.isfinite(x.lost)[:, None], _estimates(x, v), -1)
    # Not `argmax`, for which a GPU stores two more copies.
    position = jnp.arange(len(estimates), dtype=np.int32)[:, None]
    return jnp.where(estimates == estimates.max(0), position, 0).max(0)


def judged(coarse: Coarse, is_trusted: np.ndarray, is_void: np.ndarray) -> Coarse:
    """With all pairs kept for lines that are not trusted, and none for those that are void."""
    step, offset = (np.where(is_trusted, array, np.float32(0)) for array in (coarse.step, coarse.offset))
    lost = np.where(is_trusted, coarse.lost, np.float32(np.inf))
    lost[is_void] = np.nan
    return Coarse(coarse.values, step, offset, np.where(is_trusted, coarse.length, np.float32(1)), lost)
