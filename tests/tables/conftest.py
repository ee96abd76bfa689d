import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(rng):
    """Three ragged groups, shuffled."""
    rows = 150
    table = pd.DataFrame(
        {"g": rng.choice(["b", "a", "c"], rows, p=[0.5, 0.3, 0.2]), "arm": rng.choice(list("ABC"), rows)}
    )
    table = table.assign(x=rng.normal(size=rows), z=rng.uniform(1, 5, rows), w=rng.uniform(0.5, 2, rows))
    return table.assign(y=1 + table.x + rng.normal(size=rows), t=rng.permutation(rows), firm=np.arange(rows) % 7)
