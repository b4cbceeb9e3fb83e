"""Loops over the tracer's values, whose bodies are traced until the types of their state settle."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NoReturn

from abreast.frontend.tracing import carrying, limits, merging, numbers
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.flow import Join, scope
from abreast.frontend.tracing.values import Number, UnionValue, Value, View, python_type
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.builder import Leave
from abreast.ir.types import F64

_MAX_PEELED = 2


def loop(
    ctx: Context, state: Value, step: Callable[[Value, Join], Value], is_open: bool = False
) -> Value:
    """Repeat `state = step(state, exit)` until `step` leaves by `exit`."""
    return scope(ctx, lambda exit: _repeat(ctx, state, lambda state: step(state, exit), is_open))


def _repeat(ctx: Context, state: Value, step: Callable[[Value], Value], is_open: bool) -> NoReturn:
    """Trace the body until the state that it leaves has the types with which it was entered.

    Where the first iteration computes in other types than the rest, as after `x = 0.1` with
    float32 data, it is peeled off, so that the rest need not ask which type they have.
    """
    merging.need_memory(ctx, state)
    template, peeled, homes = merging.generalise(state), 0, carrying.Homes(ctx)
    ends: list[Value] = []

    def iteration(entered: Value) -> Value:
        ends.append(following := step(entered))
        merging.need_memory(ctx, following)
        return homes.hand_over(following)

    while True:
        ctx.spend(limits.STEPS_PER_LOOP)
        again, head = Join(ctx), ir.fresh(before := merging.leaves(template))
        ctx.definitions.update(zip(head.params, before, strict=True))
        entered = merging.rebuild(template, iter(head.params))
        body = ctx.block(lambda: again.jump(iteration(entered)))  # noqa: B023 (called at once)
        left = merging.unify_all(ctx, [*again.arrivals([body]).values()] or [template])
        wider = merging.unify_all(ctx, [template, left])
        if peeled < _MAX_PEELED and _first_iteration_differs(ctx, body, entered, left):
            merging.need_memory(ctx, state := step(state))
            template, peeled, homes = merging.generalise(state), peeled + 1, carrying.Homes(ctx)
        elif ends and homes.find(state, ends.pop()):
            template = homes.placed(template)
        elif merging.signature(wider) != merging.signature(template):
            template = merging.with_literals(wider, template, state)
        else:
            break
    initial = tuple(merging.leaves_as(ctx, homes.hand_over(state, is_first=True), template))
    (body,) = again.connect([body], head, template)
    ctx.region(ir.Loop(initial, head, body, ir.Label(), ctx.span, is_open))
    raise Leave(None)


def _first_iteration_differs(ctx: Context, body: ir.Block, before: Value, after: Value) -> bool:
    """Whether a number changes type for good, unless `body` only converts it to that anyway."""
    if isinstance(before, tuple) and isinstance(after, tuple):
        return any(map(functools.partial(_first_iteration_differs, ctx, body), before, after))
    if isinstance(after, View):
        return numbers.is_scalar(before) or getattr(before, "dtype", after.dtype) != after.dtype
    if not isinstance(after := merging.generalise(after), Number):
        return False
    if isinstance(before, UnionValue):
        reads = (part for part in ir.walk(body) if isinstance(part, ir.Apply))
        return any(before.chosen in part.args for part in reads)
    if not isinstance(before, Number) or python_type(before) is python_type(after):
        return False
    if merging.signature(merging.unify(before, after, promotes=True)) != merging.signature(after):
        # It narrows. Where numbers promote, a Python number takes the variable's type.
        return not (after.weak and ctx.promotes)
    return not (_is_only_cast(body, before, after) and ctx.inspected.isdisjoint(before.parts))


def _is_only_cast(body: ir.Block, number: Number, like: Number) -> bool:
    unconverted, target = set(number.parts), like.parts[0].type
    for part in ir.walk(body):
        if not unconverted.isdisjoint(ir.operands(part)):
            if not (isinstance(part, ir.Apply) and part.op is ops.CAST):
                return False
            if number.weak and part.result.type is F64 is not target:
                unconverted.add(part.result)
            elif part.result.type is not target:
                return False
    return True
