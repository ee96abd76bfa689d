"""Many responses as the fits of one layout. This file alone knows how they are numbered.

With m responses, a table of N rows is read as if it were stacked m times: row r·N + i is row i for response r.
The fit of group g and response r is number g·m + r.
"""

from typing import NamedTuple

import numpy as np

from jaxols.layouts.sources import Labels


class Stacking(NamedTuple):
    responses: int

    def fit_count(self, groups: int) -> int:
        return groups * self.responses

    def fit_of(self, group: int, response: int) -> int:
        return group * self.responses + response

    def fits_of(self, groups: np.ndarray) -> np.ndarray:
        """(responses, groups): the fits of each of these groups. A group of −1 has the fits −1."""
        fits = groups.astype(np.int64) * self.responses + np.arange(self.responses)[:, None]
        return np.where(groups >= 0, fits, -1)

    def group_and_response(self, fits: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(fits, self.responses)

    def per_fit(self, per_group: np.ndarray) -> np.ndarray:
        """Values with the groups last, repeated for each response."""
        return np.repeat(per_group, self.responses, -1)

    def as_fits(self, values: np.ndarray) -> np.ndarray:
        """From (..., responses, groups) to (..., fits)."""
        return values.swapaxes(-1, -2).reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])

    def stacked(self, per_row: np.ndarray) -> np.ndarray:
        """A value for each stacked row, from one for each row of the table."""
        return per_row if self.responses == 1 else np.tile(per_row, self.responses)

    def unstacked(self, values: np.ndarray) -> np.ndarray:
        """From (..., stacked rows) to (..., responses, rows)."""
        return values.reshape(*values.shape[:-1], self.responses, values.shape[-1] // self.responses)

    def stacked_labels(self, labels: Labels) -> Labels:
        return Labels(self.stacked(labels.codes), labels.count)

    def stacked_order(self, order: np.ndarray, rows: int) -> np.ndarray:
        """The stacked rows of each response in turn, each in the `order` of the table's `rows`."""
        return order if self.responses == 1 else (order + rows * np.arange(self.responses)[:, None]).reshape(-1)

    def table_rows(self, stacked_rows: np.ndarray, rows: int) -> np.ndarray:
        """The table's row for each of these stacked ones."""
        return stacked_rows if self.responses == 1 else stacked_rows % max(rows, 1)
