from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jaxols.cli import main


@pytest.fixture
def jaxols(capfd, tmp_path, monkeypatch):
    """Runs the command line in a temporary folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def panel(tmp_path, rng):
    """panel.csv: 12 periods of 4 groups, shuffled."""
    frame = pd.DataFrame({"g": np.repeat(["007", "7", "=1+1", "NA"], 12), "t": np.tile(np.arange(12), 4)})
    frame["x"], frame["w"] = rng.normal(size=48), rng.uniform(1, 2, 48)
    frame["y"] = 1 - 2 * frame["x"] + rng.normal(size=48)
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    frame.to_csv(tmp_path / "panel.csv", index=False)
    return frame
