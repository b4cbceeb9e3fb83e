"""Arrays, tuples and ranges: their lengths, their items, and loops over them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from abreast.frontend.tracing import flow, loops, merging, numbers
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    Computed,
    Known,
    Number,
    Series,
    Stream,
    Struct,
    Value,
    View,
    ZeroDArray,
    describe,
    python_number,
    python_type,
)
from abreast.frontend.tracing.views import as_tuple, element_at, item_of
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, U64

Step = Callable[[Value, Value], Value]

ITERATORS = (zip, map, enumerate, reversed)
MAX_UNROLLED = 64


def is_array(value: Value) -> bool:
    return python_type(value) is np.ndarray and not isinstance(value, ZeroDArray)


def is_iterator(value: Value) -> bool:
    """Whether each use would compute its items anew, where Python's are used up or kept."""
    return isinstance(value, Stream) or (isinstance(value, Series) and value.kind in ITERATORS)


def as_series(ctx: Context, value: Value) -> Series:
    match value := as_tuple(ctx, value):
        case Series():
            return value
        case View(shape=(length, *_)) | Computed(shape=(length, *_)):
            return Series(python_type(value), length, functools.partial(item_of, ctx, value))
        case tuple() if value:
            return Series(
                tuple, ir.Const(len(value), I64), functools.partial(flow.pick, ctx, value)
            )
        case Known(range() as known):
            return make_range(
                ctx, *(ir.Const(n, I64) for n in (known.start, known.stop, known.step))
            )
        case Known(bytes(data)):
            return as_series(ctx, tuple(map(Known, data)))
        case Stream() | Known(str()) | tuple():
            ctx.unsupported(
                f"a {describe(value)} cannot be used as a sequence here",
                "Use an array, a range or a tuple of numbers.",
            )
        case Number(parts=(part, *_)) if not ctx.is_kernel and ctx.is_parameter(part):
            ctx.mistyped(
                f"{describe(value)} is not a sequence",
                "A skeleton passes single numbers, even from a matrix or a list of tuples. "
                "For its rows, use ab.map_rows(function, matrix), or give a tuple of its columns.",
            )
    ctx.mistyped(f"{describe(value)} is not a sequence")


def as_array(ctx: Context, sequence: Value) -> View | Computed:
    """`np.asarray` of a sequence that is not a tuple."""
    if isinstance(sequence, View):
        return replace(sequence, weak=False, containers=()) if sequence.containers else sequence
    if isinstance(sequence, Computed):
        return sequence
    series, samples = as_series(ctx, sequence), list[Value]()

    def element(indices: Sequence[ir.Value]) -> Value:
        item = series.item(indices[0])
        return element_at(ctx, as_array(ctx, item), indices[1:]) if indices[1:] else item

    # An item that is traced and thrown away tells the type of all.
    ctx.block(lambda: samples.append(series.item(ir.Var(I64))))
    if isinstance(sample := samples[0], Series):
        sample = as_array(ctx, sample)
    if isinstance(sample, Computed | Struct):
        return Computed(sample.dtype, (series.length, *getattr(sample, "shape", ())), element)
    if not numbers.is_scalar(sample):
        cause = f"a {describe(sequence)} of {describe(sample)} cannot be made into an array here"
        ctx.unsupported(cause, "Make the array outside the function.")
    dtype = np.result_type(*map(numbers.dtype_of, merging.options_of(sample)))
    return Computed(dtype, (series.length,), lambda at: numbers.convert(ctx, element(at), dtype))


