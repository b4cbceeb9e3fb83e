"""Sharing a job out in pieces among devices, by their speed. Each device has a thread."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple

from abreast.backends.cancelling import Cancellation, Cancelled, current_cancellation
from abreast.backends.device import Device
from abreast.backends.threads import in_parallel
from abreast.errors import AbreastError
from abreast.runtime.memory.streaming import Task, stream, write_back
from abreast.runtime.placement import machine

Piece = tuple[int, int]
"""The first position of a piece, and the one after its last."""


class Division(NamedTuple):
    """The ways in which a job may be cut."""

    size: int
    unit: int
    """A piece is a power of two of units long, unless it is the last."""
    most: Mapping[Device, int]
    """The devices, each with the most elements that one of its pieces may have."""
    is_aligned: bool = False
    """Whether a piece must begin at a multiple of its length, as a branch of a tree does."""
    has_copies: bool = True
    """Whether feeding a GPU takes many of the host's cores."""


def portion(left: int, own: float, total: float) -> int:
    """How many of the units left a device should take, given its speed and all's.

    Half its share, so that the last pieces are small and mend any error. But none, if the other
    devices would finish everything sooner than it would a unit.
    """
    if own < total and 1 / own > left / (total - own):
        return 0
    return max(int(left * own / (2 * total)), 1)


@functools.lru_cache(maxsize=256)
def speeds_of(key: Hashable) -> dict[Device, float]:
    """Each device's elements a second for a kind of job, when it was last split."""
    return {}


def share_out(
    key: Hashable, division: Division, tasks_for: Callable[[Device, Piece], Sequence[Task]]
) -> None:
    """Run the tasks of pieces that the devices take as they become free."""
    scheduler = _Scheduler(division, speeds_of(key) if len(division.most) > 1 else {})

    def work(device: Device, piece: Piece | None) -> None:
        sizes, started, done = deque[float](), perf_counter(), 0.0

        def tasks(piece: Piece | None) -> Iterator[Task]:
            while piece:
                for task in (made := tasks_for(device, piece)):
                    sizes.append((piece[1] - piece[0]) / len(made))
                    yield task
                piece = scheduler.take(device)

        with contextlib.closing(stream(device, tasks(piece))) as ends:
            for _ in ends:
                done += sizes.popleft()
                scheduler.speeds[device] = done / (perf_counter() - started)

    firsts = {x: piece for x in division.most if (piece := scheduler.take(x, is_first=True))}
    workers = {x: functools.partial(work, x, piece) for x, piece in firsts.items()}
    side_by_side(workers, division.has_copies, scheduler.stop)


def run_tasks(tasks: Mapping[Device, Iterable[Task]]) -> None:
    """Run some tasks on each device, on data that it has already."""

    def work(device: Device) -> None:
        for task in tasks[device]:
            write_back(task.launch(task.inputs))

    side_by_side({device: functools.partial(work, device) for device in tasks}, has_copies=False)


def side_by_side(
    workers: Mapping[Device, Callable[[], None]],
    has_copies: bool,
    stop: Callable[[], None] = lambda: None,
) -> None:
    """Run a function for each device. The first error cancels the others' launches."""
    cancellation, cores = Cancellation(), machine.cores()
    gpus = sum([bool(device.memory) for device in workers])
    for_copies = cores if gpus == len(workers) else max(cores // 2 if has_copies else gpus, 1)

    def run(device: Device) -> None:
        own = for_copies if device.memory else max(cores - for_copies * bool(gpus), 1)
        token, outer = machine.own_cores.set(own), current_cancellation.set(cancellation)
        try:
            workers[device]()
        except Cancelled:
            pass  # The thread that cancelled it raises.
        except BaseException as error:
            stop()
            cancellation.cancel()
            if isinstance(error, AbreastError) and not error.device:
                error.device = device.name
            raise
        finally:
            current_cancellation.reset(outer)
            machine.own_cores.reset(token)

    # The CPU comes first, since only the calling thread can hear Ctrl-C.
    ordered = sorted(workers, key=lambda device: bool(device.memory))
    in_parallel([functools.partial(run, device) for device in ordered])


class _Scheduler:
    """Gives each device its next piece, of a size that suits the speeds measured so far.

    The fastest takes from the front, and the others from the back, so that its pieces stay aligned.
    """

    def __init__(self, division: Division, speeds: dict[Device, float]) -> None:
        self._division, self.speeds, self._lock = division, speeds, threading.RLock()
        self._front, self._back = 0, -(-division.size // division.unit)
        self._taken = dict.fromkeys(division.most, 0)
        """The units that each device has had, for those that are still at work."""
        self._leader = max(division.most, key=lambda x: (speeds.get(x, 0), bool(x.memory)))

    def take(self, device: Device, is_first: bool = False) -> Piece | None:
        size, unit, most, is_aligned, _ = self._division
        with self._lock:
            left, leads = self._back - self._front, device is self._leader
            if not (units := min(max(self._wanted(device, left), is_first), left)):
                del self._taken[device]
                return None
            units = 1 << min(units, max(most[device] // unit, 1)).bit_length() - 1
            if is_aligned and (edge := self._front if leads else self._back):
                units = min(units, edge & -edge)
            first = self._front if leads else self._back - units
            self._front, self._back = (first + units, self._back) if leads else (self._front, first)
            self._taken[device] += units
            return first * unit, min((first + units) * unit, size)

    def _wanted(self, device: Device, left: int) -> int:
        speeds = {x: self.speeds.get(x, 0.0) for x in self._taken}
        if len(speeds) == 1:
            return left
        if not all(speeds.values()):
            return max(min(self._taken[device] // 2, left // 8), 1)
        return left and portion(left, speeds[device], sum(speeds.values()))

    def stop(self) -> None:
        with self._lock:
            self._front = self._back
