"""Blocks of text as columns, by pyarrow's typed reader. A block with more than observations is sorted out first."""

import bisect
import csv
import io
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxols.files.body import Body
from jaxols.files.cells import MARKERS
from jaxols.files.delimited import Delimited
from jaxols.files.rows import Block, Row, is_one_byte, lines_of, split
from jaxols.runtime.chunks import in_parallel_lazily

_JOINED_BYTES = 2**20  # small files are parsed together, as each call to pyarrow has a fixed cost
_NO_MARK = "\x1f"


class Selection(NamedTuple):
    """The columns to read. Those in neither `keys` nor `as_text` arrive as numbers or dates wherever pyarrow can."""

    columns: Sequence[str]
    keys: Collection[str] = ()
    as_text: Collection[str] = ()
    decimals: Collection[str] = ()  # those expected to be, which saves pyarrow from trying other types
    mark: str | None = None  # without a decimal mark, decimals arrive as text


class Piece(NamedTuple):
    """The selected columns in some rows. Text is dictionary-encoded."""

    columns: list[pa.Array]
    missing: Collection[str]
    labels: list[str]  # of the files that the rows come from
    ends: list[int]  # the row at which each of those but the last ends

    def label_at(self, row: int) -> str:
        return self.labels[bisect.bisect(self.ends, row)]


def _as_key(text: pa.Array) -> pa.Array:
    """Whole numbers if each prints as it was typed, else the text. A sign or a leading zero sorts before "1"."""
    if text[0].as_py().isdigit() and text.filter(pc.less(text, "1")).unique().to_pylist() in ([], ["0"]):
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    return text


class _Parser:
    """Parses the blocks of the files that share one layout. Any thread may use it."""

    def __init__(self, source: Delimited, selection: Selection) -> None:
        layout = self.layout = source.layout
        self.separator = layout.separator if is_one_byte(layout.separator) else "\t"
        self._names = [str(position) for position in range(len(layout.names))]
        own = {column: self._names[source.header.position(column)] for column in selection.columns}
        self._wanted = list(own.values())
        self._keys = {own[column] for column in selection.keys if column not in selection.as_text}
        self._label = self._names[layout.label_column]
        self._odd_label = Body(layout, "").odd_label
        self.labels_are_keys = self._label in {own[column] for column in selection.keys}
        options = partial(
            pyarrow.csv.ConvertOptions,
            include_columns=list(dict.fromkeys([*self._wanted, self._label])),
            true_values=[],
            false_values=[],
            decimal_point=selection.mark or _NO_MARK,
            check_utf8=False,
        )
        texts = {own[column]: pa.string() for column in (*selection.keys, *selection.as_text)}
        decimals = {own[column]: pa.float64() for column in selection.decimals}
        # Each spelling of a missing value slows every cell, so most blocks are read with few.
        self._as_expected = options(column_types=decimals | texts, null_values=["", "NA", *layout.missing])
        self._as_found = options(column_types=texts, null_values=["", *MARKERS, *layout.missing])
        # pyarrow ignores spaces around a number, but not around a spelling of a missing value.
        pads = {" ", "\t"} - {self.separator}
        self._padded = [both.encode() for text in layout.missing for pad in pads for both in (pad + text, text + pad)]

    def _columns(self, text: bytes) -> dict[str, pa.Array]:
        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self._names)
        parse = pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False)
        try:
            table = pyarrow.csv.read_csv(pa.py_buffer(text), read, parse, self._as_expected)
        except pa.ArrowInvalid:
            table = pyarrow.csv.read_csv(pa.py_buffer(text), read, parse, self._as_found)
        (batch,) = table.to_batches()
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self._keys:
            columns[name] = _as_key(columns[name])
        return {name: c.dictionary_encode() if isinstance(c, pa.StringArray) else c for name, c in columns.items()}

    def parse_clean(self, text: bytes) -> list[pa.Array]:
        columns = self._columns(text)
        return [columns[name] for name in self._wanted]

    def parse_if_plain(self, blocks: list[Block]) -> list[pa.Array] | None:
        """The columns of these blocks, unless a row has the wrong length or a label that needs a closer look."""
        text = b"".join(block for block in blocks if isinstance(block, bytes))
        if not text or any(padded in text for padded in self._padded):
            return None
        try:
            columns = self._columns(text)
        except pa.ArrowInvalid:
            return None
        labels = columns[self._label]
        is_text = isinstance(labels, pa.DictionaryArray)
        odd = pc.match_substring_regex(labels.dictionary, self._odd_label).true_count if is_text else labels.null_count
        return None if odd else [columns[name] for name in self._wanted]


