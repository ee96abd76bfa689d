"""CSV and TSV files, as typed columns."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import pyarrow as pa

from jaxols.files.conversions import conversion
from jaxols.files.delimited import Delimited
from jaxols.files.locating import File
from jaxols.files.names import Wanted
from jaxols.files.settings import Settings
from jaxols.files.survey import Survey


class TextFiles:
    def __init__(self, files: Sequence[File], settings: Settings) -> None:
        self._survey = Survey([Delimited(file, settings) for file in files], settings)
        self._conversion = cache(partial(conversion, self._survey))
        self.headers = [file.header for file in self._survey.files]

    def schema(self, wanted: Sequence[Wanted]) -> pa.Schema:
        self._survey.learn(want.column for want in wanted)
        return pa.schema({want.name: self._conversion(want).type for want in wanted})

    def tables(
        self, index: int, wanted: Sequence[Wanted], schema: pa.Schema, rows: int
    ) -> Iterator[pa.Table]:
        survey, file = self._survey, self._survey.files[index]
        cells = [f"{survey.cell(f'c{file.header.position(w.column)}')} AS v{i}" for i, w in enumerate(wanted)]
        values = [self._conversion(want).sql(f"v{i}") for i, want in enumerate(wanted)]
        sql = f"SELECT {', '.join(values)} FROM (SELECT {', '.join(cells)} FROM cells)"
        for batch in file.stream(sql, rows, **survey.parameters):
            yield pa.table(batch.columns, schema.names).cast(schema)
