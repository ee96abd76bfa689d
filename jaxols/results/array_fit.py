"""The result of `ols`."""

import math
from collections.abc import Hashable, Sequence
from types import EllipsisType
from typing import NamedTuple, Self, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxols.arrays import batching, inputs
from jaxols.arrays.units import as_column, in_units
from jaxols.inference import diagnostics, linear
from jaxols.inference.basis import Model
from jaxols.inference.diagnostics import Diagnostics, Influence
from jaxols.inference.fitted import Fitted
from jaxols.inference.intervals import Prediction, prediction
from jaxols.inference.linear import Test
from jaxols.layouts.dense import Batch
from jaxols.messages import counted
from jaxols.results import permuting
from jaxols.results.description import Notes, column_name, times_in, what_was_found
from jaxols.results.lazy import lazy
from jaxols.results.pytrees import TreeOfStatistics
from jaxols.results.statistics import Contrast, check_restrictions
from jaxols.runtime import memory
from jaxols.runtime.chunks import map_fits
from jaxols.runtime.context import Array, Tree, cached_partial, is_traced, numpy_for, on_device, precision_for
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.alignment import check_order
from jaxols.runtime.outputs import OutputFormat
from jaxols.solver.layout import Layout, Terms
from jaxols.solver.state import Spec, with_intercept

_OneAxis: TypeAlias = ArrayLike | Sequence[int] | slice | EllipsisType | None
Index: TypeAlias = _OneAxis | tuple[_OneAxis, ...]


class _Rows(NamedTuple):
    """Rows laid out against the fits that they belong to."""

    layout: Layout
    fit: "Fit"
    count: int  # type: ignore[assignment]
    weights: Array | None

    def map(self, terms: Terms, model: Model, results: int) -> Tree:
        """So many `results` of `terms` for each row, as (rows, fits)."""
        if self.layout.host is not None:
            job = f"a result for {counted(self.count, 'row')} in each of {counted(self.layout.fits, 'fit')}"
            memory.require(8 * results * self.count * self.layout.fits, job, "Pass fewer rows at a time.")
        found = self.layout.map_rows(terms, model)
        with precision_for(found):
            return jax.tree.map(lambda array: array.T if self.count else array.T[:0], found)


