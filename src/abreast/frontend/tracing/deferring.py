"""Arrays and lists that are computed when they are used, and not where Python computes them.

A long one then needs no memory. That cannot be observed unless something writes to what it is
computed from, so the accesses that are made late are noted, and checked once all is traced.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from abreast.errors import UnsupportedError
from abreast.frontend.tracing.context import Context, Deferral
from abreast.frontend.tracing.values import Computed, Stream, Value
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.nodes import written_buffers


def array(ctx: Context, computed: Computed) -> Computed:
    deferral = _begin(ctx, computed)

    def element(indices: Sequence[ir.Value]) -> Value:
        with _accesses(ctx, deferral.late.add):
            return computed.element(indices)

    return replace(computed, element=element)


def comprehension(ctx: Context, stream: Stream) -> Stream:
    """Defer a list comprehension. It is run now for its errors, and again when it is used."""
    deferral = _begin(ctx, None)
    stream.fold((), lambda item, state: state)

    def fold(state: Value, step: Callable[[Value, Value], Value]) -> Value:
        def users_step(item: Value, state: Value) -> Value:
            with _accesses(ctx, deferral.timely.add):
                return step(item, state)

        with _accesses(ctx, deferral.late.add):
            return stream.fold(state, users_step)

    return replace(stream, fold=fold)


def check(ctx: Context, function: ir.Function) -> None:
    """Refuse a late access that a write may precede: this thread's, or by a barrier another's."""
    if not ctx.deferrals:
        return
    order, written = [*ir.walk(function.body)], written_buffers(function)
    position = {statement: i for i, statement in enumerate(order)}
    loops = [
        (i, i + len([*ir.walk(s.body)])) for i, s in enumerate(order) if isinstance(s, ir.Loop)
    ]
    for mark, computed, late, timely in ctx.deferrals:
        for access in sorted((late - timely) & position.keys(), key=position.__getitem__):
            start, use = position[mark], position[access]
            stop = max([use, *(last + 1 for first, last in loops if start < first < use <= last)])
            if access.buffer in written and any(_may_write(s, access) for s in order[start:stop]):
                if computed:
                    ctx.need_stored(computed)
                raise UnsupportedError(
                    f"what line {mark.span and mark.span.line} computes is too long to keep, and"
                    " by now the array that it is computed from may have been written to",
                    access.span,
                    "Write its items to an array in a loop, before any other write.",
                )


def _may_write(statement: ir.Statement | ir.Jump, access: ir.MemoryAccess) -> bool:
    if ir.synchronises(statement):
        return access.buffer.space != "local"
    return isinstance(statement, ir.Store | ir.Atomic) and statement.buffer is access.buffer


def _begin(ctx: Context, computed: Computed | None) -> Deferral:
    deferral = Deferral(ir.Assume(ir.TRUE, ctx.span), computed, set(), set())
    if ctx.is_kernel or ctx.local_arrays:
        ctx.statements.append(deferral.mark)
        ctx.deferrals.append(deferral)
    return deferral


@contextlib.contextmanager
def _accesses(ctx: Context, note: Callable[[ir.MemoryAccess], None]) -> Iterator[None]:
    start = len(ctx.statements)
    try:
        yield
    finally:
        for statement in ir.walk(ir.Block(tuple(ctx.statements[start:]), None)):
            if isinstance(statement, ir.MemoryAccess):
                note(statement)
