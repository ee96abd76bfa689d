"""The summary of rolling fits."""

from numbers import Real

import numpy as np

from jaxols.inference.status import Status
from jaxols.layouts.rolling.windows import Span
from jaxols.messages import counted
from jaxols.results.display import coefficients, notes, titles
from jaxols.results.display.document import Paragraph, Summary
from jaxols.results.labelled import Labelled

_WARMING_UP = (Status.TOO_FEW_ROWS, Status.EMPTY)
_MOST_RESPONSES_APART = 4


def summary_of_windows(
    fit: Labelled, window: Span | None, halflife: Span | None, lag: int, dropped: int, chosen: np.ndarray | None
) -> Summary:
    """The last few windows, and the spread of the `chosen` or of all. `dropped` counts the rows left out."""
    fits = np.arange(len(fit.status)) if chosen is None else chosen
    extent = counted(len(fit.status), "window")
    if len(fits) < len(fit.status):
        extent = f"{len(fits):,} of {extent}"
    time = fit._labels.request.time
    rule = f"Window: {'expanding' if window is None else _span(window)}"
    if time:
        rule += f", in order of {time}"
    if halflife is not None:
        rule += f"; half-life: {_span(halflife)}"
    if lag:
        rule += f"; lag: {lag}"
    title = [*titles.title(fit, extent, names_time=False), rule]
    last = fits[-coefficients.FIRST_LISTED :]
    listing: Paragraph = [f"The last {counted(len(last), 'row')}:", coefficients.listing(fit, last)]
    expected = () if np.isin(fit.status[fits], _WARMING_UP).all() else _WARMING_UP
    closing = [f"Rows: {dropped:,} dropped (missing, infinite or of weight 0)", *notes.statuses(fit, chosen, expected)]
    return Summary([title, listing, *_spreads(fit, chosen), closing], is_abridged=True)


def _spreads(fit: Labelled, chosen: np.ndarray | None) -> list[Paragraph]:
    """Different responses are different quantities, so a few of them get a table each."""
    if chosen is None:
        return coefficients.spreads(fit)
    _, responses = fit._labels.request.stacking.group_and_response(chosen)
    present = np.unique(responses)
    if not 1 < len(present) <= _MOST_RESPONSES_APART:
        return [coefficients.spread(fit, chosen)]
    return [coefficients.spread(fit, chosen[responses == r], f"Across fits of {fit.responses[r]}:") for r in present]


def _span(value: Span) -> str:
    is_rows = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    return counted(value, "row") if is_rows else str(value)  # type: ignore[arg-type]
