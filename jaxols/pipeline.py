"""From a layout to its fits. This is the one place that decides which further passes a fit takes.

1. The layout makes a first pass. Classical estimates come from the same kernel, and most batches end here.
2. On the host, a fit whose RSS alone is in doubt takes a trial.
3. The driver recentres, repeats and refines the fits that still need it.
4. The covariance makes its own passes, and the estimates follow.

What a fit takes depends on its own verdict. The other fits decide only whether it is picked out first.

Windows take the same steps, but there are as many as rows, so each is reported at once and its solution is dropped.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

import jax
import numpy as np

from jaxols.inference import sandwich
from jaxols.inference.basis import Model, Units
from jaxols.inference.discounting import DecaySums
from jaxols.inference.errors import CLASSICAL, Errors, Needs, White
from jaxols.inference.estimates import Estimates, estimate, with_p_values
from jaxols.inference.fitted import Fitted
from jaxols.layouts.rolling.choice import Chosen
from jaxols.layouts.rolling.device import DeviceWindows
from jaxols.layouts.rolling.kernels import Summed
from jaxols.layouts.rolling.layout import Rolling, Unstored
from jaxols.runtime import switches
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial
from jaxols.runtime.memory import ONE_MATRIX_COLUMNS
from jaxols.runtime.trees import collect, replace_fits, take_fits
from jaxols.runtime.unrolling import unrolled
from jaxols.solver import driver, trial
from jaxols.solver.deferred import Amended, Unsolved
from jaxols.solver.layout import Layout, RowLabels, Start, Then
from jaxols.solver.state import Solution, Spec

_log = logging.getLogger("jaxols")

Report: TypeAlias = Callable[[Model, DecaySums | None, Tree], Tree]
"""A function of some windows' models, their sums for a half-life, and a per-fit tree. It gives what is kept of them."""


class _Early(NamedTuple):
    """Classical estimates from a first pass. They are NaN for a fit that has something to do."""

    estimates: Estimates
    todo: Array  # on a device, only the largest
    ready: dict[str, Array] | None = None


def fit(
    layout: Layout, errors: Errors = CLASSICAL, labels: Sequence[RowLabels] = (), units: Units | None = None
) -> Fitted:
    """Fit every regression of `layout`. `labels` are the rows' clusters or times, if the `errors` have any."""
    _log.debug("layout: %s", layout.name)
    return layout.run(cached_partial(_fit, errors), tuple(labels), units)


def estimates_of(spec: Spec, weighted: bool, model: Model) -> Estimates:
    """The estimates of fits that have had all their passes."""
    return map_fits(cached_partial(estimate, spec, weighted), model, columns=spec.columns)


def layout_of_windows(chosen: Chosen, errors: Errors) -> Rolling:
    """The layout of the `chosen` windows, which starts with running sums if those can give these `errors`."""
    has_moments = errors.needs is Needs.SQUARED_SCORES
    return Rolling(chosen, has_moments or errors.needs is Needs.NOTHING, has_moments)


def fit_windows(
    layout: Rolling, report: Report, per_fit: Tree, errors: Errors = CLASSICAL, labels: Sequence[RowLabels] = ()
) -> Tree:
    """The result of `report` for every window: from running sums, or else from its rows, a span at a time."""
    _log.debug("layout: %s", layout.name)
    _, state, found = layout.start(cached_partial(_report_summed, report, errors), per_fit)
    failed = np.flatnonzero(cast(Unstored, state).todo)
    _log.debug("refit: %d windows", len(failed))

    def refit(index: np.ndarray) -> tuple[np.ndarray, Tree]:
        part = layout.select(index)
        solution = driver.settle(part, part.start(None, None).state.solved(layout.spec))  # refined, with no trial
        meat = errors.meat(part, solution, labels)
        solution, decayed = layout.completed(index, solution)
        own = take_fits(per_fit, index, len(index))
        return index, map_fits(report, Model(solution, meat), decayed, own, columns=layout.spec.columns)

    refits = map(refit, layout.spans(failed, copies_rows=bool(labels)))
    if found is None:
        return collect(refits, layout.fits)
    for index, part in refits:
        for whole, values in zip(jax.tree.leaves(found), jax.tree.leaves(part), strict=True):
            whole[..., index] = values
    return found


def fit_windows_on_device(
    report: Report, errors: Errors, layout: DeviceWindows, per_series: Tree, labels: Sequence[RowLabels]
) -> Tree:
    """As `fit_windows`, in one program. There, robust errors always take each window's rows."""
    _log.debug("layout: %s", layout.name)

    def finish(ends: Array, model: Model) -> Tree:
        return unrolled(report, layout.spec.columns)(model, None, layout.of_series(per_series, ends))

    def from_rows(ends: Array) -> Tree:
        part = layout.select(ends)
        solution = part.solve_with(_solve)
        return finish(ends, Model(solution, errors.meat(part, solution, layout.in_windows(labels, ends))))

    if errors.needs is Needs.NOTHING:
        return layout.map_solutions(_solve, lambda ends, solution: finish(ends, Model(solution)))
    return layout.map_pieces(from_rows)


