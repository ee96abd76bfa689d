"""Runs code in a process of its own, under caps, so that a job that is too large cannot hurt the test run."""

import os
import subprocess
import sys
import textwrap

import pytest
from helpers import ROOT

# JAX reserves much address space when it starts, so the caps count from after a first fit.
_PRELUDE = """
import re, resource, time
import numpy as np
import pytest
import jaxols

rng = np.random.default_rng(0)
jaxols.ols(rng.normal(size=(9, 1)), rng.normal(size=9)).coef
with open("/proc/self/status") as status:
    used = 1024 * int(re.search(r"VmData:\\s+(\\d+)", status.read())[1])
for kind, cap in ((resource.RLIMIT_DATA, used + {memory}), (resource.RLIMIT_CPU, int(time.process_time()) + {seconds})):
    resource.setrlimit(kind, (cap, cap))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


def run_capped(code, gigabytes=3, cpu_seconds=20):
    """Run `code`, which may use np, pytest, jaxols and rng, and return what it prints. It must end without error.

    The caps are on what it takes beyond starting up. CPU time does not depend on how busy the machine is.
    """
    if sys.platform != "linux":
        pytest.skip("the caps need Linux")
    program = _PRELUDE.format(memory=int(gigabytes * 1e9), seconds=cpu_seconds) + textwrap.dedent(code)
    # Each thread's stack and heap count against the cap, so the process gets two cores on any machine.
    pinned = f"import os; os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[:2]})\n"
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "", "PYTHONPATH": path}
    command = [sys.executable, "-c", pinned + program]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120 + 20 * cpu_seconds)
    assert done.returncode == 0, f"it ended with {done.returncode}; a negative code is a signal\n{done.stderr[-3000:]}"
    return done.stdout


def assert_refused(call, message, setup="", gigabytes=3, cpu_seconds=5):
    """`call` raises a ValueError that matches `message`, within the caps."""
    code = f"{textwrap.dedent(setup)}\nwith pytest.raises(ValueError, match={message!r}):\n    {call}\n"
    run_capped(code, gigabytes, cpu_seconds)
