"""Hypotheses and contrasts as callers give them, turned into the R and q of Rβ = q."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxols.formulas import hypotheses
from jaxols.formulas.coding import Coding
from jaxols.messages import quoted

Hypothesis: TypeAlias = str | Sequence[str] | ArrayLike
"""Text such as "x1 = x2", a list of such texts, or one of the arrays R and q."""


class Restrictions(NamedTuple):
    """Linear functions of the terms, and a value for each. The last axes have length 1, as all fits share them."""

    names: list[str]
    weights: np.ndarray  # (restrictions, terms, 1)
    targets: np.ndarray  # (restrictions, 1)


def restrictions_of(given: Sequence[Hypothesis], coding: Coding) -> Restrictions:
    """Read the arguments of `test` or `contrast`: any number of texts, or R and optionally q."""
    if len(given) == 1 and isinstance(given[0], list | tuple) and all(isinstance(text, str) for text in given[0]):
        given = given[0]
    if not coding.terms:
        raise ValueError(f"{quoted(coding.formula.text)} has no terms to test; to test its effects, use anova")
    if not given:
        raise ValueError(f"give at least one hypothesis or contrast, such as {quoted(coding.terms[-1] + ' = 0')}")
    texts = [text for text in given if isinstance(text, str)]
    return _from_texts(texts, coding) if len(texts) == len(given) else _from_arrays(given, len(coding.terms))


def _check_baselines(text: str, coding: Coding) -> None:
    """Refuse a factor's baseline written as a term, which the nearest term's name would be bad advice for."""
    for factor, levels in coding.levels.items():
        names = [f"{factor.name}[T.{level}]" for level in levels.to_pylist()]
        absent = [name for name in names if not any(name in term for term in coding.terms)]
        if len(absent) == 1 and len(names) > 1 and absent[0] in text:
            other = next(name for name in names if name not in absent)
            raise ValueError(
                f"{quoted(absent[0])} is the baseline, so it has no term: leave it out. {quoted(other)} alone is "
                "already the difference from it"
            )


def _parsed(text: str, coding: Coding) -> tuple[list[str], np.ndarray]:
    """A name and a row [R, q] for each restriction. A whole factor or interaction stands for each of its terms."""
    owners = (":".join(part.factor.name for part in product) for product in coding.owners())
    (owned,) = np.nonzero([name.replace(" ", "") == text.replace(" ", "") for name in owners])
    if len(owned) and text not in coding.terms:
        return [coding.terms[i] for i in owned], (np.arange(len(coding.terms) + 1) == owned[:, None]).astype(float)
    try:
        rows = hypotheses.parse(text, coding.terms)
    except ValueError:
        _check_baselines(text, coding)
        raise
    return [text] if len(rows) == 1 else [f"{text} [{i + 1}]" for i in range(len(rows))], rows


def _from_texts(texts: Sequence[str], coding: Coding) -> Restrictions:
    parsed = [_parsed(text, coding) for text in texts]
    names = [name for own, _ in parsed for name in own]
    parts = [rows for _, rows in parsed]
    matrix = np.concatenate(parts)
    return Restrictions(names, matrix[:, :-1, None], matrix[:, -1:])


def _from_arrays(given: Sequence[Hypothesis], terms: int) -> Restrictions:
    R = np.atleast_2d(np.asarray(given[0], float))
    q = np.asarray(given[1] if len(given) > 1 else 0, float)
    if len(given) > 2 or R.shape[1:] != (terms,) or q.size not in (1, len(R)):
        raise ValueError(f"give texts, or R of shape (restrictions, {terms}) and one q for each; R is {R.shape}")
    names = [f"c{i + 1}" for i in range(len(R))]
    return Restrictions(names, R[..., None], np.broadcast_to(q.reshape(-1, 1), (len(R), 1)))