class _Job(NamedTuple):
    """Blocks to parse together, each with the body of its table."""

    parser: _Parser
    bodies: list[Body]
    blocks: list[Block]

    def has_room(self, parser: _Parser, block: Block) -> bool:
        joined = [*self.blocks, block]
        is_text = isinstance(joined[0], bytes) and isinstance(block, bytes)
        return parser is self.parser and is_text and sum(map(len, joined)) < _JOINED_BYTES


def _last_rows(block: Block, separator: str) -> list[Row]:
    if not isinstance(block, bytes):
        return block[-2:]
    start = len(block)
    for _ in range(3):
        start = max(block.rfind(b"\n", 0, start), 0)
    return list(split(lines_of(io.BytesIO(block[start:].lstrip(b"\n"))), separator))[-2:]


def _pieces_of(job: _Job, columns: list[pa.Array] | None) -> Iterator[Piece]:
    """The observations in a job, given its `columns` if it seemed plain."""
    layout = job.parser.layout
    tables = list(zip(job.bodies, job.blocks, strict=True))
    endings = [(body, _last_rows(block, layout.separator)) for body, block in tables]
    if columns and all(body.is_plain(row.cells) for body, rows in endings for row in rows):
        for body, rows in endings:
            body.pass_over(rows)
        counts = (block.count(b"\n") or block.count(b"\r") for block in job.blocks[:-1] if isinstance(block, bytes))
        yield Piece(columns, layout.missing, [body.file for body in job.bodies], list(itertools.accumulate(counts)))
        return
    for body, block in tables:
        rows = split(lines_of(io.BytesIO(block)), layout.separator) if isinstance(block, bytes) else block
        clean = io.StringIO()
        csv.writer(clean, delimiter=job.parser.separator).writerows(body.observations(rows))
        if clean.tell():
            yield Piece(job.parser.parse_clean(clean.getvalue().encode()), layout.missing, [body.file], [])


def pieces(sources: Sequence[Delimited], selection: Selection) -> Iterator[Piece]:
    """The observations of all the tables, in order. Blocks are parsed ahead, on several threads."""
    parsers = [_Parser(sources[0], selection)]
    for source in sources[1:]:
        parsers.append(parsers[-1] if source.layout is parsers[-1].layout else _Parser(source, selection))
    bodies = [Body(source.layout, source.file.label) for source in sources]

    def jobs() -> Iterator[_Job]:
        job = _Job(parsers[0], [], [])
        for source, parser, body in zip(sources, parsers, bodies, strict=True):
            for block in source.blocks():  # to the end of the file, where its checksum is
                if not job.has_room(parser, block):
                    yield job
                    job = _Job(parser, [], [])
                job.bodies.append(body)
                job.blocks.append(block)
        yield job

    for job, columns in in_parallel_lazily(lambda job: (job, job.parser.parse_if_plain(job.blocks)), jobs()):
        yield from _pieces_of(job, columns)
    for source, parser, body in zip(sources, parsers, bodies, strict=True):
        if body.next_table is not None and not source.settings.section:
            raise source.several_tables()
        body.refuse_summaries(parser.labels_are_keys)
