import pandas as pd
import pytest


@pytest.fixture
def panel(rng):
    """30 firms in 8 years, with holes, shuffled. The price is moved by the cost, the tax and the response's noise."""
    panel = pd.MultiIndex.from_product([range(30), range(8)], names=["firm", "year"]).to_frame(index=False)
    x, z, cost, tax, noise = rng.normal(size=(5, 240))
    effects = rng.normal(size=30)[panel.firm] + rng.normal(size=8)[panel.year]
    panel = panel.assign(x=x + effects, z=z, cost=cost, tax=tax, price=cost + tax / 2 + noise, region=panel.firm % 3)
    panel = panel.assign(y=panel.x - panel.price + effects + noise, w=rng.uniform(0.5, 2, 240))
    return panel.sample(frac=0.85, random_state=0).reset_index(drop=True)
