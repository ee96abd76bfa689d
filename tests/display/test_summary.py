import numpy as np
import pytest
from helpers import KINDS, as_kind, close, statsmodels_fit
from scipy import stats

import jaxols


def numbers_after(start, text):
    line = [line for line in text.splitlines() if line.startswith(start)][-1]
    return [float(word.strip("%,")) for word in line.removeprefix(start).split() if word[-1] in "0123456789%,"]


def test_one_fit_reads_like_r(groups):
    data = groups(["a"])
    data.loc[0, "y"] = np.nan
    want, text = (statsmodels_fit(data[["x"]].to_numpy(), data["y"].to_numpy()), repr(jaxols.fit("y ~ x", data)))
    close(numbers_after("x ", text), [want.params[1], want.bse[1], want.tvalues[1], want.pvalues[1]], 5e-3)
    close(numbers_after("Residual standard error:", text), [want.scale**0.5, 9], 1e-3)
    close(numbers_after("R-squared:", text), [want.rsquared, want.rsquared_adj], 1e-3)
    assert "on 1 and 9 DF" in text
    assert "11 used, 1 dropped" in text


@pytest.mark.parametrize("kind", KINDS)
def test_many_fits_show_their_spread_and_name_the_problems(groups, kind):
    data = groups([f"g{i:02}" for i in range(40)])
    data.loc[data["g"] == "g17", "x"] = 1.0
    data.loc[data["g"] >= "g30", "y"] = np.nan
    fine = [stats.linregress(rows["x"], rows["y"]) for key, rows in data.dropna().groupby("g") if key != "g17"]
    text = str(jaxols.fit("y ~ x", as_kind(kind, data), by="g").summary())
    spread = np.percentile([fit.slope for fit in fine], [0, 25, 50, 75, 100])
    close(numbers_after("x ", text), [*spread, 29, 100 * np.mean([fit.pvalue < 0.05 for fit in fine])], 1e-3)
    assert "29 ok, 1 collinear, 10 empty" in text
    assert "    g17\n" in text
    assert "g37 and 2 more" in text


def test_users_text_is_escaped(groups):
    data = groups(["<script>", "\x1b[2J\n", "$a$"]).rename(columns={"x": "<b>"})
    fit = jaxols.fit("y ~ `<b>`", data, by="g")
    text, html = str(fit.summary()), fit._repr_html_()
    assert "\x1b" not in text + html
    assert r"\x1b[2J\n" in text
    assert "&lt;script&gt;" in html
    assert not any(raw in html for raw in ("<script>", "<b>", "$a$"))


def test_a_few_responses_are_not_pooled(groups):
    data = groups(list("abcd")).assign(z=lambda frame: 100 * frame["y"])
    first, second = str(jaxols.fit("y + z ~ x", data, by="g").summary()).split("Across fits of z:")
    close(numbers_after("x ", second)[:5], 100 * np.array(numbers_after("x ", first)[:5]), 1e-3)


def test_no_rows(groups):
    assert "no rows" in str(jaxols.fit("y ~ x", groups(["a"])[:0], by="g").summary())


def test_windows_name_problems_but_not_the_warm_up(groups):
    data = groups(list("abcd"))
    data.loc[18:23, "x"] = 1.0
    text = str(jaxols.rolling("y ~ x", data, by="g", time="t", window=6).summary())
    assert "27 ok, 1 collinear, 20 too_few_rows" in text
    assert "b / 11" in text
    assert "a / 0" not in text


def test_case_64_a_collinear_term_among_many_is_named(rng):
    columns = {f"x{j}": rng.normal(size=200) for j in range(70)}
    data = {**columns, "total": columns["x3"] + columns["x4"], "y": rng.normal(size=200), "g": np.arange(200) % 2}
    assert "Not estimated: total\n" in str(jaxols.fit("y ~ . - g", data).summary()) + "\n"
    assert "Not estimated: total in 2 fits" in str(jaxols.fit("y ~ x3 + x4 + total", data, by="g").summary())


def test_the_settings_that_shape_a_result_are_shown(groups):
    data = groups(["a", "b"])
    data = data.assign(firm=np.r_[np.arange(12) % 3, np.arange(12) % 4], t=np.arange(24))
    text = str(
        jaxols.fit("y ~ x", data, by="g", cov=jaxols.Cluster("firm"), unit="firm", time="t", min_obs=5).summary()
    )
    assert "clustered by firm (3 to 4 clusters)\nunit: firm; time: t; min_obs: 5" in text
    text = str(jaxols.rolling("y ~ x", data, by="g", window=8, min_obs=4, lag=2, halflife=3).summary())
    assert "min_obs: 4\nWindow: 8 rows; half-life: 3 rows; lag: 2" in text
