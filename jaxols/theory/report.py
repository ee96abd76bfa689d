"""What the checks found, and how it is printed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from jaxols.runtime.columns import aligned


class Check(NamedTuple):
    """One statement over all fits. `error` and `tolerance` are those of the worst fit."""

    name: str
    error: float
    tolerance: float
    worst: str = ""  # which fit that is, if there are several
    passes: int = 0
    failures: int = 0
    inconclusive: int = 0  # fits on which rounding could hide a real error
    topic: str = ""  # the heading that it is printed under

    @property
    def verdict(self) -> str:
        """One of "failed", "ok", "inconclusive" and "skipped"."""
        if self.failures:
            return "failed"
        if self.passes:
            return "ok"
        return "inconclusive" if self.inconclusive else "skipped"

    @property
    def passed(self) -> bool:
        """Whether it was verified in some fit, and failed in none."""
        return self.verdict == "ok"


@dataclass(frozen=True, repr=False)
class Report:
    """Checks with their errors and tolerances. It prints as a table, and `+` joins two."""

    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()
    fits: int = 0
    skipped: int = 0  # of those fits, the ones with nothing to check

    @property
    def failures(self) -> tuple[Check, ...]:
        """The checks that failed in some fit."""
        return tuple(check for check in self.checks if check.failures)

    @property
    def passed(self) -> bool:
        """Whether something was verified, and nothing failed."""
        return not self.failures and any(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __add__(self, other: "Report") -> "Report":
        return Report(
            self.checks + other.checks, self.notes + other.notes, self.fits + other.fits, self.skipped + other.skipped
        )

    def __repr__(self) -> str:
        is_located = any(check.worst for check in self.checks)
        rows = [("check", "error", "tolerance", "result", "worst fit" if is_located else "")]
        rows += [
            (f"  {c.name}", _number(c, c.error), _number(c, c.tolerance), _result(c), c.worst) for c in self.checks
        ]
        header, *lines = aligned(rows, left=range(5))
        body = []
        topic = ""
        for check, line in zip(self.checks, lines, strict=True):
            if check.topic != topic:
                topic = check.topic
                body += ["", topic]
            body.append(line)
        return "\n".join([*self.notes, "", header, *body, "", self._conclusion()])

    def _conclusion(self) -> str:
        total = len(self.checks)
        held = sum(check.passed for check in self.checks)
        if self.failures:
            return f"FAILED: {len(self.failures)} of {total} checks exceed their tolerance."
        if not held:
            return "NOT CHECKED: there is no fit on which anything could be verified."
        conclusion = f"PASSED: {held} of {total} checks hold."
        if any(check.inconclusive for check in self.checks):
            conclusion += (
                "\nInconclusive: the design is so ill-conditioned that rounding could hide a real error."
                "\nCentre the regressors, or use float64."
            )
        return conclusion


def _number(check: Check, value: float) -> str:
    return "-" if check.verdict == "skipped" or math.isnan(value) else f"{value:.1e}"


def _result(check: Check) -> str:
    fits = check.passes + check.failures + check.inconclusive
    if check.failures:
        return f"FAILED in {check.failures:,} of {fits:,}" if fits > 1 else "FAILED"
    if check.passes and check.inconclusive:
        return f"ok; inconclusive in {check.inconclusive:,} of {fits:,}"
    return check.verdict
