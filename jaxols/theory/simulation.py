"""Many samples from y = Xβ + σε, drawn on the device and fitted by `ols`."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.api.ols import ols
from jaxols.runtime import memory
from jaxols.runtime.chunks import spans
from jaxols.runtime.context import Array, eager_x64
from jaxols.runtime.outputs import OutputFormat
from jaxols.theory.checking import on_device_of, on_host
from jaxols.theory.geometry import fitted
from jaxols.theory.notation import batch_shape, is_single

LEVEL = 0.95
_VALUES_AT_ONCE = 2**22

# Each has mean 0 and variance 1.
_ERRORS: dict[str, Callable[..., Array]] = {
    "normal": jax.random.normal,
    "uniform": partial(jax.random.uniform, minval=-math.sqrt(3), maxval=math.sqrt(3)),
    "skewed": lambda *draw: jax.random.exponential(*draw) - 1,
}


class Draws(NamedTuple):
    """The estimates from each simulated sample."""

    coef: Array  # (draws, k)
    s2: Array  # (draws,)
    t_value: Array  # (draws, k): of each term, against its true value
    f_value: Array  # (draws,): of all terms, against their true values
    conf_low: Array  # (draws, k): the 95% intervals
    conf_high: Array


@partial(jax.jit, static_argnums=(0, 1))
def _responses(errors: str, draws: int, seed: Array, chunk: Array, mean: Array, sigma: Array) -> Array:
    key = jax.random.fold_in(jax.random.key(seed), chunk)
    return mean[None] + sigma * _ERRORS[errors](key, (draws, len(mean)), mean.dtype)


def _estimates(X: np.ndarray, y: Array, beta: np.ndarray) -> Draws:
    fit = ols(X, y, intercept=False)
    if fit.rank[0] < len(beta):
        raise ValueError("the columns of X must be independent: β is not identified")
    interval = jnp.asarray(fit.conf_int(LEVEL))
    t_value = (fit.coef - beta[None]) / fit.std_error
    f_value = fit.test(np.eye(len(beta)), beta).f_value
    return Draws(fit.coef, fit.sigma**2, t_value, f_value, interval[..., 0], interval[..., 1])


def checked_model(X: Array, beta: Array, sigma: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The model of a simulation on the host, or an error that says what is wrong with it."""
    arrays = on_host(X=X, beta=beta, sigma=sigma)
    if batch_shape(arrays):
        raise ValueError("a simulation takes one model: X (n, k), beta (k,) and a number sigma")
    X = arrays["X"].astype(float)
    beta = arrays["beta"].astype(float)
    sigma = float(arrays["sigma"])
    if not (np.isfinite(X).all() and np.isfinite(beta).all()):
        raise ValueError("X and beta must be finite")
    if not 0 < sigma < math.inf:
        raise ValueError(f"sigma must be positive and finite, not {sigma}")
    if not X.shape[0] > X.shape[1] > 0:
        raise ValueError(f"X needs a column, and more rows than columns, but its shape is {X.shape}")
    return X, beta, sigma


def simulate(
    X: Array, beta: Array, sigma: float = 1.0, draws: int = 20_000, seed: int = 0, errors: str = "normal"
) -> Draws:
    """Fit `draws` samples of y = Xβ + σε, for one design X (n, k).

    `errors` is "normal", "uniform" or "skewed" (exponential). The same seed gives the same samples.
    """
    if errors not in _ERRORS:
        raise ValueError(f"errors must be one of {', '.join(map(repr, _ERRORS))}, not {errors!r}")
    if operator.index(draws) < 1:
        raise ValueError(f"draws must be at least 1, not {draws}")
    design, truth, sigma = checked_model(X, beta, sigma)
    memory.check_fits(len(truth), draws, designs=1, advice="Use fewer draws.")
    deliver = OutputFormat.for_inputs(X, is_single(on_host(X=X)["X"]))
    length = min(draws, max(1, _VALUES_AT_ONCE // len(design)))
    with on_device_of(X), eager_x64():
        mean = fitted(truth, design)
        parts = [
            _estimates(design, _responses(errors, length, seed, chunk, mean, sigma), truth)
            for chunk in range(len(spans(draws, length)))
        ]
    return jax.tree.map(lambda *pieces: deliver(np.concatenate(pieces)[:draws]), *parts)
