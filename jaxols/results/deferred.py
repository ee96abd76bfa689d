"""A value that is costly to work out, and that most callers never ask for."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Deferred(Generic[T]):
    """Holds a value, or the function that will make it on first use. A pickle holds the value alone."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    @classmethod
    def known(cls, value: T) -> "Deferred[T]":
        """Wrap a value that is already made."""
        return cls(lambda: value)

    @property
    def value(self) -> T:
        """The value, which is made only once."""
        found = self._make()
        self._make = lambda: found  # and so lets go of whatever it was made from
        return found

    def __reduce__(self) -> tuple[Callable[[T], "Deferred[T]"], tuple[T]]:
        return Deferred.known, (self.value,)
