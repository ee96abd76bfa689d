"""The predictors of a scan, read a tile at a time from wherever they are."""

import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxols.runtime import buffers, chunks
from jaxols.runtime.context import Array
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.given import Axis, Given
from jaxols.runtime.threads import in_parallel
from jaxols.scans import conversion, devices

Result = TypeVar("Result", covariant=True)
_COPIED_BYTES = 2**22
_READ_BYTES = 2**28  # the most that is read at once so as to decompress each stored chunk only once
_CACHED_VALUES = 2**17
_WAVE = 64  # Dask chunks whose results are held at once
_reading = threading.Lock()


class Tile(NamedTuple):
    """Some predictors, padded to one of a few shapes. It is valid until its thread makes the next."""

    start: int
    count: int  # type: ignore[assignment]
    values: np.ndarray  # int8, float32 or float64; floats are NaN or infinite where they are missing
    placed: Array  # the same, on the device
    rounding: float  # relative, of the values as they were given


class Job(Protocol[Result]):
    """What is done with each tile. It must pickle, to run on a cluster."""

    def prepare(self) -> None:
        """Do, before the first tile, the work that all tiles share."""

    def __call__(self, tile: Tile) -> Result:
        """The tile's results."""


def _is_sliceable(value: Any) -> bool:
    """Whether it is an array that may be too large to read at once."""
    is_array = all(hasattr(value, name) for name in ("shape", "__getitem__")) and not isinstance(value, np.ndarray)
    return is_array and not hasattr(value, "columns") and len(value.shape) == 2


