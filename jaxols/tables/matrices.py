"""A matrix of responses beside a sheet of samples, and another of weights. They are matched by their labels."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from jaxols.arrays.inputs import check_weights
from jaxols.files import Files
from jaxols.messages import counted, quoted, some
from jaxols.runtime import chunks, memory, threads
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.given import Given
from jaxols.tables import intake
from jaxols.tables.beside import Beside, Samples
from jaxols.tables.frames import Data, Frame
from jaxols.tables.keys import key_text
from jaxols.tables.request import ends_as_file

if TYPE_CHECKING:
    import pandas as pd

Matrix: TypeAlias = Data | ArrayLike | Files | os.PathLike[str]
"""A table, array or file of numbers, with the samples as its columns or as its rows."""

_NAMELESS = ("", "column1", "__index_level_0__")  # what row names are called when they are read from a file


class _Read(NamedTuple):
    """A matrix as it was given. An axis without labels has None."""

    values: np.ndarray
    rows: "pd.Index | None"
    columns: "pd.Index | None"

    @property
    def turned(self) -> "_Read":
        return _Read(self.values.T, self.columns, self.rows)


class _Matched(NamedTuple):
    """A matrix with the samples as its columns."""

    matrix: _Read
    order: np.ndarray  # its column for each row of the sheet
    samples: Samples
    is_as_given: bool  # neither turned nor reordered


def is_file_name(value: object) -> bool:
    """Whether `value` is text that ends as a table's file does, and names a file."""
    return isinstance(value, str) and ends_as_file(value) and os.path.isfile(value)


