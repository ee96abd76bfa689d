"""The seeded data that a device is checked on."""

from typing import NamedTuple

import numpy as np

from jaxols.runtime.context import Array, OptionalArray


class Shape(NamedTuple):
    fits: int
    rows: int
    regressors: int = 3
    single: bool = False  # float32, with weights
    one_design: bool = False


class Sample(NamedTuple):
    X: Array  # (fits or 1, rows, regressors)
    y: Array  # (fits, rows)
    weights: OptionalArray
    firm: Array  # (rows,)
    time: Array  # (rows,), with several rows at each


def drawn(shape: Shape, is_hard: bool) -> Sample:
    """Hard fits have, in turn: missing rows, large means, nearly collinear terms, and an R² near 1."""
    rng = np.random.default_rng(0)
    fits, rows = shape.fits, shape.rows
    X = rng.standard_normal((1 if shape.one_design else fits, rows, shape.regressors))
    noise = rng.standard_normal((fits, rows))
    if is_hard:
        noise[::4, 2::9] = np.nan
        noise[1::4] += 5000
        X[1::4] += 2000
        X[2::4, :, 1] = X[2::4, :, 0] + 1e-3 * X[2::4, :, 1]
        noise[3::4] *= 1e-4
    y = X.mean(-1) / 2 + noise
    index = np.arange(rows, dtype=np.int32)
    firm = rng.permutation(index) % np.int32(rows // 4)
    if not shape.single:
        return Sample(X, y, None, firm, index // 4)
    weights = rng.uniform(1, 2, (fits, rows))
    return Sample(X.astype(np.float32), y.astype(np.float32), weights.astype(np.float32), firm, index // 4)
