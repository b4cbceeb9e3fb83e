"""NumPy arrays of any strides, as layouts over one flat array of the memory that they span."""

from __future__ import annotations

import types
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from abreast.arrays import intake
from abreast.arrays.layouts import Layout, contiguous
from abreast.backends.device import HostArray


def footprint_of(arrays: Sequence[HostArray]) -> tuple[HostArray, list[Layout]] | None:
    """They are parts of one allocation. Return None if devices cannot use them where they lie."""
    first, size = arrays[0], arrays[0].itemsize
    dtype = intake.device_dtype(first.dtype)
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
