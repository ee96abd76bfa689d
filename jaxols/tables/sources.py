"""Chooses how the data of a call is read: whole, or a part at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, cast

import pyarrow as pa

from jaxols.files import Files
from jaxols.formulas.hints import MissingColumn
from jaxols.formulas.reach import NeedsWholeTable, Use
from jaxols.inference.errors import Needs
from jaxols.runtime import memory
from jaxols.tables import intake, matrices
from jaxols.tables.beside import Beside, MatrixResponses
from jaxols.tables.frames import Frame
from jaxols.tables.in_memory import InMemory
from jaxols.tables.projected import Projected
from jaxols.tables.request import Call, Request, request_for
from jaxols.tables.streaming import transforms
from jaxols.tables.streaming.layout import refuse
from jaxols.tables.streaming.parts import DaskParts, FileParts, Parts
from jaxols.tables.streaming.table import Streamed

if TYPE_CHECKING:
    import dask.dataframe as dd

Table: TypeAlias = InMemory | Streamed

BATCH_VALUES = 2**23
"""Files are read in batches of at most this many values, and are simply loaded if they hold no more."""


def _is_dask(data: object) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "columns")


def _as_files(data: object) -> Files | None:
    if isinstance(data, Files):
        return data
    if isinstance(data, str | os.PathLike):
        return Files(data)
    is_list = isinstance(data, list | tuple) and len(data) > 0
    paths = list(cast(Sequence[str], data)) if is_list else []
    return Files(paths) if paths and all(isinstance(path, str | os.PathLike) for path in paths) else None


def _request_for_files(files: Files, call: Call, not_in_dot: Sequence[str]) -> tuple[Request, dict[str, str]]:
    """The request, and the file's column for each name. A header may differ from the call in case or spaces."""
    spellings: dict[str, list[str]] = {column: [] for column in files.names}

    def add(name: object) -> bool:
        if not isinstance(name, str) or name in spellings:
            return False
        column = files.match(name)
        if column is None or name in spellings.setdefault(column, []):
            return False
        spellings[column].append(name)
        return True

    listed = call.responses if isinstance(call.responses, list | tuple) else [call.responses]
    for name in (*(name for _, name in call.named_columns()), *listed):
        add(name)
    while True:  # only a name that means nothing else is looked for, so the caller's N is not the file's n
        columns = {name: column for column, others in spellings.items() for name in (*others, column)}
        try:
            return request_for(
                call, list(columns), [*not_in_dot, *(name for name in spellings if spellings[name])]
            ), columns
        except MissingColumn as error:
            if not any(map(add, error.spellings)):
                raise


