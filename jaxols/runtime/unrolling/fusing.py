"""Computes a graph of entries in as few loops over the fits as XLA will fuse.

For an accelerator, it does that unaided. For a CPU it gives each result its own loop, which repeats the work that
they share, unless they come from one reduction. So there values are computed as two equal rows, and each result is
the larger of its two. LLVM then sees that they are equal, computes them once, and vectorises over the fits.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxols.runtime import switches
from jaxols.runtime.context import Array, Tree, platform
from jaxols.runtime.unrolling.entries import Entry, Node, is_constant

_MOST_LIVE = 80  # at 96 values, constants included, XLA breaks a loop into dozens and compiles for many seconds


def _twice(line: Array, always: Array) -> Array:
    """XLA would see through a plain broadcast, and compute on one row alone."""
    copies = lax.broadcast(line, (2,))
    return lax.select(always, copies, lax.full_like(copies, 0))


def _lowest(dtype: np.dtype) -> np.ndarray:
    return np.array(-np.inf if dtype.kind == "f" else dtype.kind != "b" and np.iinfo(dtype).min, dtype)


def _in_one_loop(values: list[Array]) -> Sequence[Array]:
    lowest = [_lowest(value.dtype) for value in values]
    return lax.reduce(values, lowest, lambda a, b: list(map(lax.max, a, b)), (0,)) if values else []


def _in_order(results: Iterable[Node]) -> list[Node]:
    """What `results` need computed, depth first, which is the order in which XLA fuses."""
    order: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order[node] = None
        elif not is_constant(node) and node.stored is None and node not in order:
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]
    return list(order)


def _read(node: Node) -> Array:
    assert node.stored is not None
    array, index = node.stored
    return lax.index_in_dim(array, index, keepdims=False)


def _apply(node: Node, operands: list[Array]) -> Array:
    assert node.compute is not None
    if len(operands) == 3:  # a selection does not broadcast
        shape = max(operand.shape for operand in operands)
        operands = [a if a.shape == shape else lax.broadcast(a, shape) for a in operands]
    return node.compute(*operands)


class _Lines:
    """Computes each node as a line over the fits, or as a scalar."""

    def __init__(self) -> None:
        self._done: dict[Node, Array] = {}

    def line(self, entry: Entry) -> Array:
        if is_constant(entry):
            return entry
        if entry not in self._done:
            self._done[entry] = _read(entry)
        return self._done[entry]

    def compute(self, node: Node) -> None:
        self._done[node] = _apply(node, list(map(self.line, node.operands)))

    def end_loop(self) -> None:
        pass


class _Reductions(_Lines):
    """Computes nodes within a reduction, and starts another whenever it holds too many values."""

    def __init__(self, order: list[Node], results: Sequence[Entry], fits: int) -> None:
        super().__init__()
        self._always = lax.broadcasted_iota(np.int32, (2, fits), 0) < 2
        self._uses = Counter(entry for node in order for entry in node.operands if not is_constant(entry))
        self._results = {entry for entry in results if not is_constant(entry)}
        self._live: dict[Node, Array] = {}

    def _value(self, entry: Entry) -> Array:
        if is_constant(entry) or not entry.per_fit:
            return self.line(entry)
        if entry not in self._live:
            self._live[entry] = _twice(_read(entry), self._always)
        return self._live[entry]

    def compute(self, node: Node) -> None:
        if not node.per_fit:
            return super().compute(node)
        if len(self._live) >= _MOST_LIVE:
            self.end_loop()
        self._live[node] = _apply(node, list(map(self._value, node.operands)))
        for operand in filter(lambda entry: not is_constant(entry), node.operands):
            self._uses[operand] -= 1
            if not self._uses[operand] and operand not in self._results:
                self._live.pop(operand, None)

    def end_loop(self) -> None:
        """Later loops read what they need from one array for each type, which counts as one value."""
        new = {node: value for node, value in self._live.items() if node.stored is None}
        self._done.update(zip(new, _in_one_loop(list(new.values())), strict=True))
        self._live = {}
        for dtype in dict.fromkeys(value.dtype for value in new.values()):
            if nodes := [node for node, value in new.items() if value.dtype == dtype and self._uses[node]]:
                array = lax.optimization_barrier(jnp.stack([self._done[node] for node in nodes]))
                for index, node in enumerate(nodes):
                    node.stored = array, index


def _steers_fusion() -> bool:
    return platform() == "cpu" and switches.ON["fusion"]


def keep_unfused(tree: Tree) -> Tree:
    """Inputs for a graph. On a CPU each stays one array, and so counts as one value of a loop."""
    return lax.optimization_barrier(tree) if _steers_fusion() else tree


def computed(entries: Sequence[Entry], fits: int) -> list[Array]:
    """A line over the fits for each entry, or a scalar for one that they share."""
    order = _in_order(entries)
    machine = _Reductions(order, entries, fits) if _steers_fusion() else _Lines()
    for node in order:
        machine.compute(node)
    machine.end_loop()
    return list(map(machine.line, entries))
