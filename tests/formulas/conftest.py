import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def line():
    """y = 3x."""
    x = np.arange(8.0)
    return pd.DataFrame({"x": x, "y": 3 * x, "rf": x, "z": (x - 3) ** 2, "k": [1, 2, 3, 1, 2, 3, 1, 2]})


@pytest.fixture
def data(rng):
    """Three groups in mixed order."""
    rows = 90
    data = pd.DataFrame({"g": rng.choice(list("abc"), rows), "k": rng.integers(1, 4, rows)})
    return data.assign(x=rng.normal(size=rows), z=rng.uniform(1, 5, rows), y=rng.normal(size=rows))
