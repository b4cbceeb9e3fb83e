"""The way in: from specs to a finished IR function, which other functions can inline."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.tracing import (
    carrying,
    deferring,
    limits,
    local_arrays,
    merging,
    numbers,
    sequences,
    unions,
    views,
)
from abreast.frontend.tracing.calls import TOO_DEEP
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.specialising import Retrace, Specialisation, specialised
from abreast.frontend.tracing.specs import FunctionSpec, FunctionTracer, Spec
from abreast.frontend.tracing.values import (
    MAX_RECORD_BYTES,
    Computed,
    DType,
    Number,
    SomeTuple,
    Struct,
    Value,
    View,
    describe,
    is_element,
    python_type,
    tuple_like,
)
from abreast.garbage import collector_paused
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.analyses.work import Work, work_of
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.promote import promote_local_arrays
from abreast.ir.kernel.rewriter import inline


class Traced:
    """A function from its captured values, and then its arguments, to numbers."""

    fixed: Sequence[int] = ()
    """The positions of the captured values that it holds only for."""

    def __init__(self, function: ir.Function, captured: int, result: Value) -> None:
        self.function = function
        self.captured = function.params[:captured]
        self.result = result
        """A template: a number, or tuples of them."""
        self.dtypes = tuple(number.dtype for number in flatten(result))
        self.work: Work = work_of(remove_dead_code(function))
        self.faults = ir.faults_of(function)

    def call(
        self, ctx: Context, captured: Sequence[ir.Value | ir.Buffer], args: Sequence[Value]
    ) -> tuple[Number | Struct, ...]:
        results = inline(ctx, self.function, [*captured, *merging.leaves(tuple(args))])
        return flatten(merging.rebuild(self.result, iter(results)))


def flatten(value: Value) -> tuple[Number | Struct, ...]:
    if isinstance(value, tuple):
        return tuple(number for item in value for number in flatten(item))
    assert isinstance(value, Number | Struct)
    return (value,)


class ArrayTracer(FunctionTracer):
    """A tracer whose function may return small arrays, each as the one field of a record."""

    FIELD = "(array)"


class Outcome(NamedTuple):
    function: ir.Function
    result: Value


def trace(body: Callable[[FunctionTracer], Value], tracer: FunctionTracer | None = None) -> Outcome:
    """Make a function of whatever `body` declares, computes and returns.

    Unless a tracer is given, the code is taken to be the library's, which needs no checks.
    """
    tracer, results = tracer or FunctionTracer(checks=False, own_code=True), []

    def write() -> ir.Jump:
        results.append(body(tracer))
        leaves = tuple(merging.leaves(results[0]))
        return ir.Jump(ir.fresh(leaves), leaves)

    try:
        with collector_paused():
            block = tracer.block(write)
    except RecursionError:
        block = None
    if block is None or limits.is_too_deep(block):
        cause, remedy = TOO_DEEP
        raise UnsupportedError(cause, None, remedy)
    if block.exit is None:
        raise UnsupportedError("it never returns") if tracer.is_tentative else _certain_error(block)
    function = ir.Function(tuple(tracer.params), block, block.exit.target)
    deferring.check(tracer, function)
    carrying.check(tracer, function)
    if tracer.local_arrays:
        with collector_paused():
            function = promote_local_arrays(function)
    return Outcome(function, results[0])


def trace_call(
    function: Spec,
    args: tuple[Spec, ...],
    into: tuple[DType, ...] = (),
    kind: type[FunctionTracer] = FunctionTracer,
    wraps: bool = True,
    values: Sequence[Any] = (),
) -> Traced:
    """A user's function, specialised. Its results are converted to the dtypes `into`, if given.

    Unless it `wraps`, an integer that does not fit raises, as a Python int always does. Given the
    `values` that it captured, it can make arrays whose shapes come from those.
    """
    return specialised(functools.partial(_attempt, function, args, into, kind, wraps), values)


@functools.lru_cache(maxsize=2048)
def _attempt(
    function: Spec,
    args: tuple[Spec, ...],
    into: tuple[DType, ...],
    kind: type[FunctionTracer],
    wraps: bool,
    specialisation: Specialisation,
) -> Traced | Retrace:
    captured = 0

    def body(tracer: FunctionTracer) -> Value:
        nonlocal captured
        callee = function.declare(tracer)
        captured = len(tracer.params)
        tracer.specialisation = specialisation._replace(known=min(specialisation.known, captured))
        if isinstance(function, FunctionSpec):
            tracer.span = function.definition.span(function.definition.node)
        result = _as_elements(tracer, tracer.call(callee, [arg.declare(tracer) for arg in args]))
        if not into:
            return result
        return tuple(
            (views.convert if wraps or dtype.names else unions.fitted)(tracer, number, dtype)
            for number, dtype in zip(flatten(result), into, strict=True)
        )

    tracer = kind(checks=True)
    tracer.specialisation = specialisation
    try:
        traced, result = trace(body, tracer)
    except Retrace as needs:
        return needs.with_traceback(None)
    limits.check_local_arrays(traced)
    made = Traced(traced, captured, result)
    made.fixed = [position for position, _ in specialisation.constants]
    return made


def _as_elements(ctx: Context, result: Value) -> Value:
    if isinstance(result, tuple) and result:
        items = [_as_elements(ctx, item) for item in result]
        return (
            tuple(items) if python_type(result) in (list, SomeTuple) else tuple_like(result, items)
        )
    if isinstance(ctx, ArrayTracer) and sequences.is_array(result):
        return _packed(ctx, sequences.as_array(ctx, result))
    if isinstance(result, Struct):
        return result
    if not numbers.is_scalar(ctx.usable(result)):
        ctx.mistyped(
            f"the function returns {describe(result)}, which cannot be an element of an array",
            "Return a number, a record, or a tuple of them.",
        )
    return replace(unions.as_element(ctx, result), enum=None)


def _packed(ctx: Context, array: View | Computed) -> Value:
    shape = tuple(local_arrays.constant_shape(ctx, array.shape))
    if not is_element(record := np.dtype([(ArrayTracer.FIELD, array.dtype, shape)])):
        ctx.unsupported(
            f"a function can return an array of 1 to {MAX_RECORD_BYTES:,} bytes, and this one has"
            f" {record.itemsize:,}",
            "Compute its elements with ab.tabulate, or write them in a kernel.",
        )
    return views.convert(ctx, (array,), record)


def _certain_error(block: ir.Block) -> BaseException:
    """What a function that never returns would raise. It has no type, so that is raised now."""
    for statement in reversed(list(ir.walk(block))):
        if isinstance(statement, ir.Check) and statement.condition == ir.FALSE:
            details = [d.value for d in statement.details if isinstance(d, ir.Const)]
            if len(details) == len(statement.details):
                return statement.fault.build(details)
            cause = f"this function never returns: it raises {statement.fault.exception.__name__}"
            return UnsupportedError(cause, statement.span, "Give it a path that returns.")
    span = next((s.span for s in ir.walk(block) if isinstance(s, ir.Loop)), None)
    return UnsupportedError("this loop never ends", span, "Give it a `break` or a `return`.")
