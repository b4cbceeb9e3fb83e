"""An array's elements, wherever they are. Data moves when it is needed, and stays where it went."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.runtime import counters, pools


class Buffer:
    """A flat run of elements. Every copy that it has is current."""

    __slots__ = ("_host", "_leases", "dtype", "size", "volatile")

    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        self.size, self.dtype = size, dtype
        self.volatile = False
        """Whether it is the user's memory, which may change. Then no copy of it is kept."""
        self._host: HostArray | None = None
        self._leases: dict[Device, pools.Lease] = {}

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
        if self._host is None:
            self._host = self.copy()
        return self._host

    def copy(self) -> HostArray:
        """The elements, in host memory that is the caller's own."""
        copied = pools.host_array(self.size, self.dtype)
        if self._host is not None:
            np.copyto(copied, self._host)
        else:
            self._download(copied)
        return copied

    def keep_only(self, device: Device) -> None:
        """A kernel on `device` has written to it, so every other copy is stale."""
        self._leases = {known: lease for known, lease in self._leases.items() if known is device}
        if self._leases:
            self._host = None

    def write_back(self, device: Device, destination: HostArray) -> None:
        """Put what a kernel on `device` has written into the user's array, of any layout."""
        self.keep_only(device)
        if (
            self._host is None
            and destination.flags.c_contiguous
            and destination.dtype == self.dtype
        ):
            self._download(destination.reshape(-1))
        elif not np.may_share_memory(self.host(), destination):
            np.copyto(destination, self.host().reshape(destination.shape))

    def _download(self, destination: HostArray) -> None:
        if self.size:
            device, lease = next(iter(self._leases.items()))
            assert device.memory is not None
            device.memory.download(lease.block, destination)
            counters.count("bytes_to_host", self.nbytes)

    def snapshot(self) -> None:
        """Let go of the user's memory."""
        self._host, self.volatile = self.copy(), False

    def lease(self, device: Device) -> pools.Lease:
        """The copy in a device's own memory. It is valid for as long as the lease is held."""
        if lease := self._leases.get(device):
            return lease
        assert device.memory is not None
        lease = pools.device_block(device, self.nbytes)
        if self.size:
            device.memory.upload(self.host(), lease.block)
            counters.count("bytes_to_device", self.nbytes)
        if not self.volatile:
            self._leases[device] = lease
        return lease
