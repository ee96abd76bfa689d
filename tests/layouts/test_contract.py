"""Every layout, given the same regressions, must answer each question of the protocol as NumPy does."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import close
from jax.sharding import Mesh

import jaxols
from jaxols.arrays.batching import host_layout
from jaxols.layouts.dense import Batch
from jaxols.layouts.grouped import Grouped
from jaxols.layouts.on_device import device_layout
from jaxols.layouts.overlapping import Overlapping
from jaxols.layouts.rolling.choice import Chosen
from jaxols.layouts.rolling.chunked import Chunked
from jaxols.layouts.rolling.layout import Rolling
from jaxols.layouts.rolling.windows import Rule, windows_of
from jaxols.layouts.runs import Runs
from jaxols.layouts.scattered import Scattered
from jaxols.layouts.sharded import Sharded, Spread
from jaxols.layouts.sources import ArraySource, Labels
from jaxols.runtime.context import cached_partial, platform
from jaxols.solver import passes, small
from jaxols.solver.state import Scaling, Spec, Todo
from jaxols.tables.frames import Frame
from jaxols.tables.request import Call, request_for
from jaxols.tables.streaming.table import Streamed

pytestmark = pytest.mark.usefixtures("x64")

FITS, ROWS, CLUSTERS = 4, 40, 5
_rng = np.random.default_rng(0)
X = _rng.normal(size=(ROWS, 1)) + 2
Y = _rng.normal(size=(FITS, ROWS))
WEIGHTS = _rng.uniform(0.5, 2, ROWS)
WEIGHTS[[0, 7]] = 0
FIRM = _rng.integers(CLUSTERS, size=ROWS)
VALID = WEIGHTS > 0
Z = np.stack(np.broadcast_arrays(1, X[:, 0], Y), -1)  # (fits, rows, columns)
SHUFFLE = _rng.permutation(FITS * ROWS)
FACTOR = np.arange(1.0, FITS + 1)  # a state, which shows whether each fit gets its own


def spec():
    return Spec(True, (0.0,) * 3, platform())


class Case(NamedTuple):
    layout: object
    clusters: object
    by_fit: Callable = lambda values: values  # from the results of `map_rows` to (fits, rows)


def dense(make, shared=False):
    design = X[None] if shared else np.tile(X, (FITS, 1, 1))
    return Case(make(Batch(design, Y, WEIGHTS[None])), FIRM[None])


def on_host(batch):
    return host_layout(spec(), batch, (FITS,))


def on_device(batch, traced=False, textbook=False):
    return device_layout(spec(), jax.device_put(batch), traced, textbook)


def sharded(batch):
    spread = Spread(Mesh(jax.devices("cpu")[:2], ("fits",)), ("fits",), ())
    return Sharded(jax.device_put(batch), spec(), spread=spread, textbook=False)


def long_columns(order):
    """The regressions end to end, as x, y, weight, cluster and fit."""
    columns = np.broadcast_arrays(X[:, 0], Y, WEIGHTS, FIRM, np.arange(FITS)[:, None])
    return [column.reshape(-1)[order] for column in columns]


def groups(make, order):
    x, y, weights, firm, fit = long_columns(order)
    layout = make(spec(), ArraySource([x, y, weights], True), Labels(np.where(weights > 0, fit, -1), FITS))
    return Case(layout, Labels(firm, CLUSTERS), lambda values: values[np.argsort(order)].reshape(FITS, ROWS))


def windows():
    """The regressions end to end as one series, and of its windows those that hold one regression each."""
    x, y, weights, firm, fit = long_columns(np.arange(FITS * ROWS))
    spans = windows_of(Rule.of(ROWS, None, None, 0), Labels(0 * fit, 1), None)
    rows = Chunked(spec(), ArraySource([x, y, weights], True), spans, weights > 0)

    def by_fit(values):
        found = np.full((FITS, ROWS), np.nan)
        found[:, VALID] = values.reshape(FITS, -1)
        return found

    return Case(Rolling(Chosen(rows, 1, np.arange(1, FITS + 1) * ROWS - 1)), Labels(firm, CLUSTERS), by_fit)


class TwoParts(NamedTuple):
    table: pd.DataFrame

    def map(self, function, shared):
        return (function(shared, Frame(part)) for part in (self.table[:50], self.table[50:]))


def stream():
    table = pd.DataFrame(dict(zip(["x", "y", "w", "firm", "g"], long_columns(SHUFFLE), strict=True)))
    request = request_for(Call("y ~ x", {}, "g", "w", jaxols.Cluster("firm")), list(table))
    layout = Streamed(request, TwoParts(table), list(table)).layout()
    return Case(layout, "firm", lambda values: values[np.argsort(SHUFFLE)].reshape(FITS, ROWS))


CASES = {
    "dense": lambda: dense(on_host),
    "shared design": lambda: dense(on_host, shared=True),
    "device": lambda: dense(on_device),
    "device, shared design": lambda: dense(on_device, shared=True),
    "traced": lambda: dense(lambda batch: on_device(batch, traced=True)),
    "householder": lambda: dense(lambda batch: on_device(batch, textbook=True)),
    "sharded": lambda: dense(sharded),
    "groups": lambda: groups(Grouped.in_order, np.arange(FITS * ROWS)),
    "scattered groups": lambda: groups(Scattered, SHUFFLE),
    "stream": stream,
    "windows": windows,
}
UNORDERED = ("scattered groups", "stream")
ON_HOST = ("dense", "shared design", "groups", "windows", *UNORDERED)


@pytest.fixture(params=CASES)
def case(request):
    found = CASES[request.param]()
    assert found.layout.name == request.param
    assert (found.layout.fits, found.layout.weighted) == (FITS, True)
    assert (found.layout.host is not None) == (request.param in ON_HOST)
    return found


def scaled(rows, factor):
    """Z times each fit's factor, with zeros in the rows that are not valid."""
    block = passes.values_in(Scaling(), rows)
    return block.apply(lambda z: z * factor[:, None])


