"""Sharing a job out in pieces: among devices, by their speed, and among each one's workers.

A worker is a thread that uploads a piece, runs it and downloads it. With two, those overlap.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import NamedTuple

from abreast.backends.cancelling import Cancellation, Cancelled, current_cancellation
from abreast.backends.device import Device
from abreast.backends.threads import in_parallel
from abreast.errors import AbreastError
from abreast.runtime.placement import machine

GPU_WORKERS = 2
"""The workers of a GPU: one copies while the other's kernel runs. Copies take turns."""


class Member(NamedTuple):
    """A device that takes part in a job, with its number of workers."""

    device: Device
    workers: int
    most: int
    """The most elements that one of its pieces may have."""


def portion(left: int, unit: int, own: float, workers: int, total: float) -> int:
    """How many of the elements left a worker should take, given its device's speed and all's.

    Half its share, so that the last pieces are small and mend any error. But none, if the other
    devices would finish everything sooner than it would a unit. It is a power of two of units, so
    that a pool has blocks of the sizes.
    """
    if own < total and unit * workers / own > left / (total - own):
        return 0
    return unit << max(int(left * own / (2 * total)) // unit, 1).bit_length() - 1


@functools.lru_cache(maxsize=256)
def _speeds_of(key: Hashable) -> dict[Device, float]:
    """Each device's elements a second for a kernel, as last measured."""
    return {}


def share_out(
    key: Hashable,
    count: int,
    unit: int,
    members: Sequence[Member],
    work: Callable[[Device, int, int], None],
) -> None:
    """Call `work(device, start, stop)` for pieces that begin at multiples of `unit`."""
    scheduler = _Scheduler(count, unit, _speeds_of(key), members)
    cancellation = Cancellation()

    def worker(member: Member, piece: tuple[int, int] | None) -> None:
        token = machine.own_cores.set(_cores_for(members))
        outer = current_cancellation.set(cancellation)
        try:
            while piece:
                started = perf_counter()
                work(member.device, *piece)
                piece = scheduler.after(member, piece[1] - piece[0], perf_counter() - started)
        except Cancelled:
            pass  # The thread that cancelled it raises.
        except BaseException as error:
            scheduler.stop()
            cancellation.cancel()
            if isinstance(error, AbreastError) and not error.device:
                error.device = member.device.name
            raise
        finally:
            current_cancellation.reset(outer)
            machine.own_cores.reset(token)

    # The CPU comes first, since only the calling thread can hear Ctrl-C.
    ordered = sorted(members, key=lambda member: bool(member.device.memory))
    turns = [x for i in range(max(x.workers for x in members)) for x in ordered if i < x.workers]
    firsts = [(x, piece) for x in turns if (piece := scheduler.take(x, at_least=unit))]
    in_parallel([functools.partial(worker, *first) for first in firsts])


def _cores_for(members: Sequence[Member]) -> int:
    """The cores of a worker. The CPU's shares them with the copying, at which GPUs' take turns."""
    return max(machine.cores() // len({bool(x.device.memory) for x in members}), 1)


class _Scheduler:
    """Gives each worker its next piece, of a size that suits the speeds measured so far."""

    def __init__(
        self, count: int, unit: int, speeds: dict[Device, float], members: Sequence[Member]
    ) -> None:
        self._count, self._unit, self._speeds = count, unit, speeds
        self._next, self._lock = 0, threading.RLock()
        self._working = {member.device: member.workers for member in members}

    def take(self, member: Member, at_least: int = 0) -> tuple[int, int] | None:
        with self._lock:
            speeds = [self._speeds.get(x) for x, workers in self._working.items() if workers]
            own, start, size = self._speeds.get(member.device), self._next, self._unit
            if len(speeds) == 1:
                size = portion(self._count - start, size, 1, member.workers, 1)
            elif own and all(speeds):
                size = portion(
                    self._count - start, size, own, member.workers, sum(filter(None, speeds))
                )
            most = self._unit << max(member.most // self._unit, 1).bit_length() - 1
            size = min(max(size, at_least), most)
            self._next = min(start + size, self._count)
            if self._next == start:
                self._working[member.device] -= 1
                return None
            return start, self._next

    def after(self, member: Member, size: int, seconds: float) -> tuple[int, int] | None:
        with self._lock:
            measured = member.workers * size / max(seconds, 1e-9)
            self._speeds[member.device] = (self._speeds.get(member.device, measured) + measured) / 2
            return self.take(member)

    def stop(self) -> None:
        with self._lock:
            self._next = self._count
