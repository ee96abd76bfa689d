"""The rank of the effects' dummies in each fit, which is the degrees of freedom that they take."""

from collections.abc import Sequence

import numpy as np

from jaxols.estimators.absorbing.cells import Cells, components, is_constant_within
from jaxols.estimators.absorbing.system import System
from jaxols.runtime import chunks

MOST_EXACT_LEVELS = 500
"""With three factors or more, the rank is exact if those after the largest have at most so many levels in all."""

_ZERO = 1e-10  # among eigenvalues that are at most the number of factors


def _pairwise_bound(factors: Sequence[Cells], fits: int) -> np.ndarray:
    """A factor repeats an earlier one once in each of their components. For two factors that is all that it repeats."""
    found = factors[0].in_each_fit(fits)
    for j, cells in enumerate(factors[1:], 1):
        repeats = [np.bincount(components(earlier, cells).fit, minlength=fits) for earlier in factors[:j]]
        found += cells.in_each_fit(fits) - np.max(repeats, 0)
    return found


def _rank_of_blocks(system: System, wanted: np.ndarray) -> np.ndarray:
    """The rank of the system's matrix in each of the `wanted` fits, by its eigenvalues."""
    sizes = np.bincount(system.fit, minlength=len(wanted))
    place = np.empty(len(system.fit), np.intp)  # of each unknown within its fit
    place[np.argsort(system.fit, kind="stable")] = np.arange(len(place)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    matrix = system.matrix()
    root = np.sqrt(system.sizes)
    found = np.zeros(len(wanted), np.intp)
    padded = -(-sizes // 16) * 16
    for size in np.unique(padded[wanted]):
        alike = np.flatnonzero(wanted & (padded == size))
        for span in chunks.spans(len(alike), max(1, 2**22 // size**2)):
            unknowns = np.flatnonzero(np.isin(system.fit, alike[span]))
            entries = matrix[unknowns].tocoo()
            row = unknowns[entries.row]
            column = entries.col
            blocks = np.zeros((len(alike[span]), size, size))
            at = np.searchsorted(alike[span], system.fit[row]), place[row], place[column]
            blocks[at] = entries.data / (root[row] * root[column])
            found[alike[span]] = (np.linalg.eigvalsh(blocks) > _ZERO).sum(1)
    return found


def rank_of(factors: Sequence[Cells], fits: int) -> np.ndarray:
    """Exact, or else too high, which makes errors too large. The factor with most cells comes first."""
    found = _pairwise_bound(factors, fits)
    if len(factors) > 2:
        later = np.sum([cells.in_each_fit(fits) for cells in factors[1:]], 0)
        if (is_small := (later > 0) & (later <= MOST_EXACT_LEVELS)).any():
            exact = factors[0].in_each_fit(fits) + _rank_of_blocks(System(factors, fits, None), is_small)
            found = np.where(is_small, exact, found)
    return np.minimum(found, np.bincount(factors[0].fit, factors[0].sizes, fits).astype(np.intp))


def nested_rank(factors: Sequence[Cells], fits: int, clusters: Sequence[np.ndarray]) -> np.ndarray:
    """The rank of the factors that are nested in one of the ways of `clusters`, less one for the constant."""
    is_nested = np.array([np.any([is_constant_within(c, way, fits) for way in clusters], 0) for c in factors])
    found = np.zeros(fits, np.intp)
    for pattern in np.unique(is_nested, axis=1).T:
        if nested := [cells for cells, chosen in zip(factors, pattern, strict=True) if chosen]:
            found = np.where((pattern == is_nested.T).all(1), np.maximum(rank_of(nested, fits) - 1, 0), found)
    return found
