"""Control flow over the tracer's values: branches and early exits.

The type of a label is known only once every jump to it has been traced. So a jump first goes to a
placeholder, and when its region is complete the conversions that it needs are spliced in.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from abreast.frontend.tracing import limits, merging
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import Value
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.builder import Leave

Case = tuple[Callable[[], ir.Value], Callable[[], Value]]
"""A test, and what to compute if it holds."""

MAX_NESTED_CASES = 8


class Join:
    """A place where paths meet, each bringing a value."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self._arrivals: dict[ir.Label, Value] = {}

    def jump(self, value: Value) -> ir.Jump:
        placeholder = ir.Label()
        self._arrivals[placeholder] = value
        return ir.Jump(placeholder)

    def leave(self, value: Value) -> NoReturn:
        raise Leave(self.jump(value))

    def arrivals(self, blocks: Sequence[ir.Block]) -> dict[ir.Label, Value]:
        """The jumps that come from `blocks`, and not from a loop's traces that were thrown away."""
        reached = {target for block in blocks for target in block.targets}
        return {label: value for label, value in self._arrivals.items() if label in reached}

    def connect(
        self, blocks: Sequence[ir.Block], label: ir.Label, template: Value
    ) -> list[ir.Block]:
        """The blocks, with their jumps here converted to `template` and sent to `label`."""

        def arrive(value: Value) -> ir.Jump:
            return ir.Jump(label, tuple(merging.leaves_as(self.ctx, value, template)))

        endings = {
            placeholder: self.ctx.block(functools.partial(arrive, value))
            for placeholder, value in self.arrivals(blocks).items()
        }
        return [_splice(block, endings) for block in blocks]

    def close(self, blocks: Sequence[ir.Block], region: Callable[..., ir.If | ir.Scope]) -> Value:
        """Emit `region(*blocks, done, span)`, and return the value that comes out of it."""
        values = list(self.arrivals(blocks).values())
        if len(values) == 1 and len(blocks) == 1 and not self.arrivals([_early(blocks[0])]):
            self.ctx.statements += blocks[0].statements
            return values[0]
        merging.need_memory(self.ctx, tuple(values))
        template = merging.unify_all(self.ctx, values) if values else ()
        done = ir.fresh(merging.leaves(template))
        results = self.ctx.region(
            region(*self.connect(blocks, done, template), done, self.ctx.span)
        )
        return merging.rebuild(template, iter(results))


def branch(
    ctx: Context, condition: ir.Value, then: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    """`then() if condition else otherwise()`. A side that cannot be taken is not traced."""
    if isinstance(condition, ir.Const):
        return then() if condition.value else otherwise()
    ctx.work(limits.WORK_PER_BRANCH)
    join = Join(ctx)
    arms = [ctx.block(lambda: join.jump(then())), ctx.block(lambda: join.jump(otherwise()))]
    return join.close(arms, functools.partial(ir.If, condition))


def first(ctx: Context, cases: Sequence[Case], otherwise: Callable[[], Value]) -> Value:
    """The outcome of the first case whose test holds. A long chain is flat, so it has no limit."""

    def nested(position: int) -> Value:
        test, outcome = cases[position]
        rest = functools.partial(nested, position + 1) if cases[position + 1 :] else otherwise
        return branch(ctx, test(), outcome, rest)

    def flat(join: Join) -> Value:
        for test, outcome in cases:
            branch(ctx, test(), lambda: join.leave(outcome()), tuple)  # noqa: B023 (called at once)
        return otherwise()

    return scope(ctx, flat) if len(cases) > MAX_NESTED_CASES else nested(0)


def scope(ctx: Context, body: Callable[[Join], Value]) -> Value:
    """What `body` returns, or else what it hands to the join that it is given."""
    join = Join(ctx)
    return join.close([ctx.block(lambda: join.jump(body(join)))], ir.Scope)


def leave_unless(ctx: Context, condition: ir.Value, exit: Join, value: Value) -> None:
    branch(ctx, condition, tuple, lambda: exit.leave(value))


def pick(ctx: Context, items: Sequence[Value], index: ir.Value) -> Value:
    return switch(ctx, [functools.partial(items.__getitem__, i) for i in range(len(items))], index)


def switch(ctx: Context, cases: Sequence[Callable[[], Value]], index: ir.Value) -> Value:
    """cases[index](), by bisection."""

    def between(low: int, high: int) -> Value:
        if high - low == 1:
            return cases[low]()
        middle = (low + high) // 2
        before = ctx.apply(ops.LESS, index, ir.Const(middle, index.type))
        return branch(ctx, before, lambda: between(low, middle), lambda: between(middle, high))

    return merging.checked(ctx, between(0, len(cases)))


def _early(block: ir.Block) -> ir.Block:
    return replace(block, exit=None)


def _splice(block: ir.Block, endings: Mapping[ir.Label, ir.Block]) -> ir.Block:
    """The block, with each jump to a placeholder replaced by that placeholder's ending."""
    if block.targets.isdisjoint(endings):
        return block
    statements = tuple(_splice_statement(statement, endings) for statement in block.statements)
    if block.exit and (ending := endings.get(block.exit.target)):
        return ir.Block(statements + ending.statements, ending.exit)
    return ir.Block(statements, block.exit)


def _splice_statement(
    statement: ir.Statement, endings: Mapping[ir.Label, ir.Block]
) -> ir.Statement:
    match statement:
        case ir.If(_, then, otherwise):
            return replace(
                statement, then=_splice(then, endings), otherwise=_splice(otherwise, endings)
            )
        case ir.Scope(body=body) | ir.Loop(body=body):
            return replace(statement, body=_splice(body, endings))
    return statement
