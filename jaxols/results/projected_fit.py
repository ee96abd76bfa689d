"""The result of `fit` for a formula with absorbed effects or instruments."""

import jax
import numpy as np

from jaxols.inference import diagnostics, estimates, linear
from jaxols.results import effects
from jaxols.results.lazy import lazy
from jaxols.results.table_fit import TableFit
from jaxols.results.table_labels import Projection
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.tables.frames import DataFrame, Picked
from jaxols.tables.projected import Projected


class ProjectedFit(TableFit):
    """A `TableFit` whose `rank` counts the effects too, and whose `f_value` tests the terms alone."""

    @property
    def _projection(self) -> Projection:
        assert self._labels.projection is not None
        return self._labels.projection

    @lazy
    def r2_within(self) -> np.ndarray:
        """The share that the terms explain of what the effects leave, for each fit."""
        return self._public(self._projection.r2_within)

    @lazy
    def n_singletons(self) -> np.ndarray:
        """The number of rows that each fit left out as they were alone in a level. They are among `n_dropped`."""
        return self._public(self._projection.singletons)

    @lazy
    def _goodness(self) -> estimates.Goodness:  # type: ignore[override]
        found = self._fitted.estimates
        formula = self._labels.request.formula
        goodness = estimates.goodness_of(formula.has_constant, found)
        undefined = np.full(self._shape, np.nan)  # two stages maximise no likelihood
        return goodness._replace(loglik=undefined, aic=undefined, bic=undefined) if formula.instruments else goodness

    @lazy
    def _overall(self) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[override]
        test = map_fits(cached_partial(linear.test_terms_from, self._spec, int(self._spec.intercept)), self._model)
        return test.f_value, test.p_value

    @lazy
    def vcov(self) -> np.ndarray:  # type: ignore[override]
        """The covariance of the coefficients, (fits, k, k)."""
        return super().vcov if self.terms else np.zeros((*self._shape, 0, 0))

    @property
    def _glanced(self) -> tuple[str, ...]:
        if self._projection.effects is None:
            return super()._glanced
        return (*super()._glanced, "r2_within", "n_singletons")

    def effects(self) -> DataFrame:
        """The absorbed effects, as a row for each fit, factor and level: the keys, `factor`, `level` and `effect`.

        The first factor has the constant. A later one's first level is 0, in each set of levels that rows connect.
        """
        if self._projection.effects is None:
            return super().effects()
        fit, columns = effects.listed(self._labels.request.formula, self._projection.effects.value, self._model)
        group, response = self._labels.request.stacking.group_and_response(fit)
        keys = self._key_frame.take(self.by, group) if self.by else self._key_frame.repeated(1, len(fit))
        if self._labels.request.names_responses:
            columns = {"response": Picked(self.responses, response), **columns}
        return keys.with_results(columns)

    def first_stage(self) -> DataFrame:
        """The F test of the instruments under the fit's covariance, as a row for each fit and instrumented term.

        Its columns are the keys, `term`, `f_value`, `df_num`, `df_den` and `p_value`.
        """
        if not (count := self._labels.coding.instrumented):
            return super().first_stage()
        tests = jax.tree.map(lambda *values: np.stack(values), *self._projection.first_stages)
        return self._long(self.terms[-count:], tests._asdict())

    def augment(self) -> DataFrame:
        """The fitted value, residual and influence of each input row, with the columns of `TableFit.augment`.

        Leverage, and what follows from it, is NaN with several factors or with instruments.
        """
        table = self._rows_for("augment")
        found = self._fitted.estimates
        assert isinstance(table, Projected)
        rows = table._layout().map_rows(diagnostics.influence, self._model._replace(meat=None))
        df, rank = ((values * 1.0)[table.used.fit] for values in (found.df_resid, found.rank))
        if len(df):
            rows = map_fits(diagnostics.with_more_leverage, rows, table.leverage_of_effects(), df, rank)
        results = {name: table.stacked(values) for name, values in rows._asdict().items()}
        responses = table.values.responses
        observed = responses if isinstance(responses, np.ndarray) else np.stack([r.floats() for r in responses])
        return self._per_row(table.row_keys(), {**results, "fitted": observed - results["resid"]})

    def _diagnosed(self) -> diagnostics.Diagnostics:
        undefined = np.full(self._shape, np.nan)  # the test regresses on the terms as given, which are not kept
        return super()._diagnosed()._replace(breusch_pagan=undefined, breusch_pagan_p=undefined)
