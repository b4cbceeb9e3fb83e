"""The library's patterns as kernels.

A pattern is a function of the kernel language. It is compiled for a spec of each of its arguments,
and launched with the values that those specs declare, in order. One of them is usually `Elements`,
a fused plan, so fusion is nothing but inlining.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.arrays.fusion import Broadcast, Compute, Given, Plan, Read, Step
from abreast.backends.device import Device
from abreast.capture import numbers, views
from abreast.capture.specs import FunctionTracer, Spec, TupleSpec
from abreast.capture.tracing import Traced, trace
from abreast.capture.values import DType, Known, Native, Record, Value, python_number
from abreast.ir import nodes as ir
from abreast.ir.types import I64, MAX_SIZE
from abreast.library.elements import Source, at_indices
from abreast.runtime.launching import Launcher
from abreast.runtime.limits import check_block

Values = Sequence[Value]


def compile_pattern(
    pattern: Callable[..., None], args: Sequence[Spec], threads: int, device: Device
) -> Launcher:
    """On a CPU, `threads` is the number of lanes, and 1 gives scalar code. Callers cache this."""

    def body(tracer: FunctionTracer) -> Value:
        return tracer.run(pattern, *[arg.declare(tracer) for arg in args])

    kernel = ir.Kernel.of(trace(body).function, threads)
    if not device.vector_bytes:  # A CPU's limits are only there to keep users' kernels portable.
        check_block(kernel, device)
    return Launcher(kernel, device)


class Column(NamedTuple):
    """A buffer, as a flat array that can be written. It has no length of its own."""

    dtype: DType

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        buffer, length = tracer.buffer(self.dtype, name), ir.Const(MAX_SIZE, I64)
        return replace(views.contiguous(tracer, buffer, self.dtype, [length]), writable=True)


def columns(dtypes: Sequence[DType]) -> Spec:
    return TupleSpec(tuple(map(Column, dtypes)))


class Function(NamedTuple):
    """A user's function, then what it captured. It takes and returns flat tuples of numbers."""

    traced: Traced

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        captured = [replace(param) for param in self.traced.captured]
        tracer.params += captured
        return _native(lambda *args: self.traced.call(tracer, captured, args))


class Elements(NamedTuple):
    """A plan, as a `Source` of tuples of `dtypes`. It takes the count, then its own arguments."""

    plan: Plan
    dtypes: tuple[DType, ...]
    lockstep: bool
    """Whether lanes of a vector will ask for neighbouring positions, the lowest in the first."""

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        count = python_number(tracer.size("count"))
        producer = _Producer(tracer, self)
        return Record(Source, (count, producer.streams, _native(producer.element)))


class _Producer:
    def __init__(self, tracer: FunctionTracer, elements: Elements) -> None:
        self._tracer, self._elements = tracer, elements
        self._space = [tracer.size("length") for _ in range(elements.plan.rank)]
        self.streams: tuple[Value, ...] = ()
        self._steps = [self._declare(step) for step in elements.plan.steps]

    def _declare(self, step: Step) -> Callable[[Values, Values, list[Values]], Values]:
        """Return the step as a function of the indices, the streams' items and earlier results."""
        tracer = self._tracer
        match step:
            case Read(dtype):
                stream = len(self.streams)
                self.streams += (Column(dtype).declare(tracer, "in"),)
                return lambda indices, items, earlier: [items[stream]]
            case Given(spec):
                number = spec.declare(tracer)
                return lambda indices, items, earlier: [number]
            case Broadcast(dtype, axes):
                shape = [self._space[axis] for axis in axes]
                view = views.contiguous(tracer, tracer.buffer(dtype, "in"), dtype, shape)

                def read(indices: Values, items: Values, earlier: list[Values]) -> Values:
                    at = [numbers.number(tracer, indices[axis]).value for axis in axes]
                    return [views.read(tracer, views.locate(tracer, view, at))]

                return read
        return functools.partial(self._compute, step, Function(step.traced).declare(tracer))

    def _compute(
        self, step: Compute, function: Value, indices: Values, _: Values, earlier: list[Values]
    ) -> Values:
        operands = [earlier[s][i] for s, i in step.inputs]
        results = self._tracer.call(function, [*indices, *operands] if step.indexed else operands)
        assert isinstance(results, tuple)
        return results

    def element(self, position: Value, items: Value) -> Value:
        tracer, (plan, dtypes, lockstep) = self._tracer, self._elements

        def at(indices: Value) -> Value:
            assert isinstance(indices, tuple) and isinstance(items, tuple)
            results: list[Values] = []
            for step in self._steps:
                results.append(step(indices, items, results))
            outputs = zip(plan.outputs, dtypes, strict=True)
            return tuple(views.convert(tracer, results[s][i], dtype) for (s, i), dtype in outputs)

        if not self._space:
            return at(())
        shape = tuple(map(python_number, self._space))
        return tracer.run(at_indices, _native(at), position, shape, Known(lockstep))


def _native(function: Callable[..., Value]) -> Native:
    def call(args: Values, kwargs: Mapping[str, Value]) -> Value:
        return function(*args)

    return Native(call)