def is_matrix(value: object) -> bool:
    """Whether an argument holds numbers of its own, where others name columns."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], list | tuple | np.ndarray)
    has_columns = nw.dependencies.is_polars_lazyframe(value) or len(getattr(value, "shape", ())) > 1
    return has_columns or isinstance(value, Files | os.PathLike) or is_file_name(value)


def _every_column(files: Files) -> list[str]:
    """Those of the files, after any row names or saved index."""
    names, listed = files.all_names, files.names
    index = [name for name in names if name not in set(listed)] if len(names) != len(listed) else []
    # A nameless column holds row names only if it is the first.
    return [name for name in index if name or names[0] == ""][:1] + listed


def _whole(files: Files, names: Sequence[str], labels: Sequence[str]) -> pa.Table:
    numeric = set(names) - set(labels)
    return pa.concat_tables(files.batches({name: name for name in names}, labels, numeric))


def sheet_of(files: Files) -> Frame:
    """The files' columns as they are spelt, among which the samples' labels are looked for."""
    names = _every_column(files)
    return Frame(_whole(files, names, names))


def _texts(labels: "pd.Index | np.ndarray") -> list[str]:
    return [label if type(label) is str else key_text(label) for label in labels.tolist()]


def _candidates(sheet: Frame) -> Iterator[Samples]:
    """What may label the samples: the index, and then each column that has no value twice."""
    if sheet.index is not None:
        yield Samples(str(sheet.index.name or "sample"), np.asarray(sheet.index))
    table = nw.from_native(sheet.native, eager_only=True)
    for name, dtype in table.schema.items():
        if dtype.is_float() or dtype.is_nested():
            continue
        labels = np.asarray(table.get_column(name).to_numpy())
        labels = labels.astype("M8[us]") if labels.dtype.kind == "M" else labels
        if len(set(_texts(labels))) == len(labels):
            yield Samples("sample" if name in _NAMELESS else name, labels)


def _is_a_sample(label: str, sheet: Frame) -> bool:
    return any(label in _texts(samples.labels) for samples in _candidates(sheet))


def _are_the_samples(labels: np.ndarray, sheet: Frame) -> bool:
    texts = set(_texts(labels)) if len(labels) == len(sheet) else None
    return any(texts == set(_texts(samples.labels)) for samples in _candidates(sheet))


def _numbers(name: str, given: object) -> Given:
    try:
        return meanings.numbers(name, given)
    except TypeError:
        table = nw.from_native(given, pass_through=True)
        schema = table.schema if isinstance(table, nw.DataFrame) else {}
        if others := [column for column, dtype in schema.items() if not (dtype.is_numeric() or dtype == nw.Boolean)]:
            raise TypeError(
                f"{name} must hold only numbers besides its labels, but has other values in {some(others)}. Leave out "
                "any annotation, and join it to the results afterwards"
            ) from None
        raise


def _labels_and_rest(table: nw.DataFrame, sheet: Frame) -> tuple["pd.Index | None", object]:
    """The first column if it labels the rows, as it does in a table with no index; and the rest of the table."""
    import pandas as pd

    native = table.to_native()
    if not table.shape[1] or (isinstance(native, pd.DataFrame) and native.index.name is not None):
        return None, native
    first = table[:, 0]
    if first.dtype.is_integer():  # which may as well be counts
        is_spare = table.shape[1] == len(sheet) + 1 or _are_the_samples(first.to_numpy(), sheet)
        is_key = first.name in sheet.names or (is_spare and first.is_unique().all())
        holds_labels = is_key and not _is_a_sample(str(first.name), sheet)
    else:
        holds_labels = not (first.dtype.is_numeric() or first.dtype == nw.Boolean)
    return (pd.Index(first.to_numpy()), table[:, 1:].to_native()) if holds_labels else (None, native)


def _read(name: str, given: Matrix, sheet: Frame) -> _Read:
    import pandas as pd

    rows = None
    numbers = given
    if isinstance(given, Files | os.PathLike | str):
        files = given if isinstance(given, Files) else Files(given)
        names = _every_column(files)
        labels = [] if _is_a_sample(names[0], sheet) else names[:1]
        table = _whole(files, names, labels)
        rows = pd.Index(table[0].to_pandas()) if labels else None
        numbers = table.drop_columns(labels)
    elif isinstance(given, pd.DataFrame):
        if isinstance(given.index, pd.RangeIndex) and given.columns.is_unique:
            rows, numbers = _labels_and_rest(nw.from_native(given, eager_only=True), sheet)
    elif isinstance(nw.from_native(given, pass_through=True), nw.DataFrame | nw.LazyFrame):
        rows, numbers = _labels_and_rest(nw.from_native(intake.frame_of(given).native, eager_only=True), sheet)
    found = _numbers(name, numbers)
    if len(found.shape) != 2 or not found.shape[0] * found.shape[1]:
        hint = "; for a cube, fit an xarray with dim" if len(found.shape) > 2 else ""
        raise ValueError(f"{name} must be a matrix with some rows and columns, but its shape is {found.shape}{hint}")
    own_rows, columns = [None if a.labels is None else pd.Index(a.labels) for a in found.axes] or [None, None]
    return _Read(np.asarray(found.whole().filled()), own_rows if rows is None else rows, columns)


def _order(wanted: list[str], labels: list[str]) -> np.ndarray | None:
    """Where each of the `wanted` labels is, if the `labels` are the same ones and that is unambiguous."""
    if wanted == labels:
        return np.arange(len(labels))
    position = {label: i for i, label in enumerate(labels)}
    if len(position) == len(labels) == len(wanted) and position.keys() == set(wanted):
        return np.array([position[label] for label in wanted])
    return None


def _differences(name: str, labels: list[str], other: str, wanted: list[str]) -> str:
    phrases = []
    for owner, own, others in ((name, labels, set(wanted)), (other, wanted, set(labels))):
        if alone := [label for label in own if label not in others]:
            phrases.append(f"only {owner} has {some(alone)}")
        if twice := [label for label, count in Counter(own).items() if count > 1]:
            phrases.append(f"{owner} repeats {some(twice)}")
    return "; ".join(phrases)


def _only_counts(labels: "pd.Index | None") -> bool:
    import pandas as pd

    return isinstance(labels, pd.RangeIndex)


def _in_common(axes: Sequence["pd.Index | None"], sheet: Frame) -> tuple[int, list[str], list[str]]:
    """The most labels that one of the `axes` shares with the sheet, and the labels of both."""
    pairs = [(_texts(axis), _texts(own.labels)) for axis in axes if axis is not None for own in _candidates(sheet)]
    scored = ((len(set(labels) & set(wanted)), labels, wanted) for labels, wanted in pairs)
    return max(scored, key=lambda found: found[0], default=(0, [], []))


def _mismatch(name: str, matrix: _Read, sheet: Frame) -> ValueError:
    axes = [matrix.columns, matrix.rows]
    _, labels, wanted = _in_common([axis for axis in axes if not _only_counts(axis)] or axes, sheet)
    if not labels:
        return ValueError(
            f"{name} has shape {matrix.values.shape}, but data has {counted(len(sheet), 'row')}. Without labels to "
            f"match, it must be an array of shape (responses, {len(sheet)})"
        )
    return ValueError(
        f"neither the columns nor the rows of {name} are the samples of data: "
        f"{_differences(name, labels, 'data', wanted)}. Give both the same samples, in any order"
    )


def _has_own_labels(sheet: Frame) -> bool:
    """Whether the index is meant as labels. Nameless integers may be no more than the rows' numbers."""
    return sheet.index is not None and (sheet.index.name is not None or sheet.index.dtype.kind not in "iu")


