"""An array's elements, wherever they are. Data moves when it is needed, and stays where it went."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.runtime import counters, pools
from abreast.runtime.locks import fork_safe_lock

_vacating = fork_safe_lock()
"""Held while a buffer leaves a device, and by whatever needs to know where its copies are."""

exposed: set[weakref.ref[Buffer]] = set()
"""Those that another library may change at any moment, so that whatever reads one cannot wait."""


class Buffer:
    """A flat run of elements. Every copy that it has is current."""

    __slots__ = (
        "__weakref__",
        "_exposures",
        "_host",
        "_leases",
        "_vacated",
        "dtype",
        "size",
        "volatile",
    )

    def __init__(self, size: int, dtype: np.dtype[Any]) -> None:
        self.size, self.dtype = size, dtype
        self.volatile = False
        """Whether it is the user's memory, which may change. Then no copy of it is kept."""
        self._exposures = 0
        self._host: HostArray | None = None
        self._vacated: Device | None = None
        """The device whose only copy `vacate` took, perhaps while a job was still filling it."""
        self._leases: dict[Device, pools.Lease] = {}

    @classmethod
    def holding(cls, data: HostArray, volatile: bool = False) -> Buffer:
        """A buffer in the memory of a contiguous array."""
        buffer = cls(data.size, data.dtype)
        buffer._host, buffer.volatile = data.reshape(-1), volatile
        return buffer

    @classmethod
    def leasing(cls, lease: pools.Lease, size: int, dtype: np.dtype[Any], device: Device) -> Buffer:
        """A buffer in the user's memory on a device."""
        buffer = cls(size, dtype)
        buffer._leases[device], buffer.volatile = lease, True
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

    @property
    def anchor(self) -> Device | None:
        """The device that it cannot leave, because its memory there is shared with the user."""
        return next(iter(self._leases), None) if self.volatile and self._host is None else None

    @property
    def is_exposed(self) -> bool:
        return self._exposures > 0

    def host(self) -> HostArray:
        if (host := self._host) is None:
            host = self.copy()
            if not self.volatile:
                self._host = host
        return host

    def copy(self) -> HostArray:
        """The elements, in host memory that is the caller's own."""
        self._read(copied := pools.host_array(self.size, self.dtype))
        return copied

    @contextlib.contextmanager
    def written_on(self, device: Device) -> Iterator[None]:
        """For a kernel that writes to it, after which every other copy is stale."""
        # Until those are dropped, a drain would take what was written for one of them.
        pin = self.lease(device) if device.memory else None
        try:
            yield
        finally:
            with _vacating:
                lease = self._leases.get(device)
                self._leases, self._host = ({device: lease}, None) if lease else ({}, self._host)
            del pin

    def write_back(self, destination: HostArray) -> None:
        """Put the elements into the user's array, of any layout."""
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
        if host is not None:
            np.copyto(destination, host)
        elif self.size:
            device, lease = copies[0]
            assert device.memory is not None
            device.memory.download(lease.block, destination)
            counters.count("bytes_to_host", self.nbytes)

    def snapshot(self) -> None:
        """Let go of the user's memory."""
        copy, anchor = self.copy(), self.anchor
        with _vacating:
            self._host, self.volatile = copy, False
            self._leases = {} if anchor else self._leases

    def exchange(self, other: Buffer) -> None:
        """Swap memories with one that has the same elements. Neither is exposed."""
        with _vacating:
            self._host, other._host = other._host, self._host
            self._leases, other._leases = other._leases, self._leases
            self.volatile, other.volatile = other.volatile, self.volatile

    def expose(self, device: Device | None) -> None:
        """Keep only the copy on a device, or else on the host, for another library to use."""
        held = self.lease(device) if device else self.host()
        with _vacating:
            self._leases = {device: self._leases[device]} if device else {}
            self._host, self._vacated = None if device else self._host, None
            self.volatile, self._exposures = True, self._exposures + 1
            exposed.add(weakref.ref(self, exposed.discard))
        del held

    def conceal(self) -> None:
        """Undo one `expose`. After the last, the memory is abreast's alone again."""
        with _vacating:
            self._exposures -= 1
            if not self._exposures:
                self.volatile = False
                exposed.discard(weakref.ref(self))

    def lease(self, device: Device) -> pools.Pin:
        """The copy in a device's own memory, which stays there for as long as this is held."""
        with _vacating:
            if lease := self._leases.get(device):
                return lease.pin()
        assert device.memory is not None
        lease = pools.device_block(device, self.nbytes)
        if self.size:
            device.memory.upload(self.host(), lease.block)
            counters.count("bytes_to_device", self.nbytes)
        with _vacating:
            if not self.volatile:
                lease = self._leases.setdefault(device, lease)
            if self._vacated is device:
                self._host = self._vacated = None
            return lease.pin()

    def vacate(self, device: Device) -> bool:
        """Move to the host, unless the copy on `device` is in use. Return whether it moved."""
        with _vacating:
            lease = getattr(self, "_leases", {}).get(device)  # It may be half made.
            if lease is None or lease.is_pinned or self.volatile:
                return False
            if self._host is None:
                self._host, self._vacated = self.copy(), device
            del self._leases[device]
            return True
