"""Finding out, by timing both, whether a large job gains from a split or is better on one device.

No estimate can tell: a GPU's copies and the CPU's share compete for the same cores and memory.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import TypeVar

from abreast.backends.device import Device
from abreast.runtime import registry
from abreast.runtime.placement.splitting import speeds_of

T = TypeVar("T")

LEAST_SIZE = 2**20
"""The elements below which a job is always split as it was told to be."""
_RUNS = 2
"""The runs from which a time is taken. A first one also compiles."""
_RIVAL_SHARE = 0.4
"""A device is tried alone if, in the split, it had this much of the fastest one's speed."""
_RETRIAL_SHARE = 100
"""The inverse of the share of time that goes on trying a loser again."""


class Trials:
    """The latest times of one kind of job, on a team and on its members."""

    def __init__(self) -> None:
        self._seconds: dict[Device, deque[float]] = {}
        self._waited: dict[Device, float] = {}

    def choose(self, team: Device, speeds: Mapping[Device, float]) -> Device:
        """The team first, then whatever has been tried too little, and then the fastest."""
        known = sorted(speeds.keys() & registry.members(team), key=speeds.__getitem__, reverse=True)
        if team not in self._seconds or not known:
            return team
        rivals = [x for x in known[1:] if speeds[x] >= _RIVAL_SHARE * speeds[known[0]]]
        for device in (known[0], team, *rivals):
            times = self._seconds.get(device, ())
            if len(times) < _RUNS or self._waited[device] > _RETRIAL_SHARE * min(times):
                return device
        return min(self._seconds, key=lambda device: min(self._seconds[device]))

    def note(self, device: Device, seconds: float) -> None:
        self._waited = {x: waited + seconds for x, waited in self._waited.items()} | {device: 0}
        self._seconds.setdefault(device, deque(maxlen=_RUNS)).append(seconds)


@functools.lru_cache(maxsize=256)
def _trials_of(*key: Hashable) -> Trials:
    return Trials()


def on_the_best(key: Hashable, size: int, team: Device, run: Callable[[Device], T]) -> T:
    """Run a job on a team or on one of its members. `run` waits for it, and splits it by `key`."""
    if size < LEAST_SIZE:
        return run(team)
    trials = _trials_of(key, team, size.bit_length())
    device, started = trials.choose(team, dict(speeds_of(key))), perf_counter()
    result = run(device)
    trials.note(device, (perf_counter() - started) / size)
    return result
