"""Reducing and scanning in order, for a function that is not known to be associative.

The elements are stored first, in parallel. Then each line along the axis is one thread's loop.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from abreast.arrays.array import Array
from abreast.arrays.columns import arranged, assembled, spec_of
from abreast.arrays.graph import Call, Collective, Elementwise, Node
from abreast.arrays.recording import Columns, Recording
from abreast.backends.device import Device
from abreast.frontend.tracing import views
from abreast.frontend.tracing.numbers import number
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import (
    FunctionTracer,
    IndexSpec,
    KnownSpec,
    LiteralSpec,
    PartialSpec,
    Spec,
    TupleSpec,
)
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.unions import fitted
from abreast.frontend.tracing.values import NONE, DType, Native, Series, Value, View
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.patterns import in_order, jobs
from abreast.patterns.compiling import Column, Function, compile_pattern
from abreast.patterns.reduce.axis_driver import Around
from abreast.runtime import registry
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher
from abreast.runtime.memory.buffers import Buffer

REMARK = (
    "It goes in order, since its function is not known to be associative on these elements."
    " If it is, pass associative=True."
)
_FEWEST_LINES_FOR_A_GPU = 256
_GPU_THREADS = 64
_ELEMENTS_FOR_A_BLOCK = 2**14
_USUAL_STARTS = (0, 1, -1, math.inf, -math.inf)


def reduce(
    recording: Recording, function: object, columns: Columns, along: Around, initial: Any
) -> Any:
    """Reduce each line in order. There is at least one element."""
    reflector, lines = Reflector(), math.prod(along.kept)
    given = reflector.spec(function), _lines(reflector, columns, along), _start(reflector, initial)
    space = (lines // along.inner, along.inner) if lines > 1 else ()
    traced = trace_call(
        PartialSpec(KnownSpec(in_order.reduced), given), (IndexSpec(),) * len(space)
    )
    with _placed(lines):
        node = recording.node(along.kept, Elementwise(recording.call(traced, reflector), (), space))
    return _finished(recording, node, traced)


def scan(recording: Recording, function: object, columns: Columns, along: Around) -> Any:
    reflector, lines = Reflector(), math.prod(along.kept)
    given = reflector.spec(function), _lines(reflector, columns, along)
    typed = trace_call(PartialSpec(KnownSpec(in_order.last_total), given), ())
    storing = PartialSpec(KnownSpec(in_order.scanned), (*given, _Store(typed.dtypes)))
    traced = trace_call(storing, (IndexSpec(),) * 2)
    recipe = Collective(
        functools.partial(_launch_scan, traced, along),
        (),
        Call(traced, recording.call(typed, reflector).captured),
        additions=lines * along.length * traced.work.cost,
        verb="scans",
    )
    with _placed(lines):
        node = recording.node(columns.shape, recipe, typed.dtypes)
    return _finished(recording, node, typed)


def _finished(recording: Recording, node: Node, traced: Traced) -> Any:
    node.remark = REMARK
    recording.settle(node)
    return arranged(spec_of(traced.result), iter(node.outputs))


def _placed(lines: int) -> contextlib.AbstractContextManager[Any]:
    """Choose the host for a job with next to no parallelism, whichever device is chosen."""
    return registry.on("cpu") if lines < _FEWEST_LINES_FOR_A_GPU else contextlib.nullcontext()


def _start(reflector: Reflector, initial: Any) -> Spec:
    """The spec of a start. A usual one is compiled in, so as not to widen the result's type."""
    if type(initial) is tuple:
        return TupleSpec(tuple([_start(reflector, item) for item in initial]))
    if type(initial) in (int, float) and initial in _USUAL_STARTS:
        return LiteralSpec.of(initial)
    return reflector.spec(initial)


def _lines(reflector: Reflector, columns: Columns, along: Around) -> Spec:
    reflector.arguments += (along.length, along.inner, *map(Array, columns.outputs))
    return _Lines(columns.element, tuple([output.dtype for output in columns.outputs]))


class _Axis(NamedTuple):
    """Flat arrays, as (outer, length, inner)."""

    tracer: FunctionTracer
    length: ir.Value
    width: ir.Value
    arrays: Sequence[Any]

    @staticmethod
    def declare(tracer: FunctionTracer, dtypes: Sequence[DType]) -> _Axis:
        length, width = tracer.size("length"), tracer.size("width")
        return _Axis(tracer, length, width, [Column(dtype).declare(tracer) for dtype in dtypes])

    def elements(self, place: Sequence[Value], position: ir.Value) -> list[View]:
        """The element of each array at a position in a line. With no place, there is one line."""
        if place:
            apply = self.tracer.apply
            outer, inner = (number(self.tracer, index).value for index in place)
            row = apply(ops.ADD, apply(ops.MULTIPLY, outer, self.length), position)
            position = apply(ops.ADD, apply(ops.MULTIPLY, row, self.width), inner)
        return [views.locate(self.tracer, array, [position]) for array in self.arrays]


class _Lines(NamedTuple):
    """The spec of `lines(outer, inner)`, which is the sequence of a line's elements."""

    element: Spec
    dtypes: tuple[DType, ...]

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        axis = _Axis.declare(tracer, self.dtypes)
        tracer.assume(tracer.apply(ops.LESS, ir.ZERO, axis.length))

        def item(place: Sequence[Value], position: ir.Value) -> Value:
            loaded = [views.load(tracer, each) for each in axis.elements(place, position)]
            return assembled(tracer, self.element, iter(loaded))

        return Native(lambda place, _: Series(list, axis.length, functools.partial(item, place)))


class _Store(NamedTuple):
    """The spec of `store(outer, inner)(position, total)`, which writes a total of a line."""

    dtypes: tuple[DType, ...]

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        axis = _Axis.declare(tracer, self.dtypes)

        def put(place: Sequence[Value], args: Sequence[Value], _: Mapping[str, Value]) -> Value:
            position, total = args
            elements = axis.elements(place, number(tracer, position).value)
            for element, value in zip(elements, _numbers_in(total), strict=True):
                is_record = element.dtype.names
                views.write(
                    tracer, element, value if is_record else fitted(tracer, value, element.dtype)
                )
            return NONE

        return Native(lambda place, _: Native(functools.partial(put, place)))


def _numbers_in(total: Value) -> list[Value]:
    return [x for item in total for x in _numbers_in(item)] if isinstance(total, tuple) else [total]


def _launch_scan(traced: Traced, along: Around, job: jobs.Job) -> tuple[Buffer, ...]:
    lines = math.prod(along.kept)
    outputs = job.empty(lines * along.length, job.dtypes)
    if lines * along.length:
        on_cpu = bool(job.device.vector_bytes)
        threads = 1 if on_cpu else _GPU_THREADS
        steps = -(-_ELEMENTS_FOR_A_BLOCK // along.length) if on_cpu else 1
        args = [steps, lines, along.inner, *job.captured, along.length, along.inner, *outputs]
        _scanning(traced, threads, job.device).launch(-(-lines // (threads * steps)), args)
    return outputs


@compiled_once
def _scanning(traced: Traced, threads: int, device: Device) -> Launcher:
    args: list[Spec] = [KnownSpec(threads), *[IndexSpec()] * 3, Function(traced)]
    return compile_pattern(in_order.each_line, args, threads, device)
