"""The parts of a table. A function is applied to each where it lives, and only results travel."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from jaxols.runtime.chunks import in_parallel_lazily
from jaxols.tables.frames import Frame

_WAVE = 64  # partitions whose results are held at once


class Parts(Protocol):
    def map(self, function: Callable[[Any, Frame], Any], shared: Any) -> Iterator[Any]:
        """`function(shared, part)` for each part, in order."""


class FileParts:
    def __init__(self, batches: Callable[[], Iterator[Any]], opened: list[Any], rest: Iterator[Any]) -> None:
        """The first reading continues from `opened` with `rest`."""
        self._batches, self._opened, self._rest = batches, opened, rest

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": [], "_rest": None}

    def batches(self) -> Iterator[Any]:
        rest = self._rest if self._opened else self._batches()
        while self._opened:
            yield self._opened.pop(0)
        yield from rest

    def map(self, function: Callable[[Any, Frame], Any], shared: Any) -> Iterator[Any]:
        return in_parallel_lazily(lambda batch: function(shared, Frame(batch, as_pandas=True)), self.batches())


def _on_partition(function: Callable[[Any, Frame], Any], shared: "_Opaque", partition: Any) -> Any:
    return function(shared.value, Frame(partition))


class _Opaque:
    """Keeps Dask from looking inside tuples for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class DaskParts:
    def __init__(self, frame: Any) -> None:
        self._partitions = frame.to_delayed()

    def map(self, function: Callable[[Any, Frame], Any], shared: Any) -> Iterator[Any]:
        import dask

        shared = dask.delayed(_Opaque(shared), traverse=False)
        tasks = [dask.delayed(_on_partition)(function, shared, partition) for partition in self._partitions]
        for start in range(0, len(tasks), _WAVE):
            yield from dask.compute(*tasks[start : start + _WAVE])
