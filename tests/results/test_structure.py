"""A result is its arrays and labels. The input rows are a reference apart, and the folder imports one way."""

import ast
import graphlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import GAPMINDER, close
from statsmodels.stats.multitest import multipletests

import jaxols

PACKAGE = Path(jaxols.__file__).parent


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def test_no_import_leads_back_to_its_own_module():
    """Imports inside functions, and those for annotations, count too."""
    modules = {module_name(path): path for path in (PACKAGE / "results").rglob("*.py")}
    graph = {name: set() for name in modules}
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.module.startswith(("jaxols.api", "jaxols.cli")), name
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {member if member in modules else node.module for member in members}
    graphlib.TopologicalSorter(graph).prepare()


@pytest.fixture(scope="module")
def data():
    return pd.read_csv(GAPMINDER)


@pytest.fixture(scope="module")
def fit(data):
    return jaxols.fit("lifeExp ~ year", data, by="country")


def test_only_three_tables_need_the_rows(fit, data):
    bare = type(fit)(fit._labels, fit._fitted)
    for table in (lambda f: f.tidy(), lambda f: f.glance(), lambda f: f.test("year"), lambda f: f.predict(data)):
        pd.testing.assert_frame_equal(table(bare), table(fit))
    assert repr(bare) == repr(fit)
    for needs_rows in (bare.augment, bare.diagnostics, lambda: bare.anova("lifeExp ~ 1")):
        with pytest.raises(ValueError, match="needs the rows that were fitted"):
            needs_rows()


@pytest.mark.parametrize(("method", "theirs"), [("bh", "fdr_bh"), ("holm", "holm"), ("bonferroni", "bonferroni")])
def test_tests_are_adjusted_across_the_fits(fit, method, theirs):
    for table in (fit.test("year", adjust=method), fit.anova("lifeExp ~ 1", adjust=method)):
        close(table.p_adjusted, multipletests(table.p_value, method=theirs)[1])
    assert "p_adjusted" not in fit.test("year")


def test_wide_has_a_row_for_each_group(fit, data):
    wide = fit.wide("std_error", "n_dropped", "status", suffix="_fit")
    names = ["Intercept", "year", "Intercept_std_error", "year_std_error", "n_dropped", "status"]
    assert list(wide) == ["country", *(f"{name}_fit" for name in names)]
    close(wide.year_fit, [np.polyfit(rows.year, rows.lifeExp, 1)[0] for _, rows in data.groupby("country")])
    close(wide.year_std_error_fit, fit.tidy().query("term == 'year'").std_error, 0)
    with pytest.raises(ValueError, match="'r3' is not a statistic"):
        fit.wide("r3")


def test_the_summary_of_one_group_is_that_of_its_own_fit(fit, data):
    alone = str(jaxols.fit("lifeExp ~ year", data[data.country == "Norway"], by="country").summary())
    assert str(fit.summary(group="Norway")) == alone.replace("1 fit by", "1 of 142 fits by")
    with pytest.raises(ValueError, match="no group has 'Narnia'"):
        fit.summary(group="Narnia")
