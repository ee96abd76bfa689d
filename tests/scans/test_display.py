"""Plots and the progress bar."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import close, needs

import jaxols
from jaxols.runtime import progress


@pytest.fixture
def points():
    """A function that renders a figure, and gives its points from the highest down."""
    yield lambda figure: (
        figure.canvas.draw(),
        sorted(figure.axes[0].collections[0].get_offsets().tolist(), key=lambda p: -p[1]),
    )[1]
    needs("matplotlib.pyplot").close("all")


def test_the_plot_of_hits(study, points):
    G, Y, C = study
    found = jaxols.scan(pd.DataFrame(G, [f"${i}^$" for i in range(150)]), Y, C, p_max=1e-4)
    hits, figure = jaxols.scan(G, Y, C, p_max=1e-4).tidy().sort_values("p_value"), found.plot()
    close(points(figure), np.c_[hits["predictor"], -np.log10(hits["p_value"])])
    assert figure.axes[0].texts[0].get_text() == rf"\${hits['predictor'].iloc[0]}^\$"
    assert repr(found) == f"<jaxols.Scan: 150 predictors × 40 responses, 60 rows; {len(hits)} hits with p ≤ 0.0001>"
    assert points(jaxols.scan(G, Y, C, p_max=1e-200).plot()) == []


def test_the_plots_of_all_pairs(study, points):
    G, Y, C = study
    G[0] = 0
    found = jaxols.scan(G, Y, C)
    top = -np.log10(np.nanmin(found.p_value))
    close(points(found.plot("qq"))[0], [-np.log10(0.5 / (149 * 40)), top])
    close(points(found.plot())[0][1], top)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "wanted", "is_shown"),
    [
        (Terminal, 0, True, True),
        (Terminal, 60, True, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, True, False),
    ],
)
def test_only_long_work_in_a_terminal_has_a_bar(study, small_tiles, monkeypatch, stream, patience, wanted, is_shown):
    small_tiles()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", written := stream())
    jaxols.scan(*study, p_max=1e-4, progress=wanted)
    assert "Scanning" in written.getvalue() and "43%" in written.getvalue() if is_shown else not written.getvalue()


def test_a_notebook_has_a_bar_that_fills_and_goes(study, small_tiles, monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: handle))
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    small_tiles()
    jaxols.scan(*study).best(permutations=19)
    assert shown[-2]["text/html"] == 'Permuting <progress value="1.000"></progress> 100%'
    assert shown[-1] == {"text/plain": ""}
