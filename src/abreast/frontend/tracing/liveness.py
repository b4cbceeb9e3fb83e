"""Which variables may still be read at each statement. Only those are carried, or written back.

A handler can be reached from anywhere in its `try`, and a nested function can run at any time.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import NamedTuple

from abreast.frontend.tracing import scopes
from abreast.frontend.tracing.scopes import Names

_NONE: Names = frozenset()


class _Ways(NamedTuple):
    """What is live where control may go, other than to the next statement."""

    breaking: Names = _NONE
    continuing: Names = _NONE
    raising: Names = _NONE


class Liveness:
    """The live variables of one function's body, at each of its statements."""

    def __init__(self, body: Sequence[ast.stmt], always: Names, rereads_iterables: bool) -> None:
        """Analyse a body, in which a `for` may evaluate its iterable anew in each iteration."""
        self._rereads_iterables = rereads_iterables
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self.at_exit: dict[ast.stmt, Names] = {}
        """What is live if a statement returns or raises."""
        self._block(body, always, _Ways(raising=always))

    def _block(self, statements: Sequence[ast.stmt], live: Names, ways: _Ways) -> Names:
        for statement in reversed(statements):
            self.after[statement], self.at_exit[statement] = live | ways.raising, ways.raising
            live = self.before[statement] = self._statement(statement, live, ways) | ways.raising
        return live

    def _statement(self, statement: ast.stmt, live: Names, ways: _Ways) -> Names:
        match statement:
            case ast.Break():
                return ways.breaking
            case ast.Continue():
                return ways.continuing
            case ast.Return() | ast.Raise():
                return _read(statement)
            case ast.If(test, body, orelse):
                return _read(test) | self._block(body, live, ways) | self._block(orelse, live, ways)
            case ast.While() | ast.For():
                return self._loop(statement, live, ways)
            case ast.With(items, body):
                inside = self._block(body, live, ways._replace(raising=ways.raising | live))
                return inside.union(*map(_read, items))
            case ast.Try() | ast.TryStar():
                return self._try(statement, live, ways)
            case ast.Match(subject, cases):
                tests = (_read(x) for case in cases for x in (case.pattern, case.guard) if x)
                arms = (self._block(case.body, live, ways) for case in cases)
                return live.union(_read(subject), *tests, *arms)
            case ast.Assign(targets):
                return live.difference(*map(_bound, targets)) | _read(statement)
            case ast.AnnAssign(target, value=ast.expr()):
                return live - _bound(target) | _read(statement)
            case ast.FunctionDef() | ast.Import() | ast.ImportFrom():
                return live - scopes.assigned(statement) | _read(statement)
        return live | _read(statement)

    def _loop(self, loop: ast.While | ast.For, live: Names, ways: _Ways) -> Names:
        iterable = _read(loop.iter) if isinstance(loop, ast.For) else _NONE
        header = loop.target if isinstance(loop, ast.For) else loop.test
        head = self._block(loop.orelse, live, ways) | _read(header) | ways.raising
        head |= iterable if self._rereads_iterables else _NONE
        # An outer loop's second walk starts from the first one's answer, or nests would double.
        head |= self.at_head.get(loop, _NONE)
        rebound = _bound(header) if isinstance(loop, ast.For) else _NONE
        inside = functools.partial(_Ways, live, raising=ways.raising)
        while more := self._block(loop.body, head, inside(head)) - rebound - head:
            head |= more
        self.at_head[loop] = head
        return head | iterable

    def _try(self, statement: ast.Try | ast.TryStar, live: Names, ways: _Ways) -> Names:
        if statement.finalbody:
            onwards = live | ways.breaking | ways.continuing
            final = self._block(statement.finalbody, onwards, ways)
            ways = ways._replace(raising=ways.raising | final)
        handlers = [self._block(each.body, live, ways) for each in statement.handlers]
        kinds = (_read(each.type) for each in statement.handlers if each.type)
        caught = ways.raising.union(*handlers, *kinds)
        after = self._block(statement.orelse, live, ways)
        return self._block(statement.body, after, ways._replace(raising=caught))


def in_python(body: Sequence[ast.stmt], shared: Names) -> Liveness:
    """Liveness for a function that Python may resume, and whose `shared` names others can see."""
    lasting = scopes.Function | ast.AsyncFunctionDef | ast.GeneratorExp | ast.ClassDef
    nested = (node for each in body for node in ast.walk(each) if isinstance(node, lasting))
    return Liveness(body, shared.union(*map(_captured, nested)), rereads_iterables=False)


@functools.lru_cache(maxsize=4096)
def on_a_device(function: ast.FunctionDef) -> Liveness:
    """Liveness for a device function, which runs a generator expression where it is looped over."""
    nested = (x for each in function.body for x in ast.walk(each) if isinstance(x, scopes.Function))
    captured = frozenset(path[0] for closure in nested for path in scopes.free_paths(closure))
    return Liveness(function.body, captured, rereads_iterables=True)


def _read(node: ast.AST) -> Names:
    """The names that a node needs: those of a `del` too, and those in a `def`'s annotations."""
    if not isinstance(node, ast.Delete | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return scopes.names_read(node)
    parts = [*ast.walk(node)]
    names = [x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Del)]
    annotations = [getattr(x, "returns", None) for x in parts]
    annotations += [x.annotation for x in parts if isinstance(x, ast.arg)]
    return scopes.names_read(node).union(names, *map(scopes.names_read, filter(None, annotations)))


def _captured(scope: ast.AST) -> Names:
    """What a nested scope may read or write at a later time."""
    parts = [*ast.walk(scope)]
    if isinstance(scope, scopes.Function) and not any(isinstance(x, ast.Nonlocal) for x in parts):
        return scopes.names_read(scope)
    return frozenset(part.id for part in parts if isinstance(part, ast.Name))


def _bound(target: ast.AST) -> Names:
    """The names that an assignment to a target is sure to bind."""
    if isinstance(target, ast.Tuple | ast.List | ast.Starred):
        return _NONE.union(*map(_bound, ast.iter_child_nodes(target)))
    return frozenset([target.id]) if isinstance(target, ast.Name) else _NONE
