"""The passes that follow a first one, in their order."""

import jax.numpy as jnp

from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial, is_traced, largest
from jaxols.solver import passes, updates
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Layout
from jaxols.solver.state import FirstPass, Scaling, Solution, Todo

_MAX_ROUNDS = 8


def settle(layout: Layout, solution: Solution) -> Solution:
    """Recentre, repeat and refine each fit, as far as it needs."""
    if not is_traced(solution) and largest(solution.todo) == Todo.NOTHING:
        return solution
    return layout.revisit(_refine, orthogonalise(layout, solution), Todo.REFINE, 1)


def orthogonalise(layout: Layout, solution: Solution) -> Solution:
    """As `settle`, without the refinement of the coefficients."""
    solution = layout.revisit(_recentre, solution, Todo.RECENTRE, _MAX_ROUNDS)
    return layout.revisit(_repeat, solution, Todo.REPEAT, _MAX_ROUNDS)


def _next_scaling(solution: Solution, anchor: Array) -> Scaling:
    shift, scale, weight_scale = solution.scaling
    return Scaling(jnp.where(jnp.isnan(shift), anchor, shift), scale, weight_scale)


def _recentre(layout: Layout, solution: Solution) -> Solution:
    scaling = map_fits(_next_scaling, solution, layout.anchor())
    sums = layout.total(cached_partial(passes.gram_pass, layout.spec, True), scaling)
    return Unfactored(FirstPass(scaling, sums, absorbed=solution.design.absorbed)).solved(layout.spec)


def _repeat(layout: Layout, solution: Solution) -> Solution:
    return map_fits(cached_partial(updates.repeat, layout.spec), solution, layout.total(passes.transformed, solution))


def _refined(solution: Solution, misfit: passes.Misfit) -> Tree:
    return updates.refine(solution, misfit), jnp.zeros_like(solution.todo)


def _refine(layout: Layout, solution: Solution) -> Solution:
    misfit = layout.total(passes.misfit, solution)
    return Solution(solution.design, *map_fits(_refined, solution, misfit, columns=layout.spec.columns))
