import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close
from pretending import pretending

import jaxols
from jaxols.layouts import scattered
from jaxols.runtime.context import eager_x64


def under_jit(X, y, weights=None, **options):
    with (jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64)(True):
        fit = _jitted(X, y, weights, **options)
        fit = jax.tree.map(np.asarray, fit)
    return fit


_jitted = jax.jit(jaxols.ols, static_argnames=("intercept", "cov"))


def as_groups(X, y, weights=None, intercept=True, cov="classical"):
    """A batch (fits, rows, regressors) as the groups of a shuffled table."""
    table = pd.DataFrame({f"x{j}": X[..., j].ravel() for j in range(X.shape[-1])})
    formula = " + ".join([f"y ~ {int(intercept)}", *table])
    table = table.assign(
        y=y.ravel(), w=1 if weights is None else weights.ravel(), g=np.repeat(np.arange(len(y)), y.shape[1])
    )
    return jaxols.fit(formula, table.sample(frac=1, random_state=0), "g", None if weights is None else "w", cov)


def as_large_table(*arguments, **options):
    """By the route that large shuffled tables take."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scattered, "_FEWEST_ROWS", 0)
        return as_groups(*arguments, **options)


def as_large_batch(X, y, weights=None, **options):
    """Repeated until it is read in place, without masks, and solved entry by entry."""
    arrays = jax.tree.map(lambda a: np.tile(a, (3000 // len(y),) + (1,) * (a.ndim - 1)), (X, y, weights))
    return jax.tree.map(lambda leaf: leaf[len(y) * 200 : len(y) * 201], jaxols.ols(*arrays, **options))


def on_device(*arrays, **options):
    """By the route of arrays on an accelerator, which those on a CPU do not take by themselves."""
    with pretending("gpu"), eager_x64():
        fit = jaxols.ols(*jax.device_put(arrays), **options)
        close(fit.coef, jax.tree.map(np.asarray, fit).coef, 0)
    return jax.tree.map(np.asarray, fit)


ROUTES = {
    "device": on_device,
    "large batch": as_large_batch,
    "large table": as_large_table,
    "arrays": jaxols.ols,
    "jit": under_jit,
    "householder": lambda *arguments, **options: jaxols.ols(*arguments, **options, method="householder"),
    "table": as_groups,
}


@pytest.fixture(params=ROUTES)
def solve(request):
    """Each way to fit a batch."""
    return ROUTES[request.param]
