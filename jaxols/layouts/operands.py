"""The arrays of a dense batch on the host, and the chunks of them that a kernel reads."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import as_strided

from jaxols.runtime import buffers
from jaxols.runtime.context import Array
from jaxols.runtime.counting import ceil_div

FEW_VALUES = 2**18  # below this, fewer compilations matter more than padding or masks
_SAMPLE = 2**13


class Piece(NamedTuple):
    """Flat, aligned memory that holds a chunk. NumPy's arrays are not aligned, so it starts a little early."""

    values: Array
    place: Array | None  # where the first tile starts and the distance to the next, unless they are all it holds

    def tiles(self, shape: tuple[int, ...], packed: bool) -> Array:
        """Unless the tiles are `packed` end to end, each runs on into the next, and those rows must be masked."""
        if self.place is None:
            return self.values[: math.prod(shape)].reshape(shape)
        offset, stride = self.place
        if packed or shape[0] == 1:
            return lax.dynamic_slice(self.values, (offset,), (math.prod(shape),)).reshape(shape)
        starts = offset + stride * jnp.arange(shape[0], dtype=jnp.int32)
        size = math.prod(shape[1:])
        tile = jax.vmap(lambda start: lax.dynamic_slice(self.values, (start,), (size,), allow_negative_indices=False))
        return tile(starts).reshape(shape)


class Turned(NamedTuple):
    """A chunk that lies as (rows, tiles), as a cube with its rows first does. NumPy would be slow to transpose it."""

    values: Array

    def tiles(self, shape: tuple[int, ...], packed: bool) -> Array:
        return self.values.T


class Operand(NamedTuple):
    """An array of (items, rows, ...), and the item of each fit where those are not in step."""

    array: np.ndarray
    item: np.ndarray | None = None

    def at(self, fits: slice, rows: slice) -> np.ndarray:
        if len(self.array) == 1:
            return self.array[:, rows]
        return self.array[fits if self.item is None else self.item[fits], rows]

    def at_rows(self, rows: slice) -> "Operand":
        return Operand(self.array[:, rows], self.item)

    def select(self, index: np.ndarray) -> "Operand":
        return Operand(self.array, index if self.item is None else self.item[index])

    def piece(self, slot: str, fits: slice, rows: slice, shape: tuple[int, int], packed: bool) -> Piece:
        """A chunk of (tiles, length), read in place if that can be done, and else copied."""
        array = self.array
        tiles, length = shape
        width = math.prod(array.shape[2:])
        slack = buffers.ALIGNMENT // 4
        size = tiles * length * width + slack
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        is_small = array.size < FEW_VALUES // 16 and self.item is None
        is_plain = array.dtype == dtype and self.item is None and array.flags.c_contiguous and array.flags.aligned
        if is_plain and not is_small:
            start = (fits.start * array.shape[1] + rows.start) * width
            offset = (array.ctypes.data // array.itemsize + start) % (buffers.ALIGNMENT // array.itemsize)
            fits_tiles = tiles == 1 or array.shape[1] == length or (array.shape[1] < length and not packed)
            if offset <= start <= array.size - size + offset and fits_tiles:
                values = array.reshape(-1)[start - offset : start - offset + size]
                return Piece(values, np.array([offset, array.shape[1] * width], np.int32))
        values = buffers.staging(slot, (size,), dtype)
        tiled = values[:-slack].reshape(shape + array.shape[2:])
        tiled[: fits.stop - fits.start, : rows.stop - rows.start] = self.at(fits, rows)
        return Piece(values, None if is_small else np.array([0, length * width], np.int32))

    def piece_as_it_lies(
        self, slot: str, fits: slice, rows: slice, shape: tuple[int, int], packed: bool
    ) -> Piece | Turned:
        """As `piece`, but a large array whose fits lie closer together than its rows stays that way round."""
        array = self.array
        is_turned = array.ndim == 2 and len(array) > 1 and abs(array.strides[0]) < abs(array.strides[1])
        if not is_turned or array.size < FEW_VALUES:
            return self.piece(slot, fits, rows, shape, packed)
        turned = buffers.staging(slot, shape[::-1], np.float32 if array.dtype == np.float32 else np.float64)
        turned[: rows.stop - rows.start, : fits.stop - fits.start] = self.at(fits, rows).T
        return Turned(turned)

    def seems_incomplete(self) -> bool:
        """Whether a sample has a NaN. Only speed depends on the answer."""
        array = self.array[:, : max(1, _SAMPLE // self.array[0, 0].size)] if self.array.size else self.array
        return bool(np.isnan(array[:: max(1, array.size // _SAMPLE)]).any())


def in_one_axis(array: np.ndarray, leading: int) -> tuple[np.ndarray, np.ndarray | None]:
    """`array` with its `leading` axes as one, and for each place on those the item that it is, if not the next.

    Where a reshape would copy a large array, the items are a view that starts at every step through its memory.
    """
    lead, rest = array.shape[:leading], array.shape[leading:]
    axes = [(size, stride) for size, stride in zip(lead, array.strides, strict=False) if size > 1]
    is_even = all(outer == size * inner for (_, outer), (size, inner) in itertools.pairwise(axes))
    if is_even or array.size < FEW_VALUES:
        return array.reshape(math.prod(lead), *rest), None
    step = math.gcd(*(stride for _, stride in axes))
    item = sum(
        index * (stride // step) for index, stride in zip(np.indices(lead, sparse=True), array.strides, strict=False)
    )
    item = item - np.min(item)
    first = array[np.unravel_index(item.argmin(), lead)]
    return as_strided(first, (item.max() + 1, *rest), (step, *first.strides), writeable=False), item


def padded_length(rows: int, values: int) -> int:
    """One of a few tile lengths: fine steps for a batch of many `values`, coarse ones for a small batch."""
    if values < FEW_VALUES:
        return max(64, 1 << 2 * ceil_div(max(rows - 1, 0).bit_length(), 2))
    step = 1 << max(0, rows.bit_length() - 4)
    return ceil_div(rows, step) * step
