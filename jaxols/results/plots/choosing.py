"""The terms and fits that a plot was asked for."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxols.messages import quoted, some
from jaxols.tables.keys import key_text

_MOST_TERMS = 6


def terms_of(fit: Any, terms: str | Sequence[str] | None, most: int = _MOST_TERMS) -> list[int]:
    """By default the first `most` terms, without the intercept if there are others."""
    known = fit.terms
    if terms is None or not len(terms):
        return list(range(len(known)))[int(fit._spec.intercept and len(known) > 1) :][:most]
    terms = [terms] if isinstance(terms, str) else terms
    for term in terms:
        if term not in known:
            raise ValueError(f"{quoted(term)} is not a term to plot; the terms are {some(known, 12)}")
    return [known.index(term) for term in terms]


def as_pandas(table: Any) -> Any:
    return nw.from_native(table, eager_only=True).to_pandas()


def rows_of(fit: Any, table: Any, group: Any, response: str | None) -> np.ndarray:
    """The rows of a pandas table of `fit`'s results that have these keys, given as values or as text."""
    chosen = np.ones(len(table), bool)
    if group is not None:
        keys = list(group) if isinstance(group, list | tuple) else [group]
        if len(keys) != len(fit.by):
            raise ValueError(f"a group to plot needs one key for each by column: {some(fit.by) or 'there are none'}")
        for position, key in enumerate(keys):
            codes, values = table.iloc[:, position].factorize(use_na_sentinel=False)
            texts = [key_text(value) for value in values]
            chosen &= np.array([text == key_text(key) for text in texts], bool)[codes]
            if not chosen.any():
                raise ValueError(f"no group has {quoted(key)} as its {fit.by[position]}; there are {some(texts)}")
    if response is not None:
        if response not in fit.responses:
            raise ValueError(f"{quoted(response)} is not a response; they are {some(fit.responses)}")
        chosen &= np.arange(len(table)) % len(fit.responses) == fit.responses.index(response)
    return np.flatnonzero(chosen)


def fits_of(fit: Any, group: Any, response: str | None) -> np.ndarray:
    if not len(fit.status):
        raise ValueError("there are no fits to plot: the data has no rows")
    if group is None and response is None:
        return np.arange(len(fit.status))
    return rows_of(fit, as_pandas(fit.keys), group, response)


def title_of(fit: Any, terms: Sequence[int]) -> str:
    slopes = len(fit.terms) - fit._spec.intercept
    return fit.formula + f" ({len(terms)} of {len(fit.terms)} terms)" * (len(terms) < slopes)
