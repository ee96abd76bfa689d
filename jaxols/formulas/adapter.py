"""All that jaxols asks of formulaic: contrasts, splines, which dummies to leave out, and linear constraints.

Much of this rests on parts that formulaic does not document, so tests/formulas/test_adapter.py holds it to them.
Importing formulaic takes over half a second, so each function does that itself.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_FEW_LABELS = 64
CONTRASTS = ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
BASES = ("poly", "bs", "cr", "cs", "cc")


def builtin(name: str) -> Any:
    """One of `CONTRASTS` or `BASES`."""
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]


def learns(function: object) -> bool:
    """Whether a caller's function is one of formulaic's stateful transforms."""
    return getattr(function, "__is_stateful_transform__", False) is True


class Basis(NamedTuple):
    """The columns that a transform made."""

    values: Any  # one column, a matrix, or columns by name
    fields: Sequence[object] = ()  # the names of a matrix's columns, if they are not its positions
    spans_intercept: bool = False


def unwrapped(result: Any) -> Basis:
    """A function's result, without the wrapper in which formulaic's transforms describe theirs."""
    about = getattr(result, "__formulaic_metadata__", None)
    return (
        Basis(result) if about is None else Basis(result.__wrapped__, about.column_names or (), about.spans_intercept)
    )


def transform(
    function: str | Callable[..., Any], data: Any, arguments: Sequence[Any], options: Mapping[str, Any], state: dict
) -> Basis:
    """Apply one of `BASES`, or a caller's stateful transform. It learns whatever `state` does not yet hold."""
    function = builtin(function) if isinstance(function, str) else function
    return unwrapped(function(data, *arguments, _state=state, **options))  # type: ignore[operator]


def contrast_table(name: str, labels: list[Any], contrasts: Any, reduced: bool) -> tuple[list[str], np.ndarray]:
    """The names of a factor's columns, and their values for each label, as (columns, labels)."""
    if contrasts is None and len(labels) <= _FEW_LABELS and all(type(label) is str for label in labels):
        names, table = _default_contrast_table(name, tuple(labels), reduced)
        return list(names), table.copy()
    return _contrast_table(name, labels, contrasts, reduced)


@functools.lru_cache(64)  # formulaic takes a millisecond
def _default_contrast_table(name: str, labels: tuple[str, ...], reduced: bool) -> tuple[list[str], np.ndarray]:
    return _contrast_table(name, list(labels), None, reduced)


def _contrast_table(name: str, labels: list[Any], contrasts: Any, reduced: bool) -> tuple[list[str], np.ndarray]:
    import pandas as pd
    from formulaic.transforms import encode_contrasts

    by_text = {str(label): label for label in labels}
    if isinstance(base := getattr(contrasts, "base", None), str) and base not in labels and base in by_text:
        contrasts = dataclasses.replace(contrasts, base=by_text[base])  # R names every level by its text
    coded: Any = encode_contrasts(
        pd.Categorical(labels, labels), contrasts, levels=labels, reduced_rank=reduced, output="numpy"
    )
    about = coded.__formulaic_metadata__
    names = [about.format.format(name=name, field=field) for field in about.column_names]
    return names, np.ascontiguousarray(np.asarray(coded, float).T)


def full_rank_products(
    terms: Sequence[Sequence[int]], intercept: bool, spans_intercept: Sequence[bool]
) -> list[list[list[tuple[int, bool]]]]:
    """For each term, the products of (factor, whether it leaves out a level) that span what it adds.

    Factors are given by number. An earlier term's products never depend on a later term.
    """
    return _full_rank_products(tuple(map(tuple, terms)), intercept, tuple(spans_intercept))


@functools.lru_cache(64)  # formulaic takes milliseconds, and every chunk of a cube asks again
def _full_rank_products(
    terms: tuple[tuple[int, ...], ...], intercept: bool, spans_intercept: tuple[bool, ...]
) -> list[list[list[tuple[int, bool]]]]:
    import formulaic
    import pandas as pd
    from formulaic.materializers.types import FactorValues
    from formulaic.parser.types import Factor, Term

    stand_ins = {
        f"f{number}": FactorValues(np.ones(1), kind="numerical", spans_intercept=spans)
        for number, spans in enumerate(spans_intercept)
    }
    symbols = [Term([Factor("1", eval_method="literal")])] if intercept else []
    symbols += [Term([Factor(f"f{number}", eval_method="lookup") for number in term]) for term in terms]
    matrix = formulaic.Formula(symbols, _ordering="none").get_model_matrix(pd.DataFrame(index=[0]), context=stand_ins)
    return [
        [
            [(int(part.factor.expr[1:]), part.reduced) for part in term.factors]
            for term in row.scoped_terms
            if term.factors
        ]
        for row in matrix.model_spec.structure[intercept:]
    ]


def linear_form(text: str, names: Sequence[str]) -> tuple[np.ndarray, float] | None:
    """The weight of each name in `text`, and its constant. None if it is not linear in them.

    Numbers must be plain decimals, and a sign may stand only at the start or after a parenthesis.
    """
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    try:
        found = LinearConstraints.from_spec(text, names)
    except (FormulaicError, RuntimeError, ZeroDivisionError):
        return None
    return (found.constraint_matrix[0], -found.constraint_values[0]) if found.n_constraints == 1 else None
