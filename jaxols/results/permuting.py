"""Permutation tests of one term in the fits of many responses, from arrays and from tables."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxols.arrays.inputs import Data
from jaxols.inference.fitted import Fitted
from jaxols.messages import quoted, some
from jaxols.runtime.context import is_traced
from jaxols.runtime.intake.alignment import LabelledAxes
from jaxols.runtime.intake.given import Axis, Given
from jaxols.runtime.progress import progress_bar
from jaxols.scans import conversion, freedman_lane, shuffles
from jaxols.scans.basis import usable_weights
from jaxols.scans.freedman_lane import Design
from jaxols.solver.state import with_intercept

if TYPE_CHECKING:
    from jaxols.tables.frames import Column
    from jaxols.tables.in_memory import InMemory
    from jaxols.tables.sources import Table


class Permuted(NamedTuple):
    """The p-values of a permutation test, with the shape of the batch. A fit that has no t has NaN."""

    p_value: np.ndarray
    """(1 + the permutations in which the response's own |t| is as large) / (1 + permutations)."""

    p_adjusted: np.ndarray
    """The same for the largest |t| of all responses, which holds the chance of any false finding to the level."""


class Options(NamedTuple):
    """The arguments of `permute` that say how rows are rearranged."""

    permutations: int
    seed: int
    flip_signs: bool | None
    progress: bool

    def check(self, fitted: Fitted) -> None:
        """Refuse options that are out of range, and fits whose t is not the one that is permuted."""
        shuffles.check_draws(self.permutations, self.seed)
        if not (self.flip_signs is None or isinstance(self.flip_signs, bool | np.bool_)):
            raise TypeError(f"flip_signs must be True or False, not {self.flip_signs!r}")
        if is_traced(fitted):
            raise TypeError("permute cannot run under jit, vmap or grad")
        if fitted.meat is not None:
            raise ValueError(
                "permute compares classical t values, so it would ignore this fit's covariance. Fit again without cov; "
                "for clusters pass blocks, and for unequal variances flip_signs=True"
            )
        if fitted.prior is not None:
            raise ValueError(
                "permute compares ordinary t values, not moderated ones: call it on the fit as it was made"
            )


def _position(term: Any, names: Sequence[Any], terms: int) -> int:
    """`names` may be empty, if the terms have none."""
    if isinstance(term, str) and term in names:
        return list(names).index(term)
    if isinstance(term, Integral) and not isinstance(term, bool) and -terms <= int(term) < terms:
        return int(term) % terms
    known = f"one of {some(names, 10)}, or " if names else ""
    raise ValueError(f"term must be {known}a position in coef, from 0 to {terms - 1}, not {quoted(term)}")


def _term_names(columns: Sequence[Any] | None, intercept: bool) -> list[Any]:
    if not columns:
        return []
    return list(with_intercept(intercept, "Intercept", columns))


def _flips(design: Design, blocks: np.ndarray | None, asked: bool | None) -> bool:
    """Whether signs are flipped. Permutations cannot test a term that they leave as it is."""
    column = design.columns[design.weights > 0, design.term]
    is_constant = bool((column == column[:1]).all())
    if asked or (asked is None and is_constant):
        return True
    if not design.kept[:, design.term].any():
        return False
    if is_constant:
        raise ValueError("permuting rows does not change a mean, so this term needs flip_signs=True")
    if blocks is not None:
        _, first, block = np.unique(blocks[design.weights > 0], return_index=True, return_inverse=True)
        if (column == column[first][block]).all():
            raise ValueError(
                "the term is constant within each block, so exchanging rows within them cannot test it. "
                "Pass flip_signs=True, which flips whole blocks"
            )
    return False


def _tested(
    design: Design, blocks: np.ndarray | None, options: Options, advance: Callable[[float], None]
) -> tuple[Permuted, np.ndarray]:
    """The p-values, and the sizes of the partial correlations."""
    if not design.kept[:, design.term].any():
        undefined = np.full((3, len(design.responses)), np.nan)
        return Permuted(*undefined[:2]), undefined[2]
    flips = _flips(design, blocks, options.flip_signs)
    drawn = shuffles.draw(options.permutations, options.seed, design.weights > 0, blocks, flips)
    correlation, *counts = freedman_lane.exceedances(design, drawn, advance)
    return Permuted(*(shuffles.p_from_counts(count, options.permutations) for count in counts)), correlation


def _design(
    X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None, intercept: bool, term: int, coef: np.ndarray
) -> Design:
    columns = np.column_stack([np.ones(len(X)), X]) if intercept else X
    return Design(columns, intercept, term, usable_weights(X, weights), Y, ~np.isnan(coef))


def of_arrays(
    fitted: Fitted,
    intercept: bool,
    names: Sequence[Any] | None,
    data: Data,
    term: Any,
    blocks: Any,
    options: Options,
) -> Permuted:
    """The test for a fit by `ols` of this `data`, whose columns have these `names`. The arrays are (fits,)."""
    options.check(fitted)
    found = fitted.estimates
    rows = data.y.shape[-1]
    coef = np.asarray(found.coef).T
    error = np.asarray(found.std_error).T
    if np.prod(data.X.shape[:-2]) != 1 or (data.weights is not None and data.weights.size != rows):
        raise ValueError("permute is for many responses that share one design: X must be (n, p), and weights (n,)")
    if np.prod(data.shape) != len(coef):
        raise ValueError(f"permute needs the data that was fitted, but y has the batch {data.shape}")
    term = _position(term, _term_names(names, intercept), coef.shape[1])
    codes = shuffles.block_codes(blocks, rows, [LabelledAxes("X", data.X.axes[-2:-1], (rows,))])
    X = Given("X", tuple(part.map(lambda array: array.reshape(array.shape[-2:])) for part in data.X.parts))
    X, Y = conversion.as_floats(X, data.y, intercept and term != 0)
    weights = None if data.weights is None else np.asarray(data.weights).reshape(-1)
    design = _design(X, Y.reshape(-1, rows), weights, intercept, term, coef)
    with progress_bar("Permuting", options.progress) as advance:
        result, correlation = _tested(design, codes, options, advance)
    with np.errstate(all="ignore"):
        df = np.asarray(found.nobs) - np.asarray(found.rank)
        differs = np.abs(correlation - 1 / np.sqrt(1 + df * (error[:, term] / coef[:, term]) ** 2)) > 1e-3
    # Where the fit is exact to rounding, its t is noise.
    if (differs & (np.asarray(found.r2) < 1 - 1e3 * np.finfo(np.asarray(found.coef).dtype).eps)).any():
        raise ValueError("permute needs the data that was fitted, but X and y give other t values than the fit has")
    return result


def _blocks_of(table: "InMemory", blocks: Any) -> np.ndarray | None:
    from jaxols.tables.request import check_column

    if not isinstance(blocks, str):
        axes = () if table.frame.index is None else (Axis(table.frame.index),)
        return shuffles.block_codes(blocks, len(table.frame), [LabelledAxes("data", axes, (len(table.frame),))])
    frame = table.frame.including([blocks])
    check_column("blocks", blocks, frame.names)
    return shuffles.block_codes(frame.column(blocks), len(frame), [])


def of_table(table: "Table", fitted: Fitted, term: Any, blocks: Any, options: Options) -> dict[str, "Column"]:
    """The columns of the test's table, with a value for each fit of the `table`. Each group is tested apart."""
    from jaxols.tables.frames import Picked  # only now, as fits of arrays do not load the dataframe libraries
    from jaxols.tables.in_memory import InMemory
    from jaxols.tables.shared_designs import rows_of_groups

    options.check(fitted)
    if table.request.formula.is_projected:
        raise ValueError(
            "permute takes no absorbed effects or instruments: write an effect as C(name), and pass blocks"
        )
    if table.request.weight_matrix:
        raise ValueError("permute is for responses that share their weights, but these have a matrix of them")
    if not isinstance(table, InMemory):
        raise ValueError("permute needs the rows in memory, but this table was read in parts: load it and fit again")
    source, spec = table.design, table.spec
    term = _position(term, table.coding.terms, len(table.coding.terms))
    codes = _blocks_of(table, blocks)
    coef = np.asarray(fitted.estimates.coef).T
    if term == 0 and spec.intercept and table.origins:
        raise ValueError("permute cannot test the intercept beside times or very large integers: subtract an origin")
    parts = []
    with progress_bar("Permuting", options.progress) as advance:
        for group, rows in enumerate(rows_of_groups(source, table.groups.labels, None)):
            X = np.empty((spec.terms - spec.intercept, len(rows)))
            source.fill_regressors(rows, X)
            Y = source.responses if len(rows) == source.rows else source.responses.take(rows, 1)
            weights = None if source.weights is None else source.weights[rows]
            design = _design(
                X.T, Y, weights, spec.intercept, term, coef[source.stacking.fits_of(np.array([group]))[:, 0]]
            )
            own = None if codes is None else codes[rows]
            parts.append(_tested(design, own, options, lambda share: advance(share / table.group_count))[0])
    result = Permuted(*np.concatenate([np.zeros((2, 0)), *parts], 1))
    error = np.asarray(fitted.estimates.std_error)[term]
    with np.errstate(all="ignore"):
        estimates = {"coef": coef[:, term].copy(), "t_value": coef[:, term] / error}
    return {"term": Picked(table.coding.terms, np.full(len(coef), term)), **estimates, **result._asdict()}
