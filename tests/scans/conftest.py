"""Most tests here use 60 rows and two covariates, so that they share compiled programs."""

import numpy as np
import pytest
from scipy import stats

from jaxols.scans import devices


@pytest.fixture
def study(rng):
    """Dosages (150, 60), responses (40, 60) that follow some of them, and covariates (60, 2)."""
    G = rng.binomial(2, rng.uniform(0.1, 0.5, (150, 1)), (150, 60)).astype(np.int8)
    C = rng.normal(size=(60, 2))
    return G, rng.normal(size=(40, 60)) + 0.9 * G[rng.integers(150, size=40)] + C[:, 0], C


@pytest.fixture
def small_tiles(monkeypatch):
    """A function that makes later scans use tiles of 64 predictors and blocks of 16 responses."""

    def shrink():
        monkeypatch.setattr("jaxols.scans.predictors.Predictors._tile_length", lambda *_: 64)
        monkeypatch.setattr(devices, "block_width", lambda count, rows: min(16, count))

    return shrink


@pytest.fixture
def by_numpy():
    """A function that gives the t and p-value of every pair, by QR on the rows that the pair has."""

    def scan(G, Y, C, weights=None):
        t, df = np.full((2, len(G), len(Y)), np.nan)
        root = np.sqrt(np.ones(len(C)) if weights is None else weights)
        for i, g in enumerate(np.asarray(G, float)):
            present = np.isfinite(g + Y + C.sum(1)) & (root > 0)
            Z = np.stack(np.broadcast_arrays(1.0, *C.T, g, Y), -1) * root[:, None]
            R = np.linalg.qr(np.where(present[..., None], Z, 0), "r")
            df[i] = present.sum(1) - C.shape[1] - 2
            is_fit = np.abs(R[:, -2, -2]) > 1e-9
            t[i, is_fit] = (np.sign(R[:, -2, -2]) * R[:, -2, -1] / np.abs(R[:, -1, -1]) * np.sqrt(df[i]))[is_fit]
        return t, 2 * stats.t.sf(np.abs(t), df)

    return scan
