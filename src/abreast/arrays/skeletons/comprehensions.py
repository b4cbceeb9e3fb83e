"""The `fromiter` skeleton: a generator expression, taken apart and run as an array.

While its `for` clauses are independent, their positions form a rectangle that the kernel walks. A
clause that depends on an earlier one, or an `if`, makes the rectangle ragged; then the positions
that exist are listed, by a scan or a filter, and the elements are mapped over that list.
"""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Iterable
from typing import Any

from abreast.arrays.array import Array, ArrayIterator
from abreast.arrays.columns import arranged, selected, spec_of
from abreast.arrays.graph import Collective, Elementwise, Output
from abreast.arrays.memory import intake
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.running import execution
from abreast.errors import ConfigError, OutOfMemoryError, a_kind_of
from abreast.frontend.tracing.generators import Comprehension, Converted, Goal, OpenGenerator
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, PartialSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import INT64, DType
from abreast.ir.types import MAX_SIZE
from abreast.patterns import positions
from abreast.patterns.jobs import Driver, Shape
from abreast.patterns.scan.driver import addition, grand_total, scan_job
from abreast.runtime import floating_point
from abreast.runtime.launching import Queue


def fromiter(generator: Iterable[Any], /, dtype: Any = None) -> Any:
    """Return the flat array of a generator expression's elements, computed side by side.

    It may have several `for`s, over ranges, arrays, lists, `bytes`, `zip`, `enumerate` and
    `reversed`. If the elements are tuples, the result is a tuple of arrays. With `dtype`, they are
    converted as by `numpy.fromiter`.
    """
    with Recording() as recording:
        if not isinstance(generator, types.GeneratorType):
            cause = f"fromiter needs a generator expression, not {a_kind_of(generator)}"
            raise ConfigError(cause, remedy="Write `f(x) for x in xs`, or use ab.asarray.")
        wanted = None if dtype is None else intake.device_dtype(dtype)
        outputs, element, _ = record(recording, generator, wanted)
        recording.settle(outputs[0].node)
        return arranged(element, iter(outputs))


def record(
    recording: Recording, generator: types.GeneratorType[Any, Any, Any], dtype: DType | None
) -> Columns:
    opened = OpenGenerator(generator, {ArrayIterator: _remaining})
    generator.close()
    opened.traps, element = floating_point.traps(), Goal("element", encoder=Converted(dtype))
    return Clauses(recording, opened, element=element).compute(element)


def _remaining(iterator: ArrayIterator) -> Array:
    return iterator.array[iterator.position :] if iterator.position else iterator.array


class Clauses:
    """Where each element stands in the clauses so far: a rectangle, or a list for each clause."""

    def __init__(
        self,
        recording: Recording,
        opened: Comprehension,
        most: int = MAX_SIZE,
        element: Goal | None = None,
    ) -> None:
        self._recording, self._opened, self._most = recording, opened, most
        self._space: Shape = ()
        self._lists: Columns | None = None
        for clause, length in enumerate(opened.lengths):
            if length is None:
                self.extend_ragged(Goal("length", clause))
            else:
                self.extend(length)
            if opened.filtered[clause]:
                self.keep(self._test(clause, element))

    def _test(self, clause: int, element: Goal | None) -> Goal:
        """A clause's test. It tries the element too, if that can fail and a later test can hang."""
        test, positions = Goal("test", clause), clause + 1
        if element and positions == len(self._opened.lengths):
            has_loops = self._opened.trace(test, positions).work.loops
            if has_loops and self._opened.trace(element, positions).faults:
                return element._replace(what="trial", clause=clause)
        return test

    def compute(self, goal: Goal) -> Columns:
        lists = self._lists.outputs if self._lists else ()
        traced = self._opened.trace(goal, len(lists or self._space))
        call = self._recording.call(traced, self._opened.reflector)
        return self._record(Elementwise(call, lists, () if lists else self._space), self._space)

    def extend(self, length: int) -> None:
        if self._lists:
            space = (*self._space, length)
            self._list(self._tabulate(positions.in_equal_rows, space, self._parents()))
        else:
            self._space += (length,)

    def extend_ragged(self, goal: Goal) -> None:
        parents, lengths = self._parents(), self.compute(goal)
        if lengths.shape == (0,):
            self.extend(0)
            return
        recipe = Collective(Driver(scan_job, (addition(INT64, True),)), lengths.outputs)
        ends = Output(self._recording.node(lengths.shape, recipe, (INT64,)))
        count = grand_total(Queue(), execution.read(ends))
        near = self._tabulate(positions.landmark, (count // positions.STRIDE + 2,), Array(ends))
        given = parents, Array(ends), Array(near.outputs[0])
        self._list(self._tabulate(positions.in_ragged_rows, (count,), *given))

    def keep(self, goal: Goal) -> None:
        self._list(selected(self._recording, self._listed(), self.compute(goal).outputs[0]))

    def _list(self, lists: Columns) -> None:
        self._lists, self._space = lists, lists.shape

    def _listed(self) -> Columns:
        return self._lists or self._tabulate(positions.in_rectangle, self._space)

    def _parents(self) -> tuple[Array, ...]:
        return tuple(map(Array, self._listed().outputs))

    def _tabulate(self, function: Callable[..., object], space: Shape, *given: object) -> Columns:
        """`function(*given, *indices)`, as flat arrays."""
        reflector = Reflector()
        spec = PartialSpec(KnownSpec(function), tuple(map(reflector.spec, given)))
        call = self._recording.call(trace_call(spec, (IndexSpec(),) * len(space)), reflector)
        return self._record(Elementwise(call, (), space), space)

    def _record(self, recipe: Elementwise, space: Shape) -> Columns:
        if (count := math.prod(space)) > self._most:
            raise OutOfMemoryError(f"{count:,} elements are too large a job", remedy="Take fewer.")
        node = self._recording.node((count,), recipe)
        return Columns(tuple(node.outputs), spec_of(recipe.call.traced.result), node.shape)
