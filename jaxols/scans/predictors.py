"""The predictors of a scan, read a tile at a time from wherever they are."""

import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from jaxols.runtime import buffers, chunks
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.intake import containers, meanings
from jaxols.runtime.intake.given import Axis, Given
from jaxols.runtime.threads import in_parallel
from jaxols.scans import devices
from jaxols.scans.tiles import Missing, Tile

Result = TypeVar("Result", covariant=True)
_COPIED_BYTES = 2**22
_READ_BYTES = 2**28  # the most that is read at once so as to decompress each stored chunk only once
_LONG_TILE_BYTES = 2**26
_WAVE = 64  # Dask chunks whose results are held at once
_reading = threading.Lock()


class Job(Protocol[Result]):
    """What is done with each tile. It must pickle, to run on a cluster."""

    @property
    def is_few(self) -> bool:
        """Whether the responses are so few that a tile is read only once."""

    def prepare(self) -> None:
        """Do, before the first tile, the work that all tiles share."""

    def __call__(self, tile: Tile) -> Result:
        """The tile's results."""


def _is_sliceable(value: Any) -> bool:
    """Whether it is an array that may be too large to read at once."""
    is_array = all(hasattr(value, name) for name in ("shape", "__getitem__")) and not isinstance(value, np.ndarray)
    return is_array and not hasattr(value, "columns") and len(value.shape) == 2


def _numbers(lines: Any) -> Given:
    """Some lines that were sliced. Those of a sparse matrix are made dense."""
    return meanings.numbers("predictors", lines.toarray() if hasattr(lines, "toarray") else lines)


def _is_dask(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


class Predictors:
    """The (m, n) predictors of a scan. Only small ones are copied."""

    def __init__(self, value: Any, missing: Missing) -> None:
        self.axes: tuple[Axis, ...] = ()
        self._given: Given | None = None
        self._encoding: dict[str, Any] = {}  # of the values that `_source` gives, if those have lost their attributes
        self._source = value
        if _is_sliceable(value):
            self.shape = tuple(value.shape)
            if not np.isfinite(self.shape).all():
                raise ValueError("the chunks of predictors have unknown sizes: call .compute_chunk_sizes() first")
            given = self._take_labels(value)
        else:
            given = meanings.numbers("predictors", value)
            if sum(part.values.nbytes for part in given.parts) <= _COPIED_BYTES:
                given = given._replace(parts=tuple(part.map(np.array) for part in given.parts))
            self._given = given
            self._source = None
            self.shape = given.shape
            self.axes = given.axes
            self._checksum = self._sample_checksum()
        is_plain = all(part.values.dtype.kind == "i" and part.missing is None for part in given.parts)
        may_mask = self._given is None and (containers.encoding_of(value) or np.ma.isMaskedArray(value[0:0]))
        self._missing = missing._replace(can_be_marked=bool(may_mask) or not is_plain)

    def _take_labels(self, value: Any) -> Given:
        """An empty slice shows the type, and an xarray's labels, without reading any values. Returns that slice."""
        across = _numbers(value[0:0])
        self._itemsize = across.parts[0].values.dtype.itemsize
        if across.axes:
            self.axes = (Axis(getattr(value, "indexes", {}).get(value.dims[0])), across.axes[1])
            if _is_dask(value.chunks and value.data):
                self._source = value.data
        if not across.axes or self._source is not value:
            self._encoding = containers.encoding_of(value)
        return across

    def _sample_checksum(self) -> int:
        assert self._given is not None
        samples = (part.values[:: max(1, len(part.values) // 64)] for part in self._given.parts if part.values.ndim)
        return zlib.crc32(b"".join(sample[..., :4096].tobytes() for sample in samples))

    def _tile_length(self, few_responses: bool) -> int:
        """A power of two."""
        itemsize = self._itemsize if self._given is None else self._given.parts[0].values.dtype.itemsize
        line = devices.rounded_up(self.shape[1]) * itemsize
        most = min(4 * buffers.chunk_bytes() // line, 16 * devices.tile_side())
        if not few_responses:  # each product packs the responses again, which takes many predictors to pay for
            most = min(max(most, _LONG_TILE_BYTES // line), devices.tile_side())
        length = 1 << max(4, most.bit_length() - 1)
        return min(length, max(64, 1 << 2 * ceil_div((self.shape[0] - 1).bit_length(), 2)))

    def map(self, job: Job[Result], advance: Callable[[float], None]) -> Iterator[Result]:
        """The job's result for each tile, in order. `advance` is told the share of the work that each one was."""
        if self._given is not None and self._sample_checksum() != self._checksum:
            raise ValueError(
                "the predictors have changed since scan was called, and were too large to copy: scan again"
            )
        work = _Work(job, self._tile_length(job.is_few), self._missing, self._encoding)
        if _is_dask(self._source):
            pieces = _on_cluster(work, self._source)
        else:
            job.prepare()
            spans = chunks.spans(self.shape[0], self._read_length(work.length))
            pieces = in_parallel(partial(self._on_span, work), spans)
        for count, results in pieces:
            advance(count / max(1, self.shape[0]))
            yield from results

    def _on_span(self, work: "_Work", span: slice) -> tuple[int, list[Any]]:
        if self._given is not None:
            return work.on_span(self._given, span)
        with _reading:  # a reader of the user's own need not be safe for threads
            chunk = self._source[span]
        return work.on_chunk(span.start, chunk)

    def _read_length(self, tile_length: int) -> int:
        stored = getattr(self._source, "chunks", None)
        if not (isinstance(stored, tuple) and stored and isinstance(stored[0], int)):
            return tile_length
        if stored[0] <= tile_length:
            return tile_length - tile_length % stored[0]
        return min(stored[0], max(tile_length, _READ_BYTES // max(1, self.shape[1] * self._itemsize)))


class _Work:
    """A job on any number of predictors. As an object, it keeps Dask from looking inside the job for tasks."""

    def __init__(self, job: Job[Any], length: int, missing: Missing, encoding: dict[str, Any]) -> None:
        self.job = job
        self.length = length
        self.missing = missing
        self.encoding = encoding

    def on_span(self, given: Given, span: slice, offset: int = 0) -> tuple[int, list[Any]]:
        """How many lines the `span` has, and the results of its tiles. `given` starts at the predictor `offset`."""
        results = []
        for start in range(span.start, span.stop, self.length):
            some = slice(start, min(start + self.length, span.stop))
            results.append(self.job(Tile(given, some, offset + start, self.length, self.missing, self.job.is_few)))
        return span.stop - span.start, results

    def on_chunk(self, start: int, chunk: Any) -> tuple[int, list[Any]]:
        """As `on_span`, for lines that have been read."""
        given = containers.decoded(_numbers(chunk), self.encoding)
        self.job.prepare()
        return self.on_span(given, slice(0, given.shape[0]), start)


def _on_cluster(work: _Work, array: Any) -> Iterator[tuple[int, list[Any]]]:
    import dask

    array = array.rechunk({0: "auto", 1: -1}) if array.numblocks[1] > 1 else array
    shared = dask.delayed(work, traverse=False)
    starts = np.cumsum((0, *array.chunks[0])).tolist()
    parts = zip(starts, array.to_delayed().reshape(-1), strict=False)
    tasks = [dask.delayed(_Work.on_chunk)(shared, start, chunk) for start, chunk in parts]
    for start in range(0, len(tasks), _WAVE):
        yield from dask.compute(*tasks[start : start + _WAVE])
