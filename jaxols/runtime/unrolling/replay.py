"""Runs a trace on NumPy arrays of entries, where slicing and stacking cost nothing."""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jaxols.runtime.context import Array
from jaxols.runtime.unrolling.entries import ELEMENTWISE, Entry, Graph, Node, is_constant
from jaxols.runtime.unrolling.fusing import computed

_REDUCTIONS = {"reduce_sum": lax.add_p, "reduce_or": lax.or_p, "reduce_and": lax.and_p, "reduce_max": lax.max_p}


def _objects(entries: list[Entry], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(entries, object, len(entries)).reshape(shape)


class Replay:
    """Values are object arrays of entries, whose axis of fits has length 1."""

    def __init__(self, fits: int, used: int) -> None:
        """The trace is of `fits` fits, of which the first are `used`."""
        self.fits = fits
        self.used = used
        self.graph = Graph()

    def widened(self, array: Array) -> Array:
        """With as many fits as the trace has. XLA drops the padding, as nothing reads it."""
        if self.fits == self.used:
            return array
        return jnp.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, self.fits - self.used)])

    def _collapsed(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(1 if size == self.fits else size for size in shape)

    def split(self, array: Array) -> np.ndarray:
        shape = self._collapsed(np.shape(array))
        per_fit = shape != np.shape(array)
        if per_fit:
            array = jnp.moveaxis(array, array.shape.index(self.fits), -1).reshape(-1, self.fits)[:, : self.used]
        elif isinstance(array, jax.core.Tracer):
            array = array.reshape(-1)
        else:
            return _objects(list(np.asarray(array).flat), shape)
        return _objects([Node(per_fit, (array, index)) for index in range(len(array))], shape)

    def join(self, values: list[np.ndarray], likes: list[jax.ShapeDtypeStruct]) -> list[Array]:
        lines = iter(computed([entry for value in values for entry in value.flat], self.used))
        return [
            self._stacked([next(lines) for _ in value.flat], like) for value, like in zip(values, likes, strict=True)
        ]

    def _stacked(self, lines: list[Array], like: jax.ShapeDtypeStruct) -> Array:
        if self.fits not in like.shape:
            return jnp.array(lines, like.dtype).reshape(like.shape)
        lines = [line if line.ndim else lax.full((self.used,), line, like.dtype) for line in lines]
        axis = like.shape.index(self.fits)
        array = jnp.stack(lines, dtype=like.dtype).reshape(*like.shape[:axis], *like.shape[axis + 1 :], -1)
        return jnp.moveaxis(self.widened(array), -1, axis)

    def run(self, trace: Any, arguments: list[np.ndarray]) -> list[np.ndarray]:
        jaxpr = trace.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(self.split, trace.consts), *arguments], strict=True))

        def read(variable: Any) -> np.ndarray:
            is_literal = isinstance(variable, Literal)
            return self.split(np.asarray(variable.val, variable.aval.dtype)) if is_literal else values[variable]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
        name = equation.primitive.name
        parameters = equation.params
        if name == "device_put":
            return inputs
        if name in ("jit", "pjit", "custom_jvp_call"):  # derivatives never come this way
            return self.run(parameters["call_jaxpr" if name == "custom_jvp_call" else "jaxpr"], inputs)
        result = equation.outvars[0].aval
        shape = self._collapsed(result.shape)
        if name in ELEMENTWISE:
            columns = (np.broadcast_to(array, shape).flat for array in inputs)
            apply = partial(self.graph.apply, equation.primitive, parameters, result.dtype)
            return [_objects(list(map(apply, *columns)), shape)]
        if name in _REDUCTIONS and inputs[0].size:
            axes = parameters["axes"]
            lines = np.moveaxis(inputs[0], axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
            combine = partial(self.graph.apply, _REDUCTIONS[name], {}, result.dtype)
            return [_objects([reduce(combine, line) for line in lines], shape)]
        if (moved := _rearranged(name, parameters, inputs, shape)) is not None:
            return moved
        arrays = self.join(inputs, [variable.aval for variable in equation.invars])
        results = equation.primitive.bind(*arrays, **parameters)
        return list(map(self.split, results if equation.primitive.multiple_results else [results]))


def _rearranged(name: str, parameters: dict[str, Any], inputs: list[np.ndarray], shape: tuple[int, ...]) -> Any:
    """The results of an operation that only moves entries, or None for any other."""
    match name:
        case "reshape" | "squeeze":
            return [inputs[0].reshape(shape)]
        case "transpose":
            return [inputs[0].transpose(parameters["permutation"])]
        case "broadcast_in_dim":
            added = [axis for axis in range(len(shape)) if axis not in parameters["broadcast_dimensions"]]
            return [np.broadcast_to(np.expand_dims(inputs[0], added), shape)]
        case "slice":
            steps = parameters["strides"] or [1] * len(shape)
            return [inputs[0][tuple(map(slice, parameters["start_indices"], parameters["limit_indices"], steps))]]
        case "dynamic_slice" if all(is_constant(start.flat[0]) for start in inputs[1:]):
            starts = [min(int(s.flat[0]), n - m) for s, n, m in zip(inputs[1:], inputs[0].shape, shape, strict=True)]
            return [inputs[0][tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]]
        case "concatenate":
            return [np.concatenate(inputs, parameters["dimension"])]
        case "split":
            return np.split(inputs[0], np.cumsum(parameters["sizes"])[:-1], parameters["axis"])
        case "stack":
            return [np.stack(inputs, parameters["axis"])]
        case "unstack":
            return [
                part.reshape(shape)
                for part in np.split(inputs[0], inputs[0].shape[parameters["axis"]], parameters["axis"])
            ]
    return None
