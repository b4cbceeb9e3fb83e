"""Runs of a buffer's elements as buffers of their own, made with the least copying over the bus."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from abreast.backends.device import Device
from abreast.runtime.memory import copying, pools, residency
from abreast.runtime.memory.buffers import Buffer, Shard


def part(buffer: Buffer, start: int, stop: int, device: Device) -> Buffer:
    """Some of a buffer's elements, for a device to read. Only what it lacks will travel."""
    runs = [
        (each, max(start - first, 0), min(stop - first, each.size))
        for _, first, each in buffer.shards
        if first < stop and start < first + each.size
    ]
    is_at_hand = buffer.is_on(device) if device.memory else buffer.on_host
    if is_at_hand or not runs:
        return _run(buffer, start, stop, device)
    if len(runs) == 1:
        return _run(*runs[0], device)
    joined, position = Buffer.empty(stop - start, buffer.dtype, device), 0
    for each, low, high in runs:
        if not each.is_on(device):
            each, low, high = _run(each, low, high, device), 0, high - low
        _copy(each, low, joined, position, high - low, device)
        position += high - low
    return joined


def _run(buffer: Buffer, start: int, stop: int, device: Device) -> Buffer:
    """A run of one buffer, in the memory from which a device can best get it."""
    if stop - start == buffer.size and not buffer.volatile:
        return buffer
    holders = [x for x in (device, *buffer.homes * (not buffer.on_host)) if buffer.is_on(x)]
    sizes = buffer.nbytes, (stop - start) * buffer.dtype.itemsize
    if not (holders and pools.fit(holders[0], [*sizes, *sizes[1:] * 3])):
        return Buffer.holding(buffer.host()[start:stop])
    run = Buffer.empty(stop - start, buffer.dtype, holders[0])
    _copy(buffer, start, run, 0, stop - start, holders[0])
    return run


def _copy(
    source: Buffer, start: int, destination: Buffer, position: int, count: int, device: Device
) -> None:
    if not device.memory:
        copying.copy_into(
            destination.host()[position : position + count], source.host()[start : start + count]
        )
        return
    size = source.dtype.itemsize
    with residency.writing([destination], device):
        read, written = residency.pinned([source, destination], device)
        device.memory.copy(read.block, start * size, written.block, position * size, count * size)


def distribute(buffer: Buffer, devices: Sequence[Device], bounds: Sequence[int]) -> None:
    """Give a buffer a shard on each device, between neighbouring bounds, in the place of any."""
    buffer.shards = tuple(
        Shard(device, start, _placed(buffer, start, stop, device))
        for device, (start, stop) in zip(devices, itertools.pairwise(bounds), strict=True)
        if start < stop
    )


def _placed(buffer: Buffer, start: int, stop: int, device: Device) -> Buffer:
    if (run := part(buffer, start, stop, device)) is buffer:
        run = Buffer.holding(buffer.host())
    if device.memory:
        residency.pinned([run], device)
    else:
        run.host()
    return run
