"""Arrays that are spread over several devices. Each device fits its own share, through `shard_map`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxols.layouts.dense import Batch
from jaxols.layouts.dense_device import DeviceDense
from jaxols.layouts.on_device import device_layout
from jaxols.runtime.context import Array, Tree, cached_partial, compiled, is_traced
from jaxols.runtime.transfers import to_device
from jaxols.solver.layout import Layout, Result
from jaxols.solver.state import Spec


class Spread(NamedTuple):
    """The mesh axes that fits and rows are spread over."""

    mesh: Mesh | AbstractMesh
    fits: tuple[Hashable, ...]
    rows: tuple[Hashable, ...]

    def of(self, array: Array) -> PartitionSpec:
        """For an array of (fits or 1, rows, ...)."""
        return PartitionSpec((self.fits or None) if len(array) > 1 else None, self.rows or None)


def _axes(entry: Hashable) -> tuple[Hashable, ...]:
    return () if entry is None else entry if isinstance(entry, tuple) else (entry,)


def spread_of(X: Array, y: Array, weights: Array | None, batch_axes: int) -> Spread | None:
    """How the arrays are sharded, or None if they are not, or if a transform hides it."""
    mesh: Mesh | AbstractMesh | None = None
    fits: tuple[Hashable, ...] = ()
    rows: tuple[Hashable, ...] = ()
    for name, array, row_axis in (("X", X, X.ndim - 2), ("y", y, y.ndim - 1), ("weights", weights, -1)):
        if not isinstance(array, jax.Array):
            continue
        sharding = jax.typeof(array).sharding if is_traced(array) else array.sharding
        if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1:
            continue
        axes = [*map(_axes, sharding.spec), *[()] * array.ndim][: array.ndim]
        row_axis %= array.ndim
        leading = row_axis == batch_axes > 0
        if any(axes[axis] for axis in range(array.ndim) if axis != row_axis and not (axis == 0 and leading)):
            raise ValueError(f"{name} may be sharded over the first batch axis and over rows, not as {sharding.spec}")
        if any(axes) or not is_traced(array):
            mesh = mesh or sharding.mesh
            fits = fits or (axes[0] if leading else ())
            rows = rows or axes[row_axis]
    if set(fits) & set(rows):
        raise ValueError("X, y and weights must be sharded alike, but one is split by fits and another by rows")
    return None if mesh is None else Spread(mesh, fits, rows)


def _placed(spread: Spread, array: Array) -> Array:
    """A concrete `array` of (fits or 1, rows, ...), sharded as `spread` says. Data that already is does not move."""
    sharding = NamedSharding(spread.mesh, spread.of(array))
    return jax.sharding.reshard(array, sharding) if is_traced(array) else jax.device_put(array, sharding)


def _with_automatic_axes(spread: Spread) -> Spread:
    """The same devices, on a mesh that lets XLA choose shardings for the results' later statistics."""
    return (
        spread._replace(mesh=Mesh(spread.mesh.devices, spread.mesh.axis_names))
        if isinstance(spread.mesh, Mesh)
        else spread
    )


def on_each_device(function: Callable[..., Tree], spread: Spread, batch: Batch, labels: Tree, per_fit: Tree) -> Tree:
    """`function(batch, labels, per_fit)` of each share. It gives a per-fit tree, the same across row shards."""

    def local(batch: Batch, labels: Tree, per_fit: Tree) -> Tree:
        fits = max(map(len, jax.tree.leaves(batch)))
        result = function(batch, labels, per_fit)
        return jax.tree.map(lambda a: jnp.moveaxis(jnp.broadcast_to(a, (*a.shape[:-1], fits)), -1, 0), result)

    last = jax.tree.map(lambda a: PartitionSpec(None, (spread.fits or None) if a.shape[-1] > 1 else None), per_fit)
    specs = (*jax.tree.map(spread.of, (batch, labels)), last)
    mapped = jax.shard_map(
        local, mesh=spread.mesh, in_specs=specs, out_specs=PartitionSpec(spread.fits or None), check_vma=False
    )
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), mapped(batch, labels, per_fit))


def _on_share(
    program: Callable[[Layout, Tree, Tree], Tree],
    spec: Spec,
    textbook: bool,
    row_axes: tuple[Hashable, ...],
    batch: Batch,
    labels: Tree,
    per_fit: Tree,
) -> Tree:
    return device_layout(spec, batch, True, textbook, row_axes).run(program, labels, per_fit)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Sharded(DeviceDense):
    """A program that it runs sees one device's share, as a layout that adds its sums over the shards of the rows."""

    spread: Spread = field(metadata={"static": True})
    textbook: bool = field(metadata={"static": True})

    @property
    def name(self) -> str:
        return "sharded"

    def run(self, program: Callable[[Layout, Tree, Tree], Result], labels: Tree, per_fit: Tree) -> Result:
        spread = _with_automatic_axes(self.spread)
        batch, labels = jax.tree.map(partial(_placed, spread), (self.batch, jax.tree.map(to_device, labels)))
        local = cached_partial(_on_share, program, self.spec, self.textbook, spread.rows)
        return compiled(cached_partial(on_each_device, local, spread))(batch, labels, per_fit)
