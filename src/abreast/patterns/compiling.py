"""The library's patterns as kernels.

A pattern is a function of the kernel language. It is compiled for a spec of each of its arguments,
and launched with the values that those specs declare, in order. One of them is usually `Elements`,
a fused plan, so fusion is nothing but inlining.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from abreast.backends.device import Device
from abreast.frontend.tracing import flow, loops, numbers, views
from abreast.frontend.tracing.specs import (
    FunctionTracer,
    IndexSpec,
    KnownSpec,
    PartialSpec,
    Spec,
    TupleSpec,
)
from abreast.frontend.tracing.tracing import Traced, trace, trace_call
from abreast.frontend.tracing.values import (
    DType,
    Known,
    Native,
    Number,
    Record,
    Value,
    python_number,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.passes.contract import contract
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import I32, I64, MAX_SIZE
from abreast.patterns.elements import Source, at_indices, at_indices_apart, at_indices_in_lockstep
from abreast.patterns.plans import Compute, Formula, Given, Loop, Plan, Read, Table
from abreast.runtime.launching import Launcher, check_block

Values = Sequence[Value]
Results = Sequence["Value | ir.Buffer"]


class Column(NamedTuple):
    """A buffer, as a flat array that can be written. It has no length of its own."""

    dtype: DType

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        buffer, length = tracer.buffer(self.dtype, name), ir.Const(MAX_SIZE, I64)
        return replace(views.contiguous(tracer, buffer, self.dtype, [length]), writable=True)


def columns(dtypes: Sequence[DType]) -> Spec:
    return TupleSpec(tuple(map(Column, dtypes)))


def indices_in(record: Any) -> Spec:
    """Return the spec of a named tuple whose fields are all indices."""
    return TupleSpec((IndexSpec(),) * len(record._fields), record)


class Trusting(FunctionTracer):
    """The tracer for code whose indices are in range and not negative, and whose integers fit."""

    def __init__(self, checks: bool) -> None:
        super().__init__(checks=False, own_code=True)


def trace_own(
    function: Callable[..., Any], captured: tuple[Spec, ...], args: tuple[Spec, ...]
) -> Traced:
    return trace_call(PartialSpec(KnownSpec(function), captured), args, (), Trusting)


class _PatternTracer(FunctionTracer):
    def __init__(self, checks: bool, own_code: bool) -> None:
        super().__init__(checks, own_code)
        self.bases: dict[ir.Buffer, ir.Value] = {}
        """The index of the first word of each buffer that holds only a part of an array."""


class _Rebasing(Rewriter):
    def __init__(self, bases: Mapping[ir.Buffer, ir.Value]) -> None:
        super().__init__()
        self._bases = bases

    def address(self, buffer: ir.Buffer, index: ir.Value) -> tuple[ir.Buffer, ir.Value]:
        buffer, index = super().address(buffer, index)
        base = self._bases.get(buffer)
        return buffer, index if base is None else self.out.apply(ops.SUBTRACT, index, base)


def compile_pattern(
    pattern: Callable[..., None],
    args: Sequence[Spec],
    threads: int,
    device: Device,
    may_stop: bool = True,
) -> Launcher:
    """Compile a pattern. On a CPU `threads` is the lanes, and 1 is scalar. Callers cache this."""

    def body(tracer: FunctionTracer) -> Value:
        return tracer.run(pattern, *[arg.declare(tracer) for arg in args])

    tracer = _PatternTracer(checks=False, own_code=True)
    function = trace(body, tracer).function
    if tracer.bases:
        function = _Rebasing(tracer.bases).function(function)
    if any(isinstance(arg, Elements) and arg.plan.fastmath for arg in args):
        function = contract(function)
    kernel = ir.Kernel.of(function, threads, may_stop=may_stop)
    if not device.vector_bytes:  # A CPU's limits are only there to keep users' kernels portable.
        check_block(kernel, device)
    return Launcher(kernel, device)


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
        plan, shape = self.plan, producer.shape or (count,)
        by_rows = self.lockstep and not (plan.narrow or plan.partial)
        by_indices = shape, _native(producer.at), _native(producer.locate)
        flags = Known(by_rows), Known(plan.has_rows)
        element = _native(producer.element)
        return Record(Source, (count, producer.streams, element, *by_indices, *flags))


class _Producer:
    def __init__(self, tracer: FunctionTracer, elements: Elements) -> None:
        self._tracer, self._elements = tracer, elements
        self.shape = tuple(python_number(tracer.size("length")) for _ in range(elements.plan.rank))
        self._first = python_number(tracer.size("first")) if elements.plan.partial else None
        self.streams: tuple[Value, ...] = ()
        self._declared: dict[int, Results] = {}
        for number, step in enumerate(elements.plan.steps):
            if isinstance(step, Read):
                self.streams += (Column(step.dtype).declare(tracer, "in"),)
            elif isinstance(step, Given):
                self._declared[number] = [step.spec.declare(tracer)]
            elif isinstance(step, Table):
                self._declared[number] = [table := tracer.buffer(step.dtype, "table")]
                if self._first and isinstance(tracer, _PatternTracer):
                    tracer.bases[table] = tracer.size("base")

    def element(self, position: Value, items: Value) -> Value:
        if self._first:
            position = self._tracer.call(Known(operator.add), (position, self._first))
        if not self.shape:
            return self.at(position, (), items)
        at = _native(lambda indices: self.at(position, indices, items))
        return self.locate(at, position, self.shape)

    def locate(self, function: Value, position: Value, shape: Value) -> Value:
        assert isinstance(shape, tuple)
        plan, _, lockstep = self._elements
        together = at_indices_apart if plan.narrow else at_indices_in_lockstep
        way = together if lockstep and len(shape) > 1 else at_indices
        return self._tracer.run(way, function, position, shape)

    def at(self, position: Value, indices: Value, items: Value) -> Value:
        assert isinstance(indices, tuple) and isinstance(items, tuple)
        (plan, dtypes, _), results, unread = self._elements, {**self._declared}, iter(items)
        element = _Element(self._tracer, position, indices)
        for number, step in enumerate(plan.steps):
            if isinstance(step, Read):
                results[number] = [next(unread)]
            elif isinstance(step, Compute):
                results[number] = element.compute(step, results)
        outputs = zip(_values([results[s][i] for s, i in plan.outputs]), dtypes, strict=True)
        return tuple(views.convert(self._tracer, value, dtype) for value, dtype in outputs)


class _Element(NamedTuple):
    """The writer of the code for one position."""

    tracer: FunctionTracer
    position: Value
    indices: Values

    def compute(self, step: Compute, results: Mapping[int, Results]) -> Results:
        inputs, operation = [results[s][i] for s, i in step.inputs], step.operation
        if isinstance(operation, Formula):
            return self._call(operation, inputs)
        return self._loop(operation, inputs)

    def _call(self, formula: Formula, inputs: Results) -> Results:
        traced, split = formula.traced, len(formula.traced.captured)
        captured = [x if isinstance(x, ir.Buffer) else self._scalar(x) for x in inputs[:split]]
        indices = self.indices if formula.rank > 1 else [self.position] * formula.rank
        arguments = [numbers.number(self.tracer, index) for index in indices]
        return traced.call(self.tracer, captured, [*arguments, *_values(inputs[split:])])

    def _loop(self, loop: Loop, inputs: Results) -> Results:
        tracer, split = self.tracer, 1 + len(loop.following)
        (trips, *initial), invariants = _values(inputs[:split]), inputs[split:]
        once: dict[int, Results] = {0: inputs}
        for number in sorted(loop.invariant):
            once[number] = self.compute(loop.steps[number - 1], once)

        def iteration(state: Value, exit: flow.Join) -> Value:
            assert isinstance(state, tuple)
            counter = self._scalar(state[0])
            more = tracer.apply(ops.LESS, counter, self._scalar(trips))
            flow.leave_unless(tracer, more, exit, state[1:])
            results = once | {0: [*state, *invariants]}
            for number, step in enumerate(loop.steps, 1):
                if number not in once:
                    results[number] = self.compute(step, results)
            counted = Number((tracer.apply(ops.ADD, counter, ir.Const(1, I32)),))
            return counted, *_typed(_values([results[s][i] for s, i in loop.following]))

        last = loops.loop(tracer, (Number((ir.Const(0, I32),)), *_typed(initial)), iteration)
        assert isinstance(last, tuple)
        return last

    def _scalar(self, value: Value) -> ir.Value:
        return numbers.number(self.tracer, value).value


def _values(results: Results) -> Values:
    return [x for x in results if not isinstance(x, ir.Buffer)]


def _typed(values: Values) -> Values:
    """Values with dtypes, as an array's elements have even if a function gave Python's numbers."""
    return [replace(x, weak=False) if isinstance(x, Number) else x for x in values]


def _native(function: Callable[..., Value]) -> Native:
    def call(args: Values, kwargs: Mapping[str, Value]) -> Value:
        return function(*args)

    return Native(call)
