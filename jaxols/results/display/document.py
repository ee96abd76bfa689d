"""Lines and tables, laid out as text or HTML. All text is escaped here, and only here."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from jaxols.messages import printable
from jaxols.runtime.columns import aligned


class Table(NamedTuple):
    """Cells of text, which have not been escaped."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)  # the columns of words; numbers align right


def _table_text(table: Table) -> str:
    return "\n".join(aligned([table.header, *table.rows], table.left))


def _escaped(text: str) -> str:
    # Notebooks typeset what lies between dollar signs, unless an element separates them.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _table_html(table: Table) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        sides = ["left" if index in table.left else "right" for index in range(len(row))]
        cells = (f'<{tag} style="text-align:{s}">{_escaped(c)}</{tag}>' for s, c in zip(sides, row, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in table.rows)
    return f"<table><thead>{line('th', table.header)}</thead><tbody>{body}</tbody></table>"


Paragraph = Sequence[str | Table]


class Summary:
    """Prints as text, and shows as HTML in a notebook. If `is_abridged`, it does not list every fit."""

    def __init__(self, paragraphs: Sequence[Paragraph], is_abridged: bool = False) -> None:
        self._paragraphs = [paragraph for paragraph in paragraphs if paragraph]
        self.is_abridged = is_abridged

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join(_table_text(part) if isinstance(part, Table) else printable(part) for part in paragraph)
            for paragraph in self._paragraphs
        )

    def _repr_html_(self) -> str:
        return "".join(
            '<div style="margin-bottom:1em">'
            + "".join(_table_html(p) if isinstance(p, Table) else f"<div>{_escaped(p)}</div>" for p in paragraph)
            + "</div>"
            for paragraph in self._paragraphs
        )


class Summarised:
    """A result that shows as its summary."""

    def summary(self) -> Summary:
        """The result for reading, which prints as text and shows as HTML in a notebook."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
