"""What a call asks of a dataset, and the table that answers it for any block of the grid.

If all places share the regressors, the response is a matrix beside a table of the rows, and is read in place.
Otherwise the variables are laid out as one long table, with a group for each place.
"""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from jaxols.arrays.inputs import check_weights
from jaxols.cubes import columns, dates
from jaxols.cubes.columns import POSITION, Variables
from jaxols.formulas.coding import levels_of
from jaxols.formulas.factors import Factor
from jaxols.formulas.reach import Reach
from jaxols.formulas.rows import Rows
from jaxols.formulas.values import of_terms
from jaxols.inference import covariance
from jaxols.inference.errors import Needs
from jaxols.messages import quoted, some
from jaxols.tables import keys, matrices, sources
from jaxols.tables.beside import Beside, MatrixResponses
from jaxols.tables.frames import Frame
from jaxols.tables.in_memory import InMemory
from jaxols.tables.panels import Timeline
from jaxols.tables.request import Call, Request, request_for

LEARNS = Reach.LEARNT | Reach.TABLE
_RESULT_DIMS = ("term", "response")


class Cube(NamedTuple):
    """A call that has been checked against a dataset. It holds none of the values."""

    request: Request
    dim: str
    grid: tuple[str, ...]  # the other dimensions
    series: frozenset[str]  # the variables that are the same in every place
    shares_design: bool
    settled: Beside  # what the terms have learnt from those variables

    def sizes_of(self, variables: Variables) -> dict[str, int]:
        """Those of the grid's dimensions, and last that of `dim`."""
        sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
        return {dim: sizes[dim] for dim in (*self.grid, self.dim)}

    def frame_of(self, variables: Variables, sizes: Mapping[str, int]) -> Frame:
        """The rows of the fit's table, for these variables."""
        if not self.shares_design:
            return columns.frame_of(variables, sizes, numbered=True)
        return columns.frame_of({n: v for n, v in variables.items() if n in self.series}, {self.dim: sizes[self.dim]})

    def table_of(self, variables: Variables) -> InMemory:
        """The table of a block of the grid, whose fits are in the order of its places."""
        request = self.request
        sizes = self.sizes_of(variables)
        if not self.shares_design:
            request = request._replace(by=(POSITION,), unit=(POSITION,))
            return sources.in_memory(request, self.frame_of(variables, sizes), self.settled)

        def matrix(name: str) -> np.ndarray:
            dims = tuple(map(str, variables[name].dims))
            values = columns.spread(columns.numbers_of(name, variables[name]), dims, sizes)
            return values.reshape(-1, sizes[self.dim])

        beside = Beside(matrix(request.formula.responses[0].name))
        if request.weights is not None and request.weights not in self.series:
            beside = beside._replace(weights=matrix(request.weights))
            check_weights(beside.weights)
            request = request._replace(weights=None, weight_matrix=True)
        places = cast(tuple[Factor, ...], MatrixResponses(range(math.prod(sizes[dim] for dim in self.grid))))
        request = request._replace(formula=request.formula._replace(responses=places), response_matrix=True)
        return InMemory(request, self.frame_of(variables, sizes), beside=beside)


def as_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """A DataArray is the dataset of its one variable."""
    if isinstance(data, xr.DataArray) and data.name is None:
        raise ValueError("the DataArray has no name for the formula to use; give it one, as in data.rename('y')")
    if isinstance(data, xr.DataArray) and data.name in data.coords:
        return data.coords.to_dataset()
    return data.to_dataset() if isinstance(data, xr.DataArray) else data


def names_in(dataset: xr.Dataset) -> list[str]:
    """What a formula can use. A dimension without a coordinate counts from 0."""
    return [name for name in dict.fromkeys([*dataset.variables, *dataset.dims]) if isinstance(name, str)]


