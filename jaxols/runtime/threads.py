"""One pool of threads for work on the host. Results come back in the order of the jobs."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import jax

from jaxols.runtime.context import Device, chosen_device
from jaxols.runtime.forks import check_not_forked

Job = TypeVar("Job")
Result = TypeVar("Result")
_MAX_THREADS = 12  # beyond this they wait for the interpreter lock
_MAX_AHEAD = 4
_thread = threading.local()


@cache
def _thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def free_threads() -> int:
    """How many jobs `in_parallel` runs at once. Within one of them, that is 1."""
    return 1 if hasattr(_thread, "pooled") else _thread_count()


def _pool() -> ThreadPoolExecutor:
    check_not_forked()
    return _started_pool()


@cache
def _started_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), "jaxols", lambda: setattr(_thread, "pooled", True))


def in_parallel(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """The results in the order of `jobs`, so that sums of them do not depend on timing."""
    if len(jobs) <= 1 or free_threads() == 1:
        return map(work, jobs)
    return _pool().map(partial(_on_device, chosen_device(), work), jobs)


def _on_device(device: Device | str | None, work: Callable[[Job], Result], job: Job) -> Result:
    with jax.default_device(device):
        return work(job)


def in_parallel_lazily(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """As `in_parallel`, for jobs that are too large to hold together. Only a few are taken ahead."""
    running: deque[Future[Result]] = deque()
    for job in jobs:
        running.append(_pool().submit(_on_device, chosen_device(), work, job))
        if len(running) > min(_thread_count(), _MAX_AHEAD):
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
