"""The result of `rolling_ols`."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, NoReturn

import jax

from jaxols.estimators.windows.reports import Found
from jaxols.inference.fitted import Fitted
from jaxols.messages import counted
from jaxols.results.description import Notes, what_was_found
from jaxols.results.lazy import lazy
from jaxols.results.pytrees import TreeOfStatistics
from jaxols.runtime.context import Array
from jaxols.runtime.outputs import OutputFormat
from jaxols.solver.state import Spec


class Settings(NamedTuple):
    """What all the windows share."""

    spec: Spec
    notes: Notes
    options: str  # the arguments that shaped the windows, as text


@jax.tree_util.register_pytree_node_class
class RollingStatistics(TreeOfStatistics):
    """The statistics of the window that ends at each row, as `rolling_ols` returns them.

    They are those of a `Fit` but for `vcov`: `coef`, `std_error` and `p_value` are (..., n, k), and `r2`, `nobs` and
    `status` are (..., n). This is an immutable pytree whose leaves all begin with (..., n), so a function under `jit`
    or `vmap` can return it, and `jax.tree.map` can pick windows from it.

    >>> import jax, jaxols
    >>> windows = jaxols.rolling_ols([[1], [2], [3], [4]], [1, 2, 4, 8], window=3)
    >>> jax.tree.map(lambda leaf: leaf[-1], windows).coef.round(2).tolist()
    [-4.33, 3.0]
    """

    _settings: Settings

    def __init__(self, settings: Settings, found: Found, shape: tuple[int, ...], output_format: OutputFormat) -> None:
        super().__init__(settings.spec, Fitted(found.estimates, None), shape, output_format)
        self.__dict__.update(_settings=settings, _found=found)

    @property
    def _static(self) -> dict[str, Hashable]:
        return {"_spec": self._spec, "_settings": self._settings}

    def __dir__(self) -> Iterable[str]:
        return [name for name in super().__dir__() if name != "vcov"]

    def __repr__(self) -> str:
        phrases = [f"batch {self._shape}, {counted(self._spec.terms, 'term')}", self._settings.options]
        if self._has_values:
            phrases += what_was_found(self._spec, self._settings.notes, self._fitted.estimates)
        return f"<jaxols rolling fits: {'; '.join(phrases)}>"

    @property
    def vcov(self) -> NoReturn:  # type: ignore[override]
        """Not available: this holds neither the windows' matrices nor their rows. A `RollingFit` has it."""
        raise AttributeError("rolling_ols keeps no covariance matrices; the result of jaxols.rolling has vcov")

    @lazy
    def n_lags(self) -> Array:
        """The number of lags that each window chose under `HAC("auto")`."""
        if self._found.lags is None:
            raise AttributeError('only a fit with cov=HAC("auto") has n_lags')
        return self._public(self._found.lags)

    @lazy
    def _leaves(self) -> Found:
        return self._public(self._found)

    @lazy
    def _found(self) -> Found:
        return self._leaves_with_fits_last()

    @lazy
    def _fitted(self) -> Fitted:  # type: ignore[override]
        return Fitted(self._found.estimates, None)

    @lazy
    def _overall(self) -> tuple[Array, Array]:
        return self._overall_from(self._goodness.f_value if self._found.f_value is None else self._found.f_value)
