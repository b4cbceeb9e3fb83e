"""The histogram pattern, and finding a number's bin.

Counts are integers, so the order in which threads add to them cannot be seen.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from abreast import config
from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.intrinsics import (
    Generic,
    atomic,
    barrier,
    block_index,
    shared_array,
    thread_index,
    unchecked_cast,
)
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec
from abreast.frontend.tracing.values import INT64, DType
from abreast.patterns import jobs
from abreast.patterns.blocks import clear, stage
from abreast.patterns.compiling import Column, Elements, compile_pattern
from abreast.patterns.elements import Source, produce
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.tiling import Tiling
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.streaming import Downloads

_CPU_ROOMS, _GPU_ROOMS = (2**15,), (2**11, 2**13)
"""How many counters a block may have. With fewer, a GPU runs more blocks at once."""
_BLOCKS_PER_CORE, _GPU_BLOCKS = 16, 2048
_LEAST_SHARE, _LARGEST_SHARE = 2**14, 2**31
_MAX_UNROLLED_SIZE = 1024


def count_bins(
    tiling: Tiling, room: int, steps: int, source: Source, bins: int, totals: Generic
) -> None:
    """Add 1 to `totals[i]` for each element i. The element `bins` stands for no bin.

    With `room` for so many counters, a block first counts in shared memory.
    """

    def add(i: Generic) -> None:
        if i < bins:
            atomic("add", totals, i, 1)

    if not room:
        _visit_share(tiling, steps, source, add)
        return
    counts = count_share(tiling, room, steps, source, bins + 1)
    for i in range(thread_index(), bins, tiling.threads):
        if counts[i]:
            atomic("add", totals, i, counts[i])


def count_share(tiling: Tiling, room: int, steps: int, source: Source, bins: int) -> Generic:
    """A shared array of how often each number below `bins` is among this block's elements."""
    counts = shared_array(room, np.uint32)
    clear(tiling.threads, counts, bins)
    barrier()
    if tiling.lockstep:
        _count_in_lockstep(tiling, steps, source, counts)
    else:
        _visit_share(tiling, steps, source, lambda i: atomic("add", counts, i, 1))
    barrier()
    return counts


def _count_in_lockstep(tiling: Tiling, steps: int, source: Source, counts: Generic) -> None:
    """Count a block's share on a CPU. Numbers are found in vectors, and counted one by one."""
    staged, start = shared_array(tiling.threads, np.uint32), block_index() * steps * tiling.step
    stop = min(start + steps * tiling.step, source.size)
    for base in range(start, stop, tiling.threads):
        stage(source, base, stop, [staged])
        if stop - base >= tiling.threads:
            for k in tuple(range(tiling.threads)):
                counts[staged[k]] += 1
        else:
            for k in range(stop - base):
                counts[staged[k]] += 1


def _visit_share(tiling: Tiling, steps: int, source: Source, visit: Generic) -> None:
    def take(first: int, run: int) -> None:
        for (i,) in produce(source, first, run):
            visit(i)

    last = min((block_index() + 1) * steps, (source.size + tiling.step - 1) // tiling.step)
    for step in range(block_index() * steps, last):
        first = step * tiling.step + thread_index() * tiling.run
        if first + tiling.run <= source.size:
            take(first, tiling.run)
        elif tiling.run > 1:
            for position in range(first, source.size):
                take(position, 1)


def even_bin(
    edges: Generic, low: Generic, high: Generic, scaling: Generic, bins: Generic, x: Generic
) -> Generic:
    """The bin of x among edges that are evenly spaced but for rounding, or `bins` if it has none.

    Scaling never reverses two numbers, and takes each edge to within `slack` of its own index. So
    only what lands that near a whole number has to be compared with the edges.
    """
    origin, scale, slack = scaling
    if not (x >= low) & (x <= high):
        return bins
    x = type(origin)(x)
    scaled = (x - origin) * scale
    whole = np.rint(scaled)
    # Under `fastmath`, `scaled - whole` would be fused, and miss the rounding of the product.
    if (scaled > whole + slack) | (scaled < whole - slack):
        return unchecked_cast(scaled, type(bins))
    i = min(type(bins)(scaled), bins - 1)
    while i > 0 and x < edges[i]:
        i -= 1
    while i < bins - 1 and x >= edges[i + 1]:
        i += 1
    return i


def searched_bin(edges: Generic, bins: Generic, x: Generic) -> Generic:
    """The bin of x among any edges in order, or `bins` if it has none."""
    x = edges.dtype.type(x)
    if not edges[0] <= x <= edges[bins]:
        return bins
    first, length = type(bins)(0), bins
    while length > 1:
        half = length >> 1
        if edges[first + half] <= x:
            first += half
        length -= half
    return first


def count_in_bins(dtype: DType, bins: int, job: jobs.Job) -> tuple[Buffer, ...]:
    totals = jobs.cleared(job, bins)
    if job.size:
        on_cpu = job.device.vector_bytes > 0
        room = next((x for x in (_CPU_ROOMS if on_cpu else _GPU_ROOMS) if bins < x), 0)
        launcher, tiling = _counting(job.plan, dtype, room, job.device)
        blocks = _BLOCKS_PER_CORE * config.THREADS.get() if on_cpu else _GPU_BLOCKS
        steps = min(max(job.size // blocks, _LEAST_SHARE), _LARGEST_SHARE) // tiling.step + 1
        blocks = -(-job.size // (steps * tiling.step))
        job.launch(launcher, blocks, [steps, job.size, *job.arguments, bins, totals])
    return (totals,)


@dataclass(frozen=True)
class Counting(jobs.Divisible):
    """The algorithm that counts a job's elements, which are numbers of bins."""

    dtype: DType
    bins: int
    stores = False

    def __call__(self, job: jobs.Job) -> jobs.Results:
        return count_in_bins(self.dtype, self.bins, job)

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return _Tally(self)

    def result_bytes(self, job: jobs.Job) -> int:
        return self.bins * INT64.itemsize


class _Tally(jobs.Assembly):
    def __init__(self, counting: Counting) -> None:
        self._counting, self._totals = counting, dict[Device, HostArray]()

    def add(self, start: int, piece: jobs.Job) -> Downloads:
        counts = self._counting(piece)[0].host()
        self._totals[piece.device] = self._totals.get(piece.device, 0) + counts
        return ()

    def result(self) -> jobs.Results:
        return (Buffer.holding(np.add.reduce([*self._totals.values()])),)


def _tiling(plan: Plan, device: Device) -> Tiling:
    if device.vector_bytes:
        return Tiling(16, 1, 0, lockstep=True)
    return Tiling(256, 4 if 4 * work_of(plan).size <= _MAX_UNROLLED_SIZE else 1, 0, False)


@compiled_once
def _counting(plan: Plan, dtype: DType, room: int, device: Device) -> tuple[Launcher, Tiling]:
    tiling = _tiling(plan, device)
    args: list[Spec] = [KnownSpec(tiling), KnownSpec(room), IndexSpec()]
    args += [Elements(plan, (dtype,), tiling.lockstep), IndexSpec(), Column(INT64)]
    return compile_pattern(count_bins, args, tiling.threads, device), tiling
