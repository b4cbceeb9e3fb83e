"""Getting all of a launch's buffers into a device's memory at once, and making room for them.

Threads that each held some of theirs and waited for the rest would wait for ever. So a thread that
finds no room lets go of everything, and they take turns at making room.
"""

from __future__ import annotations

import contextlib
import gc
import math
from collections.abc import Callable, Iterator, Sequence
from time import monotonic, sleep

from abreast.backends.device import Device
from abreast.errors import DeviceError, OutOfMemoryError
from abreast.runtime import counters
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

_PATIENCE_SECONDS = 20.0
"""How long to wait for other threads' launches to end."""
_PAUSE_SECONDS = 0.0005
_COLLECTING_SHARE = 20
"""The inverse of the share of time that collecting garbage may take, unless all else fails."""

_next_collection = 0.0


def pinned(buffers: Sequence[Buffer], device: Device) -> list[pools.Lease]:
    """Bring buffers to a device and pin them. The caller has no other pins, or holds `turn`."""
    try:
        return [buffer.lease(device) for buffer in buffers]
    except pools.NoRoom:
        pass
    pool, needed = pools.pool_of(device), [*dict.fromkeys(buffers)]
    if not pools.fit(device, [buffer.nbytes for buffer in needed]):
        raise _no_room(device, needed)
    with pool.turn:
        pins = {buffer: buffer.lease(device) for buffer in needed if buffer.is_on(device)}
        for buffer in needed:
            deadline = monotonic() + _PATIENCE_SECONDS
            while buffer not in pins:
                try:
                    pins[buffer] = buffer.lease(device)
                except pools.NoRoom:
                    if not make_room(device, needed) or monotonic() > deadline:
                        pins.clear()
                        raise _no_room(device, needed) from None
        return [pins[buffer] for buffer in buffers]


@contextlib.contextmanager
def writing(written: Sequence[Buffer], device: Device) -> Iterator[None]:
    """Enclose launches that change some buffers, and then drop the copies that are stale."""
    with pools.pool_of(device).turn if device.memory else contextlib.nullcontext():
        # Until the others are dropped, an eviction would take what was written for one of them.
        held = pinned(written, device) if device.memory else [x.host() for x in written]
        settle: Callable[[Buffer, Device], None] = Buffer.keep_only
        try:
            yield
        except DeviceError:
            settle = Buffer.distrust
            raise
        finally:
            for buffer in written:
                settle(buffer, device)
            held.clear()


def make_room(device: Device, needed: Sequence[Buffer]) -> bool:
    """Free some of a device's memory, and return whether it is worth trying again."""
    pool = pools.pool_of(device)
    if monotonic() > _next_collection and _collect(pool):
        return True
    others = [buffer for buffer in pool.owners() if buffer not in needed]
    for buffer in filter(None, others):
        if buffer.vacate(device):
            counters.count("evictions")
            return True
    movable = any(not (buffer and buffer.anchor) for buffer in others)
    del others
    if movable:
        sleep(_PAUSE_SECONDS)
        return True
    return _collect(pool)


def _collect(pool: pools.Pool) -> bool:
    global _next_collection
    started, before, _next_collection = monotonic(), pool.live_bytes, math.inf
    gc.collect()
    _next_collection = started + _COLLECTING_SHARE * (monotonic() - started)
    return pool.live_bytes < before


def _no_room(device: Device, needed: Sequence[Buffer]) -> OutOfMemoryError:
    sizes = " + ".join(f"{buffer.nbytes:,}" for buffer in needed if buffer.size)
    used, room = pools.pool_of(device).live_bytes, pools.room(device)
    error = OutOfMemoryError(
        f"{device.name} has no room for a kernel's arrays of {sizes} bytes, "
        f"with {used:,} in use of the {room:,} that it may use",
        remedy="Raise `memory_limit`, work in pieces, or use another device.",
    )
    error.device = device.name
    return error