def _open_files(
    files: Files, call: Call, not_in_dot: Sequence[str] = ()
) -> tuple[Request, Callable[[], Iterator[pa.Table]]]:
    request, columns = _request_for_files(files, call, not_in_dot)
    responses = [factor.name for factor in request.of_columns.formula.responses if factor.node is None]
    wanted = {name: columns[name] for name in request.columns or files.names[:1]}  # which counts the rows
    rows = min(2**20, max(BATCH_VALUES // len(wanted), 1))
    numeric = [*responses, *filter(None, [request.weights])]
    levels = [factor.columns[0] for factor in request.formula.factors if factor.is_factor_of_column]
    levels += [
        factor.columns[0] for factor in request.formula.effect_factors if factor.is_factor_of_column or not factor.node
    ]
    computed = {name for f in request.formula.factors if not f.is_factor_of_column for name in f.columns}
    labels = {*request.by, *request.unit, *request.clusters, *levels} - {*numeric, *computed}
    return request, partial(files.batches, wanted, labels & {*request.by}, numeric, rows, labels)


def _loaded(what: str, batches: Iterator[pa.Table]) -> Frame:
    tables = []
    size = 0
    for table in batches:
        tables.append(table)
        size += table.nbytes
        memory.require(size, f"{what} needs its columns in memory, and working on them", "Fit fewer rows at a time.")
    return Frame(pa.concat_tables(tables), as_pandas=True)


def _load(what: str, data: object, call: Call, not_in_dot: Sequence[str] = ()) -> tuple[Request, Frame]:
    """The whole table, for a feature (`what`) that cannot do with less."""
    if _is_dask(data):
        refuse(what)
    if (files := _as_files(data)) is not None:
        request, batches = _open_files(files, call, not_in_dot)
        return request, _loaded(what, batches())
    frame = intake.frame_of(data)
    request = request_for(call, [*frame.names, *frame.index_names], [*not_in_dot, *frame.index_names])
    return request, intake.kept(frame, request.columns)


def in_memory(request: Request, frame: Frame, beside: Beside | None = None) -> InMemory:
    """The kind of table that the request's formula needs."""
    return (Projected if request.formula.is_projected else InMemory)(request, frame, beside=beside)


def _with_matrices(data: object, call: Call) -> InMemory:
    """The sheet of samples in `data`, with the call's matrices matched to its rows."""
    what = "a matrix of responses"
    has_weights = matrices.is_matrix(call.weights)
    if not matrices.is_matrix(call.responses):
        raise ValueError("a matrix of weights goes with a matrix of responses; otherwise name a column of weights")
    if _is_dask(data):
        refuse(what)
    files = _as_files(data)
    sheet = intake.frame_of(data) if files is None else matrices.sheet_of(files)
    labels, beside = matrices.read(call.responses, call.weights if has_weights else None, sheet)
    assert beside.samples is not None
    call = call._replace(responses=MatrixResponses(labels), weights=None if has_weights else call.weights)
    request, frame = _load(what, files or sheet.native, call, [beside.samples.name])
    return in_memory(request._replace(weight_matrix=has_weights), frame, beside)


def load_plain(what: str, data: object, call: Call, use: Use = Use.FIT) -> InMemory:
    """The whole table, for a feature (`what`) that has only plain least squares."""
    request, frame = _load(what, data, call)
    if request.formula.is_projected:
        raise ValueError(f"{what} has no absorbed effects or instruments; for a factor, add C(...) as a term")
    return InMemory(request, frame, use)


def _streamed(request: Request, parts: Parts) -> Streamed:
    if request.errors.needs is Needs.ORDER:
        raise NeedsWholeTable(request.errors.name)
    transforms.check(request.formula)
    return Streamed(request, parts, request.columns)


def _open_dask(data: "dd.DataFrame", call: Call) -> Streamed:
    if not all(isinstance(name, str) for name in data.columns):
        data = data.rename(columns={name: str(name) for name in data.columns})
    levels = Frame(data._meta).index_names
    request = request_for(call, [*data.columns, *levels], levels)
    data = data.reset_index() if set(levels) & set(request.columns) else data
    try:
        return _streamed(request, DaskParts(data[request.columns]))
    except NeedsWholeTable as obstacle:
        refuse(str(obstacle))


def open_table(data: object, call: Call) -> Table:
    """The table of a call: held in memory, or ready to be read in parts if it is large or spread over a cluster."""
    holds_numbers = getattr(getattr(call.responses, "dtype", None), "kind", "") == "f"
    if holds_numbers and not matrices.is_matrix(call.responses):
        raise TypeError("responses must name columns or be a matrix; for one response, add it to the table")
    if matrices.is_matrix(call.responses) or matrices.is_matrix(call.weights):
        return _with_matrices(data, call)
    if _is_dask(data):
        return _open_dask(cast("dd.DataFrame", data), call)
    if (files := _as_files(data)) is None:
        return in_memory(*_load("fit", data, call))

    request, batches = _open_files(files, call)
    reading = batches()
    opened: list[pa.Table] = []
    while sum(map(len, opened)) * len(request.columns) <= BATCH_VALUES:
        if (table := next(reading, None)) is None:
            return in_memory(request, _loaded("fit", iter(opened)))
        opened = [*filter(len, opened), table]
    parts = FileParts(batches, opened, reading)
    try:
        return _streamed(request, parts)
    except NeedsWholeTable as obstacle:
        return in_memory(request, _loaded(str(obstacle), parts.batches()))
