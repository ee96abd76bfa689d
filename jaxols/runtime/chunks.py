"""Host arrays go to the device in chunks of a few fixed shapes, from several threads.

Fixed shapes mean that new sizes do not recompile. On a CPU a chunk stays in the cache;
on an accelerator one thread's copy overlaps another's computation.
"""

import math
from collections.abc import Callable

import jax
import numpy as np

from jaxols.runtime import pieces
from jaxols.runtime.buffers import chunk_bytes
from jaxols.runtime.context import (
    Array,
    Tree,
    cached_partial,
    compiled_alone,
    eager_x64,
    is_partitioned,
    on_device,
    platform,
    run_where_placed,
)
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.packing import Packed, packing
from jaxols.runtime.threads import in_parallel
from jaxols.runtime.trees import collect, take_fits, trimmed
from jaxols.runtime.unrolling import MOST_COLUMNS, unrolled

_STAGGER = 8  # fits: lines that are a multiple of 4 kB apart evict each other from the cache
_CHEAP_PADDING = 2**20  # bytes


def chunk_length(count: int, item_bytes: int) -> int:
    """How many of `count` items a chunk holds: a full chunk, or for less than that 1, 64, 512, 4096 and so on."""
    if count == 1:
        return 1
    full = 1 << max(0, (chunk_bytes() // max(item_bytes, 1)).bit_length() - 1)
    length = 1 << 3 * ceil_div(max(count - 1, 0).bit_length(), 3)
    if length > 512 and 8 * count <= 3 * length:  # a few smaller chunks cost less than the padding
        length //= 8
    return min(full, 64 if length == 8 and 64 * item_bytes <= _CHEAP_PADDING else length)


def spans(count: int, length: int) -> list[slice]:
    if count <= length:
        return [slice(0, count)]
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def run(kernel: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Compile and run `kernel` on host arrays, and wait for its results."""
    on_cpu = platform() == "cpu"
    with eager_x64():
        results = compiled_alone(packing(kernel))(*arguments)
        if isinstance(results, Packed):
            return results.unpacked()
        return jax.tree.map(np.asarray, results) if on_cpu else jax.device_get(results)


def transposed(matrix: np.ndarray) -> np.ndarray:
    """A copy of matrix.T. NumPy would go through the whole matrix once for each entry of its short axis."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    axis = int(matrix.shape[0] < matrix.shape[1])
    for span in spans(matrix.shape[axis], 2**11):
        result[(span, ...) if axis else (..., span)] = matrix[(..., span) if axis else span].T
    return result


def _in_pieces(function: Callable[..., Tree], *trees: Tree) -> Tree:
    """Algebra that is not unrolled stores several copies of its matrices, so it takes some fits at a time."""
    leaves = jax.tree.leaves(trees)
    fits = max(leaf.shape[-1] for leaf in leaves)
    values = sum(math.prod(leaf.shape[:-1]) for leaf in leaves)
    most = max(1, 2 * pieces.LEAST_PIECE // values)
    if most >= fits or is_partitioned(leaves):
        return function(*trees)
    return pieces.joined(lambda some: function(*some.of(trees, -1)), fits, most)


def map_fits(function: Callable[..., Tree], *trees: Tree, columns: int | None = None) -> Tree:
    """Run `function`, which treats fits independently, on per-fit trees, wherever they are.

    If it is algebra on matrices with `columns` columns, it is unrolled where that pays.
    """
    is_wide = columns is not None and columns > MOST_COLUMNS
    function = function if columns is None else unrolled(function, columns)
    if on_device(trees):
        if is_wide and platform() != "cpu":
            function = cached_partial(_in_pieces, function)
        return run_where_placed(function, *trees)
    leaves: list[Array] = jax.tree.leaves(trees)
    fits = next((leaf.shape[-1] for leaf in leaves if leaf.shape[-1] != 1), 1)
    if fits == 1:
        return run(function, *trees)
    values = sum(math.prod(leaf.shape[:-1]) for leaf in leaves if leaf.shape[-1] != 1)
    length = chunk_length(fits, (16 if values < 200 else 32) * values)
    if platform() == "cpu":
        # Fits are the inner loop, so a chunk needs enough of them to fill vectors, even if the cache overflows.
        length = max(length, min(32, chunk_length(fits, 4 * values if fits <= 8 else values // 4)))
    length += _STAGGER if length >= 2**10 else 0

    def work(span: slice) -> tuple[slice, Tree]:
        return span, run(function, *take_fits(trees, span, length))

    if fits <= length:
        return trimmed(work(slice(0, fits))[1], fits)
    return collect(in_parallel(work, spans(fits, length)), fits)