def _check_call(dataset: xr.Dataset, call: Call, dim: Hashable) -> None:
    if dim is None:
        raise TypeError(
            f"to fit an xarray, give dim, the dimension to fit along, among {some(list(dataset.dims))}. For one fit of "
            "all its values, give its to_dataframe()"
        )
    if not isinstance(dim, str) or dim not in dataset.dims:
        raise ValueError(f"dim must be the one dimension to fit along, among {some(list(dataset.dims))}, not {dim!r}")
    if call.by is not None or call.unit is not None:
        raise ValueError(
            "an xarray has a fit for each place in its other dimensions, so it takes no by or unit. For groups along "
            "dim, use dataset.groupby(...).map(lambda part: jaxols.fit(formula, part, dim=...).to_xarray())"
        )
    if matrices.is_matrix(call.responses) or matrices.is_matrix(call.weights):
        raise TypeError("for an xarray, responses and weights are the names of variables; assign them to it first")


def _with_time(call: Call, dataset: xr.Dataset, dim: str) -> Call:
    """The coordinate of `dim` orders the rows, unless it is only a label or the call names another time."""
    cov = covariance.checked(call.cov)
    has_time = call.time is not None or (covariance.errors_of(cov).needs is Needs.ORDER and covariance.labels_of(cov))
    if has_time or dim not in dataset.coords:
        return call
    coordinate = dataset[dim].variable
    is_ordered = coordinate.dtype.kind in "fiumM" or dates.calendar_of(coordinate)
    return call._replace(time=dim) if is_ordered else call


def _shares_design(request: Request, variables: Variables, series: frozenset[str], dimensions: int) -> bool:
    formula = request.formula
    if formula.is_projected or len(formula.responses) > 1 or formula.responses[0].node is not None:
        return False
    response = variables[formula.responses[0].name]
    others = request._replace(formula=formula._replace(responses=()), weights=None).columns
    return response.ndim == dimensions and response.dtype.kind in "fiub" and series.issuperset(others)


def _settled(request: Request, frame: Frame) -> Beside:
    """What the factors of the series in `frame` learn from it, so that they mean what they do in one place's fit."""
    factors = [factor for factor in request.formula.factors if set(factor.columns) <= set(frame.names)]
    formula = request.formula._replace(terms=tuple((factor,) for factor in factors), instruments=(), effects=())
    request = request._replace(formula=formula, time=request.time if request.time in frame.names else None)
    groups = keys.groups_of(frame, ()).labels
    rows = Rows(frame, groups, Timeline(request, frame, groups))
    levels = levels_of(of_terms(formula, rows))
    nodes = (node for factor in factors if factor.node for node in factor.node.walk())
    texts = {node.text for node in nodes if node.reach & LEARNS}
    return Beside(learnt={text: found for text, found in rows.learnt.items() if text in texts}, levels=levels)


def open_cube(dataset: xr.Dataset, call: Call, dim: Hashable) -> tuple[Cube, Variables]:
    """The checked call, and the variables that it reads. Those that differ from place to place are not loaded."""
    _check_call(dataset, call, dim)
    dim = str(dim)
    dataset = dates.with_parts(dataset, call.formula)
    names = names_in(dataset)
    request = request_for(_with_time(call, dataset, dim), names, [n for n in names if n not in dataset.data_vars])
    responses = [name for factor in request.formula.responses for name in factor.columns]
    variables = {name: dataset[name].variable for name in dict.fromkeys([*responses, *request.columns])}
    for name, variable in variables.items():
        dates.check_comparisons(request.formula.text, name, variable)
    if not any(dim in variables[name].dims for name in responses):
        raise ValueError(f"the response {quoted(responses[0])} does not vary along {quoted(dim)}")

    sizes = {own: size for variable in variables.values() for own, size in variable.sizes.items()}
    for own, size in sizes.items():
        if not size:
            raise ValueError(f"there is nothing to fit, as the dimension {quoted(own)} is empty")
        if own in _RESULT_DIMS or not isinstance(own, str):
            raise ValueError(f"results cannot have the dimension {quoted(own)} of the data; rename it")
    series = {name: variable.compute() for name, variable in variables.items() if set(variable.dims) <= {dim}}
    shares_design = _shares_design(request, variables, frozenset(series), len(sizes))
    settled = Beside() if shares_design else _settled(request, columns.frame_of(series, {dim: sizes[dim]}))
    grid = tuple(str(own) for own in sizes if own != dim)
    return Cube(request, dim, grid, frozenset(series), shares_design, settled), variables | series
