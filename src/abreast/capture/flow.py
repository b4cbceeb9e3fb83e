"""Control flow over the tracer's values: branches, early exits and loops.

The type of a label is known only once every jump to it has been traced. So a jump first goes to a
placeholder, and when its region is complete the conversions that it needs are spliced in.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from abreast.capture import merging
from abreast.capture.context import Context
from abreast.capture.values import Number, Value
from abreast.ir import nodes as ir
from abreast.ir import ops
from abreast.ir.builder import Leave

_MAX_PEELED = 2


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
        """Those from `blocks`. Others come from traces of a loop that were thrown away."""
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
        template = functools.reduce(merging.unify, values, values[0]) if values else ()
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
    join = Join(ctx)
    arms = [ctx.block(lambda: join.jump(then())), ctx.block(lambda: join.jump(otherwise()))]
    return join.close(arms, functools.partial(ir.If, condition))


def scope(ctx: Context, body: Callable[[Join], Value]) -> Value:
    """What `body` returns, or else what it hands to the join that it is given."""
    join = Join(ctx)
    return join.close([ctx.block(lambda: join.jump(body(join)))], ir.Scope)


def loop(ctx: Context, state: Value, step: Callable[[Value, Join], Value]) -> Value:
    """Repeat `state = step(state, exit)` until `step` leaves by `exit`."""
    return scope(ctx, lambda exit: _repeat(ctx, state, lambda state: step(state, exit)))


def leave_unless(ctx: Context, condition: ir.Value, exit: Join, value: Value) -> None:
    branch(ctx, condition, tuple, lambda: exit.leave(value))


def _repeat(ctx: Context, state: Value, step: Callable[[Value], Value]) -> NoReturn:
    """Trace the body until the state that it leaves has the types with which it was entered.

    Where the first iteration computes in other types than the rest, as after `x = 0.1` with
    float32 data, it is peeled off, so that it rounds just as Python's would.
    """
    template, peeled = merging.generalise(state), 0
    while True:
        again, head = Join(ctx), ir.fresh(merging.leaves(template))
        entered = merging.rebuild(template, iter(head.params))
        body = ctx.block(lambda: again.jump(step(entered)))  # noqa: B023 (called at once)
        widened = functools.reduce(merging.unify, again.arrivals([body]).values(), template)
        if merging.signature(widened) == merging.signature(template):
            break
        if peeled < _MAX_PEELED and _first_iteration_differs(ctx, body, entered, widened):
            state = step(state)
            template, peeled = merging.generalise(state), peeled + 1
        else:
            template = widened
    initial = tuple(merging.leaves_as(ctx, state, template))
    (body,) = again.connect([body], head, template)
    ctx.region(ir.Loop(initial, head, body, ir.Label(), ctx.span))
    raise Leave(None)


def _first_iteration_differs(ctx: Context, body: ir.Block, before: Value, after: Value) -> bool:
    """Whether `body` does anything with a number that changes type but convert it to that type."""
    if isinstance(before, tuple) and isinstance(after, tuple):
        return any(map(functools.partial(_first_iteration_differs, ctx, body), before, after))
    if not (isinstance(before, Number) and isinstance(after, Number)):
        return False
    if merging.signature(before) == merging.signature(after):
        return False
    unconverted = set(before.parts)
    for part in ir.walk(body):
        if not unconverted.isdisjoint(ir.operands(part)):
            if not (isinstance(part, ir.Apply) and part.op is ops.CAST):
                return True
            if part.result.type is not after.parts[0].type:
                unconverted.add(part.result)
    return not ctx.inspected.isdisjoint(before.parts)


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
