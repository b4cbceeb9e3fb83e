"""Rolling the iterations of a Python loop back into one loop of a kernel, the innermost first.

Take one operand of one instruction, in all the iterations. It can be rolled if it is always the
same value, if it is always a number, or if it is always what a certain instruction gave so many
iterations earlier. The numbers go into a table, and the earlier results into variables.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from abreast.arrays.graph import Node, Output, Ready, Scalar, Whole
from abreast.arrays.planning.cutting import fits_a_kernel
from abreast.arrays.planning.repeats import Repeat, has_duplicates, repeats
from abreast.arrays.planning.tapes import Input, Item, Iterations, Listing, last_uses
from abreast.arrays.sites import Site
from abreast.frontend.tracing.specs import IndexSpec, NumberSpec
from abreast.frontend.tracing.values import INT64, DType, words_of
from abreast.patterns.compiling import Column, trace_own
from abreast.patterns.plans import Compute, Formula, Loop, StepResult, work_of
from abreast.patterns.strided_access import listed

_MAX_LAG = 4
COUNTER = np.dtype(np.int32)


class Irregular(Exception):
    """Raised for iterations that are not those of one loop."""


def roll(items: list[Item], wanted: Sequence[Output]) -> list[Item]:
    listings: dict[DType, Listing] = {}
    innermost = True
    while has_duplicates(items):
        rolled = _Pass(items, wanted, listings).run(innermost)
        if len(rolled) == len(items) and not innermost:
            break
        items, innermost = rolled, len(rolled) < len(items)
    return items


class _Pass:
    def __init__(
        self, items: list[Item], wanted: Sequence[Output], listings: dict[DType, Listing]
    ) -> None:
        self._items, self._listings = items, listings
        self._last_use = last_uses(items, wanted)

    def run(self, innermost: bool) -> list[Item]:
        result: list[Item] = []
        done = 0
        for repeat in repeats(self._items, innermost):
            if repeat.start >= done and fits_a_kernel(self._items[repeat.iteration(0)]):
                for start, end, loop in self._loops(repeat):
                    result += [*self._items[done:start], loop.item(self._listings)]
                    done = end
        return result + self._items[done:]

    def _loops(self, repeat: Repeat) -> Iterable[tuple[int, int, Recurrence]]:
        """The loops of a repeat: one for all of it if possible, or one for each regular stretch."""
        if last := _finished_iteration(self._items, repeat):
            iteration, present = last
            if loop := self._attempt(repeat, iteration, present):
                yield repeat.start, repeat.end + present, loop
                return
        if loop := self._attempt(repeat):
            yield repeat.start, repeat.end, loop
            return
        while repeat.trips > 1:
            stretch = repeat._replace(trips=self._regular_trips(repeat))
            if loop := self._attempt(stretch):
                yield stretch.start, stretch.end, loop
            repeat = Repeat(stretch.end, repeat.period, repeat.trips - stretch.trips)

    def _regular_trips(self, repeat: Repeat) -> int:
        def fails(trips: int) -> bool:
            return trips > repeat.trips or not self._attempt(repeat._replace(trips=trips))

        trips = 1
        while not fails(2 * trips):
            trips *= 2
        return trips + bisect.bisect(range(trips + 1, 2 * trips), False, key=fails)

    def _attempt(
        self, repeat: Repeat, last: Sequence[Item] = (), present: int = 0
    ) -> Recurrence | None:
        iterations, end = [*self._items[repeat.start : repeat.end], *last], repeat.end + present
        if len(iterations) < 2 * repeat.period:
            return None
        last_use = self._last_use.get
        escaping = [x for item in iterations for x in item.outputs if last_use(x, 0) >= end]
        try:
            return Recurrence(iterations, repeat.period, escaping)
        except Irregular:
            return None


def _finished_iteration(items: list[Item], repeat: Repeat) -> tuple[list[Item], int] | None:
    """Make up what a last iteration lacks because only the next would have used it, if harmless.

    Return the iteration, and how many of its items are real.
    """
    before, real = items[repeat.iteration(repeat.trips - 1)], dict[int, Item]()
    following = iter(items[repeat.iteration(repeat.trips)])
    candidate = next(following, None)
    for position, model in enumerate(before):
        if candidate and candidate.token == model.token:
            real[position], candidate = candidate, next(following, None)
    missing = [model for position, model in enumerate(before) if position not in real]
    if not (real and all(map(_is_harmless, missing))):
        return None
    if repeat.trips == 1 and not (_cost(missing) <= _cost(real.values()) and _recurs(before[0])):
        return None
    later: dict[Input, Input] = {}
    for position, item in real.items():
        pairs = zip(before[position].inputs, item.inputs, strict=True)
        later |= {old: new for old, new in pairs if isinstance(old, Output)}
    iteration = []
    for position, model in enumerate(before):
        item = real.get(position) or model._replace(
            inputs=tuple([later.get(x, x) for x in model.inputs]),
            outputs=[Output(Node((), (x.dtype,), Ready(()))) for x in model.outputs],
        )
        later.update(zip(model.outputs, item.outputs, strict=True))
        iteration.append(item)
    return iteration, len(real)


def _recurs(item: Item) -> bool:
    """Whether an item is in a loop, and is not merely a helper's that is called twice."""
    return not isinstance(item.origin, Site) or item.origin.is_in_a_loop


def _is_harmless(item: Item) -> bool:
    if not isinstance(item.operation, Formula) or any(type(x) is Whole for x in item.inputs):
        return False
    return not (item.operation.traced.faults or item.operation.traced.work.loops)