def _is_dask(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


class Predictors:
    """The (m, n) predictors of a scan. Only small ones are copied."""

    def __init__(self, value: Any, impute: bool) -> None:
        self.impute = impute
        self.axes: tuple[Axis, ...] = ()
        self._given: Given | None = None
        self._attributes: dict[str, Any] | None = None  # an xarray's, which say how to decode its Dask array
        self._source = value
        if _is_sliceable(value):
            self.shape = tuple(value.shape)
            if not np.isfinite(self.shape).all():
                raise ValueError("the chunks of predictors have unknown sizes: call .compute_chunk_sizes() first")
            self._take_labels(value)
        else:
            given = meanings.numbers("predictors", value)
            if sum(part.values.nbytes for part in given.parts) <= _COPIED_BYTES:
                given = given._replace(parts=tuple(part.map(np.array) for part in given.parts))
            self._given, self._source, self.shape, self.axes = given, None, given.shape, given.axes
            self._checksum = self._sample_checksum()

    def _take_labels(self, value: Any) -> None:
        # An empty slice shows the type, and an xarray's labels, without reading any values.
        across = meanings.numbers("predictors", value[:0])
        self._itemsize = across.parts[0].values.dtype.itemsize
        if across.axes:
            self.axes = (Axis(getattr(value, "indexes", {}).get(value.dims[0])), across.axes[1])
            if _is_dask(value.chunks and value.data):
                self._source, self._attributes = value.data, dict(value.attrs)

    def _sample_checksum(self) -> int:
        assert self._given is not None
        samples = (part.values[:: max(1, len(part.values) // 64)] for part in self._given.parts if part.values.ndim)
        return zlib.crc32(b"".join(sample[..., :4096].tobytes() for sample in samples))

    def _read(self, span: slice) -> Given:
        if self._given is not None:
            return self._given._replace(parts=tuple(part.map(lambda array: array[span]) for part in self._given.parts))
        with _reading:  # a reader of the user's own need not be safe for threads
            return meanings.numbers("predictors", self._source[span])

    def _tile_length(self, few_responses: bool) -> int:
        """A power of two. With few responses a tile is read once, so it should stay in the cache."""
        itemsize = self._itemsize if self._given is None else self._given.parts[0].values.dtype.itemsize
        line = devices.rounded_up(self.shape[1]) * itemsize
        most = 2 * buffers.chunk_bytes() // line if few_responses else min(4 * buffers.chunk_bytes() // line, devices.tile_side())
        length = 1 << max(4, most.bit_length() - 1)
        return min(length, max(64, 1 << 2 * ceil_div((self.shape[0] - 1).bit_length(), 2)))

    def map(self, job: Job[Result], few_responses: bool, advance: Callable[[float], None]) -> Iterator[Result]:
        """The job's result for each tile, in order. `advance` is told the share of the work that each one was."""
        if self._given is not None and self._sample_checksum() != self._checksum:
            raise ValueError(
                "the predictors have changed since scan was called, and were too large to copy: scan again"
            )
        work = _Work(job, self._tile_length(few_responses), self.impute, self._attributes)
        if _is_dask(self._source):
            pieces = _on_cluster(work, self._source)
        else:
            job.prepare()
            spans = chunks.spans(self.shape[0], self._read_length(work.length))
            pieces = in_parallel(lambda span: work.on_lines(span.start, self._read(span)), spans)
        for count, results in pieces:
            advance(count / max(1, self.shape[0]))
            yield from results

    def _read_length(self, tile_length: int) -> int:
        stored = getattr(self._source, "chunks", None)
        if not (isinstance(stored, tuple) and stored and isinstance(stored[0], int)):
            return tile_length
        if stored[0] <= tile_length:
            return tile_length - tile_length % stored[0]
        return min(stored[0], max(tile_length, _READ_BYTES // max(1, self.shape[1] * self._itemsize)))


class _Work:
    """A job on any number of predictors. As an object, it keeps Dask from looking inside the job for tasks."""

    def __init__(self, job: Job[Any], length: int, impute: bool, attributes: dict[str, Any] | None) -> None:
        self.job, self.length, self.impute, self.attributes = job, length, impute, attributes

    def on_lines(self, start: int, given: Given) -> tuple[int, list[Any]]:
        results, whole = [], given.whole()
        for span in chunks.spans(given.shape[0], self.length) if given.shape[0] else ():
            lines = Given(given.name, (whole.map(lambda array, span=span: np.asarray(array[span])),))  # type: ignore[misc]
            results.append(self.job(self._tile(start + span.start, lines)))
        return given.shape[0], results

    def on_chunk(self, start: int, chunk: Any) -> tuple[int, list[Any]]:
        if self.attributes is not None:
            import xarray

            chunk = xarray.DataArray(chunk, attrs=self.attributes)
        self.job.prepare()
        return self.on_lines(start, meanings.numbers("predictors", chunk))

    def _tile(self, start: int, lines: Given) -> Tile:
        values, rounding = _narrowest(lines), meanings.rounding_of(lines.parts[0].values.dtype)
        if values.dtype.kind == "f" and (whole := self._as_whole(values)) is not None:
            return Tile(start, len(values), whole, devices.placed(whole), meanings.rounding_of(whole.dtype))
        if self.impute and values.dtype.kind == "f" and not (present := np.isfinite(values)).all():
            with np.errstate(all="ignore"):
                means = np.where(present, values, 0).sum(1, float) / present.sum(1)
            values = np.where(present, values, means[:, None])
        staged = self._staging(values.shape, values.dtype)
        staged[: len(values), : values.shape[1]] = values
        return Tile(start, len(values), staged, devices.placed(staged), rounding)

    def _staging(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Room for a tile, with zeros around the `shape` that is to be filled."""
        staged = buffers.staging("predictors", (self.length, devices.rounded_up(shape[1])), dtype)
        staged[: shape[0], shape[1] :] = 0
        staged[shape[0] :] = 0
        return staged

    def _as_whole(self, values: np.ndarray) -> np.ndarray | None:
        """The tile as int8, if its floats hold only such numbers, as counts and genotypes often do."""
        staged = self._staging(values.shape, np.dtype(np.int8))
        with np.errstate(invalid="ignore"):
            for span in chunks.spans(len(values), max(1, _CACHED_VALUES // values.shape[1])):
                whole = values[span].astype(np.int8)
                if not (whole == values[span]).all():
                    return None
                staged[span, : values.shape[1]] = whole
        return staged


def _narrowest(lines: Given) -> np.ndarray:
    """The values as int8, float32 or float64, whichever is the first to hold them all."""
    values, missing = lines.parts[0][:2]
    if values.dtype.kind not in "iub":
        return values if values.dtype.itemsize == 8 else values.astype(np.float32, copy=False)
    if values.dtype != np.int8 and (values.max(initial=0) > 127 or values.min(initial=0) < -128):
        return conversion.as_floats(conversion.no_columns(lines.shape[1]), lines)[1].astype(float, copy=False)
    return values.astype(np.int8, copy=False) if missing is None else np.where(missing, np.float32("nan"), values)


def _on_cluster(work: _Work, array: Any) -> Iterator[tuple[int, list[Any]]]:
    import dask

    array = array.rechunk({0: "auto", 1: -1}) if array.numblocks[1] > 1 else array
    shared, starts = dask.delayed(work, traverse=False), np.cumsum((0, *array.chunks[0])).tolist()
    parts = zip(starts, array.to_delayed().reshape(-1), strict=False)
    tasks = [dask.delayed(_Work.on_chunk)(shared, start, chunk) for start, chunk in parts]
    for start in range(0, len(tasks), _WAVE):
        yield from dask.compute(*tasks[start : start + _WAVE])
