"""Fama-MacBeth: a cross-section for each period, and the mean of each coefficient over the periods."""

from collections.abc import Sequence
from typing import Any

from jaxols.api.fit import fit_table
from jaxols.api.ols import ols
from jaxols.formulas.parsing import Context
from jaxols.inference.covariance import HAC
from jaxols.layouts.rolling.windows import check_min_obs
from jaxols.results.premia import FamaMacBeth
from jaxols.tables import sources
from jaxols.tables.request import Call, context_or_callers


def fama_macbeth(
    formula: str,
    data: Any,
    time: str,
    lags: int = 0,
    weights: str | None = None,
    *,
    unit: str | Sequence[str] | None = None,
    min_obs: int | None = None,
    context: Context | None = None,
) -> FamaMacBeth:
    """Fit `formula` in each period of `time`, and average each coefficient over the periods that determine it.

    With `lags` 0, a standard error is the coefficient's standard deviation over √periods. With more, it is
    Newey-West's. `lag` in the formula follows each `unit` over the periods. A period is left out if it has no more
    rows than it estimates terms, or fewer than `min_obs`. So are rows without a time.
    """
    HAC(lags)  # checks it
    check_min_obs(min_obs)
    call = Call(formula, context_or_callers(context), [time], weights, time=time, unit=unit)
    return FamaMacBeth(fit_table(sources.open_table(data, call), min_obs), lags, ols)
