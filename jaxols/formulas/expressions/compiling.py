"""From an expression's syntax to a tree of nodes."""

import ast
import copy
import dataclasses
import operator
from collections.abc import Collection, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from jaxols.formulas import adapter, hints
from jaxols.formulas.expressions import known, rowwise
from jaxols.formulas.expressions.evaluating import failure
from jaxols.formulas.expressions.learning import Categorised, Setting
from jaxols.formulas.expressions.nodes import Call, Column, Constant, Node, operand
from jaxols.formulas.expressions.opaque import Opaque
from jaxols.formulas.expressions.reading import Expression
from jaxols.formulas.factors import Factor
from jaxols.formulas.reach import Reach
from jaxols.formulas.scanning import Tokens, joined, unreadable

_BOTH = partial(known.row_wise, partial(rowwise.logical, operator.and_))
_NOT = partial(known.row_wise, rowwise.logical_not)
_WHERE = partial(known.row_wise, rowwise.where)
_METHOD_OF = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv", ast.Mod: "mod"}
_METHOD_OF |= {ast.Pow: "pow", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}  # type: ignore[dict-item]
_OPERATORS: dict[type, known.Builder] = {
    **{syntax: known.METHODS[name] for syntax, name in _METHOD_OF.items()},
    ast.In: known.METHODS["isin"],
    ast.BitAnd: _BOTH,
    ast.BitOr: partial(known.row_wise, partial(rowwise.logical, operator.or_)),
    ast.Invert: _NOT,
    ast.USub: partial(known.row_wise, rowwise.negative),
    ast.UAdd: lambda call: call.arguments[0],
}
_DATA = (list, tuple, dict, np.ndarray, pd.Series, pd.Index)
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class _Compiler:
    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self._nodes: dict[ast.expr, Node] = {}

    def node(self, tree: ast.expr) -> Node:
        if tree not in self._nodes:
            self._nodes[tree] = self._known(tree, self.expression.text_of(tree)) or self.opaque(tree)
        return self._nodes[tree]

    def _function(self, tree: ast.AST) -> Any:
        """What a call calls, if that is a name."""
        return self.expression.variables.get(getattr(getattr(tree, "func", None), "id", ""))

    def _is_special(self, tree: ast.AST) -> bool:
        return isinstance(self._function(tree), known.Special) or adapter.learns(self._function(tree))

    def _is_constant(self, tree: ast.AST) -> bool:
        columns = self.expression.columns
        return not any(getattr(part, "id", "") in columns or self._is_special(part) for part in ast.walk(tree))

    def _constant(self, tree: ast.expr, text: str) -> Constant:
        try:
            with np.errstate(all="ignore"):
                return Constant(text, eval(ast.unparse(tree), dict(self.expression.variables)))
        except Exception as error:
            raise failure(text, error) from error

    def _known(self, tree: ast.expr, text: str) -> Node | None:
        if isinstance(tree, ast.Starred | ast.Slice):
            return None
        if self._is_constant(tree):
            return self._constant(tree, text)
        match tree:
            case ast.Name(id=alias):
                return Column(text, self.expression.columns[alias])
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](Call(text, [self.node(left), self.node(right)], {}))
            case ast.UnaryOp(op=op, operand=value):
                return _OPERATORS[type(op)](Call(text, [self.node(value)], {}))
            case ast.Compare():
                return self._comparison(tree, text)
            case ast.IfExp(test=test, body=yes, orelse=no):
                return _WHERE(Call(text, list(map(self.node, (test, yes, no))), {}))
            case ast.Attribute():
                return self._member(tree, Call(text, [], {}), False)
            case ast.Call():
                return self._call(tree, text)
        return None

    def _comparison(self, tree: ast.Compare, text: str) -> Node | None:
        sides = list(map(self.node, [tree.left, *tree.comparators]))
        found = []
        for op, left, right in zip(tree.ops, sides, sides[1:], strict=False):
            if isinstance(op, ast.Is | ast.IsNot):
                raise unreadable(text, f"for missing values, write {left.text}.isna().")
            node = _OPERATORS[ast.In if isinstance(op, ast.NotIn) else type(op)](Call(text, [left, right], {}))
            if node is None:
                return None
            found.append(_NOT(Call(text, [node], {})) if isinstance(op, ast.NotIn) else node)
        return reduce(lambda a, b: _BOTH(Call(text, [a, b], {})), found)  # type: ignore[list-item]

    def _arguments(self, tree: ast.Call, text: str, has_settings: bool = False) -> Call | None:
        """None if some are unpacked with * or **."""
        if any(isinstance(a, ast.Starred) for a in tree.args) or any(k.arg is None for k in tree.keywords):
            return None
        later = self._setting if has_settings else self.node
        arguments = [*map(self.node, tree.args[:1]), *map(later, tree.args[1:])]
        return Call(text, arguments, {str(keyword.arg): later(keyword.value) for keyword in tree.keywords})

    def _setting(self, tree: ast.expr) -> Node:
        if isinstance(node := self.node(tree), Constant):
            return node
        return Setting(f"the setting {node.text}", self.opaque(tree, may_be_whole=True), reach=Reach.TABLE)

    def _call(self, tree: ast.Call, text: str) -> Node | None:
        function = self._function(tree)
        if function is np.select:
            return self._select(tree, text)
        call = self._arguments(tree, text, getattr(function, "has_settings", False) is True or adapter.learns(function))
        if call is None and self._is_special(tree):
            raise unreadable(text, "write its arguments out, without * or **.")
        if call is None:
            return None
        if isinstance(tree.func, ast.Attribute):
            return self._member(tree.func, call, True)
        builder = known.builder_of(function)
        return None if builder is None else builder(call)

    def _select(self, tree: ast.Call, text: str) -> Node | None:
        defaults = [*tree.args[2:], *(keyword.value for keyword in tree.keywords if keyword.arg == "default")]
        lists = [argument.elts for argument in tree.args[:2] if isinstance(argument, ast.List | ast.Tuple)]
        if len(lists) < 2 or len(lists[0]) != len(lists[1]) or len(defaults) < len(tree.keywords):
            return None
        found: Any = self.node(defaults[0]) if defaults else Constant("0", 0)
        for condition, choice in reversed(list(zip(*lists, strict=True))):
            found = _WHERE(Call(text, [self.node(condition), self.node(choice), found], {}))
        return found

    def _member(self, tree: ast.Attribute, call: Call, is_called: bool) -> Node | None:
        """A method or property of a column, of its `dt` or `str`, or of a window along it."""
        owner = tree.value
        via = None
        if isinstance(owner, ast.Attribute) and owner.attr in ("dt", "str"):
            via, owner = owner.attr, owner.value
        elif isinstance(owner, ast.Call) and getattr(owner.func, "attr", "") in known.WINDOWS:
            return self._window(owner, tree.attr, call) if is_called else None
        if isinstance(node := self.node(owner), Opaque | Constant):
            return None
        call = call._replace(arguments=[node, *call.arguments])
        is_unknown = tree.attr == "cat" or not hasattr(pd.Series, tree.attr)
        if via is None and is_unknown and isinstance(node, Column):
            raise hints.unknown_member(node.text, tree.attr)
        if via is not None:
            return known.accessor(via, tree.attr, call, is_called)
        if not is_called:
            return node if tree.attr == "values" else None
        return known.METHODS[tree.attr](call) if tree.attr in known.METHODS else None

    def _window(self, window: ast.Call, method: str, call: Call) -> Node | None:
        assert isinstance(window.func, ast.Attribute)
        kind = window.func.attr
        data = self.node(window.func.value)
        given = self._arguments(window, call.text)
        if given is None or isinstance(data, Opaque) or method not in known.WINDOW_METHODS:
            return None
        first, second = (c._replace(arguments=[data, *c.arguments]).constants() for c in (given, call))
        if first is None or second is None or len(first[0]) > 2:  # a third would be `center`
            return None
        return known.running(call._replace(arguments=[data]), (kind, *first), (method, *second))

    def opaque(self, tree: ast.expr, may_be_whole: bool = False) -> Opaque:
        """Code whose inputs are the largest parts of `tree` that hold nothing opaque."""
        inputs: list[Node] = []

        def with_inputs(part: Any, in_scope: bool, may_be_input: bool = True) -> Any:
            if isinstance(part, list):
                return [with_inputs(item, in_scope) for item in part]
            if not isinstance(part, ast.AST) or self._is_constant(part):
                return part
            # Within a lambda or a comprehension, values are not those of rows.
            if may_be_input and isinstance(part, ast.Name if in_scope else ast.expr) and self._is_input(part):
                inputs.append(self.node(part))
                return ast.Name(f"_{len(inputs) - 1}", ast.Load())
            result = copy.copy(part)
            in_scope = in_scope or isinstance(part, _SCOPES)
            for name, child in ast.iter_fields(part):
                is_method = name == "func" and isinstance(child, ast.Attribute)
                setattr(result, name, with_inputs(child, in_scope, not is_method))
            return result

        code = ast.unparse(with_inputs(tree, False, may_be_whole))
        variables = {alias: value for alias, value in self.expression.variables.items() if alias in code}
        if any(isinstance(value, known.Special) for value in variables.values()):
            reason = "lag, center and their kin cannot stand in a loop or a lambda; write each call out."
            raise unreadable(self.expression.text_of(tree), reason)
        return Opaque(self.expression.text_of(tree), code, variables, inputs=tuple(inputs))

    def borrowed(self, tree: ast.AST) -> dict[str, object]:
        """What `tree` takes from the caller, by its text. Of a part such as data.x.mean(), that is only the value."""
        names = self.expression.borrowed
        if not any(getattr(part, "id", "") in names for part in ast.walk(tree)):
            return {}
        if isinstance(tree, ast.Name):
            value = self.expression.variables[tree.id]  # which may be a module's, as math.pi is
            return {self.expression.text_of(tree): value} if pd.api.types.is_scalar(value) else dict([names[tree.id]])
        node = self._nodes.get(tree) if isinstance(tree, ast.expr) else None
        if isinstance(node, Constant) and (pd.api.types.is_scalar(node.constant) or isinstance(node.constant, _DATA)):
            return {node.text: node.constant}
        return {text: value for part in ast.iter_child_nodes(tree) for text, value in self.borrowed(part).items()}

    def _is_input(self, tree: Any) -> bool:
        node = self.node(tree)
        return self._is_special(tree) or not any(isinstance(part, Opaque) for part in node.walk())


