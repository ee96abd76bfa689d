"""Named tuples of arrays in a file, by the names of their fields. Their annotations say which tuple holds which."""

from typing import Any, TypeVar, get_args

import numpy as np

from jaxols.messages import some
from jaxols.results.storage.archive import Json, Reader, TooNew, Writer

T = TypeVar("T")


def encode(tree: Any, writer: Writer, name: str) -> Json:
    """The JSON for a named tuple or an array, whose members are named after `name`."""
    if tree is None:
        return None
    if not isinstance(tree, tuple):
        return writer.array(np.asarray(tree), name)
    fields = tree._asdict().items()  # type: ignore[attr-defined]
    return {field: encode(value, writer, f"{name}/{field}") for field, value in fields}


def decode(kind: type[T], saved: Json, reader: Reader, fits: int) -> T:
    """The named tuple that `encode` was given. Its arrays must have so many `fits`, or one, on their last axis."""
    annotations = kind.__annotations__
    if unknown := [field for field, value in saved.items() if field not in annotations and value is not None]:
        raise TooNew(f"it holds {some(unknown)}, which this version does not know")
    fields: dict[str, object] = {}
    for field in annotations.keys() & saved.keys():  # a field that was added since has its default
        options = get_args(annotations[field]) or (annotations[field],)
        inner = next((option for option in options if hasattr(option, "_fields")), None)
        if saved[field] is None:
            fields[field] = None
        elif inner is None:
            fields[field] = per_fit(saved[field], reader, fits)
        else:
            fields[field] = decode(inner, saved[field], reader, fits)
    return kind(**fields)


def per_fit(name: str, reader: Reader, fits: int) -> np.ndarray:
    """An array of numbers with so many `fits`, or one, on its last axis."""
    values = reader.array(name)
    if values.dtype.kind not in "biuf" or values.shape[-1:] not in ((), (1,), (fits,)):
        raise ValueError(f"{name} does not hold numbers for {fits:,} fits")
    return values
