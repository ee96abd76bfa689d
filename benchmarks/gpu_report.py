"""All that needs a GPU, in under ten minutes and in one file: `python -m benchmarks.gpu_report`."""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU

import numpy as np

import jaxols
from benchmarks import gpu, measuring, scans
from jaxols.cli import devices

# The most telling come first, as a slow machine may not reach the last.
SUITES = [gpu.gpu, gpu.gpu_from_host, gpu.gpu_responses, scans.gpu_scans, gpu.gpu_variants]


def run_suite(suite, write, deadline):
    """Whether it ran without an exception or a disagreement."""
    write(f"\n## {suite.__name__}\n\n{suite.__doc__}\n\n{measuring.header()}")
    rows = suite(np.random.default_rng(0))
    is_right = True
    try:
        while time.monotonic() < deadline:
            if (row := next(rows, None)) is None:
                return is_right
            write(row)
            is_right &= row.agrees is not False
    except Exception:  # what the other suites find is still wanted
        write(f"\n```\n{traceback.format_exc()}```")
        return False
    finally:
        rows.close()
    write("\nOut of time: any further rows were not run.")
    return is_right


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default="gpu-report.md", help="by default gpu-report.md")
    parser.add_argument("--minutes", type=float, default=8.5, help="no row starts after so many; by default 8.5")
    arguments = parser.parse_args()
    started = time.monotonic()
    with arguments.output.open("w", encoding="utf-8") as file:

        def write(text):
            print(text, flush=True)
            print(text, file=file, flush=True)

        write(f"# jaxols on this device\n\n```\n{devices.describe()}\n```")
        report = jaxols.check_device()
        write(f"\n## check\n\n```\n{report}\n```")
        suites = SUITES
        if not gpu.has_torch():
            write("\nThere is no torch that can use a GPU, so its targets and the scans were not measured.")
            suites = [suite for suite in SUITES if suite is not scans.gpu_scans]
        are_right = [run_suite(suite, write, started + 60 * arguments.minutes) for suite in suites]
        write(f"\nThis took {time.monotonic() - started:.0f} s.")
    sys.exit(0 if report.passed and all(are_right) else f"something failed; see {arguments.output}")


if __name__ == "__main__":
    main()
