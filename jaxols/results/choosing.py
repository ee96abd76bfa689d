"""The terms and fits that a plot or a summary was asked for."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from jaxols.messages import quoted, some
from jaxols.results.labelled import Labelled
from jaxols.tables.frames import DataFrame, as_narwhals
from jaxols.tables.keys import key_text

if TYPE_CHECKING:
    import pandas as pd

OneGroup: TypeAlias = Hashable | Sequence[Hashable] | Mapping[str, Hashable]
"""The key of a group, as a value or as its text. With several `by` columns, it is a tuple, or a dict by column."""

Group: TypeAlias = OneGroup | Sequence[OneGroup]
"""One group, or a list of them."""

_MOST_TERMS = 6


def terms_of(known: Sequence[str], terms: str | Sequence[str] | None, most: int = _MOST_TERMS) -> list[int]:
    """The positions of the `terms` to plot. By default they are the first `most`, less an intercept among others."""
    if not known:
        raise ValueError("the formula has no terms to plot")
    if terms is None or not len(terms):
        first = 1 if known[0] == "Intercept" and len(known) > 1 else 0
        return list(range(first, len(known)))[:most]
    terms = [terms] if isinstance(terms, str) else terms
    for term in terms:
        if term not in known:
            raise ValueError(f"{quoted(term)} is not a term to plot; the terms are {some(known, 12)}")
    return [known.index(term) for term in terms]


def as_pandas(table: DataFrame) -> "pd.DataFrame":
    """A table of results of any kind, as one of pandas."""
    return as_narwhals(table).to_pandas()


def has_key(table: "pd.DataFrame", by: Sequence[str], group: Group) -> np.ndarray:
    """Whether each row of a table of results, which starts with the `by` columns, is in a group or a list of them."""
    if not by:
        raise ValueError("there is no group to choose, as the fit was made without by")
    if isinstance(group, list) and group and (len(by) == 1 or isinstance(group[0], list | tuple | Mapping)):
        return np.logical_or.reduce([_has_keys(table, by, _keys_of(by, one)) for one in group])
    return _has_keys(table, by, _keys_of(by, group))


def _keys_of(by: Sequence[str], group: object) -> list[object]:
    """One group's key for each of the `by` columns."""
    if isinstance(group, Mapping):
        named = {str(name): key for name, key in group.items()}
        if set(named) != set(by):
            raise ValueError(f"a group needs one key for each by column: {some(by)}, not {some(list(named)) or 'none'}")
        return [named[name] for name in by]
    keys = list(group) if isinstance(group, list | tuple) else [group]
    if len(keys) != len(by):
        raise ValueError(f"a group needs one key for each by column: {some(by)}")
    return keys


def _has_keys(table: "pd.DataFrame", by: Sequence[str], keys: Sequence[object]) -> np.ndarray:
    chosen = np.ones(len(table), bool)
    for position, key in enumerate(keys):
        codes, values = table.iloc[:, position].factorize(use_na_sentinel=False)
        texts = [key_text(value) for value in values]
        chosen &= np.array([text == key_text(key) for text in texts], bool)[codes]
        if not chosen.any():
            raise ValueError(f"no group has {quoted(key)} as its {by[position]}; there are {some(texts)}")
    return chosen


def rows_of(fit: Labelled, table: "pd.DataFrame", group: Group | None, response: str | None) -> np.ndarray:
    """The positions of the rows, in one of the tables of `fit`, that belong to this group and response."""
    chosen = np.ones(len(table), bool) if group is None else has_key(table, fit.by, group)
    if response is not None:
        if response not in fit.responses:
            raise ValueError(f"{quoted(response)} is not a response; they are {some(fit.responses)}")
        _, responses = fit._labels.request.stacking.group_and_response(np.arange(len(table)))
        chosen &= responses == fit.responses.index(response)
    return np.flatnonzero(chosen)


def fits_of(fit: Labelled, group: Group | None, response: str | None) -> np.ndarray:
    """The positions of the fits of this group and response. None stands for all of either."""
    if group is None and response is None:
        return np.arange(len(fit.status))
    return rows_of(fit, as_pandas(fit.keys), group, response)


def fits_to_plot(fit: Labelled, group: Group | None, response: str | None) -> np.ndarray:
    """The positions that `fits_of` gives, of which there must be some."""
    if not len(fit.status):
        raise ValueError("there are no fits to plot: the data has no rows")
    return fits_of(fit, group, response)


def title_of(fit: Labelled, terms: Sequence[int]) -> str:
    """A plot's title, which says so if the plot leaves some terms out."""
    if len(terms) < len(fit.terms) - fit._spec.intercept:
        return f"{fit.formula} ({len(terms)} of {len(fit.terms)} terms)"
    return fit.formula
