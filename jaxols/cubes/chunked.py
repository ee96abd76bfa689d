"""A cube that Dask holds in chunks. Each chunk of the grid is fitted where it lies, when a result is computed."""

import operator
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import xarray as xr

from jaxols.cubes.columns import Variables
from jaxols.cubes.cube import LEARNS, Cube
from jaxols.formulas.factors import Categorical
from jaxols.messages import quoted
from jaxols.tables.in_memory import InMemory

Work: TypeAlias = Callable[[Variables, Variables], xr.Dataset]
"""A function of a block's variables, and of any new ones for it. Each result begins with the grid's dimensions."""


def is_chunked(variables: Variables) -> bool:
    return any(variable.chunks is not None for variable in variables.values())


def stand_in(cube: Cube, variables: Variables) -> Variables:
    """The first place alone, with made-up values where the true ones would have to be computed."""

    def first(variable: xr.Variable) -> xr.Variable:
        variable = variable.isel({dim: slice(1) for dim in cube.grid}, missing_dims="ignore")
        if variable.chunks is None:
            return variable
        counted = 1 + np.arange(variable.size).reshape(variable.shape) % 100
        values = np.full(variable.shape, "a") if variable.dtype.kind in "OUST" else counted.astype(variable.dtype)
        return xr.Variable(variable.dims, values, variable.attrs)

    return {name: first(variable) for name, variable in variables.items()}


def check_terms(cube: Cube, table: InMemory) -> None:
    """Refuse a factor that would mean something else in each chunk. `table` is that of the `stand_in`."""
    for factor in cube.request.formula.all_factors:
        if cube.series.issuperset(factor.columns):
            continue
        if factor.reach & LEARNS:
            raise ValueError(
                f"{quoted(factor.name)} is learnt from the whole cube, but Dask's chunks are fitted apart. Compute it "
                "as a variable of the dataset, or load the dataset"
            )
        found = table.values.factors.get(factor)
        if isinstance(found, Categorical) and found.given is None:
            raise ValueError(
                f"the levels of {quoted(factor.name)} may differ from chunk to chunk. List them, as in "
                "C(name, levels=[...]), or load the dataset"
            )


def _on_block(
    work: Work,
    whole: Sequence[Variables],
    parts: Sequence[tuple[int, str, tuple[Hashable, ...], dict]],
    *arrays: object,
) -> dict[Hashable, np.ndarray]:
    found = [dict(variables) for variables in whole]
    for (which, name, dims, attrs), array in zip(parts, arrays, strict=True):
        found[which][name] = xr.Variable(dims, array, attrs)
    return {name: result.values for name, result in work(*found).data_vars.items()}


def _chunks_of_grid(cube: Cube, variables: Variables) -> dict[Hashable, tuple[int, ...]]:
    """Those of the first chunked variable. Joining its chunks along `dim` may call for smaller ones."""
    leader = next(variable for variable in variables.values() if variable.chunks is not None)
    if len(leader.chunksizes.get(cube.dim, ())) > 1:
        leader = leader.chunk({dim: -1 if dim == cube.dim else "auto" for dim in leader.dims})
    sizes = cube.sizes_of(variables)
    return {dim: leader.chunksizes.get(dim, (sizes[dim],)) for dim in cube.grid}


def lazily(work: Work, cube: Cube, variables: Variables, new: Variables) -> xr.Dataset:
    """What `work` would give for the whole grid, as Dask arrays. Nothing is computed but the `stand_in`."""
    import dask.array as da

    example = work(stand_in(cube, variables), stand_in(cube, new))
    chunks = _chunks_of_grid(cube, variables)
    places = tuple(range(len(cube.grid)))
    whole: list[dict[str, xr.Variable]] = [{}, {}]
    parts, arguments = [], []
    for which, given in enumerate((variables, new)):
        for name, variable in given.items():
            if set(variable.dims) <= {cube.dim}:
                whole[which][name] = variable
                continue
            parts.append((which, name, variable.dims, variable.attrs))
            axes = [cube.grid.index(dim) if dim in chunks else len(places) + which for dim in variable.dims]
            own: Mapping = {dim: chunks.get(dim, -1) for dim in variable.dims}
            arguments += [variable.to_base_variable().chunk(own).data, tuple(axes)]

    # Without a name, Dask would hash the formula's variables to make one.
    name = f"jaxols-{uuid.uuid4().hex}"
    nothing = np.empty((0,) * len(places), object)
    blocks = da.blockwise(
        partial(_on_block, work, whole, parts), places, *arguments, name=name, concatenate=True, meta=nothing
    )

    def picked(result: xr.DataArray) -> xr.Variable:
        further = dict(list(enumerate(result.shape))[len(places) :])
        like = np.empty((0,) * result.ndim, result.dtype)
        axes = (*places, *further)
        array = da.blockwise(operator.getitem, axes, blocks, places, result.name, None, new_axes=further, meta=like)
        return xr.Variable(result.dims, array, result.attrs)

    return xr.Dataset({name: picked(result) for name, result in example.data_vars.items()}, example.coords)
