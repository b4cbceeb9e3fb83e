"""The `fromiter` skeleton: a generator expression, taken apart and run as an array.

While its `for` clauses are independent, their positions form a rectangle that the kernel walks. A
clause that depends on an earlier one, or an `if`, makes the rectangle ragged; then the positions
that exist are listed first, and the elements are mapped over that list.
"""

from __future__ import annotations

import math
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from abreast.arrays import execution, intake
from abreast.arrays.array import Array, ArrayIterator
from abreast.arrays.graph import Elementwise, Output, Shape, holding
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.structures import arranged, spec_of
from abreast.backends.device import HostArray
from abreast.capture.generators import Goal, OpenGenerator
from abreast.capture.specs import IndexSpec
from abreast.capture.tracing import trace_call
from abreast.capture.values import DType
from abreast.errors import ConfigError


def fromiter(generator: Iterable[Any], /, dtype: Any = None) -> Any:
    """Return the flat array of a generator expression's elements, computed side by side.

    It may have several `for`s, over ranges, arrays, lists, `bytes`, `zip`, `enumerate` and
    `reversed`. If the elements are tuples, the result is a tuple of arrays. With `dtype`, they are
    converted as by `numpy.fromiter`.
    """
    with Recording() as recording:
        if not isinstance(generator, types.GeneratorType):
            cause = f"fromiter needs a generator expression, not a {type(generator).__name__}"
            raise ConfigError(cause, remedy="Write `f(x) for x in xs`, or use ab.asarray.")
        wanted = None if dtype is None else intake.device_dtype(dtype)
        outputs, element, _ = record(recording, generator, wanted)
        recording.settle(outputs[0].node)
        return arranged(element, iter(outputs))


def record(
    recording: Recording, generator: types.GeneratorType[Any, Any, Any], dtype: DType | None
) -> Columns:
    opened = OpenGenerator(generator, {ArrayIterator: _remaining})
    positions = _Positions(recording, opened)
    for clause, (length, filtered) in enumerate(zip(opened.lengths, opened.filtered, strict=True)):
        if length is None:
            positions.extend_ragged(positions.compute(Goal("length", clause)))
        else:
            positions.extend(length)
        if filtered:
            positions.keep(positions.compute(Goal("test", clause)))
    generator.close()
    recipe = positions.recipe(Goal("element", dtype=dtype))
    node = recording.node((positions.count,), recipe)
    outputs = tuple([Output(node, position) for position in range(len(node.dtypes))])
    return Columns(outputs, spec_of(recipe.call.traced.result), node.shape)


def _remaining(iterator: ArrayIterator) -> Array:
    return iterator.array[iterator.position :] if iterator.position else iterator.array


class _Positions:
    """Where each element stands in the clauses so far: a rectangle, or a list for each clause."""

    def __init__(self, recording: Recording, opened: OpenGenerator) -> None:
        self._recording, self._opened = recording, opened
        self._space: Shape = ()
        self._lists: list[HostArray] = []

    @property
    def count(self) -> int:
        return len(self._lists[0]) if self._lists else math.prod(self._space)

    def recipe(self, goal: Goal) -> Elementwise:
        spec, clauses = self._opened.spec(goal), len(self._lists or self._space)
        traced = trace_call(spec, (IndexSpec(),) * clauses)
        call = self._recording.call(traced, self._opened.reflector)
        return Elementwise(call, tuple(map(holding, self._lists)), self._space)

    def compute(self, goal: Goal) -> HostArray:
        node = self._recording.node((self.count,), self.recipe(goal))
        return execution.read(Output(node)).host()

    def extend(self, length: int) -> None:
        if self._lists:
            self.extend_ragged(np.full(self.count, length))
        else:
            self._space += (length,)

    def extend_ragged(self, lengths: HostArray) -> None:
        starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
        outer = [np.repeat(each, lengths) for each in self._listed()]
        self._space, self._lists = (), [*outer, np.arange(len(starts)) - starts]

    def keep(self, passed: HostArray) -> None:
        self._space, self._lists = (), [each[passed] for each in self._listed()]

    def _listed(self) -> list[HostArray]:
        return self._lists or [each.ravel() for each in np.indices(self._space, np.int64)]
