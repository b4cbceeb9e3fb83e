"""Recording one call of a skeleton, so that its laziness cannot be observed.

The user may change a NumPy array on the very next line. So whatever borrows one either copies it
or runs at once.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any

from abreast.arrays import execution, intake
from abreast.arrays.array import Array, holding, share
from abreast.arrays.graph import Call, Node, Output, Recipe, Shape, inputs
from abreast.capture.reflection import Argument, Reflector
from abreast.capture.specs import Spec
from abreast.capture.tracing import trace_call
from abreast.capture.values import DType, Record, Value
from abreast.errors import AbreastError, OutOfMemoryError
from abreast.ir.types import MAX_SIZE
from abreast.runtime import registry
from abreast.runtime.buffers import Buffer
from abreast.span import Span

_MAX_SNAPSHOT = 2**18
"""Up to so many bytes are copied to keep a result lazy. Beyond, it is cheaper to run at once."""
_MAX_WEIGHT = 32
"""So that a long Python loop becomes neither one huge kernel nor a deep recursion."""


class Recording:
    """A context in which any error of ours that has no place is given the user's line."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
            frame = frame.f_back
        self._origin = Span(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)
        self._borrowed: list[Buffer] = []

    def __enter__(self) -> Recording:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, AbreastError) and error.span is None:
            error.span = self._origin

    def operand(self, data: object) -> Output:
        if isinstance(data, Array):
            return share(data)
        array = intake.as_numpy(data)
        dtype = intake.device_dtype(array.dtype)
        if not intake.is_usable_in_place(array, dtype):
            return share(holding(intake.copied(array, dtype)))
        output, buffer = intake.borrow(array)
        if buffer.volatile:
            self._borrowed.append(buffer)
        return output

    def call(self, function: object, args: tuple[Spec, ...], into: tuple[DType, ...] = ()) -> Call:
        reflector = Reflector()
        return self.reflected(reflector.spec(function), reflector.arguments, args, into)

    def reflected(
        self,
        spec: Spec,
        captured: Sequence[Argument],
        args: tuple[Spec, ...],
        into: tuple[DType, ...] = (),
    ) -> Call:
        values = (x if isinstance(x, int | float) else self.operand(x) for x in captured)
        return Call(trace_call(spec, args, into), tuple(values))

    def node(self, shape: Shape, recipe: Recipe) -> Node:
        node = Node(shape, recipe.call.traced.dtypes, recipe, registry.chosen(), self._origin)
        if max(node.size, *shape, 0) > MAX_SIZE:
            cause = f"an array of shape {shape} is too large"
            raise OutOfMemoryError(cause, remedy="Keep it to 2**56 elements.")
        needed = set(inputs(recipe))
        if sum(other.pending_weight for other in needed) >= _MAX_WEIGHT:
            for other in needed:
                execution.run(other)
        node.weight = 1 + sum(other.pending_weight for other in needed)
        return node

    def finish(self, node: Node, structure: Value) -> Any:
        """The node's arrays, arranged as the tuples that its function returned."""
        if sum(buffer.nbytes for buffer in self._borrowed) > _MAX_SNAPSHOT:
            execution.run(node)
        else:
            for buffer in self._borrowed:
                buffer.snapshot()
        return _arranged(structure, (Array(Output(node, i)) for i in range(len(node.dtypes))))


_OWN_MODULES = ("abreast.arrays.", "abreast.errors")


def _arranged(structure: Value, arrays: Iterator[Array]) -> Any:
    if not isinstance(structure, tuple):
        return next(arrays)
    items = [_arranged(item, arrays) for item in structure]
    return structure.kind(*items) if isinstance(structure, Record) else tuple(items)
