"""Arrays in any memory, as DLPack and `__cuda_array_interface__` describe them.

A capsule needs a deleter in C, since it may be called at any time, even after Python has ended.
So NumPy makes and takes all capsules, for arrays that it believes to be on the host and never
reads, and only the device that they name is changed here. Printing such an array would crash, so
none is ever an argument, which a traceback might show.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

DeviceId = tuple[int, int]
"""DLPack's number for a kind of device, and which of those it is."""
HOST: DeviceId = (1, 0)
LEGACY_STREAM = 1
"""CUDA's default stream, as both protocols name it. All of abreast's work is queued there."""

_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_IS_COPIED = 2

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Plain(ctypes.Structure):
    """The beginning of a `DLManagedTensor`."""

    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        *_Plain._fields_,
    )


def _contents(capsule: object) -> _Plain | _Versioned:
    name = _name_of(capsule)
    layout = _Versioned if name == b"dltensor_versioned" else _Plain
    return layout.from_address(_pointer_in(capsule, name))


class Descriptor:
    """Elements at an address that the host may not be able to read, which `owner` keeps valid."""

    def __init__(self, interface: Mapping[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = {**interface, "version": 3}, owner
        self.address, self.read_only = interface["data"]
        unread = np.asarray(self)
        self.shape, self.strides, self.dtype = unread.shape, unread.strides, unread.dtype

    def capsule(self, device: DeviceId, max_version: object, is_copy: bool) -> object:
        """A DLPack capsule of the elements. With NumPy 2.0 it has no version."""
        options: Any = {"max_version": max_version} if _HAS_VERSIONS else {}
        capsule = np.asarray(self).__dlpack__(**options)
        contents = _contents(capsule)
        contents.device[:] = device
        if is_copy and isinstance(contents, _Versioned):
            contents.flags |= _IS_COPIED
        return capsule

    @staticmethod
    def taken_from(producer: Any) -> Descriptor:
        """Take a producer's array. Its work on that comes before whatever abreast queues next."""
        disguise = _Disguise(producer)
        unread = np.from_dlpack(disguise)
        disguise.field[:] = disguise.device
        return Descriptor(unread.__array_interface__, lambda: unread)


class _Disguise:
    """A producer whose capsule says that it is on the host."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer

    def __dlpack__(self, *, max_version: object = None, **_: object) -> Any:
        options = {"max_version": max_version} if max_version else {}
        capsule = self._producer.__dlpack__(stream=LEGACY_STREAM, **options)
        self.field = _contents(capsule).device
        self.device, self.field[:] = self.field[:], HOST
        return capsule
