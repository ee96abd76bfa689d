"""What a scan can be asked for: all pairs, the hits, each response's best predictor, and its permutation test."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxols import distributions
from jaxols.scans import devices
from jaxols.scans.pairs import Pairs
from jaxols.scans.predictors import Predictors
from jaxols.scans.responses import Block, Family
from jaxols.scans.shuffles import Shuffles
from jaxols.scans.solving import Slopes
from jaxols.scans.tiles import Tile

Advance = Callable[[float], None]
_TIED = 1e-10  # correlations that differ by less differ by rounding
_PERMUTED_BYTES = 2**27
_preparing = threading.Lock()


def log_p_values(slopes: Slopes) -> np.ndarray:
    """The log of each two-sided p-value."""
    if not slopes.coef.size:
        return np.zeros(slopes.coef.shape)
    return np.asarray(distributions.t_log_p(slopes.t_value, slopes.df))


def _critical_correlation(p: np.ndarray, df: int) -> np.ndarray:
    """A little less than the correlation that has the p-value `p`. With fewer degrees of freedom it takes more."""
    t = np.asarray(distributions.t_quantile(np.maximum(p, 1e-300) / 2, np.full(np.shape(p), float(df))))
    with np.errstate(all="ignore"):
        return (1 - 1e-7) / np.sqrt(1 + df / t**2) - _TIED


def _strength(slopes: Slopes, df: int) -> np.ndarray:
    """The least correlation that a pair with up to `df` degrees of freedom needs to equal each of these."""
    least = slopes.correlation - _TIED
    if (fewer := (slopes.df != df) & ~np.isnan(least)).any():
        least[fewer] = _critical_correlation(np.exp(log_p_values(slopes.at(fewer))), df)
    return least


class Found(NamedTuple):
    """Some pairs, by their positions among all the predictors and responses."""

    predictor: np.ndarray
    response: np.ndarray
    slopes: Slopes

    def at(self, index: np.ndarray) -> "Found":
        """Those at an index."""
        return Found(self.predictor[index], self.response[index], self.slopes.at(index))


def _joined(parts: Sequence[Found]) -> Found:
    predictors, responses, slopes = zip(
        Found(np.zeros(0, int), np.zeros(0, int), Slopes.undefined(0)), *parts, strict=True
    )
    return Found(
        np.concatenate(predictors), np.concatenate(responses), Slopes(*map(np.concatenate, zip(*slopes, strict=True)))
    )


def _fitted(pairs: Pairs, block: Block, predictor: np.ndarray, response: np.ndarray, least: np.ndarray) -> Found:
    """Those of some pairs whose correlation is at least their response's `least`."""
    found = Found(pairs.tile.start + predictor, block.index[response], pairs.fit(block, predictor, response))
    return found.at(found.slopes.correlation >= least[found.response])


class _Search:
    def __init__(self, families: Sequence[Family]) -> None:
        self.families = families

    @property
    def is_few(self) -> bool:
        return len(self.families) == 1 and self.families[0].is_few

    def prepare(self) -> None:
        with _preparing:
            for family in self.families:
                family.blocks  # noqa: B018 (it is cached)

    def _blocks(self, tile: Tile) -> Iterator[tuple[Pairs, Block]]:
        for family in self.families:
            pairs = Pairs(tile, family)
            yield from ((pairs, block) for block in family.blocks)


class _Everything(_Search):
    def __call__(self, tile: Tile) -> list[tuple[slice, np.ndarray, Slopes]]:
        span = slice(tile.start, tile.start + tile.count)
        return [(span, block.index, pairs.fit_all(block)) for pairs, block in self._blocks(tile)]


def everything(predictors: Predictors, families: Sequence[Family], responses: int, advance: Advance) -> Slopes:
    """The fits of all pairs, (predictors, responses)."""
    shape = (predictors.shape[0], responses)
    search = _Everything(families)
    slopes = Slopes(*(np.empty(shape, array.dtype) for array in Slopes.undefined(0)))
    for parts in predictors.map(search, advance):
        for span, index, found in parts:
            slopes.assign((span, devices.as_run(index)), found)
    return slopes


class _AtLeast(_Search):
    """The pairs whose correlation is at least their response's `least`."""

    def __init__(self, families: Sequence[Family], least: np.ndarray) -> None:
        super().__init__([family for family in families if family.df > 0])
        self.least = least

    def _search(self, pairs: Pairs, block: Block) -> Found:
        return _fitted(pairs, block, *pairs.candidates(block, self.least[block.index]), self.least)

    def __call__(self, tile: Tile) -> Found:
        return _joined([self._search(pairs, block) for pairs, block in self._blocks(tile)])


def hits(predictors: Predictors, families: Sequence[Family], responses: int, p_max: float, advance: Advance) -> Found:
    """The pairs with a p-value of at most `p_max`, by predictor and then response."""
    least = np.zeros(responses)
    for family in families:
        least[family.complete] = least[family.incomplete] = _critical_correlation(np.array(p_max), family.df)
    search = _AtLeast(families, least)
    found = _joined(list(predictors.map(search, advance)))
    found = found.at(np.exp(log_p_values(found.slopes)) <= p_max)
    return found.at(np.lexsort((found.response, found.predictor)))


