"""Rolling results go back onto their data, and any of their groups can be picked out."""

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs, statsmodels_fit

import jaxols


@pytest.fixture
def panel(rng):
    table = pd.DataFrame(rng.normal(size=(60, 3)), rng.permutation(60), ["x", "y", "y2"])
    return table.assign(g=np.repeat(list("abc"), 20), t=np.tile(np.arange(20), 3), era="late")


def slope_of_last_window(panel, response):
    return statsmodels_fit(panel.x[-9:], panel[response][-9:])


@pytest.mark.parametrize("keys", [{}, {"by": "g"}])
def test_tables_of_several_responses_repeat_the_datas_index(panel, keys):
    windows, fit = jaxols.rolling("y + y2 ~ x", panel, window=9, **keys), jaxols.fit("y + y2 ~ x", panel, **keys)
    for table in (windows.wide(), windows.augment(), windows.glance(), fit.augment(), fit.predict(panel)):
        assert table.index.tolist() == panel.index.repeat(2).tolist()
        with pytest.raises(ValueError, match="duplicate"):
            panel["new"] = table.iloc[:, -1]
    panel["beta"] = windows.wide().query("response == 'y2'").x
    close(panel.beta.iloc[-1], slope_of_last_window(panel, "y2").params[1])
    assert fit.glance().index.is_unique and windows.tidy().index.is_unique


def test_wide_joins_and_merges_with_an_indexed_panel(panel):
    indexed = panel.set_index(["g", "t"])
    fit = jaxols.rolling("y ~ x", indexed, "g", "t", 9)
    wide = fit.wide(suffix="_b")
    for joined in (indexed.join(wide), indexed.merge(wide, on=["g", "t"])):
        assert list(joined) == [*indexed, "Intercept_b", "x_b"]
        close(joined.x_b["c", 19], slope_of_last_window(panel, "y").params[1])
    assert list(fit.keys) == ["g", "t"] == list(fit.tidy())[:2] and "20 of 60 windows" in str(fit.summary("b"))


def test_wide_takes_a_list_and_confidence_limits(panel):
    wide = jaxols.rolling("y ~ x", panel, window=9).wide(["r2", "conf_low"], "conf_high", level=0.9)
    want = slope_of_last_window(panel, "y")
    close(wide[["r2", "x_conf_low", "x_conf_high"]].iloc[-1], [want.rsquared, *want.conf_int(0.1)[1]])


def test_a_summary_of_one_group(panel):
    panel.iloc[[3, 50, 51], 0] = np.nan
    fit = jaxols.rolling("y + y2 ~ x", panel, ["g", "era"], "t", 9)
    text = str(fit.summary({"era": "late", "g": "a"}))
    assert text == str(fit.summary(("a", "late")))
    assert all(part in text for part in ("40 of 120 windows", "Rows: 1 dropped", "16 ok", "Across fits of y2"))
    assert "40 of 120 windows" in str(fit.summary([("a", "late"), ("b", "late")], response="y"))
    with pytest.raises(ValueError, match="one key for each by column"):
        fit.summary({"g": "a"})
    with pytest.raises(ValueError, match="made without by"):
        jaxols.rolling("y ~ x", panel, window=9).summary("a")


def test_a_plot_of_some_groups(panel):
    needs("matplotlib")
    figure = jaxols.rolling("y ~ x", panel, "g", "t", 9).plot(group=["c", "a"])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["a", "c"]
    close(figure.axes[0].lines[1].get_ydata()[-1], slope_of_last_window(panel, "y").params[1])
