"""What each speed device buys. Run as a module, it times one job in this process."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd

import jaxols
from benchmarks.measuring import ROOT, Row, agree, race


def dense(rng, noise=1.0):
    X = rng.normal(size=(100_000, 32, 3))
    y = X.sum(-1) + noise * rng.normal(size=X.shape[:2])
    return lambda: jaxols.ols(X, y)


def one_small_fit(rng):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    return lambda: jaxols.ols(X, y)


def groups(rng):
    rows = 2_000_000
    table = pd.DataFrame({"g": rng.integers(2000, size=rows), "x": rng.normal(size=rows), "y": rng.normal(size=rows)})
    return lambda: jaxols.fit("y ~ x", table, by="g")


def responses(rng):
    X, Y = rng.normal(size=(200, 6)), rng.normal(size=(50_000, 200))
    return lambda: jaxols.ols(X, Y)


def windows(rng):
    X, y = rng.normal(size=(100, 5000, 3)), rng.normal(size=(100, 5000))
    return lambda: jaxols.rolling_ols(X, y, window=252)


JOBS = {
    "dense": dense,
    "dense, R² near 1": lambda rng: dense(rng, 1e-6),
    "one small fit": one_small_fit,
    "shuffled groups": groups,
    "many responses": responses,
    "windows": windows,
}
SERVES = {
    "unroller": ["dense", "windows"],
    "fusion": ["dense", "windows"],
    "early_estimates": ["dense", "one small fit"],
    "trial": ["dense, R² near 1"],
    "scattering": ["shuffled groups"],
    "shared_design": ["many responses"],
    "packing": ["one small fit"],
    "host_options": ["dense", "windows"],
}


def _in_new_process(job, seed, off=""):
    command = [sys.executable, "-m", "benchmarks.switches", job, str(seed)]
    environment = {**os.environ, "JAXOLS_OFF": off}
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT, env=environment).stdout)


def switches(rng):
    """The peer is jaxols with one speed device turned off by JAXOLS_OFF, in a new process."""
    seed = rng.integers(2**31)
    usual = {job: _in_new_process(job, seed) for job in JOBS}
    for device, jobs in SERVES.items():
        for job in jobs:
            (seconds, errors), (slower, theirs) = usual[job], _in_new_process(job, seed, device)
            yield Row(job, seconds, peer=f"no {device}", peer_seconds=slower, agrees=agree([errors], [theirs]))


if __name__ == "__main__":
    fit = JOBS[sys.argv[1]](np.random.default_rng(int(sys.argv[2])))
    seconds, _, (errors, _) = race(job=lambda: ((found := fit()).std_error, found.p_value))["job"]
    print(json.dumps([seconds, np.asarray(errors).reshape(-1)[-1000:].tolist()]))
