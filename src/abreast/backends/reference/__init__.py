"""The `reference` device: the IR, interpreted with NumPy. Slow, for checking and debugging.

It looks like a GPU from outside, with blocks of independent threads and a memory of its own, so
the GPU's algorithms and transfers can be tested on any machine.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.backends.device import Device, Failure, HostArray, Memory, Program
from abreast.backends.reference.interpreter import UNWRITTEN, run
from abreast.ir.kernel.nodes import Kernel

_THREADS_AT_ONCE = 2**16
"""They run in lockstep, so a block can wait only for what they write earlier in the kernel."""


class _Allocation:
    def __init__(self, size: int) -> None:
        self.bytes = np.full(size, UNWRITTEN, np.uint8)


class _Memory(Memory):
    capacity = 2**32

    def allocate(self, size: int) -> _Allocation | None:
        return _Allocation(size) if size <= self.capacity else None

    def release(self, allocation: _Allocation) -> None:
        pass

    def upload(self, source: HostArray, allocation: _Allocation, cores: int = 1) -> None:
        allocation.bytes[: source.nbytes] = source.view(np.uint8)

    def download(self, allocation: _Allocation, destination: HostArray, cores: int = 1) -> None:
        destination.view(np.uint8)[:] = allocation.bytes[: destination.nbytes]

    def copy(
        self, source: _Allocation, start: int, destination: _Allocation, position: int, size: int
    ) -> None:
        destination.bytes[position : position + size] = source.bytes[start : start + size]

    def peek(self, allocation: _Allocation, offset: int, destination: HostArray) -> None:
        destination.view(np.uint8)[:] = allocation.bytes[offset : offset + destination.nbytes]


class _Program(Program):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def launch(self, blocks: int, args: Sequence[Any], cores: int) -> Failure | None:
        args = [arg.bytes if isinstance(arg, _Allocation) else arg for arg in args]
        batch = max(_THREADS_AT_ONCE // self.kernel.threads, 1)
        for first in range(0, blocks, batch):
            if failure := run(self.kernel, range(first, min(first + batch, blocks)), args):
                return failure
        return None


class ReferenceDevice(Device):
    name = "reference"
    description = "the IR interpreter: slow, for checking and debugging"
    memory = _Memory()
    has_warps = can_look_back = True
    resident_blocks, time_slice = 3, 2**13

    def build(self, kernel: Kernel) -> Program:
        return _Program(kernel)


def discover() -> list[Device]:
    return [ReferenceDevice()]
