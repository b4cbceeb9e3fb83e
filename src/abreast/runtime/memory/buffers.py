"""An array's elements, wherever they are. Data moves when it is needed, and stays where it went."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Iterable
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np

from abreast import config
from abreast.backends.device import Device, HostArray
from abreast.errors import DeviceError
from abreast.locks import fork_safe_lock
from abreast.runtime import counters, timeline
from abreast.runtime.memory import copying, pools
from abreast.runtime.placement import machine

_LEAST_PARTED_BYTES = 2**14
_UNPINNED = 2
"""What `sys.getrefcount` says of a lease that only its buffer has."""
_tick = itertools.count(1).__next__

_whereabouts = fork_safe_lock()
"""The lock on where any buffer's copies are. It is never held while one is made."""

exposed: set[weakref.ref[Buffer]] = set()
"""The buffers that another library may change at any moment, so that no read of one can wait."""


def note_copy(
    way: Literal["upload", "download"], device: Device, size: int, started: float
) -> None:
    counters.count("bytes_to_device" if way == "upload" else "bytes_to_host", size)
    machine.note_copy(device, way, size, perf_counter() - started)
    timeline.note(way, device.name, started, bytes=size)


class Shard(NamedTuple):
    """A run of a buffer's elements that one device of a team keeps."""

    device: Device
    start: int
    buffer: Buffer


