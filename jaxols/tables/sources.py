"""Chooses how the data of a call is read: whole, or a part at a time."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from jaxols.files import Files
from jaxols.inference.covariance import HAC
from jaxols.runtime.free_memory import available_memory
from jaxols.tables import frames
from jaxols.tables.frames import Frame
from jaxols.tables.in_memory import InMemory
from jaxols.tables.request import Request, request_for
from jaxols.tables.streaming import transforms
from jaxols.tables.streaming.parts import DaskParts, FileParts, Parts
from jaxols.tables.streaming.table import Streamed, refuse

Table: TypeAlias = InMemory | Streamed

BATCH_VALUES = 2**23
"""Files are read in batches of at most this many values, and are simply loaded if they hold no more."""

_WORD = re.compile(r"""`([^`]+)`|Q\(\s*['"](.+?)['"]|([^\W\d][\w.]*+)(?!\s*\()""")


def _is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "columns")


def _as_files(data: Any) -> Files | None:
    if isinstance(data, Files):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    return Files(data) if all(isinstance(path, str | os.PathLike) for path in paths) else None


def _spelt_as_asked(files: Files, formula: Any, options: dict[str, Any]) -> dict[str, str]:
    """The file's columns, by the names that the call uses for them: a header may differ in case or spaces."""
    cov = options.get("cov")
    asked = [next(filter(None, match)) for match in _WORD.findall(formula)] if isinstance(formula, str) else []
    for value in (*options.values(), getattr(cov, "by", None), getattr(cov, "time", None)):
        asked += [name for name in (value if isinstance(value, list | tuple) else [value]) if isinstance(name, str)]
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(asked):
        if (column := files.match(name)) is not None:
            spellings.setdefault(column, []).append(name)
    return {name: column for column in files.names for name in spellings.get(column, [column])}


def _open_files(
    files: Files, formula: str, scope: dict[str, Any], options: dict[str, Any]
) -> tuple[Request, Callable[[], Any]]:
    columns = _spelt_as_asked(files, formula, options)
    request = request_for(list(columns), formula, scope, **options)
    responses = [factor.name for factor in request.formula.responses if factor.code is None]
    wanted = {name: columns[name] for name in request.columns}
    rows = min(2**20, max(BATCH_VALUES // len(wanted), 1))
    numeric = [*responses, *filter(None, [request.weights])]
    levels = [factor.columns[0] for factor in request.formula.factors if factor.is_factor_of_column]
    computed = {name for f in request.formula.factors if not f.is_factor_of_column for name in f.columns}
    keys = [name for name in (*request.by, *request.clusters, *levels) if name not in {*numeric, *computed}]
    return request, partial(files.batches, wanted, keys, numeric, rows)


def _loaded(what: str, batches: Iterator[pa.Table]) -> Frame:
    tables, size = [], 0
    for table in batches:
        tables.append(table)
        size += table.nbytes
        if size > available_memory() // 2:
            raise ValueError(f"{what} needs its columns in memory, and these files hold more than half of it")
    return Frame(pa.concat_tables(tables), as_pandas=True)


def load(what: str, data: Any, formula: str, scope: dict[str, Any], **options: Any) -> tuple[Request, Frame]:
    """The whole table, for a feature (`what`) that cannot do with less."""
    if _is_dask(data):
        refuse(what)
    if (files := _as_files(data)) is not None:
        request, batches = _open_files(files, formula, scope, options)
        return request, _loaded(what, batches())
    frame = Frame(frames.as_table(data))
    return request_for(frame.names, formula, scope, **options), frame


def _obstacle(request: Request, parts: Parts) -> str | None:
    factors = [*request.formula.responses, *request.formula.factors]
    return "HAC" if isinstance(request.cov, HAC) else transforms.obstacle(factors, parts)


def open_table(data: Any, formula: str, scope: dict[str, Any], **options: Any) -> Table:
    if _is_dask(data):
        request = request_for(list(data.columns), formula, scope, **options)
        parts = DaskParts(data[request.columns])
        if obstacle := _obstacle(request, parts):
            refuse(obstacle)
        return Streamed(request, parts, request.columns)
    if (files := _as_files(data)) is None:
        return InMemory(*load("fit", data, formula, scope, **options))

    request, batches = _open_files(files, formula, scope, options)
    reading = batches()
    opened: list[pa.Table] = []
    while sum(map(len, opened)) * len(request.columns) <= BATCH_VALUES:
        if (table := next(reading, None)) is None:
            return InMemory(request, _loaded("fit", iter(opened)))
        opened = [*filter(len, opened), table]
    file_parts = FileParts(batches, opened, reading)
    if obstacle := _obstacle(request, file_parts):
        return InMemory(request, _loaded(obstacle, itertools.chain(opened, reading)))
    return Streamed(request, file_parts, request.columns)
