"""The equations for the effects of all factors but the first, whose means have been eliminated.

Their matrix has an entry for each pair of cells that share rows, so solving them reads no rows. Conjugate gradients
settle a well-connected panel in about ten rounds. A badly connected one stalls them, but has a sparse factorisation.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from jaxols.estimators.absorbing.cells import Cells
from jaxols.layouts.runs import index_type, is_sorted
from jaxols.runtime import chunks, threads
from jaxols.runtime.counting import ceil_div

TOLERANCE = 1e-12
"""What the effects may still explain of a column, as a share of its norm."""

_QUICK_ROUNDS = 40
_REFINING_ROUNDS = 30
_MOST_ROUNDS = 10_000
_NARROW = 32
_CACHED_CELLS = 2**15
_MANY_PAIRS = 2**17
_STALLED = 1 / 30  # of the squared residual, left after two rounds
_SHIFT = 1e-10  # of the diagonal: above its rounding, so that the singular matrix can be factored
_WORK_PER_PAIR = 300  # forming the matrix, and factoring it, may each cost about as much as so many rounds

Matrix = Any
"""A dense array, or SciPy's sparse one."""


def _dense_pair_weights(left: Cells, right: Cells, weights: np.ndarray | None) -> np.ndarray:
    """Where the rows are in the order of `left`, a stretch of them fills a stretch of the result."""
    found = np.empty((len(left.fit), len(right.fit)))
    starts = np.r_[0, np.cumsum(left.sizes)]
    is_in_order = is_sorted(left.codes)

    def fill(cells: slice) -> None:
        rows = slice(starts[cells.start], starts[cells.stop]) if is_in_order else slice(None)
        pairs = np.multiply(left.codes[rows] - cells.start, len(right.fit), dtype=np.intp)
        pairs += right.codes[rows]
        found[cells].reshape(-1)[:] = np.bincount(pairs, None if weights is None else weights[rows], found[cells].size)

    list(threads.in_parallel(fill, chunks.spans(len(found), _CACHED_CELLS if is_in_order else len(found))))
    return found


def _pair_weights(left: Cells, right: Cells, weights: np.ndarray | None) -> Matrix:
    """The weight of the rows that each pair of cells shares. A sparse result may list a pair several times."""
    from scipy import sparse

    shape = (len(left.fit), len(right.fit))
    rows = len(left.codes)
    if shape[0] * shape[1] <= 2 * rows:
        return _dense_pair_weights(left, right, weights)
    weights = np.ones(rows) if weights is None else weights
    if not is_sorted(left.codes):
        return sparse.coo_array((weights, (left.codes, right.codes)), shape).tocsr()
    starts = np.zeros(shape[0] + 1, index_type(rows))
    np.cumsum(left.sizes, out=starts[1:])
    return sparse.csr_array((weights, right.codes, starts), shape)


def _rows_of(matrix: Matrix, span: slice) -> Matrix:
    """Without a copy."""
    if isinstance(matrix, np.ndarray):
        return matrix[span]
    starts = matrix.indptr[span.start : span.stop + 1]
    entries = slice(starts[0], starts[-1])
    part = type(matrix)((len(starts) - 1, matrix.shape[1]))
    part.data = matrix.data[entries]
    part.indices = matrix.indices[entries]
    part.indptr = starts - starts[0]
    return part


