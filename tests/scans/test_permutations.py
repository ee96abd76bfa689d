"""Permutation p-values: against NumPy on the same draws, against all rearrangements, and by their error rate."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close
from scipy import stats

import jaxols
from jaxols.scans import shuffles


def refitted(X, y, term, rearrange, weights=None):
    """|t| of a column of X, in the data and then in each Freedman-Lane rearrangement of the residuals."""
    root = np.sqrt(np.ones(len(y)) if weights is None else weights)
    X, y = X * root[:, None], y * root
    null = np.delete(X, term, 1)
    fitted = null @ np.linalg.lstsq(null, y)[0]
    Y = np.vstack([y, fitted + rearrange(y - fitted)]).T
    coef = np.linalg.lstsq(X, Y)[0]
    variance = ((Y - X @ coef) ** 2).sum(0) / (len(y) - X.shape[1])
    return np.abs(coef[term]) / np.sqrt(variance * np.linalg.inv(X.T @ X)[term, term])


def replayed(drawn, present):
    """The function that rearranges the residuals of the rows `present` as jaxols does."""
    table = drawn.within(present).table[:, present]
    return (lambda e: e * table) if drawn.flips else (lambda e: e[table.argsort(1)])


def p_values(t):
    """From |t| (responses, 1 + rearrangements): each one's own, and by the largest."""
    least = t[:, :1] * (1 - 1e-9)
    return (t >= least).mean(1), (1 + (t[:, 1:].max(0) >= least).sum(1)) / t.shape[1]


def permuted(X, Y, weights=None, **options):
    return jaxols.ols(X, Y, weights).permute(X, Y, weights, **options)


@pytest.fixture
def trial(rng):
    X = np.c_[np.arange(60) % 2, rng.normal(size=(60, 2))]
    return X, rng.normal(size=(40, 60)) + X[:, 1] + np.linspace(0, 1.2, 40)[:, None] * X[:, 0]


@pytest.mark.parametrize("case", ["plain", "weights", "blocks", "flips", "flipped blocks", "mean", "gaps"])
def test_permute_is_freedman_lane(trial, rng, case):
    X, Y = trial
    weights = rng.gamma(2, size=60) if case == "weights" else None
    blocks = np.arange(60) // 6 if "blocks" in case else None
    term, flips = int(case != "mean"), "flip" in case
    if case == "gaps":
        Y[rng.random(Y.shape) < 0.01] = X[5, 2] = np.nan
    found = permuted(X, Y, weights, term=term, permutations=199, seed=4, blocks=blocks, flip_signs=flips or None)
    design = np.c_[np.ones(60), X]
    drawn, t = shuffles.draw(199, 4, np.isfinite(X).all(1), blocks, flips or case == "mean"), []
    for y in Y:
        used = np.isfinite(y + X.sum(1))
        t.append(refitted(design[used], y[used], term, replayed(drawn, used), weights))
    close(found, p_values(np.array(t)), 1e-12)


@pytest.mark.parametrize("case", ["all", "blocks", "flips", "gap"])
def test_permute_against_every_rearrangement(rng, case):
    """The responses are whole numbers and the term is binary, so many rearrangements tie."""
    X = np.c_[[0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 3, 2]].astype(float)
    Y = rng.integers(9, size=(40, 6)) + 3 * X[:, 0]
    orders = np.array(list(itertools.permutations(range(6))))
    blocks = np.array([0, 0, 0, 1, 1, 1]) if case == "blocks" else None
    orders = orders if blocks is None else orders[(blocks[orders] == blocks).all(1)]
    signs = np.array(list(itertools.product([-1, 1], repeat=6)))
    rearrange = (lambda e: e * signs) if case == "flips" else (lambda e: e[orders])
    t = np.array([refitted(np.c_[np.ones(6), X], y, 1, rearrange) for y in Y])
    if case == "gap":
        X, Y = np.insert(X, 2, 0.5, 0), np.insert(Y, 2, np.nan, 1)
    found = permuted(X, Y, term=1, permutations=20_000, blocks=blocks, flip_signs=case == "flips")
    least = t[:, :1] * (1 - 1e-9) - 1e-9
    close(found.p_value, (t[:, 1:] >= least).mean(1), 0, atol=0.013)  # under four standard errors
    close(found.p_adjusted, (t[:, 1:].max(0) >= least).mean(1), 0, atol=0.013)


