"""Fits that report nothing but their count of rows, and the reason."""

import numpy as np

from jaxols.inference.fitted import Fitted
from jaxols.inference.status import Status
from jaxols.solver.state import Spec


def withheld(spec: Spec, fitted: Fitted, which: np.ndarray, reason: Status) -> Fitted:
    """`fitted`, with NaN for the results of the fits where `which` is true, and at least this status."""
    if not which.any():
        return fitted
    found = fitted.estimates
    blank: dict[str, np.ndarray] = {
        name: np.where(which, np.nan, values)
        for name in ("coef", "std_error", "sigma", "r2", "ess_over_rss", "p_value")
        if (values := getattr(found, name)) is not None
    }
    status = np.where(which, np.maximum(found.status, np.int8(reason)), found.status)
    # A solution with work to do is not usable, so its tests, predictions and residuals are NaN too.
    solution = fitted.model(spec).solution
    return fitted._replace(
        estimates=found._replace(**blank, rank=np.where(which, 0, found.rank), status=status),
        state=solution._replace(todo=np.where(which, 1, solution.todo)),
        ready=None,
    )
