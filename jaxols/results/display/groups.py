"""The summary of a fit for each group."""

import numpy as np

from jaxols.messages import counted
from jaxols.results.display import coefficients, notes, titles, wording
from jaxols.results.display.document import Paragraph, Summary, Table
from jaxols.results.display.wording import number
from jaxols.results.labelled import Labelled

_MOST_IN_FULL = 3  # fits that each get R's table
_MOST_LISTED = 20  # fits that each get a row


def summary_of_groups(fit: Labelled, n_dropped: np.ndarray, chosen: np.ndarray | None = None) -> Summary:
    """R's table for each of a few fits, or the spread of many. It covers the `chosen` fits, or else all."""
    fits = np.arange(len(fit.status)) if chosen is None else chosen
    extent = counted(len(fit.status), "fit")
    if len(fits) < len(fit.status):
        extent = f"{len(fits):,} of {extent}"
    body: list[Paragraph]
    if len(fits) <= _MOST_IN_FULL:
        body = [_in_full(fit, int(index)) for index in fits]
        if len(fits):
            body.append([coefficients.LEGEND])
    else:
        listed = fits if len(fits) <= _MOST_LISTED else fits[: coefficients.FIRST_LISTED]
        heading = "Coefficients:" if len(listed) == len(fits) else f"The first {len(listed)} fits:"
        body = [[heading, coefficients.listing(fit, listed)]]
        body += coefficients.spreads(fit) if chosen is None else [coefficients.spread(fit, chosen)]
    closing = [*notes.rows_used(fit, n_dropped, fits), *notes.statuses(fit, chosen)]
    is_abridged = len(fits) > _MOST_IN_FULL or len(fit.terms) > coefficients.MOST_TERMS
    return Summary([titles.title(fit, extent), *body, closing], is_abridged)


def _in_full(fit: Labelled, i: int) -> Paragraph:
    lines: list[str | Table] = []
    (keys,) = wording.keys_of(fit, [i])
    if keys:
        lines.append(", ".join(f"{name} = {key}" for name, key in zip(wording.key_names(fit), keys, strict=True)))
    lines.append(coefficients.estimates(fit.terms, fit.coef[i], fit.std_error[i], fit.t_value[i], fit.p_value[i]))
    lines += coefficients.more_terms(fit.terms)

    residual = f"Residual standard error: {number(fit.sigma[i])}"
    if fit.rank[i]:
        residual += f" on {wording.degrees(fit.df_resid[i])} degrees of freedom"
    explained = f"R-squared: {number(fit.r2[i])}, adjusted: {number(fit.adj_r2[i])}"
    if (within := coefficients.within_r2(fit)) is not None:
        explained += f", within: {number(within[i])}"
    lines += [residual, explained]

    if not np.isnan(fit.f_value[i]):
        projection = fit._labels.projection
        slopes = fit.rank[i] - fit._spec.intercept - (0 if projection is None else projection.absorbed_rank[i])
        lines.append(f"F-statistic: {_f_test(fit.f_value[i], slopes, fit.df_test[i], fit.f_p_value[i])}")
    for term, test in coefficients.first_stages(fit):
        lines.append(f"First stage of {term}: F {_f_test(*(values[i] for values in test))}")
    return lines


def _f_test(f_value: np.number, df_num: np.number, df_den: np.number, p_value: np.number) -> str:
    return f"{number(f_value)} on {df_num} and {wording.degrees(df_den)} DF, p-value: {wording.p_value(p_value)}"
