"""The result of `fit`."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxols.formulas import parsing
from jaxols.inference import covariance, diagnostics, shrinkage
from jaxols.inference.fitted import Fitted
from jaxols.messages import quoted
from jaxols.results import choosing, nesting, permuting, plots, prediction, publishing
from jaxols.results.choosing import Group
from jaxols.results.display import Summarised, Summary, summary_of_groups
from jaxols.results.lazy import lazy
from jaxols.results.pools import pools_of
from jaxols.results.publishing import Publishable, TableColumn
from jaxols.results.restrictions import restrictions_of
from jaxols.results.statistics import PER_FIT
from jaxols.results.table_labels import TableLabels
from jaxols.results.testable import Testable
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import cached_partial
from jaxols.tables import frames
from jaxols.tables.frames import DataFrame
from jaxols.tables.in_memory import InMemory
from jaxols.tables.new_data import Source
from jaxols.tables.request import context_or_callers
from jaxols.tables.sources import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxols.results.storage import FilePath


class TableFit(Testable, Summarised, Publishable):
    """A regression for each group, sorted by key, and for each response.

    `tidy`, `glance` and `augment` give a row for each term, fit and input row, in tables of the same kind as the data.
    Statistics such as `coef` and `r2` are also NumPy arrays, whose rows are labelled by `keys` and columns by `terms`.
    """

    _rows: Table | None

    def __init__(self, labels: TableLabels, fitted: Fitted, rows: Table | None = None) -> None:
        """`rows` is the table that was fitted. Only `augment`, `anova` and `diagnostics` read it."""
        super().__init__(labels, fitted)
        self.__dict__.update(_rows=rows)

    def _with_fitted(self, fitted: Fitted) -> Self:
        """A result with the same labels and rows, and other estimates."""
        return type(self)(self._labels, fitted, self._rows)

    def __getstate__(self) -> dict[str, object]:
        """A pickle keeps the columns that the fit used, for `augment`, and no others. `save` keeps none."""
        rows = self._rows
        if isinstance(rows, InMemory):
            rows = copy.copy(rows)
            rows.frame = rows.frame.take([name for name in rows.request.columns if name in rows.frame.names], None)
            rows.timeline = copy.copy(rows.timeline)
            rows.timeline.frame = rows.frame
        return {**vars(self), "_rows": rows}

    def _rows_for(self, what: str) -> Table:
        if self._rows is None:
            raise ValueError(f"{what} needs the rows that were fitted, which a saved fit does not hold; fit them again")
        return self._rows

    @lazy
    def n_dropped(self) -> np.ndarray:
        """The number of rows that each fit left out, as they were incomplete or of weight 0."""
        return self._public(self._labels.request.stacking.per_fit(self._labels.sizes) - self.nobs)

    @property
    def _glanced(self) -> tuple[str, ...]:
        names = ["n_dropped", *PER_FIT]
        if self._fitted.prior is not None:
            names += ["var_post", "df_test"]
        if covariance.lags_of(self.cov) == "auto":
            names.append("n_lags")
        return tuple(names)

    def glance(self) -> DataFrame:
        """The statistics of each fit as a whole.

        Returns:
            A row for each fit: its keys, `n_dropped`, `nobs`, `rank`, `df_resid`, `rss`, `sigma`, `r2`, `adj_r2`,
            `f_value`, `f_p_value`, `loglik`, `aic`, `bic` and `status`. Absorbed effects add `r2_within` and
            `n_singletons`; `moderate` adds `var_post` and `df_test`; and `HAC("auto")` adds `n_lags`.
        """
        return self._glance()

    def summary(self, group: Group | None = None, *, response: str | None = None) -> Summary:
        """The fits for reading, which print as text and show as HTML in a notebook.

        Up to three fits get R's table each, and more get the spread of their coefficients.

        Args:
            group: the key of one group to show in full, or a tuple if there are several `by` columns.
            response: the name of one response to show.
        """
        is_chosen = group is not None or response is not None
        return summary_of_groups(self, self.n_dropped, choosing.fits_of(self, group, response) if is_chosen else None)

    def anova(
        self, smaller_formula: str, *, adjust: str | None = None, context: parsing.Context | None = None
    ) -> DataFrame:
        """Test each fit against a model nested in it, on the same rows and under this fit's covariance.

        Args:
            smaller_formula: the nested model, such as "y ~ x1". A "." stands for this fit's own side.
            adjust: "bh", "holm" or "bonferroni", to adjust the p-values for testing all the fits.
            context: the variables and functions that the formula may use, in place of the caller's.

        Returns:
            A row for each fit, with the columns of `test`.
        """
        table = self._rows_for("anova")
        smaller = self._labels.request.smaller(smaller_formula, table.names, context_or_callers(context))
        return self._tests_table(nesting.compare(table, self._fitted.estimates, smaller), adjust)

    def permute(
        self,
        term: str | int,
        permutations: int = 1000,
        seed: int = 0,
        *,
        blocks: str | None = None,
        flip_signs: bool | None = None,
        progress: bool = True,
    ) -> DataFrame:
        """Test one term by permutation, by Freedman and Lane's method, for all the responses together.

        Args:
            term: one of `terms`, such as "arm[T.b]".
            permutations: how many times the residuals from the other terms are rearranged.
            seed: of the permutations. The same seed gives the same p-values on any device.
            blocks: a column. Rows are exchanged only within its blocks; with `flip_signs`, whole blocks are flipped.
            flip_signs: flip the residuals' signs, and move no rows. That is the default only for the intercept.
            progress: whether long work shows a bar, in a terminal or a notebook.

        Returns:
            A row for each fit: its keys, `term`, `coef`, `t_value`, the permutation `p_value`, and `p_adjusted`,
            which is family-wise over the responses of its group.
        """
        options = permuting.Options(permutations, seed, flip_signs, progress)
        return self._tabulate(permuting.of_table(self._rows_for("permute"), self._fitted, term, blocks, options))

    def predict(self, new: Source, interval: str | None = None, level: float = 0.95) -> DataFrame:
        """Predict each row of the table `new` by the fit of its own group.

        Args:
            new: a table, or the path of files, with the `by` columns and those of the formula's right side.
            interval: "confidence" for the mean, or "prediction" for a new observation.
            level: that of the interval.

        Returns:
            A row for each row of `new` and each response: the keys, `fitted`, `std_error`, and with an `interval`,
            `low` and `high`. An unknown group or level gives NaN, and a warning counts such rows.
        """
        if interval is None and level != 0.95:
            raise ValueError("level is that of an interval: ask for the 'confidence' or the 'prediction' one too")
        sigma = self._fitted.estimates.sigma_test
        return self._per_row(
            *prediction.predict(self._labels, self._model, sigma, self._critical(level), new, interval)
        )

    def augment(self) -> DataFrame:
        """The fitted value, residual and influence of each input row.

        Returns:
            A row for each input row and response, in input order: the keys, `fitted`, `resid`, `leverage`,
            `std_resid`, `student_resid` and `cooks_d`. A row that was left out has NaN.
        """
        parts = self._rows_for("augment").per_row(diagnostics.influence, self._model._replace(meat=None))
        return frames.concatenate([self._per_row(keys, results._asdict()) for keys, results in parts])

    def _diagnosed(self) -> diagnostics.Diagnostics:
        layout, has_ties = self._rows_for("diagnostics").in_sequence()
        found = diagnostics.diagnose(layout, self._model)
        serial = np.where(self._labels.request.stacking.per_fit(has_ties), np.nan, found.durbin_watson)
        return found._replace(durbin_watson=serial)

    def diagnostics(self) -> DataFrame:
        """Test each fit's residuals for serial correlation, unequal variance and normality.

        Returns:
            A row for each fit: its keys, `durbin_watson`, `breusch_pagan`, `breusch_pagan_p`, `jarque_bera`,
            `jarque_bera_p` and `condition_number`.
        """
        return self._tabulate(self._diagnosed()._asdict())

    def effects(self) -> DataFrame:
        """The absorbed effects of a formula such as "y ~ x | firm + year".

        Returns:
            A row for each fit, factor and level: the keys, `factor`, `level` as text, and `effect`. The first factor
            has the constant. A later one's first level is 0, in each set of levels that rows connect.
        """
        raise ValueError(f"{quoted(self.formula)} absorbs no effects; they follow a bar, as in y ~ x | firm + year")

    def first_stage(self) -> DataFrame:
        """The strength of the instruments in a formula such as "y ~ x + [price ~ cost]".

        Returns:
            A row for each fit and instrumented term: the keys, `term`, and the F test of the instruments under the
            fit's covariance, as `f_value`, `df_num`, `df_den` and `p_value`.
        """
        raise ValueError(f"{quoted(self.formula)} has no instruments; they go in brackets, as in y ~ [price ~ cost]")

    def vif(self) -> DataFrame:
        """The variance inflation factors, as a row for each fit and term: the keys, `term` and `vif`.

        That of the intercept is NaN.
        """
        factors = map_fits(cached_partial(diagnostics.variance_inflation, self._spec), self._model)
        shape = self._fitted.estimates.coef.shape
        return self._long(self.terms, {"vif": np.broadcast_to(factors[: len(self.terms)], shape)})

    def shrink(self, term: str, within: str | Sequence[str] | None = None) -> DataFrame:
        """Steady a noisy coefficient by drawing each fit's towards the mean of all, by normal empirical Bayes.

        The variance of the true coefficients between the fits is Paule and Mandel's estimate.

        Args:
            term: the name of a term, or a contrast such as "x1 - x2".
            within: one or more of the `by` columns. Then only the fits that agree in those are pooled. Each of
                several responses is pooled apart, unless there are no groups to pool over.

        Returns:
            A row for each fit: its keys, the shrunk `coef` and its `std_error`, the `pooled` mean, and the `weight`
            from 0 to 1 that its own estimate got. A fit without a standard error has only `pooled`.
        """
        pools = pools_of(self._labels, len(self.status), within)
        if isinstance(term, str) and term in self.terms:
            position = self.terms.index(term)
            coef = self.coef[:, position]
            error = self.std_error[:, position]
        else:
            names, weights, offsets = restrictions_of([term], self._labels.coding)
            if len(names) > 1:
                raise ValueError(f"shrink takes one term at a time, but {quoted(term)} stands for {len(names)}")
            (coef,), (error,), *_ = self._contrast(weights, offsets, 0.95)
        return self._tabulate(shrinkage.shrunk(coef, error, *pools)._asdict())

    def _table_columns(self, group: Group | None) -> list[TableColumn]:
        return publishing.columns_of(self, group)

    def save(self, path: "FilePath") -> None:
        """Write the fit to a file, such as "sales.jaxols", which `jaxols.load` reads.

        The file is written whole or not at all. It holds what the tables, tests and predictions need, but neither the
        input rows nor any code.
        """
        from jaxols.results import storage  # and with it pandas

        storage.write(path, storage.Stored(self._labels, self._fitted))

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        group: Group | None = None,
        response: str | None = None,
        level: float = 0.95,
        kind: str | None = None,
    ) -> "Figure":
        """Draw the coefficients across the fits, or one fit's residuals, and return the matplotlib figure.

        Args:
            terms: the terms to draw; by default the first six, without the intercept.
            group: the key of one group, or a tuple if there are several `by` columns.
            response: the name of one response to draw.
            level: that of the confidence intervals.
            kind: "coefficients", "distribution" or "residuals". By default, residuals for one fit (unless `terms`
                are given, or the fit was loaded), coefficients for up to 400, and their distribution for more.
        """
        fits = choosing.fits_to_plot(self, group, response)
        if kind is None and len(fits) == 1 and terms is None and self._rows is not None:
            kind = "residuals"
        if kind != "residuals":
            return plots.plot_coefficients(self, fits, terms, level, kind)
        if len(fits) > 1:
            raise ValueError(f"residuals are drawn for one fit, not {len(fits):,}; choose it with group or response")
        self._rows_for("a plot of residuals")
        rows = choosing.as_pandas(self.augment())
        return plots.plot_residuals(self, int(fits[0]), rows.iloc[choosing.rows_of(self, rows, group, response)])
