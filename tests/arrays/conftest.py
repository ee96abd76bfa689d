"""A fixture that sends a batch through each layout, and checks that it went that way."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from pretending import pretending
from routes import taking

import jaxols
from jaxols.layouts import scattered
from jaxols.runtime.context import eager_x64
from jaxols.tables import sources


def by_layout(name, *arguments, **options):
    with taking(name):
        return jaxols.ols(*arguments, **options)


@partial(jax.jit, static_argnames=("intercept", "cov"))
def _traced(X, y, weights, intercept=True, cov="classical"):
    return by_layout("traced", X, y, weights, intercept, cov)


def under_jit(X, y, weights=None, **options):
    with eager_x64():
        return jax.tree.map(np.asarray, _traced(X, y, weights, **options))


def _as_table(X, y, weights, intercept):
    """A batch (fits, rows, regressors) as the groups of a shuffled table, and its formula."""
    table = pd.DataFrame({f"x{j}": X[..., j].ravel() for j in range(X.shape[-1])})
    formula = " + ".join([f"y ~ {int(intercept)}", *table])
    table = table.assign(
        y=y.ravel(), w=1 if weights is None else weights.ravel(), g=np.repeat(np.arange(len(y)), y.shape[1])
    )
    return formula, table.sample(frac=1, random_state=0)


def as_groups(X, y, weights=None, intercept=True, cov="classical", layout="groups"):
    with taking(layout):
        return jaxols.fit(*_as_table(X, y, weights, intercept), "g", None if weights is None else "w", cov)


def as_large_table(*arguments, **options):
    """Only a CPU scatters, and only narrow designs."""
    with pytest.MonkeyPatch.context() as patch, pretending("cpu"):
        patch.setattr(scattered, "_pays", lambda spec, groups: spec.columns <= scattered._MOST_COLUMNS)
        is_narrow = arguments[0].shape[-1] + 2 <= scattered._MOST_COLUMNS
        return as_groups(*arguments, **options, layout="scattered groups" if is_narrow else "groups")


def as_stream(X, y, weights=None, intercept=True, cov="classical"):
    formula, table = _as_table(X, y, weights, intercept)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch, taking("stream"):
        patch.setattr(sources, "BATCH_VALUES", table.size // 2)
        table.to_parquet(path := Path(folder) / "rows.parquet", index=False)
        return jaxols.fit(formula, path, "g", None if weights is None else "w", cov)


def as_large_batch(X, y, weights=None, **options):
    """Repeated until it is read in place, without masks, and solved entry by entry."""
    arrays = jax.tree.map(lambda a: np.tile(a, (3000 // len(y),) + (1,) * (a.ndim - 1)), (X, y, weights))
    return jax.tree.map(lambda leaf: leaf[len(y) * 200 : len(y) * 201], by_layout("dense", *arrays, **options))


class _FirstOfEach:
    """The first fit of each of some batches, as one batch."""

    def __init__(self, batches):
        self._batches = batches

    def __getattr__(self, name):
        found = [getattr(batch, name) for batch in self._batches]
        if callable(found[0]):
            return lambda *arguments: jax.tree.map(_firsts, *(method(*arguments) for method in found))
        return _firsts(*found)


def _firsts(*arrays):
    return np.stack([array[0] for array in arrays])


def as_shared_designs(X, y, weights=None, **options):
    """Each fit as the first of two responses."""
    weights = [None] * len(y) if weights is None else weights
    pairs = np.stack([y, y[:, ::-1]], 1)
    return _FirstOfEach([by_layout("shared design", *one, **options) for one in zip(X, pairs, weights, strict=True)])


def on_device(*arrays, **options):
    """By the route of arrays on an accelerator, which those on a CPU do not take by themselves."""
    with pretending("gpu"), eager_x64():
        fit = by_layout("device", *jax.device_put(arrays), **options)
        close(fit.coef, jax.tree.map(np.asarray, fit).coef, 0)
    return jax.tree.map(np.asarray, fit)


def over_two_devices(*arrays, **options):
    """Each holds half of every fit's rows."""
    halves = NamedSharding(Mesh(jax.devices("cpu")[:2], ("rows",)), PartitionSpec(None, "rows"))
    with eager_x64():
        return jax.tree.map(np.asarray, by_layout("sharded", *jax.device_put(arrays, halves), **options))


def as_windows(X, y, weights=None, **options):
    """Each fit as the last expanding window of its series."""
    with taking("windows"):
        return jax.tree.map(lambda leaf: leaf[:, -1], jaxols.rolling_ols(X, y, None, weights, min_obs=1, **options))


ROUTES = {
    "arrays": lambda *arguments, **options: by_layout("dense", *arguments, **options),
    "large batch": as_large_batch,
    "shared design": as_shared_designs,
    "device": on_device,
    "jit": under_jit,
    "sharded": over_two_devices,
    "householder": lambda *arguments, **options: by_layout("householder", *arguments, **options, method="householder"),
    "table": as_groups,
    "large table": as_large_table,
    "stream": as_stream,
    "windows": as_windows,
}


@pytest.fixture(params=ROUTES)
def solve(request):
    """Each way to fit a batch."""
    return ROUTES[request.param]
