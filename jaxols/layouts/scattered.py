"""A first pass over shuffled groups that needs no sort: each row's products are added straight to its group's.

That beats sorting and gathering while the products are few and all the groups' sums stay in the cache.
"""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts.grouped import Grouped, Labels, Source, anchor_at
from jaxols.layouts.runs import is_sorted
from jaxols.runtime import chunks
from jaxols.runtime.context import Array, Tree, bind, eagerly, host_options
from jaxols.runtime.unrolling import stored
from jaxols.solver.small import pairs
from jaxols.solver.state import FirstPass, Frame, Spec, Sums

_MOST_COLUMNS = 7
_MOST_SUMS = 2**22
_FEWEST_ROWS = 2**17
_CHUNK_ROWS = 2**15
_RUN = 2**10  # rows of a group, on average, that are added in sequence before the sum starts afresh


def _products(spec: Spec, weighted: bool, careful: bool, values: Array, anchors: Array) -> list[Array | None]:
    """The terms of `passes.plain`, but as (rows, terms), so that those of one row are added together."""
    weights = values[-1, :, None] if weighted else None
    ones = jnp.ones((int(spec.intercept), values.shape[1]))
    z = stored(jnp.concatenate([ones, values[: len(values) - weighted]]).T - anchors)
    i, j = np.triu_indices(spec.columns)
    return [
        z[:, i] * z[:, j] if weights is None else weights * z[:, i] * z[:, j],
        None if spec.intercept and weights is None else jnp.ones_like(z[:, :1]),
        None if weights is None else jnp.log(weights),
        jnp.abs(z) if careful else None,
        weights if careful else None,
    ]


def _add_rows(products: Any, totals: Tree, values: Array, codes: Array, anchors: Array) -> Tree:
    terms = products(values[..., 0], anchors.at[codes].get(mode="promise_in_bounds"))
    totals = totals or jax.tree.map(lambda term: jnp.zeros((len(anchors), term.shape[1])), terms)
    return jax.tree.map(lambda total, term: total.at[codes].add(term, mode="promise_in_bounds"), totals, terms)


@cache
def _adder(products: Any) -> Any:
    return jax.jit(bind(_add_rows, products), donate_argnums=0, compiler_options=host_options())


def _example_rows(codes: np.ndarray, count: int) -> np.ndarray:
    rows = np.full(count + 1, -1)
    for span in chunks.spans(len(codes), max(2**16, 4 * count)):
        rows[codes[span].astype(np.intp)] = np.arange(span.start, span.stop)
        if rows[:-1].min() >= 0:
            break
    return rows[:-1]


def _scattered(spec: Spec, source: Source, groups: Labels) -> FirstPass:
    codes, count = groups
    width, shift = (
        spec.columns - spec.intercept + source.weighted,
        anchor_at(spec, source, _example_rows(codes, count)),
    )
    careful = bool((np.abs(shift[spec.intercept :]) < 1e-50).any())
    add = _adder(bind(_products, spec, source.weighted, careful))
    room = 1 << count.bit_length()  # the last place takes the rows that are left out, whose code is −1
    with eagerly():
        anchors = jax.device_put(np.ascontiguousarray(chunks.padded(shift, room).T))

    def work(part: slice) -> Tree:
        values = chunks.staging("scattered", (width, _CHUNK_ROWS, 1), float)
        owners = chunks.staging("owners", (_CHUNK_ROWS,), np.int32)
        with eagerly():
            totals = None
            for start in range(part.start, part.stop, _CHUNK_ROWS):
                size = min(_CHUNK_ROWS, part.stop - start)
                owners[:size], owners[size:] = codes[start : start + size], -1
                source.fill(slice(start, start + size), owners, values[:, :size])
                totals = jax.block_until_ready(add(totals, values, owners, anchors))
        return slice(0, count), jax.tree.map(lambda total: np.asarray(total).T, totals)

    threads = chunks.free_threads()
    parts = threads * -(-len(codes) // (threads * max(_RUN * count, 8 * _CHUNK_ROWS)))
    spans = chunks.spans(len(codes), -(-len(codes) // parts))
    gram, nobs, log_weight, magnitude, weight = chunks.collect(chunks.in_parallel(work, spans), count, add=True)
    nobs, log_weight, weight = (None if a is None else a[0] for a in (nobs, log_weight, weight))
    if not careful:  # every column has an anchor of ordinary size, so its norm is 0 only if it is constant
        magnitude = np.sqrt(gram[[at for at, (i, j) in enumerate(pairs(spec.columns)) if i == j]])
        weight = gram[0] if source.weighted else None
    return FirstPass(Frame(shift), Sums(gram, nobs, log_weight, magnitude, weight))


def first_pass(layout: Grouped) -> FirstPass:
    """The first pass of groups in any order, by whichever way is quicker."""
    spec, groups = layout.spec, layout.groups
    if groups is None:
        return layout.first_pass()
    sample = groups.codes[:: 1 + len(groups.codes) // 1000]
    if (
        spec.platform != "cpu"
        or spec.columns > _MOST_COLUMNS
        or groups.count * spec.columns**2 > _MOST_SUMS
        or len(groups.codes) < max(_FEWEST_ROWS, 8 * groups.count)
        or is_sorted(sample[sample >= 0])
    ):
        return layout.first_pass()
    return _scattered(spec, layout.source, groups)
