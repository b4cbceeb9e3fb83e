"""Gathering a chain of elementwise nodes into one `Plan`, so that none needs an array of its own.

A plan holds only structure and types, and is the key to its kernel. Sizes, numbers and buffers go
into a list of arguments, in the order in which `kernels` declares their parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from abreast.arrays.graph import Call, Elementwise, Node, Output, Scalar, Shape
from abreast.backends.device import Device
from abreast.capture.specs import NumberSpec
from abreast.capture.tracing import Traced
from abreast.capture.values import DType
from abreast.ir.nodes import Fault
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument

Source = tuple[int, int]
"""A step of the plan, and which of its results."""


class Read(NamedTuple):
    """An array with an element for each position."""

    dtype: DType


class Broadcast(NamedTuple):
    """A smaller array."""

    dtype: DType
    axes: tuple[int, ...]
    """Those of the index space along which it varies."""


class Given(NamedTuple):
    """A number that is the same at every position."""

    spec: NumberSpec


class Compute(NamedTuple):
    traced: Traced
    indexed: bool
    inputs: tuple[Source, ...]


Step = Read | Broadcast | Given | Compute


class Plan(NamedTuple):
    rank: int
    """Of the index space, or 0 if no step needs indices."""
    steps: tuple[Step, ...]
    outputs: tuple[Source, ...]


class Fuser:
    def __init__(
        self, shape: Shape, device: Device | None, run: Callable[[Output], Buffer]
    ) -> None:
        self._shape, self._device, self._run = shape, device, run
        self._space: Shape = ()
        self._steps: list[Step] = []
        self._arguments: list[Argument] = []
        self.computed: dict[Node, int] = {}
        self._read: dict[Output, int] = {}

    def author_of(self, fault: Fault) -> Node | None:
        """The node whose function has the check that failed."""
        for node, position in self.computed.items():
            step = self._steps[position]
            if isinstance(step, Compute) and fault in step.traced.faults:
                return node
        return None

    def finish(self, outputs: Iterable[Source]) -> tuple[Plan, list[Argument]]:
        outputs = tuple(outputs)
        return Plan(len(self._space), tuple(self._steps), outputs), [*self._space, *self._arguments]

    def captured(self, call: Call) -> list[Argument]:
        return [self._run(x) if isinstance(x, Output) else x for x in call.captured]

    def compute(self, node: Node, recipe: Elementwise) -> int:
        self._space = self._space or self._space_of(recipe)
        sources = tuple([self.source(operand) for operand in recipe.operands])
        step = Compute(recipe.call.traced, bool(recipe.space), sources)
        self.computed[node] = self._add(step, self.captured(recipe.call))
        return self.computed[node]

    def source(self, operand: Output | Scalar) -> Source:
        if isinstance(operand, Scalar):
            return self._add(Given(NumberSpec(operand.dtype)), operand.parts), 0
        node, recipe = operand.node, operand.node.state
        if node in self.computed:
            return self.computed[node], operand.position
        if isinstance(recipe, Elementwise) and self._fuses(node, recipe):
            return self.compute(node, recipe), operand.position
        if operand not in self._read:
            self._read[operand] = self._add(self._reader(operand), [self._run(operand)])
        return self._read[operand], 0

    def _add(self, step: Step, arguments: Iterable[Argument]) -> int:
        self._steps.append(step)
        self._arguments += arguments
        return len(self._steps) - 1

    def _fuses(self, node: Node, recipe: Elementwise) -> bool:
        """What is broadcast, or wanted a second time, is cheaper to store than to compute again."""
        wanted_again = node.fused and any(isinstance(x, Output) for x in recipe.operands)
        if wanted_again or node.device is not self._device or node.shape != self._shape:
            return False
        return not self._space or self._space_of(recipe) in ((), self._space)

    def _space_of(self, recipe: Elementwise) -> Shape:
        """The index space that a recipe needs: its own, or the one that it broadcasts to."""
        for operand in recipe.operands:
            if isinstance(operand, Output) and operand.node.shape not in (self._shape, ()):
                return self._shape
        return recipe.space

    def _reader(self, operand: Output) -> Step:
        shape = operand.node.shape
        if shape == self._shape:
            return Read(operand.dtype)
        first = len(self._shape) - len(shape)
        axes = (axis for axis, length in enumerate(shape, first) if length == self._shape[axis])
        return Broadcast(operand.dtype, tuple(axes))
