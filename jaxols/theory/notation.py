"""The `formula` decorator: mathematics written for one regression, run on a batch at the right precision."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import numpy as np

from jaxols.arrays import inputs
from jaxols.runtime import memory
from jaxols.runtime.context import Array, Tree, is_traced, precision_for, x64_enabled
from jaxols.runtime.intake import meanings
from jaxols.runtime.intake.alignment import LabelledAxes, check_aligned
from jaxols.runtime.outputs import OutputFormat

# A symbol has the same axes in every formula: n rows and k terms.
_AXES = {"X": "nk", "x": "n", "y": "n", "v": "n", "beta": "k", "coef": "k", "a": "k", "b": "k", "A": "kk", "sigma": ""}


def numbers(arguments: dict[str, Any]) -> dict[str, Array]:
    """Each argument as an array, once the labels of their rows, and those of their terms, are found to agree."""
    given = {name: meanings.numbers(name, value) for name, value in arguments.items()}
    for letter, counts in (("n", "rows"), ("k", "terms")):
        lines = []
        for name, argument in given.items():
            own = _AXES.get(name, "n")
            if letter in own and len(argument.axes) >= len(own):
                at = own.index(letter) - len(own)
                lines.append(LabelledAxes(name, (argument.axes[at],), (argument.shape[at],)))
        check_aligned(lines, counts)
    return {name: argument.whole().filled() for name, argument in given.items()}


def batch_shape(arrays: dict[str, Array]) -> tuple[int, ...]:
    """The leading axes of the symbols in `arrays`, once their own axes are found to agree."""
    sizes: dict[str, tuple[int, str]] = {}
    leading = {}
    for name, array in arrays.items():
        axes = _AXES[name]
        wrong = f"{name} must be (..., {', '.join(axes)}), not {array.shape}"
        if array.ndim < len(axes):
            raise ValueError(wrong)
        leading[name] = array.shape[: array.ndim - len(axes)]
        for axis, size in zip(axes, array.shape[array.ndim - len(axes) :], strict=True):
            expected, source = sizes.setdefault(axis, (size, name))
            if size != expected:
                hint = "; X is the whole design, and no intercept is added" if axis == "k" and "X" in arrays else ""
                raise ValueError(f"{wrong}: {source} {arrays[source].shape} has {axis} = {expected}{hint}")
    return inputs.batch_shape(**leading)


def is_narrow(array: Array) -> bool:
    """Whether it holds floats of fewer than 64 bits."""
    return meanings.is_narrow_float(array.dtype)


def is_single(*arrays: Array) -> bool:
    """Whether the arrays' types ask for no more than float32's accuracy."""
    return meanings.is_single([array.dtype for array in arrays])


def working_dtype(single: bool, platform: str) -> np.dtype:
    """float64, unless a caller's transform forbids it or a TPU can do without."""
    return jax.dtypes.canonicalize_dtype(np.float32 if single and platform == "tpu" else np.float64)


def _mapped(function: Callable[..., Tree], ranks: list[int], *arrays: Array) -> Tree:
    """`function` over the leading axes. An array that fits share is not copied, nor factored twice."""
    depths = [array.ndim - rank for array, rank in zip(arrays, ranks, strict=True)]
    if not any(depths):
        return function(*arrays)
    outer = [depth == max(depths) for depth in depths]
    varies = [has and len(array) != 1 for array, has in zip(arrays, outer, strict=True)]
    varies = varies if any(varies) else outer
    arrays = tuple(a[0] if has and not own else a for a, has, own in zip(arrays, outer, varies, strict=True))
    return jax.vmap(partial(_mapped, function, ranks), [0 if own else None for own in varies])(*arrays)


def _check_size(name: str, program: Any, arguments: list[jax.ShapeDtypeStruct]) -> None:
    values = sum(leaf.size for leaf in jax.tree.leaves((arguments, program.eval_shape(*arguments))))
    memory.require(2 * 8 * values, f"computing {name}", "Pass a part of the batch at a time.")


def formula(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Batch and compile `function`, whose parameters' names give their axes."""
    signature = inspect.signature(function)
    ranks = [len(_AXES[name]) for name in signature.parameters]

    @jax.jit
    def program(*arrays: Array) -> Tree:
        with jax.default_matmul_precision("highest"):
            return _mapped(function, ranks, *arrays)

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> Tree:
        given = signature.bind(*args, **kwargs).arguments
        arrays = numbers(given)
        batch_shape(arrays)
        # Python's own numbers and lists have no precision to insist on.
        typed = [a for name, a in arrays.items() if is_traced(a) or type(given[name]) not in (float, list, tuple)]
        single = is_single(*typed)
        if is_traced(arrays) and not x64_enabled() and not single:
            raise TypeError(
                f"{function.__name__} cannot take float64 or integer data under jit, vmap or grad while "
                "JAX's x64 mode is off. Run the whole transform inside `with jax.enable_x64(True):`, "
                "or pass float32 arrays."
            )
        deliver = OutputFormat.for_inputs([v for v in given.values() if isinstance(v, jax.Array)] + typed, single)
        with precision_for(arrays):
            platform = inputs.platform_of(*arrays.values())
            dtype = working_dtype(single, platform)
            if platform == "cpu" and not is_traced(arrays):
                _check_size(function.__name__, program, [jax.ShapeDtypeStruct(a.shape, dtype) for a in arrays.values()])
            result = program(*(array.astype(dtype) for array in arrays.values()))
        return jax.tree.map(deliver.__call__, result)

    return public
