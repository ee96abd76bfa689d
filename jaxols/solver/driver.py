"""The order of the passes. It is the same for every layout."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, OptionalArray, Tree, cached_partial, is_traced, largest
from jaxols.solver import passes, small, updates
from jaxols.solver.compensated import Pairing, pairing
from jaxols.solver.state import FirstPass, Rows, Scaling, Solution, Spec, Sums, Todo, Trial, beside

Terms: TypeAlias = Callable[[Rows, Tree], Tree]
"""A function of tiles of rows and of their fits' state, with results for each tile."""

Step: TypeAlias = Callable[["Layout", Solution], Solution]

_MAX_ROUNDS = 8


class Layout(Protocol):
    """A way to supply passes over the rows of a batch of fits."""

    @property
    def spec(self) -> Spec: ...

    def anchor(self) -> Array:
        """(k, fits): a valid row of each fit to subtract. Zeros for the intercept, and if there is none."""

    def total(self, terms: Terms, state: Tree) -> Tree:
        """Each fit's sum of `terms` over its valid rows."""

    def revisit(self, step: Step, solution: Solution, todo: Todo, rounds: int) -> Solution:
        """Apply `step` to those fits alone that have `todo` to do, until none has or `rounds` are spent."""


def solve(spec: Spec, first: FirstPass) -> Solution:
    return map_fits(cached_partial(updates.solve_and_plan_recentring, spec), first, columns=spec.columns)


def wants_trial(solution: Solution) -> Array:
    """After a first pass: whether only the RSS is in doubt. float32 needs more than a trial gives."""
    return (solution.todo == int(Todo.REFINE)) & (solution.response.rss.dtype == "float64")


def with_trial(layout: Layout, first: FirstPass, coef: Array, wanted: Array) -> FirstPass:
    """`first` with a pass over the residuals of the `wanted` fits. That costs far less than `settle`."""
    coef = np.where(wanted, coef, 0)
    state = first.scaling, map_fits(_pairing, first.sums, first.scaling.weight_scale, coef)
    return first._replace(trial=Trial(coef, layout.total(passes.residual_products, state)))


def _pairing(sums: Sums, weight_scale: OptionalArray, coef: Array) -> Pairing:
    """A column's values are within its norm at a typical weight. A far lighter row may not be, and gains no bits."""
    weight = 1 if sums.log_weight is None else jnp.exp(sums.log_weight / sums.nobs)
    weight = weight if weight_scale is None else weight * weight_scale
    bounds = jnp.sqrt(small.diagonal(small.unpack(sums.gram)) / weight)
    return pairing(bounds, beside(-coef, jnp.ones(1, coef.dtype)))


def settle(layout: Layout, solution: Solution) -> Solution:
    """Give each fit the further passes that it needs."""
    if not is_traced(solution) and largest(solution.todo) == Todo.NOTHING:
        return solution
    return layout.revisit(_refine, orthogonalise(layout, solution), Todo.REFINE, 1)


def orthogonalise(layout: Layout, solution: Solution) -> Solution:
    solution = layout.revisit(_recentre, solution, Todo.RECENTRE, _MAX_ROUNDS)
    return layout.revisit(_repeat, solution, Todo.REPEAT, _MAX_ROUNDS)


def _next_scaling(solution: Solution, anchor: Array) -> Scaling:
    shift, scale, weight_scale = solution.scaling
    return Scaling(jnp.where(jnp.isnan(shift), anchor, shift), scale, weight_scale)


def _recentre(layout: Layout, solution: Solution) -> Solution:
    scaling = map_fits(_next_scaling, solution, layout.anchor())
    sums = layout.total(cached_partial(passes.gram_pass, layout.spec, True), scaling)
    return solve(layout.spec, FirstPass(scaling, sums, absorbed=solution.design.absorbed))


def _repeat(layout: Layout, solution: Solution) -> Solution:
    return map_fits(cached_partial(updates.repeat, layout.spec), solution, layout.total(passes.transformed, solution))


def _refined(solution: Solution, misfit: passes.Misfit) -> Tree:
    return updates.refine(solution, misfit), jnp.zeros_like(solution.todo)


def _refine(layout: Layout, solution: Solution) -> Solution:
    misfit = layout.total(passes.misfit, solution)
    return Solution(solution.design, *map_fits(_refined, solution, misfit, columns=layout.spec.columns))
