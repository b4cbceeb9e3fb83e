"""Emptying a device's memory while other threads go on launching."""

from __future__ import annotations

import gc
import time
from typing import NamedTuple

from abreast.backends.device import Device
from abreast.runtime.memory import pools

_PATIENCE_SECONDS = 3.0
_PAUSE_SECONDS = 0.02


class Drained(NamedTuple):
    """The outcome of draining one device."""

    device: str
    moved_bytes: int
    remaining_bytes: int
    """The bytes held by work that was still running there, or that `on` keeps sending."""


def drain(device: Device) -> Drained:
    """Move every live array to the host, and hand the pool's idle memory back to the driver."""
    pool = pools.pool_of(device)
    gc.collect()
    moved = _vacate(device)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)  # For jobs that had chosen the device, and hold nothing yet.
        if not pool.live_bytes:
            break
        moved += _vacate(device)
    pool.release_idle()
    return Drained(device.name, moved, pool.live_bytes)


def _vacate(device: Device) -> int:
    buffers = filter(None, pools.pool_of(device).owners())
    return sum(buffer.nbytes for buffer in buffers if buffer.vacate(device))
