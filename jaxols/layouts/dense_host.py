"""A dense batch in host memory, of any size. It goes to the device a chunk at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.host import HostLayout
from jaxols.runtime import buffers, chunks, threads, trees
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.unrolling import FEWEST_FITS, materialise
from jaxols.solver import passes
from jaxols.solver.blocks import Block
from jaxols.solver.driver import Terms
from jaxols.solver.small import NARROW
from jaxols.solver.state import FirstPass, Rows, Scaling, Spec

_FEW_VALUES = 2**18  # below this, fewer compilations matter more than padding or masks
_SAMPLE = 2**13


class Window(NamedTuple):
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
        starts, size = offset + stride * jnp.arange(shape[0], dtype=jnp.int32), math.prod(shape[1:])
        tile = jax.vmap(lambda start: lax.dynamic_slice(self.values, (start,), (size,), allow_negative_indices=False))
        return tile(starts).reshape(shape)


class Operand(NamedTuple):
    """An array of (items, rows, ...), and the item of each fit where those are not in step."""

    array: np.ndarray
    item: np.ndarray | None = None

    def at(self, fits: slice, rows: slice) -> np.ndarray:
        if len(self.array) == 1:
            return self.array[:, rows]
        return self.array[fits if self.item is None else self.item[fits], rows]

    def select(self, index: np.ndarray) -> "Operand":
        return Operand(self.array, index if self.item is None else self.item[index])

    def window(self, slot: str, fits: slice, rows: slice, shape: tuple[int, int], packed: bool) -> "Window":
        """A chunk of (tiles, length), read in place if that can be done, and else copied."""
        array, (tiles, length) = self.array, shape
        width, slack = math.prod(array.shape[2:]), buffers.ALIGNMENT // 4
        size = tiles * length * width + slack
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        is_small = array.size < _FEW_VALUES // 16 and self.item is None
        is_plain = array.dtype == dtype and self.item is None and array.flags.c_contiguous and array.flags.aligned
        if is_plain and not is_small:
            start = (fits.start * array.shape[1] + rows.start) * width
            offset = (array.ctypes.data // array.itemsize + start) % (buffers.ALIGNMENT // array.itemsize)
            fits_tiles = tiles == 1 or array.shape[1] == length or (array.shape[1] < length and not packed)
            if offset <= start <= array.size - size + offset and fits_tiles:
                values = array.reshape(-1)[start - offset : start - offset + size]
                return Window(values, np.array([offset, array.shape[1] * width], np.int32))
        values = buffers.staging(slot, (size,), dtype)
        tiled = values[:-slack].reshape(shape + array.shape[2:])
        tiled[: fits.stop - fits.start, : rows.stop - rows.start] = self.at(fits, rows)
        return Window(values, None if is_small else np.array([0, length * width], np.int32))

    def seems_incomplete(self) -> bool:
        """Whether a sample has a NaN. Only speed depends on the answer."""
        array = self.array[:, : max(1, _SAMPLE // self.array[0, 0].size)] if self.array.size else self.array
        return bool(np.isnan(array[:: max(1, array.size // _SAMPLE)]).any())


def padded_length(rows: int, values: int) -> int:
    """One of a few tile lengths: fine steps for a batch of many `values`, coarse ones for a small batch."""
    if values < _FEW_VALUES:
        return max(64, 1 << 2 * ceil_div(max(rows - 1, 0).bit_length(), 2))
    step = 1 << max(0, rows.bit_length() - 4)
    return ceil_div(rows, step) * step


def _packs(spec: Spec, exact: bool) -> bool:
    """Whether tiles must lie end to end. A matrix product is slower on overlapping ones than a copy is."""
    return exact or spec.columns > NARROW


def _tiles(spec: Spec, windows: Batch, shape: tuple[int, int], packed: bool) -> Batch:
    shapes = ((*shape, spec.terms - spec.intercept), shape, shape)
    return Batch._make(window and window.tiles(s, packed) for window, s in zip(windows, shapes, strict=True))


def _rows(spec: Spec, check: bool, shape: Any, windows: Batch, count: Array | None, copy: bool = False) -> Rows:
    batch = _tiles(spec, windows, shape, _packs(spec, count is None))
    present = None if count is None else (jnp.arange(shape[1]) < count)[None]
    return dense.rows_of(spec, materialise(batch) if copy else batch, present, check)


def _kernel(terms: Terms, spec: Spec, check: bool, shape: Any, windows: Batch, count: Array, state: Tree) -> Tree:
    # A CPU vectorises the residuals' arithmetic only if it reads from a fixed address.
    copy = terms is passes.residual_products and spec.columns <= NARROW
    return terms(_rows(spec, check, shape, windows, count, copy), state)


def _first_kernel(then: Any, spec: Spec, check: bool, shape: Any, windows: Batch, count: Array, state: Tree) -> Tree:
    """A first pass over whole fits, which finds its own anchors, and what `then` makes of it."""
    rows = _rows(spec, check, shape, windows, count)
    candidates = rows if check else dense.rows_of(spec, _tiles(spec, windows, (shape[0], 1), False), check=False)
    scaling = Scaling(dense.first_valid(spec, candidates)[0] if spec.intercept else None)
    first = FirstPass(scaling, passes.gram_pass(spec, check, rows, scaling))
    return first, then and then(first, state)


def _find_anchor(spec: Spec, rows: Rows, _: None) -> tuple[Array, Array]:
    return dense.first_valid(spec, rows)


@dataclass
class HostDense(HostLayout):
    spec: Spec
    fits: int
    X: Operand
    y: Operand
    weights: Operand | None

    def __post_init__(self) -> None:
        self.rows, size = self.y.array.shape[1], self.spec.columns
        self._values = self.fits * self.rows * size
        self._whole_length = padded_length(self.rows, self._values)
        # A tile holds all of a fit's rows, unless they exceed a chunk.
        self._length = min(self._whole_length, 2 * chunks.chunk_length(2**62, 8 * size))

    def select(self, index: np.ndarray) -> "HostDense":
        weights = self.weights and self.weights.select(index)
        return HostDense(self.spec, len(index), self.X.select(index), self.y.select(index), weights)

    def first_pass(self) -> FirstPass:
        return self.first_pass_and(None, None)[0]

    def first_pass_and(self, function: Any, state: Tree) -> tuple[FirstPass, Tree]:
        """The first pass, and `function` of it and `state` if that is best done in the same chunks, else None.

        Masks cost time, so a large batch that looks complete goes without. Any fit that is not starts again.
        """
        careful = self._values < _FEW_VALUES or any(o.seems_incomplete() for o in self._operands() if o)
        length = self._length
        if length < self.rows:
            scaling = Scaling(self.anchor())
            sums = self._visit(cached_partial(passes.gram_pass, self.spec, careful), scaling, length, careful)
            return FirstPass(scaling, sums), None
        together = self._tiles(length) >= min(self.fits, FEWEST_FITS)
        return self._visit(function if together else None, state if function else None, length, careful, _first_kernel)

    def anchor(self) -> np.ndarray:
        result = np.zeros((self.spec.columns, self.fits), self.spec.dtype if self.spec.single else float)
        pending, start, length = np.arange(self.fits if self.spec.intercept else 0), 0, 16
        while len(pending) and start < self.rows:
            X, y, weights = (o and Operand(o.array[:, start : start + length], o.item) for o in self._operands())
            window = replace(self, X=X, y=y, weights=weights).select(pending)  # type: ignore[arg-type]
            result[:, pending], found = window._visit(cached_partial(_find_anchor, self.spec), None, length)
            pending, start, length = pending[~found], start + length, max(16, self._length)
        return result

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._visit(terms, state, self._length)

    def map(self, terms: Terms, state: Tree) -> Tree:
        """The per-row results of `terms`, as (fits, rows)."""
        length = self._whole_length
        parts = (
            (slice(fits.start * length, fits.stop * length), jax.tree.map(np.ravel, results))
            for fits, results in self._parts(terms, state, (self._tiles(length, 4), length), True, _kernel)
        )
        joined = trees.collect(parts, self.fits * length)
        return jax.tree.map(lambda leaf: leaf.reshape(self.fits, length)[:, : self.rows], joined)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        return self._visit(cached_partial(dense.in_order, terms, reach), state, self._whole_length)

    def cluster_gram(
        self, scores: Callable[[Rows, Tree], Block], state: Tree, labels: Sequence[Array], lags: int = 0
    ) -> Tree:
        codes, clusters = dense.cluster_codes(labels)
        codes = np.pad(codes, ((0, self._whole_length - self.rows), (0, 0)))
        return self._visit(cached_partial(dense.by_cluster, scores, clusters, lags), (state, codes), self._whole_length)

    def _operands(self) -> tuple[Operand, Operand, Operand | None]:
        return self.X, self.y, self.weights

    def _tiles(self, length: int, copies: int = 1) -> int:
        """Narrow sums store little, so their chunks need not fit the cache. Per-row results take some `copies`."""
        size = self.spec.columns
        tile_bytes = 8 * copies * (length + size) * (size - self.spec.intercept)
        return chunks.chunk_length(self.fits, tile_bytes if size > NARROW else tile_bytes // 2)

    def _visit(self, terms: Any, state: Tree, length: int, check: bool = True, kernel: Any = _kernel) -> Tree:
        tiles = self._tiles(length)
        parts = self._parts(terms, state, (tiles, length), check, kernel)
        if length >= self.rows and self.fits <= tiles:
            return trees.trimmed(next(parts)[1], self.fits)
        return trees.collect(parts, self.fits, add=length < self.rows)

    def _parts(self, terms: Any, state: Tree, shape: Any, check: bool, kernel: Any) -> Iterator[tuple[slice, Tree]]:
        """The fits and the results of each chunk."""
        (tiles, length), kernel = shape, cached_partial(kernel, terms, self.spec, check, shape)
        exact = self.rows % length == 0 and self._values >= _FEW_VALUES

        def work(job: tuple[slice, slice]) -> tuple[slice, Tree]:
            fits, rows = job
            staged = (
                o and o.window(slot, fits, rows, shape, _packs(self.spec, exact))
                for slot, o in zip("Xyw", self._operands(), strict=True)
            )
            count = None if exact else np.int32(rows.stop - rows.start)
            return fits, chunks.run(kernel, Batch(*staged), count, trees.take_fits(state, fits, tiles))

        jobs = [(f, r) for f in chunks.spans(self.fits, tiles) for r in chunks.spans(self.rows, length)]
        return threads.in_parallel(work, jobs)
