"""Fama-MacBeth: a cross-section for each period, and the mean of each coefficient over the periods."""

from collections.abc import Sequence
from typing import cast

from jaxols.api.fit import fit_table
from jaxols.formulas.parsing import Context
from jaxols.inference import covariance
from jaxols.inference.covariance import HAC
from jaxols.layouts.rolling.windows import check_min_obs
from jaxols.messages import quoted
from jaxols.results.premia import FamaMacBeth
from jaxols.tables import sources
from jaxols.tables.new_data import Source
from jaxols.tables.request import Call, context_or_callers


def fama_macbeth(
    formula: str,
    data: Source,
    time: str,
    lags: int = 0,
    weights: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    unit: str | Sequence[str] | None = None,
    min_obs: int | None = None,
    context: Context | None = None,
) -> FamaMacBeth:
    """Fit `formula` in each period, and average each coefficient over the periods that determine it.

    Args:
        time: the column that names the periods. Rows without one are left out.
        lags: with 0, a standard error is the coefficient's standard deviation over √periods. With more, it is
            Newey-West's.
        by: the column or columns whose values name groups, such as regions, that each have their own premia.
        unit: the column or columns that name the firm or person which `lag` in the formula follows over the periods.
        min_obs: a period is left out if it has fewer usable rows, as it is if it has no more rows than terms.

    The other arguments are those of `fit`.

    Returns:
        A `FamaMacBeth`, whose `tidy()` has a row for each term, and whose `periods` is the fit of every period.

    >>> data = {"month": [1] * 3 + [2] * 3, "beta": [1, 2, 3] * 2, "ret": [1, 2, 4, 3, 3, 4]}
    >>> fama_macbeth("ret ~ beta", data, time="month").coef.round(2).tolist()
    [0.83, 1.0]
    """
    if isinstance(lags, str):
        raise ValueError(f"lags must be a whole number, which all the premia share, not {lags!r}")
    errors = covariance.errors_of(HAC(lags))
    check_min_obs(min_obs)
    groups = [] if by is None else list(by if isinstance(by, list | tuple) else [cast(str, by)])
    if any(isinstance(name, str) and name == time for name in groups):
        raise ValueError(f"{quoted(time)} names the periods, so it cannot be in by as well")
    call = Call(formula, context_or_callers(context), [*groups, time], weights, time=time, unit=unit)
    table = sources.open_table(data, call)
    covariance.check_lags(errors, table.group_count)
    return FamaMacBeth(fit_table(table, min_obs), lags)
