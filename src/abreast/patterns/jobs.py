"""A node that is about to run, and the simplest thing to do with its elements: store them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from abreast import config
from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec
from abreast.frontend.tracing.values import DType
from abreast.ir.kernel.analyses.work import Work
from abreast.patterns.compiling import Elements, columns, compile_pattern
from abreast.patterns.elementwise import store_elements
from abreast.patterns.plans import Plan, Read, work_of
from abreast.patterns.tiling import Tiling, steps_per_block, tile
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher, Queue
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

DTypes = tuple[DType, ...]
Shape = tuple[int, ...]
Real = bool | int | float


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
    def add(self, start: int, piece: Job) -> None: ...

    @abstractmethod
    def result(self) -> tuple[Buffer, ...]:
        """The whole job's results: on the host, unless they are small."""


class Divisible(ABC):
    """An algorithm that gives the same bits when it is run in pieces."""

    needs_equal_pieces = False
    stores = True
    """Whether its results can be as long as its elements."""

    @abstractmethod
    def __call__(self, job: Job) -> tuple[Buffer, ...]: ...

    @abstractmethod
    def assembly(self, job: Job) -> Assembly: ...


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


class Filling(Assembly):
    """The assembly of stored elements."""

    def __init__(self, job: Job) -> None:
        self._results = [pools.host_array(job.size, dtype) for dtype in job.dtypes]

    def add(self, start: int, piece: Job) -> None:
        parts = [result[start : start + piece.size] for result in self._results]
        into = () if piece.device.memory else tuple(map(Buffer.holding, parts))
        for buffer, part in zip(store(piece, into), parts, strict=True):
            buffer.write_back(part)

    def result(self) -> tuple[Buffer, ...]:
        return tuple(map(Buffer.holding, self._results))


def in_order(parts: Mapping[int, Sequence[HostArray]]) -> tuple[Buffer, ...]:
    """The results of pieces, by where those start, joined."""
    joined = []
    for column in zip(*[parts[start] for start in sorted(parts)], strict=True):
        out = pools.host_array(sum(map(len, column)), column[0].dtype)
        joined.append(Buffer.holding(np.concatenate(column, out=out)))
    return tuple(joined)


@compiled_once
def _storing(plan: Plan, dtypes: DTypes, device: Device) -> Tiled:
    work = work_of(plan)
    tiling = tile(device.vector_bytes, work, itemsizes(plan, dtypes), reducing=False)
    args = KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep), columns(dtypes)
    return Tiled(compile_pattern(store_elements, args, tiling.threads, device), tiling, work)
