"""A dense batch in host memory, of any size. It goes to the device a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.host import HostLayout
from jaxols.layouts.operands import FEW_VALUES, Operand, Piece, padded_length
from jaxols.runtime import chunks, threads, trees
from jaxols.runtime.context import Array, OptionalArray, Tree, cached_partial
from jaxols.runtime.unrolling import FEWEST_FITS, materialise
from jaxols.solver import passes
from jaxols.solver.compensated import Pairing
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Scores, Start, Terms, Then
from jaxols.solver.small import NARROW
from jaxols.solver.state import FirstPass, Rows, Scaling, Spec


class _Tiling(NamedTuple):
    """What is compiled into a kernel about the chunks that it reads."""

    spec: Spec
    tiles: int
    length: int  # rows in a tile
    checks: bool  # whether incomplete rows are masked
    is_exact: bool  # whether the tiles hold no padding

    @property
    def shape(self) -> tuple[int, int]:
        return self.tiles, self.length

    @property
    def is_packed(self) -> bool:
        """Whether tiles must lie end to end. A matrix product is slower on overlapping ones than a copy is."""
        return self.is_exact or self.spec.columns > NARROW


_Pieces: TypeAlias = tuple[Piece | None, ...]
"""Those of X, y and any weights."""

_Kernel: TypeAlias = Callable[[_Tiling, _Pieces, OptionalArray, Tree], Tree]
"""A function of a chunk's pieces, of the number of rows in its tiles unless they are exact, and of its fits' state."""


def _tiles(spec: Spec, pieces: _Pieces, shape: tuple[int, int], packed: bool) -> Batch:
    shapes = ((*shape, spec.terms - spec.intercept), shape, shape)
    return Batch._make(piece and piece.tiles(own, packed) for piece, own in zip(pieces, shapes, strict=True))


def _rows(tiling: _Tiling, pieces: _Pieces, count: OptionalArray, copy: bool = False) -> Rows:
    batch = _tiles(tiling.spec, pieces, tiling.shape, tiling.is_packed)
    present = None if count is None else (jnp.arange(tiling.length) < count)[None]
    return dense.rows_of(tiling.spec, materialise(batch) if copy else batch, present, tiling.checks)


def _terms_kernel(terms: Terms, tiling: _Tiling, pieces: _Pieces, count: OptionalArray, state: Tree) -> Tree:
    return terms(_rows(tiling, pieces, count), state)


def _trial_kernel(tiling: _Tiling, pieces: _Pieces, count: OptionalArray, state: Tree) -> Array:
    # A CPU vectorises the residuals' arithmetic only if it reads from a fixed address.
    return passes.residual_products(_rows(tiling, pieces, count, copy=tiling.spec.columns <= NARROW), state)


def _first_kernel(
    then: Then | None, tiling: _Tiling, pieces: _Pieces, count: OptionalArray, per_fit: Tree
) -> tuple[FirstPass, Tree]:
    """A first pass over whole fits, which finds its own anchors, and what `then` makes of it."""
    spec = tiling.spec
    rows = candidates = _rows(tiling, pieces, count)
    if not tiling.checks:
        candidates = dense.rows_of(spec, _tiles(spec, pieces, (tiling.tiles, 1), False), check=False)
    scaling = Scaling(dense.first_valid(spec, candidates)[0] if spec.intercept else None)
    first = FirstPass(scaling, passes.gram_pass(spec, tiling.checks, rows, scaling))
    return first, then and then(Unfactored(first), per_fit)


def _find_anchor(spec: Spec, rows: Rows, _: None) -> tuple[Array, Array]:
    return dense.first_valid(spec, rows)


@dataclass
class HostDense(HostLayout):
    spec: Spec
    fits: int
    X: Operand
    y: Operand
    weights: Operand | None
    name = "dense"

    def __post_init__(self) -> None:
        self.rows = self.y.array.shape[1]
        self.weighted = self.weights is not None
        self._values = self.fits * self.rows * self.spec.columns
        self._whole_length = padded_length(self.rows, self._values)
        # A tile holds all of a fit's rows, unless they exceed a chunk.
        self._length = min(self._whole_length, 2 * chunks.chunk_length(2**62, 8 * self.spec.columns))

    def select(self, index: np.ndarray) -> Self:
        weights = self.weights and self.weights.select(index)
        return replace(self, fits=len(index), X=self.X.select(index), y=self.y.select(index), weights=weights)

    def first_pass(self) -> FirstPass:
        return self._first_pass_and(None, None)[0]

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        has_whole_fits = self._length >= self.rows
        fills_vectors = self._tile_count(self._length) >= min(self.fits, FEWEST_FITS)
        if then is None or not (has_whole_fits and fills_vectors):
            return self.start_from(self.first_pass(), then, per_fit)
        first, result = self._first_pass_and(then, per_fit)
        return Start(self, Unfactored(first), result)

    def _first_pass_and(self, then: Then | None, per_fit: Tree) -> tuple[FirstPass, Tree]:
        """Masks cost time, so a large batch that looks complete goes without. Any fit that is not starts again."""
        checks = self._values < FEW_VALUES or any(operand.seems_incomplete() for operand in self._operands() if operand)
        if self._length >= self.rows:
            return self._visit(cached_partial(_first_kernel, then), per_fit, self._length, checks)
        scaling = Scaling(self.anchor())
        kernel = cached_partial(_terms_kernel, cached_partial(passes.gram_pass, self.spec, checks))
        return FirstPass(scaling, self._visit(kernel, scaling, self._length, checks)), None

    def anchor(self) -> np.ndarray:
        result = np.zeros((self.spec.columns, self.fits), self.spec.dtype if self.spec.single else float)
        pending = np.arange(self.fits if self.spec.intercept else 0)
        rows = slice(0, 16)
        while len(pending) and rows.start < self.rows:
            X = self.X.at_rows(rows)
            y = self.y.at_rows(rows)
            weights = self.weights and self.weights.at_rows(rows)
            part = HostDense(self.spec, self.fits, X, y, weights).select(pending)
            result[:, pending], found = part._total(
                cached_partial(_find_anchor, self.spec), None, rows.stop - rows.start
            )
            pending = pending[~found]
            rows = slice(rows.stop, rows.stop + max(16, self._length))
        return result

    def total(self, terms: Terms, state: Tree) -> Tree:
        return self._total(terms, state, self._length)

    def residual_products(self, state: tuple[Scaling, Pairing]) -> np.ndarray:
        return self._visit(_trial_kernel, state, self._length)

    def map_rows(self, terms: Terms, state: Tree) -> Tree:
        length = self._whole_length
        kernel = cached_partial(_terms_kernel, terms)
        parts = (
            (slice(fits.start * length, fits.stop * length), jax.tree.map(np.ravel, results))
            for fits, results in self._parts(kernel, state, self._tile_count(length, 4), length)
        )
        joined = trees.collect(parts, self.fits * length)
        return jax.tree.map(lambda leaf: leaf.reshape(self.fits, length)[:, : self.rows], joined)

    def total_in_order(self, terms: Terms, state: Tree, reach: int) -> Tree:
        return self._total(cached_partial(dense.in_order, terms, reach), state, self._whole_length)

    def cluster_gram(
        self, scores: Scores, state: Tree, labels: Sequence[Array], lags: int = 0, own_lags: Sequence[Array] = ()
    ) -> list[Array]:
        codes, clusters = dense.cluster_codes(labels)
        codes = np.pad(codes, ((0, self._whole_length - self.rows), (0, 0)))
        return self._total(
            cached_partial(dense.by_cluster, scores, clusters, lags), (state, codes, *own_lags), self._whole_length
        )

    def _operands(self) -> tuple[Operand, Operand, Operand | None]:
        return self.X, self.y, self.weights

    def _tile_count(self, length: int, copies: int = 1) -> int:
        """Narrow sums store little, so their chunks need not fit the cache. Per-row results take some `copies`."""
        size = self.spec.columns
        tile_bytes = 8 * copies * (length + size) * (size - self.spec.intercept)
        return chunks.chunk_length(self.fits, tile_bytes if size > NARROW else tile_bytes // 2)

    def _total(self, terms: Terms, state: Tree, length: int) -> Tree:
        return self._visit(cached_partial(_terms_kernel, terms), state, length)

    def _visit(self, kernel: _Kernel, state: Tree, length: int, checks: bool = True) -> Tree:
        """Each fit's sum of `kernel` over tiles of `length` rows."""
        tiles = self._tile_count(length)
        parts = self._parts(kernel, state, tiles, length, checks)
        if length >= self.rows and self.fits <= tiles:
            return trees.trimmed(next(parts)[1], self.fits)
        return trees.collect(parts, self.fits, add=length < self.rows)

    def _parts(
        self, kernel: _Kernel, state: Tree, tiles: int, length: int, checks: bool = True
    ) -> Iterator[tuple[slice, Tree]]:
        """The fits and the results of each chunk."""
        tiling = _Tiling(self.spec, tiles, length, checks, self.rows % length == 0 and self._values >= FEW_VALUES)
        program = cached_partial(kernel, tiling)

        def work(job: tuple[slice, slice]) -> tuple[slice, Tree]:
            fits, rows = job
            pieces = (
                operand and operand.piece_as_it_lies(slot, fits, rows, tiling.shape, tiling.is_packed)
                for slot, operand in zip("Xyw", self._operands(), strict=True)
            )
            count = None if tiling.is_exact else np.int32(rows.stop - rows.start)
            return fits, chunks.run(program, tuple(pieces), count, trees.take_fits(state, fits, tiles))

        jobs = [(fits, rows) for fits in chunks.spans(self.fits, tiles) for rows in chunks.spans(self.rows, length)]
        return threads.in_parallel(work, jobs)
