"""Recording one call of a skeleton, so that its laziness cannot be observed.

The user may change a NumPy array on the very next line. So whatever borrows one either copies it
or runs at once.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import execution, intake
from abreast.arrays.graph import (
    Call,
    Elementwise,
    Handle,
    Node,
    Output,
    Real,
    Recipe,
    Scalar,
    Shape,
    holding,
    share,
)
from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.reflection import Reflector
from abreast.capture.specs import IndexSpec, ItemCallSpec, NumberSpec, Spec, TupleSpec
from abreast.capture.tracing import Traced, trace_call
from abreast.capture.values import DType
from abreast.errors import AbreastError, DTypeError, OutOfMemoryError, ShapeError
from abreast.ir.types import I64, MAX_SIZE, U64
from abreast.runtime import registry
from abreast.runtime.buffers import Buffer
from abreast.span import Span

_MAX_SNAPSHOT = 2**18
"""Up to so many bytes are copied to keep a result lazy. Beyond, it is cheaper to run at once."""
_MAX_WEIGHT = 32
"""So that a long Python loop becomes neither one huge kernel nor a deep recursion."""
_SIZE_PER_WEIGHT = 24


class Columns(NamedTuple):
    outputs: tuple[Output, ...]
    element: Spec
    """What a function sees of one position: an element, or a tuple of them."""
    shape: Shape


class Recording:
    """Opened by a function that the user calls. An error of ours with no place gets that line."""

    __slots__ = ("_borrowed", "_origin")

    def __init__(self) -> None:
        frame = sys._getframe(2)
        self._origin = Span(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)
        self._borrowed: list[Buffer] = []

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, AbreastError):
            error.span = error.span or self._origin
            error.hide_frames()

    def array(self, data: object) -> Output:
        """Anything that can stand for an array. A range is computed where it is used."""
        if isinstance(data, Handle):
            return share(data)
        if isinstance(data, range):
            return Output(self.map_items(int, data, len(data)))
        array = intake.as_numpy(data)
        dtype = intake.device_dtype(array.dtype)
        if not intake.is_usable_in_place(array, dtype):
            return holding(intake.copied(array, dtype))
        output = holding(array)
        if not intake.is_immutable(array):
            self._borrowed.append(execution.read(output))
        return output

    def columns(self, data: object) -> Columns:
        """An array, or a tuple of arrays of one shape, as the flat arrays that a pattern takes."""
        if not isinstance(data, tuple) or all(map(_is_number, data)):
            output = self.array(data)
            return Columns((output,), NumberSpec(output.dtype), output.node.shape)
        parts = [self.columns(item) for item in data]
        if len(shapes := {part.shape for part in parts}) != 1:
            cause = f"arrays of shapes {sorted(shapes)} cannot be taken together"
            raise ShapeError(cause, remedy="Give arrays of one shape.")
        spec = TupleSpec(tuple(part.element for part in parts))
        return Columns(tuple(x for part in parts for x in part.outputs), spec, shapes.pop())

    def call(self, traced: Traced, reflector: Reflector) -> Call:
        captured = [x if isinstance(x, Real) else self.array(x) for x in reflector.arguments]
        return Call(traced, tuple(captured))

    def node(self, shape: Shape, recipe: Recipe, dtypes: tuple[DType, ...] = ()) -> Node:
        """The dtypes are those that the recipe's function returns, unless they are given."""
        dtypes = dtypes or (recipe.call.traced.dtypes if recipe.call else ())
        node = Node(shape, dtypes, recipe, registry.chosen(), self._origin)
        if max((node.size, *shape)) > MAX_SIZE:
            cause = f"an array of shape {shape} is too large"
            raise OutOfMemoryError(cause, remedy="Keep it to 2**56 elements.")
        needed = recipe.operands + recipe.call.captured if recipe.call else recipe.operands
        inputs = {x.node for x in needed if isinstance(x, Output)}
        own = 1 + recipe.call.traced.work.size // _SIZE_PER_WEIGHT if recipe.call else 1
        node.weight = own + sum([other.weight for other in inputs])
        if node.weight > _MAX_WEIGHT:
            node.weight = own
            for other in inputs:
                execution.run(other)
        return node

    def map(self, function: object, arrays: Sequence[object]) -> Node:
        operands: list[Output | Scalar] = []
        args: list[Spec] = []
        shapes: dict[Shape, None] = {}
        for data in arrays:
            weak = type(data) in WEAK_DTYPES
            operand = _scalar(data) if weak or isinstance(data, np.generic) else self.array(data)
            operands.append(operand)
            args.append(NumberSpec(operand.dtype, weak))
            shapes[operand.node.shape if isinstance(operand, Output) else ()] = None
        shape, reflector = _broadcast([*shapes]), Reflector()
        call = self.call(trace_call(reflector.spec(function), tuple(args)), reflector)
        return self.node(shape, Elementwise(call, tuple(operands)))

    def tabulate(self, function: Spec, reflector: Reflector, shape: Shape) -> Node:
        call = self.call(trace_call(function, (IndexSpec(),) * len(shape)), reflector)
        return self.node(shape, Elementwise(call, (), shape))

    def map_items(self, function: object, sequence: object, length: int) -> Node:
        """`function(item)` for the items of a sequence, which may be rows."""
        reflector = Reflector()
        spec = ItemCallSpec(reflector.spec(function), reflector.spec(sequence))
        return self.tabulate(spec, reflector, (length,))

    def settle(self, node: Node) -> None:
        """Make a node independent of the user's memory."""
        if not self._borrowed:
            return
        if sum([buffer.nbytes for buffer in self._borrowed]) > _MAX_SNAPSHOT:
            execution.run(node)
        else:
            for buffer in self._borrowed:
                buffer.snapshot()


def _is_number(data: object) -> bool:
    return type(data) in WEAK_DTYPES or isinstance(data, np.number | np.bool_)


def _scalar(number: Any) -> Scalar:
    if isinstance(number, np.generic):
        return Scalar.of(number, intake.device_dtype(number.dtype))
    if type(number) is not int or I64.min <= number <= I64.max:
        return Scalar.of(number, WEAK_DTYPES[type(number)])
    if not 0 <= number <= U64.max:
        raise DTypeError(f"{number} does not fit in 64 bits", remedy="Convert it with float().")
    return Scalar.of(number, U64.dtype)


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    if len(shapes := [shape for shape in shapes if shape] or [()]) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes)
        raise ShapeError(
            f"arrays of shapes {listed} cannot be broadcast together",
            remedy="Counting from the last axis, their lengths must be equal or 1.",
        ) from None
