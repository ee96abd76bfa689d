"""A formula's text, read against a table's columns as responses and terms."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from jaxols.formulas import hints, parts, terms
from jaxols.formulas.factors import Factor
from jaxols.formulas.hints import MissingColumn
from jaxols.formulas.reach import Reach
from jaxols.formulas.scanning import Tokens, is_operand, joined, scan, split
from jaxols.formulas.terms import Term
from jaxols.messages import printable, quoted

Context = Mapping[str, object]
"""The variables and functions that a formula may use, besides its own and the table's columns."""


class Formula(NamedTuple):
    """A formula, with its sides read as factors and their products."""

    text: str
    responses: tuple[Factor, ...]
    intercept: bool
    terms: tuple[Term, ...]  # each a product of factors
    instrumented: int = 0  # so many of the terms, the last ones
    instruments: tuple[Term, ...] = ()
    effects: tuple[Term, ...] = ()  # absorbed

    @property
    def has_constant(self) -> bool:
        """Whether the design spans a constant, by an intercept or by absorbed effects."""
        return self.intercept or bool(self.effects)

    @property
    def is_projected(self) -> bool:
        """Whether it has absorbed effects or instruments."""
        return bool(self.effects or self.instruments)

    @property
    def factors(self) -> list[Factor]:
        """Those of the terms and instruments."""
        return list(dict.fromkeys(factor for term in (*self.terms, *self.instruments) for factor in term))

    @property
    def effect_factors(self) -> list[Factor]:
        """The factors after the bar."""
        return list(dict.fromkeys(factor for term in self.effects for factor in term))

    @property
    def all_factors(self) -> list[Factor]:
        """The responses, and the factors of the terms, instruments and effects."""
        return [*self.responses, *self.factors, *self.effect_factors]

    @property
    def may_follow_units(self) -> bool:
        """Whether it has `lag` or its kin, or opaque code, which may be like them."""
        nodes = (node for factor in self.all_factors if factor.node for node in factor.node.walk())
        return any(node.is_opaque or node.reach & (Reach.EARLIER | Reach.LATER) for node in nodes)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return list(dict.fromkeys(name for factor in self.all_factors for name in factor.columns))


def _factor(names: Mapping[str, None], context: Context, known: Mapping[str, Factor], tokens: Tokens) -> Factor:
    first = tokens[0]
    if len(tokens) == 1 and first.kind != "bracket":
        name = first.text.strip("`")
        if name in names:
            return Factor.column(name)
        if first.kind == "quoted" or "." not in name:
            raise hints.missing_term(name, names, context)
    from jaxols.formulas.expressions.compiling import compile_factor  # and with it pandas

    is_braced = len(tokens) == 1 and first.text[0] == "{"
    return compile_factor(first.inner if is_braced else tokens, names, context, known)


def _responses(tokens: Tokens, names: Mapping[str, None], factor_of: Callable[[Tokens], Factor]) -> list[Factor]:
    """A sum of operands is several responses. Anything else is arithmetic, as in R."""
    text = joined(tokens)
    if len(tokens) > 1 and text in names and not is_operand(tokens):
        raise ValueError(f"the response {quoted(text)} could be a column or arithmetic; the latter is I({text})")
    if len(tokens) == 2 and tokens[0].text == "c" and tokens[1].text[0] == "(":
        raise ValueError(printable(f"for several responses, write {tokens[1].text[1:-1].replace(',', ' +')} ~ ..."))
    is_grouped = len(tokens) == 1 and text[0] == "("
    addends, _ = split(tokens[0].inner if is_grouped else tokens, ("+",))
    if len(addends) > 1 and (is_grouped or not all(map(is_operand, addends))):
        several = " + ".join(joined(part) if is_operand(part) else f"I({joined(part)})" for part in addends)
        alternative = (
            "" if any(part and part[0].kind == "number" for part in addends) else f", or {several} for several"
        )
        raise ValueError(
            printable(f"the left side {quoted(text)} is ambiguous: write I({text}) for one response{alternative}")
        )
    if any(token.text in (":", ".") for token in tokens):
        raise ValueError(f"{quoted(text)} cannot be a response; write a product as a * b, and name each response")
    responses = list(dict.fromkeys(map(factor_of, addends)))
    if not all(factor.columns for factor in responses):
        raise ValueError(f"no column is a response in {quoted(text)}")
    return responses


