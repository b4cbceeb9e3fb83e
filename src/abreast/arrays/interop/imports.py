"""Arrays in the memory that another library has on a GPU. They are as those of `copy=False`."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

import numpy as np

from abreast.arrays import intake
from abreast.arrays.array import Array, mutable
from abreast.arrays.graph import Node, Output, Ready, holding
from abreast.arrays.interop.exports import addressed_devices
from abreast.arrays.interop.regions import Region
from abreast.arrays.layouts import Layout
from abreast.backends.device import AddressedMemory, Device
from abreast.errors import DeviceError, DTypeError
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

_CUDA, _CUDA_MANAGED = 2, 13
_ALIGNMENT = 16
"""Kernels count on a buffer to start at a multiple of this."""


def by_dlpack(data: Any) -> Array | None:
    """None unless it is on one of abreast's devices."""
    kind, ordinal = data.__dlpack_device__()
    if kind in (_CUDA, _CUDA_MANAGED) and (device := addressed_devices().get((_CUDA, ordinal))):
        return _array_in(Region.taken_from(data), device)
    return None


def from_cuda(data: Any) -> Array:
    """For what has a `__cuda_array_interface__`."""
    registry.find("cuda")  # It raises the reason that there is none.
    if hasattr(data, "__dlpack__") and (array := by_dlpack(data)) is not None:
        return array
    interface = data.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise DTypeError("devices would ignore the mask of this array", remedy="Fill it first.")
    region = Region(interface, data)
    for device in addressed_devices().values():
        memory = device.memory
        if isinstance(memory, AddressedMemory) and (
            0 in region.shape or memory.holds(region.address)
        ):
            if stream := interface.get("stream"):
                memory.wait_for(stream)
            return _array_in(region, device)
    cause = f"this {type(data).__name__} is not in the memory of any CUDA device"
    raise DeviceError(cause, remedy="Copy it to the host, or check that it has not been freed.")


def _array_in(region: Region, device: Device) -> Array:
    dtype, size = intake.device_dtype(region.dtype), region.dtype.itemsize
    if 0 in region.shape:
        return mutable(holding(np.empty(region.shape, dtype)))
    reaches = [(n - 1) * stride for n, stride in zip(region.shape, region.strides, strict=True)]
    low = region.address + sum([reach for reach in reaches if reach < 0])
    start = low - low % _ALIGNMENT
    if dtype != region.dtype or any(x % size for x in (low - start, *region.strides)):
        raise BufferError(f"this is not aligned {dtype}. Copy it with its own library first.")
    length = (low - start + sum(map(abs, reaches))) // size + 1
    lease = pools.ForeignLease(start, region)
    weakref.finalize(region, _let_go, device, region.owner).atexit = False
    node = Node((length,), (dtype,), Ready((Buffer.leasing(lease, length, dtype, device),)))
    strides = tuple([stride // size for stride in region.strides])
    layout = Layout((region.address - start) // size, region.shape, strides)
    return Array._viewing(Array(Output(node)), layout, read_only=region.read_only)


def _let_go(device: Device, owner: object) -> None:
    """Its library may reuse the memory on a stream that does not wait for abreast's kernels."""
    with contextlib.suppress(DeviceError):
        device.synchronize()
