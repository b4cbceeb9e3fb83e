"""An array's elements, wherever they are. Data moves when it is needed, and stays where it went."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.runtime import counters, pools
from abreast.runtime.locks import fork_safe_lock

_vacating = fork_safe_lock()
"""Held while a buffer leaves a device, and by whatever needs to know where its copies are."""


class Buffer:
    """A flat run of elements. Every copy that it has is current."""

    __slots__ = ("_host", "_leases", "_vacated", "dtype", "size", "volatile")

    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        self.size, self.dtype = size, dtype
        self.volatile = False
        """Whether it is the user's memory, which may change. Then no copy of it is kept."""
        self._host: HostArray | None = None
        self._leases: dict[Device, pools.Lease] = {}
        self._vacated: Device | None = None
        """The device whose only copy `vacate` took, perhaps while a job was still filling it."""

    @classmethod
    def holding(cls, data: HostArray, volatile: bool = False) -> Buffer:
        """A buffer in the memory of a contiguous array."""
        buffer = cls(data.size, data.dtype)
        buffer._host, buffer.volatile = data.reshape(-1), volatile
        return buffer

    @classmethod
    def empty(cls, size: int, dtype: np.dtype[Any], device: Device) -> Buffer:
        """A buffer for a kernel on `device` to fill."""
        buffer = cls(size, dtype)
        if device.memory:
            buffer._leases[device] = pools.device_block(device, buffer.nbytes)
        else:
            buffer._host = pools.host_array(size, dtype)
        return buffer

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def homes(self) -> list[Device]:
        """The devices that hold it in their own memory."""
        return list(self._leases)

    @property
    def on_host(self) -> bool:
        return self._host is not None

    def host(self) -> HostArray:
        if (host := self._host) is None:
            host = self._host = self.copy()
        return host

    def copy(self) -> HostArray:
        """The elements, in host memory that is the caller's own."""
        self._read(copied := pools.host_array(self.size, self.dtype))
        return copied

    def keep_only(self, device: Device) -> None:
        """A kernel on `device` has written to it, so every other copy is stale."""
        with _vacating:
            lease = self._leases.get(device)
            self._leases, self._host = ({device: lease}, None) if lease else ({}, self._host)

    def write_back(self, device: Device, destination: HostArray) -> None:
        """Put what a kernel on `device` has written into the user's array, of any layout."""
        self.keep_only(device)
        if (
            self._host is None
            and destination.flags.c_contiguous
            and destination.dtype == self.dtype
        ):
            self._read(destination.reshape(-1))
        elif not np.may_share_memory(self.host(), destination):
            np.copyto(destination, self.host().reshape(destination.shape))

    def _read(self, destination: HostArray) -> None:
        with _vacating:
            host, copies = self._host, list(self._leases.items())
        if host is None:
            self._download(*copies[0], destination)
        else:
            np.copyto(destination, host)

    def _download(self, device: Device, lease: pools.Lease, destination: HostArray) -> None:
        if self.size:
            assert device.memory is not None
            device.memory.download(lease.block, destination)
            counters.count("bytes_to_host", self.nbytes)

    def snapshot(self) -> None:
        """Let go of the user's memory."""
        self._host, self.volatile = self.copy(), False

    def lease(self, device: Device) -> pools.Lease:
        """The copy in a device's own memory. It is valid for as long as the lease is held."""
        with _vacating:
            if lease := self._leases.get(device):
                return lease
        assert device.memory is not None
        lease = pools.device_block(device, self.nbytes)
        if self.size:
            device.memory.upload(self.host(), lease.block)
            counters.count("bytes_to_device", self.nbytes)
        if not self.volatile:
            with _vacating:
                self._leases[device] = lease
                if self._vacated is device:
                    self._host = self._vacated = None
        return lease

    def vacate(self, device: Device) -> bool:
        """Move to the host, unless a launch is using the copy on `device`. Return whether it moved.

        Copies that differ are those of a kernel that has written, and is about to `keep_only`.
        """
        with _vacating:
            if device not in getattr(self, "_leases", ()):  # It may be half made.
                return False
            if sys.getrefcount(self._leases[device]) > 2:  # The dict's, and the argument.
                return False
            there = pools.host_array(self.size, self.dtype)
            self._download(device, self._leases[device], there)
            if self._host is None:
                self._host, self._vacated = there, device
            elif not np.array_equal(there.view(np.uint8), self._host.view(np.uint8)):
                return False
            del self._leases[device]
            return True
