"""Linear hypotheses and contrasts, from text such as "log(a) - 2 * b = 0"."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxols.formulas import adapter
from jaxols.messages import quoted, some

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_MOST_REORDERED = 3
_SYMBOL = re.compile(r"==?|[-+*/(),\s]")


def _squeezed(text: str) -> str:
    return re.sub(r"\s+", "", text).replace('"', "'").replace("^", "**")


def _orders(term: str) -> Iterator[str]:
    """The factors of an interaction may be named in any order."""
    factors = re.split(r":(?![^\[]*\])(?![^(]*\))", term) if ":" in term else [term]
    return map(":".join, itertools.permutations(factors) if len(factors) <= _MOST_REORDERED else [factors])


def _spellings(text: str, terms: Sequence[str]) -> list[tuple[int, re.Pattern[str]]]:
    """A pattern for each term that `text` may hold, longest first. Spaces within a name do not matter."""

    def loosely(term: str) -> str:
        pattern = r"\s*".join(re.escape(c).replace("'", "['\"]") for c in _squeezed(term))
        return pattern.replace(r"\*\s*\*", r"(?:\*\*|\^)")

    squeezed = _squeezed(text)
    written = [(i, name) for i, term in enumerate(terms) for name in _orders(term) if _squeezed(name) in squeezed]
    spellings = [(i, spelt(name)) for i, name in written for spelt in (re.escape, loosely)]
    # A name's exact spelling wins, as "a b" and "ab" may both be terms.
    spellings.sort(key=lambda pair: (-len(_squeezed(terms[pair[0]])), pair[1] != re.escape(terms[pair[0]])))
    # A term that is named like a number needs its backticks.
    return [
        (i, re.compile(f"`{name}`" if _NUMBER.fullmatch(terms[i]) else rf"`{name}`|{name}(?![\w.\[(:])"))
        for i, name in spellings
    ]


def _pieces(text: str, terms: Sequence[str]) -> Iterator[str]:
    """`text` with the terms as t0, t1 and so on, and numbers as plain decimals."""
    spellings = _spellings(text, terms)
    position = 0
    while position < len(text):
        term, match = next(((i, m) for i, pattern in spellings if (m := pattern.match(text, position))), (None, None))
        if match:
            yield f" t{term} "
        elif match := _NUMBER.match(text, position):
            yield f" {np.format_float_positional(min(float(match[0]), np.finfo(float).max))} "
        elif match := _SYMBOL.match(text, position):
            yield match[0][0]
        else:
            word = re.split(r"\s*[-+*/=,]", text[position:])[0] or text[position]
            close = difflib.get_close_matches(word, terms, 1)
            hint = f"Did you mean {quoted(close[0])}?" if close else f"The terms are {some(terms, 12)}."
            raise ValueError(f"{quoted(word)} in {quoted(text)} is not a term of the model. {hint}")
        position = match.end()


def _form(side: str, size: int) -> np.ndarray | None:
    """The weight of each term, followed by the constant."""
    side = re.sub(r"([-+*/])\s*([-+])", lambda m: f"{m[1]} ({m[2]}1) {'/' if m[1] == '/' else '*'} ", side)
    names = list(dict.fromkeys(["t0", *re.findall(r"t\d+", side)]))
    if (found := adapter.linear_form(side, names)) is None:
        return None
    form = np.zeros(size + 1)
    form[[int(name[1:]) for name in names]], form[-1] = found
    return form


def parse(text: str, terms: Sequence[str]) -> np.ndarray:
    """A row [R, q] for each restriction Rβ = q. Commas separate them; without "=", the value is 0."""
    rows = []
    for restriction in "".join(_pieces(text, terms)).rstrip(", ").split(","):
        forms = []
        for side in restriction.split("=") if "=" in restriction else [restriction, "0"]:
            if (form := _form(side, len(terms))) is None:
                raise ValueError(f"{quoted(text)} is not linear in the terms; write it like 'x1 - 2 * x2 = 0'")
            forms.append(form)
        rows += [left - right for left, right in itertools.pairwise(forms)]
    matrix = np.array(rows)
    if not matrix[:, :-1].any(1).all():
        hint = "; a term that is named like a number needs backticks" if any(map(_NUMBER.fullmatch, terms)) else ""
        raise ValueError(f"{quoted(text)} says nothing about any term{hint}")
    matrix[:, -1] *= -1
    return matrix
