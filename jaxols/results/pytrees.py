"""Results of arrays as pytrees, so that JAX's transforms can take and return them."""

import math
from collections.abc import Hashable
from typing import Self

import jax
import numpy as np

from jaxols.results.lazy import lazy
from jaxols.results.statistics import Statistics
from jaxols.runtime.context import Array, Tree, is_traced, precision_for
from jaxols.runtime.outputs import OutputFormat, read_only


class TreeOfStatistics(Statistics):
    """It is held with its fits last, or as the leaves that a transform gave it. Each form yields the other.

    The leaves are a tree that has `estimates`, with the batch's axes first.
    """

    _leaves: Tree

    @property
    def _static(self) -> dict[str, Hashable]:
        """The attributes that are not arrays."""
        raise NotImplementedError

    def tree_flatten(self) -> tuple[tuple[Tree], Hashable]:
        """The arrays and what is static about them, for JAX's transforms."""
        return (self._leaves,), tuple(self._static.items())

    @classmethod
    def tree_unflatten(cls, static: tuple[tuple[str, Hashable], ...], children: tuple[Tree]) -> Self:
        """The result that `tree_flatten` took apart, with these arrays."""
        result = object.__new__(cls)
        result.__dict__.update(static, _leaves=children[0], _traced=is_traced(children))
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (type(self), tuple(self._static.items()), jax.tree.map(np.asarray, self._leaves))

    @lazy
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._leaves.estimates.sigma.shape

    @lazy
    def _format(self) -> OutputFormat:  # type: ignore[override]
        sigma = self._leaves.estimates.sigma
        return OutputFormat.for_inputs(sigma, sigma.dtype == np.float32)

    def _leaves_with_fits_last(self) -> Tree:
        shape = self._shape

        def fits_last(leaf: Array) -> Array:
            leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
            leaf = leaf.reshape(math.prod(shape), *leaf.shape[len(shape) :])
            return leaf.transpose(*range(1, leaf.ndim), 0)

        with precision_for(self._leaves):
            return jax.tree.map(fits_last, self._leaves)

    @property
    def _has_values(self) -> bool:
        """Under a transform, or from `jax.eval_shape`, the leaves have none."""
        status = (self.__dict__.get("_fitted") or self._leaves).estimates.status
        is_here = isinstance(status, np.ndarray | np.generic) or getattr(status, "is_fully_addressable", False)
        return not self._traced and is_here and status.dtype == np.int8


def _unpickled(
    kind: type[TreeOfStatistics], static: tuple[tuple[str, Hashable], ...], leaves: Tree
) -> TreeOfStatistics:
    return kind.tree_unflatten(static, (jax.tree.map(read_only, leaves),))
