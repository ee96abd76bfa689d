"""Teaches a formula's transforms, such as center and poly, from all the parts of a table."""

import ast
from collections import defaultdict
from typing import Any

import numpy as np

from jaxols.messages import quoted
from jaxols.tables import expressions, keys
from jaxols.tables.expressions import LEARNING, Factor
from jaxols.tables.frames import Frame
from jaxols.tables.streaming.parts import Parts

_FROM_MOMENTS = {"center": None, "scale": 1, "standardize": 0}  # and each one's ddof


def _calls(node: ast.AST) -> list[ast.Call]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Call) and getattr(n.func, "id", "") in LEARNING]


def _is_opaque(factor: Factor) -> bool:
    """Whether it does anything but arithmetic, formulaic's transforms and NumPy's elementwise functions."""
    for node in ast.walk(ast.parse(factor.code or "")):
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        is_ufunc = name.startswith("np.") and isinstance(getattr(np, name[3:], None), np.ufunc)
        if isinstance(node, ast.Subscript) or (name and not is_ufunc and not expressions.is_transform(name)):
            return True
    return False


def obstacle(factors: list[Factor], parts: Parts) -> str | None:
    """Why these factors cannot be computed a part at a time, if so."""
    opaque = [factor for factor in factors if _is_opaque(factor)]
    sample = parts.sample() if opaque else None
    for factor in factors:
        nested = any(len(_calls(call)) > 1 for call in _calls(ast.parse(factor.code or "")))
        if nested or "lag" in factor.calls:
            return f"{quoted(factor.name)}, which depends on other rows,"
        if sample is not None and factor in opaque:
            # x − x.min() looks like any other expression on rows where x is constant.
            varies = all(keys.groups_of(sample, [name]).labels.count > 1 for name in factor.columns)
            if not varies or expressions.depends_on_other_rows(factor, sample, {}):
                return f"{quoted(factor.name)}, which may depend on other rows,"
    return None


class _Listening(dict[str, Any]):
    """A state in which every transform only notes what it is given."""

    def __contains__(self, call: object) -> bool:
        return True

    def __missing__(self, call: str) -> dict[str, Any]:
        return self.setdefault(call, {"heard": []})


def _listen(factors: list[Factor], frame: Frame) -> dict[tuple[str, str], Any]:
    """For each call: its count, mean and sum of squares where those are enough, and else its arguments."""
    found = {}
    for factor in factors:
        state = _Listening()
        expressions.evaluate(factor, frame, {factor.name: state}, np.zeros(len(frame), int))
        for call, notes in state.items():
            for name, data, arguments, options in notes["heard"][:1]:
                if name in _FROM_MOMENTS and not arguments and not options:
                    mean = data.mean() if len(data) else 0.0
                    data = (len(data), mean, ((data - mean) ** 2).sum())
                found[factor.name, call] = (name, data, arguments, options)
    return found


def _learnt(heard: list[Any]) -> dict[str, Any]:
    name, first, arguments, options = heard[0]
    if isinstance(first, np.ndarray):
        from formulaic.transforms import TRANSFORMS

        state: dict[str, Any] = {}
        TRANSFORMS[name](np.concatenate([data for _, data, *_ in heard]), *arguments, _state=state, **options)
        return state
    counts, means, squares = np.array([data for _, data, *_ in heard]).T
    ddof = _FROM_MOMENTS[name]
    with np.errstate(all="ignore"):
        mean = counts @ means / counts.sum()
        spread = squares.sum() + counts @ (means - mean) ** 2
        return {"center": mean, "scale": None if ddof is None else np.sqrt(spread / (counts.sum() - ddof))}


def learn(factors: list[Factor], parts: Parts) -> dict[str, Any]:
    """The state for `expressions.evaluate`. This reads the table once, if any transform needs it."""
    learners = [factor for factor in factors if factor.calls & set(LEARNING)]
    heard = defaultdict(list)
    for found in parts.map(_listen, learners) if learners else ():
        for key, note in found.items():
            heard[key].append(note)
    state: dict[str, Any] = defaultdict(dict)
    for (factor, call), notes in heard.items():
        state[factor][call] = _learnt(notes)
    return dict(state)