@jax.tree_util.register_pytree_node_class
class Fit(TreeOfStatistics):
    """A batch of regressions: an immutable pytree whose leaves all begin with the batch's axes.

    Indexing it, as in `fit[3]` or `fit[fit.r2 > 0.5]`, gives those fits. If `ols` was given an `axis`, the methods
    take and give rows on that axis.
    """

    _notes: Notes

    def __init__(
        self, spec: Spec, fitted: Fitted, shape: tuple[int, ...], output_format: OutputFormat, notes: Notes
    ) -> None:
        super().__init__(spec, fitted, shape, output_format)
        self.__dict__["_notes"] = notes

    @property
    def _static(self) -> dict[str, Hashable]:
        return {"_spec": self._spec, "_notes": self._notes}

    @lazy
    def _leaves(self) -> Fitted:
        found = self._fitted.estimates._replace(p_value=None)  # the same leaves, however it was fitted
        return self._public(self._fitted._replace(estimates=found, state=self._model.solution, ready=None))

    @lazy
    def _fitted(self) -> Fitted:  # type: ignore[override]
        return self._leaves_with_fits_last()

    def _with_fitted(self, fitted: Fitted) -> Self:
        return type(self)(self._spec, fitted, self._shape, self._format, self._notes)

    def __getitem__(self, index: Index) -> Self:
        """Some of the fits, chosen as NumPy would choose from an array with the batch's shape."""
        count = math.prod(self._shape)
        with precision_for((self._fitted, index)):
            xp = jnp if is_traced(index) else np
            chosen = xp.arange(count).reshape(self._shape)[index]

            def take(leaf: Array) -> Array:
                is_shared = leaf.shape[-1] == 1 and count > 1 and chosen.size > 0
                if is_shared:
                    return leaf
                return numpy_for((leaf, chosen)).take(leaf, chosen.reshape(-1) % max(leaf.shape[-1], 1), -1)

            fitted = jax.tree.map(take, self._fitted._replace(state=self._model.solution, ready=None))
        output_format = self._format._replace(as_jax=True) if is_traced(index) else self._format
        return type(self)(self._spec, fitted, chosen.shape, output_format, self._notes)

    @property
    def _row_axis(self) -> int:
        """Where the rows go among the batch's axes. Indexing may have left too few for where they were."""
        axis = self._notes.axis
        count = len(self._shape)
        return axis if -count - 1 <= axis < count else -1

    def _per_row(self, tree: Tree) -> Tree:
        """As `_public`, for arrays (rows, fits), with the rows where those of y were."""
        found = self._public(tree)
        axis = self._row_axis
        return found if axis == -1 else jax.tree.map(lambda array: numpy_for(array).moveaxis(array, -1, axis), found)

    def __repr__(self) -> str:
        phrases = [f"batch {self._shape}, {counted(self._spec.terms, 'term')}"]
        if self._has_values:
            phrases += what_was_found(self._spec, self._notes, self._fitted.estimates)
        return f"<jaxols.Fit: {'; '.join(phrases)}>"

    def _per_fit(self, name: str, values: Array, core: int) -> Array:
        """An argument (..., core axes) with the fits last."""
        if inputs.batch_shape(**{"the fit": self._shape, name: values.shape[:-core]}) != self._shape:
            raise ValueError(f"{name} has batch axes {values.shape[:-core]}, but the fit has {self._shape}")
        with precision_for(values):
            return batching.flat(values.astype(float), core, self._shape).transpose(*range(1, core + 1), 0)

    def _functions(self, R: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
        given = meanings.numbers("R", R)
        q = meanings.as_numbers("q", q)
        terms = self._spec.terms
        R = given.whole().filled()
        if R.shape[-1:] != (terms,):
            first = ", the intercept first" if self._spec.intercept else ""
            raise ValueError(f"R needs a column for each of the {terms} terms{first}, but its shape is {R.shape}")
        if (names := self._notes.names) and all(isinstance(name, str) for name in names):  # numbers may be R's own
            check_order(given, with_intercept(self._spec.intercept, "Intercept", names))
        R = R[None] if R.ndim == 1 else R
        if q.ndim and q.shape[-1] not in (1, R.shape[-2]):
            raise ValueError(f"q needs a value for each of the {R.shape[-2]} rows of R, but its shape is {q.shape}")
        return self._per_fit("R", R, 2), self._per_fit("q", q.reshape(q.shape or (1,)), 1)

    def test(self, R: ArrayLike, q: ArrayLike = 0) -> Test:
        """The Wald F test of Rβ = q, under the fit's covariance. R is (restrictions, k) or (k,)."""
        weights, targets = self._functions(R, q)
        check_restrictions(weights)
        return self._public_tests(self._test(weights, targets))

    def contrast(self, R: ArrayLike, q: ArrayLike = 0, level: float = 0.95) -> Contrast:
        """Estimates of Rβ − q: (...) for R (k,), and (..., m) for R (m, k)."""
        result = self._contrast(*self._functions(R, q), level)
        if np.ndim(R) == 1:
            with precision_for(result):
                result = Contrast(*(a[0] for a in result))
        return self._public_tests(result)

    def anova(self, smaller: "Fit") -> Test:
        """The F test against a fit of some of the terms to the same rows. For a robust fit, use `test`."""
        if not isinstance(smaller, Fit) or smaller._shape != self._shape:
            raise ValueError(f"anova needs a smaller Fit of the same batch, {self._shape}, not {smaller!r}")
        if smaller._spec.terms >= self._spec.terms:
            raise ValueError("anova compares with a model of fewer terms: call it on the larger fit")
        if self._fitted.meat is not None or smaller._fitted.meat is not None:
            raise ValueError(
                "under a robust covariance the comparison is a Wald test, which must know the terms that were left "
                f"out. If they are the last ones, call fit.test(np.eye({self._spec.terms})[{smaller._spec.terms}:])"
            )
        return self._public_tests(self._compared_with(smaller._fitted.estimates))

    def vif(self) -> Array:
        """The variance inflation factors, (..., k). That of the intercept is NaN."""
        return self._public(map_fits(cached_partial(diagnostics.variance_inflation, self._spec), self._model))

    def _check_columns(self, data: inputs.Data) -> None:
        regressors = self._spec.terms - self._spec.intercept
        notes = self._notes
        if data.X.shape[-1] != regressors:
            raise ValueError(f"X needs the fit's {regressors} regressors, with no intercept, not shape {data.X.shape}")
        if notes.names is not None:
            check_order(data.X, notes.names)
        for position in times_in(data):
            if position not in notes.times:
                name = "y" if position == regressors else column_name(notes, position)
                raise TypeError(f"{name} holds times, but the fit was made on numbers")

    def _against(self, data: inputs.Data, weighted: bool) -> _Rows:
        self._check_columns(data)
        shape = inputs.batch_shape(**{"the fit": self._shape, "the rows": data.shape})
        fit = self
        if shape != self._shape:
            with precision_for(self._leaves):
                fit = jax.tree.map(lambda a: _broadcast(a, shape + a.shape[len(self._shape) :]), self)
            fit.__dict__["_format"] = self._format
        units = fit._fitted.units
        first = self._spec.intercept
        weights = data.weights if weighted else None
        arrays = [part.values for part in data.X.parts + data.y.parts], weights, fit._fitted
        with precision_for(arrays):
            if units is None:
                X = in_units(data.X, None, None)
                y = data.y.whole().filled()
            else:
                origin = units.origin.T.reshape(*shape, 1, self._spec.columns)
                X = in_units(data.X, origin[..., first:-1], units.ticks[first:-1, 0])
                y = in_units(as_column(data.y), origin[..., -1:], units.ticks[-1:, 0])[..., 0]
            y = _broadcast(y, shape + y.shape[-1:]) if on_device(arrays) else y
            layout = batching.layout_beside(self._spec, Batch(X, y, weights), shape, fit._fitted)
        return _Rows(layout, fit, data.rows, data.weights)

    def _own_data(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> inputs.Data:
        if self._notes.weighted and weights is None:
            raise ValueError("the weights are missing: this fit was made with weights, so pass them after X and y")
        return inputs.read(X, y, weights, axis=self._row_axis)

    def _against_own(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> tuple[_Rows, Model]:
        """The rows that were fitted, and the model without any fit that they turn out not to belong to."""
        rows = self._against(self._own_data(X, y, weights), weighted=True)
        return rows, diagnostics.model_of_own_rows(rows.layout, rows.fit._model)

    @overload
    def predict(
        self, X: ArrayLike, interval: None = None, level: float = 0.95, weights: ArrayLike | None = None
    ) -> Array: ...

    @overload
    def predict(
        self, X: ArrayLike, interval: str, level: float = 0.95, weights: ArrayLike | None = None
    ) -> Prediction: ...

    def predict(
        self, X: ArrayLike, interval: str | None = None, level: float = 0.95, weights: ArrayLike | None = None
    ) -> Array | Prediction:
        """Fitted values (..., m) for new rows X (..., m, p); NaN where the fit cannot tell.

        With `interval` "confidence" or "prediction", the result is a `Prediction` of `fitted`, `std_error`,
        `low` and `high`. A prediction interval takes the new rows' `weights`, which default to 1.
        """
        rows = self._against(
            inputs.read(X, inputs.NO_RESPONSE, weights, (), self._row_axis, len(self._shape) + 1), weighted=False
        )
        fit = rows.fit
        if interval is None:
            return fit._per_row(rows.map(linear.fitted_values, fit._model, 1))
        fitted, error = rows.map(linear.predict, fit._model, 6)
        weights = None if rows.weights is None else fit._per_fit("weights", rows.weights, 1)
        sigma = fit._fitted.estimates.sigma_test
        return fit._per_row(prediction(fitted, error, sigma, fit._critical(level), weights, interval))

    def augment(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Influence:
        """Fitted values, residuals and influence, (..., n), for the data that was fitted. Other data is refused."""
        rows, model = self._against_own(X, y, weights)
        return rows.fit._per_row(rows.map(diagnostics.influence, model, len(Influence._fields)))

    def diagnostics(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Diagnostics:
        """Tests of the residuals, and the condition number, for the data that was fitted. Other data is refused."""
        rows, model = self._against_own(X, y, weights)
        return rows.fit._public_tests(diagnostics.diagnose(rows.layout, model))

    def permute(
        self,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        term: int | str,
        permutations: int = 1000,
        seed: int = 0,
        blocks: ArrayLike | None = None,
        flip_signs: bool | None = None,
        progress: bool = True,
    ) -> permuting.Permuted:
        """Test one term by permutation, by Freedman and Lane's method, for responses that share a design.

        Args:
            X, y, weights: the data that was fitted. Other data is refused.
            term: its position in `coef`, where the intercept is 0; or the name of a column of X.
            permutations: how many times the residuals from the other terms are rearranged.
            seed: of the permutations. The same seed gives the same p-values on any device.
            blocks: (n,) labels. Rows are exchanged only within blocks; with `flip_signs`, whole blocks are flipped.
            flip_signs: flip the residuals' signs, and move no rows. That is the default only for the intercept.
            progress: whether long work shows a bar, in a terminal or a notebook.

        Returns:
            NumPy arrays with the batch's shape: `p_value`, and `p_adjusted`, which is family-wise over the responses.
        """
        data = self._own_data(X, y, weights)
        self._check_columns(data)
        options = permuting.Options(permutations, seed, flip_signs, progress)
        found = permuting.of_arrays(self._fitted, self._spec.intercept, self._notes.names, data, term, blocks, options)
        return permuting.Permuted(*(array.reshape(self._shape) for array in found))


def _broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    return numpy_for(array).broadcast_to(array, shape)
