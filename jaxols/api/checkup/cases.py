"""What a device is checked on: each layout and each covariance, with few enough programs to compile in a minute."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxols.api.checkup.reference import Answer, textbook_fit
from jaxols.api.checkup.samples import Sample, Shape
from jaxols.api.fit import fit
from jaxols.api.ols import ols
from jaxols.api.rolling_ols import rolling_ols
from jaxols.api.scan import scan
from jaxols.inference.covariance import HAC, Cluster, Covariance
from jaxols.results.statistics import Statistics

_LAGS = 3
_WINDOW = 24
_SLOPES = slice(1, 4)


class Case(NamedTuple):
    name: str
    shape: Shape
    fit: Callable[[Sample], Answer]  # with the fits first
    expected: Callable[[Sample, int], Answer]  # of one fit
    on_device: bool = True


def _answer(result: Statistics) -> Answer:
    return Answer(result.coef, result.std_error, result.p_value)


def _request(cov: str, sample: Sample) -> Covariance:
    others: dict[str, Covariance] = {
        "Cluster": Cluster(sample.firm),
        "HAC": HAC(_LAGS),
        "Driscoll-Kraay": HAC(_LAGS, sample.time),
    }
    return others.get(cov, cov)


def _arrays(sample: Sample, cov: str = "classical", method: str = "auto") -> Answer:
    return _answer(ols(sample.X, sample.y, sample.weights, cov=_request(cov, sample), method=method))


def _expected(sample: Sample, fit: int, cov: str = "classical") -> Answer:
    X = sample.X[fit % len(sample.X)]
    weights = None if sample.weights is None else sample.weights[fit]
    if cov == "Driscoll-Kraay":
        return textbook_fit(X, sample.y[fit], weights, "HAC", sample.time, _LAGS)
    return textbook_fit(X, sample.y[fit], weights, cov, sample.firm if cov == "Cluster" else None, _LAGS)


def _dense(name: str, shape: Shape, cov: str) -> Case:
    return Case(f"{name}, {cov}", shape, partial(_arrays, cov=cov), partial(_expected, cov=cov))


def _table(sample: Sample, effects: str = "") -> Answer:
    fits, rows, regressors = sample.X.shape
    columns = {f"x{j}": sample.X[..., j].T.ravel() for j in range(regressors)}
    formula = "y ~ " + " + ".join(columns) + effects
    row, group = np.indices((rows, fits)).reshape(2, -1)
    table = {**columns, "y": sample.y.T.ravel(), "group": group, "a": row % 5, "b": row // 8}
    return _answer(fit(formula, table, by="group"))


def _expected_with_effects(sample: Sample, fit: int) -> Answer:
    row = np.arange(sample.y.shape[1])
    dummies = [np.eye(codes.max() + 1)[codes, 1:] for codes in (row % 5, row // 8)]
    return textbook_fit(np.hstack([sample.X[fit], *dummies]), sample.y[fit]).of_terms(_SLOPES)


def _last_windows(sample: Sample) -> Answer:
    windows = rolling_ols(sample.X, sample.y, _WINDOW, min_obs=_WINDOW // 2)
    return Answer._make(part[:, -1] for part in _answer(windows))


def _expected_last_window(sample: Sample, fit: int) -> Answer:
    return textbook_fit(sample.X[fit, -_WINDOW:], sample.y[fit, -_WINDOW:])


def _scanned(sample: Sample) -> Answer:
    """Each fit's first regressor against four responses, of which each fit keeps one."""
    pairs = scan(sample.X[..., 0], sample.y[:4], sample.X[0, :, 1:], progress=False)
    predictor = np.arange(len(sample.X))[:, None]
    return Answer._make(part[predictor, predictor % 4] for part in (pairs.coef, pairs.std_error, pairs.p_value))


def _expected_pair(sample: Sample, fit: int) -> Answer:
    return textbook_fit(np.c_[sample.X[fit, :, 0], sample.X[0, :, 1:]], sample.y[fit % 4]).of_terms(slice(1, 2))


def _sharded(platform: str, sample: Sample) -> Answer:
    over_rows = NamedSharding(
        Mesh(np.array(jax.local_devices(backend=platform)[:2]), "rows"), PartitionSpec(None, "rows")
    )
    return _answer(ols(*jax.device_put((sample.X, sample.y), over_rows)))


def cases_for(platform: str) -> list[Case]:
    """On an accelerator the batches are large enough to be read in several pieces."""
    fits = 2**10 if platform == "cpu" else 2**15
    narrow = Shape(fits, 64)
    responses = Shape(4 * fits, 64, one_design=True)
    modest = Shape(fits // 8, 64)
    covariances = ("classical", "HC0", "HC1", "HC2", "HC3", "Cluster", "HAC")
    cases = [
        *(_dense("4 terms", narrow, cov) for cov in covariances),
        _dense("12 terms, float32, weights", Shape(fits // 8, 256, 11, single=True), "HC1"),
        _dense("long fits", Shape(4, 32 * fits), "Driscoll-Kraay"),
        Case("under jit", narrow, jax.jit(_arrays), _expected),
        Case("householder", modest, partial(_arrays, method="householder"), _expected),
        Case("many responses", responses, _arrays, _expected),
        Case("NumPy arrays", narrow, _arrays, _expected, on_device=False),
        Case("NumPy arrays, many responses", responses, _arrays, _expected, on_device=False),
        Case("groups of a table", modest, _table, _expected, on_device=False),
        Case("absorbed effects", modest, partial(_table, effects=" | a + b"), _expected_with_effects, on_device=False),
        Case("rolling windows", Shape(fits // 32, 64), _last_windows, _expected_last_window),
        Case("scan", modest, _scanned, _expected_pair, on_device=False),
    ]
    if len(jax.local_devices(backend=platform)) > 1:
        cases.append(Case("rows on two devices", narrow, partial(_sharded, platform), _expected))
    return cases
