"""The sums that reach into a chunk from outside: its first block's earlier rows, and its last suffix's later ones."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.layouts.rolling import moments, sums
from jaxols.layouts.rolling.chunked import Chunked, without_decay
from jaxols.layouts.rolling.sums import Blocks, Sum
from jaxols.runtime import chunks, floats, threads, trees
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.solver import passes, small
from jaxols.solver.state import Rows, Scaling

_SHORT_PIECE = 2**11


class _Pieces(NamedTuple):
    """For each chunk, those rows as far as its neighbour. If it `continues`, that one's sum supplies the rest."""

    side: str
    start: np.ndarray
    stop: np.ndarray
    block: np.ndarray
    continues: np.ndarray

    @property
    def step(self) -> int:
        """From a neighbour to the chunk that continues it."""
        return 1 if self.side == "head" else -1


def _heads(rows: Chunked) -> _Pieces:
    begin = rows.cuts[:-1]
    block = rows.block_of(begin)
    before = np.r_[0, begin[:-1]]
    edge = rows.windows.edges[block]
    return _Pieces("head", np.maximum(edge, before), begin, block, before > edge)


def _tails(rows: Chunked) -> _Pieces:
    last = rows.windows.start[rows.cuts[1:] - 1]
    block = rows.block_of(last)
    stop = np.minimum(rows.windows.edges[block + 1], np.r_[last[1:] + 1, rows.count])
    return _Pieces("tail", last + 1, stop, block, np.r_[block[1:] == block[:-1], False])


def _packed(gram: Array) -> Array:
    return gram if gram.ndim == 2 else gram[np.triu_indices(len(gram))]


def _carried_terms(decays: bool, rows: Rows, blocks: Blocks) -> list[Array]:
    """The sums that `decay_powers` lists."""
    rows, decay = without_decay(rows) if decays else (rows, None)
    z = passes.values_in(blocks.scaling, rows)
    weights = passes.weights_in(Scaling(), rows)
    attempts = [z] if blocks.upper is None else [z, z.times(blocks.upper)]
    sums = []
    for block in attempts:
        gram, magnitude = block.gram(weights, block.apply(jnp.abs))
        least = jnp.where(magnitude > 0, floats.range_of(gram.dtype).tiny ** 0.5, 0)
        sums.append(_packed(small.unpack(gram) + small.identity(z.width, gram.dtype) * least))
    if blocks.has_moments:
        columns = jnp.stack([attempts[-1].column(j) for j in range(z.width)])
        sums.append(moments.products(columns, 1 if weights is None else weights).sum(-1))
    if decay is not None:
        gram, total, squared = attempts[-1].without_last().gram(weights * decay, decay, decay**2)
        sums += [total[None], squared[None], _packed(gram)]
    return sums


def _by_layout(rows: Chunked, blocks: Blocks, pieces: _Pieces) -> dict[int, list[Sum]]:
    """The sums for every chunk, from one pass in which each piece is a fit."""
    edges, age = rows.windows.edges, rows.windows.age
    is_head = pieces.side == "head"
    decays = age is not None
    # A suffix serves the windows of the next block, and has their scaling and the age of their first row.
    aged_at = np.maximum(pieces.stop - 1, 0) if is_head else edges[pieces.block + 1]
    scalings = trees.take_fits(blocks, np.minimum(pieces.block + (not is_head), len(edges) - 2), len(pieces.block))
    layout = rows.layout(pieces.start, pieces.stop, aged_at, decays)
    totals = [total.T for total in layout.total(cached_partial(_carried_terms, decays), scalings)]
    with np.errstate(all="ignore"):
        for j in np.flatnonzero(pieces.continues)[:: pieces.step]:
            decay = 1 if age is None or not is_head else np.exp2(age[aged_at[j - 1]] - age[aged_at[j]])
            for total, power in zip(totals, sums.decay_powers(blocks, decays), strict=True):
                total[j] += total[j - pieces.step] * decay**power
    return {j: [total[j] for total in totals] for j in range(len(pieces.block))}


def _by_running_sums(rows: Chunked, blocks: Blocks, pieces: _Pieces, jobs: np.ndarray) -> dict[int, list[Sum]]:
    """The sums for the chunks `jobs`. A layout's pass would add its tiles in only the working precision."""
    is_needed = np.isin(np.arange(len(pieces.block)), jobs)
    for j in np.flatnonzero(pieces.continues)[:: -pieces.step]:
        is_needed[j - pieces.step] |= is_needed[j]
    needed = np.flatnonzero(is_needed)[:: pieces.step]

    def totals_of(j: int) -> list[Tree]:
        start = pieces.start[j]
        size = pieces.stop[j] - pieces.start[j]
        length = min(rows.length, _SHORT_PIECE) if size <= _SHORT_PIECE else rows.length
        ranges = [(start + span.start, start + span.stop) for span in chunks.spans(size, length)][:: pieces.step]
        kernel = cached_partial(sums.side_totals, rows.spec)
        return [chunks.run(kernel, rows.side(pieces.side, *own, blocks, length)[0]) for own in ranges]

    found: dict[int, list[Sum]] = {}
    for j, parts in zip(needed, threads.in_parallel(totals_of, list(needed)), strict=True):
        total: Tree = found[j - pieces.step] if pieces.continues[j] else None
        for own, keep in parts:
            total = own if total is None else chunks.run(sums.chained, total, own, keep)
        found[j] = total
    return found


def carried(rows: Chunked, blocks: Blocks, jobs: np.ndarray) -> dict[int, tuple[list[Sum], list[Sum]]]:
    """For each of the chunks `jobs`, the sums before its head and before its tail."""
    sides = [_heads(rows), _tails(rows)] if rows.has_tails else [_heads(rows)]
    if blocks.is_precise:
        found = [_by_running_sums(rows, blocks, pieces, jobs) for pieces in sides]
    else:
        found = [_by_layout(rows, blocks, pieces) for pieces in sides]
    return {j: (found[0][j], found[-1][j]) for j in jobs}