def _by_label(name: str, matrix: _Read, sheet: Frame) -> _Matched | None:
    if matrix.columns is None or len(matrix.columns) != len(sheet):
        return None
    labels = _texts(matrix.columns)
    found = None
    for samples in _candidates(sheet):
        if (order := _order(_texts(samples.labels), labels)) is None:
            continue
        if found is not None and (order != found.order).any():
            is_index = sheet.index is not None and _texts(sheet.index) == _texts(found.samples.labels)
            first = "the row numbers" if is_index else quoted(found.samples.name)
            raise ValueError(
                f"{first} and {quoted(samples.name)} of data both hold the labels of "
                f"{name}, in different orders. Make the right one the index, or leave the other out"
            )
        found = found or _Matched(matrix, order, samples, bool((order == np.arange(len(order))).all()))
        if _has_own_labels(sheet) and _texts(sheet.index) == _texts(samples.labels):
            break
    return found


def _by_position(matrix: _Read, sheet: Frame) -> _Matched | None:
    if matrix.columns is not None or matrix.values.shape[1] != len(sheet):
        return None
    labels = np.arange(len(sheet)) if sheet.index is None else np.asarray(sheet.index)
    return _Matched(matrix, np.arange(len(sheet)), Samples("sample", labels), True)


def _matched(name: str, given: Matrix, sheet: Frame) -> _Matched:
    matrix = _read(name, given, sheet)
    if found := _by_label(name, matrix, sheet) or _by_position(matrix, sheet):
        return found
    if matrix.columns is not None:
        found = _by_label(name, matrix.turned, sheet) or _by_position(matrix.turned, sheet)
    # Rows that are only counted match by chance in a square matrix whose columns were meant to.
    is_by_chance = len(matrix.values) == matrix.values.shape[1] and (matrix.rows is None or _only_counts(matrix.rows))
    if found is None or (is_by_chance and _in_common([matrix.columns], sheet)[0]):
        raise _mismatch(name, matrix, sheet)
    return found._replace(is_as_given=False)


def _arranged(values: np.ndarray, rows: np.ndarray | None, columns: np.ndarray) -> np.ndarray:
    """A copy as contiguous floats, so that a later edit of the matrix changes no result."""
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    memory.require(values.size * np.dtype(dtype).itemsize, "copying the matrix", "Fit a part of it at a time.")
    result = np.empty(values.shape, dtype)
    is_in_order = (columns == np.arange(len(columns))).all()

    def copy(span: slice) -> None:
        part = values[span if rows is None else rows[span]]
        result[span] = part if is_in_order else part[:, columns]

    list(threads.in_parallel(copy, chunks.spans(len(values), max(2**16 // len(columns), 16))))
    return result


def _weights_for(responses: _Matched, weights: _Matched) -> np.ndarray:
    wanted = responses.matrix.rows
    labels = weights.matrix.rows
    rows = None
    if weights.matrix.columns is None and labels is None and not responses.is_as_given:
        raise ValueError(
            "weights has no labels, and responses was turned or reordered to match data, so their cells may not "
            "correspond. Give weights the labels of responses"
        )
    if wanted is not None and labels is not None and not wanted.equals(labels):
        if (rows := _order(_texts(wanted), _texts(labels))) is None:
            differences = _differences("weights", _texts(labels), "responses", _texts(wanted))
            raise ValueError(f"weights must have the same responses as responses: {differences}")
    elif len(weights.matrix.values) != len(responses.matrix.values):
        counts = (len(matched.matrix.values) for matched in (weights, responses))
        raise ValueError("weights has {:,} responses, but responses has {:,}".format(*counts))
    arranged = _arranged(weights.matrix.values, rows, weights.order)
    check_weights(arranged)
    return arranged


def read(responses: Matrix, weights: Matrix | None, sheet: Frame) -> tuple[Sequence[object], Beside]:
    """The labels of the responses, and the matrices as (responses, rows of the `sheet`)."""
    found = _matched("responses", responses, sheet)
    beside = Beside(
        responses=_arranged(found.matrix.values, None, found.order),
        weights=None if weights is None else _weights_for(found, _matched("weights", weights, sheet)),
        samples=found.samples,
    )
    return range(len(found.matrix.values)) if found.matrix.rows is None else found.matrix.rows.tolist(), beside
