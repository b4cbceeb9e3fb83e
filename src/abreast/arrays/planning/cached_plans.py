"""What planning makes of a tape, kept for every later tape of the same structure.

Planning is shown slots in the place of numbers, so no plan can depend on their values.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.graph import Node, Output, Scalar
from abreast.arrays.planning.cutting import stages
from abreast.arrays.planning.rolling import roll
from abreast.arrays.planning.tapes import Input, Item, Iterations, Listing, Slot, Tape
from abreast.arrays.sites import Site
from abreast.frontend.tracing.specs import NumberSpec
from abreast.frontend.tracing.values import words_of
from abreast.patterns.jobs import Real
from abreast.patterns.plans import Compute, Given, Plan, Read, Step, StepResult, Table
from abreast.runtime.launching import Argument
from abreast.runtime.memory.buffers import Buffer

_LONG_TAPE = 128


class Rolled(NamedTuple):
    trips: int
    body: Outline


Outline = tuple[Site | Rolled | None, ...]
"""Where the program wrote each step."""


class CachedPlan:
    """The steps of one kernel, and how to find its arguments among a tape's values."""

    def __init__(self, tape: Tape, items: Sequence[Item]) -> None:
        fuser, works = Fuser(tape.slots), [x.call.traced.work for x in tape.nodes.values()]
        self.outputs = fuser.fuse(items, tape.wanted)
        self.steps = tuple(fuser.steps)
        self.operations = tuple([item.operation for item in items])
        self.outline = _outline(items)
        self.cost = sum([work.cost for work in works])
        """The additions for one element, with each iteration of a rolled loop counted."""
        self.has_own_loops = any(work.loops for work in works)
        self.warm: dict[Hashable, Any] = {}
        """What has been kept of its runs on the CPU, by all else that those depend on."""
        self.plan = functools.cache(functools.partial(_plan, self.steps, self.outputs))
        """Gives the plan for a rank, `fastmath`, and whether rows are narrow."""
        self._arguments = fuser.arguments
        self._is_direct = self._arguments == [*map(Slot, range(len(tape.values)))]

    def arguments(self, values: list[Any]) -> list[Argument]:
        """The steps' arguments, from a tape's values."""
        if self._is_direct:
            return values
        return [values[x.place] if type(x) is Slot else _made(x, values) for x in self._arguments]


def _plan(
    steps: tuple[Step, ...],
    outputs: tuple[StepResult, ...],
    rank: int,
    fastmath: bool,
    narrow: bool,
) -> Plan:
    return Plan(rank, steps, outputs, fastmath, narrow=narrow)


def cached_plan(tape: Tape) -> CachedPlan | list[list[Node]]:
    """A tape's plan, or else the stages to run before what is left is fit for one kernel."""
    kept = (_kept_of_long if len(tape.nodes) > _LONG_TAPE else _kept_of_short)(tape.structure())
    if not kept:
        items = roll(tape.items(), tape.wanted)
        if cuts := stages(items, tape.wanted):
            return cuts
        kept.append(CachedPlan(tape, items))
    return kept[0]


def _place_for(structure: Hashable) -> list[CachedPlan]:
    """A place for a structure's plan, empty until a tape has proved fit for one kernel."""
    return []


_kept_of_short = functools.lru_cache(maxsize=1024)(_place_for)
_kept_of_long = functools.lru_cache(maxsize=4)(_place_for)


def _made(argument: Real | Slot | Listing, values: Sequence[Any]) -> Argument:
    if not isinstance(argument, Listing):
        return values[argument.place] if isinstance(argument, Slot) else argument
    words = [_made(word, values) for word in argument.words]
    return Buffer.holding(np.array(words, words_of(argument.dtype)[0].dtype).view(argument.dtype))


def _outline(items: Sequence[Item]) -> Outline:
    origins = (item.origin for item in items)
    return tuple(
        [Rolled(x.trips, _outline(x.first)) if isinstance(x, Iterations) else x for x in origins]
    )


class Fuser:
    """A writer of a tape's items as steps and arguments, with each common subexpression once."""

    def __init__(self, slots: Mapping[Input, int]) -> None:
        self._slots = slots
        self.steps: list[Step] = []
        self.arguments: list[Real | Slot | Listing] = []
        self._sources: dict[Input, StepResult] = {}
        self._computed: dict[Hashable, int] = {}

    def fuse(self, items: Sequence[Item], wanted: Sequence[Output]) -> tuple[StepResult, ...]:
        """Return where the wanted values are. Those that are stored are the first steps."""
        made = {output for item in items for output in item.outputs}
        for output in wanted:
            if output not in made:
                self._source(output)
        for item in items:
            step = self._compute(item)
            for index, output in enumerate(item.outputs):
                self._sources[output] = step, index
        return tuple(map(self._source, wanted))

    def _compute(self, item: Item) -> int:
        inputs = tuple([x if type(x) is Scalar else self._source(x) for x in item.inputs])
        if (step := self._computed.get((item.operation, inputs))) is None:
            sources = tuple([self._source(x) if isinstance(x, Scalar) else x for x in inputs])
            step = self._add(Compute(item.operation, sources), ())
            self._computed[item.operation, inputs] = step
        return step

    def _source(self, value: Input) -> StepResult:
        if isinstance(value, Scalar):
            return self._add(Given(NumberSpec(value.dtype)), value.parts), 0
        if (source := self._sources.get(value)) is None:
            step = Read(value.dtype) if isinstance(value, Output) else Table(value.dtype)
            argument = value if isinstance(value, Listing) else Slot(self._slots[value])
            source = self._sources[value] = self._add(step, [argument]), 0
        return source

    def _add(self, step: Step, arguments: Iterable[Real | Slot | Listing]) -> int:
        self.steps.append(step)
        self.arguments += arguments
        return len(self.steps) - 1
