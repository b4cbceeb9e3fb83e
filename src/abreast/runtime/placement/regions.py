"""Where a whole region runs, when the user has not said: by all its work and all its copies.

A function that is worth fusing is taken to be called many times. So a GPU is started at the first
call if that many would repay it, and otherwise once the calls so far would have.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

from abreast import config
from abreast.backends.device import Device
from abreast.errors import DeviceError
from abreast.runtime import launching, registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import machine, payoff, placing
from abreast.runtime.placement.machine import Rates

LEAST_ON_A_CORE = 2**22
"""The additions below which a region of NumPy's arrays is not worth asking about."""

_EXPECTED_CALLS = 100
_MARGIN = 1.3
"""How many times as quick a GPU must seem, for arrays that are not on it."""
_SESSION, _LAUNCH, _WAIT, _CALL = 200e-6, 3e-6, 15e-6, 300e-6
"""The seconds that a device takes for a region, a launch, a result, and a call of a library."""
_ON_A_THREAD = 3e8
"""The additions a second of one of a GPU's threads."""
_IN_PASSES, _IN_PRODUCTS = 0.8, 0.4
"""The shares of its rate that the CPU reaches, with `float64`s."""
_SURPRISE, _FORGETTING = 2, 0.98
"""How many times its estimate a run must take to count, and the power by which that then fades."""
_CACHED_BYTES, _CACHE_GAIN = 2**21, 8
"""What each core has room for in its cache, and how much quicker that is than memory."""


class Costs(NamedTuple):
    """What one run of a region asks for. What only the host can run is left out."""

    on_a_core: float
    """The additions of the busiest core, on the CPU."""
    work: float
    on_a_thread: float
    """The additions of the busiest thread of its parallel loops, on a device."""
    products: float
    """The multiplications of `float64`s that libraries make."""
    traffic: float
    launches: float
    waits: float
    calls: float
    shuttled: float
    """The bytes that the host needs on the way. The rest are of its arguments and its results."""
    given: float
    written: float
    returned: float


def on_the_cpu(costs: Costs, rates: Rates) -> float:
    cores = config.THREADS.get()
    is_cached = costs.given + costs.returned < _CACHED_BYTES * cores
    moving = costs.traffic / rates.bandwidth / (_CACHE_GAIN if is_cached else 1)
    passes = costs.on_a_core * cores / (rates.additions * _IN_PASSES)
    return max(passes, moving) + costs.products / (rates.additions * _IN_PRODUCTS)


def on_a_device(costs: Costs, rates: Rates) -> float:
    running = max(
        costs.work / rates.additions,
        costs.traffic / rates.bandwidth,
        costs.on_a_thread / _ON_A_THREAD,
    )
    waiting = _SESSION + _LAUNCH * costs.launches + _WAIT * costs.waits + _CALL * costs.calls
    return running + waiting + costs.products / rates.additions + costs.shuttled / rates.download


class _Placed(threading.local):
    """The device that this thread's region is about to run on, and what is expected of it."""

    device: Device | None = None
    placer: Placer | None = None
    seconds = 0.0


placed = _Placed()


class Placer:
    """Places the runs of one version of a region. It is called with the fields of a `Costs`."""

    def __init__(self, kernels: int) -> None:
        self._kernels = kernels
        self._lost = 0.0
        """The seconds that a GPU would have saved so far."""
        self._corrections: dict[Device, float] = {}
        """For each device that has run it, its measured time over its estimated time."""

    def __reduce__(self) -> tuple[type[Placer], tuple[int]]:
        return Placer, (self._kernels,)

    def is_elsewhere(self, costs: Costs, buffers: Sequence[Buffer] | None = None) -> bool:
        """Whether a device is to run it. With its lazy arrays' `buffers`, results stay lazy."""
        cpu = on_the_cpu(costs, machine.rates_of(registry.find("cpu")))
        holders = {device for buffer in buffers or () for device in buffer.homes}
        if not holders and not self._may_repay(cpu, costs, machine.USUAL_GPU, buffers):
            return False
        self._corrections = {device: x**_FORGETTING for device, x in self._corrections.items()}
        times = {x: self._seconds(x, costs, buffers) for x in self._candidates(holders, costs)}
        if not times or not self._repays(
            device := min(times, key=times.__getitem__), cpu, times[device], costs, buffers
        ):
            return False
        try:
            if not launching.has_started(device):
                device.synchronize()
        except DeviceError as error:
            placing.put_aside(device, error)
            return False
        placed.device, placed.placer, placed.seconds = device, self, times[device]
        return True

    def _may_repay(
        self, cpu: float, costs: Costs, rates: Rates, buffers: Sequence[Buffer] | None
    ) -> bool:
        """Whether it is worth looking for a GPU, which may load a driver."""
        if any(map(registry.is_discovered, registry.ACCELERATORS)):
            return True
        saving = cpu - _MARGIN * (on_a_device(costs, rates) + copies(costs, rates, 0, buffers))
        return self._covers(rates.start, saving)

    def _covers(self, price: float, saving: float) -> bool:
        is_covered = saving > 0 and _EXPECTED_CALLS * saving >= payoff.outstanding(
            price, self._lost
        )
        self._lost += 0 if is_covered else max(saving, 0)
        return is_covered

    def _candidates(self, holders: set[Device], costs: Costs) -> list[Device]:
        if team := registry.chosen():
            return [each for each in registry.members(team) if each.memory]
        devices = {*holders, *(() if holders else placing.usable_gpus())} - registry.set_aside
        return [x for x in devices if costs.given + costs.returned <= pools.room(x) or x in holders]

    def _seconds(self, device: Device, costs: Costs, buffers: Sequence[Buffer] | None) -> float:
        rates, there = (
            machine.rates_of(device),
            sum(x.nbytes for x in buffers or () if x.is_on(device)),
        )
        return self._corrections.get(device, 1) * (
            on_a_device(costs, rates) + copies(costs, rates, there, buffers)
        )

    def _repays(
        self,
        device: Device,
        cpu: float,
        seconds: float,
        costs: Costs,
        buffers: Sequence[Buffer] | None,
    ) -> bool:
        rates = machine.rates_of(device)
        if away := [x.nbytes for x in buffers or () if not x.on_host]:
            return seconds < cpu + _SESSION + sum(
                2 * _WAIT + 2 * size / rates.download for size in away
            )
        price = rates.start * (not launching.has_started(device))
        price += rates.compile * self._kernels**0.5 * (device not in self._corrections)
        return self._covers(price, cpu - _MARGIN * seconds)

    def has_run_on(self, device: Device) -> bool:
        return device in self._corrections

    def note_run(self, device: Device, expected: float, seconds: float | None) -> None:
        """Learn from a run that has taken far too long. It has no time if it has compiled."""
        correction = self._corrections.setdefault(device, 1.0)
        if seconds and seconds > _SURPRISE * (expected + _SESSION):
            self._corrections[device] = correction * seconds / expected


def copies(
    costs: Costs, rates: Rates, there: int = 0, buffers: Sequence[Buffer] | None = None
) -> float:
    """The seconds to send all but the bytes that are there, and to fetch what NumPy is owed."""
    back = costs.written + costs.returned if buffers is None else 0
    return max(costs.given - there, 0) / rates.upload + back / rates.download
