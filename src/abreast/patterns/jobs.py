"""A node that is about to run, and the simplest thing to do with its elements: store them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from abreast import config
from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec
from abreast.frontend.tracing.values import INT64, DType
from abreast.ir.kernel.analyses.work import Work
from abreast.patterns.compiling import Elements, columns, compile_pattern
from abreast.patterns.elementwise import store_elements
from abreast.patterns.plans import Given, Plan, Read, is_a_short_recurrence, work_of
from abreast.patterns.tiling import Tiling, steps_per_block, tile
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher, Queue
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.streaming import Downloads

DTypes = tuple[DType, ...]
Shape = tuple[int, ...]
Real = bool | int | float
Results = tuple[Buffer, ...]

_GIVEN = Plan(0, (Given(NumberSpec(INT64)),), ((0, 0),))


class Job(NamedTuple):
    """A plan with its arguments, for an algorithm to run on a device."""

    device: Device
    size: int
    """How many elements the plan has."""
    plan: Plan
    arguments: list[Argument]
    """The plan's arguments."""
    captured: list[Argument]
    """The arguments of a collective's own function."""
    dtypes: DTypes
    """The dtypes of the results."""
    queue: Queue = Queue()

    def empty(self, size: int, dtypes: Sequence[DType]) -> tuple[Buffer, ...]:
        return tuple([self.queue.empty(size, dtype, self.device) for dtype in dtypes])

    def launch(self, launcher: Launcher, blocks: int, args: Sequence[Argument]) -> None:
        self.queue.launch(launcher, blocks, args)

    def reading(self, buffers: Sequence[Buffer]) -> Job:
        """The same job, on the elements of some buffers."""
        steps = tuple([Read(buffer.dtype) for buffer in buffers])
        plan = Plan(0, steps, tuple([(step, 0) for step in range(len(steps))]))
        return self._replace(size=buffers[0].size, plan=plan, arguments=[*buffers])


Algorithm = Callable[[Job], tuple[Buffer, ...]]
"""A function that launches the kernels for a job, and returns its results."""


@dataclass(frozen=True, slots=True)
class Driver:
    """An algorithm that is a function of some constants and a job. Equal ones share a program."""

    function: Callable[..., tuple[Buffer, ...]]
    constants: tuple[Hashable, ...] = ()

    def __call__(self, job: Job) -> tuple[Buffer, ...]:
        return self.function(*self.constants, job)


class Assembly(ABC):
    """A collector of the pieces of a job, from any thread and in any order."""

    @abstractmethod
    def add(self, start: int, piece: Job) -> Downloads:
        """Launch a piece, and return what must reach the host before `result` is called."""

    @abstractmethod
    def result(self) -> Results:
        """The whole job's results, on the host."""


class Divisible(ABC):
    """An algorithm that gives the same bits when it is run in pieces."""

    grain = 1
    """The elements of which a piece has a multiple. What is left over is a piece of its own."""
    needs_branches = False
    """Whether a piece must be a power of two long, and begin at a multiple of that."""
    stores = True
    """Whether its results can be nearly as long as its elements."""

    @abstractmethod
    def __call__(self, job: Job) -> Results: ...

    @abstractmethod
    def assembly(self, job: Job) -> Assembly:
        """The collector for a job, whose device is one that takes part."""

    def result_bytes(self, job: Job) -> int:
        return job.size * sum([dtype.itemsize for dtype in job.dtypes]) * self.stores


class Sliceable(Divisible):
    """An algorithm whose pieces are jobs like the whole, and each give a slice of its results."""


@dataclass(frozen=True)
class BySlabs(Sliceable):
    """An algorithm along an axis, which can be cut at each step along the axes before that."""

    driver: Driver
    grain: int
    shrinking: int = 1
    """The elements for each result."""

    def __call__(self, job: Job) -> Results:
        return self.driver(job)

    def assembly(self, job: Job) -> Assembly:
        return Filling(job, self.driver, self.shrinking)

    def result_bytes(self, job: Job) -> int:
        return super().result_bytes(job) // self.shrinking


