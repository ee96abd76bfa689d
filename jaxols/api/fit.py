"""A regression for every group of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxols.formulas.parsing import Context
from jaxols.inference.baselines import hide_shifted_terms
from jaxols.inference.covariance import Covariance
from jaxols.inference.status import Status, lacks_terms
from jaxols.inference.withholding import withheld
from jaxols.layouts.rolling.windows import check_min_obs
from jaxols.results.projected_fit import ProjectedFit
from jaxols.results.table_fit import TableFit
from jaxols.results.table_labels import labels_of_groups
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.runtime.trees import replace_fits, take_fits
from jaxols.tables import sources
from jaxols.tables.matrices import Matrix
from jaxols.tables.request import Call, context_or_callers


def fit(
    formula: str,
    data: Any,
    by: str | Sequence[str] | None = None,
    weights: str | Matrix | None = None,
    cov: Covariance = "classical",
    *,
    responses: str | Sequence[str] | Matrix | None = None,
    unit: str | Sequence[str] | None = None,
    time: str | None = None,
    min_obs: int | None = None,
    context: Context | None = None,
) -> TableFit:
    """Fit `formula` to each group of `data`.

    Args:
        formula: such as "log(qty) ~ log(price) + C(month)". Factors after a bar are absorbed, and instruments go in
            brackets: "y ~ x + [price ~ cost] | store + week". It is Python code: never run one you do not trust.
        data: a pandas, polars, pyarrow or Dask table, or the path or glob of CSV or Parquet files.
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

    Returns:
        A `TableFit`, with the groups sorted by key. Its `tidy()` has a row for each group and term, `glance()` for each
        group, and `augment()` for each input row. Incomplete rows are left out, and counted in `n_dropped`. A group
        that cannot be fitted has NaN, and a `status` that says why.

    >>> data = {"shop": ["a"] * 3 + ["b"] * 3, "x": [1, 2, 3] * 2, "y": [1, 2, 4, 3, 1, 0]}
    >>> fit("y ~ x", data, by="shop").coef.round(2).tolist()
    [[-0.67, 1.5], [4.33, -1.5]]
    """
    check_min_obs(min_obs)
    call = Call(formula, context_or_callers(context), by, weights, cov, time, unit, responses)
    return fit_table(sources.open_table(data, call), min_obs)


def fit_table(table: sources.Table, min_obs: int | None) -> TableFit:
    """Fit each group of a table that has been opened, and label the result."""
    fitted, spec, margins = table.fit(), table.spec, table.coding.margins()
    index = np.flatnonzero(lacks_terms(fitted.estimates.status) & (fitted.estimates.rank > 0))
    if margins is not None and len(index):
        part = take_fits(fitted.estimates, index, len(index))
        hidden = map_fits(
            cached_partial(hide_shifted_terms, spec), take_fits(fitted.model(spec), index, len(index)), part, margins
        )
        whole = replace_fits(fitted.estimates, index, part, hidden, len(fitted.estimates.rank))
        fitted = fitted._replace(estimates=whole)
    if min_obs is not None:
        fitted = withheld(spec, fitted, fitted.estimates.nobs < min_obs, Status.TOO_FEW_ROWS)
    labels = labels_of_groups(table, fitted.estimates, min_obs)
    return (TableFit if labels.projection is None else ProjectedFit)(labels, fitted, table)
