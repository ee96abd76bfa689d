"""Parquet and Feather files, whose columns have their types already."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from jaxols.files.conversions import Notation, conversion
from jaxols.files.locating import File, Kind
from jaxols.files.names import Header, Wanted
from jaxols.files.settings import Settings
from jaxols.files.survey import Survey
from jaxols.messages import printable, quoted

_BUFFER_BYTES = 2**20  # for each column, so that a huge row group is not read at once
_LISTED_ORDER = {b"jaxols.order": b"listed"}  # the levels keep the dictionary's order, though they are not ranked


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, TypeError) as error:  # the last from pandas' own types
        raise file.damaged(error) from None


def _parquet(file: File, buffer_size: int = 0) -> pq.ParquetFile:
    # In nanoseconds, Spark's timestamps would wrap around after the year 2262.
    return pq.ParquetFile(
        file.path,
        pre_buffer=False,
        buffer_size=buffer_size,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def _stored_batches(file: File, schema: pa.Schema, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    with _naming(file):
        if file.kind is Kind.FEATHER:
            options = pa.ipc.IpcReadOptions(included_fields=[schema.get_field_index(name) for name in names])
            with pa.OSFile(str(file.path)) as stream:
                feather = pa.ipc.open_file(stream, options=options)
                for batch in map(feather.get_batch, range(feather.num_record_batches)):
                    batch.validate(full=True)
                    yield batch
            return
        with _parquet(file, _BUFFER_BYTES if len(names) < 256 else 0) as parquet:
            # A reader over several row groups keeps the bytes of those it has finished.
            for groups in _row_groups(parquet.metadata, rows):
                yield from parquet.iter_batches(rows, groups, names)


def _row_groups(metadata: pq.FileMetaData, rows: int) -> Iterator[list[int]]:
    """Runs of row groups with at most `rows` rows, or one larger group."""
    groups: list[int] = []
    count = 0
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).num_rows
        if groups and count + size > rows:
            yield groups
            groups = []
            count = 0
        groups.append(group)
        count += size
    if groups:
        yield groups


def _without_views(column: pa.Array) -> pa.Array:
    """polars writes text to Feather as views, which few of pyarrow's functions accept."""
    if isinstance(column, pa.DictionaryArray) and pa.types.is_string_view(column.type.value_type):
        return pa.DictionaryArray.from_arrays(
            column.indices, _without_views(column.dictionary), ordered=column.type.ordered
        )
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


class _Stored:
    """One file, with what pandas noted in it of the table that it was written from."""

    def __init__(self, file: File) -> None:
        self.file = file
        with _naming(file):
            if file.kind is Kind.FEATHER:
                with pa.OSFile(str(file.path)) as stream:
                    self.schema = pa.ipc.open_file(stream).schema
            else:
                with _parquet(file) as parquet:
                    self.schema = parquet.schema_arrow
        noted = self.schema.pandas_metadata or {}
        self._noted = {column.get("field_name"): column for column in noted.get("columns", [])}
        self._stored = set(self.schema.names)
        names = [*self.schema.names, *(name for name in file.partition if name not in self._stored)]
        index = noted.get("index_columns", [])
        self.header = Header(names, file.label, {position for position, name in enumerate(names) if name in index})

    def own_name(self, column: str) -> str | None:
        """The name under which the file stores a column. It is None if only a folder's name holds the column."""
        name = self.header.names[self.header.position(column)]
        return name if name in self._stored else None

    def pandas_type(self, name: str) -> str | None:
        return self._noted.get(name, {}).get("pandas_type")

    def restored(self, name: str, column: pa.Array) -> pa.Array:
        """The column as pandas held it. Parquet stores periods as counts, and categories of numbers as numbers."""
        noted = self._noted.get(name, {})
        if str(noted.get("numpy_type")).startswith("period["):
            import pandas as pd

            counts = getattr(column, "storage", column).fill_null(pd.NaT.value).to_numpy()
            periods = pd.arrays.PeriodArray(counts, dtype=pd.api.types.pandas_dtype(noted["numpy_type"]))
            return pa.array(periods.to_timestamp())
        if self.pandas_type(name) == "categorical" and not pa.types.is_dictionary(column.type):
            return column.dictionary_encode()
        return _without_views(column)

    def field(self, name: str) -> pa.Field:
        stored = self.schema.field(name)
        is_enum = any(key.startswith(b"_PL_ENUM") for key in stored.metadata or {})  # older polars marks it only so
        is_listed = pa.types.is_dictionary(stored.type) and (is_enum or self.pandas_type(name) == "categorical")
        kind = self.restored(name, pa.nulls(0, stored.type)).type
        if (held_as := str(self._noted.get(name, {}).get("numpy_type"))).startswith("period["):
            return pa.field(name, kind, metadata={"jaxols.period": held_as})
        return pa.field(name, kind, metadata=_LISTED_ORDER if is_listed else None)


def _common(kinds: Collection[pa.DataType]) -> pa.DataType:
    if len(kinds) > 1 and not all(map(pa.types.is_dictionary, kinds)):
        kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive")[0].type


class ColumnarFiles:
    def __init__(self, files: Sequence[File]) -> None:
        self._files = [_Stored(file) for file in files]
        self.header = self._files[0].header

    def _folder_values(self, want: Wanted) -> pa.Array:
        """Each file's value of a column that folders such as year=2024 hold, read as the cells of a text file are."""
        texts = pa.array([stored.file.partition.get(want.column, "") for stored in self._files]).dictionary_encode()
        held_as = self._files[0].pandas_type(want.column)
        want = want._replace(is_key=True, keeps_na=True) if held_as in ("categorical", "unicode", "object") else want
        survey = Survey(want.is_key, pattern=None)
        survey.add(texts, lambda row: self._files[row].file.label, (), None)
        values = conversion(want, survey, Notation(Settings(), [","], list)).apply(texts, ())
        return values.dictionary_encode() if held_as == "categorical" else values

    def _field(self, want: Wanted, in_folders: dict[Wanted, pa.Array]) -> pa.Field:
        fields: dict[pa.DataType, tuple[pa.Field, str]] = {}
        for stored in self._files:
            name = stored.own_name(want.column)
            field = pa.field("", in_folders[want].type) if name is None else stored.field(name)
            fields.setdefault(field.type, (field, stored.file.label))
        try:
            return field.with_name(want.name).with_type(_common(fields))
        except pa.ArrowException:
            kinds = " but ".join(f"{kind} in {label}" for kind, (_, label) in fields.items())
            raise TypeError(f"column {quoted(want.column)} holds {kinds}; give it one type") from None

    def read(self, wanted: Sequence[Wanted], rows: int) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        partitioned = {name for stored in self._files for name in stored.file.partition}
        in_folders = {want: self._folder_values(want) for want in wanted if want.column in partitioned}
        schema = pa.schema([self._field(want, in_folders) for want in wanted])

        def batches() -> Iterator[pa.RecordBatch]:
            for index, stored in enumerate(self._files):
                own = {want: stored.own_name(want.column) for want in wanted}
                names = list(dict.fromkeys(filter(None, own.values()))) or stored.schema.names[:1]
                for batch in _stored_batches(stored.file, stored.schema, names, rows):
                    columns = [
                        stored.restored(name, batch[name])
                        if name
                        else in_folders[want].take(pa.repeat(index, len(batch)))
                        for want, name in own.items()
                    ]
                    try:
                        yield pa.RecordBatch.from_arrays(columns, schema=schema)
                    except pa.ArrowException as error:
                        message = f"{stored.file.label} does not fit the other files' types: {printable(error)}"
                        raise TypeError(message) from None

        return schema, batches()
