"""One reading of a tile of predictors: the length of their residuals, and their correlations with a few responses."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.layouts.operands import Piece
from jaxols.runtime.context import Array, OptionalArray, platform
from jaxols.runtime.unrolling import materialise
from jaxols.scans import screening
from jaxols.scans.basis import Basis
from jaxols.scans.devices import PIECE, by_lines, inner_products, lines_in_cache
from jaxols.scans.screening import Coarse

_DIGITS = 6  # of 8 bits
_CACHED_ROWS = 2**10  # a CPU takes long lines in pieces, so that they and the probes stay in its cache


class Probes(NamedTuple):
    """What each predictor is multiplied by: the basis, and then the unit residuals of any few responses."""

    basis: Basis
    lines: Array  # (probes, rows)
    digits: OptionalArray = None  # (digits · probes, rows): `lines` in base 256, as int8
    worth: OptionalArray = None  # (digits, probes): of one in each digit
    used: OptionalArray = None  # (rows,): 1 or 0 as int8, beside digits, if some rows are left out


def probes_of(basis: Basis, responses: np.ndarray | None, in_digits: bool, rows: int) -> Probes:
    """Products of int8 predictors with digits are exact, and several times faster than one in float64."""
    lines = basis.columns.T if responses is None else np.concatenate([basis.columns.T, responses])
    if not in_digits:
        return Probes(basis, np.ascontiguousarray(lines))
    last = np.maximum(np.abs(lines).max(1), 1e-30) / (126 * 256.0 ** (_DIGITS - 1))
    whole = np.rint(lines / last[:, None]).astype(np.int64)
    digits = []
    for _ in range(_DIGITS):
        digits.append(whole.astype(np.int8))
        whole = (whole - digits[-1]) >> 8
    return Probes(
        basis,
        np.ascontiguousarray(lines),
        np.concatenate(digits),
        256.0 ** np.c_[:_DIGITS] * last,
        None if basis.nobs == rows else basis.root.astype(np.int8),
    )


class Profile(NamedTuple):
    """Of each predictor, as if it had no missing values. One that has some is NaN or infinite."""

    norm: Array  # of its residuals
    square: Array  # the squared length that `norm` was cancelled from
    shift: Array  # what was subtracted from it before that
    mean: Array  # after the shift
    correlations: Array  # (predictors, few responses)


def weighted(values: Array, shift: Array, root: Array) -> Array:
    """Lines less their `shift`, as float64 times the roots of the weights."""
    return jnp.where(root > 0, (values.astype(float) - shift[:, None]) * root, 0)


def _float_sums(values: Array, probes: Probes) -> tuple[Array, Array, Array]:
    root = probes.basis.root
    shift = values[:, root.argmax()].astype(float)
    whole_pieces = values.shape[1] // _CACHED_ROWS
    if platform() != "cpu" or whole_pieces < 2:
        lines = weighted(values, shift, root)
        return inner_products(probes.lines, lines, float).T, (lines * lines).sum(1), shift

    def sums(some: Array, own_root: Array, own_probes: Array) -> tuple[Array, Array]:
        some, own_root = materialise((some, own_root))
        lines = materialise(weighted(some, shift, own_root))
        return inner_products(own_probes, lines, float).T, (lines * lines).sum(1)

    def add_piece(piece: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
        parts = (lax.dynamic_slice_in_dim(a, piece * _CACHED_ROWS, _CACHED_ROWS, a.ndim - 1) for a in by_row)
        return jax.tree.map(jnp.add, total, sums(*parts))

    by_row = values, root, probes.lines
    rest = sums(*(array[..., whole_pieces * _CACHED_ROWS :] for array in by_row))
    products, square = lax.fori_loop(0, whole_pieces, add_piece, rest)
    return products, square, shift


def _whole_sums(values: Array, probes: Probes) -> tuple[Array, Array, Array]:
    digits = jnp.split(
        inner_products(values, probes.digits, np.int32 if values.shape[1] <= PIECE else float), _DIGITS, 1
    )
    products = sum(digit * worth for digit, worth in zip(digits, probes.worth, strict=True))

    def square(lines: Array) -> Array:
        lines = lines if probes.used is None else lines * probes.used
        # float32 sums so many squares of int8 exactly, and faster than int32 does.
        rows = lines.shape[1]
        pieces = materialise(lines.astype(np.float32)).reshape(-1, rows if rows <= 2**10 else math.gcd(rows, 2**10))
        return materialise((pieces * pieces).sum(1)).reshape(len(lines), -1).astype(float).sum(1)

    return products, by_lines(square, values), jnp.zeros(len(values))


def profile(values: Array, probes: Probes) -> Profile:
    """The profile of `values` (predictors, rows). If the probes have digits, those are int8 and not weighted."""
    return (
        _profile(values, probes) if probes.digits is not None else by_lines(lambda some: _profile(some, probes), values)
    )


def profile_in_place(count: int, rows: int, piece: Piece, probes: Probes) -> Profile:
    """As `profile`, for floats whose rows are not padded."""
    probes = Probes(Basis(*(array[:rows] for array in probes.basis)), probes.lines[:, :rows])

    def of_lines(index: Array) -> Profile:
        assert piece.place is not None
        flat = lax.dynamic_slice(piece.values, (piece.place[0] + index[0] * rows,), (len(index) * rows,))
        # Fused with the slice, the arithmetic would not be vectorised.
        return _profile(materialise(flat).reshape(len(index), rows), probes)

    return by_lines(of_lines, jnp.arange(count, dtype=np.int32), at_once=lines_in_cache(count, rows))


def _profile(values: Array, probes: Probes) -> Profile:
    products, square, shift = (_float_sums if probes.digits is None else _whole_sums)(values, probes)
    root, columns = probes.basis
    along = products[:, : columns.shape[1]]
    norm = jnp.sqrt(square - sum(column * column for column in along.T))
    mean = along[:, 0] * columns[root.argmax(), 0]
    return Profile(norm, square, shift, mean, products[:, columns.shape[1] :] / norm[:, None])


def coarse_whole(values: Array, found: Profile, nobs: int) -> Coarse:
    """int8 predictors that are not weighted are their own narrow copy, once the mean is their offset."""
    with np.errstate(all="ignore"):
        length = np.sqrt(found.square - nobs * found.mean**2) / found.norm
        lost = screening.arithmetic_slack(np.int8, values.shape[1], np.sqrt(found.square) / found.norm)
        return Coarse(values, *(array.astype(np.float32) for array in (1 / found.norm, found.mean, length, lost)))


def coarse(dtype: type, values: Array, found: Profile, root: Array) -> Coarse:
    """The narrow copy of any predictors. Centring them leaves the most bits for what varies."""

    def of_lines(some: Array, shift: Array, mean: Array, norm: Array) -> Coarse:
        lines = (weighted(some, shift, root) - mean[:, None] * root) * (1 / norm)[:, None]
        return screening.coarsened(dtype, jnp.where(jnp.isfinite(lines), lines, 0))

    rounded = by_lines(of_lines, values, found.shift, found.mean, found.norm)
    return rounded._replace(offset=jnp.zeros_like(rounded.offset))


def all_products(values: Array, shift: Array, root: Array, unit: Array) -> Array:
    """In float64, each predictor with each response's `unit` residuals."""
    return inner_products(weighted(values, shift, root), unit, float)


def some_products(values: Array, shift: Array, root: Array, unit: Array, pairs: Array, count: Array) -> Array:
    """As `all_products`, for the first `count` of `pairs` (2, length) of a predictor's and a response's positions."""
    predictor, response = pairs
    if platform() != "cpu":
        return (weighted(values[predictor], shift[predictor], root) * unit[response]).sum(1)

    def one_pair(at: Array, products: Array) -> Array:
        # A CPU vectorises the arithmetic only on lines that have been copied out.
        line, other = materialise((values[predictor[at]], unit[response[at]]))
        line = materialise(weighted(line[None], shift[predictor[at], None], root)[0])
        return products.at[at].set(jnp.dot(line, other, precision="highest"))

    return lax.fori_loop(0, count, one_pair, jnp.zeros(len(predictor)))
