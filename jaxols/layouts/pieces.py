"""Loops, inside one program, over pieces of a dense batch on a device.

A pass copies what it reads several times, in the working type. So a large batch is read some fits at a time, and a
long fit some rows at a time. All pieces have one shape, which is why the last one overlaps the one before it.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxols.layouts import dense
from jaxols.runtime.context import Array, Tree
from jaxols.runtime.counting import ceil_div
from jaxols.solver.layout import Terms
from jaxols.solver.state import Rows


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


def _loop(step: Callable[[Span, Tree], Tree], state: Tree, count: int, most: int) -> Tree:
    numbers = jnp.arange(ceil_div(count, most), dtype=jnp.int32)
    return lax.scan(lambda state, number: (step(_span(number, count, most), state), None), state, numbers)[0]


def _zeros_from(visit: Callable[[Span], Tree], count: int, most: int) -> Tree:
    shapes = jax.eval_shape(lambda number: visit(_span(number, count, most)), jnp.int32(0))
    return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)


def _traced_once(visit: Callable[[Span], Tree], count: int, most: int) -> Callable[[Span], Tree]:
    """A loop needs the shapes of what `visit` gives before it can call it. Both can use one trace."""
    length = ceil_div(count, ceil_div(count, most))
    traced = jax.jit(lambda first, is_new: visit(Span(first, length, is_new)), inline=True)
    return lambda span: traced(span.first, span.is_new)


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
            return lax.dynamic_update_slice_in_dim(whole, part, span.first, -1, allow_negative_indices=False)

        return jax.tree.map(place, wholes, visit(span))

    return _loop(step, jax.tree.map(for_all, _zeros_from(visit, fits, most)), fits, most)


def added(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(jnp.add, a, b)


def folded(visit: Callable[[Span], Tree], rows: int, most: int, combine: Callable[[Tree, Tree], Tree] = added) -> Tree:
    """Starting from zeros, `combine` what `visit` gives for at `most` so many rows at a time."""
    visit = _traced_once(visit, rows, most)
    return _loop(lambda span, sofar: combine(sofar, visit(span)), _zeros_from(visit, rows, most), rows, most)


Reader: TypeAlias = Callable[[Span, Tree], tuple[Rows, Tree]]
"""Gives one tile of rows for a span, and what it holds back for the next span."""


def total_in_order(terms: Terms, reach: int, state: Tree, read: Reader, held: Tree, rows: int, most: int) -> Tree:
    """`Layout.total_in_order` of one long fit. `held` is what `read` starts with.

    Each piece goes after the last `reach` valid rows before it, and what those rows give alone is taken off again.
    """

    def total(tile: Rows) -> Tree:
        return dense.in_order(terms, reach, tile, state) if reach else terms(tile, state)

    def step(span: Span, carried: tuple[Tree, Rows, Tree]) -> tuple[Tree, Rows, Tree]:
        sums, before, held = carried
        tile, held = read(span, held)
        if not reach:
            return added(sums, total(tile)), before, held
        tile = jax.tree.map(lambda a, b: jnp.concatenate([a, b], 1), before, tile)
        own = jax.tree.map(operator.sub, total(tile), total(before))
        return added(sums, own), dense.last_valid(tile, reach), held

    sample = _zeros_from(lambda span: read(span, held)[0], rows, most)
    before = jax.tree.map(lambda a: jnp.zeros((1, max(reach, 1), *a.shape[2:]), a.dtype), sample)
    zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(total, before))
    return _loop(step, (zeros, before, held), rows, most)[0]
