"""What a fit may be given beside the columns of its table."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, overload

import numpy as np
import pyarrow as pa

from jaxols.formulas.factors import Factor


class Samples(NamedTuple):
    """The labels by which a matrix was matched to the table's rows."""

    name: str
    labels: np.ndarray


class Beside(NamedTuple):
    """Matrices of (responses, rows), and what is already settled about the terms."""

    responses: np.ndarray | None = None
    weights: np.ndarray | None = None
    samples: Samples | None = None
    learnt: Mapping[str, object] = {}
    levels: Mapping[Factor, pa.Array] = {}


class MatrixResponses(Sequence[Factor]):
    """A matrix's rows as a formula's responses. Making an object for each would take longer than fitting it."""

    def __init__(self, labels: Sequence[object]) -> None:
        self._labels = labels

    @cached_property
    def names(self) -> list[str]:
        return [label if type(label) is str else str(label) for label in self._labels]

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[Factor]:
        return (Factor(name, ()) for name in self.names)

    @overload
    def __getitem__(self, index: int) -> Factor: ...

    @overload
    def __getitem__(self, index: slice) -> "MatrixResponses": ...

    def __getitem__(self, index: int | slice) -> "Factor | MatrixResponses":
        if isinstance(index, slice):
            return MatrixResponses(self._labels[index])
        return Factor(str(self._labels[index]), ())
