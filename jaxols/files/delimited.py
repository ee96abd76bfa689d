"""The table that the settings choose in one text file."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from jaxols.files.body import Body
from jaxols.files.cells import BARE_NA, Form, form_of
from jaxols.files.layout import Layout, find_layout
from jaxols.files.locating import File
from jaxols.files.names import Header
from jaxols.files.rows import blocks, lines_of, opened, opened_at, split
from jaxols.files.settings import Settings, option
from jaxols.messages import counted, quoted

BLOCK_SIZE = 2**23
"""The bytes in a block. Wide tables get more, since each column of each block takes time to set up."""

_MOST_LISTED = 20


def _layouts(file: File, settings: Settings) -> Iterator[Layout]:
    """The layout of each table in the file. Finding the next one takes a slow reading of the last."""
    start: int | None = settings.skip or 0
    while start is not None:
        with opened_at(file, settings.encoding, start) as text:
            layout = find_layout(text, start, file.label, settings)
        if start and start == settings.skip:
            with opened(file, settings.encoding) as stream:
                layout.heed(itertools.islice(lines_of(stream), start))
        yield layout
        body = Body(layout, file.label)
        with opened_at(file, settings.encoding, layout.start) as text:
            for _ in body.observations(split(text, layout.separator, file.label, layout.start)):
                pass
        start = body.next_table
        settings = dataclasses.replace(settings, missing=tuple(layout.missing))  # a note at the top holds for all


def _listed(layouts: Sequence[Layout]) -> str:
    return "; ".join(
        f"{n}: {quoted(one.title) if one.title else one.shown(one.names)}" for n, one in enumerate(layouts, 1)
    )


def _with_bare_na(block: bytes) -> bytes:
    parts = block.split(b'"')
    parts[::2] = re.sub(rb"NA(?<!\wNA)(?![^,;|\s])", BARE_NA.encode(), b'"'.join(parts[::2])).split(b'"')
    return b'"'.join(parts)


class Delimited:
    def __init__(self, file: File, settings: Settings, like: "Delimited | None" = None) -> None:
        """If the file starts as the one that it is `like`, it takes that one's layout, which saves time."""
        self.file = file
        self.settings = settings
        if like and not settings.section and self._starts_as(like):
            self.layout: Layout = like.layout
            self._top: bytes = like._top
        else:
            self.layout = self._chosen_layout()
            with opened_at(file, settings.encoding, 0) as text:
                self._top = "".join(itertools.islice(text, self.layout.start)).encode()
        names = [name or f"column{position + 1}" for position, name in enumerate(self.layout.names)]
        self.header = Header(names, file.label, self.layout.unlisted, self.layout.unclear)

    def _starts_as(self, other: "Delimited") -> bool:
        with opened(self.file, self.settings.encoding) as stream:
            if stream.read(len(other._top)) != other._top:
                return False
            first = next(split(lines_of(stream), other.layout.separator, self.file.label), None)
            return first is not None and other.layout.is_like_sample(first.cells)

    def _chosen_layout(self) -> Layout:
        section = self.settings.section or 1
        layouts = list(itertools.islice(_layouts(self.file, self.settings), section))
        if len(layouts) < section:
            holds = f"{counted(len(layouts), 'table')} ({_listed(layouts)})"
            raise ValueError(f"section is {section}, but {self.file.label} holds {holds}")
        return layouts[-1]

    def first_cell(self, column: str) -> tuple[str, Form]:
        """The first cell of a column that is not missing, and its form. It is blank if the sample has none."""
        position = self.header.position(column)
        for row in self.layout.sample:
            form = form_of(row[position])
            if form not in (Form.BLANK, Form.MARKER) and row[position] not in self.layout.missing:
                return row[position], form
        return "", Form.BLANK

    def blocks(self) -> Iterator[bytes]:
        size = BLOCK_SIZE * min(1 + len(self.layout.names) // 4000, 4)
        with opened(self.file, self.settings.encoding) as stream:
            stream.read(len(self._top))
            for block in blocks(stream, self.layout.separator, size):
                if "\\time" in self.layout.names[0].lower():  # Eurostat flags its numbers, as in 2.7 p
                    block = re.sub(rb"(?<=\d) [a-z]{1,4}(?=[\t\r\n])", b"", block)
                yield _with_bare_na(block) if self.layout.quotes_codes and b"NA" in block else block

    def several_tables(self) -> ValueError:
        layouts = list(itertools.islice(_layouts(self.file, self.settings), _MOST_LISTED))
        return ValueError(
            f"{self.file.label} holds several tables ({_listed(layouts)}); choose one, as in {option('section', 1)}"
        )
