"""Making a large `bytes` from arrays, with one copy and without a fault for every page."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
from collections.abc import Iterator

import numpy as np

from abreast.backends.device import HostArray

_HUGE_PAGE = 2**21


def joined_bytes(parts: Iterator[HostArray], count: int) -> bytes:
    """`count` is the number of their elements, if that is known beforehand, or else 0."""
    if count < _HUGE_PAGE or (part := next(parts, None)) is None:
        return b"".join(part.view(np.uint8).data for part in parts)
    # Nobody has seen it yet, so it can still be written.
    result = bytes(count * part.itemsize)
    address = np.frombuffer(result, np.uint8).ctypes.data
    _ask_for_huge_pages(address, len(result))
    filled = 0
    while part is not None:
        assert filled + part.nbytes <= len(result)
        ctypes.memmove(address + filled, part.ctypes.data, part.nbytes)
        filled += part.nbytes
        part = next(parts, None)
    assert filled == len(result)
    return result


def _ask_for_huge_pages(address: int, size: int) -> None:
    """As NumPy does for its own arrays. Filling small pages takes longer than most kernels."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        advice, skipped = mmap.MADV_HUGEPAGE, -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, advice)
