"""Takes an argument as numbers, as clusters or as times, and refuses what cannot mean that."""

import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxols.messages import quoted
from jaxols.runtime.context import Array
from jaxols.runtime.intake.containers import read
from jaxols.runtime.intake.given import Given, Part

_FLOAT64_EPS = 2.0**-52
_FLOAT32_EPS = 2.0**-23
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")
YEAR_FIRST = re.compile(r"\d{4}\D?\D?\d*")  # such as 2024Q1, which sorts as text if all are equally long


def is_narrow_float(dtype: np.dtype) -> bool:
    """Whether a type of numbers or times has fewer bits than float64, and is not an integer."""
    return dtype.itemsize < 8 and dtype.kind not in "iub"


def is_single(dtypes: Sequence[np.dtype]) -> bool:
    """float32 is asked for by a narrow float, unless other data is float64."""
    return any(map(is_narrow_float, dtypes)) and all(dtype.char not in "dg" for dtype in dtypes)


def rounding_of(dtype: np.dtype) -> float:
    """The relative rounding of values of this type, as `Spec.rounding` wants it."""
    if not is_narrow_float(dtype):
        return _FLOAT64_EPS
    # The solver allows twice this. With fewer bits than float32's, there is no room for more than one rounding.
    return _FLOAT32_EPS if dtype.itemsize == 4 else float(jnp.finfo(dtype).eps) / 4


def measurements(name: str, value: object) -> Given:
    """An argument that holds real numbers, dates or durations."""
    given = read(name, value)
    first = given.parts[0]
    if len(given.parts) == 1 and first.values.dtype.char in "dfel" and not first.is_categorical:
        return given
    parts = (_measured(_subject(given, position), part) for position, part in enumerate(given.parts))
    return given._replace(parts=tuple(parts))


def numbers(name: str, value: object) -> Given:
    """An argument that holds real numbers."""
    given = measurements(name, value)
    if any(part.values.dtype.kind in "mM" for part in given.parts):
        raise TypeError(f"{name} must hold numbers, not times: subtract a date and divide by a duration")
    return given


def as_numbers(name: str, value: object) -> Array:
    """An argument's real numbers as one array, with NaN for those that are missing."""
    return numbers(name, value).whole().filled()


def _subject(given: Given, position: int) -> str:
    """The argument, or its column if each part is one."""
    labels = given.axes[-1].labels if given.axes else None
    is_one_column = len(given.shape) > 1 and len(given.parts) == given.shape[-1]
    if is_one_column and labels is not None and np.ndim(labels) == 1:
        return f"column {quoted(labels[position])} of {given.name}"
    return f"column {position} of {given.name}" if len(given.parts) > 1 else given.name


def _measured(subject: str, part: Part) -> Part:
    values = part.values
    dtype = part.values.dtype
    if part.is_categorical:
        raise TypeError(
            f"{subject} holds categories, which are not numbers. For a term for each category, use jaxols.fit on a "
            "table; if they stand for numbers, convert them to a numeric type."
        )
    if dtype.kind in "OUST":
        raise _not_numbers(subject, values)
    if dtype.kind not in "fiubmM" and not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"{subject} must hold real numbers, not {dtype}")
    if dtype.itemsize <= 8:
        return part
    with np.errstate(over="ignore"):
        rounded = values.astype(float)
    if not np.array_equal(rounded, values, equal_nan=True):
        raise TypeError(f"{subject} holds {dtype} values that float64 would round. To round them, use .astype(float)")
    return Part(rounded)


def _not_numbers(subject: str, values: np.ndarray) -> TypeError:
    present = [value for value in values.reshape(-1).tolist() if value is not None]
    text = next((value for value in present if isinstance(value, str | bytes)), None)
    if text is not None:
        return TypeError(f"{subject} must hold real numbers, not text such as {quoted(text)}; for text use jaxols.fit")
    types = sorted({type(value).__name__ for value in present}) or [str(values.dtype)]
    if types == ["int"]:
        return TypeError(f"{subject} holds integers of more than 64 bits: subtract one of them, or convert to floats")
    return TypeError(f"{subject} must be an array of real numbers or of one kind of times, not of {', '.join(types)}")


def _labels(name: str, value: object) -> Given:
    if isinstance(value, str):
        raise TypeError(f"{name} must be an array here, not {value!r}; column names are for jaxols.fit")
    return read(name, value)


def _factorised(name: str, values: np.ndarray) -> tuple[Part, np.ndarray]:
    """Each value's position among the distinct ones, and those."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(values.astype(object).reshape(-1))
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers, times or text: {error}") from error
    codes = codes.reshape(values.shape)
    return Part(codes).without(codes < 0), distinct


def _sortable(name: str, part: Part) -> Part:
    """Numbers or times, which are compared as they are, whatever their precision."""
    return part if part.values.dtype.kind == "f" else _measured(name, part._replace(is_categorical=False))


def clusters(name: str, value: object) -> Given:
    """An argument of labels, as numbers or times that are equal where those are."""
    given = _labels(name, value)
    part = given.whole()
    part = _factorised(name, part.values)[0] if part.values.dtype.kind in "OUST" else _sortable(name, part)
    return given._replace(parts=(part,))


def times(name: str, value: object) -> Given:
    """An argument that orders rows, as numbers or times in the same order."""
    given = _labels(name, value)
    part = given.whole()
    if part.values.dtype.kind not in "OUST":
        return given._replace(parts=(_sortable(name, part),))
    codes, distinct = _factorised(name, part.values)
    part = Part(_times_of_labels(name, distinct)[codes.values]) if len(distinct) else codes
    return given._replace(parts=(part if codes.missing is None else part.without(codes.missing),))


def _times_of_labels(name: str, labels: np.ndarray) -> np.ndarray:
    """The dates that distinct labels spell, or else their ranks."""
    text: list[Any] = [label for label in labels if isinstance(label, str | bytes)]
    is_all_text = all(isinstance(label, str) for label in labels)
    try:
        if text and is_all_text and all(map(ISO_DATE.fullmatch, text)):
            return np.array(text, "M8[us]")
        if not text or (is_all_text and all(map(YEAR_FIRST.fullmatch, text)) and len(set(map(len, text))) == 1):
            return np.argsort(np.argsort(labels))
    except (TypeError, ValueError):  # no such date, or objects that have no order
        pass
    raise TypeError(
        f"{name} holds labels, such as {quoted((text or labels)[0])}, whose order in time is not known. "
        "Convert them to dates or numbers."
    )
