"""Tracing statements. Python can take over at the start of any, and after any effect inside one."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from abreast.errors import CompileError
from abreast.frontend.tracing import scopes
from abreast.ir.kernel.nodes import FALSE, ONE, Const, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import IsHeld, Object
from abreast.ir.program.builder import Leave
from abreast.numpy import indexing, library
from abreast.numpy.trace import unsupported
from abreast.numpy.values import Tensor, describe
from abreast.regions.tracing import prelude, resuming
from abreast.regions.tracing.expressions import FUNCTIONS, Expressions
from abreast.regions.tracing.flow import Join
from abreast.regions.tracing.generators import Consumer
from abreast.regions.tracing.state import Frame, Iteration, Variable
from abreast.regions.tracing.syntax import RESULT, own_statements
from abreast.regions.tracing.values import Counted, GrowingList, Reference

_NAMES = {
    ast.With: "`with`",
    ast.Try: "`try`",
    ast.Match: "`match`",
    ast.Delete: "`del`",
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.FunctionDef: "`def`",
    ast.ClassDef: "`class`",
}


class Statements(Expressions):
    def _value_of(self, node: ast.expr) -> Any:
        match node:
            case ast.Call(function, [ast.GeneratorExp() as generator], []):
                return Consumer(self, self.value_of(function), generator).result()
        return super()._value_of(node)

    def body_of(self, frame: Frame) -> Any:
        """Trace an inlined body. A last `return` has no jump, so fusion sees across the call."""
        *others, last = frame.syntax.body
        self.statements_of(others)
        if not isinstance(last, ast.Return):
            return self.statement(last)
        with self.tracing(last):
            return last.value and self.value_of(last.value)

    def statements_of(self, block: Sequence[ast.stmt]) -> None:
        for statement in block:
            self.statement(statement)

    @contextlib.contextmanager
    def tracing(self, statement: ast.stmt) -> Iterator[None]:
        frame, definition = self.frame, self.frame.syntax.definition
        frame.statement, frame.evaluated, frame.targets = statement, [], []
        self.line = definition.filename, statement.lineno
        self.lines.add(self.line)
        try:
            if self.dirty or not self.latest:
                self.save()
            yield
        except CompileError as error:
            if not (error.span and error.span.text is not None):
                error.span = definition.span(statement)
            raise
        frame.statement, frame.evaluated, frame.targets = statement, [], []

    def statement(self, statement: ast.stmt) -> None:
        with self.tracing(statement):
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        frame = self.frame
        match statement:
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name(), value=None):
                pass
            case ast.Expr(value):
                self.value_of(value)
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, value=ast.expr() as value):
                self._assign([target], value)
            case ast.AugAssign():
                self._update(statement)
            case ast.If(test, body, orelse):
                holds, names = self.condition(test), frame.syntax.liveness.after[statement]
                then, otherwise = (functools.partial(self.statements_of, x) for x in (body, orelse))
                self.branch(holds, then, otherwise, names)
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.Break() | ast.Continue():
                self._leave_iteration(statement)
            case ast.Return(value):
                self._return(statement, value and self.value_of(value))
            case ast.Assert(test):
                self.check(self.condition(test))
            case ast.Raise():
                self.check(FALSE)
            case _:
                unsupported(f"{_NAMES.get(type(statement), 'this statement')} is run by Python")

    def _return(self, statement: ast.stmt, value: Any) -> None:
        frame = self.frame
        self.check_keepable(value)
        if not frame.cells:
            raise Leave(frame.returning.jump(value))
        self.write_variable(self.variable(RESULT), value)
        self.leave(frame.syntax.liveness.at_exit[statement], resuming.RETURN)
        raise Leave(None)

    def _leave_iteration(self, statement: ast.Break | ast.Continue) -> None:
        frame, breaks = self.frame, isinstance(statement, ast.Break)
        if frame.loops:
            raise Leave((frame.loops[-1].breaking if breaks else frame.loops[-1].continuing).jump())
        names = frame.syntax.liveness.before[statement]
        self.leave(names, resuming.BREAK if breaks else resuming.CONTINUE)
        raise Leave(None)

    # Assignment

    def _assign(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        frame, value = self.frame, self._kept(targets, source, self.value_of(source))
        frame.evaluated, frame.targets = [], [(target, value) for target in targets]
        while frame.targets:
            if self.dirty:
                self.save()
            target, value = frame.targets[0]
            if isinstance(target, ast.Tuple | ast.List):
                frame.targets[:1] = self.parts(target, value)
            else:
                self._store(target, self._operands_of(target), value)
                frame.evaluated, frame.targets = [], frame.targets[1:]

    def _kept(self, targets: Sequence[ast.expr], source: ast.expr, value: Any) -> Any:
        """The value to assign. Python makes a new list that may grow, which stays whole."""
        match targets, source:
            case [ast.Tuple(names)], ast.Tuple(items) if len(names) == len(items) == len(value):
                return tuple(map(self._kept, ([name] for name in names), items, value))
        grows = any(isinstance(x, ast.Name) and x.id in self.frame.syntax.appended for x in targets)
        is_new = isinstance(source, ast.List | ast.ListComp) and isinstance(value, list)
        if is_new and (grows or not value):
            self.check_keepable(value, forever=True)
            library.emit(self, list, [tuple(value)], {}, [IsHeld(handle := Object())])
            return GrowingList(handle)
        return value

    def _operands_of(self, target: ast.expr) -> list[Any]:
        if isinstance(target, ast.Subscript):
            return [self.value_of(target.value), self.value_of(target.slice)]
        return [self.value_of(target.value)] if isinstance(target, ast.Attribute) else []

    def _store(self, target: ast.expr, operands: Sequence[Any], value: Any) -> None:
        match target, operands:
            case ast.Name(name), _:
                self.write_variable(self.variable(name), value)
            case ast.Attribute(attr=name), [owner]:
                self.set_attribute(owner, name, value)
            case ast.Subscript(), [Reference(object=dict()) as owner, key] if (
                type(owner.object) is dict
            ):
                self.write_variable(self.entry_of(owner, key), value)
            case ast.Subscript(), [owner, key]:
                self.line = self.frame.syntax.definition.filename, target.lineno
                self.dispatch(self._store_in, self.without(owner, None), self.key(key), value)

    def _store_in(self, array: Any, key: Any, value: Any) -> None:
        if not isinstance(array, Tensor):
            unsupported(f"it stores in {describe(array)}", "Make it a NumPy array.")
        indexing.setitem(self, array, key, self.resolved(value))

    def _update(self, statement: ast.AugAssign) -> None:
        target, frame = statement.target, self.frame
        operands = self._operands_of(target)
        frame.calling = target
        if isinstance(target, ast.Name):
            old = self.load(target.id)
        elif isinstance(target, ast.Attribute):
            resumable, self.is_resumable = self.is_resumable, False
            try:
                old = self.attribute(operands[0], target.attr)
            finally:
                self.is_resumable = resumable
        else:
            old = self.subscript(*operands)
        frame.evaluated.append((target, old))
        value, function = self.value_of(statement.value), FUNCTIONS[type(statement.op)]
        is_part = isinstance(old, Tensor) and isinstance(target, ast.Subscript)
        is_part = is_part and isinstance(operands[0], Tensor)
        new = self.update(function, old, value, is_copy=is_part and not old.is_view)
        if is_part and old.is_view:
            return  # It has been written through.
        self._store(target, operands, new)

    # Loops

    def _loop(self, loop: ast.For | ast.While) -> None:
        frame, liveness = self.frame, self.frame.syntax.liveness
        source = self.value_of(loop.iter) if isinstance(loop, ast.For) else None

        def whole(breaking: Join) -> None:
            if isinstance(loop, ast.While):
                self._repeat(loop, breaking, None)
            elif self.is_sequence(source) or (isinstance(source, Counted) and source.is_unrolled):
                self._unroll(loop, breaking, source)
            else:
                self._repeat(loop, breaking, prelude.as_counted(self, source))
            frame.statement, frame.evaluated = loop, []
            self.statements_of(loop.orelse)

        frame.evaluated = []
        self.scope(whole, liveness.after[loop])

    def _repeat(self, loop: ast.For | ast.While, breaking: Join, counted: Counted | None) -> None:
        frame = self.frame

        def iteration(counter: Value, head: Join) -> ir.Jump:
            with self._iteration(
                Iteration(loop, counted, counter if counted else None, breaking, head)
            ):
                self.save(at_head=True)
                self.emit(ir.Poll(ONE, (frame.syntax.definition.filename, loop.lineno)))
                if isinstance(loop, ast.For):
                    assert counted
                    self._begin(loop, counted.item(counter), self.add(counter, 1))
                else:
                    self._test(loop, breaking)
                self.statements_of(loop.body)
            return head.jump()

        names = frame.syntax.liveness.at_head[loop]
        count = counted.length if counted else None
        self.loop((*self.path, loop), names, self._rebound(loop), count, iteration)

    def _unroll(self, loop: ast.For, breaking: Join, source: Any) -> None:
        names, path = self.frame.syntax.liveness.at_head[loop], self.path

        def iteration(continuing: Join, position: int, item: Any) -> None:
            with self._iteration(Iteration(loop, source, self.add(position), breaking, continuing)):
                if self.dirty:
                    self.save(at_head=True)
                self._begin(loop, item(), self.add(position + 1))
                self.statements_of(loop.body)

        if isinstance(source, Counted):
            assert isinstance(source.length, Const)
            items = [lambda i=i: source.item(self.add(i)) for i in range(source.length.value)]
        else:
            items = [lambda x=x: x for x in self.items_of(source)]
        try:
            for position, item in enumerate(items):
                self.path = (*path, loop, position)
                self.scope(functools.partial(iteration, position=position, item=item), names)
        finally:
            self.path = path

    @contextlib.contextmanager
    def _iteration(self, iteration: Iteration) -> Iterator[None]:
        frame = self.frame
        frame.statement, frame.evaluated, frame.targets = iteration.node, [], []
        frame.loops.append(iteration)
        try:
            yield
        finally:
            frame.loops.pop()
            frame.statement, frame.evaluated, frame.targets = iteration.node, [], []

    def _begin(self, loop: ast.For, item: Any, drawn: Value) -> None:
        for target, value in self.unpacked(loop.target, item):
            if not isinstance(target, ast.Name):
                unsupported("a loop assigns to something other than a variable")
            self.write_variable(self.variable(target.id), value)
        self.frame.loops[-1] = self.frame.loops[-1]._replace(drawn=drawn)

    def _test(self, loop: ast.While, breaking: Join) -> None:
        frame, before = self.frame, self.latest
        holds = self.condition(loop.test)
        if loop.orelse and self.latest is not before:
            unsupported("the test of a `while` with an `else` has effects")

        def finish() -> None:
            iteration = frame.loops.pop()
            try:
                self.statements_of(loop.orelse)
            finally:
                frame.loops.append(iteration)
            raise Leave(breaking.jump())

        self.branch(holds, lambda: None, finish)

    def _rebound(self, loop: ast.For | ast.While) -> list[Variable]:
        """A first guess at what a loop carries. An array that is updated in place is not."""
        names: dict[str, bool] = {}
        for statement in own_statements([loop]):
            if isinstance(statement, ast.Assign | ast.AugAssign):
                for name in sorted(scopes.assigned(statement)):
                    names[name] = names.get(name, False) or isinstance(statement, ast.Assign)
        live = self.frame.syntax.liveness.at_head[loop]
        variables = {
            self.variable(name): is_sure for name, is_sure in names.items() if name in live
        }
        return [
            variable
            for variable, is_sure in variables.items()
            if is_sure or not isinstance(self.read_variable(variable), Tensor)
        ]
