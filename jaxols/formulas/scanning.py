"""A formula's text as tokens, with each pair of brackets as one token that holds its own."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxols.messages import quoted

_TOKEN = re.compile(
    r"""(?P<quoted>`[^`]+`)
    |(?P<string>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")
    |(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    |(?P<word>[\w.]+)
    |(?P<bracket>[(\[{])
    |(?P<closing>[)\]}])
    |(?P<operator>\*\*|//|%in%|%%|%/%|&&|\|\||[<>=!]=|\S)""",
    re.VERBOSE,
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_MOST_DEPTH = 50


class Token(NamedTuple):
    """A name, literal or operator, or a pair of brackets with what they hold."""

    kind: str  # a group of _TOKEN
    text: str  # for a bracket, all from it to its closing one
    start: int
    inner: Sequence["Token"] = ()

    @property
    def stop(self) -> int:
        """The position after its last character."""
        return self.start + len(self.text)


Tokens = Sequence[Token]


def unreadable(text: str, reason: str) -> ValueError:
    """The error for a part of a formula that cannot be read."""
    return ValueError(f"cannot read {quoted(text.strip())} in the formula: {reason}")


def scan(text: str) -> list[Token]:
    """The tokens of a text. A quote or bracket that is not closed is refused."""
    levels: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(text):
        token = Token(str(match.lastgroup), match[0], match.start())
        if token.text in "`'\"":
            raise unreadable(text, f"a {token.text} is not closed.")
        if token.kind == "closing":
            inner = levels.pop()
            if not levels or _CLOSING[levels[-1][-1].text] != token.text:
                raise unreadable(text, f"a {token.text} closes nothing.")
            start = levels[-1].pop().start
            token = Token("bracket", text[start : token.stop], start, inner)
            levels[-1].append(token)
            continue
        levels[-1].append(token)
        if token.kind == "bracket":
            levels.append([])
        if len(levels) > _MOST_DEPTH:
            raise unreadable(text, f"brackets are nested over {_MOST_DEPTH} deep.")
    if len(levels) > 1:
        raise unreadable(text, f"a {levels[-2][-1].text} is not closed.")
    return levels[0]


def joined(tokens: Tokens) -> str:
    """The text of consecutive tokens, with a space wherever they had any."""
    spaced = (
        token.text if i == 0 or tokens[i - 1].stop == token.start else f" {token.text}"
        for i, token in enumerate(tokens)
    )
    return "".join(spaced)


def split(tokens: Tokens, operators: Collection[str]) -> tuple[list[Tokens], list[str]]:
    """The stretches between these binary `operators`, and the operators. One that follows another is a sign."""
    parts: list[Tokens] = []
    found = []
    start = 0
    for i, token in enumerate(tokens):
        if token.text in operators and i > 0 and tokens[i - 1].kind != "operator":
            parts.append(tokens[start:i])
            found.append(token.text)
            start = i + 1
    return [*parts, tokens[start:]], found


def is_operand(tokens: Tokens) -> bool:
    """Whether the tokens are one name or bracket, followed only by calls, subscripts and attributes."""
    if not tokens or tokens[0].kind not in ("word", "quoted", "bracket"):
        return False
    return all(token.text[0] in "([" or (token.kind == "word" and token.text[0] == ".") for token in tokens[1:])
