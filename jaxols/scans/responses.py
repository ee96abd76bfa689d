"""The responses of a scan, in families that share a basis, and in blocks that fit one product."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from jaxols.runtime.context import Array, cached_partial
from jaxols.runtime.threads import in_parallel
from jaxols.scans import devices, screening
from jaxols.scans.basis import Basis, basis_of, by_pattern, incomplete_lines, residuals, usable_weights
from jaxols.scans.profiles import Probes, probes_of
from jaxols.scans.screening import Coarse, Gaps

FEW = 4
"""So many responses are multiplied with the predictors while those are first read, with no screen."""

LEAST_SHARE = 1e-8
"""If the basis leaves less of a response's squared length, its residuals have lost too many digits."""

_MOSTLY_PRESENT = 0.3  # if a response lacks more of its rows, the screen's bound is too loose to help
_FEW_PATTERNS = 8


class Solved(Protocol):
    """What a scan reads of the solver's fits."""

    @property
    def coef(self) -> Array: ...
    @property
    def std_error(self) -> Array: ...
    @property
    def nobs(self) -> Array: ...
    @property
    def df_resid(self) -> Array: ...
    @property
    def sigma(self) -> Array: ...
    @property
    def r2(self) -> Array: ...


class Model(NamedTuple):
    """What every fit of a scan shares."""

    covariates: np.ndarray  # (rows, c)
    weights: np.ndarray | None
    rounding: float  # relative, of the covariates as they were given
    solver: Callable[..., Solved]  # `ols`

    def basis(self, weights: np.ndarray) -> Basis:
        """The basis of the intercept and those covariates that the solver keeps, with these `weights`."""
        covariates = self.covariates
        basis, is_sound = basis_of(covariates, weights, True)
        if is_sound or not weights.any():
            return basis
        kept = ~np.isnan(np.asarray(self.solver(covariates, np.zeros(len(weights)), weights).coef)[1:])
        return basis_of(covariates[:, kept], weights, True)[0]


class Block:
    """Some responses on the device. Arrays have a line for each, and then padding up to `width`."""

    def __init__(self, family: "Family", index: np.ndarray, width: int, complete: bool) -> None:
        self.index = index
        self.width = width
        self.is_complete = complete
        self.basis = family.basis
        self.count = len(index)
        self.crowded: Counter[type] = Counter()  # of how many tiles in a row each type has left too many pairs
        self._coarse: dict[type, Coarse] = {}
        self._gaps: dict[type, Gaps] = {}
        values = devices.staged(family.values, index, width)
        self._lacks = None if complete else ~np.isfinite(values) & (self.basis.root > 0)
        found = devices.launch(cached_partial(residuals, True, complete), values, self.basis)
        self.unit: Array = found.unit
        self.norm, self.share, self._leftover = devices.fetched(found[1:])
        self.is_void = np.isnan(self.share) & (self.norm == 0)  # flat, and so without p-values
        self.is_trusted = (self.share >= LEAST_SHARE) & np.isfinite(self.norm)

    def coarse(self, dtype: type) -> Coarse:
        """The narrow copy, made once."""
        if dtype not in self._coarse:
            rounded = devices.launch(cached_partial(screening.coarsened, dtype), self.unit)
            self._coarse[dtype] = devices.placed(screening.judged(rounded, self.is_trusted, self.is_void))
        return self._coarse[dtype]

    def gaps(self, dtype: type) -> Gaps:
        """What the screen needs if these responses or some predictors have missing values, made once."""
        if dtype not in self._gaps:
            self._gaps[dtype] = gaps_of(dtype, self.unit, self._leftover, self._lacks, self.basis)
        return self._gaps[dtype]


def gaps_of(dtype: type, unit: Array, leftover: np.ndarray, lacks: np.ndarray | None, basis: Basis) -> Gaps:
    """The `Gaps` of lines with these `unit` residuals, on the device."""
    squares, step = devices.launch(cached_partial(screening.squares_of, dtype), unit)
    leverage = np.zeros(len(leftover)) if lacks is None else screening.leverages(lacks, basis.columns)
    per_line = leverage.astype(np.float32), np.nan_to_num(leftover).astype(np.float32)
    return devices.placed(Gaps(None if lacks is None else lacks.astype(dtype), squares, step, *per_line))


class Family:
    """Responses that share a basis. It pickles without what is on the device, which each process makes for itself."""

    def __init__(
        self, model: Model, basis: Basis, values: np.ndarray, complete: np.ndarray, incomplete: np.ndarray | None = None
    ) -> None:
        """`complete` and `incomplete` are positions in `values`, by whether they have all the rows of the `basis`."""
        self.model = model
        self.basis = basis
        self.values = values
        self.complete = complete
        self.incomplete = complete[:0] if incomplete is None else incomplete
        self.nobs, self.is_unweighted = basis.nobs, basis.is_unweighted
        self.is_used = basis.root[: values.shape[1]] > 0
        self.df = self.nobs - basis.columns.shape[1] - 1
        self.is_few = len(complete) <= FEW and not len(self.incomplete)
        self._probes: dict[bool, Probes] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Family, (self.model, self.basis, self.values, self.complete, self.incomplete)

    @cached_property
    def blocks(self) -> list[Block]:
        """The responses on the device, the complete ones first."""
        jobs = []
        for index, complete in ((self.complete, True), (self.incomplete, False)):
            if len(index):
                width = devices.block_width(len(index), len(self.basis.root))
                jobs += [(index[start : start + width], width, complete) for start in range(0, len(index), width)]
        return list(in_parallel(lambda job: Block(self, *job), jobs))

    def probes(self, in_digits: bool) -> Probes:
        """What each predictor is first multiplied by, made once."""
        if in_digits not in self._probes:
            few = devices.fetched(self.blocks[0].unit) if self.is_few else None
            self._probes[in_digits] = devices.placed(probes_of(self.basis, few, in_digits, len(self.is_used)))
        return self._probes[in_digits]


def families(model: Model, values: np.ndarray, all_complete: bool = False) -> Iterator[Family]:
    """The responses (q, rows) in families. With `all_complete`, each pattern of missing values has its own.

    A family costs a reading of each tile of predictors, and an incomplete response a fit by the solver for each of its
    pairs that the screen keeps. So a pattern has its own if patterns are few, or it is common, or it lacks many rows.
    """
    weights = usable_weights(model.covariates, model.weights)
    suspects, missing = incomplete_lines(values, weights > 0)
    patterns = list(by_pattern(missing))
    incomplete = []
    for pattern in patterns:
        lacks = missing[pattern[0]]
        is_costly = len(pattern) >= 64 or lacks.sum() > _MOSTLY_PRESENT * np.count_nonzero(weights)
        if all_complete or is_costly or len(patterns) <= _FEW_PATTERNS:
            yield Family(model, model.basis(np.where(lacks, 0, weights)), values, suspects[pattern])
        else:
            incomplete += suspects[pattern].tolist()
    complete = np.delete(np.arange(len(values)), suspects)
    if len(complete) or incomplete:
        yield Family(model, model.basis(weights), values, complete, np.sort(np.array(incomplete, int)))
