"""A regression for every group of a table, or for every place in a cube."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, overload

from jaxols.files import Files
from jaxols.formulas.parsing import Context
from jaxols.inference.covariance import Covariance
from jaxols.layouts.rolling.windows import check_min_obs
from jaxols.results.fitting import fit_table
from jaxols.results.table_fit import TableFit
from jaxols.tables import sources
from jaxols.tables.frames import Data
from jaxols.tables.matrices import Matrix
from jaxols.tables.request import Call, context_or_callers

if TYPE_CHECKING:
    import xarray as xr

    from jaxols.results.cube_fit import CubeFit

_Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Data | Files | _Path | Sequence[_Path]
"""A table, or the files that hold one."""


@overload
def fit(
    formula: str,
    data: Source,
    by: str | Sequence[str] | None = None,
    weights: str | Matrix | None = None,
    cov: Covariance = "classical",
    *,
    responses: str | Sequence[str] | Matrix | None = None,
    unit: str | Sequence[str] | None = None,
    time: str | None = None,
    min_obs: int | None = None,
    context: Context | None = None,
    dim: None = None,
) -> TableFit: ...


@overload
def fit(
    formula: str,
    data: "xr.Dataset | xr.DataArray",
    by: str | Sequence[str] | None = None,
    weights: str | Matrix | None = None,
    cov: Covariance = "classical",
    *,
    responses: str | Sequence[str] | Matrix | None = None,
    unit: str | Sequence[str] | None = None,
    time: str | None = None,
    min_obs: int | None = None,
    context: Context | None = None,
    dim: str,
) -> "CubeFit": ...


def fit(
    formula: str,
    data: "Source | xr.Dataset | xr.DataArray",
    by: str | Sequence[str] | None = None,
    weights: str | Matrix | None = None,
    cov: Covariance = "classical",
    *,
    responses: str | Sequence[str] | Matrix | None = None,
    unit: str | Sequence[str] | None = None,
    time: str | None = None,
    min_obs: int | None = None,
    context: Context | None = None,
    dim: str | None = None,
) -> "TableFit | CubeFit":
    """Fit `formula` to each group of `data`.

    Args:
        formula: such as "log(qty) ~ log(price) + C(month)". Factors after a bar are absorbed, and instruments go in
            brackets: "y ~ x + [price ~ cost] | store + week". It is Python code: never run one you do not trust.
        data: a pandas, polars, pyarrow or Dask table, or the path or glob of CSV or Parquet files; or an xarray.
        by: the column or columns whose values name the groups; None for one fit.
        weights: a column, proportional to the inverse variances. A row of weight 0 is left out. With a
            matrix of `responses`, it may be a matrix of the same form.
        cov: "classical", "HC0" to "HC3", `Cluster("firm")`, `Cluster("firm", "year")` or `HAC(lags, time)`.
        responses: many response columns, as a list or a pattern such as "gene_*". Or a matrix: a table or
            file whose columns, or else whose rows, have the labels of the rows of `data`, or an array
            (responses, rows). The formula is then "~ x".
        unit: the column or columns that name the firm, person or series which `lag` follows. The default is `by`.
        time: the column that orders the rows, for `lag`, `lead`, `diff`, `HAC` and the Durbin-Watson statistic.
        min_obs: the fewest usable rows for a fit. With fewer, its results are NaN.
        context: the variables and functions that the formula may use, in place of the caller's.
        dim: for an xarray, the dimension to fit along. There is a fit for each place in the other dimensions.

    Returns:
        A `TableFit`, with the groups sorted by key. Its `tidy()` has a row for each group and term, `glance()` for each
        group, and `augment()` for each input row. Incomplete rows are left out, and counted in `n_dropped`. A group
        that cannot be fitted has NaN, and a `status` that says why. An xarray gives a `CubeFit`, whose
        `to_xarray()` has the same statistics on the data's coordinates.

    >>> data = {"shop": ["a"] * 3 + ["b"] * 3, "x": [1, 2, 3] * 2, "y": [1, 2, 4, 3, 1, 0]}
    >>> fit("y ~ x", data, by="shop").coef.round(2).tolist()
    [[-0.67, 1.5], [4.33, -1.5]]
    """
    check_min_obs(min_obs)
    call = Call(formula, context_or_callers(context), by, weights, cov, time, unit, responses)
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(data, xarray.Dataset | xarray.DataArray):
        from jaxols.results.cube_fit import fit_cube

        return fit_cube(data, call, dim, min_obs)
    if dim is not None:
        raise TypeError(f"dim names a dimension of an xarray, but data is a {type(data).__name__}; for groups use by")
    return fit_table(sources.open_table(data, call), min_obs)
