"""Derivatives of the solutions of windows. The solver's rule needs only the change in each Gram matrix.

That change is itself a running sum, so JAX differentiates plain sums, and none of the steps that found the solution.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxols.runtime.context import Array, usual_promotion
from jaxols.solver import derivative, small
from jaxols.solver.state import Scaling, Solution, Spec, Todo


class Part(NamedTuple):
    """The packed Gram matrix of some of each window's rows, less a `shift` that is one of those rows."""

    gram: Array
    shift: Array


def _in_scaling(scaling: Scaling, part: Part, gram: Array) -> Array:
    """The part's matrix, or a change in it, for the columns of another `scaling`."""
    shift, scale, weight_scale = scaling
    gram = small.unpack(gram) * scale[:, None] * scale[None] * weight_scale
    offset = jnp.where(part.gram[0] > 0, (part.shift - shift) * scale, 0)  # times the intercept's column
    gram += offset[:, None] * gram[:1]
    return gram + offset[None] * gram[:, :1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def following(spec: Spec, solution: Solution, parts: list[Part]) -> Solution:
    """`solution`, with the derivatives that follow from those of the `parts` of its Gram matrices."""
    return solution


@following.defjvp
@usual_promotion()
def _rule(
    spec: Spec, primals: tuple[Solution, list[Part]], tangents: tuple[Solution, list[Part]]
) -> tuple[Solution, Solution]:
    solution = following(spec, *primals)
    parts = primals[1]
    is_settled = solution.todo == Todo.NOTHING
    settled = jax.tree.map(lambda a: jnp.where(is_settled, a, jnp.zeros_like(a)), solution)

    def whole(grams: list[Part]) -> Array:
        return sum(_in_scaling(settled.scaling, part, own.gram) for part, own in zip(parts, grams, strict=True))

    first_row = whole(parts)[0]
    no_change = jnp.zeros_like(solution.design.log_weight)
    return solution, derivative.tangent_of(spec, settled, whole(tangents[1]), no_change, first_row[0], first_row[-1])
