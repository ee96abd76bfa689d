"""The benchmark command. It prints Markdown tables."""

import argparse
import os
import platform
import secrets
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU

import jax
import numpy as np

from benchmarks import (
    awkward,
    cpu,
    effects,
    files,
    gpu,
    matrices,
    measuring,
    panels,
    processes,
    results,
    scans,
    survey,
    switches,
    windows,
)

ON_CPU = [
    cpu.dense,
    cpu.groups,
    cpu.robust,
    cpu.gradient,
    cpu.rolling,
    windows.windows,
    awkward.awkward,
    cpu.responses,
    panels.panels,
    effects.effects,
    scans.scans,
    scans.scan_one,
    scans.scan_gaps,
    scans.permutations,
    matrices.matrices,
    results.results,
    processes.startup,
    processes.streaming,
    files.files,
]
ON_CPU += [survey.arrays, survey.tables, survey.untidy, survey.features, survey.scaling, switches.switches]
ON_GPU = [gpu.gpu, gpu.gpu_variants, gpu.gpu_responses, gpu.gpu_from_host, scans.gpu_scans]
SUITES = {suite.__name__: suite for suite in ON_CPU + ON_GPU}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time jaxols beside the alternatives.")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default, all for this device")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the data and the drawn shapes")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {', '.join(unknown)}")
    suites = [SUITES[name] for name in arguments.suites] or (ON_CPU if jax.default_backend() == "cpu" else ON_GPU)

    versions = f"Python {platform.python_version()}, jax {jax.__version__}"
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, {versions}, seed {arguments.seed}")
    disagreements = 0
    for suite in suites:
        print(f"\n## {suite.__name__}\n\n{suite.__doc__}\n\n{measuring.header()}", flush=True)
        for row in suite(np.random.default_rng(arguments.seed)):
            print(row, flush=True)
            disagreements += row.agrees is False
    sys.exit(f"{disagreements} answers disagree" if disagreements else 0)


main()
