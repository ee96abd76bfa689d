"""Checked arguments as float64 arrays on the host."""

import numpy as np

from jaxols.arrays import inputs
from jaxols.arrays.units import exact_floats
from jaxols.runtime.intake.given import Given, Part


def on_host(given: Given) -> Given:
    """The argument, with NumPy's arrays in place of a device's."""
    return given._replace(parts=tuple(part.map(np.asarray) for part in given.parts))


def as_floats(X: Given, y: Given, intercept: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """X (rows, p) as float64, and y (..., rows) as floats or small integers, with NaN for what is missing.

    With an `intercept` to absorb it, an origin is taken from times and large integers, so that they stay distinct.
    """
    X, y = on_host(X), on_host(Given(y.name, (y.whole(),)))
    data = inputs.Data(X, y, None, (), y.shape[:-1], y.shape[-1])
    columns, lines, _ = exact_floats(
        data, inputs.spec_for(data, True, False)._replace(intercept=intercept, single=False)
    )
    return np.array(columns, float), lines


def no_columns(rows: int) -> Given:
    """A design that has only its intercept."""
    return Given("covariates", (Part(np.zeros((rows, 0))),))
