"""What the check of a device found, and how it is printed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from jaxols.messages import counted


class Outcome(NamedTuple):
    """One case on one kind of data.

    Attributes:
        case: the layout and the covariance.
        data: "easy" or "hard".
        rows: how many were fitted, over all the fits.
        tolerance: the largest error that passes.
        error: the largest in a coefficient or a standard error, relative, or in a p-value, absolute.
        seconds: of a call, once it is compiled.
        problem: the exception, if the case raised one.
    """

    case: str
    data: str
    rows: int
    tolerance: float
    error: float = math.nan
    seconds: float = math.nan
    problem: str = ""

    @property
    def passed(self) -> bool:
        """Whether the case ran, and agreed with NumPy."""
        return self.error <= self.tolerance


@dataclass(frozen=True, repr=False)
class DeviceReport:
    """The result of `check_device`. It prints as a table, and is true if it `passed`.

    Attributes:
        device: the model of the device that was checked.
        outcomes: an `Outcome` for each case and kind of data.
    """

    device: str
    outcomes: tuple[Outcome, ...]

    @property
    def failures(self) -> tuple[Outcome, ...]:
        """The outcomes that did not pass."""
        return tuple(outcome for outcome in self.outcomes if not outcome.passed)

    @property
    def passed(self) -> bool:
        """Whether every case ran, and agreed with NumPy."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        width = max(len(outcome.case) for outcome in self.outcomes)
        lines = [f"{'case':{width}}  data    error  allowed       ms  million rows/s  result"]
        for outcome in self.outcomes:
            verdict = "ok" if outcome.passed else f"FAILED {outcome.problem}".rstrip()
            errors = f"{outcome.error:7.0e}  {outcome.tolerance:7.0e}"
            speeds = f"{1e3 * outcome.seconds:7,.1f}  {outcome.rows / outcome.seconds / 1e6:14,.1f}"
            lines.append(f"{outcome.case:{width}}  {outcome.data}  {errors}  {speeds}  {verdict}")
        checks = counted(len(self.outcomes), "check")
        total = f"All {checks} agree" if self.passed else f"{len(self.failures)} of {checks} FAILED to agree"
        return "\n".join([*lines, "", f"{total} with NumPy in float64, on: {self.device}."])
