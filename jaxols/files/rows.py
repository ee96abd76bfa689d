"""From the bytes of a text file to its rows of cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TextIO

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


def not_text(label: str, encoding: str | None) -> ValueError:
    return ValueError(
        f"{label} is not {printable(encoding or 'UTF-8')} text; name its encoding, such as 'utf-16', or for a Western "
        f"Windows file {option('encoding', 'latin-1' if encoding == 'cp1252' else 'cp1252')}"
    )


@contextmanager
def opened(file: File, encoding: str | None, skip: int = 0) -> Iterator[TextIO]:
    """The file's text below its first `skip` lines, with one kind of line end."""
    try:
        stream = pa.input_stream(file.path, file.compression) if file.compression else file.path.open("rb")
        with io.TextIOWrapper(stream, encoding or "utf-8") as text:
            for _ in itertools.islice(text, skip):
                pass
            yield text
    except UnicodeError:
        raise not_text(file.label, encoding) from None
    except OSError as error:
        raise file.damaged(error) from None
    except csv.Error as error:
        raise ValueError(f"{file.label} has a quote that is left open, in {error}; close it or remove it") from None


def split(lines: Iterable[str], separator: str, start: int = 0) -> Iterator[Row]:
    """The rows of these lines, which are numbered from `start`. No line is taken before it is needed."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line.replace("\t", " ").strip() + "\n" if separator == ALIGNED else line)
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
        raise csv.Error(f"the row {quoted(taken[0].strip())}") from None


def is_one_byte(separator: str) -> bool:
    """Whether pyarrow can split rows at this separator."""
    return len(separator.encode()) == 1


def blocks(text: TextIO, separator: str, size: int) -> Iterator[str | list[Row]]:
    """The text in blocks of whole rows. A block is split here only if it cannot be left to a faster parser."""
    edge = re.escape(separator) + r"\n"
    plain_quotes = re.compile(rf'(?:[^"]++|(?<![^{edge}])(?:"[^"\n]*+")++|(?<=[^{edge} "])"++)*+')
    while block := text.read(size) + text.readline():
        if is_one_byte(separator) and ('"' not in block or plain_quotes.fullmatch(block)):
            yield block
            continue
        lines = list(io.StringIO(block))
        rows = []
        for row in split(itertools.chain(lines, text), separator):  # the last row may go on past the block
            rows.append(row)
            if row.stop >= len(lines):
                break
        yield rows
