"""Runs the identities on chunks of fits. Chunks have few shapes, so new sizes seldom compile."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.api.ols import ols
from jaxols.runtime import chunks, memory
from jaxols.runtime.context import Array, eager_x64, platform
from jaxols.theory.identities import IDENTITIES, Gap
from jaxols.theory.notation import is_narrow, is_single, working_dtype
from jaxols.theory.problem import Case, pose
from jaxols.theory.report import Report
from jaxols.theory.tally import Tally

_LEAST_ROWS, _LEAST_FITS = 32, 64  # smaller problems share one program
_MATRICES = 8  # the identities of one fit take about the memory of so many fits
_MANY_ROWS = 2**15  # from here on, padding costs more than compiling


def padded_rows(rows: Array) -> np.ndarray:
    """32, 128, 512 and so on; for many rows, the next power of two."""
    exponent = np.ceil(np.log2(np.maximum(rows, _LEAST_ROWS))).astype(np.int64)
    return 2 ** np.where(rows > _MANY_ROWS, exponent, exponent | 1)


def _measure(cases: Case, working_eps: Array, coef_eps: Array) -> Gap:
    def one(case: Case) -> Gap:
        problem = pose(case, working_eps, coef_eps)
        gaps = [identity(problem) for identity in IDENTITIES.values()]
        return Gap(*map(jnp.array, zip(*gaps, strict=True)))

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(cases)


def _exponent(values: np.ndarray) -> np.ndarray:
    """The power of two that brings each column near 1. Dividing by it is exact, and no square overflows."""
    return np.frexp(np.abs(values).max(1, keepdims=True))[1]


def _fitted_coef(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, used: np.ndarray) -> np.ndarray:
    """The fit as a user would get it: a leading column of ones is `ols`'s own intercept."""
    intercept = bool(np.all(X[..., 0] == 1, where=used))
    return np.asarray(ols(X[..., int(intercept) :], np.where(used, y, np.nan), weights, intercept).coef, float)


def _cases(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, coef: np.ndarray | None) -> Case:
    used = np.isfinite(X).all(-1) & np.isfinite(y)
    if weights is not None:
        used &= np.isfinite(weights) & (weights > 0)
    reference = _fitted_coef(X, y, weights, used)
    X, y = np.where(used[..., None], X, 0).astype(float), np.where(used, y, 0).astype(float)
    if weights is not None:  # weighted least squares is ordinary least squares on rows times √w
        root = np.sqrt(np.where(used, weights, 0).astype(float))
        root = np.ldexp(root, -_exponent(root))
        X = X * root[..., None]
        y = y * root
    of_X, of_y = _exponent(X), _exponent(y)
    with np.errstate(over="ignore"):
        coefs = (np.ldexp(b, of_X[:, 0] - of_y) for b in (reference if coef is None else coef, reference))
        return Case(np.ldexp(X, -of_X), np.ldexp(y, -of_y), used, *coefs)


def _padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """`array` with NaN up to `lengths` on its first axes."""
    result = np.full((*lengths, *array.shape[len(lengths) :]), np.nan, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


class Examination:
    """The identities on fits that are all of the dtypes and terms of X, y and `coef`."""

    def __init__(self, X: np.ndarray, y: np.ndarray, coef: np.ndarray | None = None) -> None:
        if X.shape[-1] == 0:
            raise ValueError("there is nothing to check: X has no columns")
        memory.check_fits(X.shape[-1], _MATRICES)
        self._terms = X.shape[-1]
        self._tally = Tally()
        single = is_single(X, y)
        self._X_dtype, self._y_dtype = (np.float32 if single or is_narrow(a) else np.float64 for a in (X, y))
        self._precision = np.dtype(np.float32 if single else np.float64)
        if coef is not None and is_narrow(coef):
            self._precision = np.dtype(np.float32)
        with eager_x64():
            self._dtype = working_dtype(single, platform())
        emulated = 2.0**-46 if platform() == "tpu" else 0.0  # float64 is a pair of float32s there
        self._eps = [
            self._dtype.type(max(float(jnp.finfo(dtype).eps), emulated)) for dtype in (self._dtype, self._precision)
        ]

    def chunk_length(self, fits: int, rows: int) -> int:
        """How many fits of so many rows to examine at a time."""
        return chunks.chunk_length(max(fits, _LEAST_FITS), 8 * (rows + self._terms) * (self._terms + 1))

    def add(
        self,
        fits: np.ndarray,
        shape: tuple[int, int],
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        coef: np.ndarray | None = None,
    ) -> None:
        """Examine X (fits, rows, k) and the rest, padded to `shape`."""
        cases = _cases(
            _padded(X.astype(self._X_dtype), *shape),
            _padded(y.astype(self._y_dtype), *shape),
            None if weights is None else _padded(weights.astype(float), *shape),
            None if coef is None else _padded(coef.astype(float), shape[0]),
        )
        working = Case(*(a if a.dtype == bool else a.astype(self._dtype, copy=False) for a in cases))
        gaps = Gap(*(a[: len(fits)] for a in chunks.run(_measure, working, *self._eps)))
        reference = cases.reference[: len(fits)]
        aliased = np.isnan(reference)
        self._tally.add(fits, gaps, ~aliased.all(1) & ~np.isinf(reference).any(1), aliased.any(1))

    def report(self, label: Callable[[int], str]) -> Report:
        """The verdicts on all the fits so far. `label` names a fit."""
        return self._tally.report(self._terms, self._precision.name, label)
