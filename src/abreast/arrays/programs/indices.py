"""Checking an array of indices: at once if it is on the host, and else when it is read."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from abreast.arrays import backlog, execution, windows
from abreast.arrays.graph import Call, Elementwise, IndexCheck, Output, Scalar, on_host
from abreast.arrays.layouts import Layout
from abreast.arrays.programs.formulas import Step
from abreast.arrays.sites import Site
from abreast.backends.reference.formulas import CheckFailed
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import FunctionTracer, NumberSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import INT64, DType
from abreast.numpy.indexing import in_range


def checking(dtype: DType, layout: Layout, length: int) -> Step:
    """The step for a call of `in_range`, on the elements of its input that a layout picks."""

    def step(inputs: Sequence[Output], site: Site | None) -> Sequence[Output]:
        assert site
        if (memory := on_host(inputs[0])) is not None:
            try:
                in_range(layout.of(memory), length)
            except IndexError:
                raise CheckFailed from None
            if not execution.read(inputs[0]).volatile:  # Or they may yet be changed.
                return [windows.window(inputs[0], layout, site)]
        execution.raise_dropped_errors()  # Or a loop could heap them up.
        given = windows.window(inputs[0], layout, site), Scalar(INT64, (length,))
        node = backlog.record(layout.shape, (dtype,), Elementwise(_check_of(dtype), given), site)
        return [Output(IndexCheck.adopt(node))]

    return step


@functools.cache
def _check_of(dtype: DType) -> Call:
    operands = NumberSpec(dtype), NumberSpec(INT64, weak=True)
    return Call(trace_call(Reflector().spec(_checked), operands, (), FunctionTracer))


def _checked(index: Any, length: int) -> Any:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for an axis with size {length}")
    return index