class Joinable(ABC):
    """An algorithm that can share one pass over the elements with others of its kind."""

    @abstractmethod
    def __call__(self, job: Job) -> tuple[Buffer, ...]: ...

    @classmethod
    @abstractmethod
    def joined(cls, *algorithms: Self) -> Self:
        """The algorithm that takes all their operands in order, and gives all their results."""


class Tiled(NamedTuple):
    """A pattern that is compiled for a tiling."""

    launcher: Launcher
    tiling: Tiling
    work: Work

    def steps(self, count: int) -> int:
        return steps_per_block(self.tiling, self.work, count, config.THREADS.get())

    def blocks(self, count: int, steps: int) -> int:
        return -(-count // (steps * self.tiling.step))


def itemsizes(plan: Plan, dtypes: DTypes) -> list[int]:
    """The item sizes of the arrays that a kernel streams, rounded up to powers of two."""
    read = (step.dtype for step in plan.steps if isinstance(step, Read))
    return [1 << (dtype.itemsize - 1).bit_length() for dtype in (*dtypes, *read)]


def store(job: Job, into: tuple[Buffer, ...] = ()) -> tuple[Buffer, ...]:
    outputs = into or job.empty(job.size, job.dtypes)
    if job.size:
        kernel = _storing(job.plan, job.dtypes, job.device)
        steps = kernel.steps(job.size)
        args = [steps, job.size, *job.arguments, *outputs]
        job.launch(kernel.launcher, kernel.blocks(job.size, steps), args)
    return outputs


def cleared(job: Job, count: int) -> Buffer:
    """A new buffer of so many 64-bit zeros, on a job's device."""
    return store(job._replace(size=count, plan=_GIVEN, arguments=[0], dtypes=(INT64,)))[0]


class Filling(Assembly):
    """The assembly of results that are slices of the whole's, one for `shrinking` elements."""

    def __init__(self, job: Job, algorithm: Algorithm = store, shrinking: int = 1) -> None:
        self._algorithm, self._shrinking = algorithm, shrinking
        self._results = [pools.host_array(job.size // shrinking, dtype) for dtype in job.dtypes]

    def add(self, start: int, piece: Job) -> Downloads:
        first, count = start // self._shrinking, piece.size // self._shrinking
        parts = [result[first : first + count] for result in self._results]
        if self._algorithm is store and not piece.device.memory:
            store(piece, into=tuple(map(Buffer.holding, parts)))
            return ()
        return [*zip(self._algorithm(piece), parts, strict=True)]

    def result(self) -> Results:
        return tuple(map(Buffer.holding, self._results))


class Gathering(Assembly):
    """The assembly of whatever an algorithm gives for each piece, one after another."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self.parts: dict[int, list[HostArray]] = {}
        """The results of the pieces, by where those start."""

    def add(self, start: int, piece: Job) -> Downloads:
        results = self._algorithm(piece)
        self.parts[start] = [pools.host_array(x.size, x.dtype) for x in results]
        return [*zip(results, self.parts[start], strict=True)]

    def result(self) -> Results:
        return joined([self.parts[start] for start in sorted(self.parts)])


def joined(parts: Sequence[Sequence[HostArray]]) -> Results:
    """The results of some pieces, end to end."""
    results = []
    for column in zip(*parts, strict=True):
        out = pools.host_array(sum(map(len, column)), column[0].dtype)
        results.append(Buffer.holding(np.concatenate(column, out=out)))
    return tuple(results)


@compiled_once
def _storing(plan: Plan, dtypes: DTypes, device: Device) -> Tiled:
    work = work_of(plan)
    tiling = tile(device.vector_bytes, work, itemsizes(plan, dtypes), reducing=False)
    if tiling.lockstep and is_a_short_recurrence(plan):  # More vectors hide each other's waits.
        tiling = tiling._replace(threads=2 * tiling.threads)
    args = KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep), columns(dtypes)
    return Tiled(compile_pattern(store_elements, args, tiling.threads, device), tiling, work)
