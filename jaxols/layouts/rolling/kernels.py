"""From a chunk's sums to the solutions of its windows."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxols.inference.discounting import DecaySums
from jaxols.layouts.rolling import moments, sums
from jaxols.layouts.rolling.sums import Blocks, Side, Sum
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.unrolling import materialise, unrolled
from jaxols.solver import passes, precise, small, updates
from jaxols.solver.layout import Then
from jaxols.solver.state import FirstPass, Solution, Spec, Sums, Todo


class Counts(NamedTuple):
    """What is counted over all of each window's usable rows, even those that a half-life has forgotten."""

    nobs: Array
    log_weight: Array | None

    def put_into(self, solution: Solution) -> Solution:
        """The `solution` with these counts."""
        design = solution.design._replace(nobs=self.nobs)
        if self.log_weight is not None:
            design = design._replace(log_weight=self.log_weight)
        return solution._replace(design=design)


class Summed(NamedTuple):
    """What running sums tell of each window. It is the state that the layout's `start` gives to `then`."""

    solution: Solution
    decayed: DecaySums | None = None  # with a half-life
    squared_scores: Array | None = None  # (p, p, windows), on the orthogonal design, if they were asked for

    def solved(self, spec: Spec) -> Solution:
        return self.solution

    def judged(self, spec: Spec) -> Solution:
        return self.solution


def _from_plain_totals(spec: Spec, totals: list[Array], blocks: Blocks, nobs: Array) -> Summed:
    gram, *rest = totals
    first = FirstPass(blocks.scaling, Sums(gram, nobs, None, small.diagonal(small.unpack(gram)), None))
    solution = updates.solve_first_pass(spec, first)
    factor = solution.design.upper  # from the columns that were summed to orthogonal ones
    if blocks.upper is not None:
        gram = rest.pop(0)
        solution, factor = updates.solve_with_borrowed_factor(spec, first, solution.todo, blocks.upper, gram)
    if blocks.has_moments:
        scores, is_trusted = moments.squared_scores(spec, solution.design, factor, gram, rest.pop())
        todo = jnp.where(is_trusted, solution.todo, jnp.int8(Todo.RECENTRE))
        return Summed(solution._replace(todo=todo), squared_scores=scores)
    if not rest:
        return Summed(solution)
    decay, squared_decay, gram = rest
    gram = small.matmul(small.transpose(factor), small.matmul(small.unpack(gram), factor))
    return Summed(solution, DecaySums(gram, decay[0], squared_decay[0]))


def _from_precise_totals(spec: Spec, totals: list[Sum], blocks: Blocks, nobs: Array) -> Summed:
    gram, *rest = totals
    other = rest[-1].map(small.unpack) if rest else None
    solution, other = precise.solve(spec, blocks.scaling, nobs, gram.map(small.unpack), other)
    return Summed(solution, DecaySums(other, rest[0][0], rest[1][0]) if rest else None)


def from_totals(spec: Spec, totals: list[Sum], blocks: Blocks, counts: Counts) -> Summed:
    """Solve each window from its `totals`, which are the sums that `sums.decay_powers` lists."""
    found = (_from_precise_totals if blocks.is_precise else _from_plain_totals)(spec, totals, blocks, counts.nobs)
    return found._replace(solution=counts.put_into(found.solution))


def _solve_then(
    spec: Spec, then: Then, totals: list[Sum], blocks: Blocks, counts: Counts, per_fit: Tree
) -> tuple[Array, Tree]:
    found = from_totals(spec, totals, blocks, counts)
    return found.solution.todo, then(found, per_fit)


def from_sums(
    spec: Spec, then: Then, sides: tuple[Side, Side | None, Array, Array], carried: Tree, *arguments: Tree
) -> tuple[Array, Tree]:
    """What each window of a chunk still has to do, and the result of `then`.

    The `arguments` are the windows' `Counts`, and the per-fit tree for `then`.
    """
    head, tail, at, gain = sides
    totals = materialise(sums.window_sums(spec, head, tail, carried, at, gain))
    return unrolled(cached_partial(_solve_then, spec, then), spec.columns)(totals, head.blocks, *arguments)


def upper_from(spec: Spec, solution: Solution, anchor: Array) -> Array:
    """A solution's U for columns that are shifted by `anchor`. If it was rescaled or failed, the identity."""
    upper = passes.full_upper(solution)
    shift, scale, _ = solution.scaling
    if spec.intercept:
        upper = small.with_first(upper[0] + small.total((anchor - shift)[:, None] * upper), upper)
    sound = (scale == 1).all(0) & (solution.todo == Todo.NOTHING)
    return jnp.where(sound, upper, small.identity(len(upper), upper.dtype))
