"""Why some of a fit's results are NaN."""

from enum import IntEnum

import numpy as np


class Status(IntEnum):
    """One code for each fit. Tables show the name in lower case. Where several apply, the highest is given."""

    OK = 0
    UNDEFINED_COVARIANCE = 1
    CONSTANT_RESPONSE = 2
    SATURATED = 3
    COLLINEAR = 4
    MISSING_LEVEL = 5
    TOO_FEW_ROWS = 6
    EMPTY = 7
    UNSETTLED = 8
    NEGATIVE_WEIGHT = 9
    UNIDENTIFIED = 10

    @property
    def label(self) -> str:
        """The name as tables show it, such as "too_few_rows"."""
        return self.name.lower()

    @property
    def meaning(self) -> str:
        """A phrase that says what happened to the fit."""
        return _MEANINGS[self]


_MEANINGS = {
    Status.OK: "nothing is wrong",
    Status.UNDEFINED_COVARIANCE: "a variance is undefined: one cluster or time, a row of leverage 1, "
    "a negative two-way estimate, or too few recent rows for the half-life",
    Status.CONSTANT_RESPONSE: "the response does not vary, so there is nothing to test",
    Status.SATURATED: "as many rows as terms: the fit is exact, with no standard errors",
    Status.COLLINEAR: "a term adds nothing to the earlier ones and is NaN",
    Status.MISSING_LEVEL: "a factor's baseline is absent or absorbed, so terms measured against it are NaN",
    Status.TOO_FEW_ROWS: "fewer usable rows than terms, or than min_obs",
    Status.EMPTY: "no usable rows",
    Status.UNSETTLED: "the values span too wide a range to solve reliably, or the effects did not converge",
    Status.NEGATIVE_WEIGHT: "a weight is negative",
    Status.UNIDENTIFIED: "the instruments do not move an instrumented term apart from the other terms",
}


def lacks_terms(status: np.ndarray) -> np.ndarray:
    """Whether each fit could not estimate some of its terms, though it has rows."""
    return (status >= Status.COLLINEAR) & (status <= Status.TOO_FEW_ROWS)
