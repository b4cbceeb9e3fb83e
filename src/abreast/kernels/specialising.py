"""Tracing a kernel for the types of its arguments and the shape of its blocks."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from abreast.backends.device import Device
from abreast.frontend.tracing import scopes
from abreast.frontend.tracing.context import LaunchShape, Traps
from abreast.frontend.tracing.specialising import Retrace, Specialisation, specialised
from abreast.frontend.tracing.specs import (
    FunctionSpec,
    FunctionTracer,
    IntegerSpec,
    PartialSpec,
    Spec,
)
from abreast.frontend.tracing.tracing import trace
from abreast.frontend.tracing.values import NONE, DType, Known, Value, describe
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.analyses.intervals import MAX_BLOCKS
from abreast.ir.kernel.analyses.trips import may_never_end
from abreast.ir.kernel.analyses.waiting import contended, signals_of, waits_of
from abreast.ir.kernel.analyses.work import work_of
from abreast.ir.kernel.nodes import touched_buffers, written_buffers
from abreast.ir.kernel.passes.contract import contract
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.sequence import sequence_grid
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.types import I64
from abreast.kernels.geometry import Extent
from abreast.kernels.operands import Use
from abreast.kernels.printing import Log
from abreast.patterns.tiling import lanes_for
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher, check_block
from abreast.span import Span

_FEWEST_LANES = 4
_BLOCKS = IntegerSpec(1, MAX_BLOCKS)


class Options(NamedTuple):
    fastmath: bool
    checks: bool


class Signature(NamedTuple):
    call: Spec
    """The function with its arguments."""
    same_as: tuple[int, ...]
    """The position, for each array, of the first that has the same memory."""
    block: Extent
    grid_rank: int
    options: Options
    traps: Traps


class Specialised:
    """A kernel that has been traced for a signature, with some of its integers `fixed`."""

    def __init__(
        self, function: ir.Function, signature: Signature, fixed: Sequence[int], log: Log
    ) -> None:
        self.signature, self.fixed, self.log = signature, fixed, log
        self._function, self._block = function, signature.block
        self._checks = signature.options.checks
        live = remove_dead_code(function)
        self.work, touched = work_of(live), touched_buffers(live, "global")
        self._touched, self._written = set(touched), written_buffers(function)
        has_atomics = any(isinstance(x, ir.Atomic) for x in ir.walk(function.body))
        simple = simplify(function) if has_atomics or may_never_end(function) else None
        self._waits = waits_of(simple) if simple else []
        self._contended = contended(simple) if simple else frozenset()
        self.launcher = compiled_once(self._new_launcher)

    def uses(self, values: Sequence[Any]) -> list[Use]:
        return [
            Use(value, param.name, param in self._touched, param in self._written)
            for param, value in zip(self._function.params, values, strict=not self.log.calls)
            if isinstance(param, ir.Buffer)
        ]

    def grid(self, device: Device, blocks: int, args: list[Argument]) -> tuple[int, list[Argument]]:
        """The blocks and the arguments with which its launcher runs so many of its own blocks."""
        return (1, [*args, blocks]) if self._is_sequential_on(device) else (blocks, args)

    def _new_launcher(self, device: Device) -> Launcher:
        return Launcher(self.kernel_for(device), device)

    def kernel_for(self, device: Device) -> ir.Kernel:
        threads, lanes = math.prod(self._block), self._lanes(device)
        kernel = ir.Kernel.of(self._function, threads, lanes, may_stop=self._checks)
        check_block(kernel, device)
        if not self._is_sequential_on(device):
            return replace(
                kernel, signals=signals_of(self._function, self._waits) | self._contended
            )
        kernel = ir.Kernel.of(sequence_grid(simplify(self._function), threads), threads=1)
        if not device.vector_bytes:  # What threads hold across a barrier is now in shared memory.
            check_block(kernel, device)
        return kernel

    def _is_sequential_on(self, device: Device) -> bool:
        return bool(self._waits or self._contended) and not device.forward_progress

    def _lanes(self, device: Device) -> int:
        """The lanes of a vector. If it can, it lies in one row, so that y and z are uniform."""
        threads, row = math.prod(self._block), self._block[0]
        lanes = min(lanes_for(device.vector_bytes, self.work, 4), 1 << (threads - 1).bit_length())
        within_row = math.gcd(lanes, row)
        return within_row if row < threads and within_row >= _FEWEST_LANES else lanes


def specialise(signature: Signature, values: Sequence[Any]) -> Specialised:
    return specialised(functools.partial(_attempt, signature), values)


@compiled_once
def _attempt(signature: Signature, specialisation: Specialisation) -> Specialised | Retrace:
    tracer = _KernelTracer(signature)
    tracer.specialisation = specialisation

    def body(tracer: FunctionTracer) -> Value:
        call = signature.call.declare(tracer)
        grid: list[Value] = [_BLOCKS.declare(tracer, "blocks") for _ in range(signature.grid_rank)]
        tracer.launch = LaunchShape(
            tuple(map(Known, signature.block)), (*grid, Known(1), Known(1))[:3]
        )
        threads = ir.Const(math.prod(signature.block), I64)
        tracer.assume(tracer.apply(ops.LESS, tracer.apply(ops.THREAD_INDEX), threads))
        result = tracer.usable(tracer.call(call, ()))
        if not (isinstance(result, Known) and result.value is None):
            tracer.span = _end_of(signature.call)
            tracer.mistyped(
                f"a kernel cannot return {describe(result)}", "Write to an array instead."
            )
        return ()

    try:
        function = trace(body, tracer).function
    except Retrace as needs:
        return needs.with_traceback(None)
    if tracer.log.calls:
        function = replace(function, params=(*function.params, tracer.log.param))
    function = contract(function) if signature.options.fastmath else function
    fixed = [position for position, _ in specialisation.constants]
    return Specialised(function, signature, fixed, tracer.log)


def _end_of(call: Spec) -> Span:
    assert isinstance(call, PartialSpec) and isinstance(call.function, FunctionSpec)
    definition = call.function.definition
    assert isinstance(definition.node, scopes.Function)
    return definition.span(scopes.body_of(definition.node)[-1])


class _KernelTracer(FunctionTracer):
    arrays_are_writable = True

    def __init__(self, signature: Signature) -> None:
        super().__init__(signature.options.checks)
        self._same_as, self.traps = signature.same_as, signature.traps
        self._buffers: list[ir.Buffer] = []
        self.log = Log()

    def call_known(
        self, function: object, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        if function is not print:
            return super().call_known(function, args, kwargs)
        self.log.trace(self, args, kwargs)
        return NONE

    def buffer(self, dtype: DType, name: str = "") -> ir.Buffer:
        """Declare a buffer. An array that is passed twice is one, since writes show in both."""
        self._buffers.append(super().buffer(dtype, name))
        return self._buffers[self._same_as[len(self._buffers) - 1]]
