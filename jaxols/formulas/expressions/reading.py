"""An expression's text as Python's syntax tree, with each of its names resolved."""

import ast
import copy
import keyword
import re
import types
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas import hints
from jaxols.formulas.expressions import known
from jaxols.formulas.scanning import Token, Tokens, joined, split, unreadable

# R's operators, which Python has too, but with another meaning or precedence: x > 0 & z > 0 would be x > (0 & z) > 0.
_AS_IN_R = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in", "%%": "%", "%/%": "//"}
_SYNTAX = ("and", "or", "not", "in", "is", "if", "else", "for", "lambda", "True", "False", "None")
_ALIAS = re.compile(r"\b_name\d+_\b")


class _AsOperators(ast.NodeTransformer):
    """`and`, `or` and `not` as &, | and ~, which columns support, and which term names show."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        found, *others = map(self.visit, node.values)
        for other in others:
            found = ast.BinOp(found, ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr(), other)
        return found

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(ast.Invert() if isinstance(node.op, ast.Not) else node.op, self.visit(node.operand))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node


@dataclass(frozen=True)
class Module:
    """Stands for a module of the caller's, as a module cannot be pickled."""

    name: str


class Expression(ast.NodeTransformer):
    """In the `tree`, every name but a local one is an alias: of one of the `columns`, or of one of the `variables`."""

    def __init__(self, tokens: Tokens, names: Collection[str]) -> None:
        self.columns: dict[str, str] = {}
        self.variables: dict[str, Any] = {}
        self.borrowed: dict[str, tuple[str, object]] = {}  # the name and value of the caller's that an alias is from
        self._names = names
        self._spelt: dict[str, str] = {}
        self._context: Mapping[str, object] = {}
        self._is_python = bool(re.search(r"\blambda\b.*:", joined(tokens)))  # whose operators must stay its own
        try:
            self.tree = _AsOperators().visit(ast.parse(" ".join(self._python(tokens)), mode="eval").body)
        except SyntaxError as error:
            hint = "Put a column name that has spaces or symbols in backticks: `unit price`."
            if span := re.search(r"(-?\d+) ?: ?(-?\d+)", joined(tokens)):
                hint = f"For a list, write range({span[1]}, {int(span[2]) + 1}); for several lags, add each as a term."
            raise unreadable(joined(tokens), f"{error.msg}. {hint}") from None
        self._local = {node.arg for node in ast.walk(self.tree) if isinstance(node, ast.arg)}
        self._local |= {n.id for n in ast.walk(self.tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}

    def text_of(self, tree: ast.AST) -> str:
        """As a term's name shows it: Python's own spacing, with the names as they were typed."""
        return _ALIAS.sub(lambda match: self._spelt.get(match[0], match[0]), ast.unparse(tree))

    def resolve(self, context: Mapping[str, object]) -> None:
        """Replace each name in the tree by an alias, looking for the caller's own in `context`."""
        self._context = context
        self.tree = self.visit(self.tree)

    def _alias(self, spelt: str) -> str:
        alias = f"_name{len(self._spelt)}_"
        self._spelt[alias] = spelt
        return alias

    def _column(self, name: str, spelt: str) -> str:
        if name not in self._names:
            raise hints.missing_term(name, self._names, {})
        alias = self._alias(spelt)
        self.columns[alias] = name
        return alias

    def _variable(self, value: Any, spelt: str) -> ast.Name:
        alias = self._alias(spelt)
        # Later edits of the caller's list or array must not change what a fit predicts.
        self.variables[alias] = (
            copy.copy(value) if isinstance(value, list | dict | set | np.ndarray | pd.Series) else value
        )
        return ast.Name(alias, ast.Load())

    def _python(self, tokens: Tokens) -> Iterator[str]:
        for i, token in enumerate(tokens):
            following = tokens[i + 1] if i + 1 < len(tokens) else None
            if token.kind == "bracket":
                yield " ".join([token.text[0], *self._python(token.inner), token.text[-1]])
            elif token.kind == "quoted":
                yield self._column(token.text[1:-1], token.text)
            elif token.kind == "word":
                yield self._word(token.text, following if following and following.text[0] == "(" else None)
            else:
                yield token.text if self._is_python else _AS_IN_R.get(token.text, token.text)

    def _word(self, word: str, call: Token | None) -> str:
        """Sets apart the columns that Python cannot name, such as Sepal.Length, 2nd and yield."""
        parts = word.split(".")
        if call is not None and len(parts) == 2 and keyword.iskeyword(parts[0]):  # as.factor(x), is.na(x)
            arguments = [joined(argument) for argument in split(call.inner, (",",))[0]]
            raise hints.unknown_function(word, arguments, ())
        for count in range(len(parts) - (call is not None), 0, -1):
            name = ".".join(parts[:count])
            is_plain = name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)
            if name in self._names and name not in _SYNTAX and not is_plain:
                return ".".join([self._column(name, name), *parts[count:]])
        return word

    def _name(self, node: ast.Name, whole: str, call: ast.Call | None = None) -> ast.Name:
        """A name that is called is a function, even if a column shares it. `whole` includes its attributes."""
        name = node.id
        if name in self._local or name in self._spelt:
            return node
        is_module = name in ("np", "contr") and whole != name
        if name in self._names and call is None and not is_module:
            return ast.Name(self._column(name, name), ast.Load())
        value = known.look_up(name, self._context, call is not None)
        if value is known.UNDEFINED and call is not None:
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            raise hints.unknown_function(name, list(map(self.text_of, arguments)), known.NAMES)
        if value is known.UNDEFINED or (call is None and isinstance(value, known.Special)):
            raise hints.missing_term(whole, self._names, {})
        alias = self._variable(value, name)
        if value is self._context.get(name, known.UNDEFINED):
            kept = Module(value.__name__) if isinstance(value, types.ModuleType) else self.variables[alias.id]
            self.borrowed[alias.id] = name, kept
        return alias

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._name(node, node.id)

    def visit_Attribute(self, node: ast.Attribute, whole: str | None = None) -> ast.expr:
        whole = whole or ast.unparse(node)
        if isinstance(node.value, ast.Attribute):
            base = self.visit_Attribute(node.value, whole)
        else:
            base = self._name(node.value, whole) if isinstance(node.value, ast.Name) else self.visit(node.value)
        module = self.variables.get(getattr(base, "id", ""))
        if isinstance(module, types.ModuleType):  # only what is used is kept, as a module cannot be pickled
            spelt = f"{self.text_of(base)}.{node.attr}"
            if not hasattr(module, node.attr):
                raise ValueError(f"the formula uses {spelt}, but {module.__name__} has no such name")
            assert isinstance(base, ast.Name)
            del self.variables[base.id]
            alias = self._variable(getattr(module, node.attr), spelt)
            if base.id in self.borrowed:
                self.borrowed[alias.id] = self.borrowed[base.id]
            return alias
        return ast.Attribute(base, node.attr, ast.Load())

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        if not isinstance(function, ast.Name):
            return self.generic_visit(node)  # type: ignore[return-value]
        if function.id == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return ast.Name(self._column(str(node.args[0].value), ast.unparse(node)), ast.Load())
        callee = self._name(function, function.id, node)
        return ast.Call(callee, list(map(self.visit, node.args)), list(map(self.visit, node.keywords)))
