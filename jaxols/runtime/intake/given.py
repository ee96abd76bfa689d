"""An argument as arrays, with all that its container said about it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxols.runtime.context import Array, is_traced, numpy_for

EXACT_IN_FLOAT64 = 2**53
"""Whole numbers beyond this are rounded when they become floats."""


class Part(NamedTuple):
    """Values of one type. Floats are missing where they are NaN, times where NaT, and objects where None."""

    values: Array
    missing: np.ndarray | None = None  # for integers and booleans, which have no such value
    wall_clock: np.ndarray | None = None  # the local times, if `values` are dates in UTC from a time zone
    is_categorical: bool = False  # if the categories have an order, `values` are their ranks

    @property
    def kind(self) -> str:
        """What the values are, in the words that a message uses."""
        code = self.values.dtype.kind
        if self.is_categorical:
            return "categories"
        if code == "M":
            return "dates" if self.wall_clock is None else "dates with a time zone"
        return "durations" if code == "m" else "labels" if code in "OUST" else "numbers"

    def map(self, function: Callable[[Array], Array]) -> "Part":
        """The part with `function`, which moves or picks values, applied to each of its arrays."""
        values, missing, wall_clock = (None if array is None else function(array) for array in self[:3])
        return Part(values, missing, wall_clock, self.is_categorical)

    def without(self, mask: np.ndarray) -> "Part":
        """The part with its values missing where `mask` is true."""
        if not mask.any():
            return self
        dtype = self.values.dtype
        if dtype.kind in "iub":
            return self._replace(missing=mask if self.missing is None else mask | self.missing)
        values = self.values.astype(object if dtype.kind in "UST" else dtype)
        values[mask] = None if values.dtype.kind in "OMm" else np.nan
        return self._replace(values=values)

    def absent(self) -> Array | None:
        """Where numbers or times are missing, or None if nowhere."""
        if self.values.dtype.kind in "iub":
            return self.missing
        missing = self.values != self.values
        return missing if is_traced(missing) or missing.any() else None

    def filled(self) -> Array:
        """The values alone, as floats with NaN if some are `missing`."""
        return self.values if self.missing is None else np.where(self.missing, np.nan, self.values.astype(float))


class Axis(NamedTuple):
    """What a container knows of one of its axes."""

    labels: Any = None  # (length,), or with the leading axes too for a list whose items are labelled differently
    dimension: str | None = None  # xarray's name for it
    keyword: str | None = None  # the argument of `reindex` that orders it, if the container has that method


class Given(NamedTuple):
    """An argument. A table whose columns differ in type has a part for each, side by side on the last axis."""

    name: str
    parts: tuple[Part, ...]
    axes: tuple[Axis, ...] = ()  # one for each axis, or none if nothing is labelled

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.parts[0].values.shape
        return shape if len(self.parts) == 1 else (*shape[:-1], len(self.parts))

    def columns(self) -> tuple[Part, ...]:
        """A part for each position on the last axis."""
        if len(self.parts) > 1:
            return self.parts
        return tuple(self.parts[0].map(lambda array, j=j: array[..., j : j + 1]) for j in range(self.shape[-1]))  # type: ignore[misc]

    def whole(self) -> Part:
        """All the values, in one type."""
        return self.parts[0] if len(self.parts) == 1 else joined(self.name, self.parts, "concatenate", -1)


def joined(name: str, parts: Sequence[Part], how: str, axis: int) -> Part:
    """Parts in one type, put together by NumPy's or JAX's "stack" or "concatenate"."""
    kinds = list(dict.fromkeys(part.kind for part in parts))
    if len(kinds) > 1:
        raise TypeError(f"{name} mixes {kinds[0]} with {kinds[1]}, but must hold only one of them")
    xp = numpy_for([part.values for part in parts])
    join = getattr(xp, how)
    dtype = _common_type(name, parts)
    values = join([part.values.astype(dtype, copy=False) for part in parts], axis)
    whole = Part(values, is_categorical=parts[0].is_categorical)
    if parts[0].wall_clock is not None:
        whole = whole._replace(wall_clock=join([part.wall_clock for part in parts], axis).astype(dtype))
    if all(part.missing is None for part in parts):
        return whole
    missing = join([np.zeros(p.values.shape, bool) if p.missing is None else p.missing for p in parts], axis)
    return whole.without(missing) if xp is np else Part(jnp.where(missing, np.nan, whole.values))


def _common_type(name: str, parts: Sequence[Part]) -> np.dtype:
    dtypes = {part.values.dtype for part in parts}
    if len(dtypes) == 1:
        return dtypes.pop()
    # NumPy cannot promote the types that JAX adds, such as bfloat16. float32 holds them all.
    dtype = np.result_type(*(np.float32 if dtype.kind == "V" else dtype for dtype in dtypes))
    for values in (part.values for part in parts if dtype.kind == "f" and isinstance(part.values, np.ndarray)):
        if values.dtype.kind in "iu" and np.abs(values.astype(float)).max(initial=0) > EXACT_IN_FLOAT64:
            raise TypeError(
                f"{name} mixes integers beyond 2**53 with numbers of another type, which would round them: "
                "give all of it one type"
            )
    return dtype
