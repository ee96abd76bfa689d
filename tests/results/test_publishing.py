"""Side-by-side tables, which maketables makes."""

import numpy as np
import pytest
from helpers import close, needs, statsmodels_fit

import jaxols


def test_the_protocol(shops):
    fit = jaxols.fit("y ~ x", shops, cov="HC1")
    want = statsmodels_fit(shops[["x"]], shops.y, cov_type="HC1")
    table = fit.__maketables_coef_table__
    assert table.index.tolist() == ["Intercept", "x"]
    close(table[["b", "se", "t", "p"]].T, [want.params, want.bse, want.tvalues, want.pvalues])
    close(table[["ci90l", "ci90u"]], want.conf_int(0.1))
    close([fit.__maketables_stat__(key) for key in ("N", "r2", "adj_r2")], [150, want.rsquared, want.rsquared_adj])
    assert fit.__maketables_stat__("events") is None
    assert (fit.__maketables_depvar__, fit.__maketables_vcov_info__["vcov_type"]) == ("y", "HC1")


@pytest.fixture(scope="module")
def table(shops):
    models = [
        jaxols.fit("y ~ x", shops, by="arm"),
        jaxols.fit("y ~ x | shop + till", shops, cov=jaxols.Cluster("shop")),
        jaxols.fama_macbeth("y ~ x", shops, "week"),
    ]
    return needs("maketables").ETable(models, model_stats=["N", "se_type", "n_clusters", "n_periods"])


def test_a_column_for_each_fit(table, shops):
    rows = table.df.droplevel(0)
    assert rows.columns.get_level_values(0).tolist() == ["y (a)", "y (b)", "y", "y"]
    own = shops[shops.arm == "b"]
    assert rows.loc["x"].iloc[1].startswith(f"{np.polyfit(own.x, own.y, 1)[0]:.3f}***")
    assert rows.loc["till"].tolist() == ["-", "-", "x", "-"]
    assert rows.loc["S.E. type"].tolist() == ["classical", "classical", "by: shop", "Fama-MacBeth"]
    assert rows.loc["Clusters"].iloc[2] == "5" and rows.iloc[-1, -1] == "30"


def test_latex_html_and_word(table):
    slope = table.df.iloc[0, 0].split("*")[0]
    assert slope in table.make("tex") and slope in table.make("gt").as_raw_html()
    assert any(slope in cell.text for row in table.make("docx").tables[0].rows for cell in row.cells)


def test_names_and_keys_stay_text(shops):
    data = shops.assign(**{"x_1%": shops.x, "<b>": shops.z}, arm=shops.arm.map({"a": "A&B", "b": r"\input{x}"}))
    fit = jaxols.fit("y ~ `x_1%` + `<b>`", data, by="arm")
    tables = needs("maketables")
    tex = tables.ETable(fit.to_list(latex=True)).make("tex")
    assert all(text in tex for text in (r"x\_1\%", r"A\&B", r"\textbackslash{}input\{x\}")) and r"\input" not in tex
    assert "<b>" not in tables.ETable(fit).make("gt").as_raw_html()
    assert [column.heading for column in fit.to_list("A&B")] == ["y (A&B)"]
