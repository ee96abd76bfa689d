"""Converts large integers and times to floats without losing their differences."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxols.arrays.inputs import Data
from jaxols.inference.basis import Units
from jaxols.layouts import integers
from jaxols.runtime import memory
from jaxols.runtime.context import Array, is_traced, numpy_for, on_device
from jaxols.runtime.intake.given import Given, Part
from jaxols.solver.state import Spec

_LARGE_IN_FLOAT32 = 2**12
"""As `integers.LARGE`, for a fit that is computed in float32."""


def as_ticks(part: Part) -> tuple[Array, Array | None, float]:
    """Numbers, or times as integers; where those integers are missing; and the ticks in a day."""
    values = part.values
    if values.dtype.kind not in "mM":
        return values, part.missing, 1.0
    return values.view(np.int64), np.isnat(values), integers.ticks_per_day(values.dtype)


def _needs_origin(values: Array, spec: Spec) -> bool:
    if values.dtype.kind not in "iu":
        return values.dtype.kind in "mM"
    if spec.dtype == np.float32:
        return values.dtype.itemsize > 2
    return values.dtype.itemsize == 8 and (on_device(values) or integers.is_large(values))


def _origin_of(part: Part, spec: Spec) -> Array:
    """(..., 1, columns): a value near each column's median, if that is large and an intercept can absorb it."""
    xp = numpy_for(part.values)
    values, missing, _ = as_ticks(part)
    if not (spec.intercept and values.size and _needs_origin(part.values, spec)):
        return np.zeros((1, values.shape[-1]))
    if missing is not None:
        largest = values.max(-2, keepdims=True, where=~missing, initial=np.iinfo(values.dtype).min)
        values = np.where(missing, largest, values)
    sample = xp.sort(xp.take(values, np.linspace(0, values.shape[-2] - 1, 9).astype(int), -2), -2)
    middle = integers.origin_near(sample[..., 4:5, :]).astype(spec.dtype)
    return xp.where(xp.abs(middle) > (_LARGE_IN_FLOAT32 if spec.dtype == np.float32 else integers.LARGE), middle, 0)


def _less(part: Part, origin: Array) -> Array:
    """The values less an `origin`, as floats with NaN for those that are missing."""
    values, missing, _ = as_ticks(part)
    is_wide = values.dtype.kind in "iu" and values.dtype.itemsize > 2
    floats = integers.less_origin(values, origin) if is_wide else values - origin
    return floats if missing is None else numpy_for(floats).where(missing, np.nan, floats)


def _side_by_side(columns: Sequence[Array]) -> Array:
    if len(columns) == 1:
        return columns[0]
    if on_device(columns):
        return jnp.concatenate(jnp.broadcast_arrays(*columns), -1)
    dtype = np.float32 if all(column.dtype == np.float32 for column in columns) else float
    # Each column stays in one piece, as writing across the rows is several times slower.
    return np.moveaxis(np.array([column[..., 0] for column in np.broadcast_arrays(*columns)], dtype), 0, -1)


def _check_room(*arguments: Given) -> None:
    arrays = [part.values for given in arguments for part in given.parts]
    count = sum(array.size for array in arrays if isinstance(array, np.ndarray) and array.dtype.kind in "iumM")
    memory.require(24 * count, "converting the integers and times to floats", "Fit a part of the batch at a time.")


def as_column(y: Given) -> Given:
    return Given(y.name, (y.whole().map(lambda array: array[..., None]),))


def exact_floats(data: Data, spec: Spec) -> tuple[Array, Array, Units | None]:
    """X and y as arrays, with large integers and times converted without loss, and the Units that undo it."""
    if not any(_needs_origin(part.values, spec) for part in data.X.parts + data.y.parts):
        return _side_by_side([part.filled() for part in data.X.parts]), data.y.whole().filled(), None
    _check_room(data.X, data.y)
    origins = [np.zeros((1, int(spec.intercept)))]
    ticks = [1.0] if spec.intercept else []
    arrays = []
    for part in data.X.parts + as_column(data.y).parts:
        origins.append(_origin_of(part, spec))
        arrays.append(_less(part, origins[-1]) if _needs_origin(part.values, spec) else part.filled())
        ticks += [as_ticks(part)[2]] * part.values.shape[-1]
    xp = numpy_for(origins)
    origin = xp.concatenate([xp.broadcast_to(own, (*data.shape, 1, own.shape[-1])) for own in origins], -1)
    units = Units(origin.reshape(-1, len(ticks)).T, np.array(ticks)[:, None])
    return _side_by_side(arrays[:-1]), arrays[-1][..., 0], units


def _part_in_units(part: Part, origin: Array, ticks: Array) -> Array:
    if part.values.dtype.kind not in "mM":  # a number where the fit had a time counts days
        counts_days = not is_traced(ticks) and (ticks != 1).any()
        return _less(Part(part.filled() * ticks) if counts_days else part, origin)
    ratio = ticks / as_ticks(part)[2]
    if not is_traced(ratio) and (ratio == 1).all():
        return _less(part, origin)
    return _less(part, np.zeros(1)) * ratio - origin


def in_units(given: Given, origin: Array | None, ticks: Array | None) -> Array:
    """New rows (..., rows, columns) measured as a fit's were: from `origin` (..., 1, columns), in `ticks`."""
    if origin is None or ticks is None:
        return _side_by_side([part.filled() for part in given.parts])
    if not on_device(origin):
        job = f"measuring {given.name} from the origin of each fit"
        memory.require(24 * origin.size * given.shape[-2], job, "Pass fewer rows at a time.")
    if len(given.parts) == 1:
        return _part_in_units(given.parts[0], origin, ticks)
    parts = enumerate(given.parts)
    return _side_by_side([_part_in_units(part, origin[..., j : j + 1], ticks[j : j + 1]) for j, part in parts])
