import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def shops():
    """Five shops over 30 weeks, in the order of time. Tests must not edit it."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"shop": np.tile(["007", "7", "b", "c", "d"], 30), "week": np.repeat(np.arange(30), 5)})
    table["x"], table["z"], table["w"] = rng.uniform(1, 4, (3, 150))
    table["arm"] = rng.choice(["a", "b"], 150)
    table["till"] = rng.integers(3, size=150)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * table.week, "D")
    table["y"] = 1 + table.x - table.z + rng.normal(size=150)
    table["v"] = table.x + rng.normal(size=150)
    table["secret"] = "never used"
    return table
