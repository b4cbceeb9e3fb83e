"""The boundary of one call, where the tracer's values become those of `abreast.numpy`, and back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abreast import numpy
from abreast.frontend.tracing import deferring, enums, operators, sequences, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.values import (
    Computed,
    Known,
    Number,
    Record,
    Series,
    Stream,
    View,
    describe,
    python_type,
)
from abreast.frontend.tracing.values import Value as Traced
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import SMALL, Array, Box
from abreast.ir.types import I64
from abreast.numpy import scalars
from abreast.numpy.serial.lowering import Lowering, Memory
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Scalar, Tensor, leaves, scalar

_SEQUENCES = np.ndarray, list, tuple, range


class CallTrace(Trace):
    """The program of one call. It uses the tracer's own values for the numbers that it is given."""

    reduces_in_a_tree = True
    """Sums are pairwise and compensated. Other totals are taken in order, as NumPy's are."""

    def __init__(self, ctx: Context) -> None:
        super().__init__()
        self._ctx = ctx
        self.given: dict[Array, Memory] = {}

    def argument(self, value: Traced) -> Any:
        """What stands here for one of the tracer's values."""
        ctx = self._ctx
        match value := enums.as_number(ctx.usable(value), for_numpy=True):
            case Record(kind=kind) if kind is slice:
                return slice(*map(self.argument, value))
            case tuple():
                return (list if python_type(value) is list else tuple)(map(self.argument, value))
            case Number(parts, weak):
                return scalar(self, parts, value.dtype, weak)
            case Known(known) if not isinstance(known, range):
                return known
            case View(containers=()):
                return self._tensor(value)
            case View() | Computed() | Series() | Known() if python_type(value) in _SEQUENCES:
                return self._tensor(sequences.as_array(ctx, value))
            case Stream(source=source) if source:
                ctx.need_constant(sequences.as_series(ctx, source).length)
        remedy = "Give it arrays, numbers, tuples or captured lists."
        if isinstance(value, Stream):
            remedy = "Use Python's own sum, min, max, any or all."
        ctx.unsupported(f"NumPy's functions take no {describe(value)} in device code", remedy)

    def _tensor(self, memory: Memory) -> Tensor:
        if memory.dtype.names:
            self._ctx.unsupported("NumPy's functions take no records here", "Name a field.")
        array = next((array for array, each in self.given.items() if each is memory), None)
        if array is None:
            for extent in memory.shape:
                self.facts.narrow(extent, Interval(0, SMALL))
            self.given[array := self._described(memory)] = memory
        return Tensor(self, array, isinstance(memory, Computed) or memory.writable)

    def _described(self, memory: Memory) -> Array:
        ctx, axes = self._ctx, range(len(memory.shape))
        if isinstance(memory, Computed):
            return self.array(memory.dtype, memory.shape, memory.order or axes)
        for order in (axes, axes[::-1]):
            if views.is_contiguous(ctx, memory, order):
                return self.array(memory.dtype, memory.shape, order)
        words = Const(memory.dtype.itemsize // memory.buffer.element.size, I64)
        strides = [
            x if words.value == 1 else ctx.apply(ops.FLOOR_DIVIDE, x, words) for x in memory.strides
        ]
        sizes = [abs(x.value) if isinstance(x, Const) else SMALL for x in strides]
        by_stride = sorted(axes, key=lambda axis: -sizes[axis])
        return Array(memory.dtype, memory.shape, tuple(strides), tuple(by_stride), False)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if numpy.is_known(function):
            return numpy.call(self, function, args, kwargs)
        is_known = not any(isinstance(arg, Scalar) for arg in args)
        return (scalars.fold if is_known else scalars.inline)(self, function, *args)

    def calls_numpy(self, function: Any) -> bool:
        return False

    def box(self, value: Any) -> Box:
        unsupported("it needs a Python object")

    def specialise(self, value: Value) -> Any:
        sources, pending = [], [value]
        while pending:
            sources.append(each := pending.pop())
            pending += self.facts.definitions[each][1] if each in self.facts.definitions else ()
        self._ctx.need_constant(*sources)
        if isinstance(value, Var):
            unsupported("an argument decides what is compiled", "Give a literal, or capture it.")
        return value.value

    def emit(self, statement: ir.Statement) -> None:
        self.dirty = False  # A failure raises, so nothing is ever done twice.
        super().emit(statement)

    def evaluate(self, function: kernel.Function, args: Sequence[Value]) -> tuple[Value, ...]:
        """Call a function whole if it has checks, since those know what to raise."""
        if not ir.has_checks(function) or Var not in map(type, args):
            return super().evaluate(function, args)
        results = tuple(Var(param.type) for param in function.done.params)
        self.emit(ir.Evaluate(results, function, tuple(args)))
        return results


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def result_of(lowering: Lowering, t: CallTrace, value: Any) -> Traced:
    """One of the tracer's values, for one of the call's."""
    ctx, names = lowering.ctx, lowering.names
    if isinstance(value, tuple | list):
        items = (result_of(lowering, t, item) for item in value)
        return Record(list, items) if isinstance(value, list) else tuple(items)
    if isinstance(value, Scalar):
        return Number(tuple(names.get(part, part) for part in value.parts), value.weak)
    if not isinstance(value, Tensor):
        return operators.lift(value)
    memory = lowering.memory[value.base]
    if not (value.ndim or (value.base in t.given and not value.is_view)):
        ctx.unsupported("this would make an array with no axes", "Use a number.")
    if isinstance(memory, Computed) and value.base not in t.given:
        memory = deferring.array(ctx, memory)
    if value.is_view:
        origin, shape = ([names.get(x, x) for x in each] for each in (value.origin, value.extents))
        memory = _viewed(ctx, memory, origin, tuple(shape), value)
    if isinstance(memory, View) and not value.writable:
        return replace(memory, writable=False)
    return memory


def _viewed(
    ctx: Context, base: Memory, origin: Sequence[Value], shape: tuple[Value, ...], view: Tensor
) -> Memory:
    steps = [[Const(step, I64) for step in axis.steps] for axis in view.axes]

    def dot(start: Value, left: Sequence[Value], right: Sequence[Value]) -> Value:
        terms = [views.product(ctx, *x) for x in zip(left, right) if kernel.ZERO not in x]  # noqa: B905
        terms += [start] if start != kernel.ZERO or not terms else []
        return functools.reduce(functools.partial(ctx.apply, ops.ADD), terms)

    def element(at: Sequence[Value]) -> Traced:
        position = [dot(start, at, [each[k] for each in steps]) for k, start in enumerate(origin)]
        return views.element_at(ctx, base, position)

    if isinstance(base, Computed):
        return replace(base, shape=shape, element=element, order=view.order)
    strides = tuple(dot(kernel.ZERO, each, base.strides) for each in steps)
    return replace(
        base, offset=dot(base.offset, origin, base.strides), shape=shape, strides=strides
    )
