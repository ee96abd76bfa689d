"""Code that jaxols does not know, such as a caller's own function. Its reach is found by trying it on the data."""

import ast
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas import adapter
from jaxols.formulas import reach as reaches
from jaxols.formulas.expressions import series
from jaxols.formulas.expressions.nodes import Node, as_value
from jaxols.formulas.expressions.series import Matrix, Value
from jaxols.formulas.reach import Reach, Refusal
from jaxols.formulas.rows import Rows
from jaxols.layouts import integers
from jaxols.layouts.runs import boundaries, stable_sort
from jaxols.messages import quoted

_ABOUT_MISSING = frozenset(
    ["fillna", "isna", "isnull", "notna", "notnull", "isnan", "isfinite", "nan_to_num", "ffill", "bfill", "interpolate"]
)

Inputs = Sequence[pd.Series | np.ndarray]


def _columns(value: Value) -> list[pd.Series]:
    return list(value.fields.values()) if isinstance(value, Matrix) else [value]


def _mapped(value: Value, function: Any) -> Value:
    if isinstance(value, Matrix):
        return value._replace(fields={name: function(column) for name, column in value.fields.items()})
    return function(value)


def _at(inputs: Inputs, rows: slice | np.ndarray) -> Inputs:
    return [v[rows] if isinstance(v, np.ndarray) else v.iloc[rows].reset_index(drop=True) for v in inputs]


def _agree(a: Value, b: Value, slack: float = 0) -> bool:
    """Whether two results are the same, to rounding."""

    def same(left: pd.Series, right: pd.Series) -> bool:
        left, right = series.decoded(left), series.decoded(right)
        if "O" in (series.kind_of(left), series.kind_of(right)):
            return bool(((left == right) | (left.isna() & right.isna())).all())
        x, y = series.floats(left), series.floats(right)
        differs = np.flatnonzero(x != y)
        return np.allclose(x[differs], y[differs], 1e-9, slack, equal_nan=True)

    return len(_columns(a)) == len(_columns(b)) and all(map(same, _columns(a), _columns(b)))


