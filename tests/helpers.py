"""Outside references that the tests share."""

import importlib
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
GAPMINDER = ROOT / "examples" / "gapminder.csv"
REFERENCE = Path(os.environ.get("JAXOLS_REFERENCE", ROOT.parent / "shared" / "reference"))


def close(got, want, rtol=1e-9, atol=0.0):
    """Equal to `rtol`, with the same shape and with NaN in the same places."""
    got, want = np.asarray(got, float), np.asarray(want, float)
    assert got.shape == want.shape or want.ndim == 0, (got.shape, want.shape)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def statsmodels_fit(X, y, weights=None, intercept=True, **options):
    """WLS on the complete rows of positive weight."""
    import statsmodels.api as sm

    X = np.column_stack([np.ones(len(y)), X]) if intercept else np.asarray(X)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights)
    keep = np.isfinite(X).all(1) & np.isfinite(y) & np.isfinite(weights) & (weights > 0)
    model = sm.WLS(np.asarray(y)[keep], X[keep], weights[keep], hasconst=intercept)
    return model.fit(use_t=True, **options)


def exact_fit(X, y, weights=None, intercept=True):
    """Coefficients and standard errors by rational arithmetic, rounded at the end."""
    rows = [
        [Fraction(1)] * intercept + [Fraction(v) for v in (*x, t)] for x, t in zip(X.tolist(), y.tolist(), strict=True)
    ]
    w = [1] * len(rows) if weights is None else [Fraction(v) for v in weights.tolist()]
    k = len(rows[0]) - 1
    gram = [[sum(u * r[i] * r[j] for u, r in zip(w, rows, strict=True)) for j in range(k + 1)] for i in range(k + 1)]
    table = [gram[i] + [Fraction(i == j) for j in range(k)] for i in range(k)]
    for i in range(k):
        table[i] = [v / table[i][i] for v in table[i]]
        for j in set(range(k)) - {i}:
            table[j] = [a - table[j][i] * b for a, b in zip(table[j], table[i], strict=True)]
    coef = [line[k] for line in table]
    variance = (gram[k][k] - sum(b * g for b, g in zip(coef, gram[k], strict=False))) / (len(rows) - k)
    return np.array(coef, float), np.sqrt([float(variance * table[i][k + 1 + i]) for i in range(k)])


def needs(module):
    """Skip without an optional library. In CI they are all installed, and a skip is a failure."""
    return (
        importlib.import_module(module) if os.environ.get("JAXOLS_REQUIRE_REFERENCE") else pytest.importorskip(module)
    )


def as_kind(kind, frame):
    """A pandas table as a table of another library."""
    import pyarrow as pa

    if kind == "pandas":
        return frame
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return table if kind == "pyarrow" else needs("polars").from_arrow(table)


KINDS = ("pandas", "polars", "pyarrow")


def values_of(expression, data, **options):
    """What an expression gives for each row, with NaN where the row is left out."""
    import jaxols

    rows = jaxols.fit(f"I({expression}) ~ 1", data, **{"context": {}, **options}).augment()
    return np.asarray(rows["fitted"]) + np.asarray(rows["resid"])
