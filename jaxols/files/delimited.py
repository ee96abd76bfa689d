"""One table of a text file, parsed by pyarrow a block at a time."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxols.files.body import Body
from jaxols.files.cells import MARKERS
from jaxols.files.layout import Layout, find_layout
from jaxols.files.locating import File
from jaxols.files.names import Header
from jaxols.files.rows import Row, blocks, is_one_byte, opened, split
from jaxols.files.settings import Settings, option
from jaxols.messages import counted, quoted
from jaxols.runtime.chunks import in_parallel_lazily

BLOCK_SIZE = 2**20
"""The characters in a block. Wide tables get more, since each column of each block takes time to set up."""

_MOST_LISTED = 20
_NO_MARK = "\x1f"


def _layouts(file: File, settings: Settings) -> Iterator[Layout]:
    """The layout of each table in the file. Finding the next one takes a slow reading of the last."""
    start: int | None = settings.skip or 0
    while start is not None:
        with opened(file, settings.encoding, start) as text:
            layout = find_layout(text, start, file.label, settings)
        yield layout
        body = Body(layout, file.label)
        with opened(file, settings.encoding, layout.start) as text:
            for _ in body.observations(split(text, layout.separator, layout.start)):
                pass
        start = body.next_table


def _listed(layouts: Sequence[Layout]) -> str:
    return "; ".join(
        f"{n}: {quoted(one.title) if one.title else one.shown(one.names)}" for n, one in enumerate(layouts, 1)
    )


class Delimited:
    """The table that the settings choose in one file."""

    def __init__(self, file: File, settings: Settings) -> None:
        self.file = file
        self.settings = settings
        layouts = list(itertools.islice(_layouts(file, settings), settings.section or 1))
        if len(layouts) < (settings.section or 1):
            raise ValueError(
                f"section is {settings.section}, but {file.label} holds {counted(len(layouts), 'table')} "
                f"({_listed(layouts)})"
            )
        self.layout = layout = layouts[-1]
        names = [name or f"column{position + 1}" for position, name in enumerate(layout.names)]
        unnamed = [position for position, name in enumerate(layout.names) if not name]
        empty = {i for i in unnamed if layout.sample and not any(row[i] for row in layout.sample)}
        self.header = Header(names, file.label, empty | {0} if layout.has_row_names else empty, layout.unclear)

    def first_cells(self, column: str) -> Iterator[str]:
        position = self.header.position(column)
        return (row[position] for row in self.layout.sample if row[position] not in self.layout.missing)

    def blocks(self) -> Iterator[str | list[Row]]:
        size = BLOCK_SIZE * min(1 + len(self.layout.names) // 500, 16)
        with opened(self.file, self.settings.encoding, self.layout.start) as text:
            yield from blocks(text, self.layout.separator, size)

    def several_tables(self) -> ValueError:
        layouts = list(itertools.islice(_layouts(self.file, self.settings), _MOST_LISTED))
        return ValueError(
            f"{self.file.label} holds several tables ({_listed(layouts)}); choose one, as in {option('section', 1)}"
        )


class Selection(NamedTuple):
    """The columns to read. Those in neither `keys` nor `as_text` arrive as numbers or dates wherever pyarrow can."""

    columns: Sequence[str]
    keys: Collection[str]
    as_text: Collection[str]
    mark: str | None  # without a decimal mark, decimals arrive as text


class Piece(NamedTuple):
    """The selected columns in one block. Text is dictionary-encoded."""

    columns: list[pa.Array]
    source: Delimited


def _as_key(text: pa.Array) -> pa.Array:
    """Whole numbers if each prints as it was typed, else the text."""
    if len(text) and text[0].as_py().isdigit():
        with suppress(pa.ArrowInvalid):
            numbers = text.cast(pa.int64())
            if numbers.cast(pa.string()).equals(text):
                return numbers
    return text


class _Reading:
    """One pass over one table. Most blocks hold only observations; any other is sorted row by row first."""

    def __init__(self, source: Delimited, selection: Selection) -> None:
        layout = source.layout
        self.source = source
        self.body = Body(layout, source.file.label)
        self._separator = layout.separator if is_one_byte(layout.separator) else "\t"
        self._names = [str(position) for position in range(len(layout.names))]
        own = {column: str(source.header.position(column)) for column in selection.columns}
        self._wanted = list(own.values())
        self._keys = {own[column] for column in selection.keys if column not in selection.as_text}
        self._label = str(self.body.label_column)
        self._labels_are_keys = self._label in {own[column] for column in selection.keys}
        self._options = pyarrow.csv.ConvertOptions(
            include_columns=list(dict.fromkeys([*self._wanted, self._label])),
            column_types={own[column]: pa.string() for column in (*selection.keys, *selection.as_text)},
            null_values=list(dict.fromkeys(["", *MARKERS, *layout.missing])),
            true_values=[],
            false_values=[],
            decimal_point=selection.mark or _NO_MARK,
            check_utf8=False,
        )
        # pyarrow ignores spaces around a number, but not around a spelling of a missing value.
        pads = {" ", "\t"} - {self._separator}
        self._padded = [padded for text in layout.missing for pad in pads for padded in (pad + text, text + pad)]

    def _parsed(self, text: str) -> dict[str, pa.Array]:
        data = b"\n" + text.encode() if text.startswith("\ufeff") else text.encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self._names),
            pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False),
            self._options,
        )
        (batch,) = table.combine_chunks().to_batches()
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self._keys:
            columns[name] = _as_key(columns[name])
        return {name: c.dictionary_encode() if isinstance(c, pa.StringArray) else c for name, c in columns.items()}

    def parsed_if_plain(self, block: str | list[Row]) -> dict[str, pa.Array] | None:
        """The columns of a block whose rows all have the right length and an ordinary label. Any thread may ask."""
        if not isinstance(block, str) or any(padded in block for padded in self._padded):
            return None
        try:
            columns = self._parsed(block)
        except pa.ArrowInvalid:  # a row has too few or too many cells
            return None
        labels = columns[self._label]
        if isinstance(labels, pa.DictionaryArray):
            return None if pc.match_substring_regex(labels.dictionary, self.body.odd_label).true_count else columns
        return None if labels.null_count else columns

    def piece(self, block: str | list[Row], columns: dict[str, pa.Array] | None) -> Piece | None:
        """The observations in the next block, given its `columns` if it seemed plain."""
        separator = self.source.layout.separator
        if isinstance(block, str) and columns:
            last_rows = list(split(_last_lines(block), separator))
            if all(self.body.is_plain(row.cells) for row in last_rows):
                self.body.pass_over(last_rows)
                return Piece([columns[name] for name in self._wanted], self.source)
        rows = split(io.StringIO(block), separator) if isinstance(block, str) else block
        clean = io.StringIO()
        csv.writer(clean, delimiter=self._separator).writerows(self.body.observations(rows))
        if not clean.tell():
            return None
        columns = self._parsed(clean.getvalue())
        return Piece([columns[name] for name in self._wanted], self.source)

    def finish(self) -> None:
        if self.body.next_table is not None and not self.source.settings.section:
            raise self.source.several_tables()
        self.body.refuse_summaries(self._labels_are_keys)


def _last_lines(block: str) -> list[str]:
    start = block.rfind("\n", 0, max(block.rfind("\n", 0, -1), 0)) + 1
    return block[start:].removesuffix("\n").split("\n")


def pieces(sources: Sequence[Delimited], selection: Selection) -> Iterator[Piece]:
    """The observations of all the tables, in order. Blocks are parsed ahead on several threads, across files too."""

    def jobs() -> Iterator[tuple[_Reading, str | list[Row]]]:
        for source in sources:
            reading = _Reading(source, selection)
            yield from ((reading, block) for block in source.blocks())

    parsed = in_parallel_lazily(lambda job: (*job, job[0].parsed_if_plain(job[1])), jobs())
    for reading, results in itertools.groupby(parsed, key=lambda result: result[0]):
        for _, block, columns in results:  # to the end of the file, where its checksum is
            if reading.body.next_table is None and (piece := reading.piece(block, columns)):
                yield piece
        reading.finish()
