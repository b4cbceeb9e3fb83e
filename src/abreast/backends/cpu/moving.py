"""`memcpy` on several cores. Python's threads would spend half their time waiting for the GIL."""

from __future__ import annotations

import functools
import struct
from pathlib import Path

from abreast.backends.cpu import pool, toolchain

_BLOCK_BYTES = 2**17
_MOVE = struct.Struct("PPqq")

_movers = pool.Pool()
"""Of their own, since the CPU may be working beside the device that they feed."""


def move(destination: int, source: int, size: int, cores: int) -> None:
    args = _MOVE.pack(destination, source, size, _BLOCK_BYTES)
    _movers.run(_kernel(), args, -(-size // _BLOCK_BYTES), cores)


@functools.cache
def _kernel() -> int:
    return toolchain.load_support(Path(__file__).with_suffix(".ll").read_text()).address("move")
