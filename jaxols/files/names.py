"""Column names, as people type them."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jaxols.messages import quoted, some


class Wanted(NamedTuple):
    name: str  # in the output
    column: str  # in the files
    is_key: bool
    is_numeric: bool


def _tidied(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


class Header:
    """The names of one file's columns."""

    def __init__(self, names: Sequence[str], label: str) -> None:
        self.names, self._label = list(names), label
        self._alike: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            self._alike[_tidied(name).casefold()].append(position)

    def find(self, name: str) -> int | None:
        """The position of the column that `name` means: spelt exactly, else but for spaces, else for case."""
        alike = self._alike.get(_tidied(name).casefold(), [])
        exact = [i for i in alike if self.names[i] == name]
        found = exact or [i for i in alike if _tidied(self.names[i]) == _tidied(name)] or alike
        if len(exact) > 1:
            raise ValueError(f"{self._label} has several columns named {quoted(name)}; rename all but one")
        if len(found) > 1:
            raise ValueError(
                f"{quoted(name)} could mean any of {some([self.names[i] for i in found])} in {self._label}; "
                "spell it exactly as the one you mean"
            )
        return found[0] if found else None

    def position(self, name: str) -> int:
        if (found := self.find(name)) is None:
            raise ValueError(f"{self._label} has no column {quoted(name)}; it has {some(self.names, 12)}")
        return found
