"""Scans and permutation tests, from NumPy arrays to results on the host. Each fit has 10 covariates."""

from functools import partial

import numpy as np
from scipy import special

import jaxols
from benchmarks.data import read_once
from benchmarks.measuring import Peer, compare, noted

P_MAX = 1e-5
SCANS = [(51_200, 5_000, 500), (10_240, 2_000, 5_000)]  # predictors, responses and rows


def _fresh(rng, products):
    """A shape that no code was tuned on, with about so many `products` of single values."""
    responses, rows = int(rng.integers(2_000, 8_000)), int(np.exp(rng.uniform(np.log(200), np.log(4_000))))
    return int(products / (responses * rows)), responses, rows


def _study(rng, predictors, responses, rows):
    """Genotypes, responses that each follow one of them, and covariates."""
    frequency, G = rng.integers(13, 128, (predictors, 1), np.uint8), np.zeros((predictors, rows), np.int8)
    for _ in range(2):
        G += rng.integers(256, size=G.shape, dtype=np.uint8) < frequency
    C = rng.standard_normal((rows, 10))
    return G, rng.standard_normal((responses, rows)) + 0.3 * G[rng.integers(predictors, size=responses)] + C[:, 0], C


def _dosages(rng, G):
    """float32 predictors that are not whole numbers, which would be scanned as int8."""
    return G + np.float32(0.2) * rng.random(G.shape, np.float32)


def _with_gaps(rng, values):
    return np.where(rng.random(values.shape, np.float32) < 0.01, np.float32("nan"), values)


def _basis_and_threshold(C):
    Q = np.linalg.qr(np.c_[np.ones(len(C)), C])[0].astype(np.float32)
    df = len(Q) - Q.shape[1] - 1
    t = special.stdtrit(df, P_MAX / 2)
    return Q, float(np.sqrt(t * t / (t * t + df)))


def numpy_float32(G, Y, C):
    """The flat positions of the hits, as users write it by hand: a float32 product and a threshold, in tiles."""
    Q, least = _basis_and_threshold(C)

    def unit(lines):
        lines = lines.astype(np.float32)
        lines -= (lines @ Q) @ Q.T
        lines /= np.sqrt(np.vecdot(lines, lines))[:, None]
        return lines

    V = unit(np.atleast_2d(Y))
    starts = range(0, len(G), 1024)
    return np.concatenate([np.flatnonzero(np.abs(unit(G[s : s + 1024]) @ V.T) >= least) + s * len(V) for s in starts])


def torch_float32(G, Y, C):
    """As `numpy_float32`, on a GPU. TF32 is off, as it is by default."""
    import torch

    Q, least = _basis_and_threshold(C)
    Q = torch.from_numpy(Q).cuda()

    def unit(lines):
        lines = torch.from_numpy(lines).cuda().float()
        return torch.nn.functional.normalize(lines - (lines @ Q) @ Q.T, dim=1)

    V, starts = unit(Y), range(0, len(G), 16_384)
    found = [((unit(G[s : s + 16_384]) @ V.T).abs_() >= least).view(-1).nonzero()[:, 0] + s * len(V) for s in starts]
    return torch.cat(found).cpu().numpy()


def _hits(G, Y, C, **options):
    return jaxols.scan(G, Y, C, p_max=P_MAX, progress=False, **options).tidy()


