"""The result of `fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxols.formulas import hypotheses, parsing
from jaxols.formulas.reach import Reach
from jaxols.inference import diagnostics
from jaxols.inference.fitting import Fitted
from jaxols.inference.multiple import adjust_p
from jaxols.inference.statistics import PER_FIT, Statistics, check_restrictions, lazy
from jaxols.inference.status import Status
from jaxols.messages import quoted
from jaxols.runtime.chunks import each, transposed
from jaxols.runtime.context import bind
from jaxols.runtime.outputs import Delivery
from jaxols.tables import frames, nesting, prediction
from jaxols.tables.frames import Frame, Picked
from jaxols.tables.request import context_or_callers


class Summarised:
    """A result that shows as its summary."""

    def summary(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Labelled(Statistics, Summarised):
    """Statistics of the fits of a table, as NumPy arrays (fits, ...) and as tables."""

    _table: Any
    min_obs: int | None

    def __init__(self, table: Any, fitted: Fitted, min_obs: int | None) -> None:
        super().__init__(table.spec, fitted, fitted.estimates.sigma.shape, Delivery(single=False, as_jax=False))
        self.__dict__.update(_table=table, min_obs=min_obs)

    @property
    def formula(self) -> str:
        return self._table.request.formula.text

    @property
    def terms(self) -> list[str]:
        """The name of each column of `coef`."""
        return list(self._table.coding.terms)

    @property
    def responses(self) -> list[str]:
        return [factor.name for factor in self._table.request.formula.responses]

    @property
    def by(self) -> list[str]:
        return list(self._table.request.by)

    @property
    def cov(self) -> Any:
        return self._table.request.cov

    @property
    def _key_frame(self) -> Frame:
        """The keys that label the fits, before they are repeated for each response."""
        raise NotImplementedError

    @property
    def keys(self) -> Any:
        """A table with a row for each fit: its keys, and its response if there are several."""
        return self._tabulate({})

    @lazy
    def _keys(self) -> Any:
        """As `keys`, made once for the summaries. No caller gets it, so none can edit it."""
        return self.keys

    def _tabulate(self, columns: Mapping[str, Any], each_fit: int = 1, keys: Frame | None = None) -> Any:
        """A table of `columns`, which have `each_fit` rows for each key and response."""
        keys, count = self._key_frame if keys is None else keys, len(self.responses)
        rows = next((len(c) for c in columns.values() if isinstance(c, np.ndarray)), self._shape[0])
        if count > 1:
            index = np.resize(np.repeat(np.arange(count), each_fit), rows)
            columns = {"response": Picked(self.responses, index), **columns}
        if count * each_fit > 1 or not keys.names:
            keys = keys.repeated(count * each_fit, rows)
        return keys.with_results(columns)

    def _long(self, names: Sequence[str], columns: Mapping[str, np.ndarray]) -> Any:
        """A row for each fit and name, from arrays (names, fits)."""
        flat = {name: transposed(values).reshape(-1) for name, values in columns.items()}
        term = Picked(names, np.tile(np.arange(len(names), dtype=np.int32), self._shape[0]))
        return self._tabulate({"term": term, **flat}, len(names))

    def _estimates_table(self, names: Sequence[str], columns: dict[str, np.ndarray], adjust: str | None) -> Any:
        if adjust is not None:
            columns["p_adjusted"] = np.asarray(adjust_p(columns["p_value"], adjust, axis=1))
        return self._long(names, columns)

    def tidy(self, level: float = 0.95, adjust: str | None = None) -> Any:
        """A row for each fit and term. `adjust` is "bh", "holm" or "bonferroni", for each term across fits."""
        found, (low, high), t, p = self._fitted.estimates, self._interval(level), self.t_value.T, self._p_value
        columns = {"coef": found.coef, "std_error": found.std_error, "t_value": t, "p_value": p}
        return self._estimates_table(self.terms, {**columns, "conf_low": low, "conf_high": high}, adjust)

    def _per_fit_column(self, name: str) -> Any:
        return Picked([status.label for status in Status], self.status) if name == "status" else getattr(self, name)

    def summary(self) -> Any:
        """The fits, for reading: it prints as text, and shows as HTML in a notebook."""
        from jaxols.tables import display

        return display.summary(self)


class TableFit(Labelled):
    """A regression for each group, sorted by key, and each response. Tables are of the same kind as the data."""

    @property
    def _key_frame(self) -> Frame:
        return self._table.keys

    @property
    def _follows_time(self) -> bool:
        """Whether the formula may depend on the order of the rows."""
        formula = self._table.request.formula
        nodes = [node for f in (*formula.responses, *formula.factors) if f.node for node in f.node.walk()]
        return any(node.is_opaque or node.reach & (Reach.EARLIER | Reach.LATER) for node in nodes)

    @lazy
    def n_dropped(self) -> np.ndarray:
        """The rows of each fit that were left out: incomplete, or of weight 0."""
        return self._public(np.repeat(self._table.sizes, len(self.responses)) - self.nobs)

    def glance(self) -> Any:
        """A row for each fit."""
        return self._tabulate({name: self._per_fit_column(name) for name in ("n_dropped", *PER_FIT)})

    def _restrictions(self, given: Sequence[Any]) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Names, R and q, from texts or from R and optionally q."""
        if len(given) == 1 and isinstance(given[0], list | tuple) and all(isinstance(t, str) for t in given[0]):
            given = given[0]
        if not given:
            raise ValueError(f"give at least one hypothesis or contrast, such as {quoted(self.terms[-1] + ' = 0')}")
        if all(isinstance(text, str) for text in given):
            parts = [hypotheses.parse(text, self.terms) for text in given]
            names = [
                t if len(p) == 1 else f"{t} [{i + 1}]" for t, p in zip(given, parts, strict=True) for i in range(len(p))
            ]
            matrix = np.concatenate(parts)
            return names, matrix[:, :-1, None], matrix[:, -1:]
        R = np.atleast_2d(np.asarray(given[0], float))
        q = np.asarray(given[1] if len(given) > 1 else 0, float)
        if len(given) > 2 or R.shape[1:] != (len(self.terms),) or q.size not in (1, len(R)):
            raise ValueError(
                f"give texts, or R of shape (restrictions, {len(self.terms)}) and one q for each; R is {R.shape}"
            )
        return ([f"c{i + 1}" for i in range(len(R))], R[..., None], np.broadcast_to(q.reshape(-1, 1), (len(R), 1)))

    def test(self, *hypotheses: Any) -> Any:
        """A joint Wald F test in each fit: `test("x1 = x2", "x3 = 0")`, or `test(R, q)`."""
        _, weights, targets = self._restrictions(hypotheses)
        check_restrictions(weights)
        return self._tabulate(self._test(weights, targets)._asdict())

    def contrast(self, *contrasts: Any, level: float = 0.95, adjust: str | None = None) -> Any:
        """As `tidy`, for linear combinations of the terms: `contrast("x1 - x2")`, or `contrast(R)`."""
        names, weights, offsets = self._restrictions(contrasts)
        return self._estimates_table(names, self._contrast(weights, offsets, level)._asdict(), adjust)

    def anova(self, smaller_formula: str, *, context: parsing.Context | None = None) -> Any:
        """The F test against a model nested in this one, on the same rows and under this fit's covariance."""
        table, request = self._table, self._table.request
        responses = self.responses if str(smaller_formula).lstrip().startswith("~") else None
        known = [*request.formula.responses, *request.formula.factors]
        reserved = [name for name in request.columns if name not in request.formula.columns]
        smaller = parsing.parse(smaller_formula, table.names, reserved, context_or_callers(context), responses, known)
        return self._tabulate(nesting.compare(table, self._fitted.estimates, smaller)._asdict())

    def _per_row(self, keys: Frame, results: Mapping[str, np.ndarray]) -> Any:
        return self._tabulate({name: values.T.reshape(-1) for name, values in results.items()}, keys=keys)

    def predict(self, new: Any, interval: str | None = None, level: float = 0.95) -> Any:
        """A row for each row of `new`, by its own group's fit. `interval` is "confidence" or "prediction".

        An unknown group or level gives NaN, and a warning counts such rows.
        """
        sigma, critical = self._fitted.estimates.sigma, self._critical(level)
        return self._per_row(*prediction.predict(self._table, self._model, sigma, critical, new, interval))

    def augment(self) -> Any:
        """Fitted values, residuals and influence for each input row, in input order; NaN for a row left out."""
        parts = self._table.per_row(diagnostics.influence, self._model._replace(meat=None))
        return frames.concatenate([self._per_row(keys, results._asdict()) for keys, results in parts])

    def diagnostics(self) -> Any:
        """Tests of each fit's residuals, and its condition number."""
        layout, has_ties = self._table.in_sequence()
        found = diagnostics.diagnose(layout, self._model)
        serial = np.where(np.repeat(has_ties, len(self.responses)), np.nan, found.durbin_watson)
        return self._tabulate(found._replace(durbin_watson=serial)._asdict())

    def vif(self) -> Any:
        """The variance inflation factor of each term. NaN for the intercept."""
        factors = each(bind(diagnostics.variance_inflation, self._spec), self._model)
        return self._long(self.terms, {"vif": np.broadcast_to(factors, self._fitted.estimates.coef.shape)})

    def plot(self, *arguments: Any, **options: Any) -> Any:
        """Draw the coefficients, or one group's residuals. See `jaxols.tables.plots.plot_fit`."""
        from jaxols.tables import plots

        return plots.plot_fit(self, *arguments, **options)
