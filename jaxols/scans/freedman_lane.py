"""A permutation test of one term across many responses, by Freedman and Lane's method and the largest |t|.

The responses' residuals from the other terms are rearranged, and the whole model is fitted again. With an orthonormal
basis whose last column is the tested term's, a rearranged fit has the squared partial correlation a² / (1 − Σb²), where
a and b are the residuals' products with that column and with the others. So the basis is rearranged, and not the data.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.runtime import chunks
from jaxols.runtime.context import Array, cached_partial
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.threads import in_parallel
from jaxols.scans import devices, screening
from jaxols.scans.basis import Basis, basis_of, by_pattern, incomplete_lines, residuals
from jaxols.scans.shuffles import Shuffles

_TIED = 1e-10  # correlations that differ by less differ by rounding
_NOTHING_LEFT = 1e-24  # of a response's squared length: the other terms explain it to rounding
_PRODUCT_BYTES = 2**26


class Design(NamedTuple):
    """One design and its responses."""

    columns: np.ndarray  # (rows, terms), with the intercept's if there is one
    intercept: bool  # whether the first is the intercept
    term: int  # the one that is tested
    weights: np.ndarray  # 0 in the rows that no fit uses
    responses: np.ndarray  # (q, rows)
    kept: np.ndarray  # (q, terms): whether each fit estimated each term


class Exceedances(NamedTuple):
    """For each response; NaN if it has no test."""

    correlation: np.ndarray  # the size of the partial correlation in the data as it is
    own: np.ndarray  # the rearrangements in which its own |t| is as large
    of_any: np.ndarray  # those in which any response's is


class _Bounds(NamedTuple):
    """Each is (2, ...): what is certain, and what is possible."""

    counts: Array  # for each response, of the rearrangements that reach its own statistic
    largest: Array  # for each rearrangement, of the responses' statistics


def _rearranged(lines: Array, table: Array) -> Array:
    """(lines · rearrangements, rows). A table of int8 holds signs."""
    moved = lines[:, None] * table if table.dtype == np.int8 else jnp.take(lines, table, 1, mode="clip")
    return moved.reshape(-1, table.shape[1])


def _bounds(dtype: type, table: Array, is_real: Array, lines: Array, unit: Array, least: Array) -> _Bounds:
    """On squared correlations. The other terms only adjust the denominator, so a narrower `dtype` will do for them."""
    others = len(lines) - 1
    rows = unit.shape[1]
    square = devices.inner_products(_rearranged(lines[-1:], table), unit, dtype) ** 2
    explained: Array = jnp.zeros((1, 1), dtype)
    if others:
        along = devices.inner_products(_rearranged(lines[:-1].astype(dtype), table), unit.astype(dtype), dtype)
        explained = sum(part * part for part in along.reshape(others, *square.shape))
    left = 1 - explained
    if dtype is np.float64:
        both = [jnp.where(left > _TIED, square / left, 0)] * 2
    else:
        error = others**0.5 * screening.arithmetic_slack(dtype, rows, 1.0)
        slack = error * (2 * jnp.sqrt(explained) + error) + (others + 16) * 2.0**-23
        both = [jnp.where(left > slack, square / (left + slack), 0), square / jnp.maximum(left - slack, 1e-30)]
    least = jnp.where(is_real[:, None], least.astype(dtype), np.nan)
    counts = jnp.stack([(bound >= least).sum(0, dtype=np.int32) for bound in both])
    return _Bounds(counts, jnp.stack([bound.max(1) for bound in both]))


def _observed(centre: bool, values: Array, basis: Basis) -> tuple[Array, Array]:
    """The unit residuals from the other terms, and their correlation with the tested one, or 0 and NaN if none."""
    found = residuals(centre, True, values, Basis(basis.root, basis.columns[:, :-1]))
    is_left = found.share > _NOTHING_LEFT
    unit = jnp.where(is_left[:, None], found.unit, 0)
    return unit, jnp.where(is_left, jnp.abs((unit * basis.columns[:, -1]).sum(1)), np.nan)


def _t_value(square: np.ndarray, df: int) -> np.ndarray:
    square = np.minimum(square.astype(float), 1)
    with np.errstate(divide="ignore"):
        return np.sqrt(df * square / (1 - square))


class _Pattern:
    """The responses that have the same rows, and so share a basis."""

    def __init__(self, design: Design, index: np.ndarray, weights: np.ndarray, shuffles: Shuffles) -> None:
        self.responses = design.responses
        self.index = index
        self.centre = design.intercept and design.term != 0
        others = [j for j in np.flatnonzero(design.kept[index[0]]) if j != design.term]
        self.basis = basis_of(design.columns[:, [*others[self.centre :], design.term]], weights, self.centre)[0]
        self.df = self.basis.nobs - len(others) - 1
        # Permuted residuals still add up to 0.
        is_unmoved = self.centre and self.basis.is_unweighted and not shuffles.flips
        self.lines = np.ascontiguousarray(self.basis.columns.T[int(is_unmoved) :])
        self.table = shuffles.within(weights > 0).table

    def _tables(self, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some rearrangements at a time, padded, and which of them are real."""
        count, rows = self.table.shape
        padded = self.lines.shape[1]
        most = min(devices.tile_side() ** 2 // width, _PRODUCT_BYTES // (8 * padded)) // len(self.lines)
        length = max(16, min(most, 512) // 16 * 16)
        length = 16 * ceil_div(count, 16 * ceil_div(count, length))
        for span in chunks.spans(count, length):
            table = np.zeros((length, padded), self.table.dtype)  # the residuals are 0 in the padding
            table[: span.stop - span.start, :rows] = self.table[span]
            yield table, np.arange(length) < span.stop - span.start

    def _sweep(self, dtype: type, unit: Array, least: np.ndarray) -> _Bounds:
        kernel = cached_partial(_bounds, dtype)
        shared = devices.placed((self.lines, unit, least))
        parts = devices.fetched([devices.launch(kernel, *table, *shared) for table in self._tables(len(least))])
        largest = np.concatenate([part.largest for part in parts], 1)[:, : len(self.table)]
        return _Bounds(sum(part.counts for part in parts), _t_value(largest, self.df))

    def block(self, dtype: type, index: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, _Bounds]:
        """Some responses' correlations, the |t| that equals each, and bounds whose counts are exact."""
        values = devices.staged(self.responses, index, width)
        unit, correlation = devices.launch(cached_partial(_observed, self.centre), values, self.basis)
        correlation = devices.fetched(correlation)
        least = np.maximum(correlation - _TIED, 0) ** 2
        counts, largest = self._sweep(dtype if width > 16 else np.float64, unit, least)
        (open_,) = np.nonzero(counts[0] != counts[1])
        for span in chunks.spans(len(open_), 16) if len(open_) else ():
            some = np.resize(open_[span], 16)
            counts[:, some] = self._sweep(np.float64, devices.launch(_lines_at, unit, some), least[some]).counts
        count = len(index)
        return correlation[:count], _t_value(least[:count], self.df), _Bounds(counts[0, :count], largest)


def _lines_at(lines: Array, index: Array) -> Array:
    return lines[index]


def _patterns(design: Design, shuffles: Shuffles) -> Iterator[_Pattern]:
    """Those that have a test."""
    incomplete, missing = incomplete_lines(design.responses, design.weights > 0)
    groups = [(np.delete(np.arange(len(design.responses)), incomplete), np.False_)]
    groups += [(incomplete[pattern], missing[pattern[0]]) for pattern in by_pattern(missing)]
    for index, lacks in groups:
        index = index[design.kept[index, design.term]]
        weights = np.where(lacks, 0, design.weights)
        if len(index) and np.count_nonzero(weights) > design.kept[index[0]].sum():
            yield _Pattern(design, index, weights, shuffles)


def _all_blocks(
    dtype: type, design: Design, shuffles: Shuffles, advance: Callable[[float], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Each response's correlation, |t| and count; and bounds on the largest |t| of each rearrangement."""
    found = np.full((3, len(design.responses)), np.nan)
    largest = np.zeros((2, len(shuffles.table)))
    for pattern in _patterns(design, shuffles):
        width = devices.block_width(len(pattern.index), len(pattern.basis.root))
        blocks = [pattern.index[span] for span in chunks.spans(len(pattern.index), width)]
        results = in_parallel(lambda index, p=pattern, w=width: p.block(dtype, index, w), blocks)  # type: ignore[misc]
        for index, (correlation, t, bounds) in zip(blocks, results, strict=True):
            found[:, index] = correlation, t, bounds.counts
            largest = np.maximum(largest, bounds.largest)
            advance(len(index) / len(design.responses))
    return found, largest


def exceedances(design: Design, shuffles: Shuffles, advance: Callable[[float], None]) -> Exceedances:
    """The counts that float64 gives. Wherever the bounds from float32 leave one in doubt, float64 is asked."""
    (correlation, t, own), largest = _all_blocks(np.float32, design, shuffles, advance)
    certain, possible = np.searchsorted(np.sort(t), largest, "right")
    if (in_doubt := certain != possible).any():
        some = shuffles._replace(table=shuffles.table[in_doubt])
        largest[:, in_doubt] = _all_blocks(np.float64, design, some, lambda share: None)[1]
    of_any = len(shuffles.table) - np.searchsorted(np.sort(largest[0]), t)
    return Exceedances(correlation, *(np.where(np.isnan(t), np.nan, counts) for counts in (own, of_any)))
