"""What suits the device: the narrow type, the sizes of tiles, and the way to move arrays to it and back."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.runtime import buffers
from jaxols.runtime.context import Array, Tree, compiled_alone, eager_x64, platform
from jaxols.runtime.counting import ceil_div

PIECE = 2**14
"""Rows in one narrow product. An int32 sum of so many cannot overflow, and a float32 one keeps three digits."""

_SEGMENT = 128
_CACHED_VALUES = 2**15
_BLOCK_BYTES = 2**28


def multiplies_int8() -> bool:
    """Whether int8 products are the fastest here. Before JAX 0.10, a CPU takes five times as long as for float32."""
    return platform() != "cpu" or jax.__version_info__ >= (0, 10)


def narrow_types() -> tuple[type, ...]:
    """The types to screen in, from the fastest. Each is for when the one before leaves too many pairs."""
    return (np.int8, np.dtype(jnp.bfloat16).type, np.float32) if multiplies_int8() else (np.float32,)


def tile_side() -> int:
    """The most predictors or responses in one product. On a CPU, its result stays in the cache."""
    return 2**10 if platform() == "cpu" else 2**13


def rounded_up(count: int, least_step: int = 16) -> int:
    """One of a few lengths, so that new sizes seldom recompile. Beyond 128 it adds at most an eighth."""
    step = max(least_step, 1 << max(0, count.bit_length() - 4))
    return max(1, ceil_div(count, step)) * step


def block_width(count: int, rows: int) -> int:
    """How many of `count` responses go into one product, padding included."""
    most = min(tile_side(), max(16, _BLOCK_BYTES // (8 * rows)))
    count = ceil_div(count, ceil_div(count, most))
    return next((width for width in (1, 4, 16) if count <= width), rounded_up(count, 64))


def staged(values: np.ndarray, index: np.ndarray, width: int) -> np.ndarray:
    """Some lines of `values`, by an ascending `index`, as padded float64. They are valid until this thread's next."""
    lines = buffers.staging("responses", (width, rounded_up(values.shape[1])), float)
    lines[: len(index), : values.shape[1]] = values[as_run(index)]
    lines[len(index) :] = 0
    return lines


def as_run(index: np.ndarray) -> slice | np.ndarray:
    """An ascending index as a slice if it has no gaps, as NumPy then copies nothing."""
    return slice(index[0], index[-1] + 1) if index[-1] - index[0] == len(index) - 1 else index


def launch(kernel: Callable[..., Tree], *arguments: Tree) -> Tree:
    """The results of `kernel`, left on the device."""
    with eager_x64():
        return compiled_alone(kernel)(*arguments)


def placed(tree: Tree) -> Tree:
    """Host arrays on the device, with float64 kept. A CPU's programs read them where they are."""
    if platform() == "cpu":
        return tree
    with eager_x64():
        return jax.block_until_ready(jax.device_put(tree))  # the host's buffer may be filled again


def fetched(tree: Tree) -> Tree:
    """The device's arrays as NumPy's."""
    return jax.tree.map(np.asarray, tree) if platform() == "cpu" else jax.device_get(tree)


def lines_in_cache(count: int, rows: int) -> int:
    """How many of `count` lines to work on at a time. A CPU takes a few, so that their copies stay in its cache."""
    at_once = max(16, 1 << max(0, (_CACHED_VALUES // rows).bit_length() - 1))
    return at_once if platform() == "cpu" and count % at_once == 0 else count


def by_lines(function: Callable[..., Tree], lines: Array, *more: Tree, at_once: int | None = None) -> Tree:
    """`function(lines, *more)`, where all arguments and results have an entry for each line."""
    count = len(lines)
    at_once = at_once or lines_in_cache(*lines.shape)
    if at_once == count:
        return function(lines, *more)
    parts = jax.tree.map(lambda array: array.reshape(-1, at_once, *array.shape[1:]), (lines, *more))
    found = lax.map(lambda some: function(*some), parts)
    return jax.tree.map(lambda array: array.reshape(count, *array.shape[2:]), found)


def inner_products(left: Array, right: Array, dtype: type) -> Array:
    """Each line of `left` with each line of `right`, as `dtype`. Those of int8 are exact until they are converted."""
    if left.dtype == np.float64:
        return lax.dot_general(left, right, (((1,), (1,)), ((), ())), precision="highest").astype(dtype)
    summed = np.int32 if left.dtype == np.int8 else np.float32

    def piece(start: int) -> Array:
        both = left[:, start : start + PIECE], right[:, start : start + PIECE]
        return lax.dot_general(*both, (((1,), (1,)), ((), ())), precision="highest", preferred_element_type=summed)

    if left.shape[1] <= PIECE:
        return piece(0).astype(dtype)
    return jnp.asarray(sum(piece(start).astype(float) for start in range(0, left.shape[1], PIECE)), dtype)


def _any_in_segments(mask: Array) -> Array:
    return mask.reshape(-1, _SEGMENT).any(1)


def _segments(mask: Array, index: Array) -> Array:
    return jnp.take(mask.reshape(-1, _SEGMENT), index, 0, mode="clip")


def positions(mask: Array) -> np.ndarray:
    """The flat positions at which a sparse mask is true. An accelerator sends back only the parts that have some."""
    if platform() == "cpu" or mask.size % _SEGMENT:
        return np.flatnonzero(fetched(mask))
    index = np.flatnonzero(fetched(launch(_any_in_segments, mask)))
    if not len(index):
        return index
    length = 8 ** max(3, ceil_div(len(index).bit_length(), 3))
    segments = fetched(launch(_segments, mask, np.resize(index, min(length, mask.size // _SEGMENT))))
    segment, offset = np.nonzero(segments[: len(index)])
    return index[segment] * _SEGMENT + offset
