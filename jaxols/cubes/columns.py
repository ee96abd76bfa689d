"""A dataset's variables as the columns of a table."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from jaxols.cubes import dates
from jaxols.runtime import memory
from jaxols.runtime.intake import meanings
from jaxols.tables.frames import Frame

Variables: TypeAlias = Mapping[str, xr.Variable]

POSITION = "(position)"
"""The column that numbers the places of a grid, in a table that has rows for all of them."""


def numbers_of(name: str, variable: xr.Variable) -> np.ndarray:
    """The values in place, unless they are packed or have a number that stands for a missing one."""
    return np.asarray(meanings.numbers(name, variable).whole().filled())


def spread(values: np.ndarray, dims: tuple[str, ...], sizes: Mapping[str, int]) -> np.ndarray:
    """A view of `values`, whose axes are `dims`, with all the dimensions of `sizes` in their order."""
    return xr.Variable(dims, values).set_dims(dict(sizes)).transpose(*sizes).values


def _column(name: str, variable: xr.Variable, sizes: Mapping[str, int]) -> object:
    dims = tuple(map(str, variable.dims))
    if dates.calendar_of(variable):
        return spread(dates.days_since_1970(variable.values), dims, sizes).flatten()
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "fiubmM":
        values = variable.values if variable.dtype.kind in "mM" else numbers_of(name, variable)
        return spread(values, dims, sizes).flatten()
    data = variable.to_index() if isinstance(variable, xr.IndexVariable) else variable.data
    labels = pd.Series(data.reshape(-1) if isinstance(data, np.ndarray) else data).array
    return labels.take(spread(np.arange(variable.size).reshape(variable.shape), dims, sizes).reshape(-1))


def frame_of(variables: Variables, sizes: Mapping[str, int], numbered: bool = False) -> Frame:
    """A row for each combination of `sizes`, the last fastest. If it is `numbered`, the others make a `POSITION`."""
    *grid, length = sizes.values()
    places = int(np.prod(grid))
    job = "laying out a cube whose regressors differ from place to place"
    memory.require(8 * places * length * (len(variables) + 3), job, "Chunk the dataset with Dask.")
    columns = {name: _column(name, variable, sizes) for name, variable in variables.items()}
    if numbered:
        columns[POSITION] = np.repeat(np.arange(places, dtype=np.int32), length)
    return Frame(pd.DataFrame(columns, index=range(places * length), copy=False))
