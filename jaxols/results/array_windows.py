"""The result of `rolling_ols`."""

from typing import Any

from jaxols.messages import counted
from jaxols.results.description import Notes, what_was_found
from jaxols.results.statistics import Statistics


class RollingStatistics(Statistics):
    """The statistics of `ols`, for the window that ends at each row."""

    _notes: Notes
    _options: dict[str, Any]

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        found = what_was_found(self._spec, self._notes, self._fitted.estimates)
        phrases = [f"batch {self._shape}, {counted(self._spec.terms, 'term')}", options, *found]
        return f"<jaxols rolling fits: {'; '.join(phrases)}>"
