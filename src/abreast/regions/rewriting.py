"""A copy of a function that asks a site before each statement which may begin a region.

    if -3 <= at <= 3: at = site(cells)      The region runs as many statements as it can, and says
    if at in (5, -5):                       at which one Python is to go on, and in which form.
        y = with_regions(f)(x) + 1
    elif at <= 4: y = f(x) + 1

Every variable becomes a cell, so that native code can read it, find it unbound and assign to it.
The copy runs on the real objects, in a frame with the function's own name, file and lines.
"""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

from abreast.errors import CompileError
from abreast.frontend.source.recompile import bare
from abreast.frontend.tracing import scopes
from abreast.regions.sites import Site
from abreast.regions.tracing import resuming
from abreast.regions.tracing.resuming import Form, code_of
from abreast.regions.tracing.splitting import may_be_unknown
from abreast.regions.tracing.syntax import RESULT, blocks_of, own_statements, syntax_of
from abreast.runtime.entry.guards import describe, is_the_users
from abreast.runtime.entry.native import runtime

_CELLS = "<cells>"
_PLACEHOLDER = "\0abreast "
"""The prefix of the placeholder constants, which are replaced once the copy has been compiled."""
_LOOP = ast.For | ast.While
_COMPUTES = ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call | ast.Subscript | ast.AugAssign | _LOOP
_MAY_COMPILE = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return | ast.If | _LOOP
_KEPT = 1024
_MAX_IDLE_ITERATIONS = 4
"""How many iterations in a row may enter no region before the rest of a loop runs as written."""


