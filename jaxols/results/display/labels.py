"""Numbers and keys, as a reader would write them."""

import math
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxols.tables.keys import key_text

_LONGEST_KEY = 40


def number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{value}"
    return f"{value:.0f}" if 999.95 <= abs(value) < 1e9 else f"{value + 0.0:#.4g}"


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else "NaN" if math.isnan(value) else f"{value:#.3g}"


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_KEY else text[: _LONGEST_KEY - 3] + "..."


def key_names(fit: Any) -> list[str]:
    return nw.from_native(fit._keys, eager_only=True).columns


def keys_of(fit: Any, fits: Sequence[int] | np.ndarray) -> list[list[str]]:
    """The keys of some fits, and their response if there are several."""
    keys = nw.from_native(fit._keys, eager_only=True)
    if not keys.columns or not len(fits):
        return [[] for _ in fits]
    return [[shortened(key_text(value)) for value in row] for row in keys[np.asarray(fits)].rows()]


def names_of(fit: Any, fits: Sequence[int] | np.ndarray) -> list[str]:
    return [" / ".join(keys) for keys in keys_of(fit, fits)]
