"""A fit of full rank, reduced to the few numbers that predict a row.

`linear.predict` asks of every row whether the fit determines it. A fit of full rank determines them all, so that a
row's value is one dot product, and its standard error the length of its product with one triangular matrix.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.inference import basis
from jaxols.inference.basis import Model
from jaxols.runtime import floats, safe
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array
from jaxols.solver.blocks import Columns
from jaxols.solver.state import Rows

_CLEARLY_POSITIVE = 1e-6  # the least eigenvalue of a robust covariance, over its greatest
_UNDERFLOWS = 1e-250


class Predictor(NamedTuple):
    """With d a row less `shift`, its value is level + d·slopes, and its standard error is unit·|d·root|."""

    shift: Array  # (p, fits)
    slopes: Array  # (p, fits)
    root: Array  # (p, p, fits), upper triangular
    level: Array  # NaN for a fit that needs `linear.predict`
    unit: Array


def _in_solvers_terms(model: Model) -> Predictor:
    design, response = model.solution.design, model.solution.response
    is_plain = model.usable & design.kept.all(0) & (model.df_resid > 0) & (model.df_test > 0)
    level = response.shift if model.units is None else response.shift + model.units.origin[-1]
    unit = safe.sqrt(model.variance) if model.meat is None else 1
    return Predictor(
        shift=design.shift,
        slopes=response.coef * design.scale / model.response_scale,
        root=design.scale[:, None] * basis.loadings(model, design.upper),
        level=safe.or_nan(is_plain, level * response.scale / model.response_scale),
        unit=unit / model.response_scale,
    )


def predictor_of(model: Model, fits: int) -> Predictor:
    """The predictor of each of so many `fits`, on the host."""
    found = Predictor(*(np.broadcast_to(a, (*a.shape[:-1], fits)) for a in map_fits(_in_solvers_terms, model)))
    if model.meat is None:
        return found
    meat, loadings = (np.nan_to_num(np.moveaxis(a, -1, 0), posinf=0, neginf=0) for a in (model.meat.matrix, found.root))
    variances, directions = np.linalg.eigh(meat)
    is_plain = variances[:, 0] > _CLEARLY_POSITIVE * variances[:, -1]
    if model.meat.undefined_directions is not None:
        is_plain &= ~model.meat.undefined_directions.any((0, 1))
    square = loadings @ (directions * np.sqrt(np.abs(variances))[:, None])
    triangle = np.linalg.qr(square[:, ::-1].mT, "r").mT[:, ::-1, ::-1]  # it has the same product with its transpose
    return found._replace(root=np.moveaxis(triangle, 0, -1), level=np.where(is_plain, found.level, np.nan))


def _finished(level: Array, value: Array, unit: Array, squares: Array) -> tuple[Array, Array]:
    least = max(_UNDERFLOWS, floats.range_of(squares.dtype).tiny)
    return level + value, unit * jnp.sqrt(safe.or_nan(squares > least, squares))


def from_entries(columns: Sequence[Array], entry: Callable[..., Array]) -> tuple[Array, Array]:
    """Values and standard errors for the `columns` of a design. `entry("root", i, j)` is that of each row's fit."""
    offsets = [column - entry("shift", i) for i, column in enumerate(columns)]
    value = sum(offset * entry("slopes", i) for i, offset in enumerate(offsets))
    squares = sum(sum(offsets[i] * entry("root", i, j) for i in range(j + 1)) ** 2 for j in range(len(offsets)))
    return _finished(entry("level"), value, entry("unit"), squares)


def predict(rows: Rows, predictor: Predictor) -> tuple[Array, Array]:
    """Values and standard errors, (tiles, rows), as `linear.predict` has them; or where it is needed, not finite."""
    design = rows.values.without_last()
    if isinstance(design, Columns):
        return from_entries(design.columns, lambda name, *at: getattr(predictor, name)[at][:, None])
    offsets = design.matrix - predictor.shift.T[:, None]
    both = jnp.concatenate([predictor.slopes[:, None], predictor.root], 1)
    products = jnp.matmul(offsets, jnp.moveaxis(both, -1, 0), precision="highest")
    squares = (products[..., 1:] ** 2).sum(-1)
    return _finished(predictor.level[:, None], products[..., 0], predictor.unit[:, None], squares)
