"""What holds for every formula and panel. Each term comes with its columns, computed by hand in pandas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit
from hypothesis import given
from hypothesis import strategies as st

import jaxols


class Term(NamedTuple):
    text: str
    by_hand: Callable
    sees: frozenset = frozenset()  # of "earlier", "later", "group" and "table"


def periods_back(panel, values, periods):
    period = panel.t.rank(method="dense").astype(int)
    known = pd.Series(values.to_numpy(), pd.MultiIndex.from_arrays([panel.unit, period]))
    return pd.Series(known.reindex(pd.MultiIndex.from_arrays([panel.unit, period - periods])).to_numpy(), panel.index)


def along_units(panel, values):
    return values[panel.sort_values("t").index].groupby(panel.unit)


def bent(values):
    return np.tanh(values) + 0.1 * values


WRAPPERS = [
    ("np.sin({})", None, lambda p, v: np.sin(v)),
    ("({} * w + 1)", None, lambda p, v: v * p.w + 1),
    ("log(abs({}) + w)", None, lambda p, v: np.log(v.abs() + p.w)),
    ("(({} > 0.1) + (w > 1.5) + w)", None, lambda p, v: (1.0 * (v > 0.1) + (p.w > 1.5) + p.w).where(v.notna())),
    ("np.where(w > 1.2, {}, w)", None, lambda p, v: v.where(p.w > 1.2, p.w)),
    ("({}).fillna(w)", None, lambda p, v: v.fillna(p.w)),
    ("bent({})", None, lambda p, v: bent(v)),
    ("lag({})", "earlier", lambda p, v: periods_back(p, v, 1)),
    ("diff({}, 2)", "earlier", lambda p, v: v - periods_back(p, v, 2)),
    ("lag({}, rows=1)", "earlier", lambda p, v: along_units(p, v).shift().sort_index()),
    ("({}).cumsum()", "earlier", lambda p, v: along_units(p, v).cumsum().sort_index()),
    ("lead({})", "later", lambda p, v: periods_back(p, v, -1)),
    ("({}).rank()", "group", lambda p, v: v.groupby(p.g).rank()),
    ("(w - ({}).mean())", "group", lambda p, v: p.w - v.groupby(p.g).transform("mean")),
    ("scale({})", "table", lambda p, v: (v - v.mean()) / v.std()),
]


def wrapped(column, wrappers):
    text = column
    for template, _, _ in wrappers:
        text = template.format(text)

    def by_hand(panel):
        values = panel[column]
        for _, _, function in wrappers:
            values = function(panel, values)
        return values

    return Term(f"I({text})", by_hand, frozenset(sees for _, sees, _ in wrappers if sees))


def formulas(without=()):
    """A response and two terms."""
    wrappers = st.lists(st.sampled_from([w for w in WRAPPERS if w[1] not in without]), max_size=2)
    return st.tuples(*(wrappers.map(lambda chosen, name=name: wrapped(name, chosen)) for name in "yxz"))


def text_of(terms):
    return "{} ~ {} + {}".format(*(term.text for term in terms))


def make_panel(seed, dated):
    """Six units in two groups, shuffled, with holes and missing values. Units 0 and 1 have every time."""
    rng = np.random.default_rng(seed)
    panel = pd.DataFrame({"unit": np.repeat(np.arange(6), 25), "t": np.tile(np.cumsum(rng.integers(1, 4, 25)), 6)})
    panel = panel.assign(g=panel.unit % 2, w=rng.uniform(1, 2, 150), **{name: rng.normal(size=150) for name in "yxz"})
    panel.loc[rng.random(150) < 0.05, "x"] = np.nan
    panel["t"] = panel.t.to_numpy().astype("M8[D]").astype("M8[s]") if dated else panel.t
    return panel[(rng.random(150) < 0.9) | (panel.unit < 2)].sample(frac=1, random_state=rng).reset_index(drop=True)


PANELS = st.builds(make_panel, st.integers(0, 10**6), st.booleans())
OPTIONS = {"by": "g", "unit": "unit", "time": "t", "context": {"bent": bent}}


def same(got, want):
    close(got, want, 1e-7, 1e-9)


@given(formulas(), PANELS)
def test_the_design_is_the_one_computed_by_hand(terms, panel):
    y, *X = (term.by_hand(panel) for term in terms)
    fitted = jaxols.fit(text_of(terms), panel, **OPTIONS).augment().fitted
    for _, rows in pd.concat([y, *X], axis=1).dropna().groupby(panel.g):
        same(fitted[rows.index], statsmodels_fit(rows.iloc[:, 1:], rows.iloc[:, 0]).fittedvalues)
    assert fitted.notna().equals(pd.concat([y, *X], axis=1).notna().all(axis=1))


@given(formulas(), PANELS, st.sampled_from(["classical", jaxols.HAC(2)]))
def test_with_a_time_the_order_of_rows_changes_nothing(terms, panel, cov):
    first, second = (jaxols.fit(text_of(terms), rows, cov=cov, **OPTIONS) for rows in (panel, panel[::-1]))
    same(first.coef, second.coef)
    same(first.std_error, second.std_error)
    same(first.diagnostics().durbin_watson, second.diagnostics().durbin_watson)


@given(formulas(without=["table"]), PANELS)
def test_a_groups_fit_is_that_group_fitted_alone(terms, panel):
    together, alone = (jaxols.fit(text_of(terms), rows, **OPTIONS) for rows in (panel, panel[panel.g == 1]))
    same(together.coef[1:], alone.coef)
    same(together.std_error[1:], alone.std_error)


@given(formulas(), PANELS)
def test_later_rows_change_no_earlier_window(terms, panel):
    def rolling(rows):
        return jaxols.rolling(text_of(terms), rows, window=12, min_obs=6, **{**OPTIONS, "by": "unit"})

    if any(term.sees - {"earlier"} for term in terms):
        with pytest.raises(ValueError, match="a window sees nothing after its end"):
            rolling(panel)
        terms = [
            term if term.sees <= {"earlier"} else wrapped(name, []) for term, name in zip(terms, "yxz", strict=True)
        ]
    early = panel.t <= panel.t.quantile(0.7)
    same(rolling(panel).coef[early], rolling(panel[early]).coef)


@given(formulas(without=["group"]), PANELS)
def test_a_prediction_for_a_training_row_is_its_fitted_value(terms, panel):
    fit = jaxols.fit(text_of(terms), panel, **OPTIONS)
    used = fit.augment().fitted.dropna()[::9]
    same(fit.predict(panel.loc[used.index]).fitted, used)


@given(terms=formulas(), panel=PANELS)
def test_memory_files_and_dask_agree_or_refuse(tmp_path_factory, terms, panel):
    path, want = tmp_path_factory.mktemp("panel") / "panel.parquet", jaxols.fit(text_of(terms), panel, **OPTIONS)
    panel.to_parquet(path, row_group_size=40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxols.tables.sources.BATCH_VALUES", 300)
        same(jaxols.fit(text_of(terms), path, **OPTIONS).coef, want.coef)
    parts = needs("dask.dataframe").from_pandas(panel, npartitions=3)
    if any(term.sees - {"table"} or term.text.count("scale") > 1 for term in terms):
        with pytest.raises(ValueError, match="read a part at a time"):
            jaxols.fit(text_of(terms), parts, **OPTIONS)
    else:
        same(jaxols.fit(text_of(terms), parts, **OPTIONS).coef, want.coef)