def _making_levels(node: Node) -> Node:
    changes: dict[str, Any] = {"makes_levels": True} if isinstance(node, Opaque) else {}
    return dataclasses.replace(node, inputs=tuple(map(_making_levels, node.inputs)), **changes)


def compiled(expression: Expression) -> tuple[Node, dict[str, object]]:
    """The tree of a resolved expression, and what it takes from the caller. Its constant parts are evaluated now."""
    compiler = _Compiler(expression)
    node = operand(compiler.node(expression.tree))
    return _making_levels(node) if isinstance(node, Categorised) else node, compiler.borrowed(expression.tree)


def compile_factor(
    tokens: Tokens, names: Collection[str], context: Mapping[str, object], known_factors: Mapping[str, Factor]
) -> Factor:
    """The factor for an expression of a table's column `names`. One of the `known_factors` is not compiled again."""
    try:
        expression = Expression(tokens, names)
        if (name := expression.text_of(expression.tree)) in known_factors:
            return known_factors[name]
        expression.resolve(context)
        node, borrowed = compiled(expression)
    except RecursionError:
        raise unreadable(joined(tokens), "it is too long for one expression; compute it as a column.") from None
    columns = tuple(dict.fromkeys(expression.columns.values()))
    is_of_column = isinstance(node, Categorised) and isinstance(node.inputs[0], Column) and not node.whole_reach
    return Factor(name, columns, node, is_of_column, joined(tokens), borrowed)