@pytest.mark.parametrize("flips", [False, True])
def test_more_rows_and_permutations_than_one_product_takes(rng, flips):
    X, Y = rng.normal(size=(300, 3)), rng.normal(size=(40, 300))
    found = permuted(X, Y, term=1, permutations=1100, flip_signs=flips)
    rearrange = replayed(shuffles.draw(1100, 0, used := np.ones(300, bool), None, flips), used)
    close(found, p_values(np.array([refitted(np.c_[np.ones(300), X], y, 1, rearrange) for y in Y])), 1e-12)


def test_a_mean_without_other_terms(rng):
    Y = rng.normal(0.5, size=(40, 8))
    found = permuted(np.zeros((8, 0)), Y, term=0, permutations=20_000)
    exact = stats.permutation_test((Y,), np.mean, permutation_type="samples", axis=1)
    close(found.p_value, exact.pvalue, 0, atol=0.013)


def test_flat_and_incomplete_responses_spoil_nothing(trial):
    X, Y = trial
    Y[0], Y[1], Y[2, 3:], Y[3] = 5, np.nan, np.nan, 2 * X[:, 1] + 1
    Y[4, X[:, 0] == 1] = np.nan
    found, without = (np.array(permuted(X, lines, term=1, permutations=199)) for lines in (Y, Y[5:]))
    assert np.isnan(found[:, :5]).all()
    close(found[:, 5:], without, 0)


def best_by_numpy(G, Y, C, drawn):
    adjusted = []
    for y in Y:
        used = np.isfinite(y)
        null = np.c_[np.ones(60), C][used]
        residuals = y[used] - null @ np.linalg.lstsq(null, y[used])[0]
        lines = np.full((1 + len(drawn.table), 60), np.nan)
        lines[:, used] = np.vstack([residuals, replayed(drawn, used)(residuals)])
        adjusted.append(lines)
    return np.concatenate(adjusted)


@pytest.mark.parametrize("case", ["plain", "blocks", "gaps"])
def test_best_scans_each_permutation(study, by_numpy, rng, case):
    G, _, C = study
    Y, blocks = rng.normal(size=(5, 60)) + 0.5 * G[:5], np.arange(60) % 3 if case == "blocks" else None
    if case == "gaps":
        G, Y = (np.where(rng.random(lines.shape) < 0.03, np.nan, lines) for lines in (G, Y))
    found = jaxols.scan(G, Y, C).best(permutations=39, seed=2, blocks=blocks)
    lines = best_by_numpy(G, Y, C, shuffles.draw(39, 2, np.ones(60, bool), blocks, False))
    least = np.nanmin(by_numpy(G, lines, C)[1], 0).reshape(5, 40)
    close(found["p_adjusted"], (least <= least[:, :1]).mean(1), 1e-12)


def test_best_against_every_permutation(rng):
    G, Y, c = rng.normal(size=(4, 6)).round(), rng.normal(size=(5, 6)), np.arange(6.0)
    orders = np.array(list(itertools.permutations(range(6))))
    t = np.array([[refitted(np.c_[np.ones(6), c, g], y, 2, lambda e: e[orders]) for g in G] for y in Y]).max(1)
    found = jaxols.scan(G, Y, c).best(permutations=10_000)
    close(found["p_adjusted"], (t[:, 1:] >= t[:, :1] * (1 - 1e-9)).mean(1), 0, atol=0.018)


def test_the_seed_decides_and_the_tiling_does_not(study, trial, small_tiles, monkeypatch):
    def both(seed, dtype=np.int8):
        best = jaxols.scan(study[0].astype(dtype), *study[1:]).best(permutations=99, seed=seed)
        return np.array([best["p_adjusted"], *permuted(*trial, term=1, permutations=99, seed=seed)])

    first, other = both(0), both(1)
    small_tiles()
    monkeypatch.setattr("jaxols.scans.devices.multiplies_int8", lambda: False)
    assert (both(0, float) == first).all() and (other != first).any(1).all()


def assert_five_percent(rejected):
    assert stats.binomtest(int(np.sum(rejected)), len(rejected), 0.05).pvalue > 0.002, np.mean(rejected)


def test_the_family_wise_error_of_best_is_five_percent(study, rng):
    G, _, C = study
    G[1::2, 6:] = G[::2, 6:]  # neighbours are correlated
    Y = rng.exponential(size=(2000, 60)) + C[:, 0]
    found = [jaxols.scan(G, lines, C).best(19, seed)["p_adjusted"] for seed, lines in enumerate(np.split(Y, 50))]
    assert_five_percent(np.concatenate(found) <= 0.05)


