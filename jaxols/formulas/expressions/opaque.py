"""Code that jaxols does not know, such as a caller's own function. Its reach is found by trying it on the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas import adapter
from jaxols.formulas import reach as reaches
from jaxols.formulas.expressions import probing, series
from jaxols.formulas.expressions.mentions import Mentions, mentions_of
from jaxols.formulas.expressions.nodes import Column, Node, as_value
from jaxols.formulas.expressions.probing import Inputs, columns_of, mapped
from jaxols.formulas.expressions.series import Matrix, Value
from jaxols.formulas.reach import Reach, Refusal
from jaxols.formulas.rows import Rows
from jaxols.layouts import integers
from jaxols.layouts.runs import boundaries
from jaxols.messages import quoted


def _absent(values: Sequence[Value], rows: int) -> np.ndarray:
    found = np.zeros(rows, bool)
    for column in (column for value in values for column in columns_of(value)):
        found |= column.isna().to_numpy()
    return found


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """Python `code` of the inputs, which it calls _0, _1 and so on, and of the caller's `variables`."""

    code: str
    variables: dict[str, Any]
    makes_levels: bool = False  # then integers must stay integers, which name the levels

    is_opaque = True

    def call(self, inputs: Sequence[Any]) -> Any:
        """What the code gives for these values of its inputs."""
        names = {f"_{i}": value.copy() for i, value in enumerate(inputs)}  # the code may write to them
        for name, node in zip(names, self.inputs, strict=True):
            if node.is_summary:
                names[name] = names[name].iloc[0] if len(names[name]) else np.nan
        return eval(self.code, {**self.variables, **names})

    def _run(self, inputs: Inputs) -> Value:
        result, fields, spans_intercept = adapter.unwrapped(self.call(inputs))
        return as_value(result, len(inputs[0]), fields, spans_intercept)

    def compute(self, rows: Rows) -> Value:
        given = [node.value(rows) for node in self.inputs]
        mentions = mentions_of(self.code, self.variables)
        absent = _absent(given, len(rows))
        found = self._within_reach([as_argument(value, False) for value in given], absent, mentions, rows)
        whole = [series.filled(v) for v in given if isinstance(v, pd.Series) and series.kind_of(v) == "i"]
        is_large = any(map(integers.is_large, whole))
        if is_large or (whole and self.makes_levels):
            # Integers overflow silently, so the code got floats. If integers give the same, theirs is exact.
            exact = self._within_reach([as_argument(value, True) for value in given], absent, mentions, rows)
            found = exact if probing.agree(found, exact, 2.0**13 if is_large else 0) else found
        if mentions.handles_missing or not absent.any():
            return found

        # Arithmetic keeps a value missing by itself. A test of it does not, nor does a boolean input.
        makes_labels = self.text not in rows.learnt and series.kind_of(columns_of(found)[0]) != "f"
        if not (mentions.tests_values or makes_labels):
            absent = _absent([v for v in given if isinstance(v, pd.Series) and series.kind_of(v) == "b"], len(rows))
        return mapped(found, lambda column: series.take(column, np.where(absent, -1, np.arange(len(rows)))))

    def _within_reach(self, inputs: Inputs, absent: np.ndarray, mentions: Mentions, rows: Rows) -> Value:
        reaches.check(rows.use, self.text, rows.learnt.get(self.text, Reach.OWN_ROW))
        if any(node.is_summary for node in self.inputs):
            return self._in_groups(inputs, np.zeros(len(rows), bool), rows, None)
        whole = self._run(inputs)
        left_out = np.zeros(len(rows), bool)
        reach = probing.reach_of(self._run, inputs, whole)
        may_stumble = bool(absent.any()) and not mentions.handles_missing
        if may_stumble and reach is not Reach.POSITION:
            is_spoilt = probing.is_spoilt_by_missing(self._run, inputs, whole, np.flatnonzero(~absent))
            if is_spoilt or (mentions.uses_scipy and reach is Reach.GROUP):  # SciPy sorts NaN like a number
                left_out = absent
                reach = Reach.GROUP
        follows_units = reach is Reach.GROUP and self._follows_units(inputs, whole, mentions, rows)
        if follows_units and not left_out.any() and not probing.looks_ahead(self._run, inputs, whole):
            reach = Reach.HISTORY
        if reach:
            reaches.check(rows.use, self.text, reach)
            rows.learnt[self.text] = reach
        if reach in (Reach.OWN_ROW, Reach.POSITION):
            return whole
        if follows_units:
            panel = rows.timeline.panel(self.text)
            kept = ~left_out[panel.order]
            return self._in_parts(inputs, panel.order[kept], panel.units[kept], whole)
        self._check_grouping(mentions, rows)
        if may_stumble:  # code such as pd.qcut fails on a group that has no value
            codes, count = rows.groups
            left_out = left_out | (np.bincount(codes[~absent], minlength=count) == 0)[codes]
        return self._in_groups(inputs, left_out, rows, whole)

    def _in_groups(self, inputs: Inputs, left_out: np.ndarray, rows: Rows, whole: Value | None) -> Value:
        order = rows.timeline.by_unit_and_time().order
        order = order[~left_out[order]]
        return self._in_parts(inputs, order, rows.groups.codes[order], whole)

    def _follows_units(self, inputs: Inputs, whole: Value, mentions: Mentions, rows: Rows) -> bool:
        """Code that depends on the order of the rows does, as `lag` does, unless that order only breaks ties."""
        if mentions.sorts and mentions.runs and not rows.timeline.units_are_groups:
            raise Refusal(
                f"{quoted(self.text)} both ranks rows and runs along them. Write the two apart, as in lag(x).rank(), "
                "or compute it as a column."
            )
        return (mentions.runs or not mentions.sorts) and probing.depends_on_order(self._run, inputs, whole)

    def _check_grouping(self, mentions: Mentions, rows: Rows) -> None:
        names = {node.name for node in self.inputs if isinstance(node, Column)}
        if "groupby" in mentions.names and rows.timeline.has_one_row_in_a_fit(names):
            raise Refusal(
                f"{quoted(self.text)} would see only one period, in which each unit has one row. For a unit's past "
                "write x.expanding().mean(); for all its rows, compute it as a column."
            )

    def _in_parts(self, inputs: Inputs, order: np.ndarray, owners: np.ndarray, whole: Value | None) -> Value:
        """Each owner's rows alone. `order` has them together, and the value is missing in rows that it lacks."""
        ordered = probing.at(inputs, order)
        rows = len(inputs[0])
        spans = [slice(start, start + size) for start, size in zip(*boundaries(owners), strict=True)]
        parts = [self._run(probing.at(ordered, span)) for span in spans]
        if not parts:
            parts = [self._run(ordered) if whole is None else mapped(whole, lambda column: column[:0])]
        joined = []
        for pieces in zip(*map(columns_of, parts), strict=True):
            alike = all(piece.dtype == pieces[0].dtype for piece in pieces)
            together = pd.concat(pieces if alike else map(series.decoded, pieces), ignore_index=True)
            joined.append(series.placed(together, order, rows))
        remaining = iter(joined)
        return mapped(parts[0], lambda _: next(remaining))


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
