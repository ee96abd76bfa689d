"""Fits with fewer rows than the caller's `min_obs` report nothing but their count."""

from typing import Any

import numpy as np

from jaxols.inference.fitting import Fitted
from jaxols.inference.status import Status
from jaxols.solver.state import Spec


def withhold_small_fits(spec: Spec, fitted: Fitted, min_obs: int) -> Fitted:
    found = fitted.estimates
    too_few = found.nobs < min_obs
    if not too_few.any():
        return fitted
    blank: dict[str, Any] = {
        name: np.where(too_few, np.nan, values)
        for name in ("coef", "std_error", "sigma", "r2", "odds", "p_value")
        if (values := getattr(found, name)) is not None
    }
    status = np.where(too_few, np.maximum(found.status, np.int8(Status.TOO_FEW_ROWS)), found.status)
    # A solution with work to do is not usable, so its tests, predictions and residuals are NaN too.
    solution = fitted.model(spec).solution
    return fitted._replace(
        estimates=found._replace(**blank, rank=np.where(too_few, 0, found.rank), status=status),
        state=solution._replace(todo=np.where(too_few, 1, solution.todo)),
        ready=None,
    )
