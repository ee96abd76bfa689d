"""Absorbed effects, against explicit dummies."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import KINDS, as_kind, close, needs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import jaxols
from jaxols.estimators.absorbing import ranks, system


def with_dummies(rows, terms, factors, weights=None):
    """Coefficients, errors, rank and residuals, by an SVD of the dummies, once singletons are dropped."""
    while (alone := np.any([rows.groupby(f)[f].transform("size") == 1 for f in factors], 0)).any():
        rows = rows[~alone]
    root = np.sqrt(rows[weights].to_numpy() if weights else np.ones(len(rows)))[:, None]
    basis = linalg.orth(root * np.hstack([pd.get_dummies(rows[f], dtype=float) for f in factors]))
    Z = root * rows[[*terms, "y"]].to_numpy()
    Z = Z - basis @ (basis.T @ Z)
    coef = np.linalg.lstsq(Z[:, :-1], Z[:, -1])[0]
    resid, rank = Z[:, -1] - Z[:, :-1] @ coef, basis.shape[1] + len(terms)
    errors = np.sqrt(np.diag(np.linalg.inv(Z[:, :-1].T @ Z[:, :-1])) * (resid @ resid) / (len(rows) - rank))
    return coef, errors, rank, pd.Series(resid / root[:, 0], rows.index)


def random_panel(seed, factors, islands, is_chain):
    """Unbalanced, in two groups. No level is shared between islands, and in a chain only neighbours meet."""
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(500, 900))
    panel = pd.DataFrame({"g": rng.integers(2, size=rows), "w": np.exp(2 * rng.normal(size=rows))})
    island, place = rng.integers(islands, size=rows), rng.random(rows) ** 1.5
    for j, levels in enumerate(rng.integers(2, 90 // islands, factors)):
        near = place + rng.normal(size=rows) / levels / 3 if is_chain else rng.random(rows) ** 2
        panel[f"f{j}"] = 1000 * island + (levels * near).astype(int)
    effects = sum(np.sin(panel[f"f{j}"] * 7.0) for j in range(factors))
    panel = panel.assign(x=rng.normal(size=rows) + effects, z=2000 + rng.normal(size=rows) + 100 * effects)
    return panel.assign(y=(panel.x + effects + rng.normal(size=rows)).mask(rng.random(rows) < 0.05))


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.booleans(), st.sampled_from([None, "w"]))
def test_random_panels(seed, count, islands, is_chain, weights):
    panel, factors = random_panel(seed, count, islands, is_chain), [f"f{j}" for j in range(count)]
    fit = jaxols.fit(f"y ~ x + z | {' + '.join(factors)}", panel, by="g", weights=weights)
    rows, effects = fit.augment(), fit.effects()
    for g, part in panel.dropna().groupby("g"):
        coef, errors, rank, resid = with_dummies(part, ["x", "z"], factors, weights)
        close(fit.coef[g], coef, 1e-10, 1e-12)
        close(fit.std_error[g], errors, 1e-10)
        assert (fit.rank[g], fit.nobs[g], fit.n_singletons[g]) == (rank, len(resid), len(part) - len(resid))
        close(rows.resid[resid.index], resid, atol=1e-9)
        used, found = part.loc[resid.index], effects[effects.g == g].set_index(["factor", "level"]).effect
        total = sum(found[f][used[f].astype(str)].to_numpy() for f in factors)
        close(total + used[["x", "z"]] @ coef, used.y - resid, atol=1e-7)
    used = rows.fitted.dropna()
    close(fit.predict(panel.loc[used.index]).fitted, used, atol=1e-8)


def ring(rng, workers=1200, firms=400):
    """Each worker moves once, to the next firm: so badly connected that conjugate gradients stall."""
    worker = np.repeat(np.arange(workers), 2)
    panel = pd.DataFrame({"worker": worker, "firm": (worker + np.arange(2 * workers) % 2) % firms})
    effects = np.sin(panel.firm / 60) + rng.normal(size=workers)[worker]
    panel["x"] = rng.normal(size=len(panel)) + effects
    return panel.assign(y=panel.x + effects + rng.normal(size=len(panel)))


@pytest.mark.parametrize("can_factor", [True, False])
def test_a_badly_connected_panel(rng, monkeypatch, can_factor):
    if not can_factor:
        monkeypatch.setattr(system.System, "_factored", None)
    panel = ring(rng)
    fit = jaxols.fit("y ~ x | worker + firm", panel)
    coef, errors, rank, resid = with_dummies(panel, ["x"], ["worker", "firm"])
    close([fit.coef[0], fit.std_error[0]], [coef, errors], 1e-10)
    close(fit.augment().resid, resid, atol=1e-9)
    assert fit.rank[0] == rank


def test_a_fit_that_does_not_converge_is_unsettled_alone(rng, monkeypatch):
    monkeypatch.setattr(system.System, "_factored", None)
    monkeypatch.setattr(system, "_MOST_ROUNDS", 50)
    easy = ring(rng, 30, 3)
    fit = jaxols.fit("y ~ x | worker + firm", pd.concat([ring(rng).assign(g=0), easy.assign(g=1)]), by="g")
    assert fit.glance().status.tolist() == ["unsettled", "ok"]
    close(fit.coef, [[np.nan], with_dummies(easy, ["x"], ["worker", "firm"])[0]])
    assert fit.effects().groupby("g").effect.count().tolist() == [0, 33]


def test_beyond_its_limit_the_rank_is_conservative(panel, monkeypatch):
    factors, panel = (
        ["firm", "year", "cohort", "age"],
        panel.assign(cohort=panel.firm % 5, age=panel.year - panel.firm % 5),
    )
    exact = with_dummies(panel, ["x"], factors)[2]
    assert jaxols.fit("y ~ x | firm + year + cohort + age", panel).rank[0] == exact
    monkeypatch.setattr(ranks, "MOST_EXACT_LEVELS", 0)
    assert jaxols.fit("y ~ x | firm + year + cohort + age", panel).rank[0] == exact + 1


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1, 1e12, 1e200])
def test_an_absorbed_regressor_is_nan_whatever_its_scale(panel, scale):
    age = (panel.year * 0.1 - np.sqrt(panel.firm) + 2000) * scale
    panel = panel.assign(age=age, later=panel.x * scale + age, z=panel.z * scale)
    fit = jaxols.fit("y ~ age + x + later + z | firm + year", panel)
    coef, errors, *_ = with_dummies(panel.assign(z=panel.z / scale), ["x", "z"], ["firm", "year"])
    close(fit.coef[0], [np.nan, coef[0], np.nan, coef[1] / scale])
    close(fit.std_error[0, 1], errors[0])
    close(fit.predict(panel).fitted, fit.augment().fitted, atol=1e-8)
    assert fit.predict(panel.assign(age=age + scale)).fitted.isna().all()


def test_a_regressor_that_hardly_varies_within_is_kept(panel):
    panel = panel.assign(z=panel.z * 2.0**-20 + panel.firm, exact=lambda rows: (rows.z - rows.firm) * 2.0**20)
    close(
        jaxols.fit("y ~ z | firm + year", panel).coef[0] / 2**20,
        with_dummies(panel, ["exact"], ["firm", "year"])[0],
        1e-7,
    )


def test_one_bad_fit_changes_no_other(panel):
    groups = {
        "constant": panel.assign(y=panel.firm * 0.1),
        "good": panel,
        "no rows": panel.assign(y=np.nan),
        "overflow": panel.assign(x=panel.x * 1e200, z=panel.z * 1e200),
        "saturated": pd.DataFrame(
            {"firm": [1, 1, 2, 2], "year": [1, 2, 1, 2], "x": [1, 2, 4, 8], "z": 1, "y": [1, 0, 3, 9]}
        ),
        "singletons": panel.drop_duplicates("firm"),
    }
    fit = jaxols.fit("y ~ x:z | firm + year", pd.concat(groups, names=["g"]), by="g")
    assert fit.glance().status.tolist() == ["constant_response", "ok", "empty", "unsettled", "saturated", "empty"]
    close(fit.coef[1], with_dummies(panel.assign(xz=panel.x * panel.z), ["xz"], ["firm", "year"])[0], 1e-10)
    assert "30 singletons" in str(fit.summary())


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("by", [None, "region"])
def test_no_usable_rows(panel, rows, by):
    fit = jaxols.fit("y ~ x | firm + year", panel[:rows], by=by, cov=jaxols.Cluster("firm"))
    assert set(fit.glance().status) <= {"empty"}
    assert (len(fit.effects()), len(fit.augment()), "Absorbed" in str(fit.summary())) == (0, rows, True)


@pytest.mark.parametrize("kind", KINDS)
def test_everything_equals_the_fit_with_dummies(panel, kind):
    want = smf.wls("y ~ 0 + C(firm) + x + z + C(year)", panel, weights=panel.w).fit()
    fit = jaxols.fit("y ~ x + z + C(year) | firm", as_kind(kind, panel), weights="w")
    close([fit.r2, fit.adj_r2, fit.loglik, fit.aic - 2], np.c_[[want.rsquared, want.rsquared_adj, want.llf, want.aic]])
    close(fit.test("x = z")["f_value"], [want.f_test("x = z").fvalue])
    close(fit.f_value, [want.f_test(np.eye(39)[30:]).fvalue])
    close(fit.effects()["effect"], want.params[:30])
    plain = smf.ols("y ~ x + C(firm)", panel).fit().get_influence()
    rows = jaxols.fit("y ~ x | firm", as_kind(kind, panel)).augment()
    close(rows["leverage"], plain.hat_matrix_diag)
    close(rows["student_resid"], plain.resid_studentized_external)
    close(rows["cooks_d"], plain.cooks_distance[0])


def test_effects_are_against_the_first_level_of_later_factors(panel):
    want = smf.ols("y ~ 0 + C(year) + C(firm) + x", panel).fit().params
    effects = jaxols.fit("y ~ x | year + firm", panel).effects()
    close(effects.effect, np.r_[want[:8], 0, want[8:-1]])
    assert effects.iloc[9, :2].tolist() == ["firm", "1"]


@pytest.mark.parametrize("cov", ["HC0", "HC1", jaxols.HAC(2, "t"), jaxols.Cluster("c")], ids=repr)
def test_robust_errors_of_many_responses(panel, rng, cov):
    panel = panel.assign(
        t=rng.permutation(len(panel)), c=rng.integers(12, size=len(panel)), z=panel.z.mask(panel.x > 2)
    )
    rows = panel.sort_values("t").dropna()
    options = {"HAC": ("HAC", {"maxlags": 2}), "Cluster": ("cluster", {"groups": rows.c})}.get(
        type(cov).__name__, (cov, None)
    )
    want = smf.ols("z ~ x + C(firm) + C(year)", rows).fit(cov_type=options[0], cov_kwds=options[1])
    fit = jaxols.fit("y + z ~ x | firm + year", panel, cov=cov)
    close(fit.std_error[1], [want.bse["x"]])
    close(fit.predict(rows).fitted[1::2], want.fittedvalues)
    close(fit.augment().fitted[1::2].to_numpy()[rows.index], want.fittedvalues)


def test_anova_of_terms_and_of_effects(panel):
    larger, fit = smf.ols("y ~ x + z + C(firm) + C(year)", panel).fit(), jaxols.fit("y ~ x + z | firm + year", panel)
    for smaller, dummies in {
        "x | firm + year": "x + C(firm) + C(year)",
        "x + z": "x + z",
        "1 | firm": "C(firm)",
    }.items():
        close(
            fit.anova(f"y ~ {smaller}").iloc[0, [0, 3, 1]],
            larger.compare_f_test(smf.ols(f"y ~ {dummies}", panel).fit()),
        )
    robust = jaxols.fit("y ~ x + z | firm + year", panel, cov="HC1")
    close(robust.anova("y ~ x | firm + year").p_value, robust.p_value[:, 1])
    with pytest.raises(ValueError, match="same effects"):
        robust.anova("y ~ x | firm")
    with pytest.raises(ValueError, match="not nested"):
        fit.anova("y ~ x | region:year")


def test_effects_alone(panel):
    want, fit = smf.ols("y ~ 0 + C(firm) + C(year)", panel).fit(), jaxols.fit("y ~ 1 | firm + year", panel)
    close(fit.effects().effect, np.r_[want.params[:30], 0, want.params[30:]])
    close([fit.r2, fit.sigma**2], [[want.rsquared], [want.scale]])
    close(fit.predict(panel).fitted, want.fittedvalues)
    assert (len(fit.tidy()), len(fit.vif()), fit.vcov.shape, "1 ok" in str(fit.summary())) == (0, 0, (1, 0, 0), True)
    assert len(jaxols.fit("y ~ 1 | firm", panel, by="region").tidy()) == 0


@pytest.mark.parametrize("treated", ["treated", "C(treated)"])
def test_an_event_study_leaves_out_its_baseline(panel, treated):
    panel = panel.assign(period=panel.year - 4, treated=panel.firm % 2)
    fit = jaxols.fit(f"y ~ C(period, Treatment(-1)):{treated} | firm + year", panel)
    periods = [-4, -3, -2, 0, 1, 2, 3]
    columns = {f"d{i}": (panel.period == period) * panel.treated for i, period in enumerate(periods)}
    close(fit.coef[0], with_dummies(panel.assign(**columns), list(columns), ["firm", "year"])[0])
    assert [term.split(":")[0] for term in fit.terms] == [f"C(period, Treatment(-1))[T.{period}]" for period in periods]
    assert len(jaxols.fit("y ~ C(year):x | firm", panel).terms) == 8


def test_a_stated_baseline_is_left_out_though_a_unit_switches(panel):
    panel = panel.assign(treated=(panel.firm % 2).mask((panel.firm == 0) & (panel.year > 5), 1))
    columns = {f"d{year}": (panel.year == year) * panel.treated for year in range(8) if year != 3}
    fit = jaxols.fit("y ~ C(year, Treatment(3)):treated | firm + year", panel)
    close(fit.coef[0], with_dummies(panel.assign(**columns), list(columns), ["firm", "year"])[0])
    assert len(jaxols.fit("y ~ C(year, Treatment()):x | firm", panel).terms) == 8


def test_a_staggered_event_study(panel):
    panel = panel.assign(rel=(panel.year - 3 - panel.region).mask(panel.region == 2))
    columns = {f"d{i}": 1.0 * (panel.rel == rel) for i, rel in enumerate([-4, -3, -2, 0, 1, 2, 3, 4])}
    fit = jaxols.fit("y ~ C(rel.fillna(-1), Treatment(-1)) | firm + year", panel)
    close(fit.coef[0], with_dummies(panel.assign(**columns), list(columns), ["firm", "year"])[0])


def test_a_prediction_needs_levels_that_were_seen_and_linked(panel):
    panel = panel.assign(year=panel.year + 10 * (panel.firm >= 15))
    fit, new = jaxols.fit("y ~ x | firm + year", panel), pd.DataFrame({"firm": [1, 99, 1], "year": [2, 2, 12], "x": 1})
    with pytest.warns(UserWarning, match="1 with a level .* and 1 with a link"):
        found = pickle.loads(pickle.dumps(fit)).predict(new)
    coef, *_, resid = with_dummies(panel, ["x"], ["firm", "year"])
    close(
        found.fitted,
        [(panel.y - resid + coef * (1 - panel.x))[(panel.firm == 1) & (panel.year == 2)].item(), np.nan, np.nan],
    )
    with pytest.raises(ValueError, match="errors of the absorbed effects"):
        fit.predict(new, "confidence")


def test_dates_and_large_integers_keep_their_digits(panel, rng):
    steps = rng.integers(200, size=len(panel))
    panel = panel.assign(steps=steps, ns=1_700_000_000_000_000_000 + steps, day=(18_000 + steps).astype("M8[D]"))
    coef = with_dummies(panel, ["steps"], ["firm"])[0]
    for term in ("ns", "day"):
        fit = jaxols.fit(f"y ~ {term} | firm", panel)
        close(fit.coef[0], coef)
        close(fit.predict(panel).fitted, fit.augment().fitted, atol=1e-9)
    close(fit.effects().effect, (panel.y - coef[0] * (18_000 + steps)).groupby(panel.firm).mean())


def test_spellings(panel):
    want = jaxols.fit("y ~ x | firm + region:year", panel).coef
    close(want[0], with_dummies(panel.assign(both=panel.region * 10 + panel.year), ["x"], ["firm", "both"])[0])
    for formula in (
        "y ~ x | firm + region^year",
        "y ~ 0 + x | C(firm) + I(firm % 3):year",
        "y ~ . | firm + region:year",
    ):
        close(jaxols.fit(formula, panel[["y", "x", "firm", "region", "year"]]).coef, want)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: jaxols.fit("y ~ x | firm", d, cov="HC3"), "HC3 needs leverages"),
        (lambda d: jaxols.fit("y ~ price | cost", d), r"\[price ~ cost\]"),
        (lambda d: jaxols.fit("y ~ x | firm[year]", d), r"C\(factor\):year"),
        (lambda d: jaxols.fit("y ~ x | firm | 0 | region", d), "For clusters, use cov"),
        (lambda d: jaxols.fit("y ~ x + (1 | firm)", d), r"y ~ x \| firm"),
        (lambda d: jaxols.fit("y ~ lag(x) | firm", d, by="region"), "Name its unit and time"),
        (lambda d: jaxols.fit("y ~ x | firm", d, cov=jaxols.HAC(2)), "HAC needs a time"),
        (lambda d: jaxols.fit("y ~ price + year | region + year", d), "both sides of the bar"),
        (lambda d: jaxols.fit("y ~ [price ~ y]", d), "its own instrument"),
        (lambda d: jaxols.fit("y ~ x | firm | (price ~ cost) | region", d), r"cov=Cluster\('region'\)"),
        (lambda d: jaxols.fit("y ~ i(year, x, ref=3) | firm", d), r"C\(year, Treatment\(3\)\):x"),
        (lambda d: jaxols.fit("y ~ x", d, cov=jaxols.Cluster("region^year")), "make a column"),
        (lambda d: jaxols.fit("y ~ x |", d), "name each of the effects"),
        (lambda d: jaxols.fit("y ~ x", d).effects(), "absorbs no effects"),
        (lambda d: jaxols.rolling("y ~ x | firm", d, window=9), "rolling has no absorbed effects"),
        (lambda d: jaxols.fit("y ~ x | firm", needs("dask.dataframe").from_pandas(d, 2)), "a part at a time"),
    ],
)
def test_refusals(panel, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(panel)


def test_fama_macbeth_and_large_files(panel, tmp_path, monkeypatch):
    slopes = [smf.ols("y ~ x + C(region)", rows).fit().params["x"] for _, rows in panel.groupby("year")]
    close(jaxols.fama_macbeth("y ~ x | region", panel, "year").coef, [np.mean(slopes)])
    monkeypatch.setattr("jaxols.tables.sources.BATCH_VALUES", 100)
    panel.to_csv(tmp_path / "panel.csv", index=False)
    close(jaxols.fit("y ~ x | firm", tmp_path / "panel.csv").coef[0], with_dummies(panel, ["x"], ["firm"])[0])


@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ x | firm + year", "y ~ [price ~ cost]"])
def test_plots_and_diagnostics(panel, formula):
    needs("matplotlib")
    fit = jaxols.fit(formula, panel, by="region", unit="firm", time="year")
    assert len(fit.plot(group=0).axes[1].collections[0].get_offsets()) == fit.nobs[0]
    assert fit.plot().axes
    resid = fit.augment().resid[panel[panel.region == 0].sort_values(["firm", "year"]).index]
    close(fit.diagnostics().durbin_watson[0], (resid.diff() ** 2).sum() / (resid**2).sum())
