"""Random rearrangements of the rows. NumPy draws them on the host, so they depend on the seed and on no device."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jaxols.messages import counted
from jaxols.runtime import memory
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.alignment import LabelledAxes, check_aligned


class Shuffles(NamedTuple):
    """In rearrangement b, the residual of row i goes to row `table[b, i]`; or with `flips`, is multiplied by it."""

    table: np.ndarray  # (permutations, rows)
    flips: bool

    def within(self, is_used: np.ndarray) -> "Shuffles":
        """The same, but moving the rows that are used only among themselves.

        A residual that would land in another row goes on as that row's would. The result is uniform over the
        permutations of the rows used, keeps to the blocks, and moves most rows as it does for the other responses.
        """
        if self.flips or is_used.all():
            return self
        table = self.table.copy()
        permutation, row = np.nonzero(~is_used.take(table) & is_used)
        while len(row):
            table[permutation, row] = target = self.table[permutation, table[permutation, row]]
            permutation = permutation[~is_used[target]]
            row = row[~is_used[target]]
        table[:, ~is_used] = np.flatnonzero(~is_used)
        return Shuffles(table, False)


def check_draws(permutations: Any, seed: Any) -> None:
    """Refuse a number of permutations or a seed that is not a whole number in range."""
    for name, value, least in (("permutations", permutations, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be a whole number, not {value!r}")
        if int(value) < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")


def block_codes(blocks: Any, rows: int, others: list[LabelledAxes]) -> np.ndarray | None:
    """A number for each row's block, with −1 where that is missing. Any labels must agree with those of `others`."""
    if blocks is None:
        return None
    given = meanings.clusters("blocks", blocks)
    if given.shape != (rows,):
        raise ValueError(f"blocks needs a label for each of the {rows:,} rows, but its shape is {given.shape}")
    check_aligned([*others, LabelledAxes("blocks", given.axes, given.shape)])
    part = given.whole().map(np.asarray)
    codes = np.unique(part.values, return_inverse=True)[1]
    absent = part.absent()
    return codes if absent is None else np.where(absent, -1, codes)


def draw(permutations: int, seed: int, is_used: np.ndarray, blocks: np.ndarray | None, flips: bool) -> Shuffles:
    """Permutations within `blocks`, or flips of the signs of whole blocks, of the rows that are used."""
    (used,) = np.nonzero(is_used)
    rows = len(is_used)
    rng = np.random.default_rng(seed)
    if blocks is not None and (lacking := np.count_nonzero(blocks[used] < 0)):
        raise ValueError(f"blocks is missing in {counted(lacking, 'row')} that the fits use; give each row a block")
    memory.require(12 * permutations * rows, f"drawing {counted(permutations, 'permutation')}", "Ask for fewer.")
    codes = np.zeros(len(used), int)
    if blocks is not None:  # numbered as they first appear, so that their names do not matter
        _, first, inverse = np.unique(blocks[used], return_index=True, return_inverse=True)
        codes = first.argsort().argsort()[inverse]
    if flips:
        codes = np.arange(len(used)) if blocks is None else codes
        table = np.ones((permutations, rows), np.int8)
        table[:, used] = (2 * rng.integers(2, size=(permutations, codes.max(initial=0) + 1), dtype=np.int8) - 1)[
            :, codes
        ]
        return Shuffles(table, True)
    table = np.tile(np.arange(rows, dtype=np.int32), (permutations, 1))
    sizes = np.bincount(codes)
    if blocks is not None and len(used) and sizes.max() == 1:
        raise ValueError("each row is in a block of its own, so no rows can be exchanged")
    for members in np.split(used[codes.argsort(kind="stable")], np.cumsum(sizes)[:-1]):
        table[:, members] = rng.permuted(table[:, members], axis=1)
    return Shuffles(table, False)


def p_from_counts(exceedances: np.ndarray, permutations: int) -> np.ndarray:
    """The p-values, counting the data as it is among the rearrangements."""
    return (1 + exceedances) / (1 + permutations)
