"""`memcpy` on several cores. Python's threads would spend half their time waiting for the GIL."""

from __future__ import annotations

import functools
import struct
from pathlib import Path

from abreast.backends.cpu import pool, toolchain
from abreast.locks import fork_safe_lock

ROW_BYTES = 2**17
_COPY = struct.Struct("PqPqqq")

_copiers = pool.Pool()
"""The copying threads, a pool apart since the CPU may work beside the device that they feed."""
turn = fork_safe_lock()
"""The lock that copies hold: one takes all the memory's bandwidth, so the next waits."""

Rows = tuple[int, int]
"""Strided memory: the address of the first row, and the bytes from each to the next."""


def copy(destination: int, source: int, size: int, cores: int) -> None:
    copy_rows((destination, ROW_BYTES), (source, ROW_BYTES), ROW_BYTES, size, cores)


def copy_rows(destination: Rows, source: Rows, width: int, size: int, cores: int) -> None:
    args = _COPY.pack(*destination, *source, width, size)
    with turn:
        _copiers.run(_kernel(), args, -(-size // width), cores)


@functools.cache
def _kernel() -> int:
    source = Path(__file__).with_suffix(".ll").read_text()
    return toolchain.load_support(source, effort=1).address("copy_row")