def _telling_rows(inputs: Inputs, whole: Value) -> list[int]:
    """Rows that are likeliest to be treated unlike the rest: the extremes, and a missing one."""
    found = [len(inputs[0]) // 2]
    for values in [*inputs, _columns(whole)[0]]:
        if isinstance(values, pd.Series) and series.kind_of(values) == "f":
            numbers = values.to_numpy()
            found.append(int(numbers.argmin()))  # a NaN, if there is one
            present = np.where(np.isnan(numbers), np.nanmedian(numbers[:99]), numbers) if values.hasnans else numbers
            found += [int(present.argmin()), int(present.argmax())]
    return list(dict.fromkeys(found))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """Python `code` of the inputs, which it calls _0, _1 and so on, and of the caller's `variables`."""

    code: str
    variables: dict[str, Any]
    makes_levels: bool = False  # then integers must stay integers, which name the levels

    is_opaque = True

    def call(self, inputs: Sequence[Any]) -> Any:
        names = {f"_{i}": value for i, value in enumerate(inputs)}
        for name, node in zip(names, self.inputs, strict=True):
            if node.is_summary:
                names[name] = names[name].iloc[0] if len(names[name]) else np.nan
        return eval(self.code, {**self.variables, **names})

    def _run(self, inputs: Inputs, rows: int) -> Value:
        result, fields, spans_intercept = adapter.unwrapped(self.call(inputs))
        return as_value(result, rows, fields, spans_intercept)

    def compute(self, rows: Rows) -> Value:
        given = [node.value(rows) for node in self.inputs]
        found = self._within_reach([as_argument(value, False) for value in given], rows)
        whole = [series.filled(v) for v in given if isinstance(v, pd.Series) and series.kind_of(v) == "i"]
        is_large = any(map(integers.is_large, whole))
        if is_large or (whole and self.makes_levels):
            # Integers overflow silently, so the code got floats. If integers give the same, theirs is exact.
            exact = self._within_reach([as_argument(value, True) for value in given], rows)
            found = exact if _agree(found, exact, 2.0**13 if is_large else 0) else found

        absent = np.logical_or.reduce([column.isna().to_numpy() for value in given for column in _columns(value)])
        if self._handles_missing() or not absent.any():
            return found
        return _mapped(found, lambda column: series.take(column, np.where(absent, -1, np.arange(len(rows)))))

    def _handles_missing(self) -> bool:
        """NumPy takes NaN > 0 for false. So a missing input makes the result missing, unless the code sees to it."""
        names = {node.attr for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Attribute)}
        for function in self.variables.values():
            names.add(getattr(function, "__name__", ""))
            if isinstance(function, types.FunctionType) and function.__module__.split(".")[0] not in _LIBRARIES:
                names.update(_names_in(function.__code__))
        return not _ABOUT_MISSING.isdisjoint(names)

    def _within_reach(self, inputs: Inputs, rows: Rows) -> Value:
        reach = rows.learnt.get(self.text, Reach.OWN_ROW)
        reaches.check(rows.use, self.text, reach)
        if any(node.is_summary for node in self.inputs):
            return self._by_group(inputs, rows)
        whole = self._run(inputs, len(rows))
        if found := self._probe(inputs, whole, len(rows)):
            reaches.check(rows.use, self.text, found)
            rows.learnt[self.text] = found
        return self._by_group(inputs, rows) if found is Reach.GROUP else whole

    def _probe(self, inputs: Inputs, whole: Value, rows: int) -> Reach:
        """Code is row-wise if it gives the same for each half of the rows, backwards, and for some single ones."""
        if rows < 2:
            return Reach.OWN_ROW
        halves = [slice(rows // 2 - 1, None, -1), slice(None, rows // 2 - 1, -1)]
        failures = 0
        for part in [*halves, *(slice(row, row + 1) for row in _telling_rows(inputs, whole))]:
            expected = _mapped(whole, lambda column, part=part: column.iloc[part].reset_index(drop=True))
            try:
                if not _agree(expected, self._run(_at(inputs, part), len(range(rows)[part]))):
                    return Reach.GROUP
            except Exception:  # much code fails on a single row, which proves nothing
                failures += part in halves
            if failures == len(halves):  # it holds arrays as long as the table
                return Reach.POSITION
        return Reach.GROUP if failures else Reach.OWN_ROW

    def _by_group(self, inputs: Inputs, rows: Rows) -> Value:
        """Each group alone. If the order of its rows matters, they are taken in the order of time."""
        codes, count = rows.groups
        found = self._in_order(inputs, rows, stable_sort(codes, count)[0])
        if not rows.timeline.is_declared:
            return found
        shuffled = np.random.default_rng(0).permutation(len(rows))
        numbers = (np.abs(series.floats(c)) for c in _columns(found) if series.kind_of(c) == "f")
        slack = 1e-12 * max((np.max(values, initial=0, where=np.isfinite(values)) for values in numbers), default=0)
        if _agree(found, self._in_order(inputs, rows, shuffled[stable_sort(codes[shuffled], count)[0]]), slack):
            return found
        if not rows.timeline.units_are_groups:
            raise Refusal(
                f"{quoted(self.text)} depends on the order of the rows, and a fit's rows are of several units. "
                "Use lag, lead or diff, which follow each unit, or compute it as a column."
            )
        return self._in_order(inputs, rows, rows.timeline.panel(self.text).order)

    def _in_order(self, inputs: Inputs, rows: Rows, order: np.ndarray) -> Value:
        """`order` has each group's rows together."""
        ordered = _at(inputs, order)
        spans = zip(*boundaries(rows.groups.codes[order]), strict=True) if len(order) else [(0, 0)]
        parts = [self._run(_at(ordered, slice(start, start + size)), size) for start, size in spans]
        joined = []
        for pieces in zip(*map(_columns, parts), strict=True):
            alike = all(piece.dtype == pieces[0].dtype for piece in pieces)
            whole = pd.concat(pieces if alike else map(series.decoded, pieces), ignore_index=True)
            joined.append(series.placed(whole, order, len(rows)))
        remaining = iter(joined)
        return _mapped(parts[0], lambda _: next(remaining))


_LIBRARIES = ("numpy", "pandas", "scipy")


def as_argument(value: Value, exact: bool) -> Any:
    """As a caller's code gets it: a Series of NumPy's types, with integers as floats unless they must be `exact`."""
    if isinstance(value, Matrix):
        return np.column_stack([series.floats(column) for column in value.fields.values()])
    value = series.decoded(value)
    if series.kind_of(value) == "b":
        return pd.Series(series.filled(value), copy=False)
    if series.kind_of(value) == "i" and not exact:
        return pd.Series(series.floats(value), copy=False)
    return series.plain(value)
