"""Recording one call of a skeleton or a function, so that its laziness cannot be observed.

The user may change a NumPy array on the very next line. So whatever borrows one either copies it
or runs at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.graph import (
    Call,
    Elementwise,
    Handle,
    Node,
    Output,
    Recipe,
    Scalar,
    Whole,
    distinct,
    elements_on_host,
    holding,
    share,
)
from abreast.arrays.memory import intake
from abreast.arrays.memory.layouts import MAX_AXES
from abreast.arrays.running import backlog, execution
from abreast.arrays.sites import calling_site
from abreast.arrays.views import strided_access
from abreast.errors import AbreastError, DTypeError, OutOfMemoryError, ShapeError
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import FunctionTracer, IndexSpec, ItemCallSpec, NumberSpec, Spec
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.values import DType
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, MAX_SIZE, U64
from abreast.patterns.jobs import Shape
from abreast.runtime.memory.buffers import Buffer

_MAX_SNAPSHOT = 2**18
"""The most bytes that are copied to keep a result lazy. Beyond, it is cheaper to run at once."""


class Columns(NamedTuple):
    outputs: tuple[Output, ...]
    element: Spec
    """What a function sees of one position: an element, or a tuple of them."""
    shape: Shape


class Recording:
    """The recording of one call by the user. An error of ours with no place gets that line."""

    __slots__ = ("_borrowed", "newest", "site")
    newest: Recipe
    """The recipe of the last node, which may have run already."""

    def __init__(self) -> None:
        self.site = calling_site(3)
        self._borrowed: list[Buffer] = []

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, AbreastError):
            error.span = error.span or self.site.span
            error.hide_frames()

    def handle(self, data: object) -> Handle:
        """The handle of anything that can stand for an array. A range is computed where used."""
        if isinstance(data, Handle):
            return data
        if isinstance(data, range):
            return Handle(Output(self.map_items(int, data)))
        array = intake.as_numpy(data)
        dtype = intake.device_dtype(array.dtype)
        backlog.note_stored(array.nbytes)
        if not intake.is_usable_in_place(array, dtype):
            return Handle(holding(intake.copied(array, dtype)))
        output = share(holding(array))
        if not intake.is_immutable(array):
            self._borrowed.append(buffer := execution.read(output))
            buffer.is_passing = True
        return Handle(output)

    def array(self, data: object) -> Output:
        return strided_access.value_of(self.handle(data), self.site)

    def operand(self, data: object) -> Handle | np.generic:
        """An operand as an array, or as a number if it is a single element that is at hand."""
        if isinstance(data, bool | np.generic):
            number = np.bool_(data) if isinstance(data, bool) else data
            intake.device_dtype(number.dtype)
            return number
        array = self.handle(data)
        if not array.shape and (found := elements_on_host(array)) is not None:
            element: np.generic = found.copy().flat[0]
            return element
        return array

    def broadcast(
        self, given: Sequence[Handle | np.generic | Scalar]
    ) -> tuple[Shape, tuple[Output | Scalar, ...]]:
        shape = broadcast_shapes([x.shape for x in given if isinstance(x, Handle)])
        return shape, tuple([self._as_operand(x, shape) for x in given])

    def _as_operand(self, given: Handle | np.generic | Scalar, shape: Shape) -> Output | Scalar:
        if isinstance(given, Handle):
            return strided_access.value_of(given, self.site, shape)
        return given if isinstance(given, Scalar) else _scalar(given)

    def columns(self, data: object) -> Columns:
        output = self.array(data)
        return Columns((output,), NumberSpec(output.dtype), output.node.shape)

    def call(self, traced: Traced, reflector: Reflector) -> Call:
        pairs = zip(reflector.arguments, traced.captured, strict=True)
        return Call(traced, tuple([self._captured(*pair) for pair in pairs]))

    def _captured(self, value: Any, param: ir.Var | ir.Buffer) -> Scalar | Whole:
        if isinstance(param, ir.Var):
            return Scalar(param.type.dtype, (distinct(value),))
        return self.whole(value)

    def whole(self, data: object) -> Whole:
        """An array's elements in C order, in a buffer that has no others."""
        if (array := self.handle(data))._lens:
            return Whole(self.array(array))
        output = array._owner._output
        return Whole(output if array._extent.covers(output.node.size) else self.array(array))

    def node(self, shape: Shape, recipe: Recipe, dtypes: tuple[DType, ...] = ()) -> Node:
        """Record a node. Its dtypes are those that its function returns, unless they are given."""
        self.newest = recipe
        dtypes = dtypes or (recipe.call.traced.dtypes if recipe.call else ())
        return backlog.record(checked_size(shape), dtypes, recipe, self.site)

    def filled(self, element: np.generic, shape: Shape) -> Node:
        return strided_access.copied(_scalar(element), checked_size(shape), self.site).node

    def map(
        self,
        function: object,
        arrays: Sequence[object],
        kind: type[FunctionTracer] = FunctionTracer,
    ) -> Node:
        given = [*map(self.number_or_array, arrays)]
        shape, operands = self.broadcast(given)
        return self.elementwise(function, operands, tuple(map(element_of, given)), shape, kind)

    def number_or_array(self, data: object) -> Handle | np.generic | Scalar:
        return _scalar(data) if type(data) in WEAK_DTYPES else self.operand(data)

    def elementwise(
        self,
        function: object,
        operands: tuple[Output | Scalar, ...],
        args: tuple[Spec, ...],
        shape: Shape,
        kind: type[FunctionTracer] = FunctionTracer,
    ) -> Node:
        reflector = Reflector()
        traced = trace_call(reflector.spec(function), args, (), kind, values=reflector.arguments)
        return self.node(shape, Elementwise(self.call(traced, reflector), operands))

    def tabulate(
        self, function: object, shape: Shape, kind: type[FunctionTracer] = FunctionTracer
    ) -> Node:
        """Record `function(*indices)` for every index of a shape."""
        reflector = Reflector()
        return self._at_indices(reflector.spec(function), reflector, shape, kind)

    def map_items(
        self, function: object, items: Sized, kind: type[FunctionTracer] = FunctionTracer
    ) -> Node:
        """Record `function(item)` for the items of a sequence, which may be rows."""
        reflector = Reflector()
        spec = ItemCallSpec(reflector.spec(function), reflector.spec(items))
        return self._at_indices(spec, reflector, (len(items),), kind)

    def _at_indices(
        self, function: Spec, reflector: Reflector, shape: Shape, kind: type[FunctionTracer]
    ) -> Node:
        indices = (IndexSpec(),) * len(shape)
        traced = trace_call(function, indices, (), kind, values=reflector.arguments)
        return self.node(shape, Elementwise(self.call(traced, reflector), (), shape))

    def settle(self, node: Node, at_once: bool = False) -> None:
        """Make a node independent of the user's memory."""
        if at_once or sum([buffer.nbytes for buffer in self._borrowed]) > _MAX_SNAPSHOT:
            execution.run(node, to_host=not (at_once or node.device))
        else:
            for buffer in self._borrowed:
                buffer.snapshot()


