"""The `reduce` skeleton."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import comprehensions, intake, jobs
from abreast.arrays.array import Array, owning
from abreast.arrays.fusion import Plan
from abreast.arrays.graph import Collective, Output, Scalar
from abreast.arrays.kernels import Elements, Function, columns, compile_pattern
from abreast.arrays.recording import Recording
from abreast.backends.device import Device
from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.reflection import Reflector
from abreast.capture.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.capture.tracing import Traced, trace_call
from abreast.capture.values import BOOL_, PARTS, DType
from abreast.errors import ShapeError, TypingError, UnsupportedError
from abreast.library.reduction import reduce_elements
from abreast.library.tiling import tile
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument

DTypes = tuple[DType, ...]


def reduce(function: Callable[[Any, Any], Any], array: Any, initial: Any, axis: None = None) -> Any:
    """Combine all the elements of an array, in order, into a 0-D array.

    `function` must be associative, but need not be commutative. `initial` counts once, on the left.
    If `initial` is a tuple, so is `array`, and the function combines tuples. `array` may also be a
    generator expression, as for `fromiter`.
    """
    with Recording() as recording:
        if axis is not None:
            raise UnsupportedError("reduce takes no axis", remedy="Use map_rows to reduce rows.")
        grouped = isinstance(initial, tuple)
        operands = _operands(recording, array, grouped)
        starts = [_number(start) for start in (initial if grouped else [initial])]
        if len(starts) != len(operands):
            cause = f"{len(operands)} arrays cannot start from {len(starts)} initial values"
            raise ShapeError(cause, remedy="Give one for each array.")
        elements, reflector = tuple([operand.dtype for operand in operands]), Reflector()
        first = tuple(map(_spec_of, starts, elements))
        traced, results = _combiner(reflector.spec(function), first, elements, grouped)
        if operands[0].node.size:
            scalars = tuple(map(Scalar.of, starts, traced.dtypes))
            algorithm = functools.partial(_reduce_whole, traced, scalars)
            node = recording.node(
                (), Collective(algorithm, operands, recording.call(traced, reflector))
            )
            recording.settle(node)
            totals = [_as(recording, Array(Output(node, i)), to) for i, to in enumerate(results)]
        else:
            totals = [owning(np.array(*pair)) for pair in zip(starts, results, strict=True)]
        return tuple(totals) if grouped else totals[0]


def _operands(recording: Recording, array: Any, grouped: bool) -> tuple[Output, ...]:
    if isinstance(array, types.GeneratorType):
        node = comprehensions.record(recording, array, None)
        return tuple(Output(node, position) for position in range(len(node.dtypes)))
    if not (grouped and isinstance(array, tuple | list)):
        return (recording.array(array),)
    operands = tuple(map(recording.array, array))
    if len(shapes := {operand.node.shape for operand in operands}) != 1:
        cause = f"arrays of shapes {sorted(shapes)} cannot be reduced together"
        raise ShapeError(cause, remedy="Give arrays of one shape.")
    return operands


def _number(initial: Any) -> Any:
    if type(initial) in WEAK_DTYPES:
        return initial
    number = intake.as_numpy(initial)
    if number.shape or number.dtype.kind not in "biufc":
        remedy = "Give a number, or a tuple of them."
        raise TypingError(f"`initial` cannot be {initial!r}", remedy=remedy)
    return number.astype(intake.device_dtype(number.dtype))[()]


def _spec_of(start: Any, element: DType) -> Spec:
    """A Python int that the elements' dtype cannot hold, such as -1 for unsigned ones, is typed."""
    if type(start) not in WEAK_DTYPES:
        return NumberSpec(start.dtype)
    held = PARTS[element][0]
    if type(start) is int and held.is_integer and not held.min <= start <= held.max:
        return NumberSpec(intake.device_dtype(np.array(start).dtype))
    return NumberSpec(WEAK_DTYPES[type(start)], weak=True)


def _as(recording: Recording, total: Array, dtype: DType) -> Array:
    return total if total.dtype == dtype else Array(Output(recording.map(dtype.type, [total])))


class _Combiner(NamedTuple):
    traced: Traced
    """In dtypes that hold elements and results alike, since either may be on either side."""
    results: DTypes


@functools.lru_cache(maxsize=1024)
def _combiner(
    function: Spec, first: tuple[Spec, ...], elements: DTypes, grouped: bool
) -> _Combiner:
    def argument(specs: Sequence[Spec]) -> Spec:
        return TupleSpec(tuple(specs)) if grouped else specs[0]

    def typed(dtypes: DTypes) -> Spec:
        return argument([NumberSpec(dtype) for dtype in dtypes])

    def returned(left: Spec, right: Spec) -> DTypes:
        dtypes = trace_call(function, (left, right)).dtypes
        if len(dtypes) != len(first):
            cause = f"the function returns {len(dtypes)} values, but `initial` has {len(first)}"
            raise TypingError(cause, remedy="Make it return what it takes.")
        return dtypes

    results = returned(argument(first), typed(elements))
    while True:
        working = tuple(map(np.promote_types, results, elements))
        later = tuple(map(np.promote_types, results, returned(typed(working), typed(working))))
        if later == results:
            return _Combiner(trace_call(function, (typed(working),) * 2, working), results)
        results = later


def _reduce_whole(combine: Traced, initial: Sequence[Scalar], job: jobs.Job) -> tuple[Buffer, ...]:
    kernel = _reducing(job.plan, combine, job.device)
    given = [*job.arguments, *job.captured, *(part for scalar in initial for part in scalar.parts)]
    count, steps = job.size, kernel.steps(job.size)
    partials: tuple[Buffer, ...] = ()
    while True:
        outputs = job.empty(blocks := kernel.blocks(count, steps), job.dtypes)
        resumed: list[Argument] = [bool(partials), *(partials or outputs)]
        kernel.launcher.launch(blocks, [steps, count, *given, *resumed, *outputs])
        if blocks == 1:
            return outputs
        count, steps, partials = blocks, 1 << kernel.tiling.levels, outputs


@functools.lru_cache(maxsize=512)
def _reducing(plan: Plan, combine: Traced, device: Device) -> jobs.Tiled:
    dtypes, work = combine.dtypes, jobs.work_of(plan).then(combine.work)
    tiling = tile(device.vector_bytes, work, jobs.itemsizes(plan, dtypes), reducing=True)
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep)]
    args += [Function(combine), TupleSpec(tuple(map(NumberSpec, dtypes))), NumberSpec(BOOL_)]
    args += [columns(dtypes), columns(dtypes)]
    return jobs.Tiled(compile_pattern(reduce_elements, args, tiling.threads, device), tiling, work)
