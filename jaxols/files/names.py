"""Column names, as people type them."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from jaxols.messages import quoted, some


class Wanted(NamedTuple):
    name: str  # in the output
    column: str  # in the files
    is_key: bool
    is_numeric: bool
    keeps_na: bool  # as a key of its own


def _tidied(name: str) -> str:
    """NumPy starts a header with "# "."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).removeprefix("# ")


class Header:
    """The names of one file's columns."""

    def __init__(
        self, names: Sequence[str], label: str, unlisted: Collection[int] = (), unclear: Mapping[str, str] | None = None
    ) -> None:
        """The `unlisted` columns, such as row names, are read only by name. An `unclear` name raises its message."""
        self.names = list(names)
        self.listed = list(dict.fromkeys(name for position, name in enumerate(names) if position not in unlisted))
        self._label = label
        self._unclear = {_tidied(name).casefold(): message for name, message in (unclear or {}).items()}
        self._exact: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            self._exact[name].append(position)

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike = defaultdict(list)
        for position, name in enumerate(self.names):
            alike[_tidied(name).casefold()].append(position)
        return alike

    def find(self, name: str) -> int | None:
        """The position of the column that `name` means: spelt exactly, else but for spaces, else for case."""
        if exact := self._exact.get(name):
            if len(exact) > 1:
                raise ValueError(f"{self._label} has several columns named {quoted(name)}; rename all but one")
            return exact[0]
        alike = self._alike.get(_tidied(name).casefold(), [])
        found = [i for i in alike if _tidied(self.names[i]) == _tidied(name)] or alike
        if len(found) > 1:
            raise ValueError(
                f"{quoted(name)} could mean any of {some([self.names[i] for i in found])} in {self._label}; "
                "spell it exactly as the one you mean"
            )
        if not found and (message := self._unclear.get(_tidied(name).casefold())):
            raise ValueError(message)
        return found[0] if found else None

    def position(self, name: str) -> int:
        if (found := self.find(name)) is None:
            raise ValueError(f"{self._label} has no column {quoted(name)}; it has {some(self.names, 12)}")
        return found