def element_of(operand: Handle | np.generic | Scalar) -> Spec:
    return NumberSpec(operand.dtype, weak=isinstance(operand, Scalar))


def checked_size(shape: Shape) -> Shape:
    if len(shape) > MAX_AXES:
        cause = f"an array cannot have {len(shape)} dimensions"
        raise ShapeError(cause, remedy=f"Keep it to {MAX_AXES}, as in NumPy.")
    if max((math.prod(shape), *shape)) > MAX_SIZE:
        cause = f"an array of shape {shape} is too large"
        raise OutOfMemoryError(cause, remedy="Keep it to 2**56 elements.")
    return shape


def _scalar(number: Any) -> Scalar:
    if isinstance(number, np.generic):
        return Scalar.of(number, intake.device_dtype(number.dtype))
    if type(number) is not int or I64.min <= number <= I64.max:
        return Scalar.of(number, WEAK_DTYPES[type(number)])
    if not 0 <= number <= U64.max:
        raise DTypeError(f"{number} does not fit in 64 bits", remedy="Convert it with float().")
    return Scalar.of(number, U64.dtype)


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    if len(shapes := [*dict.fromkeys(filter(None, shapes))] or [()]) == 1:
        return shapes[0]
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    lengths = [{*axis} - {1} or {1} for axis in axes]  # NumPy's function takes only 32 axes.
    if any(len(each) > 1 for each in lengths):
        listed = " and ".join(str(shape) for shape in shapes)
        raise ShapeError(
            f"arrays of shapes {listed} cannot be broadcast together",
            remedy="Counting from the last axis, their lengths must be equal or 1.",
        )
    return tuple([length for (length,) in reversed(lengths)])
