"""Parquet files, read with pyarrow."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from jaxols.files.locating import File
from jaxols.files.names import Header, Wanted
from jaxols.messages import printable, quoted

_BUFFER_BYTES = 2**20  # for each column, so that a huge row group is not read at once


@contextmanager
def _opened(file: File, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file.path, pre_buffer=False, buffer_size=buffer_size) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        file.check_unchanged()
        raise ValueError(f"{file.label} is cut short, damaged or not Parquet: {printable(error)}") from None


def _common(kinds: Collection[pa.DataType]) -> pa.DataType:
    if len(kinds) > 1:
        kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive")[0].type


class ParquetFiles:
    def __init__(self, files: Sequence[File]) -> None:
        self._files, self._schemas = files, []
        for file in files:
            with _opened(file) as parquet:
                self._schemas.append(parquet.schema_arrow)
        self.headers = [Header(s.names, f.label) for s, f in zip(self._schemas, files, strict=True)]

    def _type(self, column: str) -> pa.DataType:
        found: dict[pa.DataType, str] = {}
        for file, schema, header in zip(self._files, self._schemas, self.headers, strict=True):
            found.setdefault(schema.field(header.position(column)).type, file.label)
        try:
            return _common(found)
        except pa.ArrowException:
            kinds = " but ".join(f"{kind} in {label}" for kind, label in found.items())
            raise TypeError(f"column {quoted(column)} holds {kinds}; give it one type") from None

    def schema(self, wanted: Sequence[Wanted]) -> pa.Schema:
        return pa.schema({want.name: self._type(want.column) for want in wanted})

    def tables(self, index: int, wanted: Sequence[Wanted], schema: pa.Schema, rows: int) -> Iterator[pa.Table]:
        file, header = self._files[index], self.headers[index]
        own = [header.names[header.position(want.column)] for want in wanted]
        with _opened(file, _BUFFER_BYTES if len(own) < 256 else 0) as parquet:
            # A reader over several row groups keeps the bytes of those it has finished.
            for groups in _row_groups(parquet.metadata, rows):
                for batch in parquet.iter_batches(rows, groups, list(dict.fromkeys(own))):
                    table = pa.table([batch.column(name) for name in own], schema.names)
                    yield table if table.schema == schema else _converted(table, schema, file)


def _converted(table: pa.Table, schema: pa.Schema, file: File) -> pa.Table:
    try:
        return table.cast(schema)
    except pa.ArrowException as error:
        raise TypeError(f"{file.label} does not fit the other files' types: {printable(error)}") from None


def _row_groups(metadata: pq.FileMetaData, rows: int) -> Iterator[list[int]]:
    """Runs of row groups with at most `rows` rows, or one larger group."""
    groups: list[int] = []
    count = 0
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).num_rows
        if groups and count + size > rows:
            yield groups
            groups, count = [], 0
        groups.append(group)
        count += size
    if groups:
        yield groups
