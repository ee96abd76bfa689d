"""The lines that close a summary: the rows that were left out, and the fits that went wrong."""

from collections.abc import Collection

import numpy as np

from jaxols.inference.status import Status
from jaxols.messages import counted
from jaxols.results.display import wording
from jaxols.results.labelled import Labelled

_MOST_NAMED = 8


def rows_used(fit: Labelled, n_dropped: np.ndarray, fits: np.ndarray) -> list[str]:
    """Lines that count the rows which some `fits` used and dropped, and say why they were dropped."""
    projection = fit._labels.projection
    dropped = int(n_dropped[fits].sum())
    singletons = 0 if projection is None else int(projection.singletons[fits].sum())
    reasons = [counted(singletons, "singleton")] if singletons else []
    if dropped > singletons:
        reasons.append(("the others " if singletons else "") + "missing, infinite or of weight 0")
    _, responses = fit._labels.request.stacking.group_and_response(fits)
    subject = "Rows over all responses" if (responses != responses[:1]).any() else "Rows"
    line = f"{subject}: {int(fit.nobs[fits].sum()):,} used, {dropped:,} dropped"
    lines = [f"{line} ({'; '.join(reasons)})" if reasons else line]
    if names := fit._labels.always_missing:
        lines.append(f"Missing in every row: {', '.join(names[:_MOST_NAMED])}")
    return lines


def statuses(fit: Labelled, fits: np.ndarray | None = None, expected: Collection[Status] = ()) -> list[str]:
    """Lines that count the `fits`, or else all, by status, and name those whose status is not `expected`."""
    codes = fit.status if fits is None else fit.status[fits]
    counts = np.bincount(codes, minlength=len(Status))
    present = [status for status in Status if counts[status]]
    tally = ", ".join(f"{counts[status]:,} {status.label}" for status in present)
    lines = [f"Status: {tally or 'no fits; the data has no rows'}"]
    for status in present:
        if status in expected:
            lines.append(f"  {status.label}: normal until a window has filled")
        elif status != Status.OK:
            affected = np.flatnonzero(codes == status) if fits is None else fits[codes == status]
            lines += [f"  {status.label}: {status.meaning}", *_named(fit, affected)]
            if status in (Status.COLLINEAR, Status.MISSING_LEVEL):
                lines += _lost_terms(fit, affected, is_one_fit=len(codes) == 1)
    return lines


def _named(fit: Labelled, fits: np.ndarray) -> list[str]:
    names = wording.names_of(fit, fits[:_MOST_NAMED])
    if not any(names):
        return []
    more = f" and {len(fits) - len(names):,} more" if len(fits) > len(names) else ""
    return [f"    {'; '.join(names)}{more}"]


def _lost_terms(fit: Labelled, fits: np.ndarray, is_one_fit: bool) -> list[str]:
    lost = np.isnan(fit.coef[fits]).sum(0)
    terms = fit.terms
    named = [terms[j] if is_one_fit else f"{terms[j]} in {counted(lost[j], 'fit')}" for j in np.flatnonzero(lost)]
    if not named:
        return []
    more = f" and {counted(len(named) - _MOST_NAMED, 'more term')}" if len(named) > _MOST_NAMED else ""
    return [f"    Not estimated: {'; '.join(named[:_MOST_NAMED])}{more}"]
