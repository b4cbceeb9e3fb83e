"""Giving each call that may not compile a statement of its own, so that the rest around it can.

    y = solve(a * b + c) + d * e        t0 = solve;  t1 = a * b + c;  t2 = t0(t1);  y = t2 + d * e

Everything is still evaluated once, in Python's order. The tracer sees through the new variables,
so splitting a statement that would have compiled whole costs nothing. A list comprehension that
cannot be unrolled becomes a loop in the same way.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from abreast.frontend.tracing import scopes

TEMPORARY = "<part "
"""The prefix of a temporary's name, which none of the user's names can have."""

_PLAIN = {"abs", "float", "int", "len", "max", "min", "print", "range"}
_MODULES = {"math", "np", "numpy"}
_SIMPLE = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return
_BINDS = ast.Lambda | ast.NamedExpr | scopes.Comprehension
_STRICT = ast.BinOp | ast.UnaryOp | ast.Call | ast.Attribute | ast.Subscript | ast.Tuple | ast.List


def split_at_calls(body: list[ast.stmt]) -> list[ast.stmt]:
    """A body with a statement for each call that may not compile. It changes them in place."""
    return _Splitter().block(body)


def _operands(node: ast.AST) -> list[ast.expr] | None:
    """What a node always evaluates first, in order. None if it has other ways."""
    match node:
        case ast.Compare(left, [_], [right]):
            return [left, right]
        case ast.Call(function, args, keywords):
            operands = [function, *args, *(each.value for each in keywords)]
            spreads = any(each.arg is None for each in keywords)
            return None if spreads or any(isinstance(x, ast.Starred) for x in args) else operands
        case _ if isinstance(node, _STRICT | ast.Slice):
            operands = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
            return None if any(isinstance(x, ast.Starred) for x in operands) else operands
    return None


def _strict_parts(node: ast.expr) -> Iterator[ast.expr]:
    yield node
    for operand in _operands(node) or ():
        yield from _strict_parts(operand)


def may_be_unknown(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name(name)):
            return name not in _PLAIN and name != "super"
        case ast.Call(ast.Attribute(ast.Name(module))):
            return module not in _MODULES
        case ast.Call(ast.Attribute(ast.Constant(), "format")):
            return False
    return isinstance(node, ast.Call)


def _computes(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp | ast.Compare | ast.Call) and not may_be_unknown(node)


def _is_loop(node: ast.expr) -> bool:
    """Whether a node is a comprehension over a range that calls or indexes, with no inner scope."""
    match node:
        case ast.ListComp(
            _, [ast.comprehension(ast.Name(), ast.Call(ast.Name("range"), args), _, 0)]
        ):
            is_unrolled = all(isinstance(each, ast.Constant) for each in args)
            binds = any(isinstance(x, _BINDS) for x in ast.walk(node) if x is not node)
            works = any(isinstance(x, ast.Call | ast.Subscript) for x in ast.walk(node.elt))
            return works and not (is_unrolled or binds)
    return False


class _Splitter:
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [part for statement in block for part in self._statement(statement)]

    def _statement(self, statement: ast.stmt) -> list[ast.stmt]:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [statement]
        clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for owner, name in itertools.product(
            (statement, *clauses), ("body", "orelse", "finalbody")
        ):
            if hasattr(owner, name):
                setattr(owner, name, self.block(getattr(owner, name)))
        if isinstance(statement, ast.For):
            return [*self._bounds(statement.iter), statement]
        if not (isinstance(statement, _SIMPLE) and statement.value):
            return [statement]
        parts = [*_strict_parts(statement.value)]
        binds = any(isinstance(x, ast.NamedExpr) for x in ast.walk(statement))
        gains = any(map(may_be_unknown, parts)) and sum(map(_computes, parts)) > 1
        if binds or not (gains or any(map(_is_loop, parts))):
            return [statement]
        before: list[ast.stmt] = []
        if not isinstance(statement, ast.AugAssign):
            self._split(statement.value, before)
            if _is_loop(statement.value):
                statement.value = self._held(statement.value, before)
        elif isinstance(statement.target, ast.Name):
            # The target is read before the value is, and a call may rebind it.
            target = statement.target
            held = self._held(ast.copy_location(ast.Name(target.id, ast.Load()), target), before)
            self._split(statement.value, before)
            statement.target = ast.copy_location(ast.Name(held.id, ast.Store()), target)
            before.append(statement)
            statement = ast.copy_location(ast.Assign([target], held), statement)
        return [*before, statement, *self._released(before, statement)]

    def _bounds(self, source: ast.expr) -> list[ast.stmt]:
        """Statements that compute a range's bounds first, so any `range(len(x))` compiles."""
        before: list[ast.stmt] = []
        match source:
            case ast.Call(ast.Name("reversed"), [inner], []):
                return self._bounds(inner)
            case ast.Call(ast.Name("range"), args, []) if _operands(source):
                _, *parts = _strict_parts(source)
                if any(isinstance(x, ast.Call | ast.Attribute) for x in parts):
                    source.args = [
                        x if isinstance(x, ast.Constant) else self._held(x, before) for x in args
                    ]
        return before

    def _split(self, node: ast.expr, before: list[ast.stmt]) -> None:
        """Leave no unknown call among a node's operands, nor arithmetic among such a call's."""
        operands = _operands(node) or []

        def must_go(operand: ast.expr) -> bool:
            tests = (may_be_unknown, _computes) if may_be_unknown(node) else (may_be_unknown,)
            return any(test(part) for part in _strict_parts(operand) for test in (*tests, _is_loop))

        going = [position for position, operand in enumerate(operands) if must_go(operand)]
        for operand in operands[: going[-1] + 1] if going else ():
            self._split(operand, before)
            is_last_of_arithmetic = operand is operands[going[-1]] and not may_be_unknown(node)
            stays = is_last_of_arithmetic and not (may_be_unknown(operand) or _is_loop(operand))
            if not (stays or isinstance(operand, ast.Constant)):
                _replace(node, operand, self._held(operand, before))

    def _held(self, value: ast.expr, before: list[ast.stmt]) -> ast.Name:
        name = f"{TEMPORARY}{next(self._numbers)}>"
        target = ast.copy_location(ast.Name(name, ast.Store()), value)
        first = ast.copy_location(ast.List([], ast.Load()), value) if _is_loop(value) else value
        before.append(ast.copy_location(ast.Assign([target], first), value))
        if isinstance(value, ast.ListComp) and first is not value:
            before += self._statement(self._appending(name, value))
        return ast.copy_location(ast.Name(name, ast.Load()), value)

    def _appending(self, name: str, comprehension: ast.ListComp) -> ast.stmt:
        (generator,), own = comprehension.generators, f"{TEMPORARY}{next(self._numbers)}>"
        (old,) = (x.id for x in ast.walk(generator.target) if isinstance(x, ast.Name))
        for part in (generator.target, comprehension.elt, *generator.ifs):
            for each in ast.walk(part):
                if isinstance(each, ast.Name) and each.id == old:
                    each.id = own
        append = ast.Attribute(ast.Name(name, ast.Load()), "append", ast.Load())
        body: ast.stmt = ast.Expr(ast.Call(append, [comprehension.elt], []))
        for test in reversed(generator.ifs):
            body = ast.If(test, [body], [])
        loop = ast.For(generator.target, generator.iter, [body], [])
        return ast.fix_missing_locations(ast.copy_location(loop, comprehension))

    @staticmethod
    def _released(before: list[ast.stmt], last: ast.stmt) -> list[ast.stmt]:
        """The statement that clears the temporaries, which Python would have let go of by then."""
        targets = [each.targets[0] for each in before if isinstance(each, ast.Assign)]
        if not targets or isinstance(last, ast.Return):
            return []
        copies = [ast.copy_location(ast.Name(x.id, ast.Store()), x) for x in targets]  # type: ignore[attr-defined]
        nothing = ast.copy_location(ast.Constant(None), last)
        return [ast.copy_location(ast.Assign([*copies], nothing), last)]


def _replace(parent: ast.AST, old: ast.expr, new: ast.expr) -> None:
    for owner in (parent, *getattr(parent, "keywords", ())):
        for name, value in ast.iter_fields(owner):
            if value is old:
                setattr(owner, name, new)
            elif isinstance(value, list):
                value[:] = [new if item is old else item for item in value]
