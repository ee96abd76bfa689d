"""The result of `fit` for a formula with absorbed effects or instruments."""

from typing import Any

import jax
import numpy as np

from jaxols.inference import diagnostics, estimates, linear
from jaxols.results import effects
from jaxols.results.lazy import lazy
from jaxols.results.statistics import PER_FIT
from jaxols.results.table_fit import TableFit
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.tables.frames import Picked
from jaxols.tables.projected import Projected


class ProjectedFit(TableFit):
    """A `TableFit` whose `rank` counts the effects too, and whose `f_value` tests the terms alone."""

    _table: Projected

    def _of_fitted(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._fitted.estimates.rank > 0, values, np.nan)

    @lazy
    def r2_within(self) -> np.ndarray:
        """The share that the terms explain of what the effects leave."""
        return self._public(self._of_fitted(self._table.findings.r2_within))

    @lazy
    def n_singletons(self) -> np.ndarray:
        """The rows of each fit that were left out as they were alone in a level. They are among `n_dropped`."""
        return self._public(self._table.used.singletons)

    @lazy
    def _slopes(self) -> np.ndarray:  # type: ignore[override]
        return self.rank - self._spec.intercept - self._table.findings.absorbed_rank

    @lazy
    def _goodness(self) -> estimates.Goodness:  # type: ignore[override]
        found, formula = self._fitted.estimates, self._table.request.formula
        function = cached_partial(estimates.goodness, formula.has_constant)
        goodness = map_fits(function, found.sigma, found.ess_over_rss, found.nobs, found.rank, found.log_weight)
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

    def glance(self) -> Any:
        """A row for each fit. With effects, it ends with `r2_within` and `n_singletons`."""
        own = ("r2_within", "n_singletons") if self._table.request.formula.effects else ()
        return self._tabulate({name: self._per_fit_column(name) for name in ("n_dropped", *PER_FIT, *own)})

    def effects(self) -> Any:
        """A row for each fit, factor and level: `factor`, `level` as text, and `effect`.

        The first factor has the constant. A later one's first level is 0, in each set of levels that rows connect.
        """
        if not self._table.request.formula.effects:
            return super().effects()
        fit, columns = effects.listed(self._table, self._model)
        group, response = np.divmod(fit, len(self.responses))
        keys = self._key_frame.take(self.by, group) if self.by else self._key_frame.repeated(1, len(fit))
        named = {"response": Picked(self.responses, response)} if len(self.responses) > 1 else {}
        return keys.with_results(named | columns)

    @lazy
    def _first_stages(self) -> linear.Test:
        """As (instrumented terms, fits). A fit that its instruments do not identify has them too."""
        tests = jax.tree.map(lambda *values: np.stack(values), *self._table.findings.first_stages)
        too_few = self.nobs < (self.min_obs or 0)
        return tests._replace(
            **{name: np.where(too_few, np.nan, getattr(tests, name)) for name in ("f_value", "p_value")}
        )

    def first_stage(self) -> Any:
        """A row for each fit and instrumented term: the F test of the instruments, under the fit's covariance."""
        if not (count := self._table.coding.instrumented):
            return super().first_stage()
        return self._long(self.terms[-count:], self._first_stages._asdict())

    def augment(self) -> Any:
        """As for any fit. Leverage, and what follows from it, is NaN with several factors or with instruments."""
        table, found = self._table, self._fitted.estimates
        rows = table._layout().map(diagnostics.influence, self._model._replace(meat=None), len(table.used.rows))
        df, rank = ((values * 1.0)[table.used.fit] for values in (found.nobs - found.rank, found.rank))
        rows = (
            map_fits(diagnostics.with_more_leverage, rows, table.leverage_of_effects(), df, rank) if len(df) else rows
        )
        results = {name: table.stacked(values) for name, values in rows._asdict().items()}
        responses = table.values.responses
        observed = responses if isinstance(responses, np.ndarray) else np.stack([r.floats() for r in responses])
        return self._per_row(table.frame.take(self.by, None), {**results, "fitted": observed - results["resid"]})

    def _diagnosed(self) -> diagnostics.Diagnostics:
        undefined = np.full(self._shape, np.nan)  # the test regresses on the terms as given, which are not kept
        return super()._diagnosed()._replace(breusch_pagan=undefined, breusch_pagan_p=undefined)
