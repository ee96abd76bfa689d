"""Writes simulated_returns.csv: made-up monthly returns of four stocks, whose true betas are known."""

from pathlib import Path

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
months = pd.date_range("2005-01-01", periods=240, freq="MS")
market = rng.normal(0.6, 4.5, len(months))
elapsed = np.linspace(0, 1, len(months))
betas = {
    "steady": 1.0,
    "rising": 0.2 + 1.6 * elapsed,
    "hedge": -0.4,
    "jumping": np.where(elapsed < 0.5, 2.0, 0.4),
}
stocks = [
    pd.DataFrame(
        {
            "stock": name,
            "month": months,
            "market": market,
            "ret": beta * market + rng.normal(0, 3, len(months)),
        }
    )
    for name, beta in betas.items()
]
pd.concat(stocks).to_csv(Path(__file__).with_name("simulated_returns.csv"), index=False, float_format="%.2f")
