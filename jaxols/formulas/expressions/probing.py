"""Trials of opaque code on parts of the data, which tell what its value in a row depends on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.series import Matrix, Value
from jaxols.formulas.reach import Reach

Inputs = Sequence[pd.Series | np.ndarray]
Run = Callable[[Inputs], Value]
Selection: TypeAlias = slice | np.ndarray

_CROWD = 400  # copies of one row, among which another is far out


def columns_of(value: Value) -> list[pd.Series]:
    """The one or several columns of a value."""
    return list(value.fields.values()) if isinstance(value, Matrix) else [value]


def mapped(value: Value, function: Callable[[pd.Series], Any]) -> Value:
    """A value with `function` applied to each of its columns."""
    if isinstance(value, Matrix):
        return value._replace(fields={name: function(column) for name, column in value.fields.items()})
    return function(value)


def at(inputs: Inputs, rows: Selection) -> Inputs:
    """The inputs at some rows."""
    return [v[rows] if isinstance(v, np.ndarray) else v.iloc[rows].reset_index(drop=True) for v in inputs]


def _value_at(value: Value, rows: Selection) -> Value:
    return mapped(value, lambda column: column.iloc[rows].reset_index(drop=True))


def agree(a: Value, b: Value, slack: float = 0) -> bool:
    """Whether two results are the same, to rounding."""

    def same(left: pd.Series, right: pd.Series) -> bool:
        left, right = series.decoded(left), series.decoded(right)
        if "O" in (series.kind_of(left), series.kind_of(right)):
            return bool(((left == right) | (left.isna() & right.isna())).all())
        x, y = series.floats(left), series.floats(right)
        differs = np.flatnonzero(x != y)
        return np.allclose(x[differs], y[differs], 1e-9, slack, equal_nan=True)

    return len(columns_of(a)) == len(columns_of(b)) and all(map(same, columns_of(a), columns_of(b)))


def _rounding_of(value: Value) -> float:
    """Of sums over its rows, which depends on their order."""
    numbers = (np.abs(series.floats(column)) for column in columns_of(value) if series.kind_of(column) == "f")
    return 1e-12 * max((np.max(values, initial=0, where=np.isfinite(values)) for values in numbers), default=0)


def _telling_rows(inputs: Inputs, whole: Value) -> list[int]:
    """Rows that are likeliest to be treated unlike the rest: the extremes, and a missing one."""
    found = []
    for values in [*inputs, columns_of(whole)[0]]:
        if isinstance(values, pd.Series) and series.kind_of(values) == "f":
            numbers = values.to_numpy()
            found.append(low := int(numbers.argmin()))  # a NaN, if there is one
            if np.isnan(numbers[low]):
                found.append(int((numbers == np.fmin.reduce(numbers)).argmax()))
            found.append(int((numbers == np.fmax.reduce(numbers)).argmax()))
    return list(dict.fromkeys(found or [0, len(inputs[0]) - 1]))


def _crowds(rows: Sequence[int]) -> Iterator[np.ndarray]:
    """Each row after a crowd of another. Code that trims outliers shows itself there, even if the table has none."""
    for i, crowd in enumerate(rows):
        yield np.r_[[crowd] * _CROWD, rows[i - 1], rows[(i + 1) % len(rows)]]


def reach_of(run: Run, inputs: Inputs, whole: Value) -> Reach:
    """Code is row-wise if it gives the same for each half of the rows backwards, for single ones, and in crowds."""
    rows = len(inputs[0])
    if rows < 2:
        return Reach.OWN_ROW
    halves = [slice(rows // 2 - 1, None, -1), slice(None, rows // 2 - 1, -1)]
    telling = _telling_rows(inputs, whole)
    parts: list[Selection] = [*halves, *(slice(row, row + 1) for row in telling), *_crowds(telling)]
    failures = 0
    for number, part in enumerate(parts):
        try:
            if not agree(_value_at(whole, part), run(at(inputs, part))):
                return Reach.GROUP
        except Exception:  # much code fails on a single row or value, which proves nothing
            failures += number < len(halves)
        if failures == len(halves):  # it holds arrays as long as the table
            return Reach.POSITION
    return Reach.GROUP if failures else Reach.OWN_ROW


def depends_on_order(run: Run, inputs: Inputs, whole: Value) -> bool:
    """Whether shuffling the rows changes the value in any of them."""
    shuffled = np.random.default_rng(0).permutation(len(inputs[0]))
    return not agree(_value_at(whole, shuffled), run(at(inputs, shuffled)), _rounding_of(whole))


def looks_ahead(run: Run, inputs: Inputs, whole: Value) -> bool:
    """Whether later rows change earlier values, when the rows stop short or go on with extreme ones."""
    rows = len(inputs[0])
    slack = _rounding_of(whole)
    half = np.arange(rows // 2)
    endings = [half[:0], *(np.full(len(half) + 1, row) for row in _telling_rows(inputs, whole))]
    try:
        found = (_value_at(run(at(inputs, np.r_[half, ending])), half) for ending in endings)
        return not all(agree(_value_at(whole, half), values, slack) for values in found)
    except Exception:
        return True


def is_spoilt_by_missing(run: Run, inputs: Inputs, whole: Value, complete: np.ndarray) -> bool:
    """Whether incomplete rows leave the others without a value, as one NaN does in `np.percentile`."""
    lost = columns_of(whole)[0].isna().to_numpy()[complete]
    return bool(lost.all()) and len(lost) > 0 and not columns_of(run(at(inputs, complete)))[0].isna().all()
