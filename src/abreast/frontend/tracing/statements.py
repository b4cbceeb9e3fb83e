"""Tracing statements. The variables that a branch or loop assigns flow through it as one tuple."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.tracing import (
    attributes,
    flow,
    indexing,
    limits,
    liveness,
    loops,
    merging,
    raising,
    scopes,
    sequences,
    unions,
    wide,
)
from abreast.frontend.tracing.expressions import Expressions
from abreast.frontend.tracing.operators import OPERATORS
from abreast.frontend.tracing.values import (
    NONE,
    STABLE_MODULES,
    Known,
    Refusal,
    Refused,
    Value,
    ZeroDArray,
    python_type,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir

_IN_FLUX = Refused(
    Refusal(
        UnsupportedError,
        "the iterable of a loop reads this variable while the loop changes it",
        "Copy it to another name before the loop.",
    )
)


class _Exit(NamedTuple):
    join: flow.Join
    names: Sequence[str]


class Statements(Expressions):
    """The body of one call of a `def`."""

    def run(self, function: ast.FunctionDef) -> Value:
        self._liveness = liveness.on_a_device(function)
        self._exits: list[dict[type[ast.stmt], _Exit]] = []

        def body(returns: flow.Join) -> Value:
            self._returns = returns
            self._block(function.body)
            return NONE

        result = flow.scope(self.ctx, body)
        with self.at(function):
            return merging.checked(self.ctx, result)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for stretch in [statements] if self.library else limits.stretches(statements):
            if not self.library:
                self.ctx.expect(limits.least_steps(stretch))
            for statement in stretch:
                with self.at(statement):
                    self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        ctx = self.ctx
        match statement:
            case ast.Assign(targets, value):
                result = self.operand(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value:
                    self.assign(target, self.evaluate(value))
            case ast.AugAssign(target, op, value):
                self._augment(target, op, value)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Return(value):
                self._returns.leave(self.evaluate(value) if value else NONE)
            case ast.If():
                self._if(statement)
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.Break() | ast.Continue():
                join, names = self._exits[-1][type(statement)]
                join.leave(self._state(names))
            case ast.Raise(exception):
                raising.raise_(self, exception)
            case ast.Assert(test, message):
                if __debug__:
                    failed = ctx.apply(ops.NOT, self.condition(test))
                    flow.branch(ctx, failed, lambda: raising.fail_assertion(self, message), tuple)
            case ast.FunctionDef(name, decorator_list=decorators):
                wrappers = [self.evaluate(decorator) for decorator in decorators]
                function: Value = self.closure(statement)
                for wrapper in reversed(wrappers):
                    function = ctx.call(wrapper, [function])
                self.bind(name, function)
            case ast.Import(names):
                for alias in names:
                    self.bind(alias.asname or alias.name, self._module(alias.name))
            case ast.ImportFrom(module, names):
                for alias in names:
                    found = attributes.attribute(ctx, self._module(module), alias.name)
                    self.bind(alias.asname or alias.name, found)
            case ast.Global(names) | ast.Nonlocal(names):
                if written := [name for name in names if name in self.frame.variables]:
                    ctx.unsupported(
                        f"a device function cannot write to the captured name `{written[0]}`",
                        "Its calls run side by side. Return the value, or use ab.reduce.",
                    )
            case ast.Pass():
                pass
            case _:
                self.refuse(statement)

    def _augment(self, target: ast.expr, op: ast.operator, value: ast.expr) -> None:
        """Trace `target += value` and its like, evaluating the parts of the target once."""
        ctx = self.ctx
        with self.at(target):
            place = None if isinstance(target, ast.Name) else self.place(target)
            current = ctx.usable(indexing.subscript(ctx, *place)) if place else self.operand(target)
        operand = self.operand(value)
        update = partial(self._updated, op, operand)
        may_be_array = any(isinstance(x, ZeroDArray) for x in merging.options_of(current))
        result = unions.by_option(ctx, update, current) if may_be_array else update(current)
        if place is None:
            self.assign(target, result)
        elif result is not current:
            with self.at(target):
                indexing.assign_item(ctx, *place, wide.settled(ctx, result))

    def _updated(self, op: ast.operator, operand: Value, current: Value) -> Value:
        """What `current += operand` gives. For an array that is the array, changed in place."""
        ctx = self.ctx
        if self.library or python_type(current) not in (list, np.ndarray):
            return self.binary(op, current, operand)
        if python_type(current) is list:
            ctx.unsupported("this would change a list in place", "Use a tuple, or np.array.")
        array = indexing.writable(ctx, current)
        ctx.numpy.call(ctx, OPERATORS[type(op)].in_place, [array, wide.settled(ctx, operand)], {})
        return current

    def _module(self, name: str | None) -> Value:
        if name not in STABLE_MODULES:
            self.ctx.unsupported(
                f"{name} cannot be imported here", "Import it outside the function."
            )
        return Known(importlib.import_module(name))

    def _state(self, names: Sequence[str]) -> Value:
        return tuple(wide.settled(self.ctx, self.frame.variables[name]) for name in names)

    def _restore(self, names: Sequence[str], state: Value) -> None:
        assert isinstance(state, tuple)
        self.frame.variables.update(zip(names, state, strict=True))

    def _if(self, statement: ast.If) -> None:
        names = sorted(scopes.assigned(statement) & self._liveness.after[statement])
        before = {name: self.frame.variables[name] for name in scopes.assigned(statement)}

        def test(clause: ast.If) -> ir.Value:
            self.frame.variables.update(before)
            self.ctx.visited.add(clause)
            return self.condition(clause.test)

        def arm(statements: Sequence[ast.stmt]) -> Value:
            self.frame.variables.update(before)
            self._block(statements)
            return self._state(names)

        clauses = [statement]
        while len(rest := clauses[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            clauses.append(rest[0])
        cases = [(partial(test, clause), partial(arm, clause.body)) for clause in clauses]
        self._restore(names, flow.first(self.ctx, cases, partial(arm, rest)))

    def _loop(self, loop: ast.For | ast.While) -> None:
        ctx, changed = self.ctx, scopes.assigned(loop)
        carried = sorted(changed & self._liveness.at_head[loop])
        leaving = sorted(changed & self._liveness.after[loop])
        iterable = self.evaluate(loop.iter) if isinstance(loop, ast.For) else NONE

        def whole(breaks: flow.Join) -> Value:
            iterate = partial(self._iteration, loop, _Exit(breaks, leaving), carried)
            state = self._state(carried)
            self._suspend(carried)
            if isinstance(loop, ast.For):
                state = sequences.fold(ctx, iterable, state, lambda x, s: iterate(s, item=x))
            else:
                is_open = not self.library
                state = loops.loop(ctx, state, lambda s, exit: iterate(s, exit=exit), is_open)
            self._restore(carried, state)
            self._block(loop.orelse)
            return self._state(leaving)

        self._restore(leaving, flow.scope(ctx, whole))

    def _iteration(
        self,
        loop: ast.For | ast.While,
        breaks: _Exit,
        carried: Sequence[str],
        state: Value,
        item: Value = NONE,
        exit: flow.Join | None = None,
    ) -> Value:
        """Trace an iteration, given a `for`'s item, or the exit for a `while`'s failed test."""

        def body(continues: flow.Join) -> Value:
            self._exits.append({ast.Break: breaks, ast.Continue: _Exit(continues, carried)})
            try:
                self._block(loop.body)
            finally:
                self._exits.pop()
            return self._state(carried)

        self._restore(carried, state)
        if isinstance(loop, ast.For):
            self.assign(loop.target, item)
        elif exit:
            flow.leave_unless(self.ctx, self.condition(loop.test), exit, state)
        try:
            return flow.scope(self.ctx, body)
        finally:
            self._suspend(carried)

    def _suspend(self, carried: Sequence[str]) -> None:
        """Take the carried variables out of the frame, while they are between iterations."""
        self._restore(carried, (_IN_FLUX,) * len(carried))