def _strongest_of(found: Found) -> Found:
    """Each response's pair with the least p-value. Of pairs that differ only by rounding, it is the first."""
    if len(np.unique(found.response)) == len(found.response):
        return found
    r = found.slopes.correlation
    log_p = log_p_values(found.slopes)
    order = np.lexsort((-r, log_p, found.response))
    _, starts, inverse = np.unique(found.response[order], return_index=True, return_inverse=True)
    top = order[starts][inverse]
    tied = order[(np.abs(r[order] - r[top]) <= _TIED / 100) & (found.slopes.df[order] == found.slopes.df[top])]
    tied = tied[np.lexsort((found.predictor[tied], found.response[tied]))]
    return found.at(tied[np.unique(found.response[tied], return_index=True)[1]])


class _Strongest(_AtLeast):
    """Each response's `least` rises to its best so far. Threads may lose each other's rises, which only costs time."""

    def _raise_to(self, found: Found, df: int) -> None:
        self.least[found.response] = np.fmax(self.least[found.response], _strength(found.slopes, df))

    def _search(self, pairs: Pairs, block: Block) -> Found:
        least = self.least[block.index]
        df = pairs.family.df
        candidates = pairs.candidates(block, least) if (least[~block.is_void[: block.count]] > 0).all() else None
        if candidates is None or len(candidates[0]) > 8 * block.count:
            self._raise_to(_fitted(pairs, block, *pairs.leaders(block), self.least), df)
            candidates = pairs.candidates(block, self.least[block.index])
        found = _strongest_of(_fitted(pairs, block, *candidates, self.least))
        self._raise_to(found, df)
        return found

    def prepare(self) -> None:
        super().prepare()
        with _preparing:
            self.least = self.least if self.least.flags.writeable else self.least.copy()  # as it came to a worker


def strongest(predictors: Predictors, families: Sequence[Family], responses: int, advance: Advance) -> Found:
    """Each response's pair with the least p-value, by response. A response that has no p-values is absent."""
    search = _Strongest(families, np.zeros(responses))
    parts = []
    for found in predictors.map(search, advance):
        parts.append(found)
        if len(parts) == 64:
            parts = [_strongest_of(_joined(parts))]
    found = _strongest_of(_joined(parts))
    return found.at(found.response.argsort())


class _Exceeding(_Strongest):
    """The responses that have a pair as strong as their `observed` one. Each is dropped as soon as it has."""

    def __init__(self, families: Sequence[Family], least: np.ndarray, observed: Slopes) -> None:
        super().__init__(families, least)
        self.observed = observed

    def _exceeding(self, found: Found) -> Found:
        ours = found.slopes
        theirs = self.observed.at(found.response)
        exceeds = ours.correlation >= theirs.correlation - _TIED
        if (differ := ours.df != theirs.df).any():
            exceeds[differ] = log_p_values(ours.at(differ)) <= log_p_values(theirs.at(differ))
        found = found.at(exceeds)
        self.least[found.response] = np.nan
        return found.at(np.unique(found.response, return_index=True)[1])

    def _search(self, pairs: Pairs, block: Block) -> Found:
        least = self.least.copy()
        predictor, response = pairs.candidates(block, least[block.index])
        # One pair is enough, so each response's first is tried before the others.
        is_first = np.zeros(len(response), bool)
        is_first[np.unique(response, return_index=True)[1]] = True
        first = self._exceeding(_fitted(pairs, block, predictor[is_first], response[is_first], least))
        rest = ~is_first & ~np.isin(block.index[response], first.response)
        return _joined([first, self._exceeding(_fitted(pairs, block, predictor[rest], response[rest], least))])


def _permuted(family: Family, shuffles: Shuffles, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The residuals of the `wanted` responses in each rearrangement, some lines at a time, and each line's response."""
    permutations, rows = shuffles.table.shape
    root = family.basis.root[:rows]
    sources = shuffles.within(root > 0).table.argsort(1)
    unweight = 1 / np.where(root > 0, root, np.nan)
    at_once = max(1, _PERMUTED_BYTES // (8 * rows))
    for block in family.blocks:
        (some,) = np.nonzero(wanted[block.index])
        unit = devices.fetched(block.unit)
        step = max(1, at_once // permutations)
        for lines in (some[start : start + step] for start in range(0, len(some), step)):
            for start in range(0, permutations, at_once):
                values = unit[lines].take(sources[start : start + at_once], 1)
                values *= unweight
                yield values.reshape(-1, rows), np.repeat(block.index[lines], values.shape[1])


def exceedances(
    predictors: Predictors, families: Sequence[Family], observed: Slopes, shuffles: Shuffles, advance: Advance
) -> np.ndarray:
    """For each response, the number of rearrangements in which some predictor is as strong as the `observed` best.

    A rearranged response is one more response, so it goes through the same screen and the same fits.
    """
    counts = np.zeros(len(observed.coef), int)
    wanted = ~np.isnan(observed.t_value)
    total = wanted.sum() * len(shuffles.table)
    for family in families:
        least = np.zeros(len(counts))
        least[family.complete] = _strength(observed.at(family.complete), family.df)
        for values, response in _permuted(family, shuffles, wanted) if wanted[family.complete].any() else ():
            permuted = Family(family.model, family.basis, values, np.arange(len(values)))
            search = _Exceeding([permuted], least[response], observed.at(response))
            exceeds = np.zeros(len(values), bool)
            size = len(values) / total
            for found in predictors.map(search, lambda share, size=size: advance(share * size)):  # type: ignore[misc]
                exceeds[found.response] = True
            counts += np.bincount(response[exceeds], minlength=len(counts))
    return counts
