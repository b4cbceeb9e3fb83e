"""Running a job on arrays that stay on several devices, each with a *shard* of the rows.

A device takes the positions that read its own shard, and is sent only the halo that those reach
beyond it. Its part of the result stays with it, as a shard for the next job.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence

from abreast.arrays.memory.layouts import Layout
from abreast.arrays.running.slicing import Cutter, reach
from abreast.backends.device import Device
from abreast.patterns.jobs import Job, Results, Sliceable
from abreast.patterns.plans import work_of
from abreast.runtime import registry
from abreast.runtime.memory import pools, shards
from abreast.runtime.memory.buffers import Buffer, Shard
from abreast.runtime.memory.streaming import Downloads
from abreast.runtime.placement import estimates, machine, trials
from abreast.runtime.placement.splitting import Piece, run_tasks

Shares = Mapping[Device, Piece]
"""The positions of each device, in order."""

_WORTHWHILE_SPEED = 0.25
"""The least of the fastest device's speed that repays another's halos and launches."""
_WORTHWHILE_SECONDS = 1e-3
_BRANCHES = 1024
"""About how finely the shares of a reduction's tree can follow those of its arrays."""


def sole_holder(job: Job) -> Device | None:
    """The member of a team that alone has a job's large input, if no other is worth a share."""
    inputs = [x for x in job.arguments if type(x) is Buffer and x.size >= trials.LEAST_SIZE]
    team, largest = registry.members(job.device), max(inputs, key=lambda x: x.size, default=None)
    if not (largest and (holder := next(filter(largest.is_only_on, team), None))):
        return None
    least = _WORTHWHILE_SPEED * machine.rates_of(holder).additions
    has_peers = any(machine.rates_of(x).additions >= least for x in team if x is not holder)
    return None if has_peers and job.size >= trials.LEAST_SIZE else holder


def has_shards(cutter: Cutter) -> bool:
    return any(buffer.shards for buffer, _ in cutter.inputs)


def shares_of(cutter: Cutter, to_host: bool) -> Shares | None:
    """Each device's share of a team's job, unless that is better run from the host and back."""
    job, team = cutter.job, registry.members(cutter.job.device)
    leaders = [x for x in cutter.inputs if x[0].shards and 2 * x[0].size >= job.size]
    if leaders := [x for x in leaders if all(shard.device in team for shard in x[0].shards)]:
        buffer, layouts = max(leaders, key=lambda each: each[0].size)
        starts = {x.device: _first_at(layouts, x.start, job.size) for x in buffer.shards}
        return _if_they_fit(cutter, starts)
    is_at_home = all(buffer.on_host for buffer, _ in cutter.inputs)
    stays = isinstance(cutter.algorithm, Sliceable) and not to_host
    if is_at_home and (not stays or any(buffer.is_passing for buffer, _ in cutter.inputs)):
        return None
    evenly = dict.fromkeys(team, 1.0)
    for speeds in (_speeds(cutter), evenly) if job.size >= trials.LEAST_SIZE else (evenly,):
        ends = [*itertools.accumulate(speeds.values(), initial=0.0)]
        starts = {x: int(job.size * end / ends[-1]) for x, end in zip(speeds, ends, strict=False)}
        if shares := _if_they_fit(cutter, starts):
            return shares
    return None


def _speeds(cutter: Cutter) -> dict[Device, float]:
    """The expected speeds of the devices that are worth a share of a large job."""
    job = cutter.job
    traffic = cutter.read_bytes(job.size) + cutter.made_bytes(job.size)
    demand = estimates.Demand(job.size * work_of(job.plan).cost, traffic)
    times = {
        x: estimates.run_time(demand, machine.rates_of(x)) for x in registry.members(job.device)
    }
    best = min(times, key=times.__getitem__)
    if times[best] < _WORTHWHILE_SECONDS:
        return {best: 1.0}
    return {x: 1 / time for x, time in times.items() if time * _WORTHWHILE_SPEED <= times[best]}


def _first_at(layouts: Sequence[Layout], element: int, size: int) -> int:
    """The first position whose reads are centred at or after an element."""
    return bisect.bisect(range(size), 2 * element, key=lambda i: sum(reach(layouts, i, i + 1)))


def _if_they_fit(cutter: Cutter, starts: Mapping[Device, int]) -> Shares | None:
    """Shares that begin near some positions, if each has room for its arrays and their copies."""
    size, unit = cutter.job.size, cutter.algorithm.grain
    if cutter.algorithm.needs_branches:
        unit <<= (size // _BRANCHES).bit_length()
    bounds = [0, *[min(round(x / unit) * unit, size) for x in [*starts.values()][1:]], size]
    pieces = zip(starts, itertools.pairwise(itertools.accumulate(bounds, max)), strict=True)
    shares = {device: (start, stop) for device, (start, stop) in pieces if start < stop}
    for device, (start, stop) in shares.items():
        read, made = cutter.read_bytes(stop - start), cutter.made_bytes(stop - start)
        if not pools.fit(device, [cutter.fixed_bytes, read, made, read * (len(shares) > 1)]):
            return None
    return shares


def run(cutter: Cutter, shares: Shares) -> Results:
    job, algorithm = cutter.job, cutter.algorithm
    _distribute_inputs(cutter, shares)
    stored: dict[int, tuple[Device, Results]] = {}

    def store(start: int, piece: Job) -> Downloads:
        stored[start] = piece.device, algorithm(piece)
        return ()

    is_sliced = isinstance(algorithm, Sliceable)
    assembly = None if is_sliced else cutter.assembly(shares)
    # All the halos are fetched before any launch, which a download would have to wait for.
    tasks = {
        device: [
            task
            for piece in (_branches(*share, job.size) if algorithm.needs_branches else [share])
            for task in cutter.tasks(device, piece, assembly.add if assembly else store)
        ]
        for device, share in shares.items()
    }
    run_tasks(tasks)
    if assembly:
        return assembly.result()
    devices, parts = zip(*[stored[start] for start in sorted(stored)], strict=True)
    return tuple([_joined(devices, column) for column in zip(*parts, strict=True)])


def _distribute_inputs(cutter: Cutter, shares: Shares) -> None:
    """Leave each device its part of the arrays that the shares divide among them, for next time."""
    for buffer, layouts in cutter.inputs if len(shares) > 1 else ():
        reaches = [reach(layouts, *share) for share in shares.values()]
        bounds = [0, *[(a[1] + b[0]) // 2 for a, b in itertools.pairwise(reaches)], buffer.size]
        is_divided = buffer.size < 2 * sum([high - low for low, high in reaches]) < 3 * buffer.size
        if is_divided and bounds == sorted({*bounds}) and not (buffer.shards or buffer.volatile):
            shards.distribute(buffer, [*shares], bounds)


def _branches(start: int, stop: int, size: int) -> Iterator[Piece]:
    """Cut some positions into branches of the tree over all `size`. The last may be short."""
    while start < stop:
        fitting = 1 << (size.bit_length() if stop == size else (stop - start).bit_length() - 1)
        length = min(start & -start or fitting, fitting)
        yield start, (start := min(start + length, stop))


def _joined(devices: Sequence[Device], parts: Sequence[Buffer]) -> Buffer:
    if len(parts) == 1:
        return parts[0]
    *starts, size = itertools.accumulate([part.size for part in parts], initial=0)
    whole = Buffer(size, parts[0].dtype)
    whole.shards = tuple(map(Shard, devices, starts, parts))
    return whole
