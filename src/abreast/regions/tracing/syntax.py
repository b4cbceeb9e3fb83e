"""A function's statements, numbered so that another process can name a place among them."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType

from abreast.errors import UnsupportedError
from abreast.frontend.source.definition import Definition
from abreast.frontend.source.lookup import definition_of
from abreast.frontend.tracing import scopes
from abreast.frontend.tracing.liveness import Liveness, in_python
from abreast.regions.tracing.splitting import split_at_calls

RESULT = "<result>"
"""The variable in which a region that returns leaves the value."""

MAX_BYTECODE = 2**15
"""The most bytecode in a function, about 1,500 lines: more would take too long to read."""
_RUN_TEXT = {"eval", "exec", "query", "_getframe"}
_INTROSPECTIVE = {"locals", "vars", "dir", "breakpoint", "set_trace", "currentframe", *_RUN_TEXT}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Syntax:
    def __init__(self, definition: Definition, code: CodeType) -> None:
        node = definition.node
        assert isinstance(node, scopes.Function)
        self.definition, self.parameters = definition, node.args
        if isinstance(node, ast.Lambda):
            body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            body = node.body
        self.body = split_at_calls(copy.deepcopy(body))
        if "__class__" in code.co_freevars and code.co_argcount:
            _spell_out_super(self.body, code.co_varnames[0])
        self.nodes = [part for statement in self.body for part in ast.walk(statement)]
        self.numbers = {part: number for number, part in enumerate(self.nodes)}
        own = [*own_statements(self.body)]
        self.globals = frozenset(
            x for each in own if isinstance(each, ast.Global) for x in each.names
        )
        self.free = code.co_freevars
        bound = {RESULT, *scopes.parameters(node)}.union(*map(_bound, own))
        self.locals = frozenset(bound - self.globals - {*self.free})
        self.appended = {
            part.value.id
            for part in self.nodes
            if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name)
            if part.attr == "append"
        }
        self.blocks: dict[ast.stmt, tuple[ast.stmt | None, list[ast.stmt]]] = {}
        """For each statement, the one that it is in, and the block of that."""
        for parent in (None, *own):
            for block in blocks_of(parent) if parent else [self.body]:
                self.blocks.update(dict.fromkeys(block, (parent, block)))

    @functools.cached_property
    def liveness(self) -> Liveness:
        return in_python(self.body, frozenset([RESULT, *self.free]))

    @functools.cached_property
    def cells(self) -> tuple[str, ...]:
        """The variables, in the order in which a closure of them all has them."""
        return tuple(sorted(self.locals.union(self.free)))

    def following(self, statement: ast.stmt) -> list[ast.stmt]:
        _, block = self.blocks[statement]
        return block[block.index(statement) + 1 :]


@functools.lru_cache(maxsize=1024)
def _syntax(code: CodeType, identity: int) -> Syntax:
    if code.co_flags & _SUSPENDS:
        raise UnsupportedError("it is a generator or a coroutine", remedy="Fuse what it calls.")
    if len(code.co_code) > MAX_BYTECODE:
        raise UnsupportedError("it is too long to compile", remedy="Split it into functions.")
    try:
        syntax = Syntax(definition_of(code), code)
    except RecursionError:
        raise UnsupportedError("it is nested too deeply", remedy="Split it up.") from None
    for node in syntax.nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args) if (
                name in _INTROSPECTIVE and (not args or name in _RUN_TEXT)
            ):
                cause = f"it uses {name}(), which may look at any variable"
                raise UnsupportedError(cause, remedy="Move that into another function.")
    return syntax


def syntax_of(code: CodeType) -> Syntax:
    """A code object's syntax. Raises `CompileError` for one that must be left to Python whole."""
    return _syntax(code, id(code))


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a statement that run in the same scope as it."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
    return [block for block in (*own, *(clause.body for clause in clauses)) if block]


def own_statements(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from own_statements(inner)


def _spell_out_super(nodes: Iterable[ast.AST], instance: str) -> None:
    """Give `super()` its arguments: the rest of a method may run in a frame that has none."""
    for node in nodes:
        match node:
            case ast.Call(ast.Name("super"), [], []):
                names = (ast.Name(name, ast.Load()) for name in ("__class__", instance))
                node.args = [ast.copy_location(name, node) for name in names]
            case _ if not isinstance(node, scopes.Function | ast.AsyncFunctionDef | ast.ClassDef):
                _spell_out_super(ast.iter_child_nodes(node), instance)


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.AsyncFunctionDef):
        return {statement.name}
    clauses = [*getattr(statement, "handlers", ())]
    clauses += [x for case in getattr(statement, "cases", ()) for x in ast.walk(case.pattern)]
    named = [getattr(each, "name", None) or getattr(each, "rest", None) for each in clauses]
    return {*scopes.assigned(statement), *filter(None, named)}
