"""A tile of predictors against a family of responses: which pairs may be strong, and their fits."""

from functools import cached_property

import numpy as np

from jaxols.runtime import chunks, trees
from jaxols.runtime.context import cached_partial
from jaxols.scans import devices, profiles, screening, solving
from jaxols.scans.basis import Residuals, residuals
from jaxols.scans.profiles import Profile
from jaxols.scans.responses import LEAST_SHARE, Block, Family, gaps_of
from jaxols.scans.screening import Coarse, Gaps
from jaxols.scans.solving import Slopes
from jaxols.scans.tiles import Tile

_LEAST_LEFT = 1e-5  # of a sum of squares after cancellation, for its fit to keep ten digits
_SAFE_SQUARES = (1e-200, 1e200)
_MARGIN = 1e-8  # on a correlation from float64 products
_DENSE = 1 / 32  # of the pairs: one whole product costs less than gathering more
_CROWDED, _CROWDED_WITH_GAPS = 1 / 200, 1 / 1000  # of the pairs: a screen in more bits costs less than fitting more
_GIVE_UP = 2


class Pairs:
    """Pairs are given by a predictor's position in the tile and a response's in its block."""

    def __init__(self, tile: Tile, family: Family) -> None:
        self.tile = tile
        self.family = family
        self._is_whole = tile.values.dtype == np.int8 and family.is_unweighted and devices.multiplies_int8()
        self._probes = family.probes(self._is_whole)
        self._profile: Profile = devices.fetched(self._read())
        self._coarse: dict[tuple[type, bool], Coarse] = {}
        self._gaps: dict[type, Gaps] = {}
        norm, square = self._profile[:2]
        with np.errstate(all="ignore"):
            self._share = norm * norm / square
            self._is_trusted = (self._share >= _LEAST_LEFT) & (square > _SAFE_SQUARES[0]) & (square < _SAFE_SQUARES[1])
            if tile.rounding > 2.0**-52:
                self._is_trusted &= norm > 4 * tile.rounding * np.abs(self._profile.shift) * np.sqrt(family.nobs)
        self._is_flat = np.arange(len(norm)) >= tile.count  # or padding
        self._is_trusted[tile.count :] = False
        self._is_incomplete = np.zeros(len(norm), bool)
        (doubtful,) = np.nonzero(~self._is_trusted[: tile.count])
        if len(doubtful):
            values = tile.values[doubtful].compress(family.is_used, 1)
            self._is_incomplete[doubtful] = ~np.isfinite(values).all(1)
            self._is_flat[doubtful] = (values == values[:, :1]).all(1) & ~self._is_incomplete[doubtful]

    def _read(self) -> Profile:
        tile = self.tile
        if tile.piece is None:
            return devices.launch(profiles.profile, tile.placed, self._probes)
        kernel = cached_partial(profiles.profile_in_place, tile.length, tile.values.shape[1])
        return devices.launch(kernel, tile.piece, self._probes)

    @cached_property
    def _residuals(self) -> Residuals:
        return devices.launch(cached_partial(residuals, True, False), self.tile.placed, self._probes.basis)

    def _coarse_predictors(self, dtype: type, with_gaps: bool) -> Coarse:
        if (dtype, with_gaps) in self._coarse:
            return self._coarse[dtype, with_gaps]
        is_trusted, is_void = self._is_trusted, self._is_flat
        if with_gaps:
            rounded = devices.launch(cached_partial(screening.coarsened, dtype), self._residuals.unit)
            rounded = rounded._replace(offset=np.zeros(len(is_void), np.float32))
            norm, share = devices.fetched((self._residuals.norm, self._residuals.share))
            is_trusted = (share >= LEAST_SHARE) & np.isfinite(norm)
            is_void = np.isnan(share) & (norm == 0)
        elif self._is_whole and dtype is np.int8:
            rounded = profiles.coarse_whole(self.tile.placed, self._profile, self.family.nobs)
        else:
            kernel = cached_partial(profiles.coarse, dtype)
            rounded = devices.launch(kernel, self.tile.placed, self._profile, self._probes.basis.root)
        self._coarse[dtype, with_gaps] = devices.placed(screening.judged(rounded, is_trusted, is_void))
        return self._coarse[dtype, with_gaps]

    def _predictors_gaps(self, dtype: type) -> Gaps:
        if dtype not in self._gaps:
            basis = self.family.basis
            found = self._residuals
            lacks = None
            if self._is_incomplete.any():
                lacks = self.tile.padded(~np.isfinite(self.tile.values) & self.family.is_used, "lacks")
            self._gaps[dtype] = gaps_of(dtype, found.unit, devices.fetched(found.leftover), lacks, basis)
        return self._gaps[dtype]

    def _has_gaps(self, block: Block) -> bool:
        return not block.is_complete or bool(self._is_incomplete.any())

    def _screened(self, block: Block, least: np.ndarray, dtype: type) -> np.ndarray:
        with_gaps = self._has_gaps(block)
        # Rounding `least` to float32 is within the slack of the bounds.
        arguments = self._coarse_predictors(dtype, with_gaps), block.coarse(dtype), least.astype(np.float32)
        if not with_gaps:
            return devices.positions(devices.launch(screening.may_reach, *arguments))
        gaps = self._predictors_gaps(dtype), block.gaps(dtype)
        return devices.positions(devices.launch(screening.may_reach_with_gaps, *arguments, *gaps))

    def _narrow_types(self, block: Block) -> list[type]:
        *faster, widest = devices.narrow_types()
        return [*(dtype for dtype in faster if block.crowded[dtype] < _GIVE_UP), widest]

    def candidates(self, block: Block, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs that include all whose correlation is at least the response's `least`; none where that is NaN."""
        least = np.pad(least, (0, block.width - block.count), constant_values=np.nan)
        if self.family.is_few and not self._has_gaps(block):
            is_weak = np.abs(self._profile.correlations) < least - _MARGIN
            is_weak &= self._is_trusted[:, None] & block.is_trusted
            is_weak |= self._is_flat[:, None] | (block.is_void | np.isnan(least))
            return np.divmod(np.flatnonzero(~is_weak), block.width)
        most = (_CROWDED_WITH_GAPS if self._has_gaps(block) else _CROWDED) * self.tile.count * block.count
        for dtype in self._narrow_types(block):
            found = self._screened(block, least, dtype)
            if len(found) <= max(most, 256) + block.count:
                block.crowded[dtype] = 0
                break
            block.crowded[dtype] += 1
        return np.divmod(found, block.width)

    def leaders(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """A pair for each response, which is its strongest or nearly so."""
        if self.family.is_few and not self._has_gaps(block):
            predictor = np.where(self._is_trusted[:, None], np.abs(self._profile.correlations), -1).argmax(0)
        else:
            dtype = self._narrow_types(block)[0]
            coarse = self._coarse_predictors(dtype, self._has_gaps(block)), block.coarse(dtype)
            predictor = devices.fetched(devices.launch(screening.leaders, *coarse))
        (response,) = np.nonzero(~block.is_void & ~self._is_flat[predictor])
        return predictor[response], response

    def _all_correlations(self, block: Block) -> np.ndarray:
        if self.family.is_few:
            return self._profile.correlations
        arguments = self.tile.placed, self._profile.shift, self._probes.basis.root, block.unit
        return devices.fetched(devices.launch(profiles.all_products, *arguments)) / self._profile.norm[:, None]

    def _correlations(self, block: Block, predictor: np.ndarray, response: np.ndarray) -> np.ndarray:
        if self.family.is_few or len(predictor) > _DENSE * len(self._share) * block.width:
            return self._all_correlations(block)[predictor, response]
        arguments = self.tile.placed, devices.placed(self._profile.shift), self._probes.basis.root, block.unit
        pairs = np.stack([predictor, response]).astype(np.int32)
        side = devices.tile_side()
        length = min(side // 16 if len(predictor) <= side // 4 else side // 2, max(8, 2**21 // len(arguments[2]) * 8))
        parts = [
            devices.launch(
                profiles.some_products, *arguments, trees.padded(pairs[:, span], length), span.stop - span.start
            )
            for span in chunks.spans(len(predictor), length)
        ]
        return np.concatenate(devices.fetched(parts))[: len(predictor)] / self._profile.norm[predictor]

    def _from_correlations(
        self, block: Block, predictor: np.ndarray, response: np.ndarray, r: np.ndarray
    ) -> tuple[Slopes, np.ndarray]:
        """The slopes, and whether each needs the solver after all."""
        df = self.family.df
        is_flat = self._is_flat[predictor]
        norm = np.where(self._is_trusted, self._profile.norm, np.nan)[predictor]
        ratio = block.norm[response] / norm
        left = 1 - r * r
        slopes = Slopes(r * ratio, ratio * np.sqrt(left / df), np.empty(r.shape, np.int32), np.empty(r.shape, np.int32))
        slopes.nobs[:] = self.family.nobs
        slopes.df[:] = np.where(is_flat, max(0, df + 1), df)
        is_settled = left * np.where(self._is_trusted, self._share, 0)[predictor] >= _LEAST_LEFT
        is_settled &= (block.is_trusted | block.is_void)[response] & (df > 0)
        return slopes, ~((is_settled | is_flat) & block.is_complete)

    def fit(self, block: Block, predictor: np.ndarray, response: np.ndarray) -> Slopes:
        """The fits of some pairs."""
        if not len(predictor):
            return Slopes.undefined(0)
        if not (block.is_complete and self._is_trusted[predictor].any()):
            return solving.solved(self.family, self.tile, predictor, block.index[response])
        with np.errstate(all="ignore"):
            r = self._correlations(block, predictor, response)
            slopes, is_open = self._from_correlations(block, predictor, response, r)
        if is_open.any():
            slopes.assign(
                is_open, solving.solved(self.family, self.tile, predictor[is_open], block.index[response[is_open]])
            )
        return slopes

    def fit_all(self, block: Block) -> Slopes:
        """The fits of all pairs, (predictors, responses)."""
        with np.errstate(all="ignore"):
            r = self._all_correlations(block)[: self.tile.count, : block.count]
            slopes, is_open = self._from_correlations(block, np.arange(len(r))[:, None], np.arange(block.count), r)
        if is_open.any():
            predictor, response = np.nonzero(is_open)
            slopes.assign(is_open, solving.solved(self.family, self.tile, predictor, block.index[response]))
        return slopes
