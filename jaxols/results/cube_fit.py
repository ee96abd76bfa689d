"""The result of `fit` for an xarray."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from jaxols.cubes import chunked, dates
from jaxols.cubes.columns import Variables
from jaxols.cubes.cube import as_dataset, names_in, open_cube
from jaxols.estimators.moderation import prior_of
from jaxols.formulas.parsing import Context
from jaxols.inference.diagnostics import Influence
from jaxols.inference.estimates import Estimates
from jaxols.inference.multiple import adjusted
from jaxols.inference.status import Status
from jaxols.messages import counted, printable, quoted, some
from jaxols.results import choosing, cube_blocks
from jaxols.results.cube_blocks import LIMITS, Block, Plan
from jaxols.results.deferred import Deferred
from jaxols.results.display import Summary
from jaxols.results.plots.maps import plot_grid
from jaxols.results.restrictions import Hypothesis
from jaxols.results.statistics import PER_TERM
from jaxols.results.table_fit import TableFit
from jaxols.tables.frames import Frame
from jaxols.tables.request import Call, check_column, context_or_callers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ESTIMATES = ("coef", "std_error", "t_value", "p_value", *LIMITS)


class CubeFit:
    """A regression along one dimension of an xarray, for each place in the others.

    Results are xarrays with the data's coordinates. Statistics such as `coef` and `p_value` are DataArrays on the
    other dimensions and `term`, and those such as `r2` and `status` on the other dimensions alone. If Dask holds the
    data, they are lazy too, and each chunk is fitted when a result is computed.
    """

    def __init__(self, plan: Plan, variables: Variables, coords: xr.Coordinates, block: Block | None = None) -> None:
        """`block` has the fits if they are made already. For a chunked cube it only stands in for them."""
        self._plan = plan
        self._variables = variables
        self._coords = coords
        self._is_lazy = chunked.is_chunked(variables)
        if block is None:
            block = cube_blocks.block_of(plan, chunked.stand_in(plan.cube, variables) if self._is_lazy else variables)
        if self._is_lazy:
            chunked.check_terms(plan.cube, block.table)
        self._block = block

    def __getattr__(self, name: str) -> xr.DataArray:
        if name in ("df_prior", "var_prior"):
            return getattr(self._block.fit, name)  # which says why there is none
        if name.startswith("_") or name not in (*PER_TERM, *self._per_fit_names, "df_test", "var_post", "n_lags"):
            hint = "; to_xarray() has every statistic, and can be saved" if hasattr(TableFit, name) else ""
            raise AttributeError(f"a CubeFit has no attribute {name!r}{hint}")
        return self._statistics([name])[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *PER_TERM, *self._per_fit_names]

    def __repr__(self) -> str:
        cube = self._plan.cube
        sizes = cube.sizes_of(self._variables)
        extent = " × ".join(f"{sizes[dim]:,} {dim}" for dim in cube.grid) or "1 place"
        state = "lazy"
        if not self._is_lazy:
            counts = enumerate(np.bincount(self._block.fit.status))
            state = ", ".join(f"{count:,} {Status(code).label}" for code, count in counts if count)
        return printable(f"<jaxols.CubeFit: {self.formula}, along {cube.dim} for {extent}; {state}>")

    @property
    def formula(self) -> str:
        """The formula, as it was written."""
        return self._plan.cube.request.formula.text

    @property
    def terms(self) -> list[str]:
        """The labels of the dimension `term`."""
        return self._block.fit.terms

    @property
    def df_prior(self) -> float:
        """The degrees of freedom that `moderate` gave its prior."""
        return self._block.fit.df_prior

    @property
    def var_prior(self) -> float:
        """The variance that `moderate` shrank each fit's towards."""
        return self._block.fit.var_prior

    @cached_property
    def resid(self) -> xr.DataArray:
        """The response less its fitted value, as a cube of the response's shape: NaN where a row was left out."""
        return self._influence(("resid",))["resid"]

    @cached_property
    def fitted(self) -> xr.DataArray:
        """The fitted values, as a cube of the response's shape: NaN where a row was left out."""
        return self._influence(("fitted",))["fitted"]

    def to_xarray(self, level: float = 0.95, adjust: str | None = None) -> xr.Dataset:
        """All the statistics, with the data's coordinates.

        Args:
            level: that of the confidence intervals.
            adjust: "bh", "holm" or "bonferroni", to adjust each term's p-values for testing all the places.

        Returns:
            A dataset with the columns of a table's `tidy` on the other dimensions and `term`, and those of its `glance`
            on the other dimensions. `status` holds the codes of `jaxols.Status`, which its attributes name.
        """
        found = self._adjusted(self._statistics([*_ESTIMATES, *self._per_fit_names], level), adjust)
        return found.assign_attrs(formula=self.formula)

    def p_adjusted(self, method: str = "bh") -> xr.DataArray:
        """The p-values, with each term's adjusted for testing all the places, by "bh", "holm" or "bonferroni"."""
        return self._adjusted(self._statistics(["p_value"]), method)["p_adjusted"]

    def conf_int(self, level: float = 0.95) -> xr.DataArray:
        """The confidence limits of each term, with the lower and the upper on a last dimension, `limit`."""
        return self._statistics(LIMITS, level).to_dataarray("limit").transpose(..., "limit")

    def tidy(self, level: float = 0.95, adjust: str | None = None) -> pd.DataFrame:
        """A pandas table with a row for each place and term, as `TableFit.tidy` gives. It is computed at once."""
        return _as_table(self._adjusted(self._statistics(_ESTIMATES, level), adjust))

    def glance(self) -> pd.DataFrame:
        """A pandas table with a row for each place, as `TableFit.glance` gives. It is computed at once."""
        table = _as_table(self._statistics(self._per_fit_names))
        return table.assign(status=table["status"].map({status.value: status.label for status in Status}))

    def summary(self) -> Summary:
        """The spread of the coefficients over the places, which prints as text and shows as HTML in a notebook."""
        if self._is_lazy:
            raise ValueError("summary needs a dataset that is in memory; for a lazy one use to_xarray or tidy")
        fit = self._block.fit
        cube = self._plan.cube
        places = xr.DataArray(np.zeros(list(self._block.sizes.values())), dims=cube.grid, name="")
        keys = _as_table(self._labelled(places.to_dataset()))[list(cube.grid)]
        labels = dataclasses.replace(
            fit._labels,
            request=cube.request._replace(by=cube.grid, unit=cube.grid),
            keys=Deferred(lambda: Frame(keys)),
            sizes=np.full(places.size, cube.sizes_of(self._variables)[cube.dim]),
        )
        return type(fit)(labels, fit._fitted).summary()

    def test(self, *hypotheses: Hypothesis, adjust: str | None = None) -> xr.Dataset:
        """Test restrictions in each place, as `TableFit.test` does, and return its columns as a dataset."""
        return self._adjusted(self._table("test", *hypotheses), adjust)

    def contrast(self, *contrasts: Hypothesis, level: float = 0.95, adjust: str | None = None) -> xr.Dataset:
        """Estimate combinations of the terms, as `TableFit.contrast` does, and return a dataset with them on `term`."""
        return self._adjusted(self._table("contrast", *contrasts, level=level), adjust)

    def anova(self, smaller_formula: str, *, adjust: str | None = None, context: Context | None = None) -> xr.Dataset:
        """Test each fit against a model nested in it, as `TableFit.anova` does, and return a dataset."""
        smaller = self._plan.cube.request.smaller(smaller_formula, list(self._variables), context_or_callers(context))
        self._check_unedited()
        return self._adjusted(self._map(partial(cube_blocks.anova, smaller)), adjust)

    def diagnostics(self) -> xr.Dataset:
        """Test each fit's residuals, as `TableFit.diagnostics` does, and return its columns as a dataset."""
        self._check_unedited()
        return self._table("diagnostics")

    def vif(self) -> xr.DataArray:
        """The variance inflation factors, on the other dimensions and `term`."""
        return self._table("vif")["vif"]

    def first_stage(self) -> xr.Dataset:
        """The strength of the instruments, as `TableFit.first_stage` gives it, as a dataset."""
        return self._table("first_stage")

    def augment(self) -> xr.Dataset:
        """A dataset of cubes: `fitted`, `resid`, `leverage`, `std_resid`, `student_resid` and `cooks_d`."""
        return self._influence(Influence._fields)

    def predict(self, new: xr.Dataset | xr.DataArray, interval: str | None = None, level: float = 0.95) -> xr.Dataset:
        """Predict new rows in every place.

        Args:
            new: a dataset with the variables of the formula's right side, along the fit's dimension.
            interval: "confidence" for the mean, or "prediction" for a new observation.
            level: that of the interval.

        Returns:
            A dataset of cubes: `fitted`, `std_error`, and with an `interval`, `low` and `high`.
        """
        dim = self._plan.cube.dim
        if not isinstance(new, xr.Dataset | xr.DataArray) or dim not in new.dims:
            raise TypeError(f"new must be an xarray with the dimension {quoted(dim)}")
        dataset = as_dataset(new)
        job = partial(cube_blocks.predictions, dataset.sizes[dim], interval, level)
        found = self._unlabelled(job, self._new_variables(dates.with_parts(dataset, self.formula)))
        along = {name: coord for name, coord in dataset.coords.items() if coord.dims == (dim,)}
        return self._like_response(self._labelled(found, without=dim).assign_coords(along))

    def moderate(self) -> Self:
        """The same fits with their variances shrunk towards each other, as `TableFit.moderate` gives them.

        For a lazy cube, this fits every chunk once to learn the prior.
        """
        block = self._block._replace(fit=self._block.fit.moderate())
        prior = block.fit._fitted.prior
        if self._is_lazy:
            arrays = self._unlabelled(cube_blocks.variances, {}).compute().data_vars
            fields = dict.fromkeys(Estimates._fields) | {str(n): array.values.ravel() for n, array in arrays.items()}
            prior = prior_of(block.fit._spec, Estimates(**fields))
            block = block.with_prior(prior)
        return type(self)(self._plan._replace(prior=prior), self._variables, self._coords, block)

    def plot(
        self, terms: str | Sequence[str] | None = None, *, response: str | None = None, level: float = 0.95
    ) -> "Figure":
        """Draw the coefficients, and return the matplotlib figure.

        Args:
            terms: the terms to draw; by default the first six, without the intercept.
            response: the name of one response to draw.
            level: that of the confidence intervals. Two other dimensions give a map, in which a coefficient is pale
                if its interval includes 0. One gives a line, with the intervals around it.
        """
        responses = self._plan.cube.request.response_names
        if response is not None and response not in responses:
            raise ValueError(f"{quoted(response)} is not a response; they are {some(responses)}")
        dims = [*self._block.sizes, *(self._block.responses if response is None else ())]
        if not 1 <= len(dims) <= 2:
            raise ValueError(
                f"plot draws one or two dimensions, but the fits have {counted(len(dims), 'dimension')} "
                f"({some(dims)}). Choose a response, or select from to_xarray() and plot that"
            )
        chosen = choosing.terms_of(self.terms, terms)
        found = self._statistics(["coef", *LIMITS], level).isel(term=chosen)
        if response is not None and self._block.responses:
            found = found.sel(response=response)
        return plot_grid(found.compute(), choosing.title_of(self._block.fit, chosen), level)

    @property
    def _per_fit_names(self) -> tuple[str, ...]:
        return self._block.fit._glanced

    def _check_unedited(self) -> None:
        if not self._is_lazy:
            self._block.check_unedited()

    def _unlabelled(self, job: Callable[[Block, Variables], xr.Dataset], new: Variables) -> xr.Dataset:
        if not self._is_lazy:
            return job(self._block, new)
        return chunked.lazily(partial(cube_blocks.fit_and, job, self._plan), self._plan.cube, self._variables, new)

    def _labelled(self, found: xr.Dataset, without: str | None = None) -> xr.Dataset:
        dims = set(found.dims) - {without}
        unwanted = [name for name, coord in self._coords.items() if name in found or not set(coord.dims) <= dims]
        return found.assign_coords(self._coords.to_dataset().drop_vars(unwanted).coords)

    def _map(self, job: Callable[[Block, Variables], xr.Dataset]) -> xr.Dataset:
        return self._labelled(self._unlabelled(job, {}))

    def _statistics(self, names: Sequence[str], level: float = 0.95) -> xr.Dataset:
        return self._map(partial(cube_blocks.statistics, names, level))

    def _table(self, method: str, *arguments: object, **options: object) -> xr.Dataset:
        return self._map(partial(cube_blocks.table, methodcaller(method, *arguments, **options)))

    @property
    def _response(self) -> xr.Variable:
        return next(iter(self._variables.values()))

    def _like_response(self, cubes: xr.Dataset) -> xr.Dataset:
        return cubes.transpose(*self._response.dims, ...)

    def _influence(self, names: tuple[str, ...]) -> xr.Dataset:
        self._check_unedited()
        dtype = np.dtype(np.float32 if self._response.dtype == np.float32 else np.float64)
        return self._like_response(self._map(partial(cube_blocks.influence, names, dtype)))

    def _adjusted(self, found: xr.Dataset, method: str | None) -> xr.Dataset:
        if method is None:
            return found
        adjusted(np.ones(1), method, (0,))  # refuses an unknown method before the work
        p = found["p_value"].variable
        adjust = partial(adjusted, method=method, axes=tuple(i for i, dim in enumerate(p.dims) if dim != "term"))
        if not self._is_lazy:
            return found.assign(p_adjusted=(p.dims, adjust(p.values)))
        values = p.data.rechunk(-1).map_blocks(adjust, meta=np.empty((0,) * p.ndim))
        return found.assign(p_adjusted=(p.dims, values.rechunk(p.chunks)))

    def _new_variables(self, new: xr.Dataset) -> Variables:
        """Those that a prediction reads, once it is certain that their places are the fit's."""
        cube = self._plan.cube
        names = names_in(new)
        formula = cube.request.formula._replace(responses=(), instruments=())
        for name in formula.columns:
            check_column("the fit", name, names)
        wanted = [*formula.columns, *(name for name in (cube.request.time, cube.request.weights) if name in names)]
        variables = {name: new[name].variable for name in wanted}
        sizes = cube.sizes_of(self._variables)
        for dim in (dim for dim in cube.grid if dim in new.dims or dim in new.coords):
            index = self._coords.indexes.get(dim)
            if new.sizes.get(dim) != sizes[dim] or not (index is None or index.equals(new.indexes.get(dim, index))):
                raise ValueError(f"new must have the fit's {quoted(dim)}, in its order, or none; use new.reindex_like")
        for name, variable in variables.items():
            dates.check_same_calendar(name, self._variables[name], variable)
            for own in set(variable.dims) - {cube.dim}:
                if own not in cube.grid or (cube.shares_design and name in cube.series):
                    raise ValueError(f"{quoted(name)} varies along {quoted(own)}, which it did not in the fit")
        return variables


def fit_cube(data: xr.Dataset | xr.DataArray, call: Call, dim: str | None, min_obs: int | None) -> CubeFit:
    """Fit along `dim` in each place, or if Dask holds the data, check the call and prepare to."""
    dataset = as_dataset(data)
    cube, variables = open_cube(dataset, call, dim)
    return CubeFit(Plan(cube, min_obs), variables, dataset.coords.copy())


def _as_table(found: xr.Dataset) -> pd.DataFrame:
    """A row for each place and term, with their labels first."""
    dims = next(iter(found.data_vars.values())).dims
    found = found.reset_coords(drop=True).compute()
    if not dims:
        return pd.DataFrame({name: values.values[None] for name, values in found.data_vars.items()})
    table = found.to_dataframe(dims)
    return table.drop(columns=table.index.names, errors="ignore").reset_index()
