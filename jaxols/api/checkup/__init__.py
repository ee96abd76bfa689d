"""Checks that jaxols gives the right answers on the present device."""

import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxols.api.checkup import samples
from jaxols.api.checkup.cases import Case, cases_for
from jaxols.api.checkup.reference import Answer
from jaxols.api.checkup.report import DeviceReport, Outcome
from jaxols.messages import printable
from jaxols.runtime.context import eager_x64, platform, real_platform
from jaxols.runtime.progress import progress_bar
from jaxols.runtime.transfers import to_device

_COMPARED = (0, 1, 2, 3, -4, -3, -2, -1)  # each kind of hard fit, in the first piece of a batch and in the last


def check_device(progress: bool = True) -> DeviceReport:
    """Run each layout and covariance on JAX's default device, and compare with NumPy in float64.

    It takes about a minute, most of which is compiling. Each case has easy data, and hard data: fits with missing
    rows, large means, nearly collinear terms, or an R² near 1. Choose another device with `jax.default_device`.

    Args:
        progress: whether to show a bar, in a terminal or a notebook.

    Returns:
        A `DeviceReport`, which prints the errors and speeds as a table, and is true only if every case agreed.

    >>> report = check_device()  # doctest: +SKIP
    >>> report.passed  # doctest: +SKIP
    True
    """
    return check_cases(cases_for(real_platform()), progress)


def check_cases(cases: Sequence[Case], progress: bool = False) -> DeviceReport:
    outcomes = []
    with progress_bar("Checking the device", progress) as advance:
        for case in cases:
            outcomes += [_outcome(case, is_hard) for is_hard in (False, True)]
            advance(1 / len(cases))
    return DeviceReport(_device_name(), tuple(outcomes))


def _device_name() -> str:
    (device,) = jax.device_put(np.float32(0)).devices()
    pretence = "" if platform() == real_platform() else f", with the branches of a {platform().upper()}"
    return device.device_kind + pretence


def _outcome(case: Case, is_hard: bool) -> Outcome:
    sample = samples.drawn(case.shape, is_hard)
    outcome = Outcome(case.name, "hard" if is_hard else "easy", case.shape.fits * case.shape.rows, _tolerance(case))
    try:
        with eager_x64():
            given = jax.tree.map(to_device, sample) if case.on_device else sample
            found, _ = _timed(lambda: case.fit(given))
            _, seconds = _timed(lambda: case.fit(given))
            found = Answer._make(map(np.asarray, found))
    except Exception as error:  # a device that cannot run one case may still run the others
        message = printable(str(error).strip().partition("\n")[0])
        return outcome._replace(problem=f"{type(error).__name__}: {message}")
    fits = {fit % case.shape.fits for fit in _COMPARED}
    errors = [case.expected(sample, fit).distance_to(Answer._make(part[fit] for part in found)) for fit in fits]
    return outcome._replace(error=float(np.max(errors)), seconds=seconds)


def _timed(job: Callable[[], Answer]) -> tuple[Answer, float]:
    start = time.perf_counter()
    answer = jax.block_until_ready(job())
    return answer, time.perf_counter() - start


def _tolerance(case: Case) -> float:
    if platform() == "tpu":  # it computes float32 data in float32, and float64 data to about 14 digits
        return 1e-2 if case.shape.single else 1e-6
    return 1e-5 if case.shape.single else 1e-8
