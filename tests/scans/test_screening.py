"""The screen never loses a hit."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from scipy import stats

import jaxols
from jaxols.scans import devices, pairs, screening

BFLOAT16 = np.dtype(jnp.bfloat16).type


@pytest.fixture(params=[np.int8, BFLOAT16, np.float32], ids=lambda dtype: dtype.__name__)
def narrow(request, monkeypatch):
    """Each narrow type, with no switch to another however many pairs it keeps."""
    monkeypatch.setattr(devices, "multiplies_int8", lambda: request.param is np.int8)
    monkeypatch.setattr(devices, "narrow_types", lambda: (request.param,))


def pairs_of(table):
    return list(zip(table["predictor"], table["response"], strict=True))


def predictors_like(kind, rng):
    if kind == "rare":
        G = np.zeros((150, 60), np.int8)
        G[np.arange(150)[:, None], rng.integers(60, size=(150, 2))] = 1
        return G
    if kind == "extreme":
        return rng.choice(np.array([-128, 126, 127], np.int8), (150, 60), p=[0.1, 0.3, 0.6])
    return (rng.standard_cauchy((150, 60)) + 1000).astype(np.float32)


@pytest.mark.parametrize("gaps", ["", "predictors", "responses", "both"])
@pytest.mark.parametrize("kind", ["rare", "extreme", "heavy"])
def test_pairs_just_either_side_of_the_threshold(narrow, by_numpy, rng, kind, gaps):
    G, C, p_max = predictors_like(kind, rng), rng.standard_t(3, (60, 2)), 1e-4
    Y = rng.standard_t(1.5, (40, 60))
    if gaps in ("predictors", "both"):
        G = np.where((rng.random(G.shape) < 0.04) & (G != 1), np.nan, G).astype(np.float32)
    if gaps in ("responses", "both"):
        Y[(rng.random(Y.shape) < 0.04) & (G[:40] != 1)] = np.nan
    for j, y in enumerate(Y):  # response j gets a t with predictor j that is off the threshold by a billionth
        used = np.isfinite(G[j] + y)
        Q = np.linalg.qr(np.c_[np.ones(60), C, G[j], y][used])[0]
        t = stats.t.isf(p_max / 2, used.sum() - 4) * (1 + (-1) ** j * 1e-9)
        y[used] = Q[:, -1] + Q[:, -2] * t / np.sqrt(used.sum() - 4) + Q[:, 1]
    t, p = by_numpy(G, Y, C)
    hits = jaxols.scan(G, Y, C, p_max=p_max).tidy()
    assert pairs_of(hits) == list(zip(*np.nonzero(p <= p_max), strict=True))
    assert [i for i, j in pairs_of(hits) if i == j] == list(range(0, 40, 2))
    close(hits["t_value"], t[p <= p_max], 1e-8)


@pytest.mark.parametrize("p_max", [1e-300, 1e-3, 0.3, 1])
@pytest.mark.parametrize("responses", [1, 40])
def test_any_threshold_with_weights(study, by_numpy, rng, p_max, responses):
    G, Y, C = study
    G[5], weights = 1, np.exp(3 * rng.normal(size=60))
    p = by_numpy(G, Y[:responses], C, weights)[1]
    hits = jaxols.scan(G, Y[:responses], C, weights=weights, p_max=p_max).tidy()
    assert pairs_of(hits) == list(zip(*np.nonzero(p <= p_max), strict=True))
    close(hits["p_value"], p[p <= p_max], 1e-8)


def test_hits_among_lines_that_only_the_solver_can_fit(study, by_numpy):
    G, Y, C = study
    G = G.astype(float)
    G[0], G[1] = C[:, 0] + 1e-6 * (Y[0] + G[0]), G[1] * 1e-150
    Y[1], Y[2] = 1e6 * C[:, 1] + G[7] + 0.1 * Y[1], G[1] * 1e150 + 1e-7 * Y[2]
    hits = pairs_of(jaxols.scan(G, Y, C, p_max=1e-4).tidy())
    G[1] *= 1e150
    assert hits == list(zip(*np.nonzero(by_numpy(G, Y, C)[1] <= 1e-4), strict=True))
    assert {(0, 0), (7, 1), (1, 2)} <= set(hits)


def test_the_screen_rules_out_most_pairs(study, rng, monkeypatch):
    G, Y, C = study
    fitted, fit = [], pairs.Pairs.fit
    monkeypatch.setattr(pairs.Pairs, "fit", lambda *given: fitted.append(len(given[2])) or fit(*given))
    for share in (0, 0.02):
        gaps = (np.where(rng.random(lines.shape) < share, np.nan, lines) for lines in (G, Y))
        fitted.clear()
        hits = jaxols.scan(*gaps, C, p_max=1e-4).tidy()
        assert 10 < len(hits) <= sum(fitted) < 3 * len(hits)


@pytest.mark.parametrize("dtype", [np.int8, BFLOAT16, np.float32])
def test_the_bound_holds_where_all_roundings_agree(dtype, x64):
    """Each entry is just under half a step above the grid, over more rows than one narrow sum takes."""
    line = np.r_[127, np.full(devices.PIECE + 63, 20.499)]
    unit = np.stack([line, -line]) / np.linalg.norm(line)
    v = devices.launch(lambda lines: screening.coarsened(dtype, lines), unit)
    x = v._replace(offset=np.zeros(2, np.float32))
    assert devices.launch(screening.may_reach, x, v, np.float32([1, 1])).all()
    assert not devices.launch(screening.may_reach, x, v, np.float32([1.02, 1.02])).any()


def test_int8_sums_that_would_overflow_int32(rng):
    rows = 140_000
    G = rng.choice(np.array([-128, 127], np.int8), (2, rows))
    y = G[0] + rng.normal(size=rows)
    close(jaxols.scan(G, y).coef, [np.polyfit(g.astype(float), y, 1)[0] for g in G], 1e-8)


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("responses", [1, 40])
def test_best_has_the_least_p_value(study, by_numpy, rng, small_tiles, share, responses):
    G, Y, C = study
    G, Y = (np.where(rng.random(lines.shape) < share, np.nan, lines) for lines in (G, Y[:responses]))
    G[:64] = 1  # a whole tile has nothing to offer
    p = by_numpy(G, Y, C)[1]
    whole = jaxols.scan(G, Y, C).best()
    small_tiles()
    for best in (whole, jaxols.scan(G, Y, C).best()):
        assert best["predictor"].tolist() == np.nanargmin(p, 0).tolist()
        close(best["p_value"], np.nanmin(p, 0), 1e-8)


def test_best_takes_the_first_of_a_tie_and_has_a_row_for_a_flat_response(study, by_numpy, small_tiles):
    G, Y, C = study
    G[75:] = 2 - G[:75]
    want = by_numpy(G[:75], Y, C)[1].argmin(0)
    Y[0] = 3
    small_tiles()
    best = jaxols.scan(G, Y, C, p_max=1e-30).best()
    assert best["predictor"][1:].tolist() == want[1:].tolist()
    assert best.loc[0, ["predictor", "p_value"]].isna().all()
