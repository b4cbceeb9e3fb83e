"""Measuring a device's rates, with kernels like the user's."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

import numpy as np

from abreast.arrays.array import Array, evaluate
from abreast.arrays.creation import asarray
from abreast.arrays.skeletons.mapping import map as map_elements
from abreast.backends.device import Device
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.residency import pinned
from abreast.runtime.placement.machine import Rate

_BYTES = 2**28
_TRIPS = 256
_REPEATS = 5


def _arithmetic(x: np.float32) -> np.float32:
    for _ in range(_TRIPS):
        x = (x * 0.5 + 0.25) * (1 - x)
    return x


def measure(device: Device) -> dict[Rate, float]:
    data = np.ones(min(_BYTES, pools.room(device) // 4) // 4, np.float32)

    def seconds(action: Callable[[], object]) -> float:
        times = []
        for _ in range(_REPEATS):
            started = perf_counter()
            if isinstance(result := action(), Array):
                evaluate(result)
            device.synchronize()
            times.append(perf_counter() - started)
            del result
        return min(times)

    with registry.on(device):
        large, small = asarray(data), asarray(data[:1])
        part = asarray(data[: len(data) // (1 if device.memory else 16)])
        rates: dict[Rate, float] = {
            "latency": seconds(lambda: small + 1) / 2,  # The rest is recording.
            "bandwidth": 2 * data.nbytes / seconds(lambda: large + 1),
            "additions": 4 * _TRIPS * part.size / seconds(lambda: map_elements(_arithmetic, part)),
        }
    if device.memory:
        rates["upload"] = data.nbytes / seconds(lambda: pinned([Buffer.holding(data)], device))
        (there := Buffer.empty(data.size, data.dtype, device)).lease(device)
        rates["download"] = data.nbytes / seconds(there.copy)
    return rates
