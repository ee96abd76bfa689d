"""What is done to one part of a table. These functions run wherever the part is."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
import pyarrow as pa

from jaxols.formulas import coding as codings
from jaxols.formulas import design as designs
from jaxols.formulas.coding import Coding
from jaxols.formulas.columns import any_absent
from jaxols.formulas.design import DesignSource, Origins
from jaxols.formulas.factors import Categorical, Factor, Numeric
from jaxols.formulas.reach import Use
from jaxols.formulas.rows import Learnt
from jaxols.formulas.values import Values
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.scattered import layout_of_groups
from jaxols.layouts.sources import Labels
from jaxols.runtime import memory
from jaxols.runtime.context import Tree, platform
from jaxols.runtime.trees import take_fits
from jaxols.solver.layout import Terms
from jaxols.solver.state import FirstPass, Spec
from jaxols.tables import keys, reading
from jaxols.tables.frames import Frame
from jaxols.tables.panels import Timeline
from jaxols.tables.request import Request
from jaxols.tables.streaming import transforms


class Reader(NamedTuple):
    request: Request
    learnt: Learnt
    rows_of: "Reader | None" = None  # only rows that this one can use are used

    def read(self, frame: Frame, groups: Labels) -> Values:
        values = reading.read(Timeline(self.request, frame, groups), Use.PARTS, dict(self.learnt))
        if self.rows_of is None:
            return values
        return values._replace(absent=any_absent([values.absent, self.rows_of.read(frame, groups).absent]))


class Survey(NamedTuple):
    keys: Frame
    sizes: np.ndarray
    values: Values  # without any rows: the kinds of the factors
    levels: dict[Factor, pa.Array]
    origins: Origins
    first: FirstPass | None  # when the part needs nothing that the other parts could change
    untested: set[str]


def _without_rows(values: Values) -> Values:
    def emptied(found: Numeric | Categorical) -> Numeric | Categorical:
        if isinstance(found, Numeric):
            return found._replace(parts=[p._replace(values=np.zeros(0), missing=None) for p in found.parts])
        labels = found.levels.labels if found.levels.ordered else found.levels.labels.take(np.zeros(0, int))
        return found._replace(levels=found.levels._replace(codes=np.zeros(0, int), labels=labels))

    return Values({factor: emptied(found) for factor, found in values.factors.items()}, [], None, {}, {}, None)


def survey(reader: Reader, frame: Frame) -> Survey:
    request = reader.request
    groups = keys.groups_of(frame, request.by)
    values = reader.read(frame, groups.labels)
    levels = codings.levels_of(values)
    origins = designs.origins_of(request.formula, values, groups.labels)
    first = None
    if not levels and not origins:
        check_size = partial(memory.check_fits, fits=groups.labels.count * len(request.formula.responses))
        coding = codings.learn(request.formula, values.factors, levels, check_size)
        design = DesignSource(coding, values, origins, groups.labels.codes)
        first = layout_of_groups(designs.spec_of(coding, values), design, design.fits(groups.labels)).first_pass()
    found = frame.take(request.by, groups.examples[: len(frame)])
    return Survey(
        found, groups.sizes, _without_rows(values), levels, origins, first, transforms.untested(request.formula, frame)
    )


class Plan(NamedTuple):
    """What the survey settled, and the fits that a pass is for."""

    reader: Reader
    keys: Frame
    groups: int
    coding: Coding
    origins: Origins
    spec: Spec
    renumbered: np.ndarray | None = None  # the `renumbering` of the fits that this pass is for


class _Part(NamedTuple):
    layout: Grouped
    fits: np.ndarray  # the pass's number of each of the layout's
    values: Values


def _lay_out(plan: Plan, frame: Frame) -> _Part:
    groups = keys.find_groups(plan.keys, frame)
    if (groups < 0).any():
        raise ValueError("the data changed between two passes: it has a key that it did not have before")
    values = plan.reader.read(frame, Labels(groups, plan.groups))
    design = DesignSource(plan.coding, values, plan.origins, groups)
    codes, count = design.fits(Labels(groups, plan.groups))
    if plan.renumbered is not None:
        codes = plan.renumbered[codes]
    present = np.zeros(count + 1, bool)
    present[codes] = True
    fits = np.flatnonzero(present[:-1])
    if len(fits) < count:
        codes = np.append(np.cumsum(present[:-1]) - 1, -1)[codes]
    layout = layout_of_groups(plan.spec._replace(platform=platform()), design, Labels(codes, len(fits)))
    return _Part(layout, fits, values)


def first_pass(plan: Plan, frame: Frame) -> tuple[np.ndarray, FirstPass]:
    layout, fits, _ = _lay_out(plan, frame)
    return fits, layout.first_pass()


Visit: TypeAlias = Callable[[Grouped, Tree], Tree]
"""The sums of a part's layout, given the state of its fits."""


def total_of(terms: Terms, layout: Grouped, state: Tree) -> Tree:
    return layout.total(terms, state)


def residual_products_of(layout: Grouped, state: Tree) -> np.ndarray:
    return layout.residual_products(state)


def visit_part(task: tuple[Plan, Visit, Tree], frame: Frame) -> tuple[int, np.ndarray, Tree]:
    """The part's count of rows, its fits and their sums."""
    plan, visit, state = task
    layout, fits, _ = _lay_out(plan, frame)
    return len(frame), fits, visit(layout, take_fits(state, fits, len(fits)))


def cluster_sums(task: tuple[Plan, Terms, Tree, tuple[str, ...]], frame: Frame) -> tuple[pa.Table, np.ndarray]:
    """Each cell's fit and labels, and its sums."""
    plan, scores, state, names = task
    layout, fits, values = _lay_out(plan, frame)
    levels = [values.labels[name] for name in names]
    labels = [Labels(plan.reader.request.stacking.stacked(found.codes), len(found.labels)) for found in levels]
    fit, rows, sums = layout.cluster_sums(scores, take_fits(state, fits, len(fits)), labels)
    columns = [fits[fit], *(found.labels.take(label.codes[rows]) for found, label in zip(levels, labels, strict=True))]
    return pa.table(columns, [str(i) for i in range(len(columns))]), sums


def per_row(task: tuple[Plan, Terms, Tree], frame: Frame) -> tuple[Frame, Tree]:
    plan, terms, state = task
    layout, fits, _ = _lay_out(plan, frame)
    request = plan.reader.request
    results = layout.map_rows(terms, take_fits(state, fits, len(fits)))
    return frame.take(request.by, None), jax.tree.map(request.stacking.unstacked, results)
