"""Passes over shuffled groups that need no sort: each row's products are added straight to its group's.

That beats sorting and gathering while the products are few and all the groups' sums stay in the cache.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxols.layouts.grouped import Grouped, sorter
from jaxols.layouts.runs import is_sorted, renumbering
from jaxols.layouts.sources import Labels, Source, anchor_at
from jaxols.runtime import buffers, chunks, switches, threads, trees
from jaxols.runtime.context import Array, Tree, cached_partial, eager_x64, host_options
from jaxols.runtime.counting import ceil_div
from jaxols.runtime.unrolling import materialise
from jaxols.solver import passes
from jaxols.solver.blocks import Columns
from jaxols.solver.compensated import Pairing
from jaxols.solver.small import pairs
from jaxols.solver.state import FirstPass, Rows, Scaling, Spec, Sums

_MOST_COLUMNS = 7
_MOST_SUMS = 2**22
_FEWEST_ROWS = 2**17
_CHUNK_ROWS = 2**15
_VECTOR = 8  # values
_RUN = 2**10  # rows of a group, on average, that are added in sequence before the sum starts afresh

_Products: TypeAlias = Callable[..., Tree]
"""From a chunk's values, and from arrays (k, rows) of their groups' state, to terms as (rows, terms)."""


def _rows_of(spec: Spec, weighted: bool, values: Array) -> Rows:
    """Each row as a tile of its own."""
    ones = jnp.ones((int(spec.intercept), values.shape[1], 1))
    return Rows(Columns((*ones, *values[: len(values) - weighted])), values[-1] if weighted else None)


def _products(spec: Spec, weighted: bool, careful: bool, values: Array, shift: Array) -> list[Array | None]:
    """The terms of `passes.gram_pass`, but as (rows, terms), so that those of one row are one vector operation."""
    rows = _rows_of(spec, weighted, values)
    block = passes.values_in(Scaling(shift), rows)
    weights = rows.weights
    columns = materialise([block.column(at) for at in range(spec.intercept, spec.columns)])

    def picked(index: np.ndarray) -> Array:
        result = jnp.ones((values.shape[1], len(index)))
        for at, column in enumerate(columns, spec.intercept):
            result = jnp.where(index == at, column, result)
        return result

    count = len(pairs(spec.columns))
    left, right = (picked(np.resize(i, ceil_div(count, _VECTOR) * _VECTOR)) for i in np.triu_indices(spec.columns))
    return [
        left * right if weights is None else weights * left * right,
        None if spec.intercept and weights is None else jnp.ones_like(values[0]),
        None if weights is None else jnp.log(weights),
        jnp.abs(picked(np.arange(spec.columns))) if careful else None,
        weights if careful else None,
    ]


def _residual_terms(spec: Spec, weighted: bool, values: Array, shift: Array, *pairing: Array) -> list[Array]:
    return [passes.residual_products(_rows_of(spec, weighted, values), (Scaling(shift), Pairing(*pairing))).T]


def _add_rows(products: _Products, totals: Tree, values: Array, codes: Array, state: Array) -> Tree:
    """`state` is (groups, arrays, columns)."""

    def of_rows(array: int) -> Array:
        return jnp.stack([state.at[codes, array, at].get(mode="promise_in_bounds") for at in range(state.shape[2])])

    terms = products(values, *map(of_rows, range(state.shape[1])))
    return jax.tree.map(lambda total, term: total.at[codes].add(term, mode="promise_in_bounds"), totals, terms)


@cache
def _adder(products: _Products) -> Callable[..., Tree]:
    return jax.jit(cached_partial(_add_rows, products), donate_argnums=0, compiler_options=host_options())


@cache
def _term_counts(products: _Products, width: int, arrays: int, columns: int) -> Tree:
    with eager_x64():
        terms = jax.eval_shape(products, np.zeros((width, 1, 1)), *np.zeros((arrays, columns, 1)))
    return jax.tree.map(lambda term: term.shape[1], terms)


def _example_rows(codes: np.ndarray, count: int) -> np.ndarray:
    rows = np.full(count + 1, -1)
    for span in chunks.spans(len(codes), max(2**16, 4 * count)):
        rows[codes[span].astype(np.intp)] = np.arange(span.start, span.stop)
        if rows[:-1].min() >= 0:
            break
    return rows[:-1]


def _pays(spec: Spec, groups: Labels) -> bool:
    codes, count = groups
    if spec.platform != "cpu" or not switches.ON["scattering"] or len(codes) < max(_FEWEST_ROWS, 8 * count):
        return False
    sample = codes[:: 1 + len(codes) // 1000]
    return (
        spec.columns <= _MOST_COLUMNS
        and count * spec.columns**2 <= _MOST_SUMS
        and not is_sorted(sample[sample >= 0])
        and np.count_nonzero(sample >= 0) > len(sample) // 4
    )


def layout_of_groups(spec: Spec, source: Source, groups: Labels, numbers: np.ndarray | None = None) -> Grouped:
    """As `Grouped.of`, scattered if that is quicker."""
    return (Scattered if _pays(spec, groups) else Grouped.of)(spec, source, groups, numbers)


class Scattered(Grouped):
    """Its first pass and its trial are scattered. Other passes sort the rows."""

    name = "scattered groups"

    def __init__(self, spec: Spec, source: Source, groups: Labels, numbers: np.ndarray | None = None) -> None:
        super().__init__(spec, source, groups.count, len(groups.codes), sorter(spec, source, groups), numbers)
        self.groups = groups

    def select(self, index: np.ndarray) -> Grouped:
        """Only the rows of these fits will be sorted."""
        groups = Labels(renumbering(index, self.fits).take(self.groups.codes), len(index))
        return layout_of_groups(self.spec, self.source, groups, self._numbered(index))

    def anchor(self) -> np.ndarray:
        return anchor_at(self.spec, self.source, _example_rows(*self.groups), self._numbers)

    def first_pass(self) -> FirstPass:
        spec, weighted = self.spec, self.weighted
        shift = self.anchor()
        careful = bool((np.abs(shift[spec.intercept :]) < 1e-50).any())
        gram, nobs, log_weight, magnitude, weight = self._add_up(
            cached_partial(_products, spec, weighted, careful), shift[None]
        )
        gram = gram[: len(pairs(spec.columns))]
        nobs, log_weight, weight = (None if a is None else a[0] for a in (nobs, log_weight, weight))
        if not careful:  # every column has an anchor of ordinary size, so its norm is 0 only if it is constant
            magnitude = np.sqrt(gram[[at for at, (i, j) in enumerate(pairs(spec.columns)) if i == j]])
            weight = gram[0] if weighted else None
        return FirstPass(Scaling(shift), Sums(gram, nobs, log_weight, magnitude, weight), absorbed=self.absorbed)

    def residual_products(self, state: tuple[Scaling, Pairing]) -> np.ndarray:
        scaling, pairing = state
        products = cached_partial(_residual_terms, self.spec, self.source.weighted)
        return self._add_up(products, np.stack([scaling.shift, *pairing]))[0]

    def _add_up(self, products: _Products, state: np.ndarray) -> Tree:
        """Each group's sums of `products`, a function of rows and of their groups' `state`, (arrays, k, groups)."""
        codes, count = self.groups
        add = _adder(products)
        room = 1 << count.bit_length()  # the last place takes the rows that are left out, whose code is −1
        counts = _term_counts(products, self._width, *state.shape[:2])
        with eager_x64():
            state = jax.device_put(np.ascontiguousarray(np.moveaxis(trees.padded(state, room), -1, 0)))

        def work(part: slice) -> np.ndarray:
            values = buffers.staging("scattered", (self._width, _CHUNK_ROWS, 1), float)
            owners = buffers.staging("owners", (_CHUNK_ROWS,), np.int32)
            with eager_x64():
                totals = jax.tree.map(lambda terms: jnp.zeros((room, terms)), counts)
                for start in range(part.start, part.stop, _CHUNK_ROWS):
                    size = min(_CHUNK_ROWS, part.stop - start)
                    owners[:size] = codes[start : start + size]
                    owners[size:] = -1
                    self.source.fill(slice(start, start + size), self._numbered(owners), values[:, :size])
                    totals = jax.block_until_ready(add(totals, values, owners, state))
            return jax.tree.map(lambda total: np.asarray(total)[:count], totals)

        workers = threads.free_threads()
        parts = workers * ceil_div(len(codes), workers * max(_RUN * count, 8 * _CHUNK_ROWS))
        spans = chunks.spans(len(codes), _CHUNK_ROWS * ceil_div(len(codes), parts * _CHUNK_ROWS))
        with np.errstate(all="ignore"):  # the solver finds and repairs overflow
            sums = reduce(partial(jax.tree.map, np.add), threads.in_parallel(work, spans))
        return jax.tree.map(chunks.transposed, sums)