def _report_summed(report: Report, errors: Errors, state: Summed, per_fit: Tree) -> Tree:
    meat = None
    if state.squared_scores is not None:
        meat = sandwich.plain_meat(cast(White, errors).adjusts_for_rank, state.solution, state.squared_scores, None)
    return report(Model(state.solution, meat), state.decayed, per_fit)


def _fit(errors: Errors, layout: Layout, labels: Sequence[RowLabels], units: Units | None) -> Fitted:
    may_end_early = errors.needs is Needs.NOTHING and not layout.in_one_program and switches.ON["early_estimates"]
    if may_end_early and layout.spec.columns <= ONE_MATRIX_COLUMNS:
        return _fit_classical(layout.start(_early_estimator(layout), units), units)
    return _finish(layout, layout.solve_with(_solve), errors, labels, units)


def _solve(layout: Layout) -> Solution:
    start = layout.start(None, None)
    return _settle(start.layout, start.state)


def _finish(
    layout: Layout, solution: Solution, errors: Errors, labels: Sequence[RowLabels], units: Units | None
) -> Fitted:
    model = Model(solution, errors.meat(layout, solution, labels), units)
    return Fitted(estimates_of(layout.spec, layout.weighted, model), solution, model.meat, units)


def _fit_classical(start: Start, units: Units | None) -> Fitted:
    """Finish from the first pass, and store a factorisation only for the fits that need the driver."""
    layout, state, early = start
    if early is not None:
        (failed,) = np.asarray(early.todo).nonzero()
        if not len(failed):
            return Fitted(early.estimates, state, None, units, early.ready)
        if layout.host is not None and _are_few(failed, layout):
            return _amend(layout.host.select(failed), start, failed, units)
        if layout.host is not None and len(_wanting_trial(early.todo)):
            _log.debug("trial: %d fits", layout.fits)
            state = layout.host.with_trial(state)
            return _fit_classical(Start(layout, state, map_fits(_early_estimator(layout), state, units)), units)
    return _finish(layout, _settle(layout, state), CLASSICAL, (), units)


def _amend(part: Layout, start: Start, index: np.ndarray, units: Units | None) -> Fitted:
    """Only the fits at `index`, whose layout is `part`, pay for more."""
    state, early, part_units = take_fits((start.state, start.result, units), index, len(index))
    after = _fit_classical(Start(part, state, early), part_units)
    assert after.state is not None
    found = after.estimates
    if found.p_value is None:
        found = map_fits(with_p_values, found)
    whole = replace_fits(start.result.estimates, index, early.estimates, found, start.layout.fits)
    return Fitted(whole, Amended(start.state, index, after.state), None, units)


def _settle(layout: Layout, state: Unsolved) -> Solution:
    """The solution after all the passes that each fit needs."""
    spec = layout.spec
    solution = state.solved(spec)
    if layout.host is not None and len(index := _wanting_trial(solution.todo)):
        _log.debug("trial: %d fits", len(index))
        if _are_few(index, layout):
            before, part_state = take_fits((solution, state), index, len(index))
            part = layout.host.select(index).host
            assert part is not None
            solution = replace_fits(solution, index, before, part.with_trial(part_state).solved(spec), layout.fits)
        else:
            solution = layout.host.with_trial(state).solved(spec)
    return driver.settle(layout, solution)


def _are_few(index: np.ndarray, layout: Layout) -> bool:
    """Whether picking these fits out costs less than taking the others along."""
    return len(index) <= layout.fits // 2


def _wanting_trial(todo: np.ndarray) -> np.ndarray:
    return np.flatnonzero(trial.is_wanted(todo) & switches.ON["trial"])


def _early_estimator(layout: Layout) -> Then:
    function = _estimate_early_on_device if layout.host is None else _estimate_early
    return cached_partial(function, layout.spec, layout.weighted)


def _judge_and_estimate(spec: Spec, weighted: bool, state: Unsolved, units: Units | None) -> tuple[Estimates, Array]:
    solution = state.judged(spec)
    return estimate(spec, weighted, Model(solution, None, units)), solution.todo


def _estimate_early(spec: Spec, weighted: bool, state: Unsolved, units: Units | None) -> _Early:
    found, todo = unrolled(cached_partial(_judge_and_estimate, spec, weighted), spec.columns)(state, units)
    return _Early(with_p_values(found), todo)


def _estimate_early_on_device(spec: Spec, weighted: bool, state: Unsolved, units: Units | None) -> _Early:
    """There, each dispatch and each wait costs as much as reading a few hundred megabytes.

    So one program gives the results as callers see them, and the host waits once, for one number.
    """
    found, todo, _ = _estimate_early(spec, weighted, state, units)
    ready = {name: getattr(found, name).T for name in ("coef", "std_error", "p_value")}
    return _Early(found, todo.max(initial=0, keepdims=True), ready)
