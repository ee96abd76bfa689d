"""Windows on data that defeats plain running sums."""

from functools import partial

import numpy as np

import jaxols
from benchmarks.measuring import Row, race

ROWS = 200_000
WINDOWS = {"expanding windows": None, "windows of 2,000": 2000}


def patterns(rng, rows):
    """(name, three regressors, response, other arguments). The first is the clean twin of the rest."""
    t, (a, b, c, e) = np.arange(rows, dtype=float), rng.standard_normal((4, rows))
    kink, step, walk = np.maximum(t - rows // 2, 0), 1.0 * (t >= rows // 2), np.cumsum(c)
    rare, season = 1.0 * (t % 5000 == 4321), 1.0 * (t % 2)

    def spiked(values, at, size):
        return np.where(t == at, size, values)

    yield "clean", [a, b, c], a + e, {}
    yield "a kink in a trend", [t, kink, a], t + kink + e, {}
    yield "two kinks", [t, kink, np.maximum(t - rows // 4, 0)], t - 3 * kink + e, {}
    yield "a step", [a, b, step], a + 1e6 * step + e, {}
    yield "a step and its slope", [t, step, step * t], t + step * t + e, {}
    yield "a staircase", [a, t // 3000, t], t // 3000 + 1e-3 * e, {}
    yield "a rare dummy", [a, b, rare], a + 1e6 * rare + e, {}
    yield "a dummy on one row", [t, a, spiked(0 * t, rows // 3, 1)], t + e, {}
    yield "R² near 1", [a, b, c], a + b + c + 1e-7 * e, {}
    yield "an exact fit", [a, b, c], a + 2 * b, {}
    yield "noise that dies away", [a, b, c], a + e * 1e-10 ** (t / rows), {}
    yield "slopes that change", [a, b, c], a * (1 + t // 7000) + 1e-6 * e, {}
    yield "a cubic trend", [t, t**2, t**3], t + e, {}
    yield "timestamps and their squares", [1.7e9 + t, (1.7e9 + t) ** 2, a], t + e, {}
    yield "exponential growth", [np.exp(40 * t / rows), a, b], np.exp(40 * t / rows) * (1 + 1e-6 * e), {}
    yield "prices that move together", [walk, walk + 1e-4 * a, b], walk + 1e-3 * e, {}
    yield "a repeated column", [a, b, a], a + e, {}
    yield "dummies that sum to 1", [a, season, 1 - season], a + e, {}
    yield "collinear from halfway", [a, b, np.where(step, a + b, c)], a + e, {}
    yield "collinear until halfway", [a, b, np.where(step, c, a + b)], a + e, {}
    yield "an outlier in the first row", [spiked(a, 0, 1e9), b, c], a + e, {}
    yield "a fill value in every column", [spiked(x, 100, 1e10) for x in (a, b, c)], spiked(a + e, 100, 1e10), {}
    yield "an outlier of 1e100", [spiked(a, 100, 1e100), b, c], a + e, {}
    yield "units of 1e-200", [1e-200 * a, b, c], a + e, {}
    yield "a kink with missing rows", [t, kink, a], np.where(c > 1, np.nan, t + kink + e), {"min_obs": 100}
    yield "weights over 24 orders", [a, b, c], a + e, {"weights": 10 ** (3 * rng.standard_normal(rows))}


def _job(window, regressors, y, options):
    X = np.column_stack(regressors)

    def run():
        fit = jaxols.rolling_ols(X, y, window, **options)
        return fit.coef, fit.std_error, fit.r2

    return run


def awkward(rng):
    """The worst of 25 awkward patterns. It should cost at most 5× its clean twin, and 12× a tenth of its rows."""
    for label, window in WINDOWS.items():
        jobs = partial(_job, window)
        cost, growth, seconds, clean = {}, {}, {}, None
        for (name, *small), (_, *large) in zip(patterns(rng, ROWS), patterns(rng, 10 * ROWS), strict=True):
            if clean is None:
                clean = jobs(*large)
                continue
            best = {key: times[0] for key, times in race(small=jobs(*small), large=jobs(*large), clean=clean).items()}
            seconds[name] = best["large"]
            cost[name], growth[name] = best["large"] / best["clean"], best["large"] / best["small"]
        for measure, worst in (("the costliest", cost), ("the fastest growing", growth)):
            name = max(worst, key=worst.get)
            note = f"{cost[name]:.1f}× its clean twin, {growth[name]:.1f}× a tenth of the rows"
            yield Row(f"{10 * ROWS:,} {label}, {measure} of {len(cost)} patterns: {name}", seconds[name], note=note)
