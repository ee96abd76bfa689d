"""Tests and contrasts of the terms, for any labelled result that knows their covariance."""

from jaxols.results.labelled import Labelled
from jaxols.results.restrictions import Hypothesis, restrictions_of
from jaxols.results.statistics import check_restrictions
from jaxols.tables.frames import DataFrame


class Testable(Labelled):
    """Adds `test` and `contrast`. A result that keeps no `Model` overrides `_test` and `_contrast`."""

    def test(self, *hypotheses: Hypothesis, adjust: str | None = None) -> DataFrame:
        """Test several restrictions jointly in each fit, by Wald's F under the fit's covariance.

        Args:
            hypotheses: texts such as "x1 = x2" and "x3 = 0"; the name of a factor, for all its terms; or the
                arrays R and q of Rβ = q.
            adjust: "bh", "holm" or "bonferroni", to adjust the p-values for testing all the fits.

        Returns:
            A row for each fit: its keys, `f_value`, `df_num`, `df_den`, `p_value`, and with `adjust`, `p_adjusted`.
        """
        _, weights, targets = restrictions_of(hypotheses, self._labels.coding)
        check_restrictions(weights)
        return self._tests_table(self._test(weights, targets), adjust)

    def contrast(self, *contrasts: Hypothesis, level: float = 0.95, adjust: str | None = None) -> DataFrame:
        """Estimate linear combinations of the terms, given as texts such as "x1 - x2" or as a matrix R.

        Returns:
            A row for each fit and contrast, with the columns of `tidy`. A contrast's text stands as its `term`.
        """
        names, weights, offsets = restrictions_of(contrasts, self._labels.coding)
        return self._estimates_table(names, self._contrast(weights, offsets, level)._asdict(), adjust)
