import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close, statsmodels_fit
from statsmodels.stats.multitest import multipletests

import jaxols


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("cov", ["classical", jaxols.HAC(2, "t"), jaxols.Cluster("firm")], ids=repr)
def test_each_response_is_fitted_on_its_own_rows(table, by, cov):
    table.loc[:9, "z"], table.loc[20, "x"] = np.nan, np.nan
    fit = jaxols.fit("y + log(z) ~ x", table, by=by, weights="w", cov=cov)
    assert fit.keys.response.tolist() == ["y", "log(z)"] * (3 if by else 1)
    rows = (table[table.g == "a"] if by else table).dropna().sort_values("t")
    options = {
        "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
        "Cluster": {"cov_type": "cluster", "cov_kwds": {"groups": rows.firm}},
    }.get(type(cov).__name__, {})
    want = statsmodels_fit(rows.x, np.log(rows.z), rows.w, **options)
    close(fit.p_value[1], want.pvalues)
    assert fit.n_dropped.reshape(-1, 2).sum(0).tolist() == [1, 11]
    close(fit.augment().resid.to_numpy().reshape(-1, 2)[rows.index, 1], want.resid)
    close(fit.predict(rows).fitted[1::2], want.fittedvalues)
    close(fit.anova("y + log(z) ~ 1").p_value[1], np.asarray(want.pvalues)[1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by", [None, "g"])
def test_responses_by_pattern(table, rng, kind, by):
    genes = pd.DataFrame(rng.normal(size=(150, 300))).add_prefix("gene_")
    genes.iloc[:5, 7] = np.nan
    table = pd.concat([table, genes], axis=1)
    fit = jaxols.fit("~ x + arm", as_kind(kind, table), by=by, responses="gene_*")
    assert fit.responses == list(genes)
    rows = table[table.g == "c"] if by else table
    X = np.c_[rows.x, rows.arm == "B", rows.arm == "C"]
    close(fit.p_value[-300:], [statsmodels_fit(X, rows[gene].to_numpy()).pvalues for gene in genes], 1e-8)
    adjusted = nw.from_native(fit.tidy(adjust="bh"))["p_adjusted"].to_numpy()[1::4]
    close(adjusted, multipletests(fit.p_value[:, 1], method="fdr_bh")[1])


def test_responses_must_exist_and_be_named_once(table):
    with pytest.raises(ValueError, match="no column is a response"):
        jaxols.fit("~ x", table, responses="gene_*")
    with pytest.raises(ValueError, match="left side"):
        jaxols.fit("y ~ x", table, responses=["z"])
