"""Small results leave a program as one array, as fetching an array costs more than computing a small one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, wraps

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import switches
from jaxols.runtime.context import Array, Tree

_MOST_VALUES = 2**12


@jax.tree_util.register_dataclass
@dataclass
class Packed:
    values: Array  # float64, which holds any count exactly
    structure: jax.tree_util.PyTreeDef = field(metadata={"static": True})
    places: tuple[tuple[int, int, tuple[int, ...], np.dtype], ...] = field(metadata={"static": True})

    def unpacked(self) -> Tree:
        values = np.asarray(self.values)
        return self.structure.unflatten(
            [values[start:stop].astype(dtype, copy=False).reshape(shape) for start, stop, shape, dtype in self.places]
        )


@cache
def packing(kernel: Callable[..., Tree]) -> Callable[..., Tree]:
    """`kernel`, with its results `Packed` if they are small."""

    @wraps(getattr(kernel, "func", kernel), updated=())
    def packed(*arguments: Tree) -> Tree:
        results = kernel(*arguments)
        leaves, structure = jax.tree.flatten(results)
        starts = list(itertools.accumulate((leaf.size for leaf in leaves), initial=0))
        if not switches.ON["packing"] or len(leaves) < 3 or starts[-1] > _MOST_VALUES:
            return results
        places = tuple((start, start + a.size, a.shape, a.dtype) for start, a in zip(starts, leaves, strict=False))
        return Packed(jnp.concatenate([leaf.reshape(-1) for leaf in leaves], dtype=float), structure, places)

    return packed
