"""The result of `fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxols.formulas import hypotheses, parsing
from jaxols.inference import diagnostics
from jaxols.messages import quoted
from jaxols.results import nesting, prediction
from jaxols.results.labelled import Labelled
from jaxols.results.lazy import lazy
from jaxols.results.statistics import PER_FIT, check_restrictions
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.tables import frames
from jaxols.tables.frames import Frame
from jaxols.tables.request import context_or_callers


class TableFit(Labelled):
    """A regression for each group, sorted by key, and each response. Tables are of the same kind as the data."""

    @property
    def _key_frame(self) -> Frame:
        return self._table.keys

    @lazy
    def _slopes(self) -> np.ndarray:
        """How many terms `f_value` tests."""
        return self.rank - self._spec.intercept

    @lazy
    def n_dropped(self) -> np.ndarray:
        """The rows of each fit that were left out: incomplete, or of weight 0."""
        return self._public(np.repeat(self._table.sizes, len(self.responses)) - self.nobs)

    def glance(self) -> Any:
        """A row for each fit."""
        return self._tabulate({name: self._per_fit_column(name) for name in ("n_dropped", *PER_FIT)})

    def _parsed(self, text: str) -> np.ndarray:
        """The name of a whole factor or interaction stands for each of its terms."""
        terms = self.terms
        owners = (":".join(part.factor.name for part in product) for product in self._table.coding.owners())
        (owned,) = np.nonzero([name.replace(" ", "") == text.replace(" ", "") for name in owners])
        if not len(owned) or text in terms:
            return hypotheses.parse(text, terms)
        return (np.arange(len(terms) + 1) == owned[:, None]).astype(float)

    def _restrictions(self, given: Sequence[Any]) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Names, R and q, from texts or from R and optionally q."""
        if len(given) == 1 and isinstance(given[0], list | tuple) and all(isinstance(t, str) for t in given[0]):
            given = given[0]
        if not self.terms:
            raise ValueError(f"{quoted(self.formula)} has no terms to test; to test its effects, use anova")
        if not given:
            raise ValueError(f"give at least one hypothesis or contrast, such as {quoted(self.terms[-1] + ' = 0')}")
        if all(isinstance(text, str) for text in given):
            parts = [self._parsed(text) for text in given]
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
        reserved = [name for name in request.columns if name not in request.formula.columns]
        smaller = parsing.parse(
            smaller_formula, table.names, reserved, context_or_callers(context), responses, request.formula
        )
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

    def _diagnosed(self) -> diagnostics.Diagnostics:
        layout, has_ties = self._table.in_sequence()
        found = diagnostics.diagnose(layout, self._model)
        serial = np.where(np.repeat(has_ties, len(self.responses)), np.nan, found.durbin_watson)
        return found._replace(durbin_watson=serial)

    def diagnostics(self) -> Any:
        """Tests of each fit's residuals, and its condition number."""
        return self._tabulate(self._diagnosed()._asdict())

    def effects(self) -> Any:
        """The absorbed effects, of a formula such as "y ~ x | firm + year"."""
        raise ValueError(f"{quoted(self.formula)} absorbs no effects; they follow a bar, as in y ~ x | firm + year")

    def first_stage(self) -> Any:
        """The strength of the instruments, of a formula such as "y ~ x + [price ~ cost]"."""
        raise ValueError(f"{quoted(self.formula)} has no instruments; they go in brackets, as in y ~ [price ~ cost]")

    def vif(self) -> Any:
        """The variance inflation factor of each term. NaN for the intercept."""
        factors = map_fits(cached_partial(diagnostics.variance_inflation, self._spec), self._model)
        return self._long(
            self.terms, {"vif": np.broadcast_to(factors[: len(self.terms)], self._fitted.estimates.coef.shape)}
        )

    def plot(self, *arguments: Any, **options: Any) -> Any:
        """Draw the coefficients, or one group's residuals. See `jaxols.results.plots.plot_fit`."""
        from jaxols.results import plots

        return plots.plot_fit(self, *arguments, **options)
