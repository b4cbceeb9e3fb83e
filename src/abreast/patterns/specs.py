"""Specs for abreast's own device functions, which take bare buffers and need no checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from abreast.frontend.tracing import views
from abreast.frontend.tracing.specs import FunctionTracer, KnownSpec, PartialSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.values import DType, Value
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, MAX_SIZE


class Column(NamedTuple):
    """A buffer, as a flat array that can be written. It has no length of its own."""

    dtype: DType

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        buffer, length = tracer.buffer(self.dtype, name), ir.Const(MAX_SIZE, I64)
        return replace(views.contiguous(tracer, buffer, self.dtype, [length]), writable=True)


def columns(dtypes: Sequence[DType]) -> Spec:
    return TupleSpec(tuple(map(Column, dtypes)))


class Trusting(FunctionTracer):
    """The tracer for code whose indices are in range and not negative, and whose integers fit."""

    def __init__(self, checks: bool) -> None:
        super().__init__(checks=False, own_code=True)


def trace_own(
    function: Callable[..., Any], captured: tuple[Spec, ...], args: tuple[Spec, ...]
) -> Traced:
    return trace_call(PartialSpec(KnownSpec(function), captured), args, (), Trusting)