class System:
    """Arrays of unknowns are (cells of the later factors, columns), and those of fits (fits, columns)."""

    def __init__(self, factors: Sequence[Cells], fits: int, weights: np.ndarray | None) -> None:
        from scipy import sparse

        first, *others = factors
        sizes = [c.sizes * 1.0 if weights is None else np.bincount(c.codes, weights, len(c.fit)) for c in factors]
        self.first_sizes = sizes[0][:, None]
        self.sizes = np.concatenate(sizes[1:])
        self.fit = np.concatenate([cells.fit for cells in others])
        edges = itertools.accumulate((len(cells.fit) for cells in others), initial=0)
        self._spans = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._links = [_pair_weights(first, cells, weights) for cells in others]
        pairs = itertools.combinations(range(len(others)), 2)
        self._crossings = {(i, j): _pair_weights(others[i], others[j], weights) for i, j in pairs}
        count = len(self.fit)
        self._adder = sparse.csr_array((np.ones(count), (self.fit, np.arange(count))), (fits, count))
        # A factor of few cells, such as years, has its blocks of the matrix formed, so that rounds need not read it.
        self._narrow = [
            j for j, link in enumerate(self._links) if isinstance(link, np.ndarray) and link.shape[1] <= _NARROW
        ]
        self._wide = [j for j in range(len(others)) if j not in self._narrow]

    def to_first(self, effects: np.ndarray) -> np.ndarray:
        """The means, in the first factor's cells, of the other factors' `effects`."""
        parts = [effects[span] for span in self._spans]

        def means(span: slice) -> np.ndarray:
            sums = reduce(np.add, (_rows_of(link, span) @ part for link, part in zip(self._links, parts, strict=True)))
            return sums / self.first_sizes[span]

        return np.concatenate(list(threads.in_parallel(means, chunks.spans(len(self.first_sizes), _CACHED_CELLS))))

    def from_first(self, effects: np.ndarray) -> np.ndarray:
        """The sums, in the other factors' cells, of the first factor's `effects`."""
        return np.concatenate([link.T @ effects for link in self._links])

    @cached_property
    def _formed(self) -> dict[tuple[int, int], np.ndarray]:
        """What eliminating the first factor takes from the blocks that a narrow factor is in."""
        found: dict[tuple[int, int], np.ndarray] = {}
        for j in self._narrow:
            shares = self._links[j] / self.first_sizes
            found |= {(i, j): link.T @ shares for i, link in enumerate(self._links) if i >= j or i in self._wide}
        return found

    @cached_property
    def _pieces(self) -> list[tuple[np.ndarray, list[Matrix]]]:
        """The first factor's sizes and the wide links, cut up for the threads."""
        links = [self._links[j] for j in self._wide]
        count = len(self.first_sizes)
        workers = threads.free_threads() if sum(link.size for link in links) > _MANY_PAIRS else 1
        spans = chunks.spans(count, ceil_div(count, workers))
        return [(1 / self.first_sizes[span], [_rows_of(link, span) for link in links]) for span in spans]

    def _times(self, effects: np.ndarray) -> np.ndarray:
        found = self.sizes[:, None] * effects
        parts = [effects[span] for span in self._spans]

        def through_first(piece: tuple[np.ndarray, list[Matrix]]) -> list[np.ndarray]:
            means = reduce(np.add, (link @ parts[j] for j, link in zip(self._wide, piece[1], strict=True)))
            means *= piece[0]
            return [link.T @ means for link in piece[1]]

        for sums in threads.in_parallel(through_first, self._pieces) if self._wide else ():
            for j, values in zip(self._wide, sums, strict=True):
                found[self._spans[j]] -= values
        for blocks, sign in ((self._crossings, 1), (self._formed, -1)):
            for (i, j), block in blocks.items():
                found[self._spans[i]] += sign * (block @ parts[j])
                found[self._spans[j]] += sign * (block.T @ parts[i]) if i != j else 0
        return found

    def _dot(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._adder @ (left * right)

    def _left(self, residual: np.ndarray) -> np.ndarray:
        """The squared norm that the cells' own means would still explain."""
        return self._dot(residual, residual / self.sizes[:, None])

    def solve(self, sums: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The effects that have these `sums` in columns of squared norms `squares`, and whether each fit settled."""
        effects = np.zeros_like(sums)
        residual = sums.copy()
        goal = TOLERANCE**2 * squares
        self._descend(effects, residual, goal, self.sizes, _QUICK_ROUNDS)
        if (self._left(residual) > goal).any() and self._factored is not None:
            self._refine(effects, residual, goal, self._factored)
        if (self._left(residual) > goal).any():
            self._descend(effects, residual, goal, self._diagonal, _MOST_ROUNDS)
        return effects, (self._left(residual) <= goal).all(1)

    def _descend(
        self, effects: np.ndarray, residual: np.ndarray, goal: np.ndarray, diagonal: np.ndarray, rounds: int
    ) -> None:
        """Conjugate gradients, in place. Each fit and column takes its own steps, and stops by itself."""
        direction = np.zeros_like(effects)
        progress = np.ones_like(goal)
        history = []
        for _ in range(rounds):
            history.append(left := self._left(residual))
            is_active = left > goal
            has_stalled = len(history) > 2 and (is_active & (left > _STALLED * history[-3])).any()
            if not is_active.any() or (has_stalled and rounds <= _QUICK_ROUNDS):
                return
            scaled = residual / diagonal[:, None]
            progress, before = self._dot(residual, scaled), progress
            direction = scaled + _ratio(progress, before, is_active)[self.fit] * direction
            change = self._times(direction)
            step = _ratio(progress, self._dot(direction, change), is_active)[self.fit]
            effects += step * direction
            residual -= step * change

    def _refine(
        self, effects: np.ndarray, residual: np.ndarray, goal: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Iterative refinement, in place. It goes one round past the goal, as a long chain of cells hides errors."""
        is_active = self._left(residual) > goal
        for _ in range(_REFINING_ROUNDS):
            step = np.where(is_active[self.fit], solve(residual), 0)
            is_active = self._left(residual) > goal
            effects += step
            residual -= self._times(step)
            if not is_active.any():
                return

    @cached_property
    def _merged_links(self) -> list[Matrix]:
        """With each pair of cells listed once. Where few workers move, that is far fewer entries."""
        for j, link in enumerate(self._links):
            if not isinstance(link, np.ndarray):
                self._links[j] = link.copy()  # it shares the rows' codes and weights
                self._links[j].sum_duplicates()
        self.__dict__.pop("_pieces", None)
        return self._links

    def _shares(self, link: Matrix) -> Matrix:
        return link / self.first_sizes if isinstance(link, np.ndarray) else link.multiply(1 / self.first_sizes).tocsr()

    @cached_property
    def _diagonal(self) -> np.ndarray:
        """That of the matrix. A cell that is a union of the first factor's has none, and gets a small one."""
        eliminated = np.concatenate([(link * self._shares(link)).sum(0) for link in self._merged_links])
        return np.maximum(self.sizes - eliminated, 1e-6 * self.sizes)

    def matrix(self) -> Matrix:
        from scipy import sparse

        links = self._merged_links
        blocks: list[list[Matrix]] = [[None] * len(links) for _ in links]
        for j, link in enumerate(links):
            shares = self._shares(link) if j in self._wide else None
            for i in range(j + 1):
                own = sparse.diags_array(self.sizes[self._spans[j]]) if i == j else self._crossings[i, j]
                eliminated = self._formed[j, i].T if (j, i) in self._formed else self._formed.get((i, j))
                block = sparse.csr_array(own) - sparse.csr_array(
                    links[i].T @ shares if eliminated is None else eliminated
                )
                blocks[j][i] = block.T
                blocks[i][j] = block
        return sparse.block_array(blocks, format="csr")

    @cached_property
    def _factored(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """What solves the equations, nearly. None if it would cost more than many rounds."""
        from scipy import sparse

        scattered = [link for link in self._merged_links if not isinstance(link, np.ndarray)]
        pairs = sum(link.size for link in self._merged_links)
        budget = _WORK_PER_PAIR * pairs + 1e8
        if np.sum(sum(np.diff(link.indptr) for link in scattered) ** 2.0) > budget:
            return None
        matrix = self.matrix() + sparse.diags_array(_SHIFT * self.sizes)
        order, widths = _narrow_order(matrix)
        if np.sum(widths**2.0) > 30 * budget or widths.sum() > 2 * pairs + 1e7:  # its products are far quicker
            return None
        options = {"SymmetricMode": True, "Equil": False}
        factor = sparse.linalg.splu(matrix[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0, options=options)
        back = np.argsort(order)
        return lambda residual: factor.solve(residual[order])[back]


def _ratio(top: np.ndarray, bottom: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=wanted & (bottom > 0))


def _narrow_order(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """An order of the unknowns that keeps the factor near its diagonal, and a bound on the width of its rows.

    Cells that meet most others, as years do, go last.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    degrees = np.diff(matrix.indptr)
    is_hub = degrees > max(10 * np.median(degrees), 200)
    plain = np.flatnonzero(~is_hub)
    plain = plain[reverse_cuthill_mckee(matrix[plain][:, plain], symmetric_mode=True)]
    ordered = matrix[plain][:, plain]
    widths = np.arange(len(plain)) - np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
    hubs = np.flatnonzero(is_hub)
    return np.r_[plain, hubs], np.r_[widths, np.zeros_like(hubs)] + len(hubs)
