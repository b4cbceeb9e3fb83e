"""Writing a tape's items as a plan and its arguments, with each common subexpression once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from abreast.arrays.graph import Output, Scalar, Whole
from abreast.arrays.planning.plans import Compute, Given, Read, Source, Step, Table
from abreast.arrays.planning.tapes import Input, Item, Listing
from abreast.capture.specs import NumberSpec
from abreast.capture.values import words_of
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument


class Fuser:
    def __init__(self, buffer_of: Callable[[Output], Buffer]) -> None:
        self._buffer_of = buffer_of
        self.steps: list[Step] = []
        self.arguments: list[Argument] = []
        self._sources: dict[Input, Source] = {}
        self._computed: dict[Hashable, int] = {}

    def fuse(self, items: Sequence[Item], wanted: Sequence[Output]) -> tuple[Source, ...]:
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

    def _source(self, value: Input) -> Source:
        if isinstance(value, Scalar):
            return self._add(Given(NumberSpec(value.dtype)), value.parts), 0
        if (source := self._sources.get(value)) is None:
            if isinstance(value, Listing):
                words = np.array(value.words, words_of(value.dtype)[0].dtype)
                buffer = Buffer.holding(words.view(value.dtype))
            else:
                buffer = self._buffer_of(value.output if isinstance(value, Whole) else value)
            step = Read(buffer.dtype) if isinstance(value, Output) else Table(buffer.dtype)
            source = self._sources[value] = self._add(step, [buffer]), 0
        return source

    def _add(self, step: Step, arguments: Iterable[Argument]) -> int:
        self.steps.append(step)
        self.arguments += arguments
        return len(self.steps) - 1