@pytest.mark.parametrize("case", ["plain", "mean", "blocks"])
def test_the_family_wise_error_of_permute_is_five_percent(trial, rng, case):
    X, blocks, rejected = trial[0], np.arange(60) // 6 if case == "blocks" else None, []
    for seed in range(600):
        Y = rng.standard_t(4, (40, 60)) + rng.normal(size=60) + X[:, 1]
        if blocks is not None:
            Y += 3 * rng.normal(size=(40, 10))[:, blocks]
        found = permuted(X, Y, term=int(case != "mean"), permutations=39, seed=seed, blocks=blocks)
        rejected.append(found.p_adjusted.min() <= 0.05)
    assert_five_percent(rejected)


@pytest.fixture
def table(trial):
    X, Y = trial
    columns = {"arm": np.where(X[:, 0], "b", "a"), "u": X[:, 1], "v": X[:, 2], "site": np.repeat(list("pqr"), 20)}
    return pd.DataFrame(columns | {f"y{j}": y for j, y in enumerate(Y)}), [f"y{j}" for j in range(40)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_what_its_arrays_give(trial, table, kind):
    (X, Y), (data, names) = trial, table
    data.loc[3, "u"] = X[3, 1] = data.loc[4, "y2"] = Y[2, 4] = np.nan
    fit = jaxols.fit("~ arm + u + v", as_kind(kind, data), responses=names)
    found = fit.permute("arm[T.b]", permutations=199, seed=1, blocks="site")
    assert isinstance(found, type(fit.tidy()))
    want = permuted(X, Y, term=1, permutations=199, seed=1, blocks=data["site"])
    close([np.asarray(found[name]) for name in ("p_value", "p_adjusted")], want, 0)
    close(np.asarray(found["t_value"]), fit.t_value[:, 1])


def test_a_matrix_of_responses(trial, table):
    (X, Y), (data, _) = trial, table
    found = jaxols.fit("~ arm + u + v", data, responses=Y).permute("arm[T.b]", 199)
    close(found["p_adjusted"], permuted(X, Y, term=1, permutations=199).p_adjusted, 0)
    with pytest.raises(ValueError, match="share their weights"):
        jaxols.fit("~ arm + u + v", data, responses=Y, weights=Y * Y).permute("u")


def test_each_group_is_its_own_family(trial, table):
    (X, Y), (data, names) = trial, table
    data.loc[40:, "arm"] = "a"
    found = jaxols.fit("~ arm + u + v", data, by="site", responses=names).permute("arm[T.b]", 199)
    assert list(found) == ["site", "response", "term", "coef", "t_value", "p_value", "p_adjusted"]
    close(found["p_adjusted"][40:80], permuted(X[20:40], Y[:, 20:40], term=1, permutations=199).p_adjusted, 0)
    assert found["p_adjusted"][80:].isna().all()


def test_a_batch_keeps_its_shape_and_a_term_may_be_named(trial):
    X, Y = trial
    named = pd.DataFrame(X, columns=["arm", "u", "v"])
    found = permuted(named, Y.reshape(4, 10, 60), term="arm", permutations=199)
    close(found.p_adjusted, permuted(X, Y, term=-3, permutations=199).p_adjusted.reshape(4, 10), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": 4}, "from 0 to 3"),
        ({"term": "arm"}, "position in coef"),
        ({"term": 0, "flip_signs": False}, "needs flip_signs=True"),
        ({"term": 1, "blocks": np.arange(60) % 2}, "constant within each block"),
        ({"term": 1, "blocks": np.arange(59)}, "each of the 60 rows"),
        ({"term": 1, "blocks": np.r_[np.nan, np.zeros(59)]}, "missing in 1 row"),
        ({"term": 1, "permutations": 0}, "at least 1"),
        ({"term": 1, "seed": 0.5}, "whole number"),
    ],
)
def test_bad_options(trial, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        permuted(*trial, **options)


def test_other_data_and_other_models_are_refused(trial, table):
    (X, Y), (data, _) = trial, table
    with pytest.raises(ValueError, match="data that was fitted"):
        jaxols.ols(X, Y).permute(X, Y[::-1], term=1, permutations=199)
    with pytest.raises(ValueError, match="share one design"):
        permuted(np.stack([X] * 40), Y, term=1)
    with pytest.raises(ValueError, match="ignore this fit's covariance"):
        jaxols.ols(X, Y, cov="HC1").permute(X, Y, term=1)
    with pytest.raises(ValueError, match="not moderated ones"):
        jaxols.fit("~ arm + u + v", data, responses=Y).moderate().permute("u")
    with pytest.raises(ValueError, match="no absorbed effects"):
        jaxols.fit("y0 ~ u | site", data).permute("u")
