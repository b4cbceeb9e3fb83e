"""Large copies between the host and a device, through pinned memory.

A driver moves ordinary memory at an eighth of the bus's speed, since one thread has to copy it to
pinned memory first. Here several cores do: they fill one slot while the others travel.
"""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from abreast.backends.cpu import copying
from abreast.backends.device import HostArray

SLOT_BYTES = 2**25
LEAST_BYTES = 2**21
"""The smallest copy that is staged. Smaller ones are left to the driver."""
_SLOTS_EACH_WAY = 3
_LEAST_ROW_BYTES = 2**10


class Slot(ABC):
    """`SLOT_BYTES` of pinned memory, which can be on its way in one direction at a time."""

    address: int

    @abstractmethod
    def send(self, allocation: Any, offset: int, size: int) -> None:
        """Start a copy to the device, which later launches wait for."""

    @abstractmethod
    def fetch(self, allocation: Any, offset: int, size: int) -> None: ...

    @abstractmethod
    def follow_launches(self) -> None:
        """Have its later copies wait for the launches so far."""

    @abstractmethod
    def wait(self) -> None: ...


class _Chunk(NamedTuple):
    """As much of a copy as a slot takes at once."""

    allocation: Any
    offset: int
    size: int
    host: copying.Rows
    width: int


def _chunks(array: HostArray, allocation: Any) -> Iterator[_Chunk]:
    """The chunks of a copy. A large one has two at least, so that one travels meanwhile."""
    address, total, width = array.ctypes.data, array.nbytes, copying.ROW_BYTES
    width, pitch = (
        (width, width) if array.flags.c_contiguous else (array[0].nbytes, array.strides[0])
    )
    size = max(min(-(-total // (2 * width)), SLOT_BYTES // width), 1) * width
    for offset in range(0, total, size):
        rows = address + offset // width * pitch, pitch
        yield _Chunk(allocation, offset, min(size, total - offset), rows, width)


class Pipe:
    """Copies in both directions, which overlap with each other and with kernels."""

    def __init__(self, take_slot: Callable[[], Slot], cores: int) -> None:
        self._take_slot, self._cores = take_slot, cores
        self._unstarted: deque[_Chunk] = deque()
        self._travelling: deque[tuple[Slot, _Chunk]] = deque()

    @functools.cached_property
    def _outward(self) -> deque[Slot]:
        return deque(self._take_slot() for _ in range(_SLOTS_EACH_WAY))

    @functools.cached_property
    def _inward(self) -> list[Slot]:
        return [self._take_slot() for _ in range(_SLOTS_EACH_WAY)]

    @staticmethod
    def takes(array: HostArray) -> bool:
        """Whether an array is contiguous, or is a matrix of long contiguous rows."""
        if array.flags.c_contiguous:
            return True
        is_in_rows = array.ndim == 2 and array[0].flags.c_contiguous
        return is_in_rows and _LEAST_ROW_BYTES <= array[0].nbytes <= SLOT_BYTES

    def follow_launches(self) -> None:
        """Have later uploads wait for the launches so far. They may overtake any others."""
        for slot in self._outward:
            slot.follow_launches()

    def upload(self, source: HostArray, allocation: Any) -> None:
        """Return once `source` may be changed again. Later launches see the elements."""
        for _, offset, size, rows, width in _chunks(source, allocation):
            self._outward.rotate()
            (slot := self._outward[0]).wait()
            copying.copy_rows((slot.address, width), rows, width, size, self._cores)
            slot.send(allocation, offset, size)

    def start_download(self, allocation: Any, destination: HostArray) -> None:
        """Begin to fetch what the launches so far leave. Both must last until it is finished."""
        self._unstarted += _chunks(destination, allocation)
        self._start_chunks()

    def finish_download(self, allocation: Any) -> None:
        """Finish the oldest download that has begun, which is from this allocation."""
        while self._travelling and self._travelling[0][1].allocation is allocation:
            slot, (_, _, size, rows, width) = self._travelling.popleft()
            slot.wait()
            copying.copy_rows(rows, (slot.address, width), width, size, self._cores)
            self._inward.append(slot)
            self._start_chunks()

    def _start_chunks(self) -> None:
        while self._unstarted and self._inward:
            slot, chunk = self._inward.pop(), self._unstarted.popleft()
            slot.follow_launches()
            slot.fetch(chunk.allocation, chunk.offset, chunk.size)
            self._travelling.append((slot, chunk))


Scope = Callable[[], contextlib.AbstractContextManager[None]]


class Staging:
    """The pinned slots of one device, which are kept until the exit."""

    def __init__(self, new_slot: Callable[[], Slot], scope: Scope = contextlib.nullcontext) -> None:
        """`new_slot` makes pinned memory, which is only used inside `scope`."""
        self._new_slot, self._scope = new_slot, scope
        self._idle: deque[Slot] = deque()

    def upload(self, source: HostArray, allocation: Any, cores: int) -> None:
        """Copy to an allocation that no launch is still using."""
        with copying.turn, self.pipe(cores) as pipe:
            pipe.upload(source, allocation)

    def download(self, allocation: Any, destination: HostArray, cores: int) -> None:
        with copying.turn, self.pipe(cores) as pipe:
            pipe.start_download(allocation, destination)
            pipe.finish_download(allocation)

    @contextlib.contextmanager
    def pipe(self, cores: int) -> Iterator[Pipe]:
        """A pipe. If it is interrupted, its slots go back busy, since a kernel may take long."""
        taken: list[Slot] = []

        def take_slot() -> Slot:
            try:
                taken.append(self._idle.pop())
            except IndexError:
                taken.append(self._new_slot())
            return taken[-1]

        with self._scope():
            try:
                yield Pipe(take_slot, cores)
                for slot in taken:
                    slot.wait()
            finally:
                self._idle += taken
