"""The table that a fit is asked to predict: in memory, or in files that are read as the fit's own columns were."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pyarrow as pa

from jaxols.files import Files
from jaxols.formulas.hints import MissingColumn
from jaxols.tables import intake
from jaxols.tables.frames import Data, Frame

Source: TypeAlias = Data | Files | str | os.PathLike[str]
"""A table in memory, or the path or glob of files."""


def frame_of(
    new: Source, needed: Sequence[str], optional: Sequence[str], keys: Sequence[str], is_text: Mapping[str, bool]
) -> Frame:
    """The table, which has the columns that are `needed`, and may have the `optional` ones.

    `is_text` names the columns of labels, among them the `keys`, and says whether the fit had them as text. In a file
    of new rows they may all happen to look like numbers or dates.
    """
    if isinstance(new, str | os.PathLike):
        new = Files(new)
    if not isinstance(new, Files):
        frame = intake.frame_of(new).including([*needed, *optional])
        if absent := [name for name in needed if name not in frame.names]:
            raise MissingColumn(absent[0], "the fit", frame.names, "")
        return frame

    wanted = {name: column for name in (*needed, *optional) if (column := new.match(name)) is not None}
    if absent := [name for name in needed if name not in wanted]:
        raise MissingColumn(absent[0], "the fit", new.names, "")
    table = pa.concat_tables(new.batches(wanted or {new.names[0]: new.names[0]}, keys, levels=is_text))
    for position, name in enumerate(table.column_names):
        if is_text.get(name) and not pa.types.is_dictionary(table[name].type):
            table = table.set_column(position, name, table[name].cast(pa.large_string()))
    return Frame(table, as_pandas=True)
