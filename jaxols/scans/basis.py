"""An orthonormal basis of the columns that all fits share, and residuals from it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.runtime.context import Array
from jaxols.scans.devices import by_lines, inner_products, rounded_up

_WELL_CONDITIONED = 1e3


class Basis(NamedTuple):
    """Rows are padded to one of a few lengths. The padding, and a row that is left out, are 0 in both arrays."""

    root: Array  # (rows,): the square roots of the weights, the largest being 1
    columns: Array  # (rows, k): orthonormal, after the rows are multiplied by `root`

    @property
    def nobs(self) -> int:
        """How many rows are used."""
        return int(np.count_nonzero(self.root))

    @property
    def is_unweighted(self) -> bool:
        """Whether all rows that are used count alike."""
        return bool(((self.root == 0) | (self.root == 1)).all())


def usable_weights(columns: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The weight of each row: 0 if it or one of the `columns` (rows, p) is missing."""
    weights = np.ones(len(columns)) if weights is None else np.asarray(weights, float)
    return np.where(np.isfinite(columns).all(1) & np.isfinite(weights), weights, 0)


def _design(columns: np.ndarray, root: np.ndarray, intercept: bool, dtype: type) -> np.ndarray:
    design = columns.astype(dtype)
    if intercept:
        design = np.column_stack([np.ones(len(root), dtype), design - design[root.argmax()]])
    design *= root[:, None]
    largest = np.abs(design).max(0)
    return design / np.where(largest > 0, largest, 1)


def basis_of(columns: np.ndarray, weights: np.ndarray, intercept: bool) -> tuple[Basis, bool]:
    """The basis of an intercept, if any, and then `columns` in their order; and whether they are far from collinear.

    Columns that are exactly collinear have no such basis, so the caller must drop those and ask again.
    """
    (used,) = np.nonzero(weights)
    terms = columns.shape[1] + intercept
    basis = Basis(np.zeros(rounded_up(len(weights))), np.zeros((rounded_up(len(weights)), terms)))
    if len(used) < terms or not terms:
        return basis, False
    basis.root[used] = root = np.sqrt(weights[used] / weights.max())
    orthonormal, upper = np.linalg.qr(_design(columns[used], root, intercept, np.float64))
    lengths = np.linalg.norm(upper, axis=0)
    is_sound = bool(lengths.all() and np.linalg.cond(upper / lengths) < _WELL_CONDITIONED)
    if not is_sound and (np.abs(np.diag(upper)) > 1e-15 * lengths).all():
        # QR's span is off by the condition number times the rounding, so the cancellation is done in more bits.
        nearly = _design(columns[used], root, intercept, np.longdouble) @ np.linalg.inv(upper)
        orthonormal = np.linalg.qr(nearly.astype(float))[0]
    basis.columns[used] = orthonormal
    return basis, is_sound


def incomplete_lines(values: np.ndarray, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the lines that lack some of the rows that are used, and for each the rows that it lacks."""
    with np.errstate(all="ignore"):
        (suspects,) = np.nonzero(~np.isfinite(np.einsum("ij->i", values)))
    missing = ~np.isfinite(values[suspects]) & is_used
    return suspects[missing.any(1)], missing[missing.any(1)]


def by_pattern(missing: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of the lines of `missing` that are alike, for each distinct line."""
    groups: dict[bytes, list[int]] = {}
    for position, line in enumerate(np.packbits(missing, 1)):
        groups.setdefault(line.tobytes(), []).append(position)
    return map(np.array, groups.values())


class Residuals(NamedTuple):
    """Of some lines of values, each on the rows that it has."""

    unit: Array  # (lines, rows): of length 1, or 0 for a line that is flat; 0 in the rows that a line lacks
    norm: Array  # (lines,): the residuals' length, in the values' units
    share: Array  # (lines,): the part of the squared length, after a shift, that the basis leaves; NaN if flat
    leftover: Array  # (lines,): the length of what `unit` still has along the basis


def _scaled(centre: bool, values: Array, root: Array) -> tuple[Array, Array]:
    """Complete lines, less one of their values and over their largest; and that divisor, or 0 if they are flat."""
    shifted = jnp.where(root > 0, values - values[:, root.argmax(), None], 0)
    extent = jnp.abs(shifted).max(1)
    if not centre:
        shifted = jnp.where(root > 0, values, 0)
        extent = jnp.where(extent > 0, jnp.abs(shifted).max(1), 0)
    return shifted * jnp.where(extent > 0, 1 / extent, 0)[:, None], extent


def _scaled_with_gaps(values: Array, root: Array, present: Array) -> tuple[Array, Array]:
    """As `_scaled`, less their means."""
    shifted = jnp.where(present, values - jnp.where(present, values, -jnp.inf).max(1, keepdims=True), 0)
    extent = -shifted.min(1)
    shifted *= jnp.where(extent > 0, 1 / extent, 0)[:, None]
    weights = jnp.where(present, root * root, 0)
    mean = (shifted * weights).sum(1) / jnp.maximum(weights.sum(1), 1e-30)
    return jnp.where(present, shifted - mean[:, None], 0), extent


def _residuals(centre: bool, complete: bool, basis: Basis, values: Array) -> Residuals:
    root, columns = basis
    values = values.astype(float)
    present = (root > 0) & jnp.isfinite(values)
    line, extent = _scaled(centre, values, root) if complete else _scaled_with_gaps(values, root, present)
    line = line * root
    square = (line * line).sum(1)
    for _ in range(1 if complete else 2):
        along = inner_products(columns.T, line, float).T
        line = line - jnp.matmul(along, columns.T, precision="highest")
        line = line if complete else jnp.where(present, line, 0)
    norm = jnp.sqrt((line * line).sum(1))
    unit = line * jnp.where(norm > 0, 1 / norm, 0)[:, None]
    leftover = jnp.zeros_like(norm)
    if not complete:
        leftover = jnp.linalg.norm(inner_products(columns.T, unit, float), axis=0)
    return Residuals(unit, norm * extent, norm * norm / square, leftover)


def residuals(centre: bool, complete: bool, values: Array, basis: Basis) -> Residuals:
    """The residuals of `values` (lines, rows). With `centre`, the basis holds an intercept.

    Lines that are not `complete` need that. The basis is not orthonormal on a line's own rows
    then, so `leftover` is not 0.
    """
    return by_lines(partial(_residuals, centre, complete, basis), values)
