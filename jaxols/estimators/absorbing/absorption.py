"""Takes the effects out of columns, and keeps them for what is asked of the fit later."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxols.estimators.absorbing import sweeps
from jaxols.estimators.absorbing.cells import Cells, components
from jaxols.estimators.absorbing.system import TOLERANCE, System
from jaxols.runtime import chunks
from jaxols.solver.state import ALIASED

_MOST_SHRINKAGE = 30  # a column that the effects shrink by more is swept again, so that what is left keeps its digits
_MOST_SWEEPS = 4
_SUMS_ROUNDING = 1e-14
_MOST_EXPONENT = 100  # of 2, in a typical value whose square is safe


class Absorption(NamedTuple):
    """What was taken out of some columns. Arrays of fits are (fits, columns), and norms are weighted."""

    effects: list[np.ndarray]  # (cells, columns) for each factor
    norms: np.ndarray  # about the mean, before absorbing
    noise: np.ndarray  # a bound on the norm of the errors in what is left
    is_settled: np.ndarray  # (fits,)
    weights: np.ndarray  # (fits,): their sums


class _Absorber:
    def __init__(self, factors: Sequence[Cells], fit: np.ndarray, fits: int, weights: np.ndarray | None) -> None:
        self.factors = factors
        self.fit = fit
        self.fits = fits
        first = factors[0]
        self.sweeper = sweeps.Sweeper(weights, fit, factors)
        self.system = System(factors, fits, weights) if len(factors) > 1 else None
        sizes = first.sizes if weights is None else np.bincount(first.codes, weights, len(first.fit))
        self.first_sizes = sizes[:, None]
        self.fit_sizes = np.bincount(first.fit, sizes, fits)[:, None]

    def _effects(self, totals: sweeps.Totals, scale: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Those that have these totals, and whether each fit settled."""
        means = totals.in_cells[0] / self.first_sizes
        is_finite = np.isfinite(totals.squares).all(1)
        if self.system is None:
            return [means], is_finite
        system = self.system
        first_fit = self.factors[0].fit
        means[~is_finite[first_fit]] = 0  # a fit that overflowed must not spread NaN to the others
        sums = np.where(is_finite[system.fit, None], np.concatenate(totals.in_cells[1:]), 0) - system.from_first(means)
        others, is_settled = system.solve(sums * scale[system.fit], totals.squares)
        others /= scale[system.fit]
        edges = np.cumsum([len(cells.fit) for cells in self.factors[1:-1]], dtype=np.intp)
        return [means - system.to_first(others), *np.split(others, edges)], is_settled & is_finite

    def _first_totals(self, values: np.ndarray) -> tuple[sweeps.Totals, np.ndarray, np.ndarray]:
        """With the shift that they are in, which is a row of each fit's own, and the scale."""
        starts = np.searchsorted(self.fit, np.arange(self.fits, dtype=self.fit.dtype)).clip(max=len(self.fit) - 1)
        shift = values[:, starts].T
        scale = np.ones((self.fits, len(values)))
        totals = self.sweeper.add_up(values, shift, scale)
        exponents = np.frexp(np.nan_to_num(totals.magnitudes / self.fit_sizes))[1]
        if (is_extreme := np.abs(exponents) > _MOST_EXPONENT).any():
            scale = np.ldexp(1.0, np.where(is_extreme, -exponents.clip(-1000, 1000), 0))
            totals = self.sweeper.add_up(values, shift, scale)
        return totals, shift, scale

    def absorb(self, values: np.ndarray, rounding: np.ndarray) -> Absorption:
        """For a few columns."""
        before, shift, scale = self._first_totals(values)
        sums = np.stack([np.bincount(self.factors[-1].fit, column, self.fits) for column in before.in_cells[-1].T], 1)
        off_centre = np.nan_to_num(sums / self.fit_sizes)
        mean = shift + off_centre
        norms = np.sqrt(np.maximum(before.squares - self.fit_sizes * (off_centre * scale) ** 2, 0)) / scale
        stored = 2 * rounding * np.hypot(norms, mean * np.sqrt(self.fit_sizes))
        nothing = np.hypot(ALIASED * norms, np.minimum(stored, np.maximum(norms / 2, 2.0**-22 / rounding * stored)))

        effects: list[np.ndarray] = []
        is_settled = np.ones(self.fits, bool)
        for _ in range(_MOST_SWEEPS):
            found, has_settled = self._effects(before, scale)
            left = np.sqrt(self.sweeper.take_out(values, shift, scale, found).squares) / scale
            found[0] += shift if self.fits == 1 else shift[self.factors[0].fit]
            effects = list(map(np.add, effects, found)) or found
            is_settled = is_settled & has_settled
            swept = np.sqrt(before.squares) / scale
            shift = np.zeros_like(shift)
            if not ((swept > _MOST_SHRINKAGE * left) & (left > nothing)).any():
                break
            before = self.sweeper.add_up(values, shift, scale)

        is_gone = ~(left > nothing) | ~is_settled[:, None]
        for column in np.flatnonzero(is_gone.any(0)):
            values[column, is_gone[self.fit, column]] = 0
        error = swept * (_SUMS_ROUNDING if self.system is None else 10 * TOLERANCE)
        noise = np.where(is_gone, nothing, np.hypot(np.minimum(stored, nothing), error))
        return Absorption(effects, norms, np.where(is_settled[:, None], noise, 0), is_settled, self.fit_sizes[:, 0])


