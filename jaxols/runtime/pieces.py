"""Loops, inside one program, over pieces of arrays on a device.

A computation copies what it reads several times, so a large batch is read some fits at a time, and a long fit some
rows at a time. All pieces have one shape, which is why the last one overlaps the one before it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint

from jaxols.runtime.context import Array, Tree, platform
from jaxols.runtime.counting import ceil_div

LEAST_PIECE = 2**22
"""Values. An accelerator would spend more time starting smaller pieces than reading them."""


class Span(NamedTuple):
    """So many items, from one that is not known until the program runs."""

    first: Array
    length: int
    is_new: Array | None = None  # (length,): False where the span before has covered an item

    def of(self, tree: Tree, axis: int) -> Tree:
        """These items of each array. An `axis` of length 1 is shared by all, and stays."""

        def cut(array: Array) -> Array:
            if array.shape[axis] == 1:
                return array
            return lax.dynamic_slice_in_dim(array, self.first, self.length, axis, allow_negative_indices=False)

        return jax.tree.map(cut, tree)


def _span(number: Array, count: int, most: int) -> Span:
    length = ceil_div(count, ceil_div(count, most))
    first = jnp.minimum(number * length, count - length)
    is_new = None if count % length == 0 else first + jnp.arange(length, dtype=jnp.int32) >= number * length
    return Span(first, length, is_new)


def loop(step: Callable[[Span, Tree], Tree], state: Tree, count: int, most: int) -> Tree:
    """The `state` after a `step` for each span of at `most` so many of `count` items."""
    numbers = jnp.arange(ceil_div(count, most), dtype=jnp.int32)
    return lax.scan(lambda state, number: (step(_span(number, count, most), state), None), state, numbers)[0]


def zeros_from(visit: Callable[[Span], Tree], count: int, most: int) -> Tree:
    """Zeros like what `visit` gives for one of the spans of a `loop`."""
    shapes = jax.eval_shape(lambda number: visit(_span(number, count, most)), jnp.int32(0))
    return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)


def _traced_once(visit: Callable[[Span], Tree], count: int, most: int) -> Callable[[Span], Tree]:
    """A loop needs the shapes of what `visit` gives before it can call it. Both can use one trace."""
    length = ceil_div(count, ceil_div(count, most))
    traced = jax.jit(lambda first, is_new: visit(Span(first, length, is_new)), inline=True)
    return lambda span: traced(span.first, span.is_new)


def _in_row_major_order(array: Array) -> Array:
    """A GPU's compiler may otherwise fill it in the order that suits a piece, and then copy it all to transpose it.

    Only matrices are worth it: fixing the order of the coefficients would keep their p-values from being fused.
    """
    if array.ndim < 3 or platform() != "gpu":
        return array
    return with_layout_constraint(array, Layout(tuple(range(array.ndim))))


def joined(visit: Callable[[Span], Tree], fits: int, most: int) -> Tree:
    """The per-fit tree whose parts `visit` gives, for at `most` so many fits at a time."""
    visit = _traced_once(visit, fits, most)

    def for_all(part: Array) -> Array:
        is_shared = part.shape[-1] == 1 and most > 1
        return part if is_shared else jnp.zeros((*part.shape[:-1], fits), part.dtype)

    def step(span: Span, wholes: Tree) -> Tree:
        def place(whole: Array, part: Array) -> Array:
            if whole.shape == part.shape:
                return part
            whole = lax.dynamic_update_slice_in_dim(whole, part, span.first, -1, allow_negative_indices=False)
            return _in_row_major_order(whole)

        return jax.tree.map(place, wholes, visit(span))

    return loop(step, jax.tree.map(for_all, zeros_from(visit, fits, most)), fits, most)


def added(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(jnp.add, a, b)


def folded(visit: Callable[[Span], Tree], rows: int, most: int, combine: Callable[[Tree, Tree], Tree] = added) -> Tree:
    """Starting from zeros, `combine` what `visit` gives for at `most` so many rows at a time."""
    visit = _traced_once(visit, rows, most)
    return loop(lambda span, sofar: combine(sofar, visit(span)), zeros_from(visit, rows, most), rows, most)
