"""Arrays in the memory that another library has on a GPU. They are as those of `copy=False`."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

import numpy as np

from abreast.arrays.array import Array, mutable
from abreast.arrays.graph import Node, Output, Ready, holding
from abreast.arrays.interop.descriptors import Descriptor
from abreast.arrays.interop.exports import addressed_devices
from abreast.arrays.memory import intake
from abreast.arrays.memory.layouts import Layout
from abreast.backends.device import AddressedMemory, Device
from abreast.errors import DeviceError, DTypeError
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

_CUDA, _CUDA_MANAGED = 2, 13
_ALIGNMENT = 16
"""The bytes at a multiple of which kernels count on a buffer to start."""


def by_dlpack(data: Any) -> Array | None:
    """An array in the memory of a DLPack producer, or None unless that is on one of our GPUs."""
    kind, ordinal = data.__dlpack_device__()
    if kind in (_CUDA, _CUDA_MANAGED) and (device := addressed_devices().get((_CUDA, ordinal))):
        return _array_in(Descriptor.taken_from(data), device)
    return None


def from_cuda(data: Any) -> Array:
    """An array in the memory of an object that has a `__cuda_array_interface__`."""
    registry.find("cuda")  # It raises the reason that there is none.
    if hasattr(data, "__dlpack__") and (array := by_dlpack(data)) is not None:
        return array
    interface = data.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise DTypeError("devices would ignore the mask of this array", remedy="Fill it first.")
    foreign = Descriptor(interface, data)
    for device in addressed_devices().values():
        memory = device.memory
        if isinstance(memory, AddressedMemory) and (
            0 in foreign.shape or memory.holds(foreign.address)
        ):
            if stream := interface.get("stream"):
                memory.wait_for(stream)
            return _array_in(foreign, device)
    cause = f"this {type(data).__name__} is not in the memory of any CUDA device"
    raise DeviceError(cause, remedy="Copy it to the host, or check that it has not been freed.")


def _array_in(foreign: Descriptor, device: Device) -> Array:
    dtype, size = intake.device_dtype(foreign.dtype), foreign.dtype.itemsize
    if 0 in foreign.shape:
        return mutable(holding(np.empty(foreign.shape, dtype)))
    reaches = [(n - 1) * stride for n, stride in zip(foreign.shape, foreign.strides, strict=True)]
    low = foreign.address + sum([reach for reach in reaches if reach < 0])
    start = low - low % _ALIGNMENT
    if dtype != foreign.dtype or any(x % size for x in (low - start, *foreign.strides)):
        raise BufferError(f"this is not aligned {dtype}. Copy it with its own library first.")
    length = (low - start + sum(map(abs, reaches))) // size + 1
    lease = pools.ForeignLease(start, foreign)
    weakref.finalize(foreign, _let_go, device, foreign.owner).atexit = False
    node = Node((length,), (dtype,), Ready((Buffer.leasing(lease, length, dtype, device),)))
    strides = tuple([stride // size for stride in foreign.strides])
    layout = Layout((foreign.address - start) // size, foreign.shape, strides)
    return Array._viewing(Array(Output(node)), layout, read_only=foreign.read_only)


def _let_go(device: Device, owner: object) -> None:
    """Wait for abreast's kernels, since the owner may reuse the memory on another stream."""
    with contextlib.suppress(DeviceError):
        device.synchronize()
