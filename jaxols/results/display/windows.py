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


def summary_of_windows(fit: Labelled, window: Span | None, halflife: Span | None, lag: int, dropped: int) -> Summary:
    """The last few windows, and the spread of all. `dropped` counts the input rows that were left out."""
    count = len(fit.status)
    time = fit._labels.request.time
    rule = f"Window: {'expanding' if window is None else _span(window)}"
    if time:
        rule += f", in order of {time}"
    if halflife is not None:
        rule += f"; half-life: {_span(halflife)}"
    if lag:
        rule += f"; lag: {lag}"
    title = [*titles.title(fit, counted(count, "window"), names_time=False), rule]
    last = np.arange(max(count - coefficients.FIRST_LISTED, 0), count)
    listing: Paragraph = [f"The last {counted(len(last), 'row')}:", coefficients.listing(fit, last)]
    expected = () if np.isin(fit.status, _WARMING_UP).all() else _WARMING_UP
    closing = [f"Rows: {dropped:,} dropped (missing, infinite or of weight 0)", *notes.statuses(fit, None, expected)]
    return Summary([title, listing, *coefficients.spreads(fit), closing], is_abridged=True)


def _span(value: Span) -> str:
    is_rows = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    return counted(value, "row") if is_rows else str(value)  # type: ignore[arg-type]
