"""Copies within the host. One core reaches only a fraction of the memory's speed."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from abreast.backends.device import HostArray
from abreast.backends.threads import in_parallel
from abreast.runtime.placement import machine

_BYTES_PER_THREAD = 2**22
_LEAST_ROW_BYTES = 2**10


def copy_into(destination: HostArray, source: HostArray) -> None:
    """Copy an array into another of its shape that it does not overlap, on several cores."""
    threads = min(destination.nbytes // _BYTES_PER_THREAD, machine.cores())
    if threads < 2:
        np.copyto(destination, source, "unsafe")
    elif destination.dtype != source.dtype or not _copy_bytes(destination, source):
        bounds = itertools.pairwise(len(source) * i // threads for i in range(threads + 1))
        parts = [(destination[start:stop], source[start:stop]) for start, stop in bounds]
        in_parallel([functools.partial(np.copyto, *part, "unsafe") for part in parts])


def _copy_bytes(destination: HostArray, source: HostArray) -> bool:
    """Copy natively if both arrays lie in long runs, and return whether they do."""
    from abreast.backends.cpu import copying  # noqa: PLC0415 (it loads the compiler)

    both, size, cores = (destination, source), source.nbytes, machine.cores()
    if not destination.flags.writeable or destination.shape != source.shape:
        return False
    if all(x.flags.c_contiguous for x in both):
        copying.copy(destination.ctypes.data, source.ctypes.data, size, cores)
        return True
    width = size // len(source)
    if width < _LEAST_ROW_BYTES or not all(x[:1].flags.c_contiguous for x in both):
        return False
    to, start = ((x.ctypes.data, x.strides[0]) for x in both)
    copying.copy_rows(to, start, width, size, cores)
    return True
