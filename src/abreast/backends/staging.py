"""Large copies between the host and a device, through pinned memory.

A driver moves ordinary memory at an eighth of the bus's speed, since one thread has to copy it to
pinned memory first. Here several cores do: they fill one slot while the other travels.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from abreast.backends.cpu import copying
from abreast.backends.device import HostArray

SLOT_BYTES = 2**25
LEAST_BYTES = 2**21
"""The smallest copy that is staged. Smaller ones are left to the driver."""
_PAGE_BYTES = 4096


class Slot(ABC):
    """`SLOT_BYTES` of pinned memory, which can be on its way in one direction at a time."""

    address: int

    @abstractmethod
    def send(self, allocation: Any, offset: int, size: int) -> None: ...

    @abstractmethod
    def fetch(self, allocation: Any, offset: int, size: int) -> None: ...

    @abstractmethod
    def wait(self) -> None: ...


Scope = Callable[[], contextlib.AbstractContextManager[None]]


class Staging:
    """Double-buffered copies between the host and one device.

    No launch that uses the allocation may still be running. Slots are kept until the exit.
    """

    def __init__(self, new_slot: Callable[[], Slot], scope: Scope = contextlib.nullcontext) -> None:
        """`new_slot` makes pinned memory, which is only used inside `scope`."""
        self._new_slot, self._scope = new_slot, scope
        self._idle: list[tuple[Slot, Slot]] = []
        """The idle pairs of slots. Only a signal handler that interrupts a copy needs a second."""

    def upload(self, source: HostArray, allocation: Any, cores: int) -> None:
        address = source.ctypes.data
        with self._slots() as slots:
            for i, (offset, size) in enumerate(_pieces(source.nbytes)):
                (slot := slots[i % 2]).wait()
                copying.copy(slot.address, address + offset, size, cores)
                slot.send(allocation, offset, size)

    def download(self, allocation: Any, destination: HostArray, cores: int) -> None:
        address, pieces = destination.ctypes.data, _pieces(destination.nbytes)
        with self._slots() as slots:
            for slot, piece in zip(slots, pieces, strict=False):
                slot.fetch(allocation, *piece)
            for i, (offset, size) in enumerate(pieces):
                (slot := slots[i % 2]).wait()
                copying.copy(address + offset, slot.address, size, cores)
                if i + 2 < len(pieces):
                    slot.fetch(allocation, *pieces[i + 2])

    @contextlib.contextmanager
    def _slots(self) -> Iterator[tuple[Slot, Slot]]:
        with copying.turn, self._scope():
            slots = self._idle.pop() if self._idle else (self._new_slot(), self._new_slot())
            try:
                yield slots
            finally:
                for slot in slots:
                    slot.wait()
                self._idle.append(slots)


def _pieces(total: int) -> list[tuple[int, int]]:
    """The offset and size of each piece of a copy, of which there are two at least."""
    size = min(-(-total // (2 * _PAGE_BYTES)) * _PAGE_BYTES, SLOT_BYTES)
    return [(offset, min(size, total - offset)) for offset in range(0, total, size)]
