"""Running a job in pieces: split among devices, or streamed through one from the host and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

from abreast.arrays.memory.layouts import Layout
from abreast.arrays.running import sharding
from abreast.arrays.running.slicing import Cutter, Reads, widest
from abreast.backends.device import Device
from abreast.errors import OutOfMemoryError
from abreast.patterns.jobs import Divisible, Job, Results, Sliceable
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import trials
from abreast.runtime.placement.splitting import Division, share_out

_READ_BYTES, _MADE_BYTES = 2**27, 2**25
"""The most that a piece uploads and downloads, unless its grain has more."""
_UNITS = 256
_LEAST_UNIT = 2**16
"""The least elements in a piece, unless that would leave a device without any."""
_LEAST_OVERLAPPED_BYTES = 2**27
_VAST, _LONGEST_PIECE = 2**38, 2**34
"""The elements of a job that is cut up so that Ctrl-C is heard, and of its pieces."""
_FEW_BYTES = 2**24
"""The most bytes that a job can copy with no help from other cores, and again for each piece."""


def run(job: Job, algorithm: Divisible, reads: Callable[[], Reads], to_host: bool) -> Results:
    """Run a job on its device or its team: whole, unless pieces are needed or are quicker."""
    if not registry.is_team(job.device):
        if not _needs_pieces(job, algorithm, to_host):
            try:
                return algorithm(job)
            except OutOfMemoryError as error:
                if error.device != job.device.name:
                    raise
        return _from_the_host(Cutter(job, algorithm, reads()))
    if holder := sharding.sole_holder(job):
        return run(job._replace(device=holder), algorithm, reads, to_host)
    cutter = Cutter(job, algorithm, reads())
    if shares := sharding.shares_of(cutter, to_host):
        if len(shares) > 1 or sharding.has_shards(cutter):
            return sharding.run(cutter, shares)
        return run(job._replace(device=next(iter(shares))), algorithm, reads, to_host)

    def finished_on(device: Device) -> Results:
        if device is job.device:
            return _from_the_host(cutter)
        results = run(job._replace(device=device), algorithm, reads, to_host=True)
        for result in results:
            result.host()
        return results

    return trials.on_the_best(_key(cutter), job.size, job.device, finished_on)


def _key(cutter: Cutter) -> Hashable:
    is_passing = tuple([buffer.is_passing for buffer, _ in cutter.inputs])
    return cutter.job.plan, type(cutter.algorithm), is_passing


def _needs_pieces(job: Job, algorithm: Divisible, to_host: bool) -> bool:
    """Whether a job is too large for its device, or has long copies that can overlap."""
    if not (memory := job.device.memory):
        return False
    inputs = [x for x in (*job.arguments, *job.captured) if type(x) is Buffer]
    made = algorithm.result_bytes(job) // len(job.dtypes)
    sizes = [x.nbytes for x in inputs] + [made] * len(job.dtypes)
    if (job.size > _VAST and sum(sizes) < _FEW_BYTES) or not pools.fit(job.device, sizes):
        return True
    if not (to_host and memory.is_staged) or sum(sizes) < _LEAST_OVERLAPPED_BYTES:
        return False
    is_passing = all(x.is_passing or x.nbytes < _LEAST_OVERLAPPED_BYTES // 64 for x in inputs)
    return is_passing and (isinstance(algorithm, Sliceable) or not algorithm.stores)


def are_too_wide(buffer: Buffer, layouts: Sequence[Layout], device: Device) -> bool:
    """Whether even a short piece would need too much of an array, for its strided reads."""
    if pools.fit(device, [buffer.nbytes], spare=2):
        return False
    count = widest(layouts, layouts[0].size // _UNITS + 1)
    return not pools.fit(device, [count * buffer.dtype.itemsize], spare=4)


def _from_the_host(cutter: Cutter) -> Results:
    """Share a job out. If no device has room for a grain of it, the CPU takes it all."""
    job, algorithm = cutter.job, cutter.algorithm
    most = {x: count for x in registry.members(job.device) if (count := _most(x, cutter))}
    if not any(device.memory for device in most):
        return algorithm(job._replace(device=registry.find("cpu")))
    for buffer, _ in cutter.inputs:
        if not all(map(buffer.is_on, most)):
            buffer.host()
    unit = min(most.values())
    if len(most) > 1:
        wanted = max(
            job.size // (_UNITS * len(most)), min(_LEAST_UNIT, job.size // (8 * len(most)))
        )
        unit = min(unit, algorithm.grain << max(wanted // algorithm.grain, 1).bit_length() - 1)
    copied = cutter.read_bytes(job.size) + cutter.made_bytes(job.size)
    division = Division(job.size, unit, most, algorithm.needs_branches, copied > _FEW_BYTES)
    assembly = cutter.assembly(most)
    share_out(_key(cutter), division, functools.partial(cutter.tasks, launch=assembly.add))
    return assembly.result()


def _most(device: Device, cutter: Cutter) -> int:
    """The most elements of a piece on a device: a power of two of grains, or none.

    Two pieces are there at once, and a quarter of its memory is left for rounding and for scratch.
    """
    size, grain = cutter.job.size, cutter.algorithm.grain
    most = grain << max(min(size, _LONGEST_PIECE - 1) // grain, 1).bit_length()
    if not device.memory:
        return most

    def has_room(count: int) -> bool:
        read, made = cutter.read_bytes(min(count, size)), cutter.made_bytes(min(count, size))
        if count > grain and (read - halo > _READ_BYTES or made - least > _MADE_BYTES):
            return False
        room = (pools.room(device) - cutter.fixed_bytes) * 3 // 8
        return read + made <= min(room, device.memory.max_allocation)  # type: ignore[union-attr]

    halo, least = cutter.read_bytes(1), cutter.made_bytes(1)
    while most >= grain and not has_room(most):
        most //= 2
    return most if most >= grain else 0
