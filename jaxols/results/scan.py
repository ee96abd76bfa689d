"""The result of `scan`."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxols.inference.multiple import adjusted
from jaxols.messages import counted
from jaxols.runtime import memory
from jaxols.runtime.intake.alignment import LabelledAxes
from jaxols.runtime.outputs import read_only
from jaxols.runtime.progress import progress_bar
from jaxols.scans import searches, shuffles
from jaxols.scans.basis import usable_weights
from jaxols.scans.predictors import Predictors
from jaxols.scans.responses import Family, Model, families
from jaxols.scans.searches import Found
from jaxols.scans.solving import Slopes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PAIR_BYTES, _ROW_BYTES = 56, 160  # of all the statistics as arrays, and of a row of `tidy` while it is made


class ScanLabels(NamedTuple):
    """What the arguments of a scan said of their axes."""

    predictors: Any  # a label for each, or None
    responses: Any
    rows: list[LabelledAxes]  # which the labels of `blocks` must agree with
    is_one: bool  # whether the responses were given as (n,)


def _labelled(labels: Any, positions: np.ndarray) -> Any:
    """The labels at some positions, or the positions if there are none. A position of −1 is missing."""
    import pandas as pd

    is_absent = positions < 0
    if labels is None:
        return pd.arrays.IntegerArray(positions, is_absent) if is_absent.any() else positions
    index = pd.Index(labels, tupleize_cols=False) if not isinstance(labels, pd.Index) else labels.to_flat_index()
    if not is_absent.any():
        return index.take(positions).array
    return (pd.array(index.to_numpy()) if index.dtype.kind in "iu" else index.array).take(positions, allow_fill=True)


class Scan:
    """The fits of m predictors against q responses. Each statistic is that of the predictor's term.

    The arrays are NumPy's, of shape (m, q), or (m,) if one response was given as (n,). They hold all pairs whatever
    `p_max` is, and are computed when the first is asked for. A constant or collinear predictor has NaN.
    """

    def __init__(
        self,
        predictors: Predictors,
        model: Model,
        responses: np.ndarray,
        labels: ScanLabels,
        p_max: float | None,
        progress: bool,
    ) -> None:
        self._predictors = predictors
        self._model = model
        self._responses = responses
        self._labels = labels
        self._p_max = p_max
        self._progress = progress
        self._counts = predictors.shape[0], len(responses)
        self._hits = None if p_max is None else self._find_hits(p_max)

    def __repr__(self) -> str:
        hits = "" if self._hits is None else f"; {counted(len(self._hits.response), 'hit')} with p ≤ {self._p_max:g}"
        return f"<jaxols.Scan: {self._size}, {counted(self._responses.shape[1], 'row')}{hits}>"

    @property
    def _size(self) -> str:
        return f"{counted(self._counts[0], 'predictor')} × {counted(self._counts[1], 'response')}"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `coef` and the other arrays."""
        return self._counts[:1] if self._labels.is_one else self._counts

    @property
    def p_max(self) -> float | None:
        """The largest p-value that `tidy` keeps, or None if it keeps all pairs."""
        return self._p_max

    def _families(self, all_complete: bool = False) -> list[Family]:
        """They hold a copy of the responses on the device, so they are not kept."""
        return list(families(self._model, self._responses, all_complete))

    def _bar(self, label: str) -> AbstractContextManager[Callable[[float], None]]:
        return progress_bar(label, self._progress)

    def _find_hits(self, p_max: float) -> Found:
        by_chance = self._counts[0] * self._counts[1] * p_max
        memory.require(_ROW_BYTES * by_chance, f"keeping the hits of {self._size}", "Pass a smaller p_max.")
        with self._bar("Scanning") as advance:
            return searches.hits(self._predictors, self._families(), self._counts[1], p_max, advance)

    def _require_all_pairs(self, pair_bytes: int) -> None:
        advice = "Pass p_max to scan and call tidy() for the hits alone, or call best()."
        memory.require(pair_bytes * self._counts[0] * self._counts[1], f"keeping all pairs of {self._size}", advice)

    @cached_property
    def _slopes(self) -> Slopes:
        self._require_all_pairs(_PAIR_BYTES)
        with self._bar("Scanning") as advance:
            return searches.everything(self._predictors, self._families(), self._counts[1], advance)

    def _public(self, array: np.ndarray) -> np.ndarray:
        return read_only(array.reshape(self.shape))

    @property
    def coef(self) -> np.ndarray:
        """The predictor's coefficient in each pair's fit."""
        return self._public(self._slopes.coef)

    @property
    def std_error(self) -> np.ndarray:
        """The classical standard error of each coefficient."""
        return self._public(self._slopes.std_error)

    @cached_property
    def t_value(self) -> np.ndarray:
        """Each coefficient over its standard error."""
        return self._public(self._slopes.t_value)

    @cached_property
    def log_p_value(self) -> np.ndarray:
        """The natural log of each p-value, which stays finite where that underflows to 0."""
        return self._public(searches.log_p_values(self._slopes))

    @cached_property
    def p_value(self) -> np.ndarray:
        """The two-sided p-value of each coefficient, on its own fit's degrees of freedom."""
        return self._public(np.exp(self.log_p_value))

    @property
    def nobs(self) -> np.ndarray:
        """The number of rows in each pair's fit."""
        return self._public(self._slopes.nobs)

    @property
    def df_resid(self) -> np.ndarray:
        """The residual degrees of freedom of each pair's fit."""
        return self._public(self._slopes.df)

    def _table(self, found: Found, log_p: np.ndarray | None = None) -> "pd.DataFrame":
        import pandas as pd

        slopes = found.slopes
        log_p = searches.log_p_values(slopes) if log_p is None else log_p
        columns = {
            "predictor": _labelled(self._labels.predictors, found.predictor.copy()),
            "response": _labelled(self._labels.responses, found.response.copy()),
            "coef": slopes.coef.copy(),
            "std_error": slopes.std_error.copy(),
            "t_value": slopes.t_value,
            "p_value": np.exp(log_p),
            "log_p_value": log_p.copy(),
            "nobs": slopes.nobs.astype(np.int64),
        }
        return pd.DataFrame(columns, copy=False)

    def p_adjusted(self, method: str = "bh") -> np.ndarray:
        """`p_value`, adjusted for testing all the pairs that have one. `method` is "bh", "holm" or "bonferroni"."""
        return self._public(adjusted(self.p_value.reshape(-1), method, (0,)))

    def tidy(self, adjust: str | None = None) -> "pd.DataFrame":
        """The pairs with a p-value of at most `p_max`, or without one all pairs, by predictor and then response.

        Args:
            adjust: "bh", "holm" or "bonferroni" adds `p_adjusted`, for all the pairs as one family. With `p_max`,
                all m × q count as tests, and a "bh" value that needs the other pairs' p-values is an upper bound.

        Returns:
            A pandas table of `predictor`, `response`, `coef`, `std_error`, `t_value`, `p_value`, `log_p_value` and
            `nobs`. The first two are labels if the input has them, and else positions.
        """
        table = self._all_pairs() if self._hits is None else self._table(self._hits)
        if adjust is None:
            return table
        tests = None if self._hits is None else math.prod(self._counts)
        return table.assign(p_adjusted=adjusted(table["p_value"].to_numpy(), adjust, (0,), tests))

    def _all_pairs(self) -> "pd.DataFrame":
        self._require_all_pairs(_ROW_BYTES)
        slopes = Slopes(*(array.reshape(-1) for array in self._slopes))
        predictor, response = np.indices(self._counts).reshape(2, -1)
        return self._table(Found(predictor, response, slopes), self.log_p_value.reshape(-1))

    @cached_property
    def _best(self) -> Found:
        count = self._counts[1]
        with self._bar("Scanning") as advance:
            found = searches.strongest(self._predictors, self._families(), count, advance)
        best = Found(np.full(count, -1), np.arange(count), Slopes.undefined(count))
        best.predictor[found.response] = found.predictor
        best.slopes.assign(found.response, found.slopes)
        return best

    def best(self, permutations: int | None = None, seed: int = 0, *, blocks: Any = None) -> "pd.DataFrame":
        """Each response's strongest predictor: the one with the least p-value, or the first of those that tie.

        Args:
            permutations: how many times to permute each response's residuals from the covariates, and scan again.
            seed: of the permutations. The same seed gives the same p-values, however the predictors are stored.
            blocks: (n,) labels. Rows are exchanged only with others of their block.

        Returns:
            A row for each response, whatever `p_max` is, with the columns of `tidy`; NaN if it has no p-values.
            Permutations add `p_adjusted`, family-wise over the predictors: (1 + the permutations in which some
            predictor is as strong) / (1 + permutations).
        """
        if permutations is None:
            if blocks is not None or seed != 0:
                raise ValueError("seed and blocks are for permutations: pass permutations too, such as 1000")
            return self._table(self._best)
        shuffles.check_draws(permutations, seed)
        is_used = usable_weights(self._model.covariates, self._model.weights) > 0
        codes = shuffles.block_codes(blocks, len(is_used), self._labels.rows)
        drawn = shuffles.draw(permutations, seed, is_used, codes, flips=False)
        best = self._best
        with self._bar("Permuting") as advance:
            counts = searches.exceedances(self._predictors, self._families(True), best.slopes, drawn, advance)
        adjusted = np.where(best.predictor < 0, np.nan, shuffles.p_from_counts(counts, permutations))
        return self._table(best).assign(p_adjusted=adjusted)

    def plot(self, kind: str = "hits") -> "Figure":
        """Draw the p-values, and return the matplotlib figure.

        Args:
            kind: "hits" for −log₁₀ p against the predictor's position, of the pairs in `tidy`; or "qq" for all
                p-values against those that chance would give, which needs all pairs.
        """
        from jaxols.results.plots import scans

        if kind == "qq":
            return scans.plot_quantiles(self.log_p_value.reshape(-1), self._size)
        if kind != "hits":
            raise ValueError(f"kind must be 'hits' or 'qq', not {kind!r}")
        if self._hits is None:
            predictor = np.repeat(np.arange(self._counts[0]), self._counts[1])
            log_p = self.log_p_value.reshape(-1)
        else:
            predictor = self._hits.predictor
            log_p = searches.log_p_values(self._hits.slopes)
        return scans.plot_hits(predictor, log_p, self._counts, self._p_max, self._labels.predictors, self._size)
