"""The parts of a table. A function is applied to each where it lives, and only results travel."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import jax
import pyarrow as pa

from jaxols.runtime.context import chosen_device
from jaxols.runtime.threads import in_parallel_lazily
from jaxols.tables.frames import Frame

_WAVE = 64  # partitions whose results are held at once


Shared = TypeVar("Shared")
Result = TypeVar("Result")


class Parts(Protocol):
    def map(self, function: Callable[[Shared, Frame], Result], shared: Shared) -> Iterator[Result]:
        """`function(shared, part)` for each part, in order."""


class FileParts:
    def __init__(
        self, batches: Callable[[], Iterator[pa.Table]], opened: list[pa.Table], rest: Iterator[pa.Table]
    ) -> None:
        """The first reading continues from `opened` with `rest`."""
        self._batches = batches
        self._opened = opened
        self._rest = rest

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_opened": [], "_rest": None}

    def batches(self) -> Iterator[pa.Table]:
        rest = self._rest if self._opened else self._batches()
        while self._opened:
            yield self._opened.pop(0)
        yield from rest

    def map(self, function: Callable[[Shared, Frame], Result], shared: Shared) -> Iterator[Result]:
        return in_parallel_lazily(lambda batch: function(shared, Frame(batch, as_pandas=True)), self.batches())


class _Work:
    """A function of a partition. As an object, it keeps Dask from looking inside `shared` for tasks."""

    def __init__(self, function: Callable[[Any, Frame], Any], shared: Any) -> None:
        self.function = function
        self.shared = shared
        self.device = chosen_device()
        if self.device is not None and not isinstance(self.device, str):  # a device cannot go to another process
            self.device = self.device.platform, jax.local_devices(backend=self.device.platform).index(self.device)

    def run(self, partition: Any) -> Any:
        device = self.device
        if isinstance(device, tuple):
            device = jax.local_devices(backend=device[0])[device[1]]
        with jax.default_device(device):
            return self.function(self.shared, Frame(partition))


def _share_work(partitions: list[Any]) -> bool:
    """Whether the first and last partitions come from some of the same tasks, as after a shuffle or a mean."""
    from dask.optimization import cull

    graph = dict(partitions[0].dask)
    first, last = (cull(graph, [partition.key])[0] for partition in (partitions[0], partitions[-1]))
    return not first.keys().isdisjoint(last)


class DaskParts:
    def __init__(self, frame: Any) -> None:
        self._partitions = frame.to_delayed()
        # Each wave would repeat the work that partitions share.
        is_one_wave = len(self._partitions) <= _WAVE or _share_work(self._partitions)
        self._wave = len(self._partitions) if is_one_wave else _WAVE

    def map(self, function: Callable[[Shared, Frame], Result], shared: Shared) -> Iterator[Result]:
        import dask

        work = dask.delayed(_Work(function, shared), traverse=False)
        tasks = [dask.delayed(_Work.run)(work, partition) for partition in self._partitions]
        for start in range(0, len(tasks), self._wave):
            yield from dask.compute(*tasks[start : start + self._wave])
