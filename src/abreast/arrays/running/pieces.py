"""Running a job in pieces, from the host and back: split among devices, or streamed through one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from abreast.arrays.memory.layouts import Layout
from abreast.backends.device import Device
from abreast.frontend.tracing.values import words_of
from abreast.patterns.jobs import Divisible, Job
from abreast.patterns.plans import Compute, Given, Plan, Read, Table, formulas, work_of
from abreast.runtime import registry
from abreast.runtime.launching import Argument
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import machine
from abreast.runtime.placement.splitting import GPU_WORKERS, Member, share_out

Reads = Mapping[Buffer, Sequence[Layout]]
"""Where each position of a job reads, in each buffer that has only strided reads."""

_PIECE_BYTES = 2**28
_UNITS = 256
_EQUAL_PIECES = 8
_LEAST_UNIT = 2**21
"""The least elements in a piece, unless that would leave a device without any."""
_LEAST_OVERLAPPED_BYTES = 2**28
_VAST, _LONGEST_PIECE = 2**38, 2**34
"""The elements of a job that is cut up so that Ctrl-C is heard, and of its pieces."""
_FEW_BYTES = 2**24
"""The most bytes in a vast job that is cut up, since each piece may upload them again."""


def is_needed(job: Job, algorithm: Divisible, to_host: bool) -> bool:
    """Whether a job is split, or too large, or has long copies that its kernel can overlap."""
    device = job.device
    if registry.is_team(device) or not device.memory:
        return registry.is_team(device)
    inputs = [x for x in (*job.arguments, *job.captured) if type(x) is Buffer]
    sizes = [x.nbytes for x in inputs] + [
        job.size * x.itemsize for x in job.dtypes if algorithm.stores
    ]
    if (job.size > _VAST and sum(sizes) < _FEW_BYTES) or not pools.fit(device, sizes):
        return True
    if not to_host or sum(sizes) < _LEAST_OVERLAPPED_BYTES:
        return False
    is_passing = all(x.is_passing or x.nbytes < _LEAST_OVERLAPPED_BYTES // 64 for x in inputs)
    return is_passing and _workers(job, device, sum(sizes)) > 1


def _workers(job: Job, device: Device, copied: int) -> int:
    """How many workers feed a device. They contend for the GIL, which only a long kernel repays."""
    rates = machine.rates_of(device)
    is_heavy = job.size * work_of(job.plan).cost / rates.additions > copied / rates.upload
    return GPU_WORKERS if is_heavy and device.memory and device.memory.is_staged else 1


def are_too_wide(buffer: Buffer, layouts: Sequence[Layout], device: Device) -> bool:
    """Whether even a short piece would need too much of an array, for its strided reads."""
    if pools.fit(device, [buffer.nbytes], spare=2):
        return False
    size = layouts[0].size
    reaches = [_reach(layouts, *piece) for piece in _ends(size, size // _UNITS + 1)]
    widest = max([high - low for low, high in reaches])
    return not pools.fit(device, [widest * buffer.dtype.itemsize], spare=4)


def _ends(size: int, count: int) -> list[tuple[int, int]]:
    """The first and the last piece of so many elements. Reads are furthest apart at one."""
    return [(0, count), (size - count, size)]


def run(job: Job, algorithm: Divisible, reads: Reads) -> tuple[Buffer, ...]:
    devices, cutter = registry.members(job.device), _Cutter(job, reads, algorithm.stores)
    members = [_member(device, cutter) for device in devices]
    unit = _unit(job.size, members, _EQUAL_PIECES if algorithm.needs_equal_pieces else _UNITS)
    if algorithm.needs_equal_pieces:
        members = [member._replace(most=unit) for member in members]
    assembly = algorithm.assembly(job._replace(device=devices[0]))

    def work(device: Device, start: int, stop: int) -> None:
        assembly.add(start, cutter.piece(device, start, stop))

    share_out((job.plan, type(algorithm)), job.size, unit, members, work)
    return assembly.result()


def _member(device: Device, cutter: _Cutter) -> Member:
    """A device's part in a job. A quarter of its memory is left for rounding and for scratch."""
    size = cutter.job.size
    if not device.memory:
        return Member(device, 1, size)
    workers = _workers(cutter.job, device, cutter.bytes_for(size))
    spare = max(pools.room(device) - cutter.bytes_for(1), 0) * 3 // 4
    budget = min(spare // workers, _PIECE_BYTES, device.memory.max_allocation // 2)
    budget += cutter.bytes_for(1)
    most = min(1 << size.bit_length(), _LONGEST_PIECE)
    while most > 1 and cutter.bytes_for(min(most, size)) > budget and spare:
        most //= 2
    return Member(device, workers, most)


def _unit(size: int, members: Sequence[Member], pieces: int) -> int:
    """The unit of pieces: a power of two, so that they are branches of a reduction's tree."""
    if sum([member.workers for member in members]) == 1:
        return members[0].most
    unit = max(size // (pieces * len(members)), min(_LEAST_UNIT, size // (8 * len(members))), 1)
    return 1 << min(unit, *[member.most for member in members]).bit_length() - 1


class _Cutter:
    def __init__(self, job: Job, reads: Reads, stores: bool) -> None:
        self.job, self._reads, self._stores = job, reads, stores
        self._plan = job.plan._replace(partial=_uses_positions(job.plan))
        self._steps = [*_with_arguments(job.plan, job.arguments)]
        cut = [x for step, (x, *_) in self._steps if self._is_cut(step, x)]
        self._hosts = {x: x.host() for x in cut if isinstance(x, Buffer)}

    def _is_cut(self, step: object, argument: Argument) -> bool:
        return isinstance(step, Read) or (isinstance(step, Table) and argument in self._reads)

    def bytes_for(self, count: int) -> int:
        """About what a piece of so many elements takes."""
        made = sum([dtype.itemsize for dtype in self.job.dtypes]) * count * self._stores
        ends = [[*self._arguments(*x), *self.job.captured] for x in _ends(self.job.size, count)]
        return made + max([sum([x.nbytes for x in end if type(x) is Buffer]) for end in ends])

    def piece(self, device: Device, start: int, stop: int) -> Job:
        arguments = [*self._arguments(start, stop)]
        return self.job._replace(
            device=device, size=stop - start, plan=self._plan, arguments=arguments
        )

    def _arguments(self, start: int, stop: int) -> Iterator[Argument]:
        yield from self.job.arguments[: self._plan.rank]
        yield from [start] * self._plan.partial
        for step, given in self._steps:
            buffer, low, high = given[0], start, stop
            if not isinstance(buffer, Buffer) or not self._is_cut(step, buffer):
                yield from [*given, 0] if isinstance(step, Table) else given
                continue
            if isinstance(step, Table):
                low, high = _reach(self._reads[buffer], start, stop)
            yield Buffer.holding(self._hosts[buffer][low:high])
            yield from [low * len(words_of(buffer.dtype))] * isinstance(step, Table)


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


def _reach(layouts: Sequence[Layout], start: int, stop: int) -> tuple[int, int]:
    """Bounds on the elements that some layouts have at some positions."""
    lows, highs = zip(*[_reach_of_one(layout, start, stop) for layout in layouts], strict=True)
    return min(lows), max(highs)


def _reach_of_one(layout: Layout, start: int, stop: int) -> tuple[int, int]:
    low = high = layout.offset
    is_within_one = True
    for axis, stride in enumerate(layout.strides):
        inner, length = math.prod(layout.shape[axis + 1 :]), layout.shape[axis]
        first, last = start // inner % length, (stop - 1) // inner % length
        ends = (first * stride, last * stride) if is_within_one else (0, (length - 1) * stride)
        low, high = low + min(ends), high + max(ends)
        is_within_one = is_within_one and first == last
    return low, high + 1
