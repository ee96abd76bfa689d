"""A formula's responses and terms. formulaic parses all but plain sums of columns, which do not import it."""

import fnmatch
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxols.messages import quoted
from jaxols.tables import expressions
from jaxols.tables.expressions import Factor
from jaxols.tables.frames import missing_column

_NAME = re.compile(r"\s*(?:`([^`]+)`|([^\W\d][\w.]*)|([01]))\s*(?:\+(?!\s*$)|$)")
_TILDE = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|[(\[{)\]}~]""")


class Formula(NamedTuple):
    text: str
    responses: tuple[Factor, ...]
    intercept: bool
    terms: tuple[tuple[Factor, ...], ...]  # each a product of factors

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> list[str]:
        factors = (*self.responses, *self.factors)
        return list(dict.fromkeys(name for factor in factors for name in factor.columns))


def _sides(text: str) -> list[str]:
    depth, cuts = 0, [-1]
    for match in _TILDE.finditer(text):
        depth += (match.group() in "([{") - (match.group() in ")]}")
        if match.group() == "~" and depth == 0:
            cuts.append(match.start())
    return [text[a + 1 : b] for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _plain(side: str, names: set[str]) -> tuple[bool, list[tuple[Factor, ...]]] | None:
    """The intercept and terms of a sum of columns, or None for anything else."""
    intercept, found, position = True, {}, 0
    while position < len(side):
        match = _NAME.match(side, position)
        if match is None:
            return None
        name, position = match[1] or match[2], match.end()
        if name is None:
            intercept = match[3] == "1"
        elif name in names:
            found[name] = (Factor.column(name),)
        else:
            return None
    return intercept, list(found.values())


def _parse_side(side: str, names: Sequence[str], others: Sequence[str], scope: dict[str, Any]) -> Any:
    if (plain := _plain(side, set(names))) is not None:
        return plain
    import formulaic

    try:
        parsed = formulaic.Formula(side, _context={"__formulaic_variables_available__": list(others)})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).strip().splitlines()[0]
        hint = "Put a column name that has spaces or symbols in backticks: `unit price`."
        raise ValueError(f"cannot read {quoted(side.strip())} in the formula: {reason} {hint}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(
            f"the formula has several parts in {quoted(side.strip())}; for groups use by, and for fixed effects C(...)"
        )
    intercept, terms = False, []
    for term in parsed:
        factors = []
        for factor in term.factors:
            method = factor.eval_method.value
            if method == "lookup" and factor.expr not in names:
                raise missing_column(factor.expr, "the formula", names)
            if method == "literal" and (factor.expr != "1" or len(term.factors) > 1):
                raise ValueError(f"{quoted(term)} in the formula has a number in it; write arithmetic inside I(...)")
            if method != "literal":
                is_code = method == "python"
                factors.append(
                    expressions.compile_factor(factor.expr, names, scope) if is_code else Factor.column(factor.expr)
                )
        intercept |= not factors
        terms += [tuple(factors)] if factors else []
    return intercept, terms


def _chosen(responses: str | Sequence[str], names: Sequence[str], used: set[str]) -> list[str]:
    if not isinstance(responses, str):
        known = set(names)
        for name in responses:
            if name not in known:
                raise missing_column(name, "responses", names)
        return list(dict.fromkeys(responses))
    if responses in names:
        return [responses]
    return [name for name in fnmatch.filter(names, responses) if name not in used]


def parse(
    text: str, names: Sequence[str], reserved: Sequence[str], scope: dict[str, Any], responses: Any = None
) -> Formula:
    """Read `text` against a table's column `names`. A "." stands for none of the `reserved` ones."""
    if not isinstance(text, str):
        raise TypeError(f"the formula comes first and is text, such as 'y ~ x', not {type(text).__name__}")
    sides = _sides(text)
    if responses is not None and len(sides) == 1:
        sides.insert(0, "")
    if len(sides) != 2 or not sides[1].strip() or bool(sides[0].strip()) == (responses is not None):
        form = "'y ~ x1 + x2'" if responses is None else "'~ x1 + x2', as `responses` names the left side"
        raise ValueError(f"the formula must have the form {form}, not {quoted(text)}")
    names = [name for name in names if isinstance(name, str)]
    left = _parse_side(sides[0], names, (), scope)[1]
    if any(len(term) > 1 for term in left):
        raise ValueError("a response cannot be an interaction; write a product as I(a * b)")
    taken = {*reserved, *(name for (factor,) in left for name in factor.columns)}
    intercept, terms = _parse_side(sides[1], names, [name for name in names if name not in taken], scope)
    if responses is not None:
        used = taken | {name for term in terms for factor in term for name in factor.columns}
        left = [(Factor.column(name),) for name in _chosen(responses, names, used)]
    if not left:
        raise ValueError(f"no column is a response in {quoted(text if responses is None else responses)}")
    if not intercept and not terms:
        raise ValueError(f"the formula {quoted(text)} has no terms and no intercept")
    return Formula(text, tuple(factor for (factor,) in left), intercept, tuple(terms))
