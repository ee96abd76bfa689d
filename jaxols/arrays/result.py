"""The result of `ols`."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxols.arrays import batching, inputs
from jaxols.arrays.units import in_units
from jaxols.inference import diagnostics, linear
from jaxols.inference.diagnostics import Diagnostics, Influence
from jaxols.inference.fitting import Fitted
from jaxols.inference.linear import Test
from jaxols.inference.statistics import Contrast, Statistics, check_restrictions, lazy, prediction
from jaxols.runtime.chunks import each
from jaxols.runtime.context import Array, Tree, bind, computing, is_traced, on_device
from jaxols.runtime.outputs import Delivery
from jaxols.solver.state import Spec


class _Rows(NamedTuple):
    """Rows laid out against the fits that they belong to."""

    flat: batching.Flat
    fit: "Fit"

    def public(self, tree: Tree) -> Tree:
        with computing(tree):
            return self.fit._public(jax.tree.map(lambda array: array.T, tree))


@jax.tree_util.register_pytree_node_class
class Fit(Statistics):
    """A batch of regressions: an immutable pytree whose leaves all begin with the batch's axes."""

    # A fit is held with its fits last, or as the leaves that a transform gave it. Each yields the other.

    def tree_flatten(self) -> tuple[tuple[Fitted], Spec]:
        return (self._leaves,), self._spec

    @classmethod
    def tree_unflatten(cls, spec: Spec, children: tuple[Fitted]) -> "Fit":
        fit = object.__new__(cls)
        fit.__dict__.update(_spec=spec, _leaves=children[0], _traced=is_traced(children))
        return fit

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit.tree_unflatten, (self._spec, (jax.tree.map(np.asarray, self._leaves),))

    @lazy
    def _leaves(self) -> Fitted:
        found = self._fitted.estimates._replace(p_value=None)  # the same leaves, however it was fitted
        return self._public(self._fitted._replace(estimates=found, state=self._model.solution, ready=None))

    @lazy
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._leaves.estimates.sigma.shape

    @lazy
    def _fitted(self) -> Fitted:  # type: ignore[override]
        shape = self._shape

        def fits_last(leaf: Array) -> Array:
            leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
            leaf = leaf.reshape(math.prod(shape), *leaf.shape[len(shape) :])
            return leaf.transpose(*range(1, leaf.ndim), 0)

        with computing(self._leaves):
            return jax.tree.map(fits_last, self._leaves)

    @lazy
    def _deliver(self) -> Delivery:  # type: ignore[override]
        sigma = self._leaves.estimates.sigma
        return Delivery.for_inputs(sigma, sigma.dtype == np.float32)

    def __repr__(self) -> str:
        return f"<jaxols.Fit: batch {self._shape}, {self._spec.terms} terms>"

    def _per_fit(self, name: str, values: Array, core: int) -> Array:
        """An argument (..., core axes) with the fits last."""
        if inputs.batch_shape(**{"the fit": self._shape, name: values.shape[:-core]}) != self._shape:
            raise ValueError(f"{name} has batch axes {values.shape[:-core]}, but the fit has {self._shape}")
        with computing(values):
            return batching.flat(values.astype(float), core, self._shape).transpose(*range(1, core + 1), 0)

    def _functions(self, R: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
        R, q, terms = inputs.as_array("R", R), inputs.as_array("q", q), self._spec.terms
        if R.shape[-1:] != (terms,):
            first = ", the intercept first" if self._spec.intercept else ""
            raise ValueError(f"R needs a column for each of the {terms} terms{first}, but its shape is {R.shape}")
        R = R[None] if R.ndim == 1 else R
        if q.ndim and q.shape[-1] not in (1, R.shape[-2]):
            raise ValueError(f"q needs a value for each of the {R.shape[-2]} rows of R, but its shape is {q.shape}")
        return self._per_fit("R", R, 2), self._per_fit("q", q.reshape(q.shape or (1,)), 1)

    def test(self, R: ArrayLike, q: ArrayLike = 0) -> Test:
        """The Wald F test of Rβ = q, under the fit's covariance. R is (restrictions, k) or (k,)."""
        weights, targets = self._functions(R, q)
        check_restrictions(weights)
        return self._public(self._test(weights, targets))

    def contrast(self, R: ArrayLike, q: ArrayLike = 0, level: float = 0.95) -> Contrast:
        """Estimates of Rβ − q: (...) for R (k,), and (..., m) for R (m, k)."""
        result = self._contrast(*self._functions(R, q), level)
        with computing(result):
            return self._public(Contrast(*(a[0] for a in result)) if np.ndim(R) == 1 else result)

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
        return self._public(each(linear.compare, self._fitted.estimates, smaller._fitted.estimates))

    def vif(self) -> Array:
        """Variance inflation factors, (..., k). NaN for the intercept."""
        return self._public(each(bind(diagnostics.variance_inflation, self._spec), self._model))

    def _against(self, X: ArrayLike, y: ArrayLike | None, weights: ArrayLike | None) -> _Rows:
        X = inputs.as_array("X", X)
        inputs.check_regressors(X)
        regressors = self._spec.terms - self._spec.intercept
        if X.shape[-1] != regressors:
            raise ValueError(f"X needs the fit's {regressors} regressors, with no intercept, not shape {X.shape}")
        X, y, weights, shape = inputs.checked(X, np.zeros(X.shape[-2], np.float32) if y is None else y, weights)
        shape, fit = inputs.batch_shape(**{"the fit": self._shape, "the rows": shape}), self
        if shape != self._shape:
            with computing(self._leaves):
                fit = jax.tree.map(lambda a: _broadcast(a, shape + a.shape[len(self._shape) :]), self)
            fit.__dict__["_deliver"] = self._deliver
        units, intercept = fit._fitted.units, self._spec.intercept
        with computing((X, y, weights, fit._fitted)):
            if units is not None:
                origin = units.origin.T.reshape(*shape, 1, -1)
                X = in_units(X, origin[..., intercept:-1], units.ticks[intercept:-1, 0])
                y = in_units(y[..., None], origin[..., -1:], units.ticks[-1:, 0])[..., 0]
            elif X.dtype.kind in "mM":
                raise TypeError("X holds times, but the fit was made on numbers")
            device = on_device((X, y, weights, fit._fitted))
            y = _broadcast(y, shape + y.shape[-1:]) if device else y
            return _Rows(batching.flatten(self._spec, X, y, weights, shape, device), fit)

    def predict(
        self, X: ArrayLike, interval: str | None = None, level: float = 0.95, weights: ArrayLike | None = None
    ) -> Any:
        """Fitted values (..., m) for new rows X (..., m, p); NaN where the fit cannot tell.

        With `interval` "confidence" or "prediction", the result is a `Prediction` of `fitted`, `std_error`,
        `low` and `high`. A prediction interval takes the new rows' `weights`, which default to 1.
        """
        rows = self._against(X, None, None)
        fit, layout = rows.fit, rows.flat.layout
        if interval is None:
            return rows.public(layout.map(linear.fitted_values, fit._model))
        fitted, error = layout.map(linear.predict, fit._model)
        if weights is not None:
            weights = inputs.as_array("weights", weights)
            inputs.check_rows("weights", weights, inputs.as_array("X", X))
            inputs.check_weights(weights)
            weights = fit._per_fit("weights", weights, 1)
        with computing(fitted):
            sigma = fit._fitted.estimates.sigma
            return fit._public(prediction(fitted.T, error.T, sigma, fit._critical(level), weights, interval))

    def augment(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Influence:
        """Fitted values, residuals and influence, (..., n), for the data that was fitted."""
        rows = self._against(X, y, weights)
        return rows.public(rows.flat.layout.map(diagnostics.influence, rows.fit._model._replace(meat=None)))

    def diagnostics(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Diagnostics:
        """Tests of the residuals, and the condition number, for the data that was fitted."""
        rows = self._against(X, y, weights)
        return rows.fit._public(diagnostics.diagnose(rows.flat.layout, rows.fit._model))


def _broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    return (jnp if on_device(array) else np).broadcast_to(array, shape)
