"""Tiles of rows, in the two forms that XLA runs well: separate columns if narrow, a matrix if wide.

A block is (tiles, rows, columns), and each tile belongs to one fit. Both forms have the same methods,
so a pass is written once. Per-column operands are (columns, tiles); per-row operands (tiles, rows).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxols.runtime.context import Tree, is_partitioned, platform
from jaxols.solver import small

_RUN = 512  # a CPU adds in sequence, so longer sums go in stages to bound their rounding


@jax.custom_jvp
def sum_rows(terms: list[Array]) -> list[Array]:
    """The sums over the last axis, in one reduction: XLA then reads the rows once and stores no product."""
    terms = list(jnp.broadcast_arrays(*terms))
    if terms[0].shape[-1] <= 2 * _RUN or is_partitioned(terms):
        return _at_once(terms)
    if platform() != "gpu":
        return _in_stages(terms)
    # A trace cannot see that its arrays are committed to the CPU, so the compiler chooses.
    return lax.platform_dependent(terms, cpu=_in_stages, default=_at_once)


def _at_once(terms: list[Array]) -> list[Array]:
    zeros = [jnp.zeros((), t.dtype) for t in terms]
    return list(lax.reduce(terms, zeros, lambda a, b: list(map(lax.add, a, b)), (terms[0].ndim - 1,)))


def _in_stages(terms: list[Array]) -> list[Array]:
    *lead, rows = terms[0].shape
    if rows <= 2 * _RUN:
        return _at_once(terms)
    whole = rows - rows % _RUN
    sums = _in_stages(_at_once([t[..., :whole].reshape(*lead, whole // _RUN, _RUN) for t in terms]))
    if whole == rows:
        return sums
    return list(map(jnp.add, sums, _at_once([t[..., whole:] for t in terms])))


@sum_rows.defjvp
def _sum_rows_jvp(primals: tuple[list[Array]], tangents: tuple[list[Array]]) -> tuple[list[Array], list[Array]]:
    return sum_rows(primals[0]), [t.sum(-1) for t in jnp.broadcast_arrays(*tangents[0])]


class Columns(NamedTuple):
    columns: tuple[Array, ...]

    @property
    def width(self) -> int:
        return len(self.columns)

    def per_column(self, values: Array) -> "Columns":
        return Columns(tuple(v[:, None] for v in jnp.unstack(values)))

    def per_row(self, values: Array) -> "Columns":
        return Columns((values,) * self.width)

    def apply(self, function: Callable[..., Tree], *others: Tree) -> Tree:
        """An elementwise `function` of this and other blocks. It may return several results."""
        results = list(map(function, self.columns, *(other.columns for other in others)))
        if isinstance(results[0], tuple):
            return tuple(Columns(part) for part in zip(*results, strict=True))
        return Columns(tuple(results))

    def column(self, index: int) -> Array:
        return self.columns[index]

    def without_last(self) -> "Columns":
        return Columns(self.columns[:-1])

    def between(self, first: Array, last: Array) -> "Columns":
        return Columns((first, *self.columns, last))

    def as_matrix(self) -> "Matrix":
        return Matrix(jnp.stack(jnp.broadcast_arrays(*self.columns), -1))

    def stacked(self) -> Array:
        """As (rows, columns, tiles)."""
        return jnp.stack(jnp.broadcast_arrays(*self.columns)).transpose(2, 0, 1)

    def times(self, upper: Array) -> "Columns":
        """The product with each fit's upper triangular matrix."""
        return Columns(
            tuple(
                sum(
                    (z * upper[i, j][:, None] for i, z in enumerate(self.columns[1 : j + 1], 1)),
                    self.columns[0] * upper[0, j][:, None],
                )
                for j in range(self.width)
            )
        )

    def across(self) -> Array:
        """The sum of each row."""
        return sum(self.columns[1:], self.columns[0])

    def across_each(self, *blocks: Tree) -> list[Array]:
        """`across` for each of `blocks`, in one loop."""
        return [block.across() for block in blocks]

    def sums(self, *others: Tree) -> list[Tree]:
        """The sums over the rows of blocks and per-row arrays. None stays None."""
        leaves, structure = jax.tree.flatten(others)
        summed = jax.tree.unflatten(structure, sum_rows(leaves))
        return [jnp.stack(s.columns) if isinstance(s, Columns) else s for s in summed]

    def gram(self, weights: Array | None, *others: Tree) -> list[Tree]:
        """ZᵀWZ, packed, followed by the `sums` of `others`."""
        left = self.columns if weights is None else [weights * z for z in self.columns]
        products = Columns(tuple(left[i] * self.columns[j] for i, j in small.pairs(self.width)))
        return self.sums(products, *others)


