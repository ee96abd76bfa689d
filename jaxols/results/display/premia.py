"""The summary of a Fama-MacBeth regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jaxols.messages import counted
from jaxols.results.display import coefficients, notes, titles
from jaxols.results.display.document import Paragraph, Summary, Table
from jaxols.results.display.wording import number
from jaxols.results.labelled import Labelled


@dataclass(frozen=True)
class Premia:
    """What a summary shows of one group."""

    MOST_LISTED: ClassVar[int] = 5

    keys: Sequence[str]
    table: Table  # R's, of the means
    n_periods: np.ndarray  # for each term
    mean_nobs: float
    mean_r2: float


def errors_of(lags: int) -> str:
    """The name of the premia's standard errors."""
    return f"Newey-West, {counted(lags, 'lag')}" if lags else "from the spread over periods"


def summary_of_premia(
    periods: Labelled,
    n_dropped: np.ndarray,
    fits: np.ndarray | None,
    lags: int,
    premia: Sequence[Premia],
    groups: int,
    n_left_out: int,
) -> Summary:
    """The `premia` of the first of so many `groups`, whose periods are the `fits`, or else all."""
    *by, time = periods.by
    covered = np.arange(len(periods.status)) if fits is None else fits
    extent = f"{counted(len(covered), 'period')} of {time}"
    if by:
        extent += f" in {counted(groups, 'group')} by {', '.join(by)}"
    title = [f"Fama-MacBeth: {periods.formula}", f"{extent}; standard errors: {errors_of(lags)}"]
    body = [_of_group(by, periods.terms, found) for found in premia]
    if groups > len(premia):
        body.append([f"... and {counted(groups - len(premia), 'more group')}"])
    closing = notes.rows_used(periods, n_dropped, covered)
    if n_left_out:
        closing.append(f"Left out for too few rows: {counted(n_left_out, 'period')}")
    return Summary(
        [title + titles.settings(periods), *body, [coefficients.LEGEND], closing + notes.statuses(periods, fits)],
        is_abridged=groups > len(premia) or len(periods.terms) > coefficients.MOST_TERMS,
    )


def _of_group(by: Sequence[str], terms: Sequence[str], premia: Premia) -> Paragraph:
    heading = [", ".join(f"{name} = {key}" for name, key in zip(by, premia.keys, strict=True))] if by else []
    rows = [[*row, f"{count:,}"] for row, count in zip(premia.table.rows, premia.n_periods, strict=False)]
    return [
        *heading,
        premia.table._replace(header=[*premia.table.header, "Periods"], rows=rows),
        *coefficients.more_terms(terms),
        f"Mean R-squared: {number(premia.mean_r2)}, mean rows in a period: {number(premia.mean_nobs)}",
    ]
