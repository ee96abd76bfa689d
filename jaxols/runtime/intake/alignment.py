"""Arrays are matched by position, so any labels that they have must agree position by position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxols.messages import quoted
from jaxols.runtime.intake.given import Axis, Given

_BY_POSITION = "To match them by position, pass it through np.asarray."


class LabelledAxes(NamedTuple):
    """Some axes of an argument. Those of different arguments line up from the last."""

    name: str
    axes: tuple[Axis, ...]
    shape: tuple[int, ...]


def _as_objects(labels: object) -> np.ndarray:
    return np.array(labels, object)


def _differences(first: Any, second: Any) -> np.ndarray:
    """The positions at which two sets of labels differ, a row for each. Missing labels equal each other."""
    if first is second or (hasattr(first, "equals") and first.equals(second)):
        return np.zeros((0, 1), int)
    import pandas as pd

    both = np.stack(np.broadcast_arrays(_as_objects(first), _as_objects(second)))
    codes = pd.factorize(both.reshape(-1))[0].reshape(both.shape)
    return np.argwhere(codes[0] != codes[1])


def stacked_axes(items: Sequence[Given]) -> tuple[Axis, ...]:
    """The axes of a list of `items`. Each item may have labels of its own, as the groups of a table do."""
    if not any(item.axes for item in items):
        return ()
    shape = items[0].shape
    dimensions = {tuple(axis.dimension for axis in item.axes) for item in items if any(a.dimension for a in item.axes)}
    if len(dimensions) > 1:
        first, second, *_ = sorted(dimensions, key=str)
        raise ValueError(f"{items[0].name} holds arrays with the dimensions {first} and {second}: make them alike")

    def stacked(position: int) -> Axis:
        axes = [item.axes[position] if item.axes else Axis() for item in items]
        labels = [axis.labels for axis in axes if axis.labels is not None]
        dimension = next((axis.dimension for axis in axes if axis.dimension), None)
        if not any(len(_differences(labels[0], other)) for other in labels):
            return Axis(labels[0] if labels else None, dimension)
        # An item with no labels is matched by position, so it may as well have the first one's.
        labels = [labels[0] if axis.labels is None else axis.labels for axis in axes]
        return Axis(np.stack([np.broadcast_to(_as_objects(own), shape[: position + 1]) for own in labels]), dimension)

    return (Axis(), *map(stacked, range(len(shape))))


def check_aligned(arguments: Sequence[LabelledAxes], last: str = "rows") -> None:
    """Refuse arguments whose shapes broadcast but whose labels disagree. `last` names what their last axis counts."""
    labelled = [argument for argument in arguments if argument.axes]
    for argument in labelled:
        _check_shared_rows(argument, arguments)
    for i, later in enumerate(labelled):
        for earlier in labelled[:i]:
            _check_dimensions(earlier, later)
            for position in range(-1, -1 - min(len(earlier.axes), len(later.axes)), -1):
                _check_labels(earlier, later, position, last if position == -1 else "fits")


def _check_shared_rows(argument: LabelledAxes, arguments: Sequence[LabelledAxes]) -> None:
    """The items of a list that label their rows in different orders cannot all match one unlabelled design."""
    labels = argument.axes[-1].labels
    shared = next((other for other in arguments if len(other.shape) == 1 and not other.axes), None)
    if shared is None or labels is None or np.ndim(labels) < 2:
        return
    first, *others = labels.reshape(-1, labels.shape[-1]).tolist()
    if any(other != first and set(other) == set(first) for other in others):
        raise ValueError(
            f"the items of {argument.name} have their rows in different orders, but share {shared.name}. "
            f"Reindex them alike. {_BY_POSITION}"
        )


def _check_dimensions(earlier: LabelledAxes, later: LabelledAxes) -> None:
    ours, theirs = ([axis.dimension for axis in argument.axes] for argument in (earlier, later))
    for position in range(-1, -1 - min(len(ours), len(theirs)), -1):
        names = ours[position], theirs[position]
        is_paired = earlier.shape[position] > 1 and later.shape[position] > 1
        if is_paired and None not in names and names[0] != names[1]:
            raise ValueError(
                f"the dimension {quoted(names[1])} of {later.name} would be matched with {quoted(names[0])} of "
                f"{earlier.name}, as axes line up from the last. Use .transpose to put the dimensions in one order, "
                f"or .rename if they are the same. {_BY_POSITION}"
            )


def _check_labels(earlier: LabelledAxes, later: LabelledAxes, position: int, what: str) -> None:
    ours = earlier.axes[position]
    theirs = later.axes[position]
    if ours.labels is None or theirs.labels is None or earlier.shape[position] != later.shape[position]:
        return
    differences = _differences(ours.labels, theirs.labels)
    if not len(differences):
        return
    first, second = np.broadcast_arrays(_as_objects(ours.labels), _as_objects(theirs.labels))
    at = tuple(differences[0])
    shown = [_shown(labels[at]) for labels in (first, second)]
    raise ValueError(
        f"{earlier.name} and {later.name} label their {what} differently: at position {at[-1]:,}, {earlier.name} has "
        f"{shown[0]} and {later.name} has {shown[1]}. {_advice(earlier.name, ours, later.name, theirs)}"
    )


def _shown(label: object) -> str:
    return quoted(label) if isinstance(label, str) else quoted(label)[1:-1]


def _advice(earlier: str, ours: Axis, later: str, theirs: Axis) -> str:
    can_reindex = ours.keyword and theirs.keyword and theirs.keyword.isidentifier() and theirs.labels.is_unique
    if not (can_reindex and earlier.isidentifier() and theirs.labels.isin(ours.labels).any()):
        return f"Give {later} the same labels in the same order. {_BY_POSITION}"
    is_pandas = ours.dimension is None and ours.keyword in ("index", "columns")
    source = ours.keyword if is_pandas else f"indexes[{ours.keyword!r}]"
    return f"To match them by label, give {later} as .reindex({theirs.keyword}={earlier}.{source}). {_BY_POSITION}"


def names_on(axes: tuple[Axis, ...], position: int) -> tuple[str | int, ...] | None:
    """The labels of one axis, if they are text or whole numbers that all of a list's items share."""
    labels = axes[position].labels if axes else None
    if labels is None or labels.ndim > 1:
        return None
    names = tuple(labels.tolist())
    return names if all(isinstance(name, str | int) for name in names) else None


def check_order(given: Given, expected: Sequence[object]) -> None:
    """Refuse an argument whose last axis has some of the `expected` labels, but not each in its place."""
    labels = given.axes[-1].labels if given.axes else None
    if labels is None:
        return
    known = set(expected)
    for line in _as_objects(labels).reshape(-1, len(expected)) if known else ():
        for position, (label, wanted) in enumerate(zip(line, expected, strict=True)):
            if label in known and label != wanted:
                raise ValueError(
                    f"{given.name} has {_shown(label)} at position {position}, but the fit has it at "
                    f"{list(expected).index(label)}. Put the columns in the fit's order. {_BY_POSITION}"
                )
        strangers = [(label, wanted) for label, wanted in zip(line, expected, strict=True) if label != wanted]
        if 0 < len(strangers) < len(expected) and strangers[0][1] != "Intercept":
            found, wanted = map(_shown, strangers[0])
            raise ValueError(f"{given.name} has {found} where the fit has {wanted}. {_BY_POSITION}")
