"""Blocks of text as columns, by pyarrow's typed reader. A block with more than observations is sorted out first."""

import bisect
import csv
import io
import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxols.files.body import LAST_ROWS, Body, odd_labels
from jaxols.files.cells import BARE_NA, MARKERS
from jaxols.files.delimited import Delimited
from jaxols.files.rows import count_of, lines_of, split
from jaxols.runtime.threads import in_parallel_lazily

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
    ends: list[int]  # the row at which each of those ends

    def label_at(self, row: int) -> str:
        return self.labels[bisect.bisect(self.ends[:-1], row)]


class _Parsed(NamedTuple):
    """Blocks that pyarrow has read, with a row for each line."""

    columns: list[pa.Array]
    ends: list[int]  # the row at which each block ends
    odd_lines: list[dict[int, str]]  # by row, those of each block that may not be observations


def _as_key(text: pa.Array) -> pa.Array:
    """Whole numbers if each prints as it was typed, else the text. A sign or a leading zero sorts before "1"."""
    if text[0].as_py().isdigit() and text.filter(pc.less(text, "1")).unique().to_pylist() in ([], ["0"]):
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    return text


def _matching(column: pa.Array, pattern: str) -> list[int]:
    """The rows whose text has the pattern."""
    if not isinstance(column, pa.DictionaryArray):
        return []
    hits = pc.match_substring_regex(column.dictionary, pattern)
    return np.flatnonzero(hits.take(column.indices)).tolist() if hits.true_count else []


def _pads_any(text: bytes, marks: Collection[str], separator: str) -> bool:
    """pyarrow ignores spaces around a number, but not around -99 as the spelling of a missing value."""
    pads = [pad for pad in {" ", "\t"} - {separator} if marks and pad.encode() in text]
    return any(padded.encode() in text for mark in marks if mark for pad in pads for padded in (pad + mark, mark + pad))


class _Parser:
    """Parses the blocks of the files that share one layout. Any thread may use it."""

    def __init__(self, source: Delimited, selection: Selection) -> None:
        layout = self.layout = source.layout
        self._names = [str(position) for position in range(len(layout.names))]
        own = {column: self._names[source.header.position(column)] for column in selection.columns}
        self._wanted = list(own.values())
        self._keys = {own[column] for column in selection.keys if column not in selection.as_text}
        self._label = self._names[layout.label_column]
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
        self._as_expected = options(
            column_types=decimals | texts, null_values=["", BARE_NA if layout.quotes_codes else "NA", *layout.missing]
        )
        self._as_found = options(column_types=texts, null_values=["", *MARKERS, *layout.missing])

    def _columns(self, text: bytes, separator: str) -> dict[str, pa.Array]:
        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self._names)
        parse = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False)
        try:
            table = pyarrow.csv.read_csv(pa.py_buffer(text), read, parse, self._as_expected)
        except pa.ArrowInvalid:
            table = pyarrow.csv.read_csv(pa.py_buffer(text), read, parse, self._as_found)
        (batch,) = table.to_batches()
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self._keys:
            columns[name] = _as_key(columns[name])
        return {name: c.dictionary_encode() if isinstance(c, pa.StringArray) else c for name, c in columns.items()}

    def parse_rows(self, rows: Iterator[list[str]]) -> list[pa.Array] | None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        if not text.tell():
            return None
        columns = self._columns(text.getvalue().encode(), ",")
        return [columns[name] for name in self._wanted]

    def parse_lines(self, blocks: list[bytes]) -> _Parsed | None:
        """The blocks as they stand, unless pyarrow would read them otherwise than `parse_rows` does."""
        text = b"".join(blocks)
        separator = self.layout.delimiter
        if not separator.isascii() or _pads_any(text, self.layout.missing, separator):
            return None
        try:
            columns = self._columns(text, separator)
        except pa.ArrowInvalid:
            return None
        ends = list(itertools.accumulate(count_of(block, "\n") for block in blocks))
        has_line_breaks = len(columns[self._label]) != ends[-1]
        has_spaced_quotes = b'"' in text and any(_matching(column, '^ +"') for column in columns.values())
        if has_line_breaks or has_spaced_quotes:
            return None
        odd_lines = self._odd_lines(text, columns[self._label], ends)
        return _Parsed([columns[name] for name in self._wanted], ends, odd_lines)

    def _odd_lines(self, text: bytes, labels: pa.Array, ends: list[int]) -> list[dict[int, str]]:
        """Of each block: the lines with odd labels, the empty ones and those just below them, and the last few."""
        odd = _matching(labels, odd_labels(self.layout))
        unlabelled = np.flatnonzero(labels.is_null()).tolist() if labels.null_count else _matching(labels, r"^\s*$")
        lines = text.rsplit(b"\n", -1 if odd or unlabelled or len(ends) > 1 else LAST_ROWS + 1)
        unsplit = len(labels) + 1 - len(lines)
        padding = f' \t\r"{self.layout.delimiter}'.encode()
        empty = {n for n in unlabelled if not lines[n].strip(padding)}
        odd = [*odd, *empty, *(n + 1 for n in empty)]
        found = []
        for block in itertools.starmap(range, itertools.pairwise([0, *ends])):
            last = itertools.islice((n for n in reversed(block) if n not in empty), LAST_ROWS)
            found.append({n: lines[n - unsplit].decode() for n in sorted({*odd, *last}) if n in block})
        return found