class Rewritten:
    """The copy with sites, for one code object and the globals that it runs with."""

    def __init__(self, function: types.FunctionType, fastmath: bool) -> None:
        original = function.__code__
        self.sites: list[Site] = []
        self.code: types.CodeType | None = None
        self.failure: CompileError | None = None
        self.helpers: dict[Rewritten, None] = {}
        """The copies of the functions that this one has called with their regions."""
        self.original, self._fastmath = original, fastmath
        empty = tuple(types.CellType() for _ in original.co_freevars)
        self.callee = types.FunctionType(original, function.__globals__, closure=empty)
        self._constants: dict[str, object] = {}
        try:
            if not is_the_users(function):
                raise CompileError("it is a library's")
            self._syntax, self._identity = syntax_of(original), describe(original)
            self.code = self._compiled()
        except CompileError as error:
            self.failure = error.with_traceback(None)
        except (RecursionError, SyntaxError):
            self.failure = CompileError("it is nested too deeply", remedy="Split it up.")

    def bound(self, function: types.FunctionType) -> Callable[..., Any]:
        if not self.code:
            return function
        made = types.FunctionType(
            self.code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        made.__kwdefaults__ = function.__kwdefaults__
        return made

    def _with_regions(self, callee: Any) -> Any:
        return with_regions(callee, self._fastmath, self.helpers)

    def _compiled(self) -> types.CodeType | None:
        syntax = self._syntax
        body = self._block(syntax.body, 0, in_loop=False)
        if not self.sites:
            return None
        names = ast.Tuple([*map(_load, syntax.cells)], ast.Load())
        closure = ast.Attribute(ast.Lambda(resuming.parameters(), names), "__closure__", ast.Load())
        start = [_assign(RESULT, ast.Constant(None)), _assign(_CELLS, closure)]
        whole = [*resuming.declarations(syntax, syntax.free), *start, *body]
        signature = bare(syntax.parameters)
        code = resuming.function_code(syntax, self.original, signature, whole, syntax.free)
        constants = (self._constants.get(x, x) if type(x) is str else x for x in code.co_consts)
        return code.replace(co_consts=tuple(constants))

    def _call(self, function: object, *args: ast.expr) -> ast.expr:
        self._constants[name := f"{_PLACEHOLDER}{len(self._constants)}"] = function
        return ast.Call(ast.Constant(name), [*args], [])

    def _block(self, block: list[ast.stmt], depth: int, in_loop: bool) -> list[ast.stmt]:
        at, written, has_site = f"<at {depth}>", list[ast.stmt](), False

        for statement in block:
            asks, plain, inner = (code_of(self._syntax, statement, form) for form in Form)
            lines = self._with_inner_regions(statement, depth, in_loop)
            if isinstance(statement, _MAY_COMPILE) and any(
                isinstance(x, _COMPUTES) for x in ast.walk(statement)
            ):
                site = Site(self._identity, self._fastmath, (self._syntax, statement))
                self.sites.append(site)
                entry = site.entry(self.callee, lambda _, code=plain: code)
                ask = _assign(at, self._call(entry, _load(_CELLS)))
                as_written = _when(at, ast.LtE(), plain, [resuming.undeclared(statement)])
                is_due = ast.Compare(
                    ast.Constant(-asks), [ast.LtE(), ast.LtE()], [_load(at), ast.Constant(asks)]
                )
                lines = [
                    ast.If(is_due, [ask], []) if has_site else ask,
                    _when(at, ast.In(), (inner, -inner), lines, [as_written]),
                ]
                has_site = True
            elif has_site:
                lines = [_when(at, ast.LtE(), inner, lines)]
            written += (ast.fix_missing_locations(_at_start(line, statement)) for line in lines)
        inside = {*map(type, own_statements(block))} if has_site else set()
        endings: list[tuple[int, ast.stmt]] = [(resuming.RETURN, ast.Return(_load(RESULT)))]
        endings += [(resuming.BREAK, ast.Break()), (resuming.CONTINUE, ast.Continue())] * in_loop
        ends = (
            _when(at, ast.Eq(), code, [ending])
            for code, ending in endings
            if type(ending) in inside
        )
        return [*written, *(ast.fix_missing_locations(_at_start(end, block[-1])) for end in ends)]

    def _with_inner_regions(self, statement: ast.stmt, depth: int, in_loop: bool) -> list[ast.stmt]:
        if not (blocks := blocks_of(statement)):
            changed = resuming.undeclared(statement)
            value = getattr(changed, "value", None)
            for call in [*_calls_in(value)] if isinstance(value, ast.expr) else ():
                call.func = ast.copy_location(self._call(self._with_regions, call.func), call.func)
            return [changed]
        is_loop = isinstance(statement, _LOOP)
        inner = {
            id(x): self._block(x, depth + 1, in_loop or (is_loop and x is blocks[0]))
            for x in blocks
        }
        changed = copy.deepcopy(statement, inner)
        if not isinstance(changed, _LOOP):
            return [changed]
        idle, seen = f"<idle {depth}>", f"<seen {depth}>"
        entered, again = self._call(runtime().entered), ast.Constant(0)
        is_idle = ast.Compare(_load(seen), [ast.Eq()], [entered])
        counted = ast.IfExp(is_idle, ast.BinOp(_load(idle), ast.Add(), ast.Constant(1)), again)
        trying = [_assign(idle, counted), _assign(seen, entered), *changed.body]
        as_written = [*map(resuming.undeclared, blocks[0])]
        changed.body = [_when(idle, ast.GtE(), _MAX_IDLE_ITERATIONS, as_written, trying)]
        return [_assign(idle, again), _assign(seen, ast.Constant(None)), changed]


def _calls_in(node: ast.AST) -> Any:
    """The unknown calls that run in the function's own frame, where its constants are."""
    if isinstance(node, ast.Call) and may_be_unknown(node):
        yield node
    if not isinstance(node, ast.Lambda | scopes.Comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _calls_in(child)


def _at_start(line: ast.stmt, statement: ast.stmt) -> ast.stmt:
    if not hasattr(line, "lineno"):
        line.lineno = line.end_lineno = statement.lineno
        line.col_offset = line.end_col_offset = statement.col_offset
    return line


def _when(
    name: str, test: ast.cmpop, constant: Any, body: list[ast.stmt], orelse: Sequence[ast.stmt] = ()
) -> ast.stmt:
    return ast.If(ast.Compare(_load(name), [test], [ast.Constant(constant)]), body, [*orelse])


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


_rewritten: dict[tuple[int, int, bool], Rewritten] = {}
"""The copies, by the identities of the code and the globals, which each keeps alive."""


def rewritten(function: types.FunctionType, fastmath: bool) -> Rewritten:
    key = id(function.__code__), id(function.__globals__), fastmath
    if not (found := _rewritten.get(key)):
        if len(_rewritten) >= _KEPT:
            _rewritten.clear()
        found = _rewritten.setdefault(key, Rewritten(function, fastmath))
    return found


def with_regions(callee: Any, fastmath: bool, used: dict[Rewritten, None] | None = None) -> Any:
    """What to call in the place of any callable."""
    if type(callee) is types.MethodType:
        return types.MethodType(with_regions(callee.__func__, fastmath, used), callee.__self__)
    if type(callee) is not types.FunctionType:
        return callee
    found = rewritten(callee, fastmath)
    if used is not None:
        used[found] = None
    return found.bound(callee)