class Buffer:
    """A flat run of elements. Every copy that it has is current."""

    __slots__ = (
        "__weakref__",
        "_exposures",
        "_host",
        "_leases",
        "_vacated",
        "_writes",
        "credit",
        "dtype",
        "is_passing",
        "last_use",
        "shards",
        "size",
        "travelled",
        "volatile",
    )

    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        self.size, self.dtype = size, dtype
        self.volatile = False
        """Whether it is the user's memory, which may change. Then no copy of it is kept."""
        self.is_passing = False
        """Whether it is borrowed for one call, so that a device has little use in keeping it."""
        self.credit = 0.0
        """The seconds that jobs would have saved so far, had it been on a GPU."""
        self.travelled = 0
        """The bytes of its parts that have gone to or from devices alone."""
        self.last_use = 0
        """When a copy on a device was last asked for."""
        self.shards: tuple[Shard, ...] = ()
        """One more copy, if it has been divided among devices."""
        self._exposures = 0
        self._writes = 0
        """The number of writes so far. A copy that was begun before one is not kept."""
        self._host: HostArray | None = None
        self._vacated: Device | None = None
        """The device whose only copy `vacate` took, perhaps while a job was still filling it."""
        self._leases: dict[Device, pools.Lease] = {}

    @classmethod
    def holding(cls, data: HostArray, volatile: bool = False) -> Buffer:
        """A buffer in the memory of a contiguous array."""
        buffer = cls(data.size, data.dtype)
        buffer._host = data if data.ndim == 1 and type(data) is np.ndarray else data.reshape(-1)
        buffer.volatile = buffer.is_passing = volatile
        return buffer

    @classmethod
    def copying(cls, data: HostArray) -> Buffer:
        """A buffer with a copy of an array of any layout, in C order."""
        copy = pools.host_array(data.size, data.dtype)
        copying.copy_into(copy.reshape(data.shape), data)
        return cls.holding(copy)

    @classmethod
    def leasing(cls, lease: pools.Lease, size: int, dtype: np.dtype[Any], device: Device) -> Buffer:
        """A buffer in the user's memory on a device."""
        buffer = cls(size, dtype)
        buffer._leases[device], buffer.volatile = lease, True
        return buffer

    @classmethod
    def on_device(
        cls, lease: pools.Lease, size: int, dtype: np.dtype[Any], device: Device
    ) -> Buffer:
        """A buffer in a block that its lender keeps pinned."""
        buffer = cls(size, dtype)
        buffer._leases[device] = lease
        return buffer

    @classmethod
    def empty(cls, size: int, dtype: np.dtype[Any], device: Device) -> Buffer:
        """A buffer for a kernel on `device` to fill. It gets that device's memory at the launch."""
        buffer = cls(size, dtype)
        if not (device.memory and size):
            buffer._host = pools.host_array(size, dtype)
        return buffer

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def homes(self) -> list[Device]:
        """The devices that hold it, or a shard of it, in their own memory."""
        if not self.shards:
            return list(self._leases)
        return [*self._leases | {x.device: None for x in self.shards if x.device.memory}]

    def is_on(self, device: Device) -> bool:
        """Whether a device has all of it in its own memory."""
        return device in self._leases

    @property
    def on_host(self) -> bool:
        return self._host is not None

    @property
    def anchor(self) -> Device | None:
        """The device that it cannot leave, because its memory there is shared with the user."""
        return next(iter(self._leases), None) if self.volatile and self._host is None else None

    @property
    def is_exposed(self) -> bool:
        return self._exposures > 0

    def take_part_alone(self, count: int) -> bool:
        """Whether so many elements should go to or from a device alone. If so, they are counted.

        They do until the parts have cost as much as there and back for the whole would have.
        """
        is_small = 2 * count <= self.size + 1 and self.nbytes >= _LEAST_PARTED_BYTES
        if not (is_small and self.on_host) or self.homes or self.travelled >= 2 * self.nbytes:
            return False
        self.travelled += max(count * self.dtype.itemsize, _LEAST_PARTED_BYTES // 16)
        return True

    def host(self) -> HostArray:
        """The elements on the host, which are downloaded if need be."""
        if (host := self._host) is None:
            writes, host = self._writes, self.copy()
            with _whereabouts:
                if self._host is None and not self.volatile and writes == self._writes:
                    self._host = host
                return host if self._host is None else self._host
        return host

    def copy(self) -> HostArray:
        """The elements, in host memory that is the caller's own."""
        self._read(copied := pools.host_array(self.size, self.dtype))
        return copied

    def keep_only(self, device: Device | None) -> None:
        """Drop every copy but the one that was written to: on a device, or else on the host."""
        with _whereabouts:
            self._writes += 1
            if device and (lease := self._leases.get(device)):
                self._leases, self._host, self.shards = {device: lease}, None, ()
            elif self._host is not None:
                self._leases, self.shards = {}, ()

    def keep_only_shards(self) -> None:
        """Drop every other copy, once the shards have been written to."""
        with _whereabouts:
            self._writes += 1
            self._host, self._leases, self._vacated = None, {}, None

    def settle(self, host: HostArray | None, leases: dict[Device, pools.Lease]) -> None:
        """Take other memory, which has been written to, in the place of all its copies."""
        with _whereabouts:
            self._writes += 1
            self._host, self._leases, self._vacated, self.shards = host, leases, None, ()
            for device, lease in leases.items():
                pools.pool_of(device).note_owner(lease.block, self)

    def distrust(self, device: Device) -> None:
        """Drop the copy on a device that has failed, if there is another."""
        with _whereabouts:
            if self._host is not None or len(self._leases) > 1:
                self._leases.pop(device, None)

    def write_back(self, destination: HostArray) -> None:
        """Put the elements into the user's array, of any layout."""
        if (
            self._host is None
            and destination.flags.c_contiguous
            and destination.dtype == self.dtype
        ):
            self._read(destination.reshape(-1))
        elif not np.may_share_memory(self.host(), destination):
            copying.copy_into(destination, self.host().reshape(destination.shape))

    def _read(self, destination: HostArray) -> None:
        with _whereabouts:
            host, copies, shards = self._host, list(self._leases.items()), self.shards
        if host is not None:
            copying.copy_into(destination, host)
        elif shards and not copies:
            for _, start, shard in shards:
                shard._read(destination[start : start + shard.size])
        elif self.size:
            (device, lease), started = copies[0], perf_counter()
            assert device.memory is not None
            try:
                if machine.is_timed(self.nbytes):  # The wait is the kernel's time.
                    device.synchronize()
                    started = perf_counter()
                device.memory.download(lease.block, destination, machine.cores())
            except DeviceError as error:
                cause = f"the only copy of this array was on {device.name}: {error.cause}"
                lost = DeviceError(cause, remedy=f"Compute it again. {error.remedy}")
                lost.device = device.name
                raise lost from None
            note_copy("download", device, self.nbytes, started)

    def snapshot(self) -> None:
        """Let go of the user's memory."""
        copy, anchor = self.copy(), self.anchor
        with _whereabouts:
            self._host, self.volatile, self.is_passing = copy, False, False
            self._leases = {} if anchor else self._leases

    def exchange(self, other: Buffer) -> None:
        """Swap memories with one that has the same elements. Neither is exposed."""
        with _whereabouts:
            self._host, other._host = other._host, self._host
            self._leases, other._leases = other._leases, self._leases
            self.shards, other.shards = other.shards, self.shards
            self.volatile, other.volatile = other.volatile, self.volatile
            for buffer in (self, other):
                for device, lease in buffer._leases.items():
                    if not buffer.volatile:
                        pools.pool_of(device).note_owner(lease.block, buffer)

    def expose(self, device: Device | None) -> None:
        """Keep only the copy on a device, or else on the host, for another library to use."""
        held = self.lease(device) if device else self.host()
        with _whereabouts:
            self._leases = {device: self._leases[device]} if device else {}
            self._host, self._vacated = None if device else self._host, None
            self.volatile, self._exposures, self.shards = True, self._exposures + 1, ()
            exposed.add(weakref.ref(self, exposed.discard))
        del held

    def conceal(self) -> None:
        """Undo one `expose`. After the last, the memory is abreast's alone again."""
        with _whereabouts:
            self._exposures -= 1
            if not self._exposures:
                self.volatile = False
                exposed.discard(weakref.ref(self))

    def is_only_on(self, device: Device) -> bool:
        return self._host is None and not self.shards and [*self._leases] == [device]

    def lease(self, device: Device) -> pools.Lease:
        """The copy in a device's own memory, which is pinned there for as long as this is held."""
        with _whereabouts:
            self.last_use = _tick()
            if lease := self._leases.get(device):
                return lease
            is_filled = self._host is not None or bool(self._leases or self.shards)
            writes = self._writes
        assert device.memory is not None
        pool = pools.pool_of(device)
        lease = pool.lease(self.size * self.dtype.itemsize, config.MEMORY_LIMIT.get())
        pool.note_owner(lease.block, self)
        if self.size and is_filled:
            host, started = self.host(), perf_counter()
            device.memory.upload(host, lease.block, machine.cores())
            note_copy("upload", device, self.nbytes, started)
        with _whereabouts:
            if not self.volatile and writes == self._writes:
                lease = self._leases.setdefault(device, lease)
                if self._vacated is device:
                    self._host = self._vacated = None
            self.last_use = _tick()
            return lease

    def vacate(self, device: Device) -> bool:
        """Move to the host, unless the copy on `device` is in use. Return whether it moved."""
        with _whereabouts:
            if self.volatile or device not in self._leases:
                return False
            if sys.getrefcount(self._leases[device]) > _UNPINNED:
                return False
            lease, before = self._leases[device], (self.last_use, self._writes)
            is_only = self._host is None
        host = self.copy() if is_only else None
        with _whereabouts:
            if self._leases.get(device) is not lease or before != (self.last_use, self._writes):
                return False
            if self._host is None:
                self._host, self._vacated = host, device
            del self._leases[device]
            return True


def are_on(device: Device, values: Iterable[object]) -> bool:
    """Whether all the buffers among some values have copies in a device's own memory."""
    for value in values:  # noqa: SIM110 (a generator would take three times as long)
        if type(value) is Buffer and device not in value._leases:
            return False
    return True
