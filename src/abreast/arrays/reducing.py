"""The `reduce` skeleton."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays import comprehensions, intake, skeletons
from abreast.arrays.array import Array, holding
from abreast.arrays.graph import Output, Reduction, Scalar
from abreast.arrays.recording import Recording
from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.reflection import Reflector
from abreast.capture.specs import NumberSpec, Spec, TupleSpec
from abreast.capture.tracing import trace_call
from abreast.capture.values import DType
from abreast.errors import ShapeError, TypingError, UnsupportedError, public


@public
def reduce(
    function: Callable[[Any, Any], Any], array: Any, /, initial: Any, axis: None = None
) -> Any:
    """Combine all the elements of an array, in order, into a 0-D array.

    `function` must be associative, but need not be commutative. `initial` counts once, on the left.
    If `initial` is a tuple, so is `array`, and the function combines tuples. `array` may also be a
    generator expression, as for `fromiter`.
    """
    with Recording() as recording:
        if axis is not None:
            raise UnsupportedError(
                "reduce works on whole arrays only", remedy="Use map_rows for rows."
            )
        grouped = isinstance(initial, tuple)
        operands = _operands(recording, array, grouped)
        starts = [_number(start) for start in (initial if grouped else [initial])]
        if len(starts) != len(operands):
            cause = f"{len(operands)} arrays cannot start from {len(starts)} initial values"
            raise ShapeError(cause, remedy="Give one for each array.")
        reflector = Reflector()
        combiner = _Combiner(reflector.spec(function), grouped)
        results, working = combiner.infer(starts, [operand.dtype for operand in operands])
        call = recording.reflected(
            combiner.spec, reflector.arguments, combiner.args(working), working
        )
        if operands[0].node.size:
            recipe = Reduction(call, operands, tuple(map(Scalar.of, starts, working)))
            totals = recording.finish(recording.node((), recipe), call.traced.result)
        else:
            totals = tuple(holding(np.array(*pair)) for pair in zip(starts, working, strict=True))
        return _converted(totals if isinstance(totals, tuple) else (totals,), results, grouped)


def _operands(recording: Recording, array: Any, grouped: bool) -> tuple[Output, ...]:
    if isinstance(array, types.GeneratorType):
        node, _ = comprehensions.record(recording, array, None)
        return tuple(Output(node, position) for position in range(len(node.dtypes)))
    arrays = array if grouped and isinstance(array, tuple | list) else [array]
    operands = tuple([skeletons.as_array_operand(recording, each) for each in arrays])
    if len(shapes := {operand.node.shape for operand in operands}) != 1:
        cause = f"arrays of shapes {sorted(shapes)} cannot be reduced together"
        raise ShapeError(cause, remedy="Give arrays of one shape.")
    return operands


def _number(initial: Any) -> Any:
    if type(initial) in WEAK_DTYPES:
        return initial
    number = intake.as_numpy(initial)
    if number.shape or number.dtype.kind not in "biufc":
        raise TypingError(
            f"`initial` cannot be {initial!r}", remedy="Give a number, or a tuple of them."
        )
    return number.astype(intake.device_dtype(number.dtype))[()]


def _converted(totals: Sequence[Array], dtypes: Sequence[DType], grouped: bool) -> Any:
    pairs = zip(totals, dtypes, strict=True)
    converted = [x if x.dtype == dtype else skeletons.map(dtype.type, x) for x, dtype in pairs]
    if not grouped:
        return converted[0]
    return type(totals)(*converted) if hasattr(totals, "_fields") else tuple(converted)


class _Combiner:
    def __init__(self, spec: Spec, grouped: bool) -> None:
        self.spec, self._grouped = spec, grouped

    def args(self, dtypes: Sequence[DType]) -> tuple[Spec, ...]:
        return (self._argument([NumberSpec(dtype) for dtype in dtypes]),) * 2

    def infer(
        self, starts: Sequence[Any], elements: Sequence[DType]
    ) -> tuple[tuple[DType, ...], ...]:
        """The dtypes of the result, and those to work in, which hold elements and results alike."""
        first = self._argument([_spec_of(*pair) for pair in zip(starts, elements, strict=True)])
        results = self._returned((first, self.args(elements)[0]), len(starts))
        while True:
            working = tuple(map(np.promote_types, results, elements))
            later = tuple(
                map(np.promote_types, results, self._returned(self.args(working), len(starts)))
            )
            if later == results:
                return results, working
            results = later

    def _argument(self, numbers: Sequence[Spec]) -> Spec:
        return TupleSpec(tuple(numbers)) if self._grouped else numbers[0]

    def _returned(self, args: tuple[Spec, ...], count: int) -> tuple[DType, ...]:
        dtypes = trace_call(self.spec, args).dtypes
        if len(dtypes) != count:
            cause = f"the function returns {len(dtypes)} values, but `initial` has {count}"
            raise TypingError(cause, remedy="Make it return what it takes.")
        return dtypes


def _spec_of(start: Any, element: DType) -> Spec:
    """A Python int that the elements' dtype cannot hold, such as -1 for unsigned ones, is typed."""
    if type(start) not in WEAK_DTYPES:
        return NumberSpec(start.dtype)
    if type(start) is int and element.kind in "iu":
        limits = np.iinfo(element)
        if not limits.min <= start <= limits.max:
            return NumberSpec(intake.device_dtype(np.array(start).dtype))
    return NumberSpec(WEAK_DTYPES[type(start)], weak=True)
