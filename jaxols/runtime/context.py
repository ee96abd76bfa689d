"""Precision and device for a computation, without touching JAX's global configuration."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.core
import jax.experimental
import jax.numpy as jnp
import numpy as np

from jaxols.runtime import switches
from jaxols.runtime.exhaustion import raise_if_device_is_full
from jaxols.runtime.forks import check_not_forked

Array: TypeAlias = jax.Array | np.ndarray
"""A NumPy array on the host, a JAX array on a device, or a tracer."""

OptionalArray: TypeAlias = Any
"""An Array or None. Which of them is part of a program's structure, fixed when it is traced."""

Tree: TypeAlias = Any
"""A pytree of arrays. Per-fit trees hold the fits on the last axis; a length of 1 there is shared by all."""

Device: TypeAlias = Any
"""A `jax.Device`, which JAX does not export as a type."""

_enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64  # type: ignore[attr-defined]


def x64_enabled() -> bool:
    return bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]


def _holds(kind: type, tree: Tree) -> bool:
    for leaf in jax.tree_util.tree_leaves(tree):  # noqa: SIM110 (a generator would double the cost)
        if type(leaf) is not np.ndarray and isinstance(leaf, kind):
            return True
    return False


def is_traced(tree: Tree) -> bool:
    return _holds(jax.core.Tracer, tree)


def on_device(tree: Tree) -> bool:
    return _holds(jax.Array, tree)


def numpy_for(tree: Tree) -> ModuleType:
    """`jax.numpy` if any array of `tree` is on a device, and else NumPy."""
    return jnp if on_device(tree) else np


def is_partitioned(tree: Tree) -> bool:
    """Whether XLA may spread these traced arrays over devices, in a way that the trace cannot see."""
    traced = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in traced)
    return any(mesh.size > 1 and not mesh.manual_axes for mesh in meshes)


@contextmanager
def usual_promotion() -> Iterator[None]:
    """NumPy's rules for mixing ranks and types. A caller's stricter ones are meant for the caller's own code.

    A derivative rule needs this too, as a decorator: it is traced after the call that it belongs to has returned.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _is_strict() -> bool:
    config: Any = jax.config
    return config.jax_numpy_rank_promotion != "allow" or config.jax_numpy_dtype_promotion != "standard"


class eager_x64(AbstractContextManager[None]):
    """Compute now and with float64 available, whatever the caller's flag and transforms. Per thread.

    All eager work passes through this, so it is also where a device that is full is reported.
    """

    def __enter__(self) -> None:
        self._precision = _enable_x64(True)
        self._now = jax.core.eval_context()
        self._precision.__enter__()
        self._now.__enter__()
        self._promotion = usual_promotion() if _is_strict() else None
        if self._promotion:
            self._promotion.__enter__()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._promotion:
            self._promotion.__exit__(None, None, None)
        self._now.__exit__(None, None, None)
        self._precision.__exit__(None, None, None)
        if error is not None:
            raise_if_device_is_full(error)


def precision_for(tree: Tree) -> AbstractContextManager[None]:
    """The context for work on `tree`. Under a caller's transform, switching x64 on is unreliable."""
    if not on_device(tree):
        return eager_x64()
    check_not_forked()
    return usual_promotion() if is_traced(tree) else eager_x64()


def chosen_device() -> Device | str | None:
    """The device or platform that the caller chose with `jax.default_device`, if any."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def real_platform() -> str:
    """Where new work runs: "cpu", "gpu" or "tpu"."""
    check_not_forked()
    device = chosen_device()
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def _as_pretended(real: str) -> str:
    return switches.PRETENDED if switches.PRETENDED and real == "cpu" else real


def platform() -> str:
    """The platform whose branches new work takes. It is the real one, unless JAXOLS_PRETEND is set."""
    return _as_pretended(real_platform())


def platform_of(*arrays: Array) -> str:
    """As `platform`, for work on these arrays, which happens on their device if they have one."""
    for array in arrays:
        if isinstance(array, jax.Array) and not is_traced(array):
            return _as_pretended(next(iter(array.devices())).platform)
    return platform()


@cache
def cached_partial(function: Callable[..., Tree], *static: Hashable) -> Callable[..., Tree]:
    """`function` with its first arguments fixed: the same object each time, so that it compiles once."""
    return partial(function, *static)


@cache
def compiled(function: Callable[..., Tree]) -> Callable[..., Tree]:
    return jax.jit(function)


def run_where_placed(function: Callable[..., Tree], *trees: Tree) -> Tree:
    """`function` of trees that are on a device or traced, compiled, and in the precision that they allow."""
    trees = alike_in_width(trees)
    with precision_for(trees):
        return compiled(function)(*trees)


def alike_in_width(tree: Tree) -> Tree:
    """Arrays that are about to meet. If some are traced without x64, JAX would warn at each use of a 64-bit one."""
    return jax.tree.map(_in_32_bits, tree) if not x64_enabled() and is_traced(tree) else tree


def _in_32_bits(array: Array) -> Array:
    if not isinstance(array, jax.Array) or is_traced(array) or array.dtype.itemsize < 8:
        return array
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    with eager_x64():
        return array.astype(narrow)


@cache
def host_options() -> dict[str, int | str]:
    """The widest vectors, and no threads within a chunk. XLA's options are not stable, so they are tried first."""
    if not switches.ON["host_options"]:
        return {}
    options: dict[str, int | str] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    }
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except (RuntimeError, ValueError):
        return {}
    return options


@cache
def compiled_alone(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """As `compiled`, for a program that is never part of another, and so can have its own options."""
    return jax.jit(function, compiler_options=host_options())


def _largest(codes: Array) -> Array:
    return codes.max(initial=0)


def largest(codes: Array) -> int:
    """The largest of some concrete codes. On a device, this waits for them."""
    return int(compiled(_largest)(codes) if isinstance(codes, jax.Array) else _largest(codes))
