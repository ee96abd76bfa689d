"""Numbers the keys that the parts of a table report."""

import numpy as np

from jaxols.tables import frames, keys
from jaxols.tables.frames import Frame


class Registry:
    """Numbers keys as they first appear."""

    def __init__(self) -> None:
        self.keys: Frame | None = None
        self.count = 0

    def number(self, new: Frame, groups: int) -> np.ndarray:
        """The numbers of a part's `groups`, whose distinct keys are `new`."""
        if self.keys is None or (not self.count and groups):
            self.keys = new
            self.count = groups
            return np.arange(groups)
        if not new.names:
            return np.zeros(1, np.intp)
        index = keys.find_groups(self.keys, new).astype(np.intp)
        unseen = np.flatnonzero(index < 0)
        if len(unseen):
            index[unseen] = self.count + np.arange(len(unseen))
            self.keys = Frame(frames.concatenate([self.keys.native, new.take(new.names, unseen).native]), new.as_pandas)
            self.count += len(unseen)
        return index

    def sorted(self) -> tuple[Frame, np.ndarray]:
        """The keys in their order, and the number of each."""
        assert self.keys is not None
        order = keys.groups_of(self.keys, self.keys.names).examples
        return self.keys.take(self.keys.names, order if self.keys.names else None), order
