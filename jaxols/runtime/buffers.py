"""Aligned host memory, which XLA's CPU runtime reads without a copy."""

import itertools
import math
import threading

import numpy as np
from numpy.typing import DTypeLike

from jaxols.runtime.context import platform
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.memory import require

ALIGNMENT = 64  # XLA's CPU runtime uses a buffer in place only at this alignment
_thread = threading.local()


def chunk_bytes() -> int:
    """About how much host data goes to the device at a time."""
    return 2**22 if platform() == "cpu" else 2**26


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


def allocate(layouts: list[tuple[tuple[int, ...], np.dtype]], zeroed: bool) -> list[np.ndarray]:
    """Aligned arrays from one allocation. NumPy asks for huge pages from 4 MB on, and those fault far less."""
    sizes = [ceil_div(math.prod(shape) * dtype.itemsize, ALIGNMENT) * ALIGNMENT for shape, dtype in layouts]
    # What further passes and later statistics will need is not known when a job starts.
    require(sum(sizes), "the next step", "Fit a part of the batch at a time.")
    memory = (np.zeros if zeroed else np.empty)(sum(sizes) + ALIGNMENT, np.uint8)
    starts = itertools.accumulate(sizes, initial=-memory.ctypes.data % ALIGNMENT)
    return [np.ndarray(shape, dtype, memory, start) for (shape, dtype), start in zip(layouts, starts, strict=False)]
