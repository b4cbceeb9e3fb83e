"""Arrays in one thread's own memory, and plain loops over the elements of any array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.frontend.tracing import views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import Computed, DType, Value, View, words_of
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir

State = Sequence[ir.Value]
"""What a loop carries."""
Indices = Sequence[ir.Value]


def constant_shape(ctx: Context, shape: Indices) -> list[int]:
    """The lengths of an array that is to have memory."""
    ctx.need_constant(*shape)
    if any(isinstance(length, ir.Var) for length in shape):
        ctx.unsupported(
            "this array needs memory, so its shape must be known before the launch",
            "Compute the shape from literals, captured integers and the shapes of captured arrays."
            " In reduce and scan, use literals alone. A slice gets a known shape from .reshape(n).",
        )
    return [length.value for length in shape if isinstance(length, ir.Const)]


def allocate(ctx: Context, dtype: DType, shape: Indices, order: Sequence[int] = ()) -> View:
    """A new array with any contents. `order` has its axes, the outermost first."""
    words, order = words_of(dtype), order or range(len(shape))
    length = max(math.prod(constant_shape(ctx, shape)), 1) * len(words)
    ctx.local_arrays.append(buffer := ir.Buffer(words[0], "local", "local", length, ctx.span))
    dense = views.contiguous(ctx, buffer, dtype, [shape[axis] for axis in order])
    strides = tuple(dense.strides[order.index(axis)] for axis in range(len(shape)))
    return replace(dense, shape=tuple(shape), strides=strides, writable=True)


def fill(ctx: Context, array: View, element: Callable[[Indices], Value]) -> View:
    def write(at: Indices, _: State) -> State:
        views.write(ctx, views.locate(ctx, array, at), element(at))
        return ()

    loops(ctx, array.shape, (), write)
    return array


def copy(ctx: Context, source: View | Computed, target: View) -> View:
    return fill(ctx, target, lambda at: views.element_at(ctx, source, at))


def loops(
    ctx: Context,
    shape: Indices,
    state: State,
    body: Callable[[Indices, State], State],
    goes_on: Callable[[State], ir.Value] | None = None,
) -> State:
    """The state after `state = body(indices, state)` for each position of a shape, in C order."""
    if not shape:
        return body((), state)

    def iteration(i: ir.Value, state: State) -> State:
        return loops(ctx, shape[1:], state, lambda at, state: body((i, *at), state), goes_on)

    is_single = shape[0] == ir.ONE
    return (
        iteration(ir.ZERO, state) if is_single else repeat(ctx, shape[0], state, iteration, goes_on)
    )


def repeat(
    ctx: Context,
    count: ir.Value,
    state: State,
    body: Callable[[ir.Value, State], State],
    goes_on: Callable[[State], ir.Value] | None = None,
) -> State:
    """The state after `count` iterations, or once `goes_on` fails. The body is traced only once."""
    head, done = ir.fresh([ir.ZERO, *state]), ir.fresh(state)
    counter, *current = head.params
    leave = ir.Jump(done, tuple(current))

    def iteration() -> ir.Jump:
        ctx.assume(ctx.apply(ops.LESS_EQUAL, ir.ZERO, counter))
        ctx.jump_unless(ctx.apply(ops.LESS, counter, count), leave)
        if goes_on:
            ctx.jump_unless(goes_on(current), leave)
        following = body(counter, current)
        return ir.Jump(head, (ctx.apply(ops.ADD, counter, ir.ONE), *following))

    return ctx.region(ir.Loop((ir.ZERO, *state), head, ctx.block(iteration), done, ctx.span))
