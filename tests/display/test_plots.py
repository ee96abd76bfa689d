import io
import sys

import numpy as np
import pytest
from helpers import KINDS, as_kind, close, needs, statsmodels_fit

import jaxols


@pytest.fixture(autouse=True)
def _closed_figures():
    pyplot = needs("matplotlib.pyplot")
    yield
    pyplot.close("all")


def slopes(data):
    return {key: np.polyfit(rows["x"], rows["y"], 1)[0] for key, rows in data.groupby("g")}


def reference(rows):
    return statsmodels_fit(rows[["x"]].to_numpy(), rows["y"].to_numpy())


def test_few_groups_are_named_with_their_intervals(groups):
    data = groups(["a", "b", r"$\nonsense$"])
    figure = jaxols.fit("y ~ x", data, by="g").plot(level=0.9)
    figure.savefig(io.BytesIO())  # would raise if the key were read as mathematics
    (axes,) = figure.axes
    names = [label.get_text().replace(r"\$", "$") for label in axes.get_yticklabels()]
    assert names == sorted(slopes(data), key=slopes(data).get, reverse=True)
    for name, segment in zip(names, axes.collections[0].get_segments(), strict=True):
        close(segment[:, 0], reference(data[data["g"] == name]).conf_int(0.1)[1])


def test_more_groups_are_ranked(groups):
    data = groups(np.arange(50))
    (axes,) = jaxols.fit("y ~ x", data, by="g").plot().axes
    close(axes.collections[1].get_offsets()[:, 1], sorted(slopes(data).values()))


def test_very_many_groups_become_a_distribution(groups):
    data = groups(np.arange(500))
    data.loc[:11, "y"] *= 1e6
    (axes,) = jaxols.fit("y ~ x", data, by="g").plot().axes
    assert sum(bar.get_height() for bar in axes.patches) == 499
    assert "1 out of view" in axes.get_title()


@pytest.mark.parametrize("kind", KINDS)
def test_residuals_of_one_group(groups, kind):
    data = groups([1, 2, 3])
    fit, want = jaxols.fit("y ~ x", as_kind(kind, data), by="g"), reference(data[data["g"] == 2])
    close(fit.plot(group="2").axes[0].collections[0].get_offsets(), np.c_[want.fittedvalues, want.resid])
    with pytest.raises(ValueError, match="no group has '4' as its g"):
        fit.plot(group=4)
    with pytest.raises(ValueError, match="for one fit"):
        fit.plot(kind="residuals")


def test_rolling_paths_are_in_time_order(groups):
    data = groups(list("abcd"))
    fit = jaxols.rolling("y ~ x", data.sample(frac=1, random_state=0), by="g", time="t", window=6)
    figure = fit.plot()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list("abcd")
    want = [np.nan] * 5 + [reference(data[end - 6 : end]).params[1] for end in range(18, 25)]
    close(figure.axes[0].lines[1].get_ydata(), want)
    close(fit.plot(group="b").axes[0].lines[0].get_ydata(), want)


def test_many_paths_become_quantiles(groups):
    data = groups(np.arange(9))
    (axes,) = jaxols.rolling("y ~ x", data, by="g", window=6).plot().axes
    close(axes.lines[0].get_ydata()[-1], np.median(list(slopes(data[data["t"] >= 6]).values())))


def test_the_missing_extra_is_named(groups, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        jaxols.fit("y ~ x", groups(["a", "b"]), by="g").plot()
