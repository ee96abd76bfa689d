"""What a result remembers of its arrays, and the line that describes it."""

from typing import NamedTuple

import numpy as np

from jaxols.arrays.inputs import Data
from jaxols.inference.estimates import Estimates
from jaxols.inference.status import Status
from jaxols.messages import counted, quoted
from jaxols.runtime.intake.alignment import names_on
from jaxols.solver.state import Spec

_MOST_NAMED = 5


class Notes(NamedTuple):
    """What later arguments are checked against."""

    names: tuple[str | int, ...] | None  # of X's columns
    times: tuple[int, ...]  # the positions in [X y] of dates and durations
    weighted: bool
    clustered: bool
    axis: int = -1  # of the rows in y

    @classmethod
    def of(cls, data: Data, clustered: bool = False) -> "Notes":
        """The notes on the data of a call."""
        return cls(names_on(data.X.axes, -1), times_in(data), data.weights is not None, clustered, data.axis)


def times_in(data: Data) -> tuple[int, ...]:
    """The positions in [X y] of dates and durations."""
    are_times = [part.values.dtype.kind in "mM" for part in data.X.parts + data.y.parts]
    if not any(are_times):
        return ()
    widths = [part.values.shape[-1] for part in data.X.parts] + [1]
    return tuple(np.flatnonzero(np.repeat(are_times, widths)).tolist())


def column_name(notes: Notes, column: int) -> str:
    """A column of X, as a message names it."""
    return f"X[..., {column}]" if notes.names is None else quoted(notes.names[column])


def what_was_found(spec: Spec, notes: Notes, found: Estimates) -> list[str]:
    """Phrases for the clusters, the fits by status, and the aliased columns."""
    status = np.asarray(found.status)
    phrases = []
    if notes.clustered and status.size:
        counts = np.where(np.asarray(found.nobs) > 0, np.asarray(found.df_test).astype(int) + 1, 0)
        fewest = counts.min()
        most = counts.max()
        phrases.append((f"{fewest:,} to " if fewest < most else "") + counted(most, "cluster"))
    tally = [f"{count:,} {Status(code).label}" for code, count in enumerate(np.bincount(status)) if count]
    phrases += [", ".join(tally)] if tally else []

    lost = np.isnan(np.asarray(found.coef)[spec.intercept :, status == Status.COLLINEAR]).sum(1)
    columns = np.flatnonzero(lost)
    named = [f"{column_name(notes, j)} in {counted(lost[j], 'fit')}" for j in columns[:_MOST_NAMED]]
    more = f" and {len(columns) - len(named):,} more" if len(columns) > len(named) else ""
    return phrases + ([f"aliased: {', '.join(named)}{more}"] if named else [])
