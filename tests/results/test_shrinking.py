"""Empirical Bayes across the fits."""

import numpy as np
import pandas as pd
import pytest
from helpers import KINDS, as_kind, close
from statsmodels.stats.meta_analysis import combine_effects

import jaxols


def simulated(rng, spread, groups=60):
    """A table of groups of very different sizes, and the true slope of each."""
    slopes = -2 + spread * rng.normal(size=groups) + np.arange(groups) % 2
    sku = np.repeat(np.arange(groups), rng.integers(8, 60, groups))
    table = pd.DataFrame({"sku": sku, "brand": np.where(sku % 2, "odd", "even"), "x": rng.normal(size=len(sku))})
    table["y"] = slopes[sku] * table.x + 3 * rng.normal(size=len(sku))
    table["v"] = 100 * table.x + rng.normal(size=len(sku))
    return table, slopes


def assert_as_meta_analysis(shrunk, coef, error):
    # With a finer atol, its last step can overshoot by a rounding, and it then reports 0.
    theirs = combine_effects(coef, error**2, method_re="pm", atol=1e-6, maxiter=500)
    weight = theirs.tau2 / (theirs.tau2 + error**2)
    close(shrunk.weight, weight, 1e-7)
    close(shrunk.pooled, theirs.mean_effect_re, 1e-8)
    close(shrunk.coef, weight * coef + (1 - weight) * theirs.mean_effect_re, 1e-7, 1e-7)
    close(shrunk.std_error, np.sqrt(weight * error**2 + (1 - weight) ** 2 * theirs.var_eff_w_re), 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_the_between_variance_is_that_of_statsmodels(rng, kind):
    fit = jaxols.fit("y ~ x", as_kind(kind, simulated(rng, 0.5)[0]), by="sku")
    shrunk = fit.shrink("x")
    shrunk = shrunk if kind == "pandas" else shrunk.to_pandas()
    assert list(shrunk) == ["sku", "coef", "std_error", "pooled", "weight"]
    assert_as_meta_analysis(shrunk, fit.coef[:, 1], fit.std_error[:, 1])


def test_it_lowers_the_error_and_its_intervals_cover(rng):
    table, slopes = simulated(rng, 0.2, 900)
    fit = jaxols.fit("y ~ x", table, by=["sku", "brand"])
    estimates = fit.coef[:, 1], fit.shrink("x").coef, (within := fit.shrink("x", within="brand")).coef
    raw, pooled, by_brand = (np.mean((estimate - slopes) ** 2) for estimate in estimates)
    assert pooled < 0.7 * raw and by_brand < 0.5 * pooled
    assert 0.9 < np.mean(abs(within.coef - slopes) < 1.96 * within.std_error) <= 1


def test_pools_are_apart(rng):
    fit = jaxols.fit("y + v ~ x", simulated(rng, 0.5)[0], by=["brand", "sku"])
    for within, keys in (("brand", ["brand", "response"]), (None, ["response"])):
        for _, rows in fit.shrink("x", within).groupby(keys):
            assert_as_meta_analysis(rows, fit.coef[rows.index, 1], fit.std_error[rows.index, 1])


def test_responses_are_pooled_if_there_are_no_groups(rng):
    table = pd.DataFrame(rng.normal(size=(20, 30))).add_prefix("gene_").assign(x=rng.normal(size=20))
    table["gene_0"] += 3 * table.x
    fit = jaxols.fit("~ x", table, responses="gene_*")
    assert_as_meta_analysis(fit.shrink("x"), fit.coef[:, 1], fit.std_error[:, 1])


def test_fits_that_agree_all_get_the_mean(rng):
    rows = pd.DataFrame({"x": rng.normal(size=20), "y": rng.normal(size=20)})
    shrunk = jaxols.fit("y ~ x", pd.concat([rows.assign(g=g) for g in range(4)]), by="g").shrink("x")
    close(shrunk.weight, 0)
    close(shrunk.coef, np.polyfit(rows.x, rows.y, 1)[0])


def test_a_bad_fit_changes_no_other_and_nor_do_the_units(rng):
    table, _ = simulated(rng, 0.5)
    want = jaxols.fit("y ~ x", table, by="sku").shrink("x")
    bad = pd.DataFrame({"sku": [100, 101, 101, 102, 102, 102], "x": [1, 1, 2, 1, 2, 3], "y": [1, 1, 5, 4, 4, 4]})
    table = pd.concat([table, bad]).assign(y=lambda t: t.y * 1e-170)
    got = jaxols.fit("y ~ x", table, by="sku").shrink("x")
    close(got.coef[:60] * 1e170, want.coef)
    close(got.coef[60:], [np.nan, np.nan, 0])
    close(got.pooled * 1e170, want.pooled[0])


def test_contrasts_and_mistakes(rng):
    table, _ = simulated(rng, 0.5)
    fit = jaxols.fit("y ~ x", table, by="sku")
    close(fit.shrink("2 * x").coef, 2 * fit.shrink("x").coef)
    for arguments, message in [
        (("price",), "not a term"),
        (("x, Intercept",), "one term at a time"),
        (("x", "brand"), "within must name a key"),
        (("x", "sku"), "several fits to pool"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.shrink(*arguments)