def _against(job, name, peer, G, Y, C, read=None):
    """float32 may misplace a pair that is at the threshold, so the peer agrees if only such pairs differ."""
    row = compare(job, partial(_hits, G, Y, C), {name: Peer(partial(peer, G, Y, C), lambda _: [])}, read)
    ours, theirs = _hits(G, Y, C), peer(G, Y, C)
    flat = (ours["predictor"] * len(np.atleast_2d(Y)) + ours["response"]).to_numpy()
    only_ours = ours["p_value"][~np.isin(flat, theirs)]
    row.agrees = bool((only_ours > 0.99 * P_MAX).all() and len(np.setdiff1d(theirs, flat)) <= 1 + len(flat) // 1000)
    return noted(row, f"{len(ours):,} hits")


def _name(shape, kind):
    return f"{shape[0]:,} predictors × {shape[1]:,} responses × {shape[2]:,} rows, {kind}"


def _scans(rng, shapes, name, peer):
    for shape in shapes:
        G, Y, C = _study(rng, *shape)
        yield _against(_name(shape, "int8"), name, peer, G, Y, C)
        yield _against("the same, float32", name, peer, _dosages(rng, G), Y, C)


def scans(rng):
    """The pairs with p ≤ 1e-5. The peer gives their positions alone; jaxols gives their fits, in float64."""
    yield from _scans(rng, [*SCANS, _fresh(rng, 6e10), _fresh(rng, 6e10)], "NumPy float32", numpy_float32)


def scan_one(rng):
    """One response, beside NumPy's sum of the predictors."""
    fresh = int(rng.integers(300, 20_000))
    for count, rows in (400_000, 500), (2 * 10**8 // fresh, fresh):
        G, (y,), C = _study(rng, count, 1, rows)
        for kind, lines in ("int8", G), ("float32", _dosages(rng, G)):
            job = f"{count:,} predictors × {rows:,} rows, {kind}"
            hits = _against(f"{job}, hits", "NumPy float32", numpy_float32, lines, y, C, read_once(lines))
            every = compare("the same, every p-value", partial(_p_values, lines, y, C), read=read_once(lines))
            yield from (noted(row, f"{row.seconds / row.read:.1f}× reading once") for row in (hits, every))


def _p_values(G, y, C):
    return jaxols.scan(G, y, C, progress=False).p_value


def scan_gaps(rng):
    """What 1% of missing values costs. Each pair is fitted on its own rows, unless the predictors are imputed."""
    for shape in (*SCANS, (100_000, 1, 500)):
        G, Y, C = _study(rng, *shape)
        plain = compare(_name(shape, "complete"), partial(_hits, G, Y, C))
        yield plain
        gappy_G, gappy_Y = _with_gaps(rng, G), _with_gaps(rng, Y)
        for name, job in {
            "predictors": partial(_hits, gappy_G, Y, C),
            "predictors, imputed": partial(_hits, gappy_G, Y, C, impute="mean"),
            "responses": partial(_hits, G, gappy_Y, C),
            "both": partial(_hits, gappy_G, gappy_Y, C),
        }.items():
            twin = compare(f"the same, 1% missing in {name}", job)
            yield noted(twin, f"{twin.seconds / plain.seconds:.1f}× the complete one")


def _permute(X, Y, count):
    return jaxols.ols(X, Y).permute(X, Y, term=1, permutations=count, progress=False)


def permutations(rng):
    """Family-wise p-values of one term, with the fit. The draws differ, so the p-values agree only to chance."""
    from nilearn.mass_univariate import permuted_ols

    rows = int(rng.integers(50, 600))
    for count, responses, n, covariates in (
        (300, 50_000, 200, 4),
        (500, 6 * 10**6 // rows, rows, int(rng.integers(1, 11))),
    ):
        X = rng.standard_normal((n, 1 + covariates))
        Y = rng.standard_normal((responses, n)) + X[:, 1]
        Y[:200] += np.linspace(0, 8 / np.sqrt(n), 200)[:, None] * X[:, 0]
        peer = partial(permuted_ols, X[:, :1], Y.T.copy(), X[:, 1:], n_perm=count, random_state=0, verbose=0)
        job = f"{count} permutations × {responses:,} responses × {n} rows, {covariates} covariates"
        peers = {f"nilearn, n_jobs={jobs}": Peer(partial(peer, n_jobs=jobs), lambda _: []) for jobs in (1, -1)}
        row = compare(job, partial(_permute, X, Y, count), peers)
        theirs = 10 ** -peer()["logp_max_t"][0]
        row.agrees = bool(np.abs(_permute(X, Y, count).p_adjusted - theirs).max() < 3 / np.sqrt(count))
        yield row
    X, Y = rng.standard_normal((200, 5)), rng.standard_normal((2_000, 200))
    plain = compare("300 permutations × 2,000 responses × 200 rows", partial(_permute, X, Y, 300))
    twin = compare("the same, 1% missing", partial(_permute, X, _with_gaps(rng, Y), 300))
    yield from (plain, noted(twin, f"{twin.seconds / plain.seconds:.0f}× the complete one"))
    G, Y, C = _study(rng, 5_000, 200, 500)
    yield compare(
        "best of 5,000 predictors × 200 responses × 500 rows, 1,000 permutations",
        lambda: jaxols.scan(G, Y, C, progress=False).best(1000),
    )


def gpu_scans(rng):
    """The pairs with p ≤ 1e-5, from host memory on both sides."""
    shapes = [*SCANS, (1_000_000, 20_000, 500), (200_000, 10_000, 5_000), _fresh(rng, 5e12)]
    yield from _scans(rng, shapes, "torch float32", torch_float32)
