"""What the solver knows about each fit. Every array has the fits on its last axis.

Z = [X y] is the design (an intercept first, as a column of ones) beside the response. The solver works
on (Z − shift)·scale with weights w·weight_scale, where scales are powers of two, and looks for the unit
upper triangular U that makes its columns orthogonal.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime.context import Array, OptionalArray
from jaxols.solver.blocks import Block

Item = TypeVar("Item")

ALIASED = 1e-10
"""A column is aliased when earlier ones leave less than this share of its centred norm."""


class Spec(NamedTuple):
    """What is fixed for a batch of fits, and so compiled in."""

    intercept: bool
    rounding: tuple[float, ...]  # the relative rounding of each column of Z, as it was given
    platform: str
    single: bool = False  # float32 accuracy is enough
    trusted: float = 1e3  # see Limits

    @property
    def terms(self) -> int:
        return len(self.rounding) - 1

    @property
    def columns(self) -> int:
        return len(self.rounding)

    @property
    def dtype(self) -> np.dtype:
        """The working type: float64, unless a caller's transform forbids it or a TPU can do without."""
        fast = self.single and self.platform == "tpu"
        return jax.dtypes.canonicalize_dtype(np.float32 if fast else np.float64)


class Limits(NamedTuple):
    """The solver's thresholds in one floating-point type."""

    eps: float
    huge: float  # squared norms between 1 / huge and huge can be multiplied safely
    trusted: float  # a pass that amplifies rounding by less is the last
    usable: float  # a pivot that amplifies rounding by more is noise

    @classmethod
    def of(cls, spec: Spec, dtype: np.dtype) -> "Limits":
        if dtype == np.float32:
            return cls(eps=2.0**-23, huge=2.0**42, trusted=30, usable=2.0**14)
        trusted = 1e7 if spec.single else spec.trusted
        if spec.platform == "tpu":  # float64 is a pair of float32s there
            return cls(eps=2.0**-46, huge=2.0**42, trusted=trusted, usable=1e10)
        return cls(eps=2.0**-52, huge=2.0**340, trusted=trusted, usable=1e12)


class Rows(NamedTuple):
    """Tiles of Z as given."""

    values: Block
    weights: OptionalArray = None
    valid: OptionalArray = None  # rows that are False may hold anything


class Scaling(NamedTuple):
    """The shift and scales of Z. None is no shift, or a scale of 1."""

    shift: OptionalArray = None  # (k, fits)
    scale: OptionalArray = None  # (k, fits)
    weight_scale: OptionalArray = None


class Sums(NamedTuple):
    """What a pass with U = I adds up."""

    gram: Array
    nobs: OptionalArray  # None when it is the Gram matrix's first entry
    log_weight: OptionalArray
    magnitude: OptionalArray  # (k, fits): Σ|z|, which tells zeros from squares that underflowed
    weight: OptionalArray


class Trial(NamedTuple):
    """Some coefficients, with XᵀWr and rᵀWr for their residuals r."""

    coef: Array
    products: Array  # (k, fits)


class Absorbed(NamedTuple):
    """What taking effects out of the columns cost them, before the solver saw them."""

    rank: Array  # of the effects' dummies
    nested: Array  # the part of that rank which clustered errors do not count
    noise: Array  # (p, fits): bounds on the norms of the errors left in the terms, with no shift or scale


class FirstPass(NamedTuple):
    scaling: Scaling
    sums: Sums
    trial: Trial | None = None  # of the coefficients that these sums give, if the RSS needed one
    absorbed: Absorbed | None = None


class Todo(IntEnum):
    """The next step for a fit. It takes them in this order, skipping those it does not need."""

    RECENTRE = 3
    REPEAT = 2
    REFINE = 1
    NOTHING = 0


class Factorisation(NamedTuple):
    """The factorisation of X, which responses can share."""

    shift: Array  # (p, fits)
    scale: Array  # (p, fits)
    weight_scale: Array
    upper: Array  # (p, p, fits): U. An aliased term's column is the dependency that aliases it
    norms: Array  # (p, fits): squared norms of the columns of XU, and 0 for an aliased term
    spread: Array  # (p, fits): squared norms of the columns of X, centred if there is an intercept
    noise: Array  # (p, fits): squared norms of their rounding errors
    nobs: Array
    log_weight: Array
    absorbed: Absorbed | None = None

    @property
    def kept(self) -> Array:
        return self.norms > 0

    @property
    def rank(self) -> Array:
        return self.kept.sum(0, dtype=self.nobs.dtype)

    @property
    def room(self) -> Array:
        """The most terms that the rows can determine."""
        return self.nobs if self.absorbed is None else self.nobs - self.absorbed.rank

    @property
    def df_resid(self) -> Array:
        return self.room - self.rank


class Response(NamedTuple):
    shift: Array
    scale: Array
    coef: Array  # (p, fits), in the solver's scaling; 0 for an aliased term
    intercept: Array  # with the shifts undone: kept apart, as undoing them cancels digits
    rss: Array
    tss: Array


class Solution(NamedTuple):
    design: Factorisation
    response: Response
    todo: Array

    @property
    def scaling(self) -> Scaling:
        design, response = self.design, self.response
        return Scaling(beside(design.shift, response.shift), beside(design.scale, response.scale), design.weight_scale)

    def solved(self, spec: Spec) -> "Solution":
        return self

    def judged(self, spec: Spec) -> "Solution":
        return self


def with_intercept(intercept: bool, first: Item, others: Iterable[Item]) -> tuple[Item, ...]:
    """Something for each term: `first` for any intercept, and then the `others`."""
    return (first, *others) if intercept else tuple(others)


def beside(terms: Array, response: Array) -> Array:
    """Per-term values (p, fits) followed by the response's, as (k, fits)."""
    (fits,) = jnp.broadcast_shapes(terms.shape[1:], response.shape)
    return jnp.concatenate([jnp.broadcast_to(terms, (len(terms), fits)), jnp.broadcast_to(response, (1, fits))])
