"""Rows that are not on the last axis, as in a (time, lat, lon) cube. They are moved there as a view."""

from numbers import Integral

from jaxols.messages import quoted, some
from jaxols.runtime.context import numpy_for
from jaxols.runtime.intake.given import Axis, Given


def position_in(y: Given, axis: int | str) -> int:
    """The `axis` that a caller gave, as a number. It is −1 if the rows are last."""
    ndim = len(y.shape)
    names = [own.dimension for own in y.axes]
    if isinstance(axis, str):
        if axis not in names:
            known = f"its dimensions are {some(names)}" if any(names) else "its axes have no names"
            raise ValueError(f"y has no dimension {quoted(axis)}: {known}")
        axis = names.index(axis)
    if isinstance(axis, bool) or not isinstance(axis, Integral) or not -max(ndim, 1) <= axis < max(ndim, 1):
        raise ValueError(f"axis must be one of the axes of y, whose shape is {y.shape}, not {axis!r}")
    return -1 if axis == ndim - 1 else int(axis)


def rows_last(given: Given, axis: int, ndim: int, after: int = 0) -> Given:
    """An argument that has only rows, or else the `ndim` axes of y, with so many more `after` those."""
    own = len(given.shape) - after
    if own <= 1:
        return given
    if own != ndim:
        last = " and then the regressors" if after else ""
        raise ValueError(
            f"with axis={axis}, {given.name} must have either the rows alone or all {ndim} axes of y{last}, but its "
            f"shape is {given.shape}. An axis that it shares may have length 1"
        )
    order = [*(i for i in range(own) if i != axis % own), axis % own, *range(own, own + after)]
    parts = given.parts if after else (given.whole(),)
    axes = [one if getattr(one.labels, "ndim", 1) == 1 else Axis(None, one.dimension) for one in given.axes]
    return Given(
        given.name,
        tuple(part.map(lambda array: numpy_for(array).transpose(array, order)) for part in parts),
        tuple(axes[i] for i in order) if axes else (),
    )
