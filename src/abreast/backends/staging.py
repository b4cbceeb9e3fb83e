"""Large copies between the host and a device, through pinned memory.

A driver moves ordinary memory at an eighth of the bus's speed, since one thread has to copy it to
pinned memory first. Here several threads do, each with two slots: it fills one while the other
travels.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from abreast.backends.device import HostArray
from abreast.backends.threads import in_parallel

SLOT_BYTES = 2**22
LEAST_BYTES = 2**21
"""Fewer are left to the driver."""
MAX_THREADS = 12
"""So many fill the bus."""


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
Pieces = list[tuple[int, int]]
"""Offsets and sizes."""


class Staging:
    """No launch that uses the allocation may still be running. Slots are kept until the exit."""

    def __init__(self, new_slot: Callable[[], Slot], scope: Scope = contextlib.nullcontext) -> None:
        """Each thread uses its slots inside `scope`."""
        self._new_slot, self._scope = new_slot, scope
        self._idle: list[tuple[Slot, Slot]] = []

    def upload(self, source: HostArray, allocation: Any, threads: int) -> None:
        self._copy(_upload, source, allocation, threads)

    def download(self, allocation: Any, destination: HostArray, threads: int) -> None:
        self._copy(_download, destination, allocation, threads)

    def _copy(self, move: Callable[..., None], host: HostArray, allocation: Any, most: int) -> None:
        total = host.nbytes
        threads = max(min(most, MAX_THREADS, total // SLOT_BYTES), 1)
        count = threads * max(-(-total // (threads * SLOT_BYTES)), 2)
        size = -(-total // (count * 4096)) * 4096
        pieces = [(offset, min(size, total - offset)) for offset in range(0, total, size)]

        def work(own: Pieces) -> None:
            try:
                slots = self._idle.pop()
            except IndexError:
                slots = self._new_slot(), self._new_slot()
            try:
                with self._scope():
                    move(slots, host.ctypes.data, allocation, own)
            finally:
                for slot in slots:
                    slot.wait()
                self._idle.append(slots)

        in_parallel([functools.partial(work, pieces[i::threads]) for i in range(threads)])


def _upload(slots: tuple[Slot, Slot], address: int, allocation: Any, pieces: Pieces) -> None:
    for turn, (offset, size) in enumerate(pieces):
        (slot := slots[turn % 2]).wait()
        ctypes.memmove(slot.address, address + offset, size)
        slot.send(allocation, offset, size)


def _download(slots: tuple[Slot, Slot], address: int, allocation: Any, pieces: Pieces) -> None:
    for slot, piece in zip(slots, pieces, strict=False):
        slot.fetch(allocation, *piece)
    for turn, (offset, size) in enumerate(pieces):
        (slot := slots[turn % 2]).wait()
        ctypes.memmove(address + offset, slot.address, size)
        if turn + 2 < len(pieces):
            slot.fetch(allocation, *pieces[turn + 2])
