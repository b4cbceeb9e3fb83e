"""`print` in a kernel. Threads append their numbers to a log, and Python prints it afterwards.

So every device prints the same text, in the same order, and to `sys.stdout`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing import merging, numbers, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    Known,
    Number,
    Record,
    UnionValue,
    Value,
    ZeroDArray,
    describe,
    tuple_like,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import F64, I64
from abreast.runtime.memory import residency
from abreast.runtime.memory.buffers import Buffer

_WORDS = 2**19
"""The log's length. Its first word counts the others that were asked for."""


class _Call(NamedTuple):
    """A call of `print`, with the tracer's values for its arguments."""

    args: tuple[Value, ...]
    keywords: Mapping[str, Any]


class Log:
    """A kernel's calls of `print`. An entry is a call's number, a block, a thread, and numbers."""

    def __init__(self) -> None:
        self.param = ir.Buffer(I64, "printed")
        self.calls: list[_Call] = []

    def trace(self, ctx: Context, args: Sequence[Value], kwargs: Mapping[str, Value]) -> None:
        known = {name: x.value for name, x in kwargs.items() if isinstance(x, Known)}
        for name in kwargs:
            if name not in {"sep", "end", "flush"} & known.keys():
                remedy = "It takes literals for `sep`, `end` and `flush`, and writes to sys.stdout."
                ctx.unsupported(f"print() cannot take this `{name}` in a kernel", remedy)
            if name != "flush" and not isinstance(known[name], str | None):
                ctx.mistyped(f"`{name}` must be None or a string")
        self.calls.append(call := _Call(tuple(_printable(ctx, x) for x in args), known))
        words = [
            ir.Const(len(self.calls), I64),
            *map(ctx.apply, (ops.BLOCK_INDEX, ops.THREAD_INDEX)),
        ]
        words += [_as_word(ctx, leaf) for leaf in merging.leaves(call.args)]
        used, done = ctx.atomic("add", self.param, ir.ZERO, [ir.Const(len(words), I64)]), ir.Label()

        def append() -> ir.Jump:
            for offset, word in enumerate(words, 1):
                ctx.store(self.param, ctx.apply(ops.ADD, used, ir.Const(offset, I64)), [word])
            return ir.Jump(done)

        fits = ctx.apply(ops.LESS, used, ir.Const(_WORDS - len(words), I64))
        ctx.region(ir.If(fits, ctx.block(append), ir.Block((), ir.Jump(done)), done, ctx.span))

    @contextlib.contextmanager
    def kept(self, device: Device) -> Iterator[list[Buffer]]:
        """Give a launch its arguments for the log, and print that even if the launch fails."""
        if not self.calls:
            yield []
            return
        buffer = Buffer.holding(np.zeros(_WORDS, np.int64))
        try:
            with residency.writing([buffer], device):
                yield [buffer]
        finally:
            self._print(buffer.host())

    def _print(self, log: HostArray) -> None:
        words, entries = iter(log[1 : 1 + log[0]].tolist()), []
        while number := next(words, 0):
            call, thread = self.calls[number - 1], (next(words), next(words))
            entries.append((thread, _decoded(call.args, words), call.keywords))
        for _, args, keywords in sorted(entries, key=lambda entry: entry[0]):
            print(*args, **keywords)
        if log[0] >= _WORDS:
            print(f"(The kernel printed too much. Only {len(entries):,} of its calls are shown.)")


def _printable(ctx: Context, value: Value) -> Value:
    match ctx.usable(value):
        case tuple() as items:
            return tuple_like(items, [_printable(ctx, item) for item in items])
        case ZeroDArray(element):
            return views.load(ctx, element)
        case Known(str() | None):
            return value
    if not numbers.is_scalar(value):
        remedy = "It prints numbers, literal text, and tuples of those. Print elements in a loop."
        ctx.unsupported(f"a kernel cannot print {describe(value)}", remedy)
    return value


def _as_word(ctx: Context, value: ir.Value) -> ir.Value:
    if value.type.is_float:
        return ctx.apply(ops.BITCAST, numbers.cast(ctx, value, F64), type=I64)
    return numbers.cast(ctx, value, I64)


def _decoded(value: Value, words: Iterator[int]) -> Any:
    """The Python object that a value stood for, from a word for each of its leaves."""
    match value:
        case Known(known):
            return known
        case UnionValue(options):
            chosen = next(words)
            return _decoded(options, words)[chosen]
        case Number(parts, weak, enum):
            raw = np.array([next(words) for _ in parts])
            floats = raw.view(np.complex128 if parts[1:] else np.float64)
            (number,) = (floats if parts[0].type.is_float else raw).astype(value.dtype)
            return enum(int(number)) if enum else number.item() if weak else number
    assert isinstance(value, tuple)
    items = [_decoded(item, words) for item in value]
    kind = value.kind if isinstance(value, Record) else tuple
    return getattr(kind, "_make", kind)(items)
