"""Straight-line operations, run on a stack that holds expressions in place of their values."""

from __future__ import annotations

import ast
import math
from typing import Any, TypeVar

from abreast.frontend.source.flow import Step


class RebuildError(Exception):
    """Bytecode that we cannot turn into a tree. The message completes "because ..."."""

    def __init__(self, reason: str = "it is not a single expression") -> None:
        super().__init__(reason)


Node = TypeVar("Node", bound=ast.expr)

_UNARY: dict[str, type[ast.unaryop]] = {
    "UNARY_POSITIVE": ast.UAdd,
    "UNARY_NEGATIVE": ast.USub,
    "UNARY_INVERT": ast.Invert,
    "UNARY_NOT": ast.Not,
}
_BINARY: dict[str, type[ast.operator]] = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "//": ast.FloorDiv,
    "%": ast.Mod,
    "**": ast.Pow,
    "@": ast.MatMult,
    "<<": ast.LShift,
    ">>": ast.RShift,
    "&": ast.BitAnd,
    "|": ast.BitOr,
    "^": ast.BitXor,
}
COMPARISONS: dict[str, type[ast.cmpop]] = {
    "<": ast.Lt,
    "<=": ast.LtE,
    ">": ast.Gt,
    ">=": ast.GtE,
    "==": ast.Eq,
    "!=": ast.NotEq,
    "is": ast.Is,
    "is not": ast.IsNot,
    "in": ast.In,
    "not in": ast.NotIn,
}
_LOAD = ast.Load()


class Stack(list[ast.expr]):
    """The value stack, of expressions.

    It refuses to give what is not there, or of the wrong kind.
    """

    def take(self, count: int) -> list[ast.expr]:
        """Remove the top `count` expressions, and return them deepest first."""
        if count > len(self):
            raise RebuildError
        return [self.pop() for _ in range(count)][::-1]

    def take_one(self, kind: type[Node]) -> Node:
        return expect(kind, *self.take(1))

    def only(self) -> ast.expr:
        """The expression that is left when a whole one has been read."""
        if len(self) != 1:
            raise RebuildError
        return self[0]


def expect(kind: type[Node], node: ast.expr) -> Node:
    if not isinstance(node, kind):
        raise RebuildError
    return node


def evaluate(step: Step, stack: Stack) -> ast.expr:
    """Take the operands of `step` from `stack`, and return the expression for its result."""
    match step:
        case Step("LOAD_CONST", value):
            return _literal(value)
        case Step("LOAD_FAST" | "LOAD_DEREF" | "LOAD_GLOBAL", name):
            return ast.Name(name, _LOAD)
        case Step("LOAD_ATTR", name):
            return ast.Attribute(stack.take_one(ast.expr), name, _LOAD)
        case Step(name) if name in _UNARY:
            return ast.UnaryOp(_UNARY[name](), stack.take_one(ast.expr))
        case Step("BINARY_OP", symbol) if symbol in _BINARY:
            left, right = stack.take(2)
            return ast.BinOp(left, _BINARY[symbol](), right)
        case Step("COMPARE_OP", symbol):
            left, right = stack.take(2)
            return ast.Compare(left, [COMPARISONS[symbol]()], [right])
        case Step("BINARY_SUBSCR"):
            container, index = stack.take(2)
            return ast.Subscript(container, index, _LOAD)
        case Step("BUILD_SLICE", count):
            return _slice(stack.take(count))
        case Step("CALL", count):
            function, *arguments = stack.take(count + 1)
            return ast.Call(function, arguments, [])
        case Step("CALL_KW", count):
            names = stack.take_one(ast.Tuple).elts
            values = stack.take(len(names))
            function, *arguments = stack.take(count - len(names) + 1)
            return ast.Call(function, arguments, keywords_of(ast.Dict([*names], values)))
        case Step("CALL_FUNCTION_EX", has_keywords):
            keywords = keywords_of(stack.take_one(ast.Dict)) if has_keywords else []
            function, packed = stack.take(2)
            return ast.Call(function, _unpacked(packed, keywords), keywords)
    return _display(step, stack)


def keywords_of(mapping: ast.Dict) -> list[ast.keyword]:
    """The entries of a dictionary with constant keys, as the keywords of a call."""
    return [
        ast.keyword(str(expect(ast.Constant, key).value) if key else None, value)
        for key, value in zip(mapping.keys, mapping.values, strict=True)
    ]


def _display(step: Step, stack: Stack) -> ast.expr:
    match step:
        case Step("BUILD_TUPLE", count):
            return ast.Tuple(stack.take(count), _LOAD)
        case Step("BUILD_LIST", count):
            return ast.List(stack.take(count), _LOAD)
        case Step("BUILD_SET", count):
            return ast.Set(stack.take(count))
        case Step("LIST_APPEND"):
            item = stack.take_one(ast.expr)
            return ast.List([*stack.take_one(ast.List).elts, item], _LOAD)
        case Step("LIST_EXTEND"):
            more = stack.take_one(ast.expr)
            items = stack.take_one(ast.List).elts
            if not items and _is_constant_run(more):
                return ast.List(expect(ast.Tuple, more).elts, _LOAD)
            return ast.List([*items, ast.Starred(more, _LOAD)], _LOAD)
        case Step("LIST_TO_TUPLE"):
            return ast.Tuple(stack.take_one(ast.List).elts, _LOAD)
        case Step("BUILD_MAP", count):
            entries = stack.take(2 * count)
            return ast.Dict([*entries[::2]], entries[1::2])
        case Step("BUILD_CONST_KEY_MAP", count):
            keys = stack.take_one(ast.Tuple).elts
            return ast.Dict([*keys], stack.take(count))
        case Step("DICT_MERGE"):
            more, mapping = stack.take_one(ast.expr), stack.take_one(ast.Dict)
            return ast.Dict([*mapping.keys, None], [*mapping.values, more])
    raise RebuildError(f"it uses the instruction {step.name}")


def _literal(value: Any) -> ast.expr:
    """A folded constant as the parser would have given it: `-1` and `(1, 2)` are not literals."""
    match value:
        case tuple():
            return ast.Tuple([_literal(item) for item in value], _LOAD)
        case frozenset():
            return ast.Set([_literal(item) for item in value])
        case slice():
            return _slice([_literal(part) for part in (value.start, value.stop, value.step)])
        case int() if value < 0:
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
        case float() if math.copysign(1.0, value) < 0:
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)


def _is_constant_run(node: ast.expr) -> bool:
    """Whether `node` is a tuple such as CPython makes of the items of `[1, 2, 3]`."""
    literal = ast.Tuple | ast.Constant | ast.UnaryOp | ast.USub | ast.Load
    if not isinstance(node, ast.Tuple) or len(node.elts) < 3:
        return False
    return all(isinstance(part, literal) for part in ast.walk(node))


def _slice(parts: list[ast.expr]) -> ast.Slice:
    omitted = [isinstance(part, ast.Constant) and part.value is None for part in parts]
    return ast.Slice(*(None if omit else part for part, omit in zip(parts, omitted, strict=True)))


def _unpacked(packed: ast.expr, keywords: list[ast.keyword]) -> list[ast.expr]:
    """A starred call's positional arguments, which arrive as one tuple."""
    if isinstance(packed, ast.Tuple):
        starred = len(packed.elts) > 1 and any(isinstance(x, ast.Starred) for x in packed.elts)
        if starred or any(keyword.arg is None for keyword in keywords):
            return packed.elts
    return [ast.Starred(packed, _LOAD)]
