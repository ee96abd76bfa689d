"""A matrix of responses beside a sheet of samples, against statsmodels for each response."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, needs, statsmodels_fit

import jaxols

FORMULA = "~ group + age"


@pytest.fixture(scope="module")
def peers(genes, precision, design):
    return [statsmodels_fit(design, y, w) for y, w in zip(genes.to_numpy(), precision.to_numpy(), strict=True)]


def check(fit, peers):
    close(fit.coef, [peer.params for peer in peers])
    close(fit.std_error, [peer.bse for peer in peers])


def shuffled(matrix):
    return matrix.sample(frac=1, axis=1, random_state=0)


def test_labels_are_matched_in_any_order_and_orientation(samples, genes, precision, peers):
    weights = shuffled(precision).iloc[::-1]
    for responses in (genes, shuffled(genes), shuffled(genes).T):
        for given in (precision, weights, weights.T):
            fit = jaxols.fit(FORMULA, samples, responses=responses, weights=given)
            check(fit, peers)
    assert fit.responses == genes.index.tolist() == fit.glance().response.tolist()
    assert fit.n_dropped.tolist() == [12 - peer.nobs for peer in peers]


def test_arrays_are_matched_by_position(samples, genes, precision, peers):
    check(jaxols.fit(FORMULA, samples, responses=genes.to_numpy(), weights=precision.to_numpy()), peers)
    check(jaxols.fit(FORMULA, samples, responses=genes, weights=precision.to_numpy().tolist()), peers)
    with pytest.raises(ValueError, match=r"shape \(12, 40\), but data has 12 rows"):
        jaxols.fit(FORMULA, samples, responses=genes.to_numpy().T)
    with pytest.raises(ValueError, match="weights has no labels"):
        jaxols.fit(FORMULA, samples, responses=shuffled(genes), weights=precision.to_numpy())


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_without_an_index_has_its_labels_in_a_column(kind, samples, genes, precision, peers):
    sheet, weights = as_kind(kind, samples.reset_index()), as_kind(kind, precision.reset_index())
    for matrix in (shuffled(genes), shuffled(genes).T):
        fit = jaxols.fit("~ . - batch", sheet, responses=as_kind(kind, matrix.reset_index()), weights=weights)
        check(fit, peers)
        assert fit.responses == genes.index.tolist() and type(fit.tidy()) is type(sheet)
    assert np.asarray(fit.augment()["id"]).tolist() == np.repeat(samples.index, 40).tolist()


def test_an_xarray_is_a_matrix(samples, genes, precision, peers):
    check(jaxols.fit(FORMULA, samples, responses=needs("xarray").DataArray(shuffled(genes)), weights=precision), peers)


def test_files_are_matrices(tmp_path, samples, genes, precision, peers):
    numbers = {f"S{i}": f"{i:03}b" for i in range(12)}
    samples.rename(numbers).rename_axis(None).to_csv(tmp_path / "samples.csv")
    shuffled(genes).rename(columns=numbers).rename_axis(None).to_csv(tmp_path / "genes.tsv", sep="\t")
    precision.rename(columns=numbers).T.to_parquet(tmp_path / "weights.parquet")
    paths = {"responses": str(tmp_path / "genes.tsv"), "weights": tmp_path / "weights.parquet"}
    fit = jaxols.fit(FORMULA, tmp_path / "samples.csv", **paths)
    check(fit, peers)
    assert fit.responses == genes.index.tolist()
    close(jaxols.fit("~ 1", tmp_path / "samples.csv", responses=paths["responses"]).coef[:, 0], genes.mean(axis=1))


def test_augment_names_the_sample_and_the_response(samples, genes, precision, peers):
    rows = jaxols.fit(FORMULA, samples, responses=shuffled(genes).T, weights=precision).augment()
    assert list(rows)[:3] == ["id", "response", "fitted"]
    residuals = rows.pivot(index="response", columns="id", values="resid").loc[genes.index, genes.columns]
    for found, peer in zip(residuals.to_numpy(), peers, strict=True):
        close(found[~np.isnan(found)], peer.resid, atol=1e-12)


def test_an_incomplete_sample_is_left_out_of_every_fit(samples, genes, design):
    sheet = samples.assign(age=samples.age.mask(samples.index == "S2"), w=np.arange(12.0))
    X = np.c_[design[:, :2], sheet.age]
    fit = jaxols.fit(FORMULA, sheet, responses=genes, weights="w", cov="HC1")
    check(fit, [statsmodels_fit(X, y, sheet.w, cov_type="HC1") for y in genes.to_numpy()])
    assert fit.augment().query("id in ('S0', 'S2')").resid.isna().all()


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(("right", "by"), [("age", "batch"), ("age | batch", None)])
def test_groups_and_effects_are_as_in_the_melted_table(right, by, count, samples, genes, precision):
    genes, precision = genes[7 - count + 1 : 8], precision[:count].set_axis(genes.index[7 - count + 1 : 8])
    long = pd.concat(samples.assign(gene=g, y=genes.loc[g], w=precision.loc[g]) for g in genes.index)
    fit = jaxols.fit(f"~ {right}", samples, by, precision, responses=genes)
    melted = jaxols.fit(f"y ~ {right}", long, [by, "gene"] if by else "gene", "w")
    close(fit.coef, melted.coef)
    close(fit.std_error, melted.std_error)


def test_counts_and_repeated_names(samples, genes, design):
    counts = (100 * genes.fillna(0)).astype(int).set_axis(["a", "age"] * 20)
    fit = jaxols.fit(FORMULA, samples, responses=counts)
    check(fit, [statsmodels_fit(design, y) for y in counts.to_numpy(float)])
    assert fit.keys.response.tolist() == ["a", "age"] * 20


def test_a_later_edit_or_a_pickle_changes_nothing(samples, genes):
    values = genes.to_numpy().copy()
    fit = jaxols.fit(FORMULA, samples, responses=values)
    before = fit.augment()
    values[:] = 0
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).augment(), before)


def test_labels_that_do_not_match_are_listed(samples, genes, precision):
    for responses, message in [
        (genes.rename(columns={"S3": "s3"}), "only responses has 's3'; only data has 'S3'"),
        (genes.T.iloc[:10], "only data has 'S10', 'S11'"),
        (genes.assign(extra=1.0), "only responses has 'extra'"),
        (genes.rename(columns={"S3": "S4"}), "responses repeats 'S4'"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxols.fit(FORMULA, samples, responses=responses)
    square = genes[:12].rename(columns={"S3": "s3"}).reset_index(drop=True)
    with pytest.raises(ValueError, match="only responses has 's3'"):
        jaxols.fit(FORMULA, samples.reset_index(), responses=square)
    with pytest.raises(ValueError, match="only weights has 'G1'; only responses has 'g1'"):
        jaxols.fit(FORMULA, samples, responses=genes, weights=precision.rename({"g1": "G1"}))
    with pytest.raises(ValueError, match="'id' and 'twin' of data both hold"):
        jaxols.fit(FORMULA, samples.reset_index().assign(twin=samples.index[::-1]), responses=genes)


def test_row_numbers_do_not_overrule_a_column_of_numbered_samples(samples, genes, precision, peers):
    sheet = samples.reset_index(drop=True).assign(id=range(12)).sample(frac=1, random_state=0)
    numbered, weights = (matrix.set_axis(range(12), axis=1) for matrix in (genes, precision))
    check(jaxols.fit(FORMULA, sheet, responses=numbered, weights=weights), peers)
    for matrix in (numbered, numbered.rename(columns=str), numbered.T):
        with pytest.raises(ValueError, match="the row numbers and 'id' of data both hold"):
            jaxols.fit(FORMULA, sheet.reset_index(drop=True), responses=matrix)


@pytest.mark.parametrize("kind", KINDS)
def test_a_first_column_of_numbers_may_be_labels_or_counts(kind, samples, genes):
    entrez = genes.set_axis(pd.Index(np.arange(40) * 7 + 100, name="entrez")).reset_index()
    assert jaxols.fit(FORMULA, samples, responses=as_kind(kind, entrez)).responses[:2] == ["100", "107"]
    counts = pd.DataFrame(np.arange(480).reshape(12, 40) ** 2, columns=genes.index.tolist())
    fit = jaxols.fit(FORMULA, samples.reset_index(), responses=as_kind(kind, counts))
    assert fit.responses == genes.index.tolist()


def test_a_factor_in_contrasts(samples, genes):
    fit = jaxols.fit(FORMULA, samples, responses=genes)
    own = fit.tidy(adjust="bh").query("term.str.startswith('group')").reset_index(drop=True)
    pd.testing.assert_frame_equal(fit.contrast("group", adjust="fdr"), own)
    with pytest.raises(ValueError, match=r"'group\[T.a\]' is the baseline"):
        fit.contrast("group[T.b] - group[T.a]")


def test_bad_matrices_are_refused(samples, genes, precision):
    with pytest.raises(ValueError, match="must not be negative"):
        jaxols.fit(FORMULA, samples, responses=genes, weights=-precision)
    with pytest.raises(ValueError, match="goes with a matrix of responses"):
        jaxols.fit("age ~ group", samples, weights=precision)
    with pytest.raises(TypeError, match="has other values in 'S1'"):
        jaxols.fit(FORMULA, samples, responses=genes.assign(S1="x"))
    with pytest.raises(TypeError, match="for one response, add it to the table"):
        jaxols.fit(FORMULA, samples, responses=genes.iloc[0])
    with pytest.raises(ValueError, match="there is no such file, and no such column"):
        jaxols.fit(FORMULA, samples, responses="count.csv")
    with pytest.raises(ValueError, match="must have the form '~ x1"):
        jaxols.fit("age ~ group", samples, responses=genes)
