"""A tile of predictors, in the narrowest type that holds it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxols.layouts.operands import Operand, Piece
from jaxols.runtime import buffers, chunks
from jaxols.runtime.context import Array
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.given import Given
from jaxols.scans import conversion, devices

_CACHED_VALUES = 2**17
_WORTH_A_PROGRAM = 2**22  # values: reading in place compiles again for each number of rows


class Missing(NamedTuple):
    """What the caller said of the predictors' missing values."""

    code: float | None  # a number that stands for one
    impute: bool
    can_be_marked: bool = True  # otherwise the predictors are plain integers, which are never missing


class Tile:
    """Some predictors. Its padded forms are valid until its thread makes those of the next tile."""

    def __init__(
        self, given: Given, span: slice, start: int, length: int, missing: Missing, is_read_once: bool
    ) -> None:
        """The `span` of `given`, which is at `start` among all predictors, and will be padded to `length`."""
        lines = given._replace(parts=tuple(part.map(lambda array: np.asarray(array[span])) for part in given.parts))
        lines = _with_code_missing(lines, missing)
        self.start = start
        self.count = lines.shape[0]
        self.length = length
        self.rounding = max(meanings.rounding_of(part.values.dtype) for part in given.parts)
        self.values = values = _narrowest(lines)  # int8, float32 or float64; NaN or infinite where missing
        self.piece: Piece | None = None  # the lines where they lie, if that saves a copy
        if values.dtype.kind != "f":
            return
        source = given.parts[0].values
        is_large = isinstance(source, np.ndarray) and source.size >= _WORTH_A_PROGRAM
        if missing.impute and not (present := np.isfinite(values)).all():
            with np.errstate(all="ignore"):
                means = np.where(present, values, 0).sum(1, float) / present.sum(1)
            self.values = np.where(present, values, means[:, None])
        elif is_read_once and is_large and np.may_share_memory(values, source):
            rows = values.shape[1]
            self.piece = Operand(source).piece("piece", span, slice(0, rows), (length, rows), True)
        elif (whole := _as_int8(values)) is not None:
            self.values = whole
            self.rounding = meanings.rounding_of(whole.dtype)

    def padded(self, values: np.ndarray, slot: str) -> np.ndarray:
        """An array of the shape of `values`, with zeros up to one of a few shapes."""
        count, rows = values.shape
        staged = buffers.staging(slot, (self.length, devices.rounded_up(rows)), values.dtype)
        staged[:count, :rows] = values
        staged[:count, rows:] = 0
        staged[count:] = 0
        return staged

    @cached_property
    def placed(self) -> Array:
        """The padded values, on the device."""
        return devices.placed(self.padded(self.values, "predictors"))


def _with_code_missing(lines: Given, missing: Missing) -> Given:
    if missing.code is not None:
        return lines._replace(parts=tuple(part.without(part.values == missing.code) for part in lines.parts))
    if missing.impute and not missing.can_be_marked and (least := lines.whole().values.min(initial=0)) < 0:
        raise ValueError(
            f"impute has nothing to fill, as integer predictors have no missing values. If {least} marks them, "
            f"pass missing={least}; if not, leave impute out"
        )
    return lines


def _narrowest(lines: Given) -> np.ndarray:
    values, missing = lines.whole()[:2]
    if values.dtype.kind not in "iub":
        return values if values.dtype.itemsize == 8 else values.astype(np.float32, copy=False)
    if values.dtype != np.int8 and (values.max(initial=0) > 127 or values.min(initial=0) < -128):
        return conversion.as_floats(conversion.no_columns(lines.shape[1]), lines)[1].astype(float, copy=False)
    return values.astype(np.int8, copy=False) if missing is None else np.where(missing, np.float32("nan"), values)


def _as_int8(values: np.ndarray) -> np.ndarray | None:
    """Floats as int8, if they hold only such numbers, as counts and genotypes often do."""
    whole = buffers.staging("whole", values.shape, np.int8)
    with np.errstate(invalid="ignore"):
        for span in chunks.spans(len(values), max(1, _CACHED_VALUES // values.shape[1])):
            whole[span] = values[span]
            if not (whole[span] == values[span]).all():
                return None
    return whole
