"""The right side of a formula: Wilkinson's algebra of terms, as in R and formulaic.

Those two let an operator do nothing, so that `x + x**2` is just `x`. Here that is refused, with the spelling that
was probably meant. Otherwise the terms and their order are formulaic's.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from jaxols.formulas.factors import Factor
from jaxols.formulas.scanning import Tokens, is_operand, joined, split, unreadable
from jaxols.messages import quoted
from jaxols.runtime.memory import MAX_TERMS

Term = tuple[Factor, ...]
_Terms = dict[frozenset[Factor], Term]  # in order, and whatever the order of a term's factors

_OWN_OPERATORS = ("+", "-", "*", "/", ":", "**", "^", "%in%")


def _distinct(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(term) > 1 and len(found) > MAX_TERMS:
            raise ValueError(f"the formula's products make over {MAX_TERMS:,} terms, which is the limit; cross fewer")
    return found


def _crossed(left: _Terms, right: _Terms) -> _Terms:
    return _distinct(a + b for a in left.values() for b in right.values())


def _combined(operator: str, left: _Terms, right: _Terms) -> _Terms:
    if operator == ":":
        return _crossed(left, right)
    if operator == "*":
        return _distinct([*left.values(), *right.values(), *_crossed(left, right).values()])
    outer, nested = (left, right) if operator == "/" else (right, left)
    whole = _distinct([sum(outer.values(), ())])
    return _distinct([*outer.values(), *_crossed(whole, nested).values()])


def as_arithmetic(tokens: Tokens) -> str:
    """What the tokens would be, were they meant as arithmetic: I(x ** 2) for x^2."""
    spelt = {"^": "**", ":": "*"}
    text = ""
    for i, token in enumerate(tokens):
        is_binary = token.kind == "operator" and i > 0 and tokens[i - 1].kind != "operator"
        if is_binary:
            text += f" {spelt.get(token.text, token.text)} "
        else:
            text += f"({as_arithmetic(token.inner)[2:-1]})" if _is_group(tokens, i) else token.text
    return f"I({text})"


def _is_group(tokens: Tokens, i: int) -> bool:
    """Whether a token is parentheses that group, and not those of a call."""
    return tokens[i].text[0] == "(" and (i == 0 or tokens[i - 1].kind == "operator")


class _Reader:
    def __init__(self, factor_of: Callable[[Tokens], Factor], dot: Sequence[Term], beside_dot: Sequence[str]) -> None:
        self.factor_of = factor_of
        self.dot = dot
        self.beside_dot = beside_dot
        self.intercepts: list[bool] = []  # what each 0 or 1 asked for
        self.has_dot = False

    def sum(self, tokens: Tokens) -> _Terms:
        parts, signs = split(tokens, ("+", "-"))
        terms: _Terms = {}
        alone: set[frozenset[Factor]] = set()  # the terms that were written out
        for i, (part, sign) in enumerate(zip(parts, ["+", *signs], strict=True)):
            adds = sign == "+"
            while part and part[0].text in ("+", "-"):
                adds ^= part[0].text == "-"
                part = part[1:]
            if not part:
                raise unreadable(joined(tokens), "a term is missing.")
            if len(part) == 1 and part[0].text in ("0", "1"):
                self.intercepts.append(adds == (part[0].text == "1"))
                continue
            with_previous = [t for t in tokens if parts[max(i - 1, 0)][0].start <= t.start <= part[-1].start]
            if len(part) == 1 and part[0].kind == "number":
                raise _number_error(with_previous)
            found = self.product(part)
            if adds:
                terms |= {key: term for key, term in found.items() if key not in terms}
                alone.update(found if len(found) == 1 else ())
            else:
                self._check_removal(found, terms, alone, part, with_previous)
                terms = {key: term for key, term in terms.items() if key not in found}
        return terms

    def _check_removal(
        self, found: _Terms, terms: _Terms, alone: set[frozenset[Factor]], part: Tokens, with_previous: Tokens
    ) -> None:
        # Saying again that "." leaves out a key or the response is harmless.
        left_out = {frozenset([Factor.column(name)]) for name in self.beside_dot} if self.has_dot else set()
        absent = [term for key, term in found.items() if key not in terms and key not in left_out]
        if absent:
            problem = f"removes {quoted(':'.join(factor.name for factor in absent[0]))}, but has no such term"
        elif alone.intersection(found):
            problem = f"adds {quoted(joined(part))} and then removes it"
        else:
            return
        hint = "" if self.has_dot else f"; for arithmetic write {as_arithmetic(with_previous)}"
        raise ValueError(f"the formula {problem}{hint}")

    def product(self, tokens: Tokens) -> _Terms:
        for token in tokens:
            if token.kind == "operator" and token.text not in _OWN_OPERATORS:
                raise _operator_error(token.text, tokens)
        before = len(self.intercepts)
        terms = self._chain(tokens, tokens, [("*", "/", "%in%"), (":",)])
        if len(self.intercepts) > before and len(tokens) > 1:
            raise _number_error(tokens)
        return terms

    def _chain(self, tokens: Tokens, whole: Tokens, precedence: list[tuple[str, ...]]) -> _Terms:
        """Operands joined by the operators of the lowest `precedence`, within the `whole` product."""
        if not precedence:
            return self._power(tokens, whole)
        parts, operators = split(tokens, precedence[0])
        terms = self._chain(parts[0], whole, precedence[1:])
        for operator, part in zip(operators, parts[1:], strict=True):
            right = self._chain(part, whole, precedence[1:])
            combined = _combined(operator, terms, right)
            if combined.keys() <= terms.keys() | right.keys():
                raise _no_effect(whole, terms == right)
            terms = combined
        return terms

    def _power(self, tokens: Tokens, whole: Tokens) -> _Terms:
        (base, *exponents), _ = split(tokens, ("**", "^"))
        terms = self._operand(base, whole)
        if not exponents:
            return terms
        exponent = joined(exponents[0])
        if len(exponents) > 1 or not exponent.isdecimal() or int(exponent) < 1:
            raise _number_error(whole)
        crossed = reduce(_crossed, [terms] * (min(int(exponent), len(terms)) - 1), terms)
        if crossed.keys() == terms.keys():
            raise _no_effect(whole, False)
        return crossed

    def _operand(self, tokens: Tokens, whole: Tokens) -> _Terms:
        if len(tokens) == 1 and tokens[0].text == ".":
            self.has_dot = True
            return _distinct(self.dot)
        if len(tokens) == 1 and _is_group(tokens, 0):
            return self.sum(tokens[0].inner)
        if is_operand(tokens):
            return _distinct([(self.factor_of(tokens),)])
        if tokens and (tokens[0].text in ("+", "-") or [token.kind for token in tokens] == ["number"]):
            raise _number_error(whole)
        if not tokens or any(token.kind == "operator" for token in tokens):
            raise unreadable(joined(whole), "a term is missing.")
        raise unreadable(joined(whole), "put + between terms, and a name with spaces in backticks: `unit price`.")


def _number_error(tokens: Tokens) -> ValueError:
    return ValueError(
        f"{quoted(joined(tokens))} in the formula is not a term, as operators there combine terms; "
        f"for arithmetic write {as_arithmetic(tokens)}"
    )


def _no_effect(tokens: Tokens, is_square: bool) -> ValueError:
    arithmetic = f"I({tokens[0].text} ** 2)" if is_square and len(tokens) == 3 else as_arithmetic(tokens)
    return ValueError(
        f"{quoted(joined(tokens))} in the formula adds no term, as a term crossed with itself is the same term; "
        f"for arithmetic write {arithmetic}"
    )


def _operator_error(operator: str, tokens: Tokens) -> ValueError:
    text = joined(tokens)
    if operator in ("|", "||", "~", "="):
        return ValueError(
            f"{quoted(text)} in the formula is not a term; for groups use by, for fixed effects write y ~ x | firm, "
            "and for instruments y ~ x + [price ~ cost]"
        )
    if operator == "#":
        return unreadable(text, "write a:b for a#b, a * b for a##b, and I(x ** 2) for a square.")
    if operator in ("<", ">", "<=", ">=", "==", "!=", "//", "%", "%%", "%/%", "&", "&&"):
        return unreadable(text, f"{operator} works only in an expression; write {as_arithmetic(tokens)}")
    return unreadable(text, f"{quoted(operator)} is no operator. Put a name with symbols in backticks: `cost ($)`.")


def read(
    tokens: Tokens, factor_of: Callable[[Tokens], Factor], dot: Sequence[Term], beside_dot: Sequence[str]
) -> tuple[bool, list[Term]]:
    """Whether there is an intercept, and the terms, with the simplest first.

    A "." stands for the terms `dot`, which leave out the columns `beside_dot`.
    """
    reader = _Reader(factor_of, dot, beside_dot)
    terms = reader.sum(tokens)
    if len(set(reader.intercepts)) > 1:
        raise unreadable(joined(tokens), "it both adds the intercept, with + 1, and removes it, with + 0 or - 1.")
    return all(reader.intercepts), sorted(terms.values(), key=len)
