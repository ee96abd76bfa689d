"""Takes apart and joins per-fit trees: pytrees of host arrays that have the fits on their last axis."""

from collections.abc import Iterable

import jax
import numpy as np

from jaxols.runtime.buffers import allocate
from jaxols.runtime.context import Tree


def padded(leaf: np.ndarray, length: int) -> np.ndarray:
    """`leaf` with its last axis filled up to `length` with zeros."""
    if leaf.shape[-1] == length:
        return leaf
    result = np.zeros((*leaf.shape[:-1], length), leaf.dtype)
    result[..., : leaf.shape[-1]] = leaf
    return result


def take_fits(tree: Tree, which: slice | np.ndarray, length: int) -> Tree:
    """Some fits of a per-fit tree, padded to `length`."""

    def one(leaf: np.ndarray) -> np.ndarray:
        if leaf.shape[-1] == 1:
            return leaf
        return padded(leaf[..., which] if isinstance(which, slice) else leaf.take(which, -1), length)

    return tree if tree is None else jax.tree.map(one, tree)


def trimmed(tree: Tree, fits: int) -> Tree:
    """Without the padding of its one chunk."""
    return tree if fits == 1 else jax.tree.map(lambda leaf: leaf[..., :fits], tree)


def collect(
    parts: Iterable[tuple[slice | np.ndarray, Tree]], fits: int, add: bool = False, fill: float | None = None
) -> Tree:
    """Join (which fits, padded results) pairs into one per-fit tree, adding them up if `add`."""
    joined: list[np.ndarray] = []
    for which, part in parts:
        leaves, structure = jax.tree.flatten(part)
        count = which.stop - which.start if isinstance(which, slice) else len(which)
        if not joined:
            joined = allocate([((*a.shape[:-1], fits), a.dtype) for a in leaves], add)
            for whole in joined if fill is not None else ():
                whole.fill(fill)
        for whole, leaf in zip(joined, leaves, strict=True):
            if add:
                with np.errstate(all="ignore"):  # the solver finds and repairs overflow
                    whole[..., which] += leaf[..., :count]
            else:
                whole[..., which] = leaf[..., :count]
    return jax.tree.unflatten(structure, joined)


def replace_fits(whole: Tree, index: np.ndarray, before: Tree, after: Tree, fits: int) -> Tree:
    """`whole`, whose fits at `index` were `before`, with those now `after`. It may be changed in place."""

    def one(leaf: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new is old:
            return leaf
        if leaf.shape[-1] != fits or not leaf.flags.writeable:
            leaf = np.broadcast_to(leaf, (*leaf.shape[:-1], fits)).copy()
        leaf[..., index] = new
        return leaf

    return jax.tree.map(one, whole, before, after)


def grown(tree: Tree, count: int, fill: float = 0) -> Tree:
    """Room for `count` items on the last axis, doubling so that growth is cheap."""

    def one(leaf: np.ndarray) -> np.ndarray:
        size = leaf.shape[-1]
        if size >= count:
            return leaf
        larger = padded(leaf, max(count, 2 * size))
        larger[..., size:] = fill
        return larger

    return jax.tree.map(one, tree)
