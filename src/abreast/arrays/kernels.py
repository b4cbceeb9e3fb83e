"""A plan as a kernel: one of the library's patterns, with the plan as its element function.

Fusion is then nothing but inlining.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.arrays.fusion import Broadcast, Compute, Given, Plan, Read, Step
from abreast.backends.device import Device
from abreast.capture import numbers, sequences
from abreast.capture.specs import FunctionTracer, NumberSpec
from abreast.capture.tracing import Traced, trace
from abreast.capture.values import BOOL_, DType, Known, Native, Value, View, python_number
from abreast.ir import nodes as ir
from abreast.ir.analyses.work import Work
from abreast.library.elements import at_indices
from abreast.library.elementwise import store_elements
from abreast.library.reduction import reduce_elements
from abreast.library.tiling import Tiling, tile
from abreast.runtime.launching import Launcher

Values = Sequence[Value]


class Compiled(NamedTuple):
    launcher: Launcher
    tiling: Tiling
    work: Work


@functools.lru_cache(maxsize=1024)
def work_of(plan: Plan) -> Work:
    works = (step.traced.work for step in plan.steps if isinstance(step, Compute))
    return functools.reduce(Work.then, works, Work())


@functools.lru_cache(maxsize=512)
def compiled(plan: Plan, combine: Traced | None, device: Device) -> Compiled:
    kernel, tiling, work = make_kernel(plan, combine, device.vector_bytes)
    return Compiled(Launcher(kernel, device), tiling, work)


def make_kernel(
    plan: Plan, combine: Traced | None, vector_bytes: int
) -> tuple[ir.Kernel, Tiling, Work]:
    """The kernel that stores a plan's elements or, given `combine`, reduces them.

    Its parameters are the count of elements, the steps that a block takes, the plan's arguments,
    those of the reduction if any, and the outputs.
    """
    dtypes = combine.dtypes if combine else _results(plan)
    work = work_of(plan).then(combine.work) if combine else work_of(plan)
    streamed = [*dtypes, *(step.dtype for step in plan.steps if isinstance(step, Read))]
    tiling = tile(vector_bytes, work, [dtype.itemsize for dtype in streamed], combine is not None)

    def body(tracer: FunctionTracer) -> Value:
        count, steps = tracer.size("count"), tracer.size("steps")
        source = _Source(tracer, plan, tiling, count, dtypes)
        args: list[Value] = [Known(tiling), python_number(count), python_number(steps)]
        args += [source.streams, _native(source.element)]
        if combine:
            captured = _declare_captured(tracer, combine)
            args.append(_native(lambda a, b: combine.call(tracer, captured, (a, b))))
            args.append(tuple(NumberSpec(dtype).declare(tracer, "initial") for dtype in dtypes))
            args.append(NumberSpec(BOOL_).declare(tracer, "resuming"))
            args.append(tuple(_array(tracer, dtype, [count], "partials") for dtype in dtypes))
        outputs = (
            replace(_array(tracer, dtype, [count], "out"), writable=True) for dtype in dtypes
        )
        return tracer.run(reduce_elements if combine else store_elements, *args, tuple(outputs))

    function, _ = trace(body, checks=False)
    return ir.Kernel.of(function, tiling.threads), tiling, work


class _Source:
    """Declares a plan's parameters, and computes its element at a position."""

    def __init__(
        self,
        tracer: FunctionTracer,
        plan: Plan,
        tiling: Tiling,
        count: ir.Value,
        dtypes: Sequence[DType],
    ) -> None:
        self._tracer, self._plan, self._tiling, self._dtypes = tracer, plan, tiling, dtypes
        self._space = [tracer.size("length") for _ in range(plan.rank)]
        self.streams: tuple[Value, ...] = ()
        self._steps = [self._declare(step, count) for step in plan.steps]

    def _declare(
        self, step: Step, count: ir.Value
    ) -> Callable[[Values, Values, list[Values]], Values]:
        """Return the step as a function of the indices, the streams' items and earlier results."""
        tracer = self._tracer
        match step:
            case Read(dtype):
                stream = len(self.streams)
                self.streams += (_array(tracer, dtype, [count], "in"),)
                return lambda indices, items, earlier: [items[stream]]
            case Given(spec):
                number = spec.declare(tracer)
                return lambda indices, items, earlier: [number]
            case Broadcast(dtype, axes):
                view = _array(tracer, dtype, [self._space[axis] for axis in axes], "in")

                def read(indices: Values, items: Values, earlier: list[Values]) -> Values:
                    at = [numbers.number(tracer, indices[axis]).value for axis in axes]
                    return [sequences.read(tracer, sequences.locate(tracer, view, at))]

                return read
        captured = _declare_captured(tracer, step.traced)

        def compute(indices: Values, items: Values, earlier: list[Values]) -> Values:
            operands = [earlier[s][i] for s, i in step.inputs]
            return step.traced.call(
                tracer, captured, [*indices, *operands] if step.indexed else operands
            )

        return compute

    def element(self, position: Value, items: Value) -> Value:
        tracer = self._tracer

        def at(indices: Value) -> Value:
            assert isinstance(indices, tuple) and isinstance(items, tuple)
            results: list[Values] = []
            for step in self._steps:
                results.append(step(indices, items, results))
            outputs = zip(self._plan.outputs, self._dtypes, strict=True)
            return tuple(numbers.convert(tracer, results[s][i], dtype) for (s, i), dtype in outputs)

        if not self._space:
            return at(())
        shape = tuple(map(python_number, self._space))
        return tracer.run(at_indices, _native(at), position, shape, Known(self._tiling.lockstep))


def _results(plan: Plan) -> tuple[DType, ...]:
    last = plan.steps[-1]
    assert isinstance(last, Compute)
    return last.traced.dtypes


def _array(tracer: FunctionTracer, dtype: DType, shape: Sequence[ir.Value], name: str) -> View:
    return sequences.contiguous(tracer, tracer.buffer(dtype, name), dtype, shape)


def _declare_captured(tracer: FunctionTracer, traced: Traced) -> list[ir.Var | ir.Buffer]:
    params = [replace(param) for param in traced.captured]
    tracer.params += params
    return params


def _native(function: Callable[..., Value]) -> Native:
    def call(args: Values, kwargs: Mapping[str, Value]) -> Value:
        return function(*args)

    return Native(call)