def _cost(items: Iterable[Item]) -> int:
    return sum(work_of(item.operation).cost for item in items)


Result = tuple[int, int]
"""An instruction of the body, and which of its outputs."""
Variable = tuple[Result, tuple[Input, ...]]
"""The result that a variable follows, and its values before the loop, the latest first.

It is as many iterations behind as there are such values.
"""


class Recurrence:
    """Some iterations of a loop, as one body and its variables. It may raise `Irregular`."""

    def __init__(self, items: list[Item], period: int, escaping: Sequence[Output]) -> None:
        self.instances = [items[position::period] for position in range(period)]
        self.trips = len(items) // period
        self._made: dict[Input, tuple[Result, int]] = {
            output: ((position % period, index), position // period)
            for position, item in enumerate(items)
            for index, output in enumerate(item.outputs)
        }
        self.variables: dict[Variable, int] = {}
        self.operands = [
            [self._operand(column) for column in zip(*[x.inputs for x in each], strict=True)]
            for each in self.instances
        ]
        if not self.variables:  # It is no loop, but one expression with two like parts.
            raise Irregular
        self.escapes = {self._last_value(output): output for output in escaping}

    def _operand(self, column: tuple[Input, ...]) -> Variable | list[Input]:
        """An operand: a result of this iteration, a variable, or a list of one value or of all."""
        last = column[-1]
        if last in self._made:
            (instruction, index), iteration = self._made[last]
            lag = self.trips - 1 - iteration
            made = [x.outputs[index] for x in self.instances[instruction][: iteration + 1]]
            first = column[:lag][::-1]
            if lag > _MAX_LAG or [*column[lag:]] != made or any(x in self._made for x in first):
                raise Irregular
            return self._variable((instruction, index), first)
        if column.count(last) == len(column):
            return [last]
        if all(type(x) is Scalar for x in column):
            return [*column]
        raise Irregular

    def _variable(self, result: Result, first: tuple[Input, ...]) -> Variable:
        for lag in range(1, len(first) + 1):
            self.variables.setdefault((result, first[:lag]), len(self.variables))
        return result, first

    def _last_value(self, output: Output) -> int:
        """The variable that ends up holding a value."""
        result, iteration = self._made[output]
        if (lag := self.trips - iteration) > _MAX_LAG:
            raise Irregular
        known = [first for each, first in self.variables if each == result and len(first) <= lag]
        first = max(known, key=len, default=())
        unread = (Scalar(output.dtype, (False,) * len(words_of(output.dtype))),) * lag
        return self.variables[self._variable(result, (first + unread)[:lag])]

    def item(self, listings: dict[DType, Listing]) -> Item:
        body = _Body(len(self.variables), listings)
        placed: list[int] = []

        def source(operand: Variable | list[Input]) -> StepResult:
            if isinstance(operand, list):
                return body.invariant(operand[0]) if len(operand) == 1 else body.listed(operand)
            (instruction, index), first = operand
            return (0, 1 + self.variables[operand]) if first else (placed[instruction], index)

        for instances, operands in zip(self.instances, self.operands, strict=True):
            placed.append(body.add(instances[0].operation, tuple(map(source, operands))))
        following = tuple([source((result, first[:-1])) for result, first in self.variables])
        loop = Loop(tuple(body.steps), frozenset(body.invariant_steps), following)
        initial = [first[-1] for _, first in self.variables]
        inputs = (Scalar(COUNTER, (self.trips,)), *initial, *body.invariants)
        outputs = [
            self.escapes.get(number) or Output(Node((), (self._dtype(result),), Ready(())))
            for (result, _), number in self.variables.items()
        ]
        first = [instances[0] for instances in self.instances]
        token = first[0].token, loop
        return Item(token, loop, inputs, outputs, first[0].serial, Iterations(self.trips, first))

    def _dtype(self, result: Result) -> DType:
        instruction, index = result
        return self.instances[instruction][0].outputs[index].dtype


class _Body:
    def __init__(self, variables: int, listings: dict[DType, Listing]) -> None:
        self._variables, self._listings = variables, listings
        self.steps: list[Compute] = []
        self.invariants: list[Input] = []
        self.invariant_steps: set[int] = set()

    def add(self, operation: Formula | Loop, inputs: tuple[StepResult, ...]) -> int:
        self.steps.append(Compute(operation, inputs))
        if all(s in self.invariant_steps if s else i > self._variables for s, i in inputs):
            self.invariant_steps.add(len(self.steps))
        return len(self.steps)

    def invariant(self, value: Input) -> StepResult:
        """Add an invariant. Numbers are not shared, or the plan would depend on which are equal."""
        others = [None if isinstance(x, Scalar) else x for x in self.invariants]
        if value not in others:
            self.invariants.append(value)
        return 0, 1 + self._variables + [*others, value].index(value)

    def listed(self, column: Sequence[Input]) -> StepResult:
        scalars = [x for x in column if isinstance(x, Scalar)]
        dtype = scalars[0].dtype
        listing = self._listings.setdefault(dtype, Listing(dtype))
        start = Scalar(INT64, (len(listing.words) // len(scalars[0].parts),))
        listing.words += [word for scalar in scalars for word in scalar.parts]
        inputs = self.invariant(listing), self.invariant(start), (0, 0)
        return self.add(_looking_up(dtype), inputs), 0


@functools.cache
def _looking_up(dtype: DType) -> Formula:
    return Formula(trace_own(listed, (Column(dtype),), (IndexSpec(), NumberSpec(COUNTER))))
