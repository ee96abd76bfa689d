"""The parts of a right side besides its plain terms: y ~ x + [instrumented ~ instruments] | effects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxols.formulas import terms
from jaxols.formulas.factors import Factor
from jaxols.formulas.scanning import Token, Tokens, joined, split, unreadable
from jaxols.formulas.terms import Term
from jaxols.messages import printable, quoted

FactorOf = Callable[[Tokens], Factor]


class Parts(NamedTuple):
    plain: Tokens
    instrumented: tuple[Term, ...]
    instruments: tuple[Term, ...]
    effects: tuple[Term, ...]


def _as_brackets(tokens: Tokens) -> str | None:
    """fixest's `price ~ cost`, lfe's `(price ~ cost)` or Stata's `(price = cost)`, as it is written here."""
    inner = tokens[0].inner if len(tokens) == 1 and tokens[0].text[0] == "(" else tokens
    sides, _ = split(inner, ("~", "="))
    return f"[{joined(sides[0]).replace('|', '+')} ~ {joined(sides[1])}]" if len(sides) == 2 else None


def refuse_other_spellings(formula: Tokens) -> None:
    """Of instruments in a part of their own, as fixest and lfe have them."""
    first, *others = split(formula, ("|",))[0]
    for i, part in enumerate(others):
        if (brackets := _as_brackets(part)) is not None:
            effects = "".join(f" | {joined(effects)}" for effects in others[:i] if joined(effects) != "0")
            clusters = f", with cov=Cluster({quoted(joined(others[-1]))})" if others[i + 1 :] else ""
            effects += "" if joined(others[-1]) == "0" else clusters
            raise ValueError(printable(f"instruments go in brackets; write {joined(first)} + {brackets}{effects}"))
    if len(others) > 1:
        raise unreadable(
            joined(formula), "only effects follow a bar, as in y ~ x | firm + year. For clusters, use cov."
        )


def _terms_of(tokens: Tokens, factor_of: FactorOf, role: str) -> tuple[Term, ...]:
    if not tokens or any(token.text in (".", "0", "1") for token in tokens):
        raise unreadable(joined(tokens), f"name each of the {role}.")
    return tuple(terms.read(tokens, factor_of, [], [])[1])


def _effects(tokens: Tokens, factor_of: FactorOf) -> tuple[Term, ...]:
    if joined(tokens) == "0":
        return ()
    slopes = (token for token in tokens if token.text[0] == "[")
    if (slope := next(slopes, None)) is not None:
        raise unreadable(
            joined(tokens), f"slopes cannot be absorbed; add C(factor):{slope.text.strip('[]')} as a term."
        )
    as_products = [token._replace(text=":") if token.text == "^" else token for token in tokens]  # as fixest has them
    found = _terms_of(as_products, factor_of, "effects")
    return tuple(sorted(found, key=lambda term: joined(tokens).find(term[0].name)))


def split_off(tokens: Tokens, factor_of: FactorOf) -> Parts:
    if tokens[0].text == "|":
        raise unreadable(joined(tokens), "a term is missing; for effects alone, write y ~ 1 | firm.")
    (plain, *after), _ = split(tokens, ("|",))
    effects = _effects(after[0], factor_of) if after else ()
    starts = [i for i, token in enumerate(plain) if i == 0 or plain[i - 1].kind == "operator"]
    brackets = [i for i in starts if plain[i].text[0] == "["]
    if not brackets:
        return Parts(plain, (), (), effects)
    at = brackets[0]
    sides, _ = split(plain[at].inner, ("~",))
    before, following = joined(plain[max(at - 1, 0) : at]), joined(plain[at + 1 : at + 2])
    is_added = before in ("", "+") and following in ("", "+", "-")
    if len(brackets) > 1 or len(sides) != 2 or not is_added:
        raise unreadable(joined(plain), "add one pair of brackets for all instruments: x + [a + b ~ z1 + z2].")
    rest: Sequence[Token] = [*plain[: max(at - 1, 0)], *plain[at + 1 :]] or [Token("number", "1", 0)]
    instrumented = _terms_of(sides[0], factor_of, "instrumented terms")
    return Parts(rest, instrumented, _terms_of(sides[1], factor_of, "instruments"), effects)


def check_roles(responses: Sequence[Factor], plain: Sequence[Term], others: Parts) -> None:
    for term in others.instruments:
        if len(term) == 1 and term[0] in responses:
            raise ValueError(f"the response {quoted(term[0].name)} cannot be its own instrument")
    for term in set(plain).intersection(others.effects):
        name = ":".join(factor.name for factor in term)
        raise ValueError(
            f"{quoted(name)} is on both sides of the bar, so its effects would absorb it. Remove one; or for "
            "instruments, write y ~ x + [price ~ cost]"
        )


def excluded(plain: Sequence[Term], instrumented: Sequence[Term], instruments: Sequence[Term]) -> tuple[Term, ...]:
    """The instruments that are not plain terms, each of which is its own instrument anyway."""
    exogenous = set(map(frozenset, plain))
    for term in instrumented:
        if frozenset(term) in exogenous | set(map(frozenset, instruments)):
            name = ":".join(factor.name for factor in term)
            raise ValueError(
                f"{quoted(name)} is instrumented, so it must not also be a plain term or an instrument. "
                "For an interaction, write x + [price + price:x ~ cost + cost:x]"
            )
    return tuple(term for term in instruments if frozenset(term) not in exogenous)
