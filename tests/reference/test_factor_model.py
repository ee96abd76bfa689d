"""Five-factor betas of 49 industries, then their premia, against a plain loop."""

import io

import numpy as np
import pandas as pd
from helpers import close

import jaxols

FACTORS = ["mkt", "smb", "hml", "rmw", "cma"]


def first_table(path):
    lines = path.read_text().splitlines()
    start = next(i for i, line in enumerate(lines) if line.startswith(","))
    stop = next(i for i in range(start, len(lines)) if not lines[i].strip())
    table = pd.read_csv(io.StringIO("\n".join(lines[start:stop])), index_col=0)
    table.index = pd.to_datetime(table.index.astype(str), format="%Y%m") + pd.offsets.MonthEnd()
    return table.mask(table <= -99.99).rename_axis("month")


def test_rolling_betas_then_fama_macbeth(reference):
    factors = first_table(reference / "real" / "F-F_Research_Data_5_Factors_2x3.CSV").set_axis([*FACTORS, "rf"], axis=1)
    returns = first_table(reference / "real" / "49_Industry_Portfolios.CSV").loc[factors.index].sub(factors.rf, axis=0)
    panel = returns.melt(var_name="id", value_name="ret", ignore_index=False).join(factors).reset_index()
    panel = panel.sort_values(["id", "month"], ignore_index=True)
    returns = returns[sorted(returns)]

    formula = "ret ~ " + " + ".join(FACTORS)
    betas = jaxols.rolling(formula, panel, by="id", time="month", window="60mo", min_obs=24, lag=1)
    premia = jaxols.fama_macbeth(formula, betas.wide().assign(ret=panel.ret), time="month", lags=6).tidy()

    X, Y = np.column_stack([np.ones(len(factors)), factors[FACTORS]]), returns.to_numpy()
    want = np.full((49, len(X), 6), np.nan)
    for industry, t in np.ndindex(49, len(X)):
        rows = np.arange(max(t - 60, 0), t)
        rows = rows[np.isfinite(Y[rows, industry])]
        if len(rows) >= 24:
            want[industry, t] = np.linalg.lstsq(X[rows], Y[rows, industry])[0]
    close(betas.coef, want.reshape(-1, 6), 1e-9, 1e-11)

    slopes = []
    for t in range(24, len(X)):
        keep = np.isfinite(want[:, t, 0] + Y[t])
        slopes.append(np.linalg.lstsq(np.column_stack([np.ones(keep.sum()), want[keep, t, 1:]]), Y[t, keep])[0])
    centred = np.array(slopes) - np.mean(slopes, 0)
    long_run = sum(
        (1 - abs(j) / 7) * (centred[abs(j) :] * centred[: len(centred) - abs(j)]).sum(0) for j in range(-6, 7)
    )
    close(premia.coef, np.mean(slopes, 0), 1e-8)
    close(premia.std_error, np.sqrt(long_run) / len(slopes), 1e-8)
    assert (premia.n_periods == len(slopes)).all()