def gram_terms(rows, factor):
    return small.unpack(scaled(rows, factor).gram(passes.weights_in(Scaling(), rows))[0])


def gram_of(z, weights=VALID):
    return np.einsum("fni,fnj,n->ijf", z, z, weights)


def _total(layout, labels, factor):
    return layout.total(gram_terms, factor[0])


def test_total(case):
    close(case.layout.run(_total, (), FACTOR[None]), gram_of(Z, WEIGHTS) * FACTOR**2)


def _first_solution(layout, labels, per_fit):
    design, response, todo = layout.start(None, None).state.solved(layout.spec)
    slope = response.coef[1] * design.scale[1] / response.scale
    rss = response.rss / response.scale**2 / design.weight_scale
    return slope, rss, design.nobs, design.log_weight, todo


def test_the_first_pass(case):
    slope, rss, nobs, log_weight, todo = case.layout.run(_first_solution, (), None)
    root = np.sqrt(WEIGHTS)[:, None]
    coef, want_rss = np.linalg.lstsq(root * Z[0, :, :2], root * Y.T)[:2]
    close(slope, coef[1])
    close(rss, want_rss)
    close(nobs, VALID.sum())
    close(log_weight, np.log(WEIGHTS[VALID]).sum())
    close(todo, Todo.NOTHING)


def _scaled_slope(spec, state, factor):
    design, response, _ = state.judged(spec)
    return factor[0] * response.coef[1] * design.scale[1] / response.scale


def _slopes_at_the_start(layout, labels, factor):
    return layout.start(cached_partial(_scaled_slope, layout.spec), factor).result


@pytest.mark.parametrize("case", ["groups", "windows"], indirect=True)
def test_the_start_applies_a_function_to_each_fit(case):
    root = np.sqrt(WEIGHTS)[:, None]
    slopes = np.linalg.lstsq(root * Z[0, :, :2], root * Y.T)[0][1]
    close(case.layout.run(_slopes_at_the_start, (), FACTOR[None]), FACTOR * slopes)


def _anchor(layout, labels, per_fit):
    return layout.anchor()


def test_an_anchor_is_a_valid_row_of_its_fit(case):
    anchor = np.asarray(case.layout.run(_anchor, (), None)).T
    assert not anchor[:, 0].any()
    assert (Z[:, VALID, 1:] == anchor[:, None, 1:]).all(-1).any(-1).all()


def _clusters(layout, labels, factor):
    gram, count = layout.cluster_gram(scaled, factor[0], labels)
    return small.unpack(gram), count


