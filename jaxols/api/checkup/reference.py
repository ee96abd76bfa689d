"""One fit by the textbook's formulas, in NumPy and float64. It shares no code with what it checks."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from jaxols.runtime.context import Array


class Answer(NamedTuple):
    coef: Array
    std_error: Array
    p_value: Array

    def of_terms(self, terms: slice) -> "Answer":
        return Answer._make(part[terms] for part in self)

    def distance_to(self, found: "Answer") -> float:
        """The largest error: relative, but absolute for a p-value. It is NaN if `found` lacks a value."""
        coef = np.abs(found.coef - self.coef) / np.maximum(np.abs(self.coef), self.std_error)
        return np.max([coef, np.abs(found.std_error / self.std_error - 1), np.abs(found.p_value - self.p_value)])


def _bartlett(scores: np.ndarray, lags: int) -> np.ndarray:
    meat = scores.T @ scores
    for lag in range(1, lags + 1):
        products = scores[lag:].T @ scores[:-lag]
        meat += (1 - lag / (lags + 1)) * (products + products.T)
    return meat


def _sums(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A row for each label, in their order."""
    codes = np.unique(labels, return_inverse=True)[1]
    return np.stack([np.bincount(codes, column) for column in scores.T], 1)


def _meat(Q: np.ndarray, residuals: np.ndarray, cov: str, labels: np.ndarray, lags: int) -> tuple[np.ndarray, int]:
    """The covariance on the orthonormal design Q, and the degrees of freedom of tests."""
    rows, terms = Q.shape
    df = rows - terms
    scores = Q * residuals[:, None]
    if cov == "classical":
        return np.eye(terms) * (residuals @ residuals) / df, df
    if cov == "HAC":
        sums = _sums(scores, labels)
        return _bartlett(sums, lags), min(len(sums) - 1, df)
    if cov == "Cluster":
        sums = _sums(scores, labels)
        return sums.T @ sums * len(sums) / (len(sums) - 1) * (rows - 1) / df, len(sums) - 1
    room = 1 - (Q * Q).sum(1, keepdims=True)
    factors = {"HC0": 1, "HC1": rows / df, "HC2": 1 / room, "HC3": 1 / room**2}
    return (scores * factors[cov]).T @ scores, df


def textbook_fit(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    cov: str = "classical",
    labels: np.ndarray | None = None,
    lags: int = 0,
) -> Answer:
    """With an intercept, and without the rows where y is missing. `labels` are clusters or times."""
    kept = ~np.isnan(y)
    labels = np.flatnonzero(kept) if labels is None else labels[kept]
    X = X[kept].astype(float)
    y = y[kept].astype(float)
    root = np.ones(len(y)) if weights is None else np.sqrt(weights[kept].astype(float))
    Q, R = np.linalg.qr(root[:, None] * np.c_[np.ones(len(y)), X - X.mean(0)])
    response = root * (y - y.mean())
    effects = Q.T @ response

    to_coef = np.linalg.inv(R)
    to_coef[0] -= X.mean(0) @ to_coef[1:]
    coef = to_coef @ effects
    coef[0] += y.mean()
    meat, df = _meat(Q, response - Q @ effects, cov, labels, lags)
    std_error = np.sqrt(np.diag(to_coef @ meat @ to_coef.T))
    return Answer(coef, std_error, 2 * stdtr(df, -np.abs(coef / std_error)))
