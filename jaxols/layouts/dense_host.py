"""A dense batch in host memory, of any size. It goes to the device a chunk at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.host import HostLayout
from jaxols.runtime import chunks
from jaxols.runtime.context import Array, Tree, bind
from jaxols.solver import passes
from jaxols.solver.blocks import Block
from jaxols.solver.driver import Terms
from jaxols.solver.state import FirstPass, Frame, Rows, Spec

_FEW_VALUES = 2**18  # below this, fewer compilations matter more than padding or masks
_SAMPLE = 2**13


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

    def staged(self, slot: str, fits: slice, rows: slice, shape: tuple[int, int]) -> np.ndarray:
        dtype = np.float32 if self.array.dtype == np.float32 else np.float64
        buffer = chunks.staging(slot, shape + self.array.shape[2:], dtype)
        buffer[: fits.stop - fits.start, : rows.stop - rows.start] = self.at(fits, rows)
        return buffer

    def seems_incomplete(self) -> bool:
        """Whether a sample has a NaN. Only speed depends on the answer."""
        array = self.array[:, : max(1, _SAMPLE // self.array[0, 0].size)] if self.array.size else self.array
        return bool(np.isnan(array[:: max(1, array.size // _SAMPLE)]).any())


def padded_length(rows: int, values: int) -> int:
    """One of a few tile lengths: fine steps for a batch of many `values`, coarse ones for a small batch."""
    if values < _FEW_VALUES:
        return max(64, 1 << 2 * -(-max(rows - 1, 0).bit_length() // 2))
    step = 1 << max(0, rows.bit_length() - 4)
    return -(-rows // step) * step


def _kernel(spec: Spec, terms: Terms, check: bool, batch: Batch, count: Array | None, state: Tree) -> Tree:
    present = None if count is None else (jnp.arange(batch.y.shape[1]) < count)[None]
    return terms(dense.rows_of(spec, batch, present, check), state)


def _anchored_pass(spec: Spec, careful: bool, rows: Rows, _: None) -> FirstPass:
    frame = Frame(dense.first_valid(spec, rows)[0] if spec.intercept else None)
    return FirstPass(frame, passes.plain(spec, careful, rows, frame))


def _find_anchor(spec: Spec, rows: Rows, _: None) -> tuple[Array, Array]:
    return dense.first_valid(spec, rows)


def _tiles_last(terms: Terms, rows: Rows, state: Tree) -> Tree:
    return jax.tree.map(jnp.transpose, terms(rows, state))


@dataclass
class HostDense(HostLayout):
    spec: Spec
    fits: int
    X: Operand
    y: Operand
    weights: Operand | None

    @property
    def rows(self) -> int:
        return self.y.array.shape[1]

    @property
    def _values(self) -> int:
        return self.fits * self.rows * (self.spec.terms + 1)

    @property
    def _whole_length(self) -> int:
        return padded_length(self.rows, self._values)

    @property
    def _length(self) -> int:
        """Rows in a tile: all of a fit's, unless they exceed a chunk."""
        return min(self._whole_length, 2 * chunks.chunk_length(2**62, 8 * (self.spec.terms + 1)))

    def select(self, index: np.ndarray) -> "HostDense":
        weights = self.weights and self.weights.select(index)
        return HostDense(self.spec, len(index), self.X.select(index), self.y.select(index), weights)

    def first_pass(self) -> FirstPass:
        """Masks cost time, so a large batch that looks complete goes without. Any fit that is not starts again."""
        operands = filter(None, (self.X, self.y, self.weights))
        careful = self._values < _FEW_VALUES or any(operand.seems_incomplete() for operand in operands)
        length = self._length
        if length >= self.rows:
            return self._visit(bind(_anchored_pass, self.spec, careful), None, length, careful)
        frame = Frame(self.anchor())
        return FirstPass(frame, self._visit(bind(passes.plain, self.spec, careful), frame, length, careful))

    def anchor(self) -> np.ndarray:
        result = np.zeros((self.spec.terms + 1, self.fits), self.spec.dtype if self.spec.single else float)
        pending, start, length = np.arange(self.fits if self.spec.intercept else 0), 0, 16
        while len(pending) and start < self.rows:
            X, y, weights = (
                o and Operand(o.array[:, start : start + length], o.item) for o in self._operands()
            )
            window = replace(self, X=X, y=y, weights=weights).select(pending)  # type: ignore[arg-type]
            result[:, pending], found = window._visit(bind(_find_anchor, self.spec), None, length)
            pending, start, length = pending[~found], start + length, max(16, self._length)
        return result

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._visit(terms, state, self._length)

    def map(self, terms: Terms, state: Tree) -> Tree:
        """The per-row results of `terms`, as (fits, rows)."""
        results = self._visit(bind(_tiles_last, terms), state, self._whole_length)
        return jax.tree.map(lambda leaf: leaf[: self.rows].T, results)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        return self._visit(bind(dense.in_order, terms, reach), state, self._whole_length)

    def cluster_gram(
        self, scores: Callable[[Rows, Tree], Block], state: Tree, labels: Sequence[Array]
    ) -> Tree:
        codes, clusters = dense.cluster_codes(labels)
        codes = np.pad(codes, ((0, self._whole_length - self.rows), (0, 0)))
        return self._visit(bind(dense.by_cluster, scores, clusters), (state, codes), self._whole_length)

    def _operands(self) -> tuple[Operand, Operand, Operand | None]:
        return self.X, self.y, self.weights

    def _visit(self, terms: Terms, state: Tree, length: int, check: bool = True) -> Tree:
        size = self.spec.terms + 1
        tiles = chunks.chunk_length(self.fits, 8 * (length + size) * (size - self.spec.intercept))
        exact = length and self.rows and self.rows % length == 0 and self._values >= _FEW_VALUES
        kernel, shape = bind(_kernel, self.spec, terms, check), (tiles, length)

        def work(job: tuple[slice, slice]) -> tuple[slice, Tree]:
            fits, rows = job
            staged = (
                o and o.staged(slot, fits, rows, shape)
                for slot, o in zip("Xyw", self._operands(), strict=True)
            )
            count = None if exact else np.int32(rows.stop - rows.start)
            return fits, chunks.run(kernel, Batch(*staged), count, chunks.cut(state, fits, tiles))

        jobs = [(f, r) for f in chunks.spans(self.fits, tiles) for r in chunks.spans(self.rows, length)]
        return chunks.collect(chunks.in_parallel(work, jobs), self.fits, add=length < self.rows)
