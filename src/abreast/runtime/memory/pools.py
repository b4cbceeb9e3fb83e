"""Memory that is kept for reuse once its array dies.

Asking a driver for memory takes longer than most kernels, and so does faulting in the host's fresh
pages. Sizes are rounded up to a few classes, so that a loop soon finds all that it needs here.
"""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast import config
from abreast.backends.device import Allocator, Device, HostArray
from abreast.errors import OutOfMemoryError
from abreast.locks import fork_safe_lock
from abreast.runtime import counters

_SMALLEST = 256
_IDLE_SHARE = 4
"""The inverse of the greatest share of a memory's capacity that is kept idle."""
_MAX_IDLE_BLOCKS = 64
UNPOOLED_BELOW = 2**16
"""The bytes of a host array below which NumPy's own allocator is quicker."""


@functools.lru_cache(maxsize=256)
def size_class(size: int) -> int:
    """A size rounded up to one of eight for each power of two, which wastes at most an eighth."""
    unit = max(1 << max(size.bit_length() - 4, 0), _SMALLEST)
    return max(-(-size // unit), 1) * unit


class NoRoom(OutOfMemoryError):
    """A pool is full for now. `residency` may be able to make room."""


class Lease:
    """A block of a pool, which goes back when the last reference to the lease dies."""

    __slots__ = ("_pool", "_size", "block")

    def __init__(self, pool: Pool, block: Any, size: int) -> None:
        self._pool, self.block, self._size = pool, block, size

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # By then any module's globals may be gone.
            self._pool.give_back(self.block, self._size)


class ForeignLease(Lease):
    """Another library's block, which `owner` keeps valid."""

    __slots__ = ("_owner",)

    def __init__(self, block: Any, owner: object) -> None:
        self.block, self._owner = block, owner

    def __del__(self, *_: object) -> None:
        pass


class Pool:
    """A caching allocator over the host's memory or one device's."""

    def __init__(self, name: str, memory: Allocator, counter: str) -> None:
        self._name, self._memory = name, memory
        self._lock = fork_safe_lock()
        self._idle: dict[Any, int] = {}
        """Blocks and their sizes, the longest idle first. A finaliser may change it at any time."""
        self._idle_bytes = self.live_bytes = 0
        self._owners: dict[Any, weakref.ref[Any]] = {}
        """The buffer that owns each block."""
        self.turn = fork_safe_lock()
        """The lock of the one thread that may wait for room while it has blocks pinned."""
        counters.gauges.append((counter, lambda: self.live_bytes))

    def lease(self, size: int, limit: int | None = None) -> Lease:
        rounded = size_class(size)
        with self._lock:
            block = self._obtain(rounded, limit)
            if block is None:
                self._trim(0)
                block = self._obtain(rounded, limit)
            if block is None:
                raise self._exhausted(size, limit)
            self.live_bytes += rounded
            return Lease(self, block, rounded)

    def give_back(self, block: Any, size: int) -> None:
        with self._lock:
            self._owners.pop(block, None)
            self.live_bytes -= size
            self._idle[block] = size
            self._idle_bytes += size
            self._trim(self._memory.capacity // _IDLE_SHARE)

    def note_owner(self, block: Any, owner: object) -> None:
        self._owners[block] = weakref.ref(owner)

    def owners(self) -> list[Any]:
        """The owners of the blocks in use, the least recently used first. A dying one is None."""
        owners = [ref() for ref in self._owners.copy().values()]
        return sorted(owners, key=lambda owner: owner.last_use if owner else 0)

    def release_idle(self) -> None:
        with self._lock:
            self._trim(0)

    def _obtain(self, size: int, limit: int | None) -> Any | None:
        if limit is not None and self.live_bytes + size > limit:
            return None
        for block, held in reversed(self._idle.copy().items()):
            if held == size and self._claim(block):
                return block
        if limit is not None:
            self._trim(limit - self.live_bytes - size)
        return self._memory.allocate(size)

    def _claim(self, block: Any) -> bool:
        size = self._idle.pop(block, 0)
        self._idle_bytes -= size
        return size > 0

    def _trim(self, idle_bytes: int) -> None:
        while self._idle_bytes > idle_bytes or len(self._idle) > _MAX_IDLE_BLOCKS:
            if not (blocks := [*self._idle]):
                return
            if self._claim(blocks[0]):
                self._memory.release(blocks[0])

    def _exhausted(self, size: int, limit: int | None) -> NoRoom:
        used = f"{self.live_bytes:,}" + (
            "" if limit is None else f" of a memory_limit of {limit:,}"
        )
        error = NoRoom(
            f"{self._name} has no room for {size:,} bytes, with {used} in use",
            remedy="Drop arrays that are not needed any more, or work in pieces.",
        )
        error.device = self._name
        return error


class _HostBlock:
    """A block of host memory, aligned to a cache line so that no vector straddles two."""

    def __init__(self, size: int) -> None:
        self._bytes = np.empty(size + 64, np.uint8)
        self.address = self._bytes.ctypes.data + -self._bytes.ctypes.data % 64


class _HostMemory(Allocator):
    """The allocator behind the host's pool."""

    capacity = 2**33
    """A nominal size, which only sets how much the pool keeps idle."""

    def allocate(self, size: int) -> _HostBlock | None:
        try:
            return _HostBlock(size)
        except (MemoryError, ValueError):
            return None

    def release(self, allocation: _HostBlock) -> None:
        pass


class _HostArrayOwner:
    """The `base` of a pooled array and so of all its views: it dies when the last of them does."""

    def __init__(self, lease: Lease, size: int) -> None:
        self._lease = lease
        data = (lease.block.address, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}


_host = Pool("the host", _HostMemory(), "host_bytes")
_of_devices: dict[Device, Pool] = {}


def host_array(size: int, dtype: np.dtype[Any]) -> HostArray:
    if size * dtype.itemsize < UNPOOLED_BELOW:
        return np.empty(size, dtype)
    nbytes = size * dtype.itemsize
    try:
        lease = _host.lease(nbytes)
    except NoRoom:
        gc.collect()
        try:
            lease = _host.lease(nbytes)
        except NoRoom as full:
            error = OutOfMemoryError(full.cause, remedy=full.remedy)
            error.device = full.device
            raise error from None
    return np.asarray(_HostArrayOwner(lease, nbytes)).view(dtype)


def room(device: Device) -> int:
    """The most bytes that a device may hold. Other programs may have left it fewer."""
    if not device.memory:
        return sys.maxsize
    return min(config.MEMORY_LIMIT.get() or sys.maxsize, device.memory.capacity)


def fit(device: Device, sizes: Sequence[int], spare: int = 1) -> bool:
    """Whether some blocks could be there at once, so many times over."""
    if not device.memory:
        return True
    blocks = [*map(size_class, sizes)]
    return (
        spare * sum(blocks) <= room(device)
        and max(blocks, default=0) <= device.memory.max_allocation
    )


def pool_of(device: Device) -> Pool:
    if device not in _of_devices:
        assert device.memory is not None
        _of_devices.setdefault(device, Pool(device.name, device.memory, "device_bytes"))
    return _of_devices[device]


def pooled_devices() -> list[Device]:
    """The devices whose memory has been used."""
    return list(_of_devices)
