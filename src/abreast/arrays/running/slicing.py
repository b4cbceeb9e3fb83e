"""Making a job of some of another's positions, with only the parts of arrays that those read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from abreast.arrays.memory.layouts import Layout
from abreast.backends.device import Device
from abreast.frontend.tracing.values import words_of
from abreast.patterns.jobs import Assembly, Divisible, Job
from abreast.patterns.plans import Compute, Given, Plan, Read, Table, formulas
from abreast.runtime.launching import Argument
from abreast.runtime.memory import shards
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.streaming import Downloads, Task
from abreast.runtime.placement.splitting import Piece

Reads = Mapping[Buffer, Sequence[Layout]]
"""Where each position of a job reads, in each buffer that has only strided reads."""
Input = tuple[Buffer, Sequence[Layout]]
"""A buffer that can be cut, with its strided reads, or with none if it is read by position."""


class Cutter:
    """A job, ready to be cut into pieces."""

    def __init__(self, job: Job, algorithm: Divisible, reads: Reads) -> None:
        self.job, self.algorithm = job, algorithm
        self._plan = job.plan._replace(partial=_uses_positions(job.plan))
        self._steps = [*_with_arguments(job.plan, job.arguments)]
        self._inputs: dict[int, Input] = {}
        whole = [x for x in job.captured if type(x) is Buffer]
        for number, (step, (given, *_)) in enumerate(self._steps):
            if type(given) is not Buffer:
                continue
            if isinstance(step, Read) or given in reads:
                self._inputs[number] = given, () if isinstance(step, Read) else reads[given]
            else:
                whole.append(given)
        self.inputs = [*self._inputs.values()]
        self.fixed_bytes = sum([buffer.nbytes for buffer in whole])
        """The bytes of the arrays that every piece needs all of."""

    def read_bytes(self, count: int) -> int:
        """About what a piece of so many elements reads of `inputs`."""
        return sum([widest(layouts, count) * x.dtype.itemsize for x, layouts in self.inputs])

    def made_bytes(self, count: int) -> int:
        return self.algorithm.result_bytes(self.job._replace(size=count))

    def assembly(self, devices: Iterable[Device]) -> Assembly:
        """The collector of the pieces that some devices will run."""
        nearest = min(devices, key=lambda device: bool(device.memory))
        return self.algorithm.assembly(self.job._replace(device=nearest))

    def tasks(
        self, device: Device, piece: Piece, launch: Callable[[int, Job], Downloads]
    ) -> list[Task]:
        """The tasks that give `launch` a piece's first position and its job.

        What is left over from whole grains is a job of its own.
        """
        start, stop = piece
        edge = stop - (stop - start) % self.algorithm.grain
        pieces = [(low, high) for low, high in ((start, edge), (edge, stop)) if low < high]
        return [self._task(device, low, high, launch) for low, high in pieces]

    def _task(
        self, device: Device, start: int, stop: int, launch: Callable[[int, Job], Downloads]
    ) -> Task:
        reaches = {number: reach(x[1], start, stop) for number, x in self._inputs.items()}

        def launch_on(parts: Sequence[Buffer]) -> Downloads:
            arguments, unused = self.job.arguments[: self._plan.rank], iter(parts)
            arguments += [start] * self._plan.partial
            for number, (step, given) in enumerate(self._steps):
                arguments += [next(unused)] if number in reaches else given
                if isinstance(step, Table):
                    arguments.append(reaches.get(number, [0])[0] * len(words_of(step.dtype)))
            changes = {"device": device, "plan": self._plan, "arguments": arguments}
            return launch(start, self.job._replace(size=stop - start, **changes))  # type: ignore[arg-type]

        parts = [shards.part(self._inputs[n][0], *reaches[n], device) for n in reaches]
        return Task(parts, launch_on)


def _with_arguments(
    plan: Plan, arguments: Sequence[Argument]
) -> Iterator[tuple[object, Sequence[Argument]]]:
    start = plan.rank
    for step in plan.steps:
        if not isinstance(step, Compute):
            count = len(words_of(step.spec.dtype)) if isinstance(step, Given) else 1
            yield step, arguments[start : start + count]
            start += count


def _uses_positions(plan: Plan) -> bool:
    has_tables = any(isinstance(step, Table) for step in plan.steps)
    return bool(plan.rank) or has_tables or any(formula.rank for formula in formulas(plan.steps))


def widest(layouts: Sequence[Layout], count: int) -> int:
    """The most elements that so many positions span. Reads are furthest apart at one end."""
    size = layouts[0].size if layouts else count
    ends = reach(layouts, 0, count), reach(layouts, size - count, size)
    return max([high - low for low, high in ends])


def reach(layouts: Sequence[Layout], start: int, stop: int) -> Piece:
    """Bounds on the elements that some layouts have at some positions."""
    if not layouts:
        return start, stop
    lows, highs = zip(*[_reach_of_one(layout, start, stop) for layout in layouts], strict=True)
    return min(lows), max(highs)


def _reach_of_one(layout: Layout, start: int, stop: int) -> Piece:
    low = high = layout.offset
    is_within_one = True
    for axis, stride in enumerate(layout.strides):
        inner, length = math.prod(layout.shape[axis + 1 :]), layout.shape[axis]
        first, last = start // inner % length, (stop - 1) // inner % length
        ends = (first * stride, last * stride) if is_within_one else (0, (length - 1) * stride)
        low, high = low + min(ends), high + max(ends)
        is_within_one = is_within_one and first == last
    return low, high + 1
