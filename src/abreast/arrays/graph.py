"""The lazy graph. A node is a recipe until it is run, and then its buffers or its error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from abreast.backends.device import Device, HostArray
from abreast.capture.reflection import DeviceArray
from abreast.capture.tables import words_in
from abreast.capture.tracing import Traced
from abreast.capture.values import DType
from abreast.runtime.buffers import Buffer
from abreast.span import Span

Shape = tuple[int, ...]
Real = bool | int | float


class Output(NamedTuple):
    """One of a node's arrays. A function that returns a tuple makes several."""

    node: Node
    position: int = 0

    @property
    def dtype(self) -> DType:
        return self.node.dtypes[self.position]


class Scalar(NamedTuple):
    """A number that is given to every element's call."""

    dtype: DType
    parts: tuple[Real, ...]

    @staticmethod
    def of(value: Any, dtype: DType) -> Scalar:
        return Scalar(dtype, tuple(words_in(value, dtype)))


class Call(NamedTuple):
    """A traced function, with the values that it had captured when it was recorded."""

    traced: Traced
    captured: tuple[Real | Output, ...]


class Elementwise(NamedTuple):
    """Each element is `call(*indices, *operands)`, where the indices run over `space`."""

    call: Call
    operands: tuple[Output | Scalar, ...]
    space: Shape = ()


class Collective(NamedTuple):
    """Arrays that are made from all the elements of some operands of one shape, as a sum is."""

    algorithm: Callable[[Any], tuple[Buffer, ...]]
    """Launches the kernels for a `jobs.Job`, whose plan has an output for each operand."""
    operands: tuple[Output, ...]
    call: Call | None = None


class Ready(NamedTuple):
    buffers: tuple[Buffer, ...]


class Failed:
    """Shared by every node that needed the failed one, so that the error is reported once."""

    def __init__(self, error: Callable[[], BaseException]) -> None:
        self.error = error


Recipe = Elementwise | Collective


class Node:
    __slots__ = (
        "device",
        "dtypes",
        "fused",
        "origin",
        "shape",
        "shared",
        "size",
        "state",
        "weight",
    )

    def __init__(
        self,
        shape: Shape,
        dtypes: tuple[DType, ...],
        state: Recipe | Ready,
        device: Device | None = None,
        origin: Span | None = None,
    ) -> None:
        self.shape, self.dtypes, self.device, self.origin = shape, dtypes, device, origin
        self.size = math.prod(shape)
        self.state: Recipe | Ready | Failed = state
        """Replaced in one step, so threads that run a node at the same time both succeed."""
        self.weight = 0
        """How much code has yet to run for this one, its own included."""
        self.shared = False
        """Whether anything but its own `Array` has been given it."""
        self.fused = False
        """Whether its elements have been computed inside another node's kernel."""


class Handle(DeviceArray):
    """The part of an `Array` that the graph needs."""

    __slots__ = ("_output", "dtype", "shape")

    def __init__(self, output: Output) -> None:
        self._output, self.shape, self.dtype = output, output.node.shape, output.dtype


def share(handle: Handle) -> Output:
    """An array's place in the graph, for something that will keep it."""
    handle._output.node.shared = True
    return handle._output


def holding(data: HostArray, volatile: bool = False) -> Output:
    """A node whose elements are in the memory of a contiguous NumPy array."""
    return Output(Node(data.shape, (data.dtype,), Ready((Buffer.holding(data, volatile),))))
