"""CSV and TSV files, as typed columns."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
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

    def tables(self, index: int, wanted: Sequence[Wanted], schema: pa.Schema, rows: int) -> Iterator[pa.Table]:
        survey, file = self._survey, self._survey.files[index]
        # Columns that are read alike share one expression: DuckDB takes minutes to plan thousands.
        alike: dict[str, list[Wanted]] = {}
        for want in wanted:
            alike.setdefault(self._conversion(want).sql("v"), []).append(want)
        lists = []
        for value, group in alike.items():
            raw = ", ".join(f"c{file.header.position(want.column)}" for want in group)
            lists.append(f"[{value} FOR v IN [{survey.cell('raw')} FOR raw IN [{raw}]]]")
        for batch in file.stream(f"SELECT {', '.join(lists)} FROM cells", rows, **survey.parameters):
            columns = {
                want.name: values.take(np.arange(position, len(values), len(group)))
                for group, values in zip(alike.values(), (c.flatten() for c in batch.columns), strict=True)
                for position, want in enumerate(group)
            }
            yield pa.table([columns[name] for name in schema.names], schema.names).cast(schema)