class Matrix(NamedTuple):
    matrix: Array

    @property
    def width(self) -> int:
        return self.matrix.shape[-1]

    def per_column(self, values: Array) -> "Matrix":
        return Matrix(values.T[:, None])

    def per_row(self, values: Array) -> "Matrix":
        return Matrix(values[..., None])

    def apply(self, function: Callable[..., Tree], *others: Tree) -> Tree:
        result = function(self.matrix, *(other.matrix for other in others))
        return tuple(map(Matrix, result)) if isinstance(result, tuple) else Matrix(result)

    def column(self, index: int) -> Array:
        return self.matrix[..., index]

    def without_last(self) -> "Matrix":
        return Matrix(self.matrix[..., :-1])

    def between(self, first: Array, last: Array) -> "Matrix":
        return _side_by_side([first[..., None], self.matrix, last[..., None]])

    def as_matrix(self) -> "Matrix":
        return self

    def stacked(self) -> Array:
        return jnp.moveaxis(self.matrix, 0, -1)

    def times(self, upper: Array) -> "Matrix":
        return Matrix(jnp.matmul(self.matrix, jnp.moveaxis(upper, -1, 0), precision="highest"))

    def across(self) -> Array:
        return self.matrix.sum(-1)

    def across_each(self, *blocks: Tree) -> list[Array]:
        return sum_rows([block.matrix for block in blocks])

    def sums(self, *others: Tree) -> list[Tree]:
        return [
            None if other is None else other.matrix.sum(1).T if isinstance(other, Matrix) else other.sum(1)
            for other in others
        ]

    def gram(self, weights: Array | None, *others: Tree) -> list[Tree]:
        left = self.matrix if weights is None else weights[..., None] * self.matrix
        return [cross(left, self.matrix), *self.sums(*others)]

    def gram_after(self, ones: Array, weights: Array | None, *others: Tree) -> list[Tree]:
        """As `gram`, with a column of `ones` put first. It is 0 only in rows of zeros, so its products are sums."""
        left = self if weights is None else Matrix(weights[..., None] * self.matrix)
        edge, corner, *sums = self.sums(left, ones if weights is None else weights * ones, *others)
        top = jnp.concatenate([jnp.broadcast_to(corner, edge.shape[1:])[None], edge])
        below = jnp.concatenate([edge[:, None], cross(left.matrix, self.matrix)], 1)
        return [jnp.concatenate([top[None], below]), *sums]


Block: TypeAlias = Columns | Matrix


def cross(left: Array, right: Array) -> Array:
    """leftᵀ·right for each tile, with the tiles last."""
    return jnp.moveaxis(jnp.einsum("tni,tnj->tij", left, right, precision="highest"), 0, -1)


def _side_by_side(panels: Sequence[Array]) -> Matrix:
    """By padding and selecting, which XLA fuses with what follows. A concatenation would be stored first."""
    shape = jnp.broadcast_shapes(*(panel.shape[:2] for panel in panels))
    width = sum(panel.shape[2] for panel in panels)
    matrix = jnp.zeros((*shape, width), panels[-1].dtype)
    start = 0
    for panel in panels:
        stop = start + panel.shape[2]
        if panel.shape[2] != 1:
            panel = jnp.pad(panel, ((0, 0), (0, 0), (start, width - stop)))
        matrix = jnp.where(jnp.arange(width) >= start, panel, matrix)
        start = stop
    return Matrix(matrix)


def block_of(*parts: Array) -> Block:
    """Columns (tiles, rows) and panels (tiles, rows, columns), side by side."""
    if sum(1 if part.ndim == 2 else part.shape[2] for part in parts) > small.NARROW:
        return _side_by_side([part[..., None] if part.ndim == 2 else part for part in parts])
    columns = [[part] if part.ndim == 2 else [part[..., j] for j in range(part.shape[2])] for part in parts]
    return Columns(tuple(column for some in columns for column in some))
