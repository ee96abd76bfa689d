"""Many responses that are already on a device, or are being traced."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxols.layouts import dense
from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.device_rows import DeviceRows
from jaxols.layouts.shared import kernels
from jaxols.layouts.shared.starting import Responses
from jaxols.runtime import pieces
from jaxols.runtime.context import Array, Tree, cached_partial, compiled, precision_for
from jaxols.runtime.pieces import Span
from jaxols.solver import passes
from jaxols.solver.deferred import Unfactored
from jaxols.solver.layout import Layout, Start, Then
from jaxols.solver.state import FirstPass, Scaling, Solution, Spec

_SHARE = 16  # a piece of the responses, or of the design, takes one part in so many of the batch's memory


class _DesignRows(NamedTuple):
    """How to compute the design's per-row results. A long design's are computed a piece at a time."""

    function: Callable[[Batch, Solution], Tree]
    shared: Solution
    weights: Array  # (rows,): only whether each is 0


def _design_of(data: DeviceRows) -> Batch:
    X, _, weights = data.batch.flat()
    return Batch(X, jnp.zeros((1, data.length), jnp.float32), weights)


def _valid_rows(spec: Spec, design: Batch) -> Array:
    return dense.rows_of(spec, design).valid[0]


def _shifts(data: DeviceRows, valid: Array) -> Array:
    return data.read(Span(valid.argmax().astype(jnp.int32), 1)).y[:, 0].astype(data.spec.dtype)


def _total(
    kernel: Callable[..., Tree],
    of_design: Callable[[Batch, Solution], Tree],
    data: DeviceRows,
    shared: Solution,
    per_response: Tree,
    constants: tuple[Array, ...],
) -> Tree:
    """A kernel copies the responses that it shifts or masks, so on an accelerator it takes a piece at a time."""
    design = _design_of(data)
    values = data.values_at_once(_SHARE)

    def over_responses(rows: Span | None) -> Tree:
        part = design if rows is None else rows.of(design, 1)
        if rows is not None and rows.is_new is not None:
            part = part._replace(y=jnp.where(rows.is_new, part.y, jnp.nan))
        per_row = of_design(part, shared)

        def visit(responses: DeviceRows, _: None, per_response: Tree) -> Tree:
            return kernel(*constants, responses.read(rows).y, per_response, per_row)

        is_whole = data.goes_whole or per_response is None
        return data.over_fits(visit, data.fits if is_whole else max(1, values // part.y.size), None, per_response)

    most_rows = max(1, values // kernels.sums_of_each(data.spec, kernel))
    if data.goes_whole or most_rows >= data.length or per_response is None:
        return over_responses(None)
    return pieces.folded(over_responses, data.length, most_rows)


class _OnDevice(Responses):
    def __init__(self, layout: DeviceDense, reads_raw: bool = False) -> None:
        """If it `reads_raw`, a response with a large mean or a missing value is left unsettled."""
        self.spec = layout.spec
        self._data = layout
        self._reads_raw = reads_raw
        with precision_for(layout):
            self.design = _design_of(layout)

    def first_solve(self) -> tuple[Layout, Solution]:
        alone = DeviceDense(self.design, self.spec)
        scaling = Scaling(alone.anchor())
        sums = alone.total(cached_partial(passes.gram_pass, self.spec, True), scaling)
        return alone, Unfactored(FirstPass(scaling, sums)).solved(self.spec)

    def of_design(self, function: Callable[[Batch, Solution], Tree], shared: Solution) -> _DesignRows:
        with precision_for((self.design, self._data)):
            return _DesignRows(function, shared, compiled(cached_partial(_valid_rows, self.spec))(self.design))

    def total(self, kernel: Callable[..., Tree], per_response: Tree, per_row: _DesignRows, *constants: Array) -> Tree:
        program = compiled(cached_partial(_total, kernel, per_row.function))
        with precision_for((self._data, per_row.shared)):
            return program(self._data, per_row.shared, None if self._reads_raw else per_response, constants)

    def shifts(self, weights: Array) -> Array:
        if self._reads_raw or not self.spec.intercept:
            return jnp.zeros(self._data.fits, self.spec.dtype)
        return compiled(_shifts)(self._data, weights)


def _can_read_raw(layout: DeviceDense) -> bool:
    """Whether a GPU's matrix product can read the responses where they lie, and the design is small beside them."""
    spec = layout.spec
    is_small = 2 * spec.columns * layout.length <= layout.values_at_once(_SHARE)
    return spec.platform == "gpu" and layout.batch.y.dtype == spec.dtype and is_small


def _start_at_once(then: Then, layout: DeviceDense, per_fit: Tree) -> tuple[Solution, Tree, Array]:
    """Without any loop, so if the design needs a second pass, no response is settled. Also whether all are."""
    responses = _OnDevice(layout, _can_read_raw(layout))
    projected = responses.projected(responses.first_solve()[1])
    return projected, then(projected, per_fit), ~projected.todo.any()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedOnDevice(DeviceDense):
    """Its first pass is a matrix product. The few fits that need more take the passes of dense data."""

    @property
    def name(self) -> str:
        return f"{super().name}, shared design"

    def start(self, then: Then | None, per_fit: Tree) -> Start:
        if then is not None:
            projected, result, is_settled = self._run(cached_partial(_start_at_once, then), per_fit)
            if is_settled:
                return Start(self, projected, result)
        responses = _OnDevice(self)
        shared = responses.factored()
        projected = responses.projected(shared)
        if not responses.should_mask(projected):
            return Start(self, projected)
        return Start(self, Unfactored(responses.masked(shared, self.anchor()[-1])))
