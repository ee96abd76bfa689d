"""What each kind of pass adds up over a tile of rows. A layout adds the tiles of each fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxols.runtime.unrolling import materialise
from jaxols.solver.blocks import Block, Matrix
from jaxols.solver.compensated import Pairing, paired_product, summable_product, two_product, two_sum
from jaxols.solver.state import Rows, Scaling, Solution, Spec, Sums, beside


def masked(block: Block, valid: Array | None) -> Block:
    return block if valid is None else block.apply(lambda z, v: jnp.where(v, z, 0), block.per_row(valid))


def weights_in(scaling: Scaling, rows: Rows) -> Array | None:
    if rows.weights is None:
        return None
    weights = rows.weights if rows.valid is None else jnp.where(rows.valid, rows.weights, 0)
    return weights if scaling.weight_scale is None else weights * scaling.weight_scale[:, None]


def values_in(scaling: Scaling, rows: Rows) -> Block:
    """Z in the solver's scaling, with zeros in the rows that are not valid."""
    block = rows.values
    shift = scaling.shift
    if scaling.scale is not None:
        block = block.apply(jnp.multiply, block.per_column(scaling.scale))
        shift = None if shift is None else shift * scaling.scale
    if shift is not None:
        block = block.apply(jnp.subtract, block.per_column(shift))
    return masked(block, rows.valid)


def row_count(rows: Rows) -> Array:
    """1 for each row that counts, else 0."""
    y = rows.values.column(-1)
    counted = jnp.broadcast_to(True if rows.valid is None else rows.valid, y.shape)
    return (counted if rows.weights is None else counted & (rows.weights != 0)).astype(y.dtype)


def gram_pass(spec: Spec, with_magnitudes: bool, rows: Rows, scaling: Scaling) -> Sums:
    """ZᵀWZ and the counts. Magnitudes are what a change of scale would need."""
    weights = weights_in(scaling, rows)
    counted = row_count(rows)
    count = None if spec.intercept and weights is None else counted
    log_weight = None if weights is None else jnp.log(jnp.where(counted > 0, rows.weights, 1))
    apart = spec.intercept and isinstance(rows.values, Matrix)  # a matrix product is quicker without the ones
    if apart:
        scaling = Scaling(*(None if a is None else a[1:] for a in scaling[:2]))
        rows = rows._replace(values=Matrix(rows.values.as_matrix().matrix[..., 1:]))
    block = values_in(scaling, rows)
    others = (count, log_weight, *((block.apply(jnp.abs), weights) if with_magnitudes else (None, None)))
    if not apart:
        return Sums(*block.gram(weights, *others))
    sums = Sums(*block.as_matrix().gram_after(counted, weights, *others))
    return sums._replace(magnitude=jnp.concatenate([counted.sum(1)[None], sums.magnitude])) if with_magnitudes else sums


def full_upper(solution: Solution) -> Array:
    """U for all of Z: its last column gives the residuals."""
    upper = solution.design.upper
    coef = solution.response.coef
    terms, fits = coef.shape
    left = jnp.pad(jnp.broadcast_to(upper, (terms, terms, fits)), ((0, 1), (0, 0), (0, 0)))
    return jnp.concatenate([left, beside(-coef, jnp.ones(1, coef.dtype))[:, None]], 1)


def transformed(rows: Rows, solution: Solution) -> Array:
    """(ZU)ᵀW(ZU)."""
    scaling = solution.scaling
    return values_in(scaling, rows).times(full_upper(solution)).gram(weights_in(scaling, rows))[0]


def exact_values(scaling: Scaling, rows: Rows) -> tuple[Block, Block]:
    """As `values_in`, with what subtracting the shift rounded away."""
    block = values_in(scaling._replace(shift=None), rows._replace(valid=None))
    if scaling.shift is None:
        return masked(block, rows.valid), block.apply(jnp.zeros_like)
    shift = scaling.shift if scaling.scale is None else scaling.shift * scaling.scale
    high, low = block.apply(two_sum, block.per_column(-shift))
    return masked(high, rows.valid), masked(low, rows.valid)


def residual_products(rows: Rows, state: tuple[Scaling, Pairing]) -> Array:
    """XᵀWr and rᵀWr for r = y − Xβ, as (k, tiles), given the pairing of Z's columns with β.

    r has about 20 extra bits, so the RSS survives when R² is near 1. A well-conditioned design needs no more.
    """
    scaling, pairing = state
    high, low = exact_values(scaling, rows._replace(valid=None))
    parts = high.apply(paired_product, low, *map(high.per_column, pairing))
    residual = jnp.add(*high.across_each(*parts))
    residual = residual if rows.valid is None else jnp.where(rows.valid, residual, 0)
    # With a scaling of its own, the design is computed within the sums, and not stored for both uses.
    residual, scaling, valid = materialise((residual, scaling, rows.valid))
    rows = rows._replace(valid=valid)
    weights = weights_in(scaling, rows)
    weighted = residual if weights is None else weights * residual
    design = values_in(scaling, rows).without_last()
    return beside(*design.sums(design.apply(jnp.multiply, design.per_row(weighted)), weighted * residual))


class Misfit(NamedTuple):
    """XᵀWr, as a high and a low part, and rᵀWr, for the residuals r of the present coefficients."""

    high: Array
    low: Array
    rss: Array


def misfit(rows: Rows, solution: Solution) -> Misfit:
    """A pass in twice the working precision, from the unrounded differences Z − shift."""
    design, response, scaling = solution.design, solution.response, solution.scaling
    # Each stage is stored, as a CPU vectorises the stages but not one loop of them all.
    high, low = materialise(exact_values(scaling, rows))
    weights = weights_in(scaling, rows)
    multipliers = beside(-response.coef, jnp.ones(1, response.coef.dtype))
    by, by_low = high.per_column(multipliers), high.per_column(jnp.zeros_like(multipliers))
    row_bound = high.per_row(materialise(high.apply(lambda z, m: jnp.abs(z * m), by).across()))
    parts = high.apply(summable_product, low, by, by_low, row_bound)
    residual, residual_low = materialise(two_sum(*materialise([part.across() for part in parts])))

    weighted = residual
    weighted_low = residual_low
    if weights is not None:
        weighted, weighted_low = two_product(weights, residual)
        weighted_low += weights * residual_low
    high, low = high.without_last(), low.without_last()
    # By Cauchy-Schwarz. A fit whose shifted columns are far longer than its centred ones was recentred.
    bound = 64 * jnp.sqrt(jnp.maximum(design.spread, design.norms)) * jnp.sqrt(response.tss)
    terms = high.apply(
        summable_product, low, high.per_row(weighted), high.per_row(weighted_low), high.per_column(bound)
    )
    return Misfit(*high.sums(*materialise(terms), weighted * residual))
