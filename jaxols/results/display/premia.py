"""The summary of a Fama-MacBeth regression."""

import numpy as np

from jaxols.inference.covariance import HAC
from jaxols.messages import counted
from jaxols.results.display import coefficients, notes, titles
from jaxols.results.display.document import Paragraph, Summary, Table
from jaxols.results.labelled import Labelled


def summary_of_premia(
    periods: Labelled, n_dropped: np.ndarray, lags: int, table: Table, n_periods: np.ndarray, n_left_out: int
) -> Summary:
    """R's `table` of the means, with the number of periods in each."""
    errors = titles.errors(HAC(lags)) if lags else "from the spread over periods"
    title = [
        f"Fama-MacBeth: {periods.formula}",
        f"{counted(len(periods.status), 'period')} of {periods.by[0]}; standard errors: {errors}",
        *titles.settings(periods),
    ]
    rows = [[*row, f"{count:,}"] for row, count in zip(table.rows, n_periods, strict=False)]
    body: Paragraph = [
        table._replace(header=[*table.header, "Periods"], rows=rows),
        *coefficients.more_terms(periods.terms),
        coefficients.LEGEND,
    ]
    closing = notes.rows_used(periods, n_dropped, np.arange(len(periods.status)))
    if n_left_out:
        closing.append(f"Left out for too few rows: {counted(n_left_out, 'period')}")
    return Summary([title, body, closing + notes.statuses(periods)], len(periods.terms) > coefficients.MOST_TERMS)