def _chosen(responses: str | Sequence[str], names: Mapping[str, None], used: set[str]) -> list[str]:
    if isinstance(responses, str):
        chosen = [responses] if responses in names else [n for n in fnmatch.filter(names, responses) if n not in used]
    else:
        chosen = list(dict.fromkeys(map(str, responses)))
    for name in chosen:
        if name not in names:
            raise MissingColumn(name, "responses", names)
    if not chosen:
        raise ValueError(f"no column is a response in {quoted(responses)}")
    return chosen


def _sides(text: str, has_responses: bool) -> tuple[Tokens, Tokens]:
    tokens = scan(text)
    tildes = [i for i, token in enumerate(tokens) if token.text == "~"]
    parts.refuse_other_spellings(tokens)
    left, right = (tokens[: tildes[0]], tokens[tildes[0] + 1 :]) if tildes else ([], tokens)
    if len(tildes) > 1 or not right or bool(left) == has_responses:
        form = "'~ x1 + x2', as `responses` names the left side" if has_responses else "'y ~ x1 + x2'"
        raise ValueError(f"the formula must have the form {form}, not {quoted(text)}")
    return left, right


def _add_backticks_hint(error: ValueError, text: str, names: Sequence[str]) -> None:
    """Whatever went wrong, a column whose name has symbols, and stands there bare, is the likeliest cause."""
    bare = re.sub(r"`[^`]*`", "", text)
    odd = [name for name in names if not name.isidentifier() and name.strip() and name in bare]
    for name in sorted(odd, key=len, reverse=True):
        if not re.fullmatch(r"[01]|[^\W\d][\w.]*", name) and re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", bare):
            error.args = (
                f"{re.sub(r'(?<![.?])$', '.', str(error))} For the column {quoted(name)}, write `{printable(name)}`.",
            )
            return


def parse(
    text: str,
    names: Sequence[str],
    reserved: Sequence[str],
    context: Context,
    responses: str | Sequence[str] | None = None,
    larger: Formula | None = None,
) -> Formula:
    """Read `text` against a table's column `names`. A "." stands for none of the `reserved` ones.

    Beside a `larger` formula, an expression keeps the meaning that it has there, and a "." is that formula's side.
    """
    if not isinstance(text, str):
        raise TypeError(f"the formula comes first and is text, such as 'y ~ x', not {type(text).__name__}")
    columns = dict.fromkeys(names)
    known = larger.all_factors if larger else []
    factor_of = partial(_factor, columns, context, {factor.name: factor for factor in known if factor.node})
    try:
        left, right = _sides(text, responses is not None)
        outcomes = list(larger.responses) if larger and joined(left) in (".", "") else []
        outcomes = outcomes or (_responses(left, columns, factor_of) if left else [])
        right, instrumented, instruments, effects = others = parts.split_off(right, factor_of)
        elsewhere = [*outcomes, *(factor for term in (*instrumented, *instruments, *effects) for factor in term)]
        taken = {*reserved, *(name for factor in elsewhere for name in factor.columns)}
        if responses is not None and not outcomes and any(token.text == "." for token in right):
            taken.update(_chosen(responses, columns, taken))
            outcomes = list(map(Factor.column, _chosen(responses, columns, set(reserved))))
        has_dot = any(token.text == "." for token in right)
        dot = (
            larger.terms
            if larger
            else [(Factor.column(name),) for name in columns if name not in taken and "." in text]
        )
        intercept, found = terms.read(right, factor_of, dot, list(taken))
        if larger and has_dot:
            intercept = intercept and larger.has_constant
            effects = effects if "|" in text else larger.effects
    except ValueError as error:
        _add_backticks_hint(error, text, names)
        raise
    if responses is not None and not outcomes:
        used = taken | {name for term in found for factor in term for name in factor.columns}
        outcomes = list(map(Factor.column, _chosen(responses, columns, used)))
    if not (intercept or found or instrumented or effects):
        raise ValueError(f"the formula {quoted(text)} has no terms and no intercept")
    parts.check_roles(outcomes, found, others)
    instruments = parts.excluded(found, instrumented, instruments)
    every = (*found, *instrumented)
    return Formula(text, tuple(outcomes), intercept and not effects, every, len(instrumented), instruments, effects)
