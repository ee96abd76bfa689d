"""What a result of a table knows besides its estimates: all that its tables, tests and predictions need."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxols.formulas.coding import Coding
from jaxols.formulas.design import Origins
from jaxols.formulas.factors import Numeric
from jaxols.formulas.rows import Learnt
from jaxols.inference.estimates import Estimates
from jaxols.inference.linear import Test
from jaxols.results.deferred import Deferred
from jaxols.results.effects import Effects, effects_of
from jaxols.solver.state import Spec
from jaxols.tables.frames import Frame
from jaxols.tables.history import History
from jaxols.tables.in_memory import InMemory
from jaxols.tables.projected import Projected
from jaxols.tables.request import Request
from jaxols.tables.sources import Table


class Projection(NamedTuple):
    """What a fit with absorbed effects or instruments has to report. Arrays have a value for each fit."""

    r2_within: np.ndarray
    absorbed_rank: np.ndarray
    singletons: np.ndarray
    level_counts: list[np.ndarray]  # for each absorbed factor
    first_stages: list[Test]  # for each instrumented term
    effects: Deferred[Effects] | None


class Preparation(NamedTuple):
    """What the fit took from its table to make its design, and so needs to make the design of new rows."""

    origins: Origins
    learnt: Learnt
    history: Deferred[History] | None  # the units and times of the rows whose values `lag` and its kin have learnt


@dataclass(frozen=True)
class TableLabels:
    """Says what was fitted, and to which key and term each estimate belongs.

    There is a fit for each row of `keys` and each response, and the responses vary fastest.
    """

    request: Request
    coding: Coding
    spec: Spec
    keys: Deferred[Frame]
    min_obs: int | None
    sizes: np.ndarray | None = None  # the input rows of each key, usable or not; windows have none
    preparation: Preparation = field(default_factory=lambda: Preparation({}, {}, None))
    projection: Projection | None = None
    always_missing: tuple[str, ...] = ()  # the factors without a value in any row, if no row was usable


def labels_of_groups(table: Table, found: Estimates, min_obs: int | None) -> TableLabels:
    """The labels for a fit of each of the table's groups, whose estimates are `found`."""
    history = None
    if (
        isinstance(table, InMemory)
        and table.request.time is not None
        and table.request.of_columns.formula.may_follow_units
    ):
        names = list(dict.fromkeys([*table.request.unit, table.request.time]))
        history = Deferred(lambda: History(table.frame.take(names, None)))
    return TableLabels(
        request=table.request,
        coding=table.coding,
        spec=table.spec,
        keys=Deferred(lambda: table.keys),
        min_obs=min_obs,
        sizes=table.sizes,
        preparation=Preparation(table.origins, table.learnt, history),
        projection=_projection_of(table, found, min_obs) if isinstance(table, Projected) else None,
        always_missing=() if found.nobs.any() else _always_missing(table),
    )


def labels_of_windows(table: InMemory, min_obs: int) -> TableLabels:
    """The labels for a fit at each of the table's rows, whose keys are its `by` and `time` columns."""
    request = table.request
    names = list(request.by)
    if request.time is not None and request.time not in names:
        names.append(request.time)
    return TableLabels(request, table.coding, table.spec, Deferred(lambda: table.frame.take(names, None)), min_obs)


def _projection_of(table: Projected, found: Estimates, min_obs: int | None) -> Projection:
    # A fit that its instruments do not identify keeps its first stages, which show why.
    too_few = found.nobs < (min_obs or 0)
    first_stages = [
        test._replace(f_value=np.where(too_few, np.nan, test.f_value), p_value=np.where(too_few, np.nan, test.p_value))
        for test in table.findings.first_stages
    ]
    return Projection(
        r2_within=np.where(found.rank > 0, table.findings.r2_within, np.nan),
        absorbed_rank=table.findings.absorbed_rank,
        singletons=table.used.singletons,
        level_counts=[cells.in_each_fit(max(table.fit_count, 1)) for cells in table.used.factors],
        first_stages=first_stages,
        effects=Deferred(lambda: effects_of(table)) if table.request.formula.effects else None,
    )


def _always_missing(table: Table) -> tuple[str, ...]:
    if not isinstance(table, InMemory) or not len(table.frame):
        return ()
    names = []
    for factor, found in table.values.factors.items():
        absent = found.parts[0].absent() if isinstance(found, Numeric) else found.levels.absent()
        if absent is not None and absent.all():
            names.append(factor.name)
    return tuple(names)
