"""Verdicts on each fit's gaps, gathered chunk by chunk into one report."""

from collections.abc import Callable

import numpy as np

from jaxols.messages import counted
from jaxols.theory.identities import IDENTITIES, TOPICS, Gap
from jaxols.theory.report import Check, Report

_CONCLUSIVE = 1e-2  # agreement within a wider tolerance verifies nothing
_BOUNDED = 1.0  # past this, the first-order bounds do not hold, and a larger error refutes nothing


class Tally:
    """Counts the verdicts on each identity, and remembers its worst fit."""

    def __init__(self) -> None:
        self._fits = self._skipped = self._collinear = 0
        self._counts = np.zeros((len(IDENTITIES), 3), int)
        self._worst = [(-1, 0.0, np.nan, np.nan, -1)] * len(IDENTITIES)

    def add(self, fits: np.ndarray, gaps: Gap, solved: np.ndarray, collinear: np.ndarray) -> None:
        """Count the `gaps`, (fits, identities), of those `fits` that were `solved`."""
        self._fits += len(fits)
        self._skipped += int(np.sum(~solved))
        self._collinear += int(np.sum(solved & collinear))
        applies = gaps.applies & solved[:, None]
        fails = applies & ~(gaps.error <= gaps.tolerance) & (gaps.tolerance < _BOUNDED)
        passes = applies & ~fails & (gaps.tolerance <= _CONCLUSIVE)
        self._counts += np.stack([passes, fails, applies & ~passes & ~fails], -1).sum(0)

        # The fit to show is a failure, else a pass, else any; of those, the one furthest into its tolerance.
        priority = np.select([fails, passes, applies], [2, 1, 0], -1)
        with np.errstate(all="ignore"):
            share = np.nan_to_num(gaps.error / gaps.tolerance)
        for j, i in enumerate(np.where(priority == priority.max(0), share, -1).argmax(0)):
            if (priority[i, j], share[i, j]) > self._worst[j][:2]:
                self._worst[j] = (priority[i, j], share[i, j], gaps.error[i, j], gaps.tolerance[i, j], fits[i])

    def report(self, terms: int, precision: str, label: Callable[[int], str]) -> Report:
        """The verdicts so far. `label` names a fit."""
        checks = tuple(
            Check(
                name, float(error), float(tolerance), label(int(fit)) if counts.any() else "", *counts.tolist()
            )._replace(topic=TOPICS[name])
            for name, (*_, error, tolerance, fit), counts in zip(IDENTITIES, self._worst, self._counts, strict=True)
        )
        notes = [f"Identities on {counted(self._fits, 'fit')} of {counted(terms, 'term')}, in {precision}."]
        if self._collinear:
            notes.append(f"{counted(self._collinear, 'fit')} checked without aliased columns.")
        if self._skipped:
            notes.append(f"{counted(self._skipped, 'fit')} skipped: no coefficient can be estimated.")
        return Report(checks, tuple(notes), self._fits, self._skipped)
