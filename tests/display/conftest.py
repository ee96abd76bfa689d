import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def groups(rng):
    """Makes a table with 12 rows for each of some keys."""

    def make(keys):
        frame = pd.DataFrame({"g": np.repeat(keys, 12), "t": np.tile(np.arange(12), len(keys))})
        frame["x"] = rng.normal(size=len(frame))
        return frame.assign(y=1 + 2 * frame["x"] + rng.normal(size=len(frame)))

    return make
