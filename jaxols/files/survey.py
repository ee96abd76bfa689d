"""What all the cells of a column, in all the files, look like."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxols.files import cells
from jaxols.files.cells import Form
from jaxols.files.delimited import Delimited, trimmed
from jaxols.files.settings import Settings
from jaxols.messages import quoted


class Seen(NamedTuple):
    rows: int
    example: str
    label: str  # of the example's file

    def __str__(self) -> str:
        return f"{quoted(self.example)} in {self.label}"


class Survey:
    def __init__(self, files: Sequence[Delimited], settings: Settings) -> None:
        self.files, self.settings = files, settings
        self.parameters = {"missing": list(settings.missing), "pattern": settings.date_pattern}
        self._forms: dict[str, dict[Form, Seen]] = {}

    def cell(self, raw: str) -> str:
        """SQL for a cell's text: trimmed, and null if the user called it missing."""
        if not self.settings.missing:
            return trimmed(raw)
        return f"(CASE WHEN NOT list_contains($missing, {trimmed(raw)}) THEN {trimmed(raw)} END)"

    def learn(self, columns: Iterable[str]) -> None:
        """Survey many columns in one pass over each file."""
        found: dict[str, dict[Form, Seen]] = {name: {} for name in columns if name not in self._forms}
        names = list(found)
        for file in self.files if names else ():
            raw = ", ".join(f"c{file.header.position(name)}" for name in names)
            long = f"SELECT unnest(range({len(names)})) AS i, unnest([{raw}]) AS raw FROM cells"
            sql = f"""SELECT i, {cells.form_of("v")} AS form, count(*), min(v)
                FROM (SELECT i, {self.cell("raw")} AS v FROM ({long})) GROUP BY i, form"""
            for index, form, rows, example in file.query(sql, **self.parameters):
                forms = found[names[index]]
                seen = forms.get(Form(form), Seen(0, example, file.label))
                forms[Form(form)] = seen._replace(rows=seen.rows + rows)
        self._forms.update(found)

    def forms(self, column: str) -> dict[Form, Seen]:
        """The forms of the cells that hold a value."""
        self.learn([column])
        return {form: seen for form, seen in self._forms[column].items() if form not in (Form.BLANK, Form.MARKER)}

    def shared_columns(self) -> list[str]:
        """The columns that every file has, once."""
        first = self.files[0].header.names
        return [name for name in first if all(file.header.names.count(name) == 1 for file in self.files)]

    def aggregate(self, column: str, selection: str) -> Iterator[tuple[str, Any]]:
        """For each file, its label and `selection` over `v`, the column's distinct values."""
        for file in self.files:
            distinct = f"SELECT DISTINCT {self.cell(f'c{file.header.position(column)}')} AS v FROM cells"
            present = f"{cells.form_of('v')} NOT IN ('{Form.BLANK}', '{Form.MARKER}')"
            sql = f"SELECT {selection} FROM ({distinct}) WHERE {present}"
            yield file.label, file.query(sql, **self.parameters)[0]
