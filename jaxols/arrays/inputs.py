"""Reads the arrays of a call, and checks that they belong together."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.arrays import row_axis
from jaxols.runtime.context import Array, is_traced, on_device, platform_of, precision_for, x64_enabled
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.alignment import LabelledAxes, check_aligned
from jaxols.runtime.intake.given import Given, Part
from jaxols.solver.state import Spec

NO_RESPONSE = object()
"""In place of y, for rows that are to be predicted."""


class Data(NamedTuple):
    """The arguments of a call, with their rows last."""

    X: Given
    y: Given
    weights: Array | None
    keys: tuple[Part, ...]  # each row's clusters, or its time
    shape: tuple[int, ...]  # of the batch
    rows: int  # as given. If there are none the arrays hold one that is missing, so that every kernel has some
    axis: int = -1  # where the rows of y were


def jax_arrays(*arguments: object) -> list[jax.Array]:
    """The JAX arrays among the arguments, or in lists of them."""
    found = []
    for argument in arguments:
        if isinstance(argument, list | tuple):
            found += jax_arrays(*(item for item in argument if type(item) not in (float, int)))
        elif type(argument) is not np.ndarray and isinstance(argument, jax.Array):
            found.append(argument)
    return found


def batch_shape(**leading: tuple[int, ...]) -> tuple[int, ...]:
    shapes = set(leading.values())
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        found = ", ".join(f"{name} has {shape}" for name, shape in leading.items())
        raise ValueError(f"the leading (batch) axes do not broadcast: {found}") from None


def _check_rows(name: str, shape: tuple[int, ...], design: tuple[int, ...]) -> None:
    rows = design[-2]
    if shape and shape[-1] == rows:
        return
    hint = ""
    if len(shape) > 1 and shape[-2] == rows:
        fix = f"np.asarray({name})[..., 0]" if shape[-1] == 1 else f"{name}.T" if len(shape) == 2 else f"{name}.mT"
        hint = f" It is the wrong way round: rows go on its last axis, so pass {fix}."
    elif shape and shape[-1] == design[-1]:
        hint = " If X holds one regressor for each fit, pass X[..., None]; if it is transposed, X.mT."
    if name == "y" and rows in shape:
        hint += f" For ols, axis={shape.index(rows)} takes the rows from that axis."
    raise ValueError(f"X {design} has {rows} rows, so {name} must be (..., {rows}), not {shape}.{hint}")


def check_weights(weights: Array) -> None:
    if is_traced(weights) or not weights.size:
        return
    with precision_for(weights):
        least = jnp.nanmin(weights) if on_device(weights) else np.fmin.reduce(weights, None)
        if least < 0:
            raise ValueError(f"weights must not be negative, but one is {least}; use 0 to leave a row out")


def _one_missing_row(given: Given, axis: int) -> Given:
    def padded(part: Part) -> Part:
        shape = list(part.values.shape)
        shape[axis] = 1
        return Part(np.zeros(shape, part.values.dtype)).without(np.ones(shape, bool))

    return Given(given.name, tuple(map(padded, given.parts)))


def read(
    X: object, y: object, weights: object, keys: Iterable[Given] = (), axis: int | str = -1, ndim: int = 1
) -> Data:
    """The data of a call. `keys` are further values of each row, which have been read.

    The rows of y are on `axis`. If there is `NO_RESPONSE`, it would have `ndim` axes.
    """
    design = meanings.measurements("X", X)
    if len(design.shape) < 2:
        raise ValueError(f"X must be (..., rows, regressors), not {design.shape}; for one regressor pass np.c_[X]")
    per_row = [*keys] if y is NO_RESPONSE else [meanings.measurements("y", y), *keys]
    if weights is not None:
        per_row.append(meanings.numbers("weights", weights))
    position = cast(int, axis)
    if y is not NO_RESPONSE and not (isinstance(axis, int) and axis == -1):
        position = row_axis.position_in(per_row[0], axis)
        ndim = len(per_row[0].shape)
    if position != -1:
        design = row_axis.rows_last(design, position, ndim, after=1)
        per_row = [row_axis.rows_last(given, position, ndim) for given in per_row]
    if y is NO_RESPONSE:
        per_row.insert(0, meanings.measurements("y", np.zeros(design.shape[-2], np.float32)))
    return _checked(design, per_row, weights is not None, position)


def _checked(X: Given, per_row: list[Given], weighted: bool, axis: int) -> Data:
    """`per_row` are y, any keys, and any weights."""
    design = X.shape
    leading = {"X": design[:-2]}
    for given in per_row:
        _check_rows(given.name, given.shape, design)
        leading[given.name] = given.shape[:-1]
    shape = batch_shape(**leading)
    if labelled := [LabelledAxes(given.name, given.axes, given.shape) for given in per_row if given.axes]:
        check_aligned([LabelledAxes("X", X.axes[:-1], design[:-1]), *labelled])

    per_row = [given if len(given.parts) == 1 else Given(given.name, (given.whole(),)) for given in per_row]
    if not design[-2]:
        X = _one_missing_row(X, -2)
        per_row = [_one_missing_row(given, -1) for given in per_row]
    weights = None
    if weighted:
        weights = per_row.pop().whole().filled()
        check_weights(weights)
    return Data(X, per_row[0], weights, tuple(given.whole() for given in per_row[1:]), shape, design[-2], axis)


def spec_for(data: Data, intercept: bool, traced: bool) -> Spec:
    """float32 is asked for by a narrow float, unless other data is float64."""
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False (a static argument under jit), not {intercept!r}")
    if data.X.shape[-1] + intercept == 0:
        raise ValueError("there is nothing to fit: X has no columns and intercept is False")
    *regressors, y = arrays = [part.values for part in data.X.parts + data.y.parts]
    single = meanings.is_single([array.dtype for array in arrays])
    if traced and not x64_enabled() and not single:
        raise TypeError(
            "float64 and integer data cannot be fitted under jit, vmap or grad while JAX's x64 mode is off. "
            "Run the whole transform inside `with jax.enable_x64(True):`, or pass float32 arrays."
        )
    rounding = [0.0] if intercept else []
    for columns in regressors:
        rounding += [meanings.rounding_of(columns.dtype)] * columns.shape[-1]
    return Spec(bool(intercept), (*rounding, meanings.rounding_of(y.dtype)), platform_of(*arrays), single)