def test_cluster_gram(case):
    gram, count = case.layout.run(_clusters, (case.clusters,), FACTOR[None])
    sums = np.einsum("fni,nc->fci", Z, VALID[:, None] & (FIRM[:, None] == np.arange(CLUSTERS)))
    close(gram, gram_of(sums, np.ones(CLUSTERS)) * FACTOR**2)
    close(count, CLUSTERS)


def neighbour_terms(rows, factor):
    y = scaled(rows, factor).column(-1)
    return (y[:, 1:] * y[:, :-1]).sum(1)


def _neighbours(layout, labels, factor):
    return layout.total_in_order(neighbour_terms, factor[0], 1)


@pytest.mark.parametrize("case", [name for name in CASES if name not in UNORDERED], indirect=True)
def test_total_in_order_closes_gaps(case):
    y = Y[:, VALID]
    close(case.layout.run(_neighbours, (), FACTOR[None]), (y[:, 1:] * y[:, :-1]).sum(1) * FACTOR**2)


def row_terms(rows, factor):
    return jnp.where(rows.valid, scaled(rows, factor).column(-1), jnp.nan)


def test_map_rows(case):
    close(case.by_fit(case.layout.map_rows(row_terms, FACTOR)), np.where(VALID, Y * FACTOR[:, None], np.nan))


@pytest.mark.parametrize("case", ON_HOST, indirect=True)
def test_a_selection_of_a_selection(case):
    layout = case.layout.host.select(np.array([0, 2, 3])).host.select(np.array([1, 2]))
    close(layout.total(gram_terms, FACTOR[2:]), gram_of(Z[2:], WEIGHTS) * FACTOR[2:] ** 2)


def _add_sum_of_squares(layout, solution):
    squares = layout.total(gram_terms, 1 + 0 * solution.response.rss)[-1, -1]
    return solution._replace(response=solution.response._replace(rss=squares), todo=0 * solution.todo)


def _revisited(layout, labels, todo):
    solution = layout.start(None, None).state.solved(layout.spec)
    marked = solution._replace(response=solution.response._replace(rss=-1.0 + 0 * todo[0]), todo=todo[0])
    return layout.revisit(_add_sum_of_squares, marked, Todo.REPEAT, 2).response.rss


@pytest.mark.parametrize("case", [name for name in CASES if name != "householder"], indirect=True)
def test_only_the_fits_that_want_a_step_take_it(case):
    todo = np.array([[Todo.NOTHING, Todo.REPEAT, Todo.REFINE, Todo.REPEAT]], np.int8)
    close(case.layout.run(_revisited, (), todo.copy()), np.where(todo[0] == Todo.REPEAT, Y**2 @ WEIGHTS, -1))


class ByFit:
    """A source whose response is the number of the fit that asks."""

    weighted = False

    def fill(self, rows, fits, out):
        out[...] = fits[: out.shape[1], None]


@pytest.mark.parametrize("make", [Grouped.of, Grouped.in_order, Scattered])
def test_a_source_sees_the_fits_own_numbers_after_a_selection(make):
    layout = make(spec(), ByFit(), Labels(np.arange(60) % 6, 6)).select(np.array([1, 3, 4])).select(np.array([1, 2]))
    close(layout.anchor()[-1], [3, 4])
    close(layout.total(gram_terms, np.ones(2))[0, -1], [30, 40])


def test_fits_that_share_rows_each_keep_their_own_results():
    starts = np.array([0, 5, 10, 15])
    runs = Runs(None, np.arange(FITS), starts, np.full(FITS, 20))
    layout = Overlapping(spec(), ArraySource([X[:, 0].copy(), Y[0]]), FITS, ROWS, lambda: [runs])
    rows = starts[:, None] + np.arange(20)
    close(layout.map_rows(row_terms, FACTOR), (Y[0, rows] * FACTOR[:, None]).reshape(-1))
    sums = np.einsum("fni,fnc->fci", Z[0, rows], FIRM[rows, None] == np.arange(CLUSTERS))
    close(_clusters(layout, [Labels(FIRM, CLUSTERS)], FACTOR[None])[0], gram_of(sums, np.ones(CLUSTERS)) * FACTOR**2)
