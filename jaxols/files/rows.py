"""From the bytes of a text file to its rows of cells."""

import codecs
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, TextIO

import numpy as np
import pyarrow as pa

from jaxols.files.cells import SPACES
from jaxols.files.locating import File
from jaxols.files.settings import ALIGNED, option
from jaxols.messages import printable, quoted

_LONGEST_CELL = 2**24


class Row(NamedTuple):
    """The cells of a row, without spaces around them. It takes up the lines from `start` to just before `stop`."""

    cells: list[str]
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def open_quote(label: str, row: str) -> ValueError:
    return ValueError(f"{label} has a quote that is left open, in the row {quoted(row.strip())}; close it or remove it")


def not_text(label: str, encoding: str | None) -> ValueError:
    return ValueError(
        f"{label} is not {printable(encoding or 'UTF-8')} text; name its encoding: for a Western Windows file "
        f"{option('encoding', 'latin-1' if encoding == 'cp1252' else 'cp1252')}, or for Excel's Unicode text "
        f"{option('encoding', 'utf-16')}"
    )


@contextmanager
def opened(file: File, encoding: str | None) -> Iterator[BinaryIO]:
    """The file's text in UTF-8. What goes wrong while it is read is explained with the file's name."""
    try:
        raw = pa.input_stream(file.path, file.compression) if file.compression or encoding else io.FileIO(file.path)
        with io.BufferedReader(pa.transcoding_input_stream(raw, encoding, "utf-8") if encoding else raw) as stream:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield stream
    except UnicodeError:
        raise not_text(file.label, encoding) from None
    except OSError as error:
        raise file.damaged(error) from None


@contextmanager
def opened_at(file: File, encoding: str | None, line: int) -> Iterator[TextIO]:
    """The file's lines from this one on, counting from 0. They keep their line ends."""
    with opened(file, encoding) as stream, io.TextIOWrapper(stream, "utf-8", newline="") as text:
        for _ in itertools.islice(text, line):
            pass
        yield text


def lines_of(stream: BinaryIO) -> Iterator[str]:
    """The stream's lines, whatever their ends. Unlike a text wrapper, this does not read ahead."""
    return (line.decode() for lines in stream for line in lines.splitlines(keepends=True))


def split(lines: Iterable[str], separator: str, label: str, start: int = 0) -> Iterator[Row]:
    """The rows of these lines, which are numbered from `start`. No line is taken before it is needed."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append((line.replace("\t", " ").strip() if separator == ALIGNED else line.rstrip("\r\n")) + "\n")
            yield taken[-1]
        if taken:
            raise csv.Error

    delimiter = " " if separator == ALIGNED else separator
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        for cells in csv.reader(taking(), delimiter=delimiter, skipinitialspace=separator != " "):
            if len(taken) > 1:  # a stray quote would swallow the rows up to the next one
                next(csv.reader(taken, delimiter=delimiter, skipinitialspace=separator != " ", strict=True))
            yield Row([cell.strip(SPACES) for cell in cells], start, start + len(taken))
            start += len(taken)
            taken.clear()
    except csv.Error:
        raise open_quote(label, taken[0]) from None


def count_of(block: bytes, character: str) -> int:
    """Several times as fast as `block.count`."""
    return np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character))


def _whole_lines(stream: BinaryIO, size: int) -> bytes:
    if not stream.seekable():
        return stream.read(size) + stream.readline()
    start = stream.tell()  # looking ahead for the line's end saves a copy of the block
    stream.seek(start + size)
    rest = stream.readline()
    stream.seek(start)
    return stream.read(size + len(rest))


def blocks(stream: BinaryIO, separator: str, size: int) -> Iterator[bytes]:
    """The rest of the stream in blocks of whole rows, of about this size."""
    while block := _whole_lines(stream, size):
        if b'"' in block:
            if count_of(block, '"') % 2:
                block += _rest_of_cell(stream)
        elif separator == ALIGNED:
            block = b"".join([b" ".join(line.split()) + b"\n" for line in block.splitlines()])
        if not block.isascii():
            block.decode()  # only to check it
        yield block if block.endswith(b"\n") else block + b"\n"


def _rest_of_cell(stream: BinaryIO) -> bytearray:
    """The lines up to a closing quote. There is none if the open one only stood for inches."""
    rest = bytearray()
    for line in stream:
        rest += line
        if line.count(b'"') % 2 or len(rest) > _LONGEST_CELL:
            break
    return rest
