"""Pairs that one product cannot settle go to the solver: missing values, R² near 1 and nearly collinear predictors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxols.runtime import buffers, chunks
from jaxols.scans.responses import Family, Model
from jaxols.scans.tiles import Tile

_SHARED = 128  # so many pairs with one design are worth a call of their own


class Slopes(NamedTuple):
    """The predictor's term in some fits."""

    coef: np.ndarray
    std_error: np.ndarray
    nobs: np.ndarray
    df: np.ndarray

    @property
    def t_value(self) -> np.ndarray:
        """The coefficient over its standard error."""
        with np.errstate(all="ignore"):
            return self.coef / self.std_error

    @property
    def correlation(self) -> np.ndarray:
        """The size of the partial correlation."""
        with np.errstate(all="ignore"):
            return 1 / np.sqrt(1 + self.df / self.t_value**2)

    def at(self, index: object) -> "Slopes":
        """Those at an index."""
        return Slopes(*(array[index] for array in self))

    def assign(self, index: object, others: "Slopes") -> None:
        """Overwrite those at an index."""
        for array, values in zip(self, others, strict=True):
            array[index] = values

    @classmethod
    def undefined(cls, *shape: int) -> "Slopes":
        """NaN, from no rows."""
        return cls(np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, np.int32), np.zeros(shape, np.int32))


def _last_term(model: Model, last: np.ndarray, responses: np.ndarray) -> tuple[Slopes, np.ndarray, np.ndarray]:
    """The slopes on the `last` column (..., rows) of the design, with each fit's σ and R²."""
    design = np.empty((*last.shape, model.covariates.shape[1] + 1))
    design[..., :-1] = model.covariates
    design[..., -1] = last
    fit = model.solver(design, responses.astype(float, copy=False), model.weights)
    coef, error, nobs, df, sigma, r2 = map(
        np.array, (fit.coef, fit.std_error, fit.nobs, fit.df_resid, fit.sigma, fit.r2)
    )
    return Slopes(coef[:, -1], error[:, -1], nobs, df), sigma, r2


def _forwards(model: Model, predictors: np.ndarray, responses: np.ndarray) -> tuple[Slopes, np.ndarray]:
    """The slopes, and the length of the predictors' residuals."""
    slopes, sigma, _ = _last_term(model, predictors, responses)
    return slopes, sigma / slopes.std_error


def _backwards(model: Model, predictors: np.ndarray, response: np.ndarray) -> tuple[Slopes, np.ndarray, np.ndarray]:
    """As `_forwards`, for one response; and whether each is sound.

    Each predictor is fitted on the response, so that all share a design. That has the same t, which gives the slope.
    """
    reverse, sigma, r2 = _last_term(model, response, predictors)
    t = reverse.t_value
    error = 1 / (reverse.std_error * (t * t + reverse.df))
    is_sound = (r2 < 0.9999) & (sigma > 0) & np.isfinite(error) & (error > 0)
    return reverse._replace(coef=t * error, std_error=error), sigma * np.sqrt(t * t + reverse.df), is_sound


def _common(labels: np.ndarray, among: np.ndarray) -> Iterator[np.ndarray]:
    """The positions, of those `among`, that have each label which many have."""
    (order,) = np.nonzero(among)
    order = order[labels[order].argsort(kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    return (order[start : start + size] for start, size in zip(starts, sizes, strict=True) if size >= _SHARED)


def solved(family: Family, tile: Tile, predictor: np.ndarray, response: np.ndarray) -> Slopes:
    """The fits of some pairs, given as positions in the tile and in the family's values."""
    model = family.model
    rows = tile.values.shape[1]
    values = tile.values
    slopes = Slopes.undefined(len(predictor))
    norm = np.empty(len(predictor))
    is_left = np.ones(len(predictor), bool)
    with np.errstate(all="ignore"):
        if np.bincount(response).max() > np.bincount(predictor).max():
            for some in _common(response, is_left):
                found, norm[some], is_sound = _backwards(
                    model, values[predictor[some]], family.values[response[some[0]]]
                )
                slopes.assign(some, found)
                is_left[some] = ~is_sound
        for some in _common(predictor, is_left):
            found, norm[some] = _forwards(model, values[predictor[some[0]]], family.values[response[some]])
            slopes.assign(some, found)
            is_left[some] = False
        (left,) = np.nonzero(is_left)
        at_once = max(1, 4 * buffers.chunk_bytes() // (8 * max(1, rows) * (model.covariates.shape[1] + 1)))
        for some in (left[span] for span in chunks.spans(len(left), at_once) if len(left)):
            found, norm[some] = _forwards(model, values[predictor[some]], family.values[response[some]])
            slopes.assign(some, found)
        if max(tile.rounding, model.rounding) > 2.0**-52:
            is_noise = norm <= _rounding_noise(family, tile, predictor)
            slopes.coef[is_noise] = slopes.std_error[is_noise] = np.nan
    return slopes


def _rounding_noise(family: Family, tile: Tile, predictor: np.ndarray) -> np.ndarray:
    """The length of residuals that narrow inputs' rounding could leave. The solver saw them as float64."""
    distinct, inverse = np.unique(predictor, return_inverse=True)
    weights = family.basis.root[: tile.values.shape[1]] ** 2 * (
        1 if family.model.weights is None else np.nanmax(family.model.weights)
    )
    values = tile.values[distinct].astype(float)
    present = np.isfinite(values)
    values[~present] = 0
    square = (values * values) @ weights
    spread = np.maximum(square - (values @ weights) ** 2 / (present @ weights), 0)
    return 2 * (tile.rounding * np.sqrt(square) + family.model.rounding * np.sqrt(spread))[inverse]
