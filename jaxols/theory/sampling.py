"""The sampling properties of least squares, each judged by its Monte Carlo error."""

import math

import numpy as np
from scipy import special

from jaxols.runtime.context import Array
from jaxols.theory import geometry, tolerances
from jaxols.theory.checking import on_device_of
from jaxols.theory.notation import formula
from jaxols.theory.report import Check, Report
from jaxols.theory.simulation import LEVEL, Draws, checked_model, simulate

_FALSE_ALARM = 1e-6  # the chance that a true property fails its check
_LEAST_DRAWS = 1000  # with fewer, the tolerances are too wide to mean much
_WATCHED_ROWS = 8  # cov ŷ is checked on this many rows, so P is never formed


@formula
def coef_covariance(X: Array, sigma: Array) -> Array:
    """cov β̂ = σ²(XᵀX)⁻¹ = σ²R⁻¹R⁻ᵀ, (..., k, k)."""
    root = sigma * tolerances.inverse_factor(geometry.qr(X)[1])
    return root @ root.T


@formula
def fitted_covariance(X: Array, sigma: Array) -> Array:
    """cov ŷ = σ²P, (..., n, n), for up to 4,096 rows."""
    return sigma**2 * geometry.projector(X)


def _verdict(name: str, error: np.ndarray, tolerance: Array) -> Check:
    error, tolerance = np.broadcast_arrays(error.ravel(), tolerance)
    worst = np.argmax(error - tolerance)
    holds = bool(np.all(error <= tolerance))
    return Check(name, float(error[worst]), float(tolerance[worst]), passes=int(holds), failures=int(not holds))


def _standard_errors(comparisons: int) -> float:
    return -special.ndtri(_FALSE_ALARM / (2 * comparisons))


def _mean_is(name: str, values: np.ndarray, expected: Array) -> Check:
    """`values` is (draws, ...)."""
    standard_error = values.std(0, ddof=1).ravel() / math.sqrt(len(values))
    return _verdict(name, np.abs(values.mean(0) - expected), _standard_errors(values[0].size) * standard_error)


def _covariance_is(name: str, deviations: np.ndarray, expected: np.ndarray) -> Check:
    """`deviations` from the true mean are (draws, m). They are compared on the scale of correlations."""
    spread = np.sqrt(np.diag(expected))
    draws = len(deviations)
    z = deviations / spread
    found = z.T @ z / draws
    standard_error = np.sqrt(np.maximum((z**2).T @ z**2 / draws - found**2, 0) / (draws - 1))
    error = np.abs(found - expected / np.outer(spread, spread))
    return _verdict(name, error, _standard_errors(found.size) * standard_error.ravel())


def _is_uniform(name: str, probabilities: np.ndarray) -> Check:
    """Kolmogorov's distance for each column of (draws, m), within the Dvoretzky–Kiefer–Wolfowitz bound."""
    draws, columns = probabilities.shape
    midpoints = (np.arange(draws)[:, None] + 0.5) / draws
    distance = np.abs(np.sort(probabilities, 0) - midpoints).max(0) + 0.5 / draws
    return _verdict(name, distance, math.sqrt(math.log(2 * columns / _FALSE_ALARM) / (2 * draws)))


def moments(sample: Draws, X: np.ndarray, beta: np.ndarray, sigma: float) -> list[Check]:
    """What holds for any uncorrelated errors of mean 0 and variance σ²."""
    # In units of σ and of each column's size, no variance overflows.
    unit = np.abs(X).max(0)
    X = X / unit
    miss = (sample.coef - beta) * unit / sigma
    covariance, Q = np.asarray(coef_covariance(X, 1.0)), np.asarray(geometry.qr(X)[0])
    rows = np.flatnonzero(X.any(1))
    rows = rows[:: math.ceil(len(rows) / _WATCHED_ROWS)]
    return [
        _mean_is("E β̂ = β", miss / np.sqrt(np.diag(covariance)), 0),
        _covariance_is("cov β̂ = σ²(XᵀX)⁻¹", miss, covariance),
        _covariance_is("cov ŷ = σ²P", miss @ X[rows].T, Q[rows] @ Q[rows].T),
        _mean_is("E s² = σ²", sample.s2 / sigma**2, 1),
    ]


def normal_theory(sample: Draws, X: np.ndarray, beta: np.ndarray) -> list[Check]:
    """What needs normal errors as well."""
    n, k = X.shape
    coverage = np.mean((sample.conf_low <= beta) & (beta <= sample.conf_high), axis=0)
    standard_error = math.sqrt(LEVEL * (1 - LEVEL) / len(sample.coef))
    return [
        _is_uniform("t follows t(n − k)", special.stdtr(n - k, sample.t_value)),
        _is_uniform("F follows F(k, n − k)", special.fdtr(k, n - k, sample.f_value)[:, None]),
        _verdict("95% intervals cover 95%", np.abs(coverage - LEVEL), _standard_errors(k) * standard_error),
    ]


def example_model(rows: int = 12) -> tuple[np.ndarray, np.ndarray]:
    """X and β: a constant and two correlated regressors, on so few rows that t is far from normal."""
    x, other = np.random.default_rng(0).normal(size=(2, rows))
    return np.column_stack([np.ones(rows), 1 + x, x + other]), np.array([1.0, 2.0, -0.5])


def check_sampling(
    X: Array | None = None,
    beta: Array | None = None,
    sigma: float = 1.5,
    draws: int = 20_000,
    seed: int = 0,
    errors: str = "normal",
) -> Report:
    """Simulate y = Xβ + σε as `simulate` does, and judge the sampling properties of the fits.

    X (n, k) defaults to a small built-in design. None of the properties depends on `beta`, which defaults
    to zeros for a design that is given. Those of t, F and intervals are checked for normal errors only.
    """
    if draws < _LEAST_DRAWS:
        raise ValueError(f"draws must be at least {_LEAST_DRAWS} for a check to mean something, not {draws}")
    X, default = example_model() if X is None else (X, np.zeros(np.shape(X)[-1:]))
    design, truth, sigma = checked_model(X, default if beta is None else beta, sigma)
    with on_device_of(X):
        sample = Draws(*map(np.asarray, simulate(design, truth, sigma, draws, seed, errors)))
        checks = moments(sample, design, truth, sigma)
    if errors == "normal":
        checks += normal_theory(sample, design, truth)
    note = f"Sampling properties on {draws:,} samples of {len(design):,} rows ({errors} errors, seed {seed})."
    return Report(tuple(check._replace(topic="The estimates over repeated samples") for check in checks), (note,))
