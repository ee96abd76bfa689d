"""Where predictors may come from, what their labels do, and what is refused."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import close, needs
from scipy import sparse

import jaxols
from jaxols.runtime import memory


def answers(G, Y, C):
    found = jaxols.scan(G, Y, C, p_max=1e-3)
    return found.tidy(), found.best(permutations=19), pd.DataFrame(found.t_value)


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize("kind", ["memory map", "hdf5", "zarr", "dask", "sparse", "jax", "columns first"])
def test_stores(study, small_tiles, tmp_path, kind):
    G, Y, C = study
    want = answers(G, Y, C)
    small_tiles()
    if kind == "memory map":
        np.save(tmp_path / "G.npy", G)
        G = np.load(tmp_path / "G.npy", mmap_mode="r")
    elif kind == "hdf5":
        G = needs("h5py").File(tmp_path / "G.h5", "w").create_dataset("G", data=G, chunks=(25, 60), compression="gzip")
    elif kind == "zarr":
        G = needs("zarr").array(G, chunks=(100, 32), store=str(tmp_path / "G.zarr"))
    elif kind == "dask":
        G = needs("dask.array").from_array(G, (70, 25))
    elif kind == "sparse":
        G = sparse.csr_array(G)
    else:
        G = jax.numpy.asarray(G) if kind == "jax" else np.asfortranarray(G)
    assert_same(answers(G, Y, C), want)


def test_floats_that_are_read_in_place(study, rng, small_tiles, monkeypatch):
    """The first and last tiles are copied, and the others start at an address that is not aligned."""
    _, Y, C = study
    G = rng.normal(size=400 * 60 + 1).astype(np.float32)[1:].reshape(400, 60)
    G[100], G[200, 5] = 0.5, np.nan
    want = answers(G, Y[:1], C)
    small_tiles()
    monkeypatch.setattr("jaxols.scans.predictors._COPIED_BYTES", 0)
    monkeypatch.setattr("jaxols.scans.tiles._WORTH_A_PROGRAM", 0)
    assert_same(answers(G, Y[:1], C), want)


def test_a_dask_array_is_scanned_by_its_workers(study, monkeypatch):
    G, Y, C = study
    want, distributed = answers(G, Y, C), needs("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        monkeypatch.setattr("jaxols.scans.pairs.Pairs.__init__", None)  # so that this process cannot do the work
        assert_same(answers(needs("dask.array").from_array(G, (50, 60)), Y, C), want)


class Endless:
    """Predictors that are made when they are sliced."""

    def __init__(self, count, rows):
        self.shape, self.longest = (count, rows), 0

    def __getitem__(self, span):
        count = len(range(self.shape[0])[span])
        self.longest = max(self.longest, count)
        return np.random.default_rng(span.start).integers(3, size=(count, self.shape[1]), dtype=np.int8)


def test_memory_follows_a_tile(study):
    _, Y, C = study
    G = Endless(400_000, 60)
    jaxols.scan(Endless(2048, 60), Y, C, p_max=1e-3)
    tracemalloc.start()
    found = jaxols.scan(G, Y, C, p_max=1e-5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 100 < len(found.tidy()) < 230  # 160 by chance
    assert G.longest <= 8192 and peak < 400_000 * 40  # less than a byte for each pair


def test_all_pairs_are_refused_if_they_cannot_fit(study, monkeypatch):
    _, Y, C = study
    monkeypatch.setattr(memory, "available_memory", lambda: 10**9)
    G = Endless(10**8, 60)
    for ask in (lambda: jaxols.scan(G, Y, C).coef, jaxols.scan(G, Y, C).tidy, lambda: jaxols.scan(G, Y, C, p_max=0.5)):
        with pytest.raises(ValueError, match="p_max"):
            ask()
    assert G.longest == 0


def test_labels(study):
    G, Y, C = study
    people, variants, genes = (pd.Index([f"{c}{i}" for i in range(n)]) for c, n in (("s", 60), ("rs", 150), ("g", 40)))
    plain = jaxols.scan(G, Y, C, p_max=1e-3).tidy()
    want = plain.assign(predictor=variants[plain["predictor"]], response=genes[plain["response"]])
    Y, C = pd.DataFrame(Y, genes, people), pd.DataFrame(C, people)
    cube = needs("xarray").DataArray(G, {"variant": variants, "sample": people})
    for given in (pd.DataFrame(G, variants, people), pd.DataFrame(G, variants, people, "Int8"), cube, cube.chunk(50)):
        pd.testing.assert_frame_equal(jaxols.scan(given, Y, C, p_max=1e-3).tidy(), want, check_dtype=False)
        with pytest.raises(ValueError, match="label their rows differently"):
            jaxols.scan(given, Y, C[::-1])
    assert jaxols.scan(cube, Y.loc["g3"], C).best()["response"].tolist() == ["g3"]
    close(jaxols.scan(G, Y, needs("polars").DataFrame(C.to_numpy())).coef, jaxols.scan(G, Y, C).coef)


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_fill_value_is_missing(study, in_chunks):
    G, Y, C = study
    G[::7, 3] = -1
    cube = needs("xarray").DataArray(G, attrs={"_FillValue": -1})
    assert (jaxols.scan(cube.chunk(50) if in_chunks else cube, Y, C).nobs[:, 0] == (G >= 0).sum(1)).all()


def test_later_edits_to_the_inputs(study, monkeypatch):
    G, Y, C = study
    want, found = jaxols.scan(G, Y, C).coef, jaxols.scan(G, Y, C)
    monkeypatch.setattr("jaxols.scans.predictors._COPIED_BYTES", 0)
    large = jaxols.scan(G, Y, C)
    G[:], Y[:], C[:] = 0, 0, 0
    close(found.coef, want, 0)
    with pytest.raises(ValueError, match="predictors have changed"):
        large.best()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda G, Y, C: jaxols.scan(G, Y.T, C), "pass responses.T"),
        (lambda G, Y, C: jaxols.scan(G, Y, C.T), "pass covariates.T"),
        (lambda G, Y, C: jaxols.scan(G.T, Y, C), "pass predictors.T"),
        (lambda G, Y, C: jaxols.scan(G[0], Y, C), "for one predictor"),
        (lambda G, Y, C: jaxols.scan(G.astype(str), Y, C), "not text"),
        (lambda G, Y, C: jaxols.scan(G, Y, C, weights=Y), r"weights must be \(60,\)"),
        (lambda G, Y, C: jaxols.scan(G, Y, C, weights=Y[0]), "must not be negative"),
        (lambda G, Y, C: jaxols.scan(G, Y, C, p_max=5), "at most 1"),
        (lambda G, Y, C: jaxols.scan(G, Y, C, p_max="1e-5"), "must be a number"),
        (lambda G, Y, C: jaxols.scan(G, Y, C, impute="median"), "'mean' or None"),
        (lambda G, Y, C: jaxols.scan(G, Y, C).best(blocks=G[0]), "pass permutations too"),
        (lambda G, Y, C: jaxols.scan(G, Y, C).best(9, blocks=np.arange(60)), "block of its own"),
        (lambda G, Y, C: jaxols.scan(G, Y, C).plot("volcano"), "'hits' or 'qq'"),
        (lambda G, Y, C: jax.jit(lambda Y: jaxols.scan(G, Y, C).coef)(Y), "cannot run under jit"),
    ],
)
def test_bad_input(study, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*study)


@pytest.mark.parametrize("how", ["missing", "hdf5", "zarr"])
def test_a_code_for_missing_values(study, by_numpy, tmp_path, how):
    G, Y, C = study
    G, Y = G[:20].copy(), Y[:3]
    G[::3, 5] = -9
    want, stored = by_numpy(np.where(G < 0, np.nan, G), Y, C)[0], G
    if how != "missing":
        make = (
            needs("zarr").array
            if how == "zarr"
            else lambda G: needs("h5py").File(tmp_path / "G.h5", "w").create_dataset("G", data=G)
        )
        stored = make(G)
        stored.attrs["_FillValue"] = -9
        assert jaxols.ols(C, stored).nobs[:2].tolist() == [59, 60]
    close(jaxols.scan(stored, Y, C, missing=-9 if how == "missing" else None).t_value, want, 1e-8)


def test_impute_does_not_pass_over_a_code(study):
    G, Y, C = study
    G[7, 5] = -9
    with pytest.raises(ValueError, match="pass missing=-9"):
        jaxols.scan(G, Y, C, impute="mean", p_max=1e-3)


def test_factors_among_the_covariates_need_dummies(study):
    G, Y, C = study
    with pytest.raises(TypeError, match="get_dummies"):
        jaxols.scan(G, Y, pd.DataFrame({"age": C[:, 0], "sex": ["f", "m"] * 30}))


@pytest.mark.parametrize(("ours", "theirs"), [("bh", "fdr_bh"), ("holm", "holm"), ("bonferroni", "bonferroni")])
def test_adjusted_p_values_count_all_pairs(study, by_numpy, ours, theirs):
    p = by_numpy(*study)[1]
    want = needs("statsmodels.stats.multitest").multipletests(p.ravel(), method=theirs)[1].reshape(p.shape)
    close(jaxols.scan(*study).p_adjusted(ours), want, 1e-7)
    hits = jaxols.scan(*study, p_max=1e-3).tidy(adjust=ours)
    close(hits.p_adjusted, want[hits.predictor, hits.response], 1e-7)
