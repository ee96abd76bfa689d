"""Numbers and keys, as a reader would write them."""

import math
from collections.abc import Sequence

import numpy as np

from jaxols.results.labelled import Labelled
from jaxols.tables.frames import DataFrame, as_narwhals
from jaxols.tables.keys import key_text

_LONGEST_KEY = 40


def number(value: float) -> str:
    """A value to four significant digits, or in full if it is in the thousands."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{value}"
    return f"{value:.0f}" if 999.95 <= abs(value) < 1e9 else f"{value + 0.0:#.4g}"


def degrees(value: float) -> str:
    """Degrees of freedom, which need not be whole."""
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.1f}"


def p_value(value: float) -> str:
    """A p-value to three significant digits."""
    if math.isnan(value):
        return "NaN"
    return "<1e-300" if value < 1e-300 else f"{value:#.3g}"


def shortened(text: str) -> str:
    """The text, cut to a length that suits a cell or an axis."""
    return text if len(text) <= _LONGEST_KEY else text[: _LONGEST_KEY - 3] + "..."


def key_names(fit: Labelled) -> list[str]:
    """The names of the columns that tell the fits apart."""
    return as_narwhals(fit._keys).columns


def keys_of(fit: Labelled, fits: Sequence[int] | np.ndarray) -> list[list[str]]:
    """The keys of some fits as text, with their response if there are several."""
    return key_texts(fit._keys, fits)


def key_texts(table: DataFrame, rows: Sequence[int] | np.ndarray) -> list[list[str]]:
    """Some rows of a table of keys, as text."""
    keys = as_narwhals(table)
    if not keys.columns or not len(rows):
        return [[] for _ in rows]
    return [[shortened(key_text(value)) for value in row] for row in keys[np.asarray(rows)].rows()]


def names_of(fit: Labelled, fits: Sequence[int] | np.ndarray) -> list[str]:
    """One name for each of some fits, such as "Norway / lifeExp"."""
    return [" / ".join(keys) for keys in keys_of(fit, fits)]
