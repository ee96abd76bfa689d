"""From a chunk's sums to the estimates of its windows."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxols.inference.baselines import hide_shifted_terms
from jaxols.inference.basis import Model, Units
from jaxols.inference.discounting import DecaySums, estimate_discounted
from jaxols.inference.estimates import Estimates, estimate
from jaxols.inference.status import Status
from jaxols.layouts.rolling import sums
from jaxols.layouts.rolling.sums import Blocks, Side, Sum
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.unrolling import materialise, unrolled
from jaxols.solver import passes, precise, small, updates
from jaxols.solver.state import FirstPass, Solution, Spec, Sums, Todo


class Extras(NamedTuple):
    """What a chunk of windows needs besides its sums, with the windows last."""

    nobs: Array
    log_weight: Array | None
    units: Units | None
    least: Array  # min_obs
    margins: Array | None


def estimates(spec: Spec, solution: Solution, decayed: DecaySums | None, extras: Extras) -> Estimates:
    design = solution.design._replace(nobs=extras.nobs)
    if extras.log_weight is not None:
        design = design._replace(log_weight=extras.log_weight)
    enough = extras.nobs >= extras.least
    model = Model(Solution(design, solution.response, jnp.where(enough, solution.todo, 1)), None, extras.units)
    if decayed is None:
        found = estimate(spec, extras.log_weight is not None, model)
    else:
        found = estimate_discounted(spec, model, decayed)
    found = found if extras.margins is None else hide_shifted_terms(spec, model, found, extras.margins)
    return found._replace(status=jnp.where(enough, found.status, jnp.int8(Status.TOO_FEW_ROWS)))


def _from_totals(spec: Spec, totals: list[Array], blocks: Blocks, extras: Extras) -> Estimates:
    """`totals` are the windows' sums, as `sums.decay_powers` lists them."""
    gram, *rest = totals
    first = FirstPass(blocks.scaling, Sums(gram, extras.nobs, None, small.diagonal(small.unpack(gram)), None))
    solution = updates.solve_first_pass(spec, first)
    factor = solution.design.upper  # from the columns that were summed to orthogonal ones
    if blocks.upper is not None:
        solution, factor = updates.solve_with_borrowed_factor(spec, first, solution.todo, blocks.upper, rest.pop(0))
    decayed = None
    if rest:
        decay, squared_decay, gram = rest
        gram = small.matmul(small.transpose(factor), small.matmul(small.unpack(gram), factor))
        decayed = DecaySums(gram, decay[0], squared_decay[0])
    return estimates(spec, solution, decayed, extras)


def _from_precise_totals(spec: Spec, totals: list[Sum], blocks: Blocks, extras: Extras) -> Estimates:
    gram, *rest = totals
    other = rest[-1].map(small.unpack) if rest else None
    solution, other = precise.solve(spec, blocks.scaling, extras.nobs, gram.map(small.unpack), other)
    return estimates(spec, solution, DecaySums(other, rest[0][0], rest[1][0]) if rest else None, extras)


def from_sums(
    spec: Spec, head: Side, tail: Side | None, at: Array, gain: Array, carried: Tree, extras: Extras
) -> Estimates:
    totals = materialise(sums.window_sums(spec, head, tail, carried, at, gain))
    function = _from_precise_totals if head.blocks.is_precise else _from_totals
    return unrolled(cached_partial(function, spec), spec.columns)(totals, head.blocks, extras)


def upper_from(spec: Spec, solution: Solution, anchor: Array) -> Array:
    """A solution's U for columns that are shifted by `anchor`. If it was rescaled or failed, the identity."""
    upper, (shift, scale, _) = passes.full_upper(solution), solution.scaling
    if spec.intercept:
        upper = small.with_first(upper[0] + small.total((anchor - shift)[:, None] * upper), upper)
    sound = (scale == 1).all(0) & (solution.todo == Todo.NOTHING)
    return jnp.where(sound, upper, small.identity(len(upper), upper.dtype))
