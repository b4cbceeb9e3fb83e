"""Running a job on the CPU through the native entry, once its driver has become a program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from abreast.arrays.graph import Collective, Whole, captured_by
from abreast.backends.device import Device, slots
from abreast.frontend.tracing.values import words_of
from abreast.ir.kernel.nodes import Var
from abreast.ir.types import I64, Type
from abreast.patterns.jobs import Algorithm, Job
from abreast.patterns.plans import Compute, Given
from abreast.runtime import registry
from abreast.runtime.entry.sites import LaunchSite
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import placing

_MOST_TRACED = 2**24
"""The additions and bytes of a job beside which a driver's own time is nothing."""


class WarmJob:
    """The programs of one algorithm on one plan. They take packed numbers, and then buffers."""

    def __init__(
        self, job: Job, cost: int, has_loops: bool, collectives: Sequence[Collective]
    ) -> None:
        """`cost` and `has_loops` are those of computing an element."""
        types = [I64, *_parameter_types(job, collectives)]
        self._numbers = [position for position, type in enumerate(types) if type]
        self._buffers = [position for position, type in enumerate(types) if not type]
        self._types = [*filter(None, types)]
        self._pack, self._site = slots(map(Var, self._types)).pack, LaunchSite()
        works = [recipe.call.traced.work for recipe in collectives if recipe.call]
        self._weight = cost + sum(work.cost for work in works) + 8 * len(self._buffers) + 8
        self._has_loops = has_loops or any(work.loops for work in works)
        self._largest_unplaced = 0 if self._has_loops else placing.TINY // self._weight

    def run(
        self, device: Device | None, size: int, arguments: list[Any], captured: list[Any]
    ) -> tuple[Buffer, ...] | Literal[False] | None:
        """Run a job. Return None if no program is for it, and False if one has given up."""
        if device:
            if device.name != "cpu":
                return None
        elif size > self._largest_unplaced and not registry.lacks_gpus():
            return None
        given: tuple[Any, ...] = size, *arguments, *captured
        numbers = self._pack(*map(given.__getitem__, self._numbers))
        results = self._site.enter(numbers, *[given[i]._host for i in self._buffers])
        return results and (*map(Buffer.holding, results),)

    def traced(self, job: Job, algorithm: Algorithm) -> tuple[Buffer, ...] | None:
        """Run a job and make a program of it, if that is due. Otherwise return None."""
        given: list[Any] = [job.size, *job.arguments, *job.captured]
        is_at_hand = all(given[position].on_host for position in self._buffers)
        if job.size * self._weight > _MOST_TRACED or not is_at_hand:
            return None
        if not (trace := self._site.trace()):
            return None
        numbers = trace.packed(0, self._types, [given[position] for position in self._numbers])
        for position, number in zip(self._numbers, numbers, strict=True):
            given[position] = number
        for place, position in enumerate(self._buffers, 1):
            given[position] = trace.memory(place, given[position])
        size, end = given[0], 1 + len(job.arguments)
        trace.is_whole &= size > 0
        trace.expect(size * self._weight, self._has_loops)
        results = algorithm(
            job._replace(size=size, arguments=given[1:end], captured=given[end:], queue=trace)
        )
        self._site.add(trace, trace.box(results), 1 + len(self._buffers))
        return trace.real(results)


def _parameter_types(job: Job, collectives: Sequence[Collective]) -> Iterator[Type | None]:
    """The type of each of a job's arguments and captured values, or None for a buffer."""
    yield from [I64] * job.plan.rank
    for step in job.plan.steps:
        if not isinstance(step, Compute):
            yield from words_of(step.spec.dtype) if isinstance(step, Given) else [None]
    for value in (x for recipe in collectives for x in captured_by(recipe)):
        yield from [None] if isinstance(value, Whole) else words_of(value.dtype)
