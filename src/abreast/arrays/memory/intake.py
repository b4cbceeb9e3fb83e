"""The one gate for the user's data. What passes it is native, aligned and in C order."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.backends.device import HostArray
from abreast.errors import DTypeError, ShapeError, a_kind_of
from abreast.frontend.tracing.tables import is_masked
from abreast.frontend.tracing.values import MAX_RECORD_BYTES, PARTS, DType, is_element
from abreast.runtime.memory import copying, pools

_CANONICAL = {dtype: dtype for dtype in PARTS}
_SUPPORTED = "bool, integers of 8 to 64 bits, float32, float64, complex64 or complex128"


def in_native_order(dtype: DType) -> DType:
    """A dtype in native byte order. `isnative` alone overlooks the fields that are arrays."""
    return dtype if dtype.isnative and not dtype.names else dtype.newbyteorder("=")


def device_dtype(given: Any) -> DType:
    try:
        dtype: DType = np.dtype(given)
    except (TypeError, ValueError):
        raise DTypeError(f"{given!r} is not a dtype", remedy=f"Use {_SUPPORTED}.") from None
    native = in_native_order(dtype)
    if native in _CANONICAL:
        return _CANONICAL[native]
    if not is_element(native):
        remedy = (
            f"Convert the data to {_SUPPORTED}, or to records of up to {MAX_RECORD_BYTES} bytes."
        )
        raise DTypeError(f"devices cannot hold dtype {dtype}", remedy=remedy)
    return native


def as_numpy(data: object, dtype: DType | None = None) -> HostArray:
    """The data as NumPy sees it, in place if it can be. `bytes` are numbers here, and not text."""
    if type(data) is np.ndarray:
        return data
    if is_masked(data):
        raise DTypeError(
            "devices would ignore the mask of a masked array", remedy="Call .filled() first."
        )
    if callable(data):
        remedy = "Give the function first, and then the arrays."
        raise DTypeError("a function is given in the place of an array", remedy=remedy)
    if isinstance(data, types.GeneratorType):
        remedy = "Give it to fromiter, or make a list of it."
        raise DTypeError("a generator is given in the place of an array", remedy=remedy)
    if isinstance(data, zip | enumerate):
        remedy = "Give the arrays themselves: ab.map(f, x, y), or (x, y) to reduce, scan or filter."
        raise DTypeError(f"{a_kind_of(data)} is given in the place of an array", remedy=remedy)
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    if not isinstance(data, list | tuple | int | float | complex):
        return np.asarray(data)
    try:
        return np.asarray(data, dtype)
    except ValueError as error:
        raise ShapeError(
            f"this is not an array of numbers: {error}", remedy="Make the rows equal."
        ) from None


def is_usable_in_place(data: HostArray, dtype: DType) -> bool:
    return data.dtype == dtype and data.flags.c_contiguous and data.flags.aligned


def copied(data: HostArray, dtype: DType) -> HostArray:
    copy = pools.host_array(data.size, dtype).reshape(data.shape)
    copying.copy_into(copy, data)
    return copy


def is_immutable(data: object) -> bool:
    """Whether data is `bytes` underneath. A read-only view or map can still be changed."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    return isinstance(data, bytes)


def footprint_of(arrays: Sequence[HostArray]) -> tuple[HostArray, list[Layout]] | None:
    """The flat memory that one allocation's arrays span and their layouts, if devices take it."""
    first, size = arrays[0], arrays[0].itemsize
    dtype = device_dtype(first.dtype)
    if any(array.dtype != dtype or not array.flags.aligned for array in arrays):
        return None
    if len(arrays) == 1 and first.flags.c_contiguous:
        return first, [contiguous(first.shape)]
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    low, layouts = min(lows), []
    for array in arrays:
        distances = [array.__array_interface__["data"][0] - low, *array.strides]
        if any(distance % size for distance in distances):
            return None
        offset, *strides = [distance // size for distance in distances]
        layouts.append(Layout(offset, array.shape, tuple(strides)))
    data = low, not any(array.flags.writeable for array in arrays)
    interface = {"version": 3, "shape": (max(highs) - low,), "typestr": "|u1", "data": data}
    memory = types.SimpleNamespace(__array_interface__=interface, owners=arrays)
    return np.asarray(memory).view(dtype), layouts
