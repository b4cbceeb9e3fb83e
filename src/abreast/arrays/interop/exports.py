"""Handing an array's own memory to another library, which may then write to it.

What was computed from the array before keeps the old elements. For as long as the other library
has the memory, the buffer is `exposed`.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from abreast.arrays.array import Array, mutable
from abreast.arrays.graph import Output, holding
from abreast.arrays.interop.descriptors import HOST, LEGACY_STREAM, Descriptor, DeviceId
from abreast.arrays.recording import Recording
from abreast.arrays.running import execution
from abreast.arrays.views import strided_access, writing
from abreast.backends.device import AddressedMemory, Device
from abreast.errors import ConfigError
from abreast.runtime import registry
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.pools import Lease
from abreast.runtime.memory.residency import pinned

Place = Device | None
"""A device, or None for the host."""

_ORDERED_STREAMS = (None, -1, LEGACY_STREAM)
"""CUDA's legacy stream, which waits for abreast's by itself, and a request not to wait."""


def id_of(place: Place) -> DeviceId:
    memory = place.memory if place else None
    return memory.dlpack_device if isinstance(memory, AddressedMemory) else HOST


def addressed_devices() -> dict[DeviceId, Device]:
    return {id_of(device): device for device in registry.present(("cuda",))}


def dlpack_device(array: Array) -> DeviceId:
    return id_of(_place_of(array))


def dlpack(
    array: Array,
    /,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: DeviceId | None = None,
    copy: bool | None = None,
) -> object:
    here = _place_of(array)
    place = here if dl_device is None else _place_named(dl_device)
    if place is not here and copy is False:
        raise BufferError(
            f"the array is on {_name(here)}, and needs a copy to go to {_name(place)}"
        )
    _check_stream(stream, place)
    if is_copy := bool(copy or place is not here or array._is_scalar):
        array = mutable(_copy(array, place))
    descriptor = _exported(array, place)
    if place and stream not in _ORDERED_STREAMS:
        place.synchronize()
    return descriptor.capsule(id_of(place), max_version, is_copy)


def cuda_array_interface(array: Array) -> dict[str, Any]:
    """`__cuda_array_interface__`. The array keeps the export, as no user says when it is done."""
    if not (place := _place_of(array)):
        raise AttributeError(
            "only an array on a CUDA device has a __cuda_array_interface__. "
            'Call .to_device("cuda") first.'
        )
    if "_exported" not in (kept := vars(array)):
        kept["_exported"] = _exported(
            mutable(_copy(array, place)) if array._is_scalar else array, place
        )
    nowhere = {} if array.size else {"data": (0, False)}
    return {**kept["_exported"].__array_interface__, **nowhere, "stream": LEGACY_STREAM}


def _place_of(array: Array) -> Place:
    buffer, former = execution.read(output := array._root._output), output.node.former_home
    homes = buffer.homes if buffer.size else [array.device]
    if former and not homes:
        homes = [former]
    return next((device for device in homes if id_of(device) != HOST), None)


def _place_named(device: DeviceId) -> Place:
    if tuple(device) == HOST:
        return None
    if not (found := addressed_devices().get((device[0], device[1]))):
        raise BufferError(f"abreast cannot export to the DLPack device {device}")
    return found


def _name(place: Place) -> str:
    return place.name if place else "the host"


def _check_stream(stream: object, place: Place) -> None:
    if stream is not None and not (
        place and isinstance(stream, int) and (stream > 0 or stream == -1)
    ):
        remedy = "Give None, -1, 1, 2 or a stream's handle." if place else "Give None."
        raise ConfigError(f"`stream` cannot be {stream!r} on {_name(place)}", remedy=remedy)


def _copy(array: Array, place: Place) -> Output:
    """The elements, in memory that nothing else has."""
    if not place:
        return holding(np.asarray(array.numpy(), order="C"))
    with Recording() as recording, registry.on(place):
        return strided_access.copied(recording.array(array), array.shape, recording.site)


def _exported(array: Array, place: Place) -> Descriptor:
    owner, dtype, (offset, shape, strides) = array._root, array.dtype, array._byte_layout
    with writing.locked(owner):
        writing.detach(owner)
        if owner._output.node.is_needed and not owner._is_volatile:
            owner._output = _copy(owner, place)
        owner._output.node.former_home = None
        export = _Export(execution.read(owner._output), place)
    interface = {
        "shape": shape,
        "strides": None if array._extent.is_contiguous else strides,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "data": (export.address + offset, bool(array._read_only)),
    }
    return Descriptor(interface, export)


class _Export:
    """A buffer's memory, which stays where it is for as long as this lives."""

    def __init__(self, buffer: Buffer, place: Place) -> None:
        if buffer.is_exposed or not buffer.volatile:  # One from `copy=False` stays as lazy as that.
            buffer.expose(place)
            weakref.finalize(self, buffer.conceal).atexit = False
        memory = self._memory = pinned([buffer], place)[0] if place else buffer.host()
        self.address: int = memory.block if isinstance(memory, Lease) else memory.ctypes.data
