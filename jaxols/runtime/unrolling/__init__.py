"""Rewrites algebra on small matrices as arithmetic on their entries, each a vector over the fits.

XLA runs that form about ten times faster, on a CPU and on a GPU: it keeps entries in registers, and does
no work for the zeros of a triangle. The algebra is written once, on arrays, and traced. `replay` turns the trace
into a graph of `entries`, and `fusing` computes that.
"""

import threading
from collections.abc import Callable
from functools import cache, reduce, wraps

import jax
from jax import lax

from jaxols.runtime import switches
from jaxols.runtime.context import Array, Tree, is_partitioned, usual_promotion
from jaxols.runtime.unrolling.fusing import keep_unfused
from jaxols.runtime.unrolling.replay import Replay

FEWEST_FITS = 512  # fewer are traced as this many, which tells their axis from any small one
QUICK_COLUMNS = 6  # up to here, it compiles faster than the loops do, so it pays even for one fit
MOST_COLUMNS = 9  # beyond this, it takes more than a second or two to compile
_tracing = threading.local()


def loop(count: int, step: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    """`lax.fori_loop`, or inside `unrolled` a Python loop."""
    if count == 1 or getattr(_tracing, "active", False):
        return reduce(lambda state, i: step(i, state), range(count), state)
    return lax.fori_loop(0, count, step, state)


def materialise(tree: Tree) -> Tree:
    """Keeps XLA from computing `tree` again for each entry that uses it. Inside `unrolled` it never does."""
    return tree if getattr(_tracing, "active", False) else lax.optimization_barrier(tree)


@cache
def unrolled(function: Callable[..., Tree], columns: int) -> Callable[..., Tree]:
    """`function` of per-fit trees, entry by entry if their matrices have few `columns`."""
    if not switches.ON["unroller"]:
        return function

    @wraps(function)
    def replay(*trees: Tree) -> Tree:
        leaves = jax.tree.leaves(trees)
        fits = max(leaf.shape[-1] for leaf in leaves)
        if columns > (MOST_COLUMNS if fits >= FEWEST_FITS else QUICK_COLUMNS) or is_partitioned(leaves):
            return function(*trees)
        machine = Replay(max(fits, FEWEST_FITS), fits)
        trees = keep_unfused(trees)
        trees = jax.tree.map(lambda leaf: machine.widened(leaf) if leaf.shape[-1] == fits else leaf, trees)
        before = getattr(_tracing, "active", False)
        _tracing.active = True
        try:
            trace, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*trees)
        finally:
            _tracing.active = before
        results = machine.run(trace, list(map(machine.split, jax.tree.leaves(trees))))
        wanted, structure = jax.tree.flatten(shapes)
        return jax.tree.unflatten(structure, (array[..., :fits] for array in machine.join(results, wanted)))

    fast = jax.custom_jvp(replay)

    @fast.defjvp
    @usual_promotion()
    def on_arrays(primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
        """Derivatives are not unrolled, so that they compile quickly."""
        return jax.jvp(function, primals, tangents)

    return fast