def make_range(ctx: Context, start: ir.Value, stop: ir.Value, step: ir.Value) -> Series:
    apply = ctx.apply
    ctx.require(apply(ops.NOT_EQUAL, step, ir.ZERO), ValueError, "range() arg 3 must not be zero")
    rising = apply(ops.LESS, ir.ZERO, step)
    low, high = apply(ops.SELECT, rising, start, stop), apply(ops.SELECT, rising, stop, start)
    length = apply(ops.SUBTRACT, high, low)
    if step not in (ir.ONE, ir.Const(-1, I64)):
        # Unsigned, because the distance may not fit in 63 bits even where the length does.
        size = apply(ops.SELECT, rising, step, apply(ops.NEGATE, step))
        last, size = (
            numbers.cast(ctx, n, U64) for n in (apply(ops.SUBTRACT, length, ir.ONE), size)
        )
        length = apply(ops.ADD, numbers.cast(ctx, apply(ops.FLOOR_DIVIDE, last, size), I64), ir.ONE)
    if start != ir.ZERO or step != ir.ONE:
        has_wrapped = apply(ops.LESS, length, ir.ZERO)
        too_long = apply(ops.AND, has_wrapped, apply(ops.LESS, low, high))
        ctx.forbid(too_long, OverflowError, "a range can have 2**63 - 1 items on a device")
        length = apply(ops.SELECT, has_wrapped, ir.Const(I64.max, I64), length)
    length = apply(ops.SELECT, apply(ops.LESS, low, high), length, ir.ZERO)

    def item(i: ir.Value) -> Value:
        value = apply(ops.ADD, start, apply(ops.MULTIPLY, i, step))
        if isinstance(rising, ir.Const):
            ctx.assume(apply(ops.LESS_EQUAL if rising.value else ops.LESS, low, value))
            ctx.assume(apply(ops.LESS if rising.value else ops.LESS_EQUAL, value, high))
        return python_number(value)

    return Series(range, length, item)


def fold(ctx: Context, iterable: Value, state: Value, step: Step) -> Value:
    """Thread a state through `step(item, state)`. A loop over a tuple is unrolled."""
    if isinstance(iterable, Stream):
        return iterable.fold(state, step)
    if isinstance(iterable := as_tuple(ctx, iterable), tuple):
        return functools.reduce(lambda state, item: step(item, state), iterable, state)
    series = as_series(ctx, iterable)

    def iteration(counted: Value, exit: flow.Join) -> Value:
        assert isinstance(counted, tuple)
        i, state = numbers.number(ctx, counted[0]).value, counted[1]
        ctx.assume(ctx.apply(ops.LESS_EQUAL, ir.ZERO, i))
        flow.leave_unless(ctx, ctx.apply(ops.LESS, i, series.length), exit, state)
        state = step(series.item(i), state)
        return python_number(ctx.apply(ops.ADD, i, ir.ONE)), state

    return loops.loop(ctx, (Known(0), state), iteration)


def fixed_items(ctx: Context, iterable: Value) -> tuple[Value, ...] | None:
    """The items, if their number is known while tracing."""
    if isinstance(iterable := as_tuple(ctx, iterable), tuple):
        return tuple(iterable)
    if isinstance(iterable, Stream):
        return iterable.items()
    series = as_series(ctx, iterable)
    if not isinstance(series.length, ir.Const) or series.length.value > MAX_UNROLLED:
        return None
    items = (series.item(ir.Const(i, I64)) for i in range(series.length.value))
    return tuple(map(_as_literal, items))


def all_items(ctx: Context, iterable: Value) -> tuple[Value, ...]:
    items = fixed_items(ctx, iterable)
    if items is None:
        ctx.unsupported(
            f"this {describe(iterable)} is too long to spell out, or has no fixed length",
            "Loop over it, or unpack it into a fixed number of names.",
        )
    return items


def transposed(ctx: Context, rows: Value) -> Value:
    """`zip(*rows)`."""
    if not (isinstance(rows, View) and len(rows.shape) == 2 and rows.containers):
        return ctx.call(Known(zip), all_items(ctx, rows))
    shape, strides = rows.shape[::-1], rows.strides[::-1]
    return as_series(ctx, replace(rows, shape=shape, strides=strides, containers=(zip, tuple)))


def unpack(ctx: Context, iterable: Value, count: int) -> tuple[Value, ...]:
    if ctx.is_kernel and numbers.is_number(iterable) and count in (2, 3):
        remedy = f"If it is from simt.grid(1), write simt.grid({count})."
        ctx.mistyped(f"{describe(iterable)} is not a sequence", remedy)
    items = fixed_items(ctx, iterable)
    if items is not None:
        if len(items) != count:
            ctx.fail(ValueError, f"expected {count} values to unpack, got {len(items)}")
        return items
    series = as_series(ctx, iterable)
    fits = ctx.apply(ops.EQUAL, series.length, ir.Const(count, I64))
    ctx.require(fits, ValueError, f"expected {count} values to unpack, got {{}}", series.length)
    return tuple(series.item(ir.Const(i, I64)) for i in range(count))


def _as_literal(value: Value) -> Value:
    known = numbers.constant_of(value) if numbers.is_weak(value) else None
    return value if known is None else Known(known)
