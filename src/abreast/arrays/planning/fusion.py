"""Writing a tape's items as a plan and its arguments, with each common subexpression once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence

from abreast.arrays.graph import Output, Scalar
from abreast.arrays.planning.tapes import Input, Item, Listing, Slot
from abreast.frontend.tracing.specs import NumberSpec
from abreast.patterns.jobs import Real
from abreast.patterns.plans import Compute, Given, Read, Step, StepResult, Table


class Fuser:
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
