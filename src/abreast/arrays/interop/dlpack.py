"""`from_dlpack`."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays import execution
from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.footprints import footprint_of
from abreast.arrays.interop import imports
from abreast.backends.device import Device
from abreast.errors import ConfigError, a_kind_of, public
from abreast.runtime import registry

_ON_HOST = (1, 3, 11)
"""DLPack's kinds of device for plain memory, and for what CUDA or ROCm has pinned."""


@public
def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """Return an `Array` in the memory of another library's array, on the host or a CUDA device.

    Each sees the other's writes. An operation on it runs at once, so that a later write cannot
    change the result. With `copy=False` operations stay lazy, and see any write before they run.
    """
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"{a_kind_of(x)} has no __dlpack__. Use ab.asarray for it.")
    array = x if isinstance(x, Array) else _taken(x, copy)
    if device is not None and registry.resolve(device) not in (registry.AUTO, array.device.name):
        if copy is False:
            cause = f"an array on {array.device.name} cannot go to {device} without a copy"
            raise ConfigError(cause, remedy="Leave out copy=False.")
        return asarray(array, device=device)
    if copy is None and array is not x and array._is_volatile:
        buffer = execution.read(array._root._output)
        buffer.expose(buffer.anchor)
    return asarray(array, copy=copy or None)


def _taken(x: Any, copy: bool | None) -> Array:
    if (array := imports.by_dlpack(x)) is not None:
        return array
    if (kind := x.__dlpack_device__()[0]) in _ON_HOST:
        data = np.from_dlpack(x)
        return asarray(data, copy=False if copy is False or footprint_of([data]) else None)
    if copy is False:
        raise BufferError(f"abreast cannot use the memory of a device of DLPack's kind {kind}")
    return asarray(np.from_dlpack(x, device="cpu"))
