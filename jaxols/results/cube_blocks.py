"""The results of one block of a cube, as datasets. Each array begins with the grid's dimensions, without labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxols.cubes.columns import POSITION, Variables
from jaxols.cubes.cube import Cube
from jaxols.estimators.moderation import moderated
from jaxols.formulas.parsing import Formula
from jaxols.inference import diagnostics
from jaxols.inference.basis import Model, Prior
from jaxols.inference.status import Status
from jaxols.results import nesting
from jaxols.results.fitting import fit_table
from jaxols.results.table_fit import TableFit
from jaxols.runtime.context import Array, cached_partial
from jaxols.solver.state import Rows
from jaxols.tables.frames import DataFrame
from jaxols.tables.in_memory import InMemory

LIMITS = ("conf_low", "conf_high")

_STATUS_ATTRS = {
    "flag_values": np.array(list(Status), np.int8),
    "flag_meanings": " ".join(status.label for status in Status),
}


class Plan(NamedTuple):
    """All that it takes to fit any block."""

    cube: Cube
    min_obs: int | None
    prior: Prior | None = None


class Block(NamedTuple):
    """The fits of some places."""

    cube: Cube
    sizes: dict[str, int]  # of the grid's dimensions
    fit: TableFit
    table: InMemory

    def with_prior(self, prior: Prior | None) -> "Block":
        if prior is None:
            return self
        return self._replace(fit=self.fit._with_fitted(moderated(self.fit._spec, self.fit._fitted, prior)))

    def check_unedited(self) -> None:
        """A response that is read in place may have been edited since it was fitted."""
        if self.cube.shares_design and diagnostics.are_foreign(self.table.in_sequence()[0], self.fit._model).any():
            raise ValueError("the cube's values have been edited since it was fitted; fit it again, or edit a copy")

    @property
    def responses(self) -> dict[str, list[str]]:
        """The coordinate of the responses, if there are several."""
        names = self.cube.request.response_names
        return {"response": names} if len(names) > 1 else {}

    def per_fit(self, results: Mapping[str, np.ndarray], terms: Sequence[str] = ()) -> xr.Dataset:
        """From arrays of (fits,), or of (fits, terms)."""
        sizes = self.sizes | {dim: len(labels) for dim, labels in self.responses.items()}
        found = {
            name: (
                [*sizes, "term"][: len(sizes) + values.ndim - 1],
                values.reshape((*sizes.values(), *values.shape[1:])),
            )
            for name, values in results.items()
        }
        has_terms = any(values.ndim > 1 for values in results.values())
        return xr.Dataset(found, self.responses | ({"term": np.array(terms, str)} if has_terms else {}))

    def per_row(self, results: Mapping[str, np.ndarray]) -> xr.Dataset:
        """From arrays of (the table's responses, its rows)."""
        dims = [*self.sizes, self.cube.dim, *self.responses]

        def shaped(values: np.ndarray) -> np.ndarray:
            if not self.responses:
                return values.reshape(*self.sizes.values(), -1)
            return np.moveaxis(values.reshape(len(values), *self.sizes.values(), -1), 0, -1)

        return xr.Dataset({name: (dims, shaped(values)) for name, values in results.items()}, self.responses)

    def columns_of(self, table: DataFrame, width: int) -> dict[str, np.ndarray]:
        """The results in one of the fit's tables, with so many rows side by side."""
        names = (name for name in table.columns if name not in (POSITION, "response", "term"))
        return {name: table[name].to_numpy().reshape(-1, width) for name in names}


def block_of(plan: Plan, variables: Variables) -> Block:
    """Fit every place that the `variables` span."""
    table = plan.cube.table_of(variables)
    sizes = plan.cube.sizes_of(variables)
    del sizes[plan.cube.dim]
    return Block(plan.cube, sizes, fit_table(table, plan.min_obs), table).with_prior(plan.prior)


def fit_and(job: Callable[[Block, Variables], xr.Dataset], plan: Plan, own: Variables, new: Variables) -> xr.Dataset:
    """What a worker does with its chunk."""
    return job(block_of(plan, own), new)


def statistics(names: Sequence[str], level: float, block: Block, _: Variables) -> xr.Dataset:
    """Some of the fit's attributes, and its confidence `LIMITS`."""
    fit = block.fit
    limits = {}
    if set(LIMITS) & set(names):
        limits = {name: values.T for name, values in zip(LIMITS, fit._interval(level), strict=True)}
    found = block.per_fit({name: limits[name] if name in limits else getattr(fit, name) for name in names}, fit.terms)
    if "status" in found:
        found["status"].attrs = _STATUS_ATTRS
    return found


def variances(block: Block, _: Variables) -> xr.Dataset:
    """The estimates from which a prior is learnt."""
    found = block.fit._fitted.estimates
    return block.per_fit({name: getattr(found, name) for name in ("sigma", "ess_over_rss", "nobs", "rank")})


def table(method: Callable[[TableFit], DataFrame], block: Block, _: Variables) -> xr.Dataset:
    """A table that has a row for each fit, or for each fit and term."""
    found = method(block.fit)
    width = len(found) // len(block.fit.nobs)
    if "term" in found.columns:
        return block.per_fit(block.columns_of(found, width), found["term"][:width].tolist())
    return block.per_fit({name: values[:, 0] for name, values in block.columns_of(found, 1).items()})


def anova(smaller: Formula, block: Block, _: Variables) -> xr.Dataset:
    """The test against a `smaller` formula, which was read against the dataset."""
    if smaller.responses == block.cube.request.formula.responses:
        smaller = smaller._replace(responses=block.table.request.formula.responses)
    return block.per_fit(nesting.compare(block.table, block.fit._fitted.estimates, smaller)._asdict())


def _influence(names: tuple[str, ...], dtype: np.dtype, rows: Rows, model: Model) -> dict[str, Array]:
    found = diagnostics.influence(rows, model)
    return {name: getattr(found, name).astype(dtype) for name in names}


def influence(names: tuple[str, ...], dtype: np.dtype, block: Block, _: Variables) -> xr.Dataset:
    """Some of the columns of `augment`."""
    if block.cube.request.formula.is_projected:
        found = block.columns_of(block.fit.augment(), block.table.request.stacking.responses)
        return block.per_row({name: found[name].T.astype(dtype) for name in names})
    found = block.table.map_rows(cached_partial(_influence, names, dtype), block.fit._model._replace(meat=None))
    return block.per_row({name: found[name] for name in names})


def predictions(length: int, interval: str | None, level: float, block: Block, new: Variables) -> xr.Dataset:
    """For so many `new` rows in each place."""
    frame = block.cube.frame_of(new, block.sizes | {block.cube.dim: length})
    found = block.columns_of(block.fit.predict(frame.native, interval, level), block.table.request.stacking.responses)
    return block.per_row({name: values.T for name, values in found.items()})