class _Job(NamedTuple):
    """Blocks to parse together, each with the body of its table."""

    parser: _Parser
    bodies: list[Body]
    blocks: list[bytes]


def _jobs(sources: Sequence[Delimited], parsers: list[_Parser], bodies: list[Body]) -> Iterator[_Job]:
    job = _Job(parsers[0], [], [])
    for source, parser, body in zip(sources, parsers, bodies, strict=True):
        for block in source.blocks():  # to the end of the file, where its checksum is
            if job.blocks and (parser is not job.parser or sum(map(len, [*job.blocks, block])) > _JOINED_BYTES):
                yield job
                job = _Job(parser, [], [])
            job = _Job(parser, [*job.bodies, body], [*job.blocks, block])
    if job.blocks:
        yield job


def _pieces_of(job: _Job, parsed: _Parsed | None) -> Iterator[Piece]:
    layout = job.parser.layout
    odd = [
        (body, dict(zip(lines, split(lines.values(), layout.separator, body.file), strict=False)))
        for body, lines in zip(job.bodies, parsed.odd_lines if parsed else [], strict=False)
    ]
    if parsed and all(body.is_plain(row) for body, rows in odd for row in rows.values()):
        for body, rows in odd:
            list(body.observations(rows.values()))  # it takes note of totals and gaps
        columns, ends = parsed.columns, parsed.ends
        if empty := [number for _, rows in odd for number, row in rows.items() if not row.filled]:
            kept = np.delete(np.arange(ends[-1]), empty)
            columns = [column.take(kept) for column in columns]
            ends = np.searchsorted(kept, ends).tolist()
        yield Piece(columns, layout.missing, [body.file for body in job.bodies], ends)
        return
    for body, block in zip(job.bodies, job.blocks, strict=True):
        observations = body.observations(split(lines_of(io.BytesIO(block)), layout.separator, body.file))
        if sorted_out := job.parser.parse_rows(observations):
            yield Piece(sorted_out, layout.missing, [body.file], [])


def pieces(sources: Sequence[Delimited], selection: Selection) -> Iterator[Piece]:
    """The observations of all the tables, in order. Blocks are parsed ahead, on several threads."""
    parsers = [_Parser(sources[0], selection)]
    for source in sources[1:]:
        parsers.append(parsers[-1] if source.layout is parsers[-1].layout else _Parser(source, selection))
    bodies = [Body(source.layout, source.file.label) for source in sources]
    jobs = _jobs(sources, parsers, bodies)
    for job, parsed in in_parallel_lazily(lambda job: (job, job.parser.parse_lines(job.blocks)), jobs):
        yield from _pieces_of(job, parsed)
    for source, parser, body in zip(sources, parsers, bodies, strict=True):
        if body.next_table is not None and not source.settings.section:
            raise source.several_tables()
        body.finish(parser.labels_are_keys)
