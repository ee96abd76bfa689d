"""Host arrays go to the device in chunks of a few fixed shapes, from several threads.

Fixed shapes mean that new sizes do not recompile. On a CPU a chunk stays in the cache;
on an accelerator one thread's copy overlaps another's computation.
"""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxols.runtime.context import (
    Array,
    Tree,
    chosen_device,
    compiled,
    compiled_alone,
    computing,
    eagerly,
    on_device,
    platform,
)
from jaxols.runtime.forks import check_not_forked
from jaxols.runtime.memory import require
from jaxols.runtime.packing import Packed, packing
from jaxols.runtime.unrolling import unrolled

Job = TypeVar("Job")
Result = TypeVar("Result")

ALIGNMENT = 64  # XLA's CPU runtime uses a buffer in place only at this alignment
_MAX_THREADS = 12  # beyond this they wait for the interpreter lock
_MAX_AHEAD = 4
_STAGGER = 8  # fits: lines that are a multiple of 4 kB apart evict each other from the cache
_CHEAP_PADDING = 2**20  # bytes
_thread = threading.local()


def chunk_bytes() -> int:
    return 2**22 if platform() == "cpu" else 2**26


def chunk_length(count: int, item_bytes: int) -> int:
    """How many of `count` items a chunk holds: a full chunk, or for less than that 1, 64, 512, 4096 and so on."""
    if count == 1:
        return 1
    full = 1 << max(0, (chunk_bytes() // max(item_bytes, 1)).bit_length() - 1)
    length = 1 << 3 * -(-max(count - 1, 0).bit_length() // 3)
    if length > 512 and 8 * count <= 3 * length:  # a few smaller chunks cost less than the padding
        length //= 8
    return min(full, 64 if length == 8 and 64 * item_bytes <= _CHEAP_PADDING else length)


def spans(count: int, length: int) -> list[slice]:
    if count <= length:
        return [slice(0, count)]
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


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


def _on_device(device: Any, work: Callable[[Job], Result], job: Job) -> Result:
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


def staging(slot: object, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """This thread's reusable aligned buffer. It holds stale values until it is filled."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffers = _thread.__dict__.setdefault("buffers", {})
    buffer = buffers.get(slot)
    if buffer is None or len(buffer) < size:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        buffer = memory[-memory.ctypes.data % ALIGNMENT :]
        if size <= 4 * chunk_bytes():
            buffers[slot] = buffer
    return np.ndarray(shape, dtype, buffer)


def run(kernel: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Compile and run `kernel` on host arrays, and wait for its results."""
    on_cpu = platform() == "cpu"
    with eagerly():
        results = compiled_alone(packing(kernel))(*arguments)
        if isinstance(results, Packed):
            return results.unpacked()
        return jax.tree.map(np.asarray, results) if on_cpu else jax.device_get(results)


def padded(leaf: np.ndarray, length: int) -> np.ndarray:
    """`leaf` with its last axis filled up to `length` with zeros."""
    if leaf.shape[-1] == length:
        return leaf
    result = np.zeros((*leaf.shape[:-1], length), leaf.dtype)
    result[..., : leaf.shape[-1]] = leaf
    return result


def transposed(matrix: np.ndarray) -> np.ndarray:
    """A copy of matrix.T. NumPy would go through the whole matrix once for each entry of its short axis."""
    result, axis = np.empty(matrix.shape[::-1], matrix.dtype), int(matrix.shape[0] < matrix.shape[1])
    for span in spans(matrix.shape[axis], 2**11):
        result[(span, ...) if axis else (..., span)] = matrix[(..., span) if axis else span].T
    return result


def cut(tree: Tree, which: slice | np.ndarray, length: int) -> Tree:
    """Some fits of a per-fit tree, padded to `length`."""

    def one(leaf: np.ndarray) -> np.ndarray:
        if leaf.shape[-1] == 1:
            return leaf
        return padded(leaf[..., which] if isinstance(which, slice) else leaf.take(which, -1), length)

    return tree if tree is None else jax.tree.map(one, tree)


def trimmed(tree: Tree, fits: int) -> Tree:
    """Without the padding of its one chunk."""
    return tree if fits == 1 else jax.tree.map(lambda leaf: leaf[..., :fits], tree)


def allocate(layouts: list[tuple[tuple[int, ...], np.dtype]], zeroed: bool) -> list[np.ndarray]:
    """Aligned arrays from one allocation. NumPy asks for huge pages from 4 MB on, and those fault far less."""
    sizes = [-(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT for shape, dtype in layouts]
    # What further passes and later statistics will need is not known when a job starts.
    require(sum(sizes), "the next step", "Fit a part of the batch at a time.")
    memory = (np.zeros if zeroed else np.empty)(sum(sizes) + ALIGNMENT, np.uint8)
    starts = itertools.accumulate(sizes, initial=-memory.ctypes.data % ALIGNMENT)
    return [np.ndarray(shape, dtype, memory, start) for (shape, dtype), start in zip(layouts, starts, strict=False)]


def collect(parts: Iterable[tuple[slice | np.ndarray, Tree]], fits: int, add: bool = False, fill: Any = None) -> Tree:
    """Join (which fits, padded results) pairs into one per-fit tree, adding them up if `add`."""
    joined: list[np.ndarray] = []
    for which, part in parts:
        leaves, structure = jax.tree.flatten(part)
        count = which.stop - which.start if isinstance(which, slice) else len(which)
        if not joined:
            joined = allocate([((*a.shape[:-1], fits), a.dtype) for a in leaves], add)
            for whole in joined if fill is not None else ():
                whole.fill(fill)
        for whole, leaf in zip(joined, leaves, strict=True):
            if add:
                with np.errstate(all="ignore"):  # the solver finds and repairs overflow
                    whole[..., which] += leaf[..., :count]
            else:
                whole[..., which] = leaf[..., :count]
    return jax.tree.unflatten(structure, joined)


def each(function: Callable[..., Tree], *trees: Tree, columns: int | None = None) -> Tree:
    """Run `function`, which treats fits independently, on per-fit trees, wherever they are.

    If it is algebra on matrices with `columns` columns, it is unrolled where that pays.
    """
    function = function if columns is None else unrolled(function, columns)
    if on_device(trees):
        with computing(trees):
            return compiled(function)(*trees)
    leaves: list[Array] = jax.tree.leaves(trees)
    fits = next((leaf.shape[-1] for leaf in leaves if leaf.shape[-1] != 1), 1)
    if fits == 1:
        return run(function, *trees)
    values = sum(math.prod(leaf.shape[:-1]) for leaf in leaves if leaf.shape[-1] != 1)
    # Fits are the inner loop, so a chunk needs enough of them to fill vectors, even if the cache overflows.
    length = max(
        chunk_length(fits, (16 if values < 200 else 32) * values),
        min(32, chunk_length(fits, 4 * values if fits <= 8 else values // 4)),
    )

    length += _STAGGER if length >= 2**10 else 0

    def work(span: slice) -> tuple[slice, Any]:
        return span, run(function, *cut(trees, span, length))

    if fits <= length:
        return trimmed(work(slice(0, fits))[1], fits)
    return collect(in_parallel(work, spans(fits, length)), fits)


def replace_fits(whole: Tree, index: np.ndarray, before: Tree, after: Tree, fits: int) -> Tree:
    """`whole`, whose fits at `index` were `before`, with those now `after`. It may be changed in place."""

    def one(leaf: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new is old:
            return leaf
        if leaf.shape[-1] != fits or not leaf.flags.writeable:
            leaf = np.broadcast_to(leaf, (*leaf.shape[:-1], fits)).copy()
        leaf[..., index] = new
        return leaf

    return jax.tree.map(one, whole, before, after)