def absorb(
    values: np.ndarray,
    rounding: Sequence[float],
    factors: Sequence[Cells],
    fit: np.ndarray,
    fits: int,
    weights: np.ndarray | None,
) -> Absorption:
    """Replace `values`, (columns, rows), by what the effects leave. Where that is only noise, it is 0.

    Args:
        rounding: the relative rounding of each column, as it was given.
        factors: with the one of most cells first. The rows must be in the order of its cells.
        fit: the fit of each row.
    """
    absorber = _Absorber(factors, fit, fits, weights)
    rounded = np.maximum(rounding, 2.0**-52)
    with np.errstate(all="ignore"):
        parts = [absorber.absorb(values[span], rounded[span]) for span in chunks.spans(len(values), sweeps.WIDTH)]
    effects, norms, noise, is_settled, sizes = zip(*parts, strict=True)
    by_factor = [np.hstack(tables) if len(parts) > 1 else tables[0] for tables in zip(*effects, strict=True)]
    return Absorption(by_factor, np.hstack(norms), np.hstack(noise), np.all(is_settled, 0), sizes[0])


def against_baselines(effects: Sequence[np.ndarray], factors: Sequence[Cells]) -> list[np.ndarray]:
    """Effects with the same sum in every row, in which a later factor's first cell is 0 in each component."""
    found = [values.copy() for values in effects]
    for j in reversed(range(1, len(factors))):
        shared = [components(earlier, factors[j]) for earlier in factors[:j]]
        i = max(range(j), key=lambda i: len(shared[i].fit))
        baselines = found[j][np.unique(shared[i].second, return_index=True)[1]]
        found[j] -= baselines[shared[i].second]
        found[i] += baselines[shared[i].first]
    return found


def undetermined(factors: Sequence[Cells], fit: np.ndarray, fits: int) -> list[np.ndarray]:
    """Random effects that add up to 0 in every row. A sum of cells' effects is determined only if theirs is 0."""
    generator = np.random.default_rng(0)
    drawn = [generator.normal(size=len(cells.fit)) for cells in factors]
    values = np.sum([effects[cells.codes] for effects, cells in zip(drawn, factors, strict=True)], 0)
    found = absorb(values[None], [0], factors, fit, fits, None).effects
    return [effects - table[:, 0] for effects, table in zip(drawn, found, strict=True)]
