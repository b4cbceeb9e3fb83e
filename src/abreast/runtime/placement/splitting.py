"""Sharing a job out in pieces: among devices, by their speed, and among each one's *lanes*.

A lane is a thread that uploads a piece, runs it and downloads it. With two, those overlap.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import NamedTuple

from abreast.backends.device import Device
from abreast.backends.threads import Cancellation, Cancelled, current_cancellation, in_parallel
from abreast.errors import AbreastError
from abreast.runtime.placement import machine

LANES = 2
"""So that one can copy while the other's kernel runs. Copies either way take turns."""


class Crew(NamedTuple):
    device: Device
    lanes: int
    most: int
    """How many elements a piece may have."""


def portion(left: int, unit: int, own: float, lanes: int, total: float) -> int:
    """How many of the elements left a lane should take, given its device's speed and all's.

    Half its share, so that the last pieces are small and mend any error. But none, if the other
    devices would finish everything sooner than it would a unit. It is a power of two of units, so
    that a pool has blocks of the sizes.
    """
    if own < total and unit * lanes / own > left / (total - own):
        return 0
    return unit << max(int(left * own / (2 * total)) // unit, 1).bit_length() - 1


@functools.lru_cache(maxsize=256)
def _speeds_of(key: Hashable) -> dict[Device, float]:
    """Elements a second, as last measured."""
    return {}


def share_out(
    key: Hashable,
    count: int,
    unit: int,
    crews: Sequence[Crew],
    work: Callable[[Device, int, int], None],
) -> None:
    """Call `work(device, start, stop)` for pieces that begin at multiples of `unit`."""
    dealer = _Dealer(count, unit, _speeds_of(key), crews)
    cancellation = Cancellation()

    def lane(crew: Crew, piece: tuple[int, int] | None) -> None:
        token = machine.own_cores.set(_cores_for(crews))
        outer = current_cancellation.set(cancellation)
        try:
            while piece:
                started = perf_counter()
                work(crew.device, *piece)
                piece = dealer.after(crew, piece[1] - piece[0], perf_counter() - started)
        except Cancelled:
            pass  # The thread that cancelled it raises.
        except BaseException as error:
            dealer.stop()
            cancellation.cancel()
            if isinstance(error, AbreastError) and not error.device:
                error.device = crew.device.name
            raise
        finally:
            current_cancellation.reset(outer)
            machine.own_cores.reset(token)

    # The CPU comes first, since only the calling thread can hear Ctrl-C.
    ordered = sorted(crews, key=lambda crew: bool(crew.device.memory))
    lanes = [crew for i in range(max(x.lanes for x in crews)) for crew in ordered if i < crew.lanes]
    firsts = [(crew, piece) for crew in lanes if (piece := dealer.take(crew, at_least=unit))]
    in_parallel([functools.partial(lane, *first) for first in firsts])


def _cores_for(crews: Sequence[Crew]) -> int:
    """For a lane. The CPU shares them with the copying, at which the other lanes take turns."""
    return max(machine.cores() // len({bool(x.device.memory) for x in crews}), 1)


class _Dealer:
    def __init__(
        self, count: int, unit: int, speeds: dict[Device, float], crews: Sequence[Crew]
    ) -> None:
        self._count, self._unit, self._speeds = count, unit, speeds
        self._next, self._lock = 0, threading.RLock()
        self._working = {crew.device: crew.lanes for crew in crews}

    def take(self, crew: Crew, at_least: int = 0) -> tuple[int, int] | None:
        with self._lock:
            speeds = [self._speeds.get(x) for x, lanes in self._working.items() if lanes]
            own, start, size = self._speeds.get(crew.device), self._next, self._unit
            if len(speeds) == 1:
                size = portion(self._count - start, size, 1, crew.lanes, 1)
            elif own and all(speeds):
                size = portion(
                    self._count - start, size, own, crew.lanes, sum(filter(None, speeds))
                )
            size = min(
                max(size, at_least), self._unit << max(crew.most // self._unit, 1).bit_length() - 1
            )
            self._next = min(start + size, self._count)
            if self._next == start:
                self._working[crew.device] -= 1
                return None
            return start, self._next

    def after(self, crew: Crew, size: int, seconds: float) -> tuple[int, int] | None:
        with self._lock:
            measured = crew.lanes * size / max(seconds, 1e-9)
            self._speeds[crew.device] = (self._speeds.get(crew.device, measured) + measured) / 2
            return self.take(crew)

    def stop(self) -> None:
        with self._lock:
            self._next = self._count
